// The page of a folder of runs: their scores in one chart, by group, and a row for each.

import { amend, link, state } from "./address.js";
import { Chart, line, paletteColor } from "./charts.js";
import { format } from "./numbers.js";
import { $, element, noClickUnderWay, reconcile } from "./page.js";
import { STEPS_LABEL } from "./score_chart.js";
import { follow } from "./server.js";

const HEIGHT = 320;

let chart = null;
let drawn = null;
const askRuns = follow("runs");

export async function showRuns() {
  const { group } = state;
  const answer = await askRuns({ group }).catch(() => null); // the next poll tries again
  await noClickUnderWay();
  if (!answer || group !== state.group || answer === drawn) return;
  drawn = answer;
  reconcile($("group"), ["", ...answer.keys], (key) => element("option", { value: key }, key || "nothing"));
  $("group").value = answer.key ?? "";
  $("group").parentElement.hidden = !answer.keys.length;
  $("runs-legend").textContent = answer.key ? "each group's mean, and the range of its runs" : "each run's mean";
  showScores(answer.groups);
  showRows(answer);
}

function showScores(groups) {
  const curves = groups.map((group, index) => ({ ...group, color: paletteColor(index) })).filter(({ step }) => step.length);
  const [steps, ...lists] = curves.length ? uPlot.join(curves.map(({ step, high, low, mean }) => [step, high, low, mean])) : [[]];
  chart?.remove();
  chart = new Chart($("groups"), {
    height: HEIGHT,
    label: STEPS_LABEL,
    series: curves.flatMap(({ color }) => [line(), line(), line({ stroke: color, width: 2 })]),
    bands: curves.map(({ color }, index) => ({ series: [3 * index + 1, 3 * index + 2], fill: `${color}24` })),
  });
  chart.show(steps, lists, (steps.at(-1) ?? 0) * 1.01);
}

function showRows({ key, groups, notes, unreadable }) {
  const runs = [
    ...groups.flatMap(({ label, runs }, index) => runs.map((run) => ({ ...run, label, color: paletteColor(index) }))),
    ...unreadable.map((name) => ({ name, not_finite: [] })),
  ];
  const remarks = ({ name, not_finite: broken }) =>
    [...broken.map((each) => `The ${each.name} is ${each.kind} in ${format(each.count)} of its episodes.`), ...notes[name]].join(" ");
  const number = (title, name) => ({ title, className: "number", cell: (run) => format(run[name]) });
  const columns = [
    key && { title: key, cell: (run) => run.label ?? "" },
    runs.some((run) => run.env) && { title: "Env", cell: (run) => format(run.env) },
    number("Episodes", "seen"),
    number("Kept", "kept"),
    number("Steps", "steps"),
    number("Best score", "best"),
    runs.some((run) => run.rooms) && { ...number("Rooms"), cell: (run) => format(run.rooms || null) },
    runs.some(remarks) && { title: "Notes", className: "prose problem", cell: remarks },
  ].filter(Boolean);
  reconcile($("runs-header"), [{ title: "Run" }, ...columns], ({ title, className }) =>
    element("th", { className: className === "number" ? className : "" }, title));
  // A row's link stays while its numbers grow, and so keeps the focus.
  reconcile($("runs-rows"), runs.map(({ name, color }) => ({ name, color })), nameRow);
  runs.forEach((run, index) => {
    const row = $("runs-rows").children[index];
    while (row.children.length > 1) row.lastChild.remove();
    row.append(...columns.map(({ className = "", cell }) => element("td", { className }, cell(run))));
  });
}

function nameRow({ name, color }) {
  const swatch = element("i", {});
  swatch.style.background = color;
  return element("tr", {}, element("td", {}, swatch, element("a", { href: link({ run: name }) }, name)));
}

$("group").onchange = () => {
  amend({ group: $("group").value });
  showRuns();
};
