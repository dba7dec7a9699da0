// A screen of text with its colours, which in toy envs are all that shows where the agent is.

import { element } from "./page.js";

const COLORS = ["#5b6272", "#e5484d", "#3fb56b", "#d9b43a", "#4f8ef0", "#c95fd0", "#34b5c4", "#e4e8ef"];

function restyled(style, code) {
  if (code === 0) return {};
  if (code === 1) return { ...style, fontWeight: "bold" };
  const property = { 3: "color", 9: "color", 4: "backgroundColor", 10: "backgroundColor" }[Math.floor(code / 10)];
  return property ? { ...style, [property]: COLORS[code % 10] ?? "" } : style;
}

// Text nodes and spans. Codes other than the sixteen colours and bold are dropped.
export function colored(screen) {
  const nodes = [];
  let style = {};
  for (const [, codes, command, text] of screen.matchAll(/\x1b\[([\d;]*)([A-Za-z])|([^\x1b]+)/g)) {
    if (text) {
      const span = element("span", {}, text);
      Object.assign(span.style, style);
      nodes.push(span);
    } else if (command === "m" && !/(^|;)[34]8;/.test(codes)) {
      style = codes.split(";").map(Number).reduce(restyled, style);
    }
  }
  return nodes;
}
