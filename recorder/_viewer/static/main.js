// Routing, polling for new episodes, and the buttons of the header.

import { flush, link, onNavigation, state } from "./address.js";
import { painted } from "./charts.js";
import { leaveEpisode, showEpisode } from "./episode.js";
import { $, noClickUnderWay, say } from "./page.js";
import { showRun } from "./run.js";
import { showRuns } from "./runs.js";
import { Offline, follow, sleep } from "./server.js";
import { markWatched } from "./table.js";

const POLL_MS = 2000;

const askRun = follow("run");
const listings = new Map(); // by run, the address and the scroll position at which its page was left
let overview = null; // the last answer about the run that the address names

async function route(left = state) {
  const arrived = state;
  if (left.episode) markWatched(left);
  else listings.set(left.run, { address: link(left), top: scrollY });
  if (left.run !== state.run) overview = null;
  if (state.episode) showEpisode();
  else leaveEpisode();
  show();
  const refreshed = refresh();
  if (!overview && !state.episode) await refreshed;
  const isNewPage = left.run !== state.run || !left.episode !== !state.episode;
  if (isNewPage && state.run === arrived.run) scrollTo(0, (!state.episode && listings.get(state.run)?.top) || 0);
}

async function show() {
  const name = overview?.name;
  document.title = [state.episode && `Episode ${state.episode}`, name, "recorder"].filter(Boolean).join(" · ");
  say($("run-name"), name);
  say($("run-env"), overview?.env);
  say($("notes"), overview?.notes.join("\n"));
  $("run-name").href = (state.episode && listings.get(state.run)?.address) || link({});
  $("all-runs").hidden = !state.run;
  $("episode").hidden = !state.episode;
  $("run").hidden = Boolean(state.episode) || !overview || Boolean(overview.is_folder);
  $("runs").hidden = Boolean(state.episode) || !overview?.is_folder;
  if (!$("run").hidden) await showRun(overview);
  if (!$("runs").hidden) await showRuns();
}

async function refresh() {
  const query = () => ({ run: state.run, stat: state.stat, min_step: state.min_step, max_step: state.max_step });
  const asked = query();
  const answer = await askRun(asked).catch((error) => (error instanceof Offline ? null : { notes: [error.message], seen: 0 }));
  await noClickUnderWay();
  if (!answer || JSON.stringify(asked) !== JSON.stringify(query())) return;
  overview = answer;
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
route().finally(poll);
