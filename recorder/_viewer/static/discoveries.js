// What the run found: its coverage over time, its maps, and the first visit of each place.

import { amend, go, link, state } from "./address.js";
import { Chart, STEPS_LABEL, line, themed } from "./charts.js";
import { CellMap } from "./map.js";
import { Scale, counted, format } from "./numbers.js";
import { $, element, reconcile, say, showChips } from "./page.js";
import { TOP_HEIGHT } from "./score_chart.js";
import { Offline, follow } from "./server.js";
import { addProblem, addThumbnail } from "./thumbnails.js";

const SHORT_STRIP = 24;

let coverage = null;
let map = null;
let shown = {}; // the overview, the name of its run, and those of its coverage and its map
const askMap = follow("map");

export async function showDiscoveries(run) {
  // One success is no curve, and nor are its two flags, at the end and at any step.
  const kinds = (visits) => new Set(visits.map(({ label }) => label.replace(/^(final|any)\./, ""))).size;
  const covered = run.discoveries.filter(({ name, visits }) => name !== "final outcomes" || kinds(visits) > 1);
  const names = covered.map(({ name }) => name);
  const chosen = (key, among) => (among.includes(state[key]) ? state[key] : among[0]);
  const before = shown;
  shown = { run, of: state.run, coverage: chosen("coverage", names), map: chosen("map", run.maps) };
  showChoice("coverage", "Coverage", names);
  showChoice("map", "Map", run.maps);
  if (shown.coverage) showCoverage(covered[names.indexOf(shown.coverage)], run);
  if (run !== before.run || shown.of !== before.of) showVisits(run.discoveries);
  if (shown.map !== before.map || shown.of !== before.of) map?.clear();
  if (shown.map) await showMap(shown);
}

// The heading of the card `key`, with a button for each name if there are several.
function showChoice(key, title, names) {
  $(`${key}-card`).hidden = !names.length;
  $(`${key}-title`).textContent = names.length > 1 ? title : `${title}: ${names[0]}`;
  const choose = (name) => {
    amend({ [key]: name });
    showDiscoveries(shown.run);
  };
  showChips($(`${key}-names`), names.length > 1 ? names.map((name) => [name, name]) : [], shown[key], choose);
}

function showCoverage({ coverage: { step, count }, total }, run) {
  const area = { fill: themed("--band"), fillTo: () => coverage?.scale.fraction(0) ?? 0 };
  const look = { ...area, stroke: themed("--line"), width: 2, paths: uPlot.paths.stepped({ align: 1 }) };
  coverage ??= new Chart($("coverage"), { height: TOP_HEIGHT, label: STEPS_LABEL, series: [line(look)] });
  coverage.labelSteps(run.has_steps);
  const end = Math.max(run.last_step, step.at(-1));
  coverage.show([...step, end], [[...count, total]], end * 1.01, new Scale([[0, total]]));
}

async function showMap(asked) {
  const action = ({ step, id, frame }) => ({
    text: `${step === undefined ? "reached" : `first at step ${format(step)},`} ${id ? `by ${id}: click to watch` : "by an episode that was not kept"}`,
    open: id && (() => go({ episode: id, frame })),
  });
  map ??= new CellMap($("map"), { action });
  const answer = await askMap({ column: asked.map }).catch((error) => {
    if (!(error instanceof Offline)) $("map-title").textContent = error.message;
  });
  if (answer && asked.map === shown.map && asked.of === shown.of) map.show(answer);
}

function showVisits(groups) {
  $("discoveries").hidden = !groups.length;
  reconcile($("discoveries"), groups.map(({ name }) => ({ name, run: state.run })), strip);
  groups.forEach(({ total, visits: inOrder }, index) => {
    const card = $("discoveries").children[index];
    const isLong = total > SHORT_STRIP; // its early places are the least telling, and would hide the rest
    const visits = isLong ? inOrder.toReversed() : inOrder;
    const count = total > visits.length ? `the latest ${format(visits.length)} of ${format(total)}` : format(total);
    say(card.querySelector(".muted"), isLong ? `${count}, newest first` : null);
    // A count of episodes grows all the time, and must not make its tile anew.
    reconcile(card.querySelector(".strip"), visits.map(({ episodes, is_least, ...visit }) => visit), tile);
    visits.forEach(({ episodes, is_least: isLeast }, at) => {
      card.querySelector(".strip").children[at].title = `reached by ${isLeast ? "at least " : ""}${counted(episodes, "episode")}`;
    });
  });
}

function strip({ name }) {
  const bar = element("div", { className: "bar" }, element("h2", {}, `First visits: ${name}`), element("span", { className: "muted" }));
  return element("section", { className: "card" }, bar, element("div", { className: "strip" }));
}

function tile({ label, step, id, frame, dropped, problem }) {
  const lines = [step === null ? "step unknown" : `${frame === null && !dropped && !problem ? "by " : ""}step ${format(step)}`];
  if (dropped) lines.push(id ? `not kept; see ${id}` : "not kept");
  const text = [element("b", {}, label), ...lines.map((each) => element("small", {}, each))];
  if (!id) return element("div", { className: "tile" }, ...text);
  const node = element("a", { className: "tile", href: link({ episode: id, frame }) }, ...text);
  if (problem) addProblem(node, problem);
  if (frame !== null) addThumbnail(node, id, frame);
  return node;
}
