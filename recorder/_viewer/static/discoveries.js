// What the run found: the first visits of rooms.

import { link } from "./address.js";
import { format } from "./numbers.js";
import { $, element, reconcile, say } from "./page.js";
import { addThumbnail } from "./thumbnails.js";
import { state } from "./address.js";

export function showDiscoveries(run) {
  const groups = run.rooms ? [{ name: "room", total: run.rooms, visits: run.discoveries }] : [];
  $("discoveries").hidden = !groups.length;
  reconcile($("discoveries"), groups.map(({ name }) => [state.run, name]), ([, name]) => strip(name));
  groups.forEach(({ total, visits }, index) => {
    const card = $("discoveries").children[index];
    say(card.querySelector(".muted"), total > visits.length ? `the first ${format(visits.length)} of ${format(total)}` : null);
    reconcile(card.querySelector(".strip"), visits, tile);
  });
}

function strip(name) {
  const bar = element("div", { className: "bar" }, element("h2", {}, `First visits: ${name}`), element("span", { className: "muted" }));
  return element("section", { className: "card" }, bar, element("div", { className: "strip" }));
}

function tile({ value, step, id, frame, dropped }) {
  const lines = [frame === null && id ? "step unknown" : `step ${format(step)}`];
  if (dropped) lines.push(id ? `not kept; see ${id}` : "not kept");
  const text = [element("b", {}, value), ...lines.map((each) => element("small", {}, each))];
  if (!id) return element("div", { className: "tile" }, ...text);
  const node = element("a", { className: "tile", href: link({ episode: id, frame }) }, ...text);
  if (frame !== null) addThumbnail(node, id, frame);
  return node;
}
