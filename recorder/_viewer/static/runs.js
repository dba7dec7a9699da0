// The page of a folder of runs: the lines and figures of `recorder compare`, and a row for each run.

import { choose, link, state } from "./address.js";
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
  labels.set(keyOf(answer), [...new Set([...(labels.get(keyOf(answer)) ?? []), ...answer.groups.map(({ label }) => label)])]);
  showGrouping(answer);
  showMenu($("runs-stat"), "stat", "score", answer.stats, answer.stat);
  showScores(answer);
  showRows(answer);
}

const keyOf = ({ chosen }) => chosen.join(", ");
const colorOf = (label) => paletteColor(labels.get(keyOf(drawn)).indexOf(label));

// A menu for each setting that the runs are grouped by, and one more while there are others.
function showGrouping({ keys, chosen }) {
  const change = (at, key) => choose({ group: chosen.toSpliced(at, 1, key).filter(Boolean).join(",") });
  showMenu($("group"), "group", "nothing", keys, chosen[0]);
  $("group").onchange = () => change(0, $("group").value);
  const places = Array.from({ length: Math.min(chosen.length, keys.length - 1) }, (_, index) => index + 1);
  reconcile($("more-groups"), places.map((at) => ({ at, keys, chosen })), ({ at }) => {
    const offered = ["", ...keys.filter((key) => key === chosen[at] || !chosen.includes(key))];
    const options = offered.map((value) => element("option", { value, selected: value === chosen[at] }, value || "nothing"));
    return element("label", {}, "and ", element("select", { onchange: ({ target }) => change(at, target.value) }, ...options));
  });
}

function showScores({ stat, problem, groups, has_steps: hasSteps }) {
  const key = keyOf(drawn);
  say($("runs-problem"), problem);
  $("runs-title").textContent = stat ?? "Score";
  const dashed = groups.some(({ evaluation }) => evaluation.step.length) ? "; dashed: evaluation" : "";
  $("runs-legend").textContent = (key ? "each group's mean and range; dotted where some of its runs have ended" : "each run's mean") + dashed;
  const drawable = groups.filter(({ line, evaluation }) => line.step.length || evaluation.step.length);
  const named = drawable.length > MAX_LEGEND ? [] : drawable; // the table has the colours too
  $("runs-names").replaceChildren(...named.map(({ label }) => element("span", {}, swatch(colorOf(label)), label)));
  const lines = groups.flatMap(({ label, line, evaluation }) =>
    [{ label, ...line }, { label: `${label}, evaluation`, dash: [8, 4], ...evaluation }].map((each) => ({ ...each, color: colorOf(label) })));
  const milestones = named.flatMap(({ label, milestones }) => milestones.map((each) => ({ ...each, text: `${label}: ${each.text}` })));
  (chart ??= new LinesChart($("groups"), HEIGHT)).show(lines, { hasSteps, milestones: milestones.sort((a, b) => a.step - b.step) });
}

function showRows({ stat, groups, runs, notes, left_out: leftOut, has_steps: hasSteps }) {
  const key = keyOf(drawn);
  const remarks = ({ name, not_finite: broken, caveats, runs: counted, seen, most_steps: steps }) => [
    ...(leftOut[name] ? [`It is left out: ${leftOut[name]}.`] : []),
    ...(broken ?? []).slice(0, 1).map((each) => `${each.subject} is ${each.kind} in ${format(each.count)} of its episodes.`),
    ...(broken?.length > 1 ? [`${broken.length - 1} more like this.`] : []),
    ...(seen && !counted ? [`Its training has no ${stat}.`] : []),
    ...(counted && hasSteps && typeof steps !== "number" ? ["It was imported without its steps, so it is not in the chart."] : []),
    ...(caveats ?? []),
    ...notes[name],
  ].join(" ");
  const number = (title, name, missing) => ({ title, className: "number", cell: (row) => format(row[name] ?? (row.runs ? missing : null)) });
  const ifAny = (title, name) => runs.some((run) => (run[name] ?? null) !== null) && number(title, name);
  const [final, best] = [number(`Final ${stat ?? "score"}`, "final_score"), number(`Best ${stat ?? "score"}`, "best_score")];
  const extras = [ifAny("Final evaluation", "final_evaluation"), runs.some((run) => run.cut_short) && number("Cut short, left out", "cut_short")];
  const hasInterval = (row) => typeof row.interval_low === "number";
  const interval = (row) => (hasInterval(row) ? `${format(row.interval_low)} to ${format(row.interval_high)}` : format(null));
  $("groups-card").hidden = !key;
  showTable("groups", key, key ? groups.map(({ label, row, left_out: out }) => ({ ...row, label, remarks: out.map((name) => `${name} is left out: ${leftOut[name]}.`).join(" ") })) : [], [
    number("Runs", "runs"), number("Least steps", "least_steps", "unknown"), number("Most steps", "most_steps", "unknown"),
    final, groups.some(({ row }) => hasInterval(row)) && { title: "95% interval", className: "number", cell: interval },
    { title: "Each run", className: "list", cell: ({ finals }) => finals.map(format).join("; ") }, best, ...extras,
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
