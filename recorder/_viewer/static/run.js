// The run's page: totals, scores, discoveries and the table of kept episodes.

import { choose, link, state } from "./address.js";
import { paletteColor } from "./charts.js";
import { showDiscoveries } from "./discoveries.js";
import { LinesChart, swatch } from "./lines.js";
import { counted, format } from "./numbers.js";
import { $, element, episodeLink, listFacts, reconcile, say, showMenu } from "./page.js";
import { ScoreChart, TOP_HEIGHT, evaluationName } from "./score_chart.js";
import { showTable } from "./table.js";
import { addThumbnail } from "./thumbnails.js";

const ALARM_LINES = 3;

let scores = null;
const families = new Map(); // by title, the card of some stats that are drawn together
let drawn = null;

// Without `isCurrent`, `run` is the answer for another range of steps, and the right one is on its way.
export async function showRun(run, isCurrent) {
  const isWaiting = !run.seen && !run.notes.length;
  say($("empty"), isWaiting ? `Waiting for the first episode${run.path ? ` in ${run.path}` : ""}.` : null);
  $("overview").hidden = !run.seen;
  if (!run.seen) return;
  if (run !== drawn) {
    drawn = run;
    showTotals(run);
    showAlarms(run);
    showTypical(run);
    showEnding(run);
    showFamilies(run);
  }
  $("typical").classList.toggle("stale", !isCurrent);
  showScores(run);
  await Promise.all([showDiscoveries(run), showTable(run)]);
}

function showScores(run) {
  showMenu($("stat"), "stat", "score", run.curves, run.stat);
  say($("stat-problem"), run.problem);
  $("scores").hidden = $("scores-legend").hidden = Boolean(run.problem);
  $("scores-title").textContent = (run.stat ?? "Score") + run.among;
  $("milestones-legend").hidden = !run.milestones.length;
  $("mean-legend").textContent = run.cut_short ? `mean of all but ${format(run.cut_short)} cut short` : "mean of all episodes";
  Object.assign($("evaluation"), { hidden: !run.evaluation, href: link({ run: evaluationName() }) });
  const [low, high] = [state.min_step || 0, state.max_step || run.last_step].map((step) => format(Number(step)));
  say($("range"), state.min_step || state.max_step ? `steps ${low} to ${high} ✕` : null);
  $("range").onclick = () => choose({ min_step: undefined, max_step: undefined, page: undefined });
  $("drag-hint").hidden = !run.has_steps || !$("range").hidden;
  (scores ??= new ScoreChart($("scores"))).show(run);
}

function showTypical({ typical, stat }) {
  $("typical-card").hidden = !typical.length;
  const tile = ({ id, length }) => {
    const node = element("a", { className: "tile", href: link({ episode: id }) }, element("b", {}), element("small", {}));
    addThumbnail(node, id, length - 1);
    return node;
  };
  // A median changes while a run grows, and must not make its tile anew.
  reconcile($("typical"), typical.map(({ id, length }) => ({ id, length, run: state.run })), tile);
  typical.forEach(({ job_step: step, score, median, stats, caveat }, index) => {
    const node = Object.assign($("typical").children[index], { title: caveat ?? "" });
    const lines = [`score ${format(score)}`, `median ${format(median)}`, stat && `${stat} ${format(stats[stat])}`, caveat && "⚠ a poor example"];
    node.querySelector("b").textContent = `step ${format(step)}`;
    node.querySelector("small").textContent = lines.filter(Boolean).join("\n");
  });
}

function showEnding({ last_moments: moments, num_last_moments: total, latest }) {
  $("ending-card").hidden = !moments.length && !latest.length;
  $("ending-title").textContent = moments.length ? "How it ended" : "Latest episodes";
  const running = total > moments.length ? `${moments.length} of the ${format(total)}` : "the";
  $("ending-legend").textContent = moments.length ? `${running} episodes that were running, and the last kept before them` : "the last that were kept";
  const tile = ({ id, length, job_step: step, score, ending, why }) => {
    const lines = [`score ${format(score)}`, [counted(length, "step"), ending].filter(Boolean).join(", "), why];
    const text = [element("b", {}, step === null ? id : `step ${format(step)}`), element("small", {}, lines.filter(Boolean).join("\n"))];
    const node = element("a", { className: "tile", href: link({ episode: id, frame: length }) }, ...text);
    addThumbnail(node, id, length - 1);
    return node;
  };
  reconcile($("ending"), [...moments, ...latest].map((each) => ({ ...each, run: state.run })), tile);
}

function showFamilies({ families: found, milestones, has_steps: hasSteps, last_step: lastStep }) {
  $("families").hidden = !found.length;
  for (const [title, { card, chart }] of families) {
    if (found.some((family) => family.title === title)) continue;
    chart.remove();
    card.remove();
    families.delete(title);
  }
  for (const { title, lines } of found) {
    if (!families.has(title)) families.set(title, familyCard(title));
    const { chart, legend } = families.get(title);
    const colored = lines.map((line, index) => ({ ...line, color: paletteColor(index) }));
    const name = ({ label, color }) => element("button", { title: "Show this one alone", onclick: () => choose({ stat: label }) }, swatch(color), label);
    reconcile(legend, colored.map(({ label, color }) => ({ label, color })), name);
    chart.show(colored, { hasSteps, milestones, lastStep });
  }
}

function familyCard(title) {
  const [area, legend] = [element("div", {}), element("div", { className: "chips names" })];
  const bar = element("div", { className: "bar" }, element("h2", {}, title[0].toUpperCase() + title.slice(1)));
  const card = element("section", { className: "card wide" }, bar, area, legend);
  $("families").append(card);
  return { card, legend, chart: new LinesChart(area, TOP_HEIGHT) };
}

function showTotals(run) {
  const name = run.stat ?? "score";
  const totals = [
    ["episodes seen", run.seen],
    ["kept", run.kept],
    ["steps seen", run.steps],
    !run.problem && [`${name}, last tenth`, run.last_tenth],
    run.evaluation && ["evaluation, last tenth", run.evaluation.last_tenth],
    !run.problem && [`best ${name}`, run.highest],
    run.rooms > 0 && ["rooms found", run.rooms],
    run.ranks.length > 1 && ["ranks", run.ranks.length],
  ];
  listFacts($("totals"), totals.filter(Boolean).map(([name, value]) => [name, format(value)]));
}

function showAlarms({ not_finite: broken, seen, has_steps: hasSteps }) {
  const line = ({ subject, kind, count, steps, id, frame }) => {
    const [first, last] = [format(steps[0]), format(steps.at(-1))];
    const when = first === last ? `at step ${first}` : `from step ${first} to step ${last}`;
    const text = `${subject} is ${kind} in ${format(count)} of ${counted(seen, "episode")}${hasSteps ? `, ${when}` : ""}.`;
    return element("div", { title: id ? "Watch the first that was kept" : "None of them was kept" }, id ? episodeLink(id, text, frame) : text);
  };
  $("alarm").hidden = $("alarm-legend").hidden = !broken.length;
  $("more-alarms").hidden = broken.length <= ALARM_LINES;
  $("more-alarms").firstChild.textContent = `${broken.length - ALARM_LINES} more like these`;
  $("alarm").replaceChildren(...broken.slice(0, ALARM_LINES).map(line));
  $("more-alarms").lastChild.replaceChildren(...broken.slice(ALARM_LINES).map(line));
}
