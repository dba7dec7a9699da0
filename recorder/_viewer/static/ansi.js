// A screen of text with its colours, which in toy envs are all that shows where the agent is.

import { element } from "./page.js";

const COLORS = ["#5b6272", "#e5484d", "#3fb56b", "#d9b43a", "#4f8ef0", "#c95fd0", "#34b5c4", "#e4e8ef"];

// A code that sets the style, any other escape, or text.
const PARTS = /\x1b\[([\d;:]*)m|\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*\x07?|[ -/]*[0-~])|([^\x1b]+)/g;
const PLAIN = { color: "#c9cfda", background: "", fontWeight: "", isReverse: false };
const SWITCHES = { 0: PLAIN, 1: { fontWeight: "bold" }, 7: { isReverse: true }, 22: { fontWeight: "" }, 27: { isReverse: false } };

// One of a terminal's 256 colours: sixteen with names, a cube of 6 x 6 x 6, and greys.
function numbered(n) {
  if (n < 16) return COLORS[n % 8];
  const cube = [36, 6, 1].map((size) => Math.floor((n - 16) / size) % 6).map((level) => level && 55 + 40 * level);
  return `rgb(${n < 232 ? cube : Array(3).fill(10 * n - 2312)})`;
}

function restyled(style, codes) {
  while (codes.length) {
    const code = codes.shift();
    const property = { 3: "color", 9: "color", 4: "background", 10: "background" }[Math.floor(code / 10)];
    if (!property) style = { ...style, ...SWITCHES[code] };
    else if (code % 10 !== 8) style = { ...style, [property]: COLORS[code % 10] ?? PLAIN[property] };
    else style = { ...style, [property]: codes.shift() === 5 ? numbered(codes.shift()) : `rgb(${codes.splice(0, 3)})` };
  }
  return style;
}

// A span for each stretch of text. Escapes other than colours, bold and reverse video are dropped.
export function colored(screen) {
  let style = PLAIN;
  return [...screen.matchAll(PARTS)].flatMap(([, codes, text]) => {
    if (codes !== undefined) style = restyled(style, codes.split(/[;:]+/).map(Number));
    if (!text) return [];
    const { isReverse, ...look } = style;
    const span = element("span", {}, text);
    Object.assign(span.style, look, isReverse && { color: look.background || "#000", background: look.color });
    return span;
  });
}
