// The table of kept episodes. Its filters, order and page are in the address.

import { amend, state } from "./address.js";
import { format, parse, roundingOf } from "./numbers.js";
import { $, element, episodeLink, noClickUnderWay, reconcile, say } from "./page.js";
import { Offline, ask } from "./server.js";

const PAGE_ROWS = 25;
const MAX_ROOMS = 16;
const MAX_STATS = 8; // the others get a column while the chart shows them
const boxes = $("filters").elements;

// Each filter turns the text in its box into what the server takes, or into null if it cannot.
// A bound gives way by the rounding of the page, so that a score passes as it is shown.
const whole = (least) => (text) => {
  if (/^\s*-?\d{16,}\s*$/.test(text) && least < 0) return text.trim(); // too long for a double
  return Number.isSafeInteger(parse(text)) && parse(text) >= least ? parse(text) : null;
};
const bound = (sign) => (text) => (Number.isNaN(parse(text)) ? null : parse(text) + sign * roundingOf(parse(text)));
const FILTERS = {
  rank: { read: whole(0), rule: "A rank is a whole number from 0 on." },
  room: { read: whole(-Infinity), rule: "A room is a whole number." },
  min_score: { read: bound(-1), rule: "A score is a number, such as -0.5." },
  max_score: { read: bound(+1), rule: "A score is a number, such as -0.5." },
};

// The start of a number, such as "-" or "1e", is neither a filter nor a mistake until the box is left.
// "1,5" might become 1,500, but it is more often meant as 1.5, so it is a mistake at once.
const isUnfinished = (text) => text.trim() && Number.isNaN(parse(text)) && !text.includes(",") && !Number.isNaN(parse(`${text}0`));

let run = null;
let watched = {};
let shown = null; // the query of the rows that are on the page
let isCurrent = false;
let latestRequest = 0;

// "-score" is the highest score first. A name that begins with a sign has "+" for the lowest first.
const order = () => state.sort ?? "-job_step";
const sortKey = () => order().replace(/^[-+]/, "");
const pageNumber = () => Math.max(1, Number.parseInt(state.page, 10) || 1);

function columns() {
  const number = (title, sort) => ({ title, sort, className: "number", cell: (episode) => format(episode[sort]) });
  const roomList = ({ rooms }) => (rooms.length > MAX_ROOMS ? `${format(rooms.length)} rooms` : rooms.join(", ") || "–");
  const stats = run.stats.filter((name, index) => index < MAX_STATS || name === state.stat || name === sortKey());
  return [
    { title: "Episode", sort: "id", cell: ({ id }) => episodeLink(id) },
    run.ranks.length > 1 && number("Rank", "rank"),
    { ...number("Step", "job_step"), cell: ({ job_step: step }) => format(step ?? "unknown") },
    number("Length", "length"),
    number("Score", "score"),
    ...stats.map((name) => ({ ...number(name, name), cell: ({ stats }) => format(stats[name]) })),
    run.rooms > 0 && { title: "Rooms", sort: "rooms", className: "list", cell: roomList },
    { title: "Ending", cell: ({ ending }) => format(ending) },
    { title: "Why it was kept", className: "prose", cell: ({ reason }) => format(reason) },
  ].filter(Boolean);
}

// Mark the row of this `{ run, episode }`, from which the reader comes back.
export function markWatched(place = watched) {
  watched = place;
  for (const row of $("episodes").children) row.ariaCurrent = place.run === state.run && row.firstChild.textContent === place.episode;
}

// Bring the table up to date with the address, and with `overview` if the run has changed.
export async function showTable(overview = run) {
  if (overview !== run) [run, isCurrent] = [overview, false];
  showHeader();
  const filters = readFilters();
  const offset = Math.min((pageNumber() - 1) * PAGE_ROWS, Number.MAX_SAFE_INTEGER);
  const query = filters && { run: state.run, ...filters, sort: sortKey(), reverse: order().startsWith("-"), offset };
  const signature = JSON.stringify(query);
  const request = ++latestRequest;
  $("listing").classList.toggle("stale", signature !== shown);
  if (signature === shown && isCurrent) return;
  if (shown && JSON.parse(shown).run !== state.run) clear(null);
  if (!query) return clear(null);
  try {
    const listing = await ask("episodes", query);
    await noClickUnderWay();
    if (request !== latestRequest) return;
    showRows(listing, Object.keys(filters).length > 0);
    [shown, isCurrent] = [signature, true];
  } catch (error) {
    const isOffline = error instanceof Offline;
    if (request === latestRequest && !(isOffline && signature === shown)) clear(isOffline ? null : error.message);
  }
}

