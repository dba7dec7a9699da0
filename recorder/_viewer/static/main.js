// Routing, polling for new episodes, and the buttons of the header.

import { flush, link, onNavigation, state } from "./address.js";
import { painted } from "./charts.js";
import { leaveEpisode, showEpisode } from "./episode.js";
import { $, noClickUnderWay, say } from "./page.js";
import { showRun } from "./run.js";
import { showRuns } from "./runs.js";
import { Offline, ask, sleep } from "./server.js";

const POLL_MS = 2000;

let overview = null; // the last answer about the run that the address names

function route() {
  if (overview?.of !== state.run) overview = null;
  if (state.episode) showEpisode();
  else leaveEpisode();
  show();
  if (!overview || !state.episode) refresh();
}

function show() {
  const name = overview?.name;
  document.title = [state.episode && `Episode ${state.episode}`, name, "recorder"].filter(Boolean).join(" · ");
  say($("run-name"), name);
  say($("run-env"), overview?.env);
  say($("notes"), overview?.notes.join("\n"));
  $("run-name").href = link({});
  $("all-runs").hidden = !state.run;
  $("episode").hidden = !state.episode;
  $("run").hidden = Boolean(state.episode) || !overview || Boolean(overview.is_folder);
  $("runs").hidden = Boolean(state.episode) || !overview?.is_folder;
  if (!$("run").hidden) showRun(overview);
  if (!$("runs").hidden) showRuns();
}

async function refresh() {
  const of = state.run;
  const answer = await ask("run").catch((error) =>
    (error instanceof Offline ? null : { notes: [error.message], seen: 0, is_broken: true }));
  await noClickUnderWay();
  if (!answer || of !== state.run) return;
  overview = { ...answer, of };
  show();
}

async function poll() {
  for (;;) {
    await sleep(POLL_MS);
    const isWatched = !state.episode || !overview || !$("offline").hidden;
    if (isWatched && !document.hidden) await refresh();
  }
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  for (const each of painted) each.repaint();
}

async function copyLink() {
  flush();
  const copying = navigator.clipboard.writeText(location.href);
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
  if (clicks) target.closest("button")?.blur();
});
setTheme(localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
onNavigation(route);
route();
poll();
