// The run's page: totals, scores, discoveries and the table of kept episodes.

import { scoreChart } from "./charts.js";
import { $, ask, element, episodeLink, format, listFacts, say } from "./page.js";

const order = { sort: "start_step", reverse: true, offset: 0 };
let drawScores = null;
let drawn = null;
let pageRows = 0;
let latestRequest = 0;

const cell = (...children) => element("td", {}, ...children);
const numberCell = (value) => element("td", { className: "number" }, format(value));

export async function showRun(run) {
  $("empty").hidden = run.seen > 0;
  $("overview").hidden = run.seen === 0;
  const signature = JSON.stringify([run.seen, run.kept, run.ranks]);
  if (run.seen === 0 || signature === drawn) return;
  listFacts($("totals"), [
    ["episodes seen", format(run.seen)],
    ["kept", format(run.kept)],
    ["steps", format(run.steps)],
    ["best score", format(run.best)],
    ...(run.rooms ? [["rooms found", format(run.rooms)]] : []),
    ["ranks", format(run.ranks.length)],
  ]);
  $("rooms").hidden = run.rooms === 0;
  $("discoveries").replaceChildren(...run.discoveries.map(discoveryRow));
  drawScores ??= scoreChart($("scores"), (id) => { location.hash = id; });
  drawScores(run);
  await showEpisodes();
  drawn = signature;
}

function discoveryRow({ room, step, rank, id, frame, dropped }) {
  const link = id ? [episodeLink(id, `${id} at step ${format(frame)}`, frame)] : [];
  const remark = dropped ? [id ? "not kept; see " : "not kept"] : [];
  return element("tr", {}, cell(room), numberCell(step), numberCell(rank), cell(...remark, ...link));
}

function episodeRow(episode) {
  return element(
    "tr", {},
    cell(episodeLink(episode.id)),
    ...["rank", "start_step", "length", "score"].map((name) => numberCell(episode[name])),
    cell(episode.rooms.join(", ") || "–"),
    cell(format(episode.ending)),
    cell(format(episode.reason)),
  );
}

async function showEpisodes() {
  const request = ++latestRequest;
  if (!$("filters").checkValidity()) return say($("page"), "A rank or a room is a whole number.");
  const query = new URLSearchParams({ ...Object.fromEntries(new FormData($("filters"))), ...order });
  try {
    const { total, offset, page, episodes } = await ask(`episodes?${query}`);
    if (request !== latestRequest) return;
    [order.offset, pageRows] = [offset, page];
    $("episodes").replaceChildren(...episodes.map(episodeRow));
    const range = `${format(offset + 1)} to ${format(offset + episodes.length)} of ${format(total)}`;
    say($("page"), total ? range : "No kept episode passes the filters.");
    $("previous-page").disabled = offset === 0;
    $("next-page").disabled = offset + page >= total;
  } catch (error) {
    say($("page"), error.message);
  }
  for (const button of $("sorting").querySelectorAll("button")) {
    const direction = order.reverse ? "descending" : "ascending";
    button.parentElement.ariaSort = button.dataset.sort === order.sort ? direction : null;
  }
}

function change(changes) {
  Object.assign(order, { offset: 0 }, changes);
  showEpisodes();
}

$("filters").oninput = () => change({});
$("filters").onsubmit = (event) => event.preventDefault();
$("previous-page").onclick = () => change({ offset: order.offset - pageRows });
$("next-page").onclick = () => change({ offset: order.offset + pageRows });
$("sorting").onclick = ({ target: { dataset: { sort } } }) => {
  if (sort) change({ sort, reverse: sort === order.sort ? !order.reverse : !["id", "rank"].includes(sort) });
};