function readFilters() {
  const filters = Object.fromEntries(["min_step", "max_step"].filter((name) => state[name]).map((name) => [name, state[name]]));
  let problem = "";
  for (const [name, { read, rule }] of Object.entries(FILTERS)) {
    const text = state[name] ?? "";
    const isTyping = document.activeElement === boxes[name] && isUnfinished(boxes[name].value);
    if (boxes[name].value !== text && !isTyping) boxes[name].value = text;
    if (text.trim()) filters[name] = read(text);
    boxes[name].ariaInvalid = filters[name] === null;
    if (filters[name] === null) problem ||= rule;
  }
  boxes.rank.parentElement.hidden = run.ranks.length < 2 && !state.rank && document.activeElement !== boxes.rank;
  boxes.room.parentElement.hidden = !run.rooms && !state.room && document.activeElement !== boxes.room;
  $("filter-message").textContent = problem;
  return problem ? null : filters;
}

function showHeader() {
  reconcile($("sorting"), columns(), ({ title, sort, className = "" }) => {
    const button = element("button", { onclick: () => sortBy(sort) }, title);
    button.dataset.sort = sort;
    return element("th", { className }, sort ? button : title);
  });
  const direction = order().startsWith("-") ? "descending" : "ascending";
  for (const button of $("sorting").querySelectorAll("button")) {
    button.parentElement.ariaSort = button.dataset.sort === sortKey() ? direction : null;
  }
}

function showRows({ total, offset, episodes, dropped_top: dropped }, isFiltered) {
  const cells = columns();
  const layout = [state.run, ...cells.map(({ title }) => title)];
  const row = ({ episode }) => element("tr", {}, ...cells.map(({ className = "", cell }) => element("td", { className }, cell(episode))));
  reconcile($("episodes"), episodes.map((episode) => ({ episode, layout })), row);
  markWatched();
  $("listing").classList.remove("stale");
  const measure = (episode) => format(episode?.stats[sortKey()] ?? (["score", "length"].includes(sortKey()) ? episode?.[sortKey()] : null));
  const isMissing = dropped && !offset && total && measure(dropped) !== measure(episodes[0]);
  const end = order().startsWith("-") ? "highest" : "lowest";
  say($("dropped-top"), isMissing ? `The episode with the ${end} ${sortKey()}, ${measure(dropped)}, was not kept.` : null);
  const none = isFiltered && run.kept ? "No kept episode passes the filters." : "No episode has been kept.";
  say($("page"), total ? `${format(offset + 1)} to ${format(offset + episodes.length)} of ${format(total)}` : none);
  const page = offset / PAGE_ROWS + 1;
  $("paging").hidden = total <= PAGE_ROWS;
  Object.assign($("previous-page"), { disabled: page === 1, onclick: () => change({ page: page > 2 && String(page - 1) }) });
  Object.assign($("next-page"), { disabled: offset + PAGE_ROWS >= total, onclick: () => change({ page: String(page + 1) }) });
}

function clear(message) {
  $("episodes").replaceChildren();
  $("listing").classList.remove("stale");
  $("paging").hidden = $("dropped-top").hidden = true;
  say($("page"), message);
  shown = null;
}

function change(changes) {
  $("listing").style.minHeight = `${$("listing").offsetHeight}px`; // or fewer rows would scroll the page
  amend({ page: undefined, ...changes });
  showTable();
}

function sortBy(key) {
  const isDescending = key === sortKey() ? !order().startsWith("-") : !["id", "rank"].includes(key);
  change({ sort: isDescending ? `-${key}` : key.replace(/^[-+]/, "+$&") });
}

$("filters").oninput = ({ target }) => isUnfinished(target.value) || change({ [target.name]: target.value });
$("filters").onchange = ({ target }) => isUnfinished(target.value) && change({ [target.name]: target.value });
$("filters").onsubmit = (event) => event.preventDefault();
