// Routing, the theme, and polling for new episodes.

import { repaint } from "./charts.js";
import { leaveEpisode, showEpisode } from "./episode.js";
import { $, ask, say } from "./page.js";
import { showRun } from "./run.js";

const POLL_MS = 2000;

function route() {
  const [id, step] = location.hash.slice(1).replace(/%3a/i, ":").split("@");
  $("run").hidden = Boolean(id);
  $("episode").hidden = !id;
  if (id) return showEpisode(id, Number.parseInt(step, 10) || 0);
  leaveEpisode();
  return refresh();
}

async function refresh() {
  try {
    const run = await ask("run");
    document.title = `${run.name} · recorder`;
    say($("run-name"), run.name);
    say($("run-env"), run.env);
    say($("notes"), run.notes.join("\n"));
    if (!$("run").hidden) await showRun(run);
  } catch (error) {
    say($("notes"), error.message);
  }
}

async function poll(first) {
  if (first || !(document.hidden || $("run").hidden)) await refresh();
  setTimeout(poll, POLL_MS);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  repaint();
}

$("theme").onclick = () => {
  localStorage.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  setTheme(localStorage.theme);
};
setTheme(localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
addEventListener("hashchange", route);
route();
poll(true);
