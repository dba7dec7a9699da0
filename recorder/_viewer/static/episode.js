// An episode's page: its frames, curves and texts under one cursor, and the keys that move it.

import { amend, go, isLeaving, state } from "./address.js";
import { Curve, sizeOf } from "./curve.js";
import { Texts, showFacts } from "./facts.js";
import { format } from "./numbers.js";
import { $, element, say, showChips } from "./page.js";
import { Path } from "./path.js";
import { Player } from "./player.js";
import { Screen } from "./screen.js";
import { ask, episodePath, insist, sleep } from "./server.js";

const player = new Player({ fps: () => episode.fps, last: () => screen.last, has: (step) => screen.has(step) }, showStep);
let opened = null; // the run and id of the episode that is shown, or on its way
let episode = null;
let screen = null;
let screenChoice = null;
let followers = []; // all else that follows the cursor: objects with `show(step)` and `remove()`
let skips = 0; // presses of `n` that came while the episode was on its way

export function leaveEpisode() {
  skips = 0;
  close();
}

function close() {
  player.stop();
  screen?.close();
  for (const follower of followers.splice(0)) follower.remove();
  opened = episode = screen = screenChoice = null;
}

// Show what the address says.
export async function showEpisode() {
  if (opened?.id === state.episode && opened.run === state.run) return episode && followAddress();
  close();
  const place = (opened = { id: state.episode, run: state.run });
  $("episode-body").hidden = true;
  say($("episode-message"), `Reading episode ${place.id}…`);
  const answer = await insist(episodePath(place.id), {}, () => opened === place).catch((error) => {
    say($("episode-message"), error.message);
    [opened, skips] = [null, 0];
  });
  if (!answer) return;
  if (skips && answer.next !== answer.id) {
    skips--;
    return goToNext(answer);
  }
  [episode, skips] = [answer, 0];
  say($("episode-message"), null);
  $("episode-body").hidden = false;
  $("episode-title").textContent = `Episode ${episode.id}`;
  say($("download-note"), null);
  const [, error] = episode.info.find(([key]) => key === "error") ?? [];
  say($("episode-error"), error && `The env raised ${error}`);
  showFacts(episode);
  followAddress();
  for (const follower of makeFollowers()) {
    followers.push(follower);
    follower.show(player.step);
    await sleep(0); // the first frame need not wait for all the charts
    if (opened !== place) return;
  }
}

function* makeFollowers() {
  const { curves, paths, pictures, lagging } = episode;
  const seek = (step) => player.seek(step);
  $("paths").hidden = !paths.length;
  $("curves-card").hidden = !curves.length && !pictures.length;
  say($("lagging"), lagging.length ? `Recorded after each action, so step n shows row n − 1: ${lagging.join(", ")}` : null);
  showPictures(pictures, seek);
  yield new Texts(episode);
  for (const path of paths) yield new Path($("paths"), path, seek);
  const across = curves.filter(({ shape }) => sizeOf(shape) <= 4).length > 5 ? 2 : 1;
  $("curves").classList.toggle("many", across === 2);
  const room = Math.floor((innerHeight - 150 - $("paths").offsetHeight) / Math.ceil(curves.length / across)) - 20;
  const height = Math.max(80, Math.min(150, room));
  for (const [index, curve] of curves.entries()) {
    yield new Curve($("curves"), episode, curve, { height, seek, label: index >= curves.length - across ? "step" : null });
  }
}

// Whatever is taken for a picture may be a board or a stack of vectors, so a click gives it a curve.
function showPictures(names, seek) {
  const place = opened;
  showChips($("pictures"), names.map((name) => [name, `${name} as numbers`]), null, async (column) => {
    showPictures(names.filter((name) => name !== column), seek);
    const data = await insist(episodePath(place.id, "curve"), { column }, () => opened === place).catch((error) => say($("lagging"), error.message));
    if (!data) return;
    followers.push(new Curve($("curves"), episode, data, { height: 150, seek, label: "step" }));
    showStep();
  });
}

function followAddress() {
  openScreen();
  player.pauseAt(state.frame);
}

function openScreen() {
  const choice = JSON.stringify([state.view, state.camera]);
  if (choice === screenChoice) return;
  screen?.close();
  screen = new Screen(episode, state, { changed: showFrames, choose });
  // An address may come from another episode, and name a view or camera that this one lacks.
  amend({ view: screen.view === state.view ? state.view : undefined, camera: screen.camera });
  screenChoice = JSON.stringify([state.view, state.camera]);
}

function choose(choice) {
  amend({ ...choice, frame: player.step });
  screenChoice = null;
  openScreen();
  player.seek(player.step);
}

function showFrames() {
  if (player.step > screen.last) return player.seek(screen.last);
  screen.show(player.step);
  Object.assign($("slider"), { max: screen.last, value: player.step });
  $("last-step").textContent = format(screen.last);
  $("step").style.minWidth = `${format(screen.last).length}ch`; // so that the slider keeps its length
}

function showStep() {
  showFrames();
  $("step").textContent = format(player.step);
  $("play").textContent = player.playing ? "Pause" : "Play";
  $("fast").classList.toggle("on", player.fast);
  for (const follower of followers) follower.show(player.step);
  amend({ frame: player.step }, { lazily: player.playing });
}

function goToNext({ next }) {
  go({ episode: next, view: state.view, camera: state.camera });
}

async function download() {
  const [{ id, run }, { view, camera, stop }] = [opened, screen.download];
  const note = (text) => opened?.id === id && say($("download-note"), text);
  Object.assign($("download"), { disabled: true, textContent: "Encoding…" });
  try {
    for (let other; (other = (await ask("busy")).busy_with); await sleep(300)) note(`The download is waiting for ${other}.`);
    note(null);
    const clip = await ask(episodePath(id, view), { run, camera, stop }, { isSlow: true });
    const name = [$("run-name").textContent, "episode", id, clip.view, camera].filter(Boolean).join("_").replace(/[:/]/g, "_");
    element("a", { href: clip.url, download: `${name}.${clip.screens ? "cast" : "mp4"}` }).click();
  } catch (error) {
    note(error.message);
  }
  Object.assign($("download"), { disabled: false, textContent: "Download" });
}

const KEYS = {
  arrowleft: () => player.pauseAt(player.step - 1),
  arrowright: () => player.pauseAt(player.step + 1),
  " ": () => player.toggle(),
  f: () => player.setFast(!player.fast),
  b: () => player.seek(player.step - 100),
  n: () => goToNext(episode),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (!opened || !KEYS[key] || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === " " && document.activeElement.matches("button, select")) return; // the key is theirs
  event.preventDefault();
  if (key === "n" && (!episode || isLeaving())) skips++;
  else if (episode) KEYS[key]();
});
$("play").onclick = () => player.toggle();
$("download").onclick = download;
$("slider").oninput = () => player.seek($("slider").valueAsNumber);
$("views").onclick = ({ target: { dataset: { view } } }) => {
  if (view) choose({ view: view === "agent" ? view : undefined, camera: undefined });
};
// A link to a moment of this episode keeps the view.
$("facts").onclick = (event) => {
  if (!event.target.dataset.frame || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  player.pauseAt(player.step);
  go({ ...state, frame: Number(event.target.dataset.frame) });
};
