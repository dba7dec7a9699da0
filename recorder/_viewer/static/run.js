// The run's page: totals, scores, discoveries and the table of kept episodes.

import { state } from "./address.js";
import { showDiscoveries } from "./discoveries.js";
import { counted, format } from "./numbers.js";
import { $, listFacts, say } from "./page.js";
import { ScoreChart } from "./score_chart.js";
import { showTable } from "./table.js";

let scores = null;
let drawn = { signature: null, run: null };

export async function showRun(run) {
  $("empty").hidden = run.seen > 0 || run.is_broken;
  $("overview").hidden = run.seen === 0;
  if (run.seen === 0) return;
  const signature = JSON.stringify([state.run, run]);
  if (signature !== drawn.signature) {
    drawn = { signature, run };
    showTotals(run);
    say($("alarm"), run.not_finite.map((each) => alarm(each, run)).join("\n"));
    $("alarm-legend").hidden = !run.not_finite.length;
    scores ??= new ScoreChart($("scores"));
    scores.show(run);
  }
  showDiscoveries(drawn.run);
  await showTable(drawn.run);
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

function alarm({ name, kind, count, steps }, run) {
  const [first, last] = [format(steps[0]), format(steps.at(-1))];
  const when = first === last ? `at step ${first}` : `from step ${first} to step ${last}`;
  return `The ${name} is ${kind} in ${format(count)} of ${counted(run.seen, "episode")}, ${when}.`;
}
