// The page of a folder of runs: the lines and figures of `recorder compare`, and a row for each run.

import { link, state } from "./address.js";
import { paletteColor } from "./charts.js";
import { LinesChart, swatch } from "./lines.js";
import { format } from "./numbers.js";
import { $, element, noClickUnderWay, reconcile, say, showMenu } from "./page.js";
import { follow } from "./server.js";

const HEIGHT = 320;
const MAX_LEGEND = 16;

const askRuns = follow("runs");
const labels = new Map(); // by setting, its values in the order first seen, so that colours stay
let chart = null;
let drawn = null;

export async function showRuns() {
  const { group, stat } = state;
  const answer = await askRuns({ group, stat }).catch(() => null); // the next poll tries again
  await noClickUnderWay();
  if (!answer || group !== state.group || stat !== state.stat || answer === drawn) return;
  drawn = answer;
  labels.set(answer.key, [...new Set([...(labels.get(answer.key) ?? []), ...answer.groups.map(({ label }) => label)])]);
  showMenu($("group"), "group", "nothing", answer.keys, answer.key);
  showMenu($("runs-stat"), "stat", "score", answer.stats, answer.stat);
  showScores(answer);
  showRows(answer);
}

const colorOf = (label) => paletteColor(labels.get(drawn.key).indexOf(label));

function showScores({ key, stat, problem, groups, has_steps: hasSteps }) {
  say($("runs-problem"), problem);
  $("runs-title").textContent = stat ?? "Score";
  const dashed = groups.some(({ evaluation }) => evaluation.step.length) ? "; dashed: evaluation" : "";
  $("runs-legend").textContent = (key ? "each group's mean and range; dotted where some of its runs have ended" : "each run's mean") + dashed;
  const drawable = groups.filter(({ line, evaluation }) => line.step.length || evaluation.step.length);
  const named = drawable.length > MAX_LEGEND ? [] : drawable; // the table has the colours too
  $("runs-names").replaceChildren(...named.map(({ label }) => element("span", {}, swatch(colorOf(label)), label)));
  const lines = groups.flatMap(({ label, line, evaluation }) =>
    [{ label, ...line }, { label: `${label}, evaluation`, dash: [8, 4], ...evaluation }].map((each) => ({ ...each, color: colorOf(label) })));
  const events = named.flatMap(({ label, events }) => events.map((each) => ({ ...each, text: `${label}: ${each.text}` })));
  (chart ??= new LinesChart($("groups"), HEIGHT)).show(lines, { hasSteps, events: events.sort((a, b) => a.step - b.step) });
}

function showRows({ key, stat, groups, runs, notes, left_out: leftOut, has_steps: hasSteps }) {
  const remarks = ({ name, not_finite: broken, caveats, runs: counted, seen, most_steps: steps }) => [
    ...(leftOut[name] ? [`It ${leftOut[name]}`] : []),
    ...(broken ?? []).slice(0, 1).map((each) => `${each.subject} is ${each.kind} in ${format(each.count)} of its episodes.`),
    ...(broken?.length > 1 ? [`${broken.length - 1} more like this.`] : []),
    ...(seen && !counted ? [`It has no ${stat}.`] : []),
    ...(counted && hasSteps && typeof steps !== "number" ? ["It was imported without its steps, so it is not in the chart."] : []),
    ...(caveats ?? []),
    ...notes[name],
  ].join(" ");
  const number = (title, name, missing) => ({ title, className: "number", cell: (row) => format(row[name] ?? (row.runs ? missing : null)) });
  const ifAny = (title, name) => runs.some((run) => (run[name] ?? null) !== null) && number(title, name);
  const [final, best] = [number(`Final ${stat ?? "score"}`, "final_score"), number(`Best ${stat ?? "score"}`, "best_score")];
  const extras = [ifAny("Final evaluation", "final_evaluation"), runs.some((run) => run.cut_short) && number("Cut short, left out", "cut_short")];
  $("groups-card").hidden = !key;
  showTable("groups", key, key ? groups.map(({ label, row, left_out: out }) => ({ ...row, label, remarks: out.join(" ") })) : [], [
    number("Runs", "runs"), number("Least steps", "least_steps", "unknown"), number("Most steps", "most_steps", "unknown"),
    final, number("Lowest", "lowest_final"), number("Highest", "highest_final"), best, ...extras,
  ]);
  showTable("runs", "Run", runs.map((run) => ({ ...run, remarks: remarks(run) })), [
    key && { title: key, cell: (run) => run.label ?? "" },
    runs.some((run) => run.env) && { title: "Env", cell: (run) => format(run.env) },
    number("Episodes", "seen"), number("Kept", "kept"), number("Steps", "most_steps", "unknown"), final, best, ...extras,
    runs.some((run) => run.rooms) && { ...number("Rooms"), cell: (run) => format(run.rooms || null) },
  ]);
}

function showTable(id, title, rows, offered) {
  const columns = offered.filter(Boolean);
  reconcile($(`${id}-header`), [{ title }, ...columns], ({ title, className }) =>
    element("th", { className: className === "number" ? className : "" }, title));
  // A row's link stays while its numbers grow, and so keeps the focus.
  const start = ({ name, label, color }) =>
    element("tr", {}, element("td", {},
      swatch(color), name ? element("a", { href: link({ run: name, stat: state.stat }) }, name) : label, element("div", { className: "remarks problem" })));
  reconcile($(`${id}-rows`), rows.map(({ name, label }) => ({ name, label, color: label && colorOf(label), stat: state.stat })), start);
  rows.forEach((each, index) => {
    const row = $(`${id}-rows`).children[index];
    say(row.querySelector(".remarks"), each.remarks); // in the first cell, since the last may be out of sight
    while (row.children.length > 1) row.lastChild.remove();
    row.append(...columns.map(({ className = "", cell }) => element("td", { className }, cell(each))));
  });
}
