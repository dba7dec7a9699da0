// The address holds all of the page's state: `#3:12@250?run=a&view=agent`, or `#?sort=score&page=2`.

const KEYS = /** @type {const} */ ([
  "run", "view", "camera", "group", "stat", "coverage", "map", "rank", "room", "min_score", "max_score", "min_step", "max_step", "sort", "page",
]);

/** @typedef {{ episode?: string, frame?: number } & { [key in typeof KEYS[number]]?: string }} Place */

// Browsers refuse a page that rewrites its address too often, so a burst is followed by a trickle.
const BURST = 25;
const BURST_MS = 10_000;
const TRICKLE_MS = 400;

let writes = [];
let timer = null;
let seen = location.hash;

// `episode`, `frame`, and the text of each key of the query. It is read again on every navigation.
/** @type {Place} */
export let state = parse(location.hash);

function parse(hash) {
  const [place, ...query] = hash.slice(1).split("?");
  const [episode, frame = ""] = place.replace(/%3a/i, ":").replace("%40", "@").split("@");
  const digits = frame.replace(/,|%2c/gi, ""); // the page prints steps as 1,250
  const keys = Object.fromEntries(new URLSearchParams(query.join("?")));
  return { ...keys, episode, frame: Number.parseInt(digits, 10) || 0 };
}

// The address of a place in the current run, unless it names another.
/** @param {Place} place */
export function link({ episode = "", frame = 0, run = state.run, ...keys }) {
  const given = { run, ...keys };
  const query = new URLSearchParams(KEYS.filter((key) => given[key]).map((key) => [key, given[key]]));
  return `#${episode}${frame ? `@${frame}` : ""}${query.size ? `?${query}` : ""}`;
}

// Go to a place, so that Back returns to this one.
export function go(place) {
  flush();
  location.hash = link(place);
}

// Change the state without a new entry in the history. `lazily` is for a playing episode.
export function amend(changes, { lazily = false } = {}) {
  state = { ...state, ...changes };
  writes = writes.filter((time) => time > performance.now() - BURST_MS);
  if (lazily || writes.length >= BURST) timer ??= setTimeout(flush, TRICKLE_MS);
  else write();
}

// Change what the page asks the server, which main.js then does at once.
export function choose(changes) {
  amend(changes);
  dispatchEvent(new Event("choice"));
}

// Write whatever `amend` has held back.
export function flush() {
  if (timer !== null) write();
}

// Whether the address has changed, but the event that says so has yet to come.
export const isLeaving = () => location.hash !== seen;

// `show` gets the state that was left.
export function onNavigation(show) {
  addEventListener("hashchange", () => {
    cancel();
    const left = state;
    [state, seen] = [parse(location.hash), location.hash];
    show(left);
  });
  addEventListener("click", flush, { capture: true });
}

function write() {
  cancel();
  if (isLeaving() || link(state) === (seen || "#")) return;
  writes.push(performance.now());
  history.replaceState(null, "", link(state));
  seen = location.hash;
}

function cancel() {
  clearTimeout(timer);
  timer = null;
}
