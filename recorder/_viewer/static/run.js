// The run's page: totals, scores, discoveries and the table of kept episodes.

import { choose, link, state } from "./address.js";
import { showDiscoveries } from "./discoveries.js";
import { counted, format } from "./numbers.js";
import { $, element, episodeLink, listFacts, reconcile, say, showMenu } from "./page.js";
import { ScoreChart, evaluationName } from "./score_chart.js";
import { showTable } from "./table.js";
import { addThumbnail } from "./thumbnails.js";

const ALARM_LINES = 3;

let scores = null;
let drawn = null;

export async function showRun(run) {
  const isWaiting = !run.seen && !run.notes.length;
  say($("empty"), isWaiting ? `Waiting for the first episode${run.path ? ` in ${run.path}` : ""}.` : null);
  $("overview").hidden = !run.seen;
  if (!run.seen) return;
  if (run !== drawn) {
    drawn = run;
    showTotals(run);
    showAlarms(run);
    showTypical(run);
  }
  showScores(run);
  await Promise.all([showDiscoveries(run), showTable(run)]);
}

function showScores(run) {
  showMenu($("stat"), "stat", "score", run.stats, run.stat);
  $("scores-title").textContent = (run.stat ?? "Score") + run.among;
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

function showTotals(run) {
  const totals = [
    ["episodes seen", run.seen],
    ["kept", run.kept],
    ["steps seen", run.steps],
    ["best score", run.best],
    run.rooms > 0 && ["rooms found", run.rooms],
    run.ranks.length > 1 && ["ranks", run.ranks.length],
  ];
  listFacts($("totals"), totals.filter(Boolean).map(([name, value]) => [name, format(value)]));
}

function showAlarms({ not_finite: broken, seen, has_steps: hasSteps }) {
  const line = ({ name, kind, count, steps, id }) => {
    const [first, last] = [format(steps[0]), format(steps.at(-1))];
    const when = first === last ? `at step ${first}` : `from step ${first} to step ${last}`;
    const text = `The ${name} is ${kind} in ${format(count)} of ${counted(seen, "episode")}${hasSteps ? `, ${when}` : ""}.`;
    return element("div", { title: id ? "Watch the first that was kept" : "None of them was kept" }, id ? episodeLink(id, text) : text);
  };
  $("alarm").hidden = $("alarm-legend").hidden = !broken.length;
  $("more-alarms").hidden = broken.length <= ALARM_LINES;
  $("more-alarms").firstChild.textContent = `${broken.length - ALARM_LINES} more like these`;
  $("alarm").replaceChildren(...broken.slice(0, ALARM_LINES).map(line));
  $("more-alarms").lastChild.replaceChildren(...broken.slice(ALARM_LINES).map(line));
}
