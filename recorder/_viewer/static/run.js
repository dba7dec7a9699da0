// The run's page: totals, scores, discoveries and the table of kept episodes.

import { showDiscoveries } from "./discoveries.js";
import { counted, format } from "./numbers.js";
import { $, element, episodeLink, listFacts, say } from "./page.js";
import { ScoreChart } from "./score_chart.js";
import { showTable } from "./table.js";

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
    scores ??= new ScoreChart($("scores"));
    scores.show(run);
  }
  await Promise.all([showDiscoveries(run), showTable(run)]);
}

function showTotals(run) {
  const totals = [
    ["episodes seen", run.seen],
    ["kept", run.kept],
    ["steps", run.steps],
    ["best score", run.best],
    run.rooms > 0 && ["rooms found", run.rooms],
    run.ranks.length > 1 && ["ranks", run.ranks.length],
  ];
  listFacts($("totals"), totals.filter(Boolean).map(([name, value]) => [name, format(value)]));
}

function showAlarms({ not_finite: broken, seen }) {
  const line = ({ name, kind, count, steps, id }) => {
    const [first, last] = [format(steps[0]), format(steps.at(-1))];
    const when = first === last ? `at step ${first}` : `from step ${first} to step ${last}`;
    const text = `The ${name} is ${kind} in ${format(count)} of ${counted(seen, "episode")}, ${when}.`;
    return element("div", { title: id ? "Watch the first that was kept" : "None of them was kept" }, id ? episodeLink(id, text) : text);
  };
  $("alarm").hidden = $("alarm-legend").hidden = !broken.length;
  $("more-alarms").hidden = broken.length <= ALARM_LINES;
  $("more-alarms").firstChild.textContent = `${broken.length - ALARM_LINES} more like these`;
  $("alarm").replaceChildren(...broken.slice(0, ALARM_LINES).map(line));
  $("more-alarms").lastChild.replaceChildren(...broken.slice(ALARM_LINES).map(line));
}
