// Routing, polling for new episodes, and the buttons of the header.

import { flush, link, onNavigation, state } from "./address.js";
import { painted } from "./charts.js";
import { leaveEpisode, showEpisode } from "./episode.js";
import { $, noClickUnderWay, say } from "./page.js";
import { notePlace, placeOf, scrollBack } from "./places.js";
import { showRun } from "./run.js";
import { showRuns } from "./runs.js";
import { Offline, follow, sleep } from "./server.js";
import { markWatched } from "./table.js";

const POLL_MS = 2000;
const isReturn = performance.getEntriesByType("navigation").some((entry) => entry.toJSON().type !== "navigate");

const askRun = follow("run");
let overview = null; // the last answer about the run that the address names
let answered = null; // the query of that answer

async function route(left) {
  const arrived = state;
  if (left?.episode) markWatched(left);
  else if (left) notePlace(left, link({ run: "", ...left }));
  if (left?.run !== state.run) overview = null;
  if (state.episode) showEpisode();
  else leaveEpisode();
  show();
  const refreshed = refresh();
  if (!overview && !state.episode) await refreshed;
  const isNewPage = left ? left.run !== state.run || !left.episode !== !state.episode : isReturn && placeOf(state.run)?.address === link(state);
  if (!isNewPage || state.run !== arrived.run) return;
  if (state.episode) scrollTo(0, 0);
  else scrollBack(state.run);
}

async function show() {
  const name = overview?.name;
  document.title = [state.episode && `Episode ${state.episode}`, name, "recorder"].filter(Boolean).join(" · ");
  say($("run-name"), name);
  say($("run-env"), overview?.env);
  say($("notes"), overview?.notes.join("\n"));
  $("run-name").href = (state.episode && placeOf(state.run)?.address) || link({});
  Object.assign($("all-runs"), { hidden: !state.run, href: placeOf("")?.address ?? "#" });
  $("episode").hidden = !state.episode;
  $("run").hidden = Boolean(state.episode) || !overview || Boolean(overview.is_folder);
  $("runs").hidden = Boolean(state.episode) || !overview?.is_folder;
  if (!$("run").hidden) await showRun(overview, answered === JSON.stringify(query()));
  if (!$("runs").hidden) await showRuns();
}

// Beside an episode, the run's page is kept as it was left, so that Back finds it ready.
function query() {
  const { stat, min_step, max_step } = (state.episode && placeOf(state.run)?.state) || state;
  return { run: state.run, stat, min_step, max_step };
}

async function refresh() {
  const asked = query();
  const answer = await askRun(asked).catch((error) => (error instanceof Offline ? null : { notes: [error.message], seen: 0 }));
  await noClickUnderWay();
  if (!answer || JSON.stringify(asked) !== JSON.stringify(query())) return;
  [overview, answered] = [answer, JSON.stringify(asked)];
  await show();
}

// A poll waits for all of the one before it, however slow the connection is.
async function poll() {
  for (;;) {
    await sleep(POLL_MS);
    if (!document.hidden) await refresh().catch(reportError);
  }
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  for (const each of painted) each.repaint();
}

async function copyLink() {
  flush();
  const copying = navigator.clipboard?.writeText(location.href) ?? Promise.reject();
  $("copy-link").textContent = await copying.then(() => "Copied", () => "Copy the address bar");
  await sleep(1500);
  $("copy-link").textContent = "Copy link";
}

$("copy-link").onclick = copyLink;
$("theme").onclick = () => {
  localStorage.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  setTheme(localStorage.theme);
};
// After a click with the mouse, space should play, and not press that button again.
addEventListener("click", ({ detail: clicks, target }) => {
  if (clicks && target instanceof Element) target.closest("button")?.blur();
});
setTheme(localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
history.scrollRestoration = "manual"; // the browser would scroll before the page is back
onNavigation(route);
addEventListener("choice", () => [show(), refresh()]);
addEventListener("pagehide", () => state.episode || notePlace(state, link(state)));
route(null).finally(poll);
