// An episode's page: its frames and its curves, under one cursor.

import { curveChart } from "./charts.js";
import { $, ask, episodeLink, format, listFacts, say } from "./page.js";
import { Player } from "./player.js";

const player = new Player($("video"), showStep);
let episode = null;
let curves = [];
let screens = null;
let view = "auto";
let latestRequest = 0;

export function leaveEpisode() {
  latestRequest++;
  player.setPlaying(false);
  curves.splice(0).forEach((curve) => curve.remove());
  episode = null;
}

export async function showEpisode(id, step) {
  if (episode?.id === id) return pauseAt(step);
  leaveEpisode();
  const request = latestRequest;
  $("episode-body").hidden = true;
  say($("episode-message"), `Reading episode ${id}…`);
  try {
    const answer = await ask(`episodes/${encodeURIComponent(id)}`);
    if (request !== latestRequest) return;
    episode = answer;
  } catch (error) {
    if (request === latestRequest) say($("episode-message"), error.message);
    return;
  }
  say($("episode-message"), null);
  $("episode-body").hidden = false;
  showFacts();
  showCurves();
  player.step = step;
  await showView();
}

function showFacts() {
  const rooms = episode.entries.map(([room, frame]) => episodeLink(episode.id, `${room} at step ${format(frame)}`, frame));
  $("episode-title").textContent = `Episode ${episode.id}`;
  listFacts($("facts"), [
    ["score", format(episode.score)],
    ["length", `${format(episode.length)} steps${episode.ending ? `, ${episode.ending}` : ""}`],
    ...(rooms.length ? [["rooms", ...rooms]] : []),
    ["kept for", format(episode.reason)],
    ["played by", `rank ${episode.rank}, env ${episode.env}, from its step ${format(episode.start_step)}`],
    ["ended", episode.ended],
    ["seed", format(episode.seed)],
    ...episode.info,
  ]);
}

function showCurves() {
  const count = episode.curves.length;
  const across = count > 5 ? 2 : 1;
  $("curves").classList.toggle("many", across === 2);
  $("curves").textContent = count ? "" : "This episode has no columns of numbers.";
  const height = Math.max(76, Math.min(170, Math.floor((innerHeight - 130) / Math.ceil(count / across)) - 20));
  curves = episode.curves.map((curve, index) =>
    curveChart($("curves"), curve, { length: episode.length, height, labelled: index >= count - across, seek: (step) => player.seek(step) }));
}

async function showView() {
  const request = ++latestRequest;
  showClip(null, "Drawing the frames…");
  try {
    const clip = await ask(`episodes/${episode.id}/${view}`);
    if (request === latestRequest) showClip(clip, null);
  } catch (error) {
    if (request === latestRequest) showClip(null, error.message);
  }
}

function showClip(clip, message) {
  screens = clip?.screens;
  say($("screen-message"), message);
  say($("view-note"), clip?.note);
  $("video").hidden = !clip || Boolean(screens);
  $("text").hidden = !screens;
  $("download").hidden = !clip;
  if (clip) {
    const download = `episode_${episode.id.replace(":", "_")}_${clip.view}.${screens ? "cast" : "mp4"}`;
    Object.assign($("download"), { href: clip.url, download });
  }
  for (const button of $("views").children) button.ariaPressed = button.dataset.view === (clip?.view ?? view);
  player.load(clip, episode.length + 1);
}

function showStep() {
  Object.assign($("slider"), { max: player.last, value: player.step });
  $("step").textContent = format(player.step);
  $("last-step").textContent = format(player.last);
  $("play").textContent = player.playing ? "Pause" : "Play";
  $("fast").classList.toggle("on", player.fast);
  if (screens) $("text").textContent = screens[player.step];
  for (const curve of curves) curve.show(player.step);
}

function pauseAt(step) {
  player.setPlaying(false);
  player.seek(step);
}

const KEYS = {
  arrowleft: () => pauseAt(player.step - 1),
  arrowright: () => pauseAt(player.step + 1),
  " ": () => player.setPlaying(!player.playing),
  f: () => player.setFast(!player.fast),
  b: () => player.seek(player.step - 100),
  n: () => { location.hash = episode.next; },
};

document.addEventListener("keydown", (event) => {
  const action = KEYS[event.key.toLowerCase()];
  if (!episode || !action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  document.activeElement.blur(); // or space would also press the button that was clicked last
  action();
});
$("play").onclick = KEYS[" "];
$("slider").oninput = () => player.seek($("slider").valueAsNumber);
$("facts").onclick = ({ target }) => {
  if (target.hash === location.hash) pauseAt(Number(target.hash.split("@")[1]));
};
$("video").onerror = () => showClip(null, "This browser could not play the video, which is H.264.");
$("views").onclick = ({ target }) => {
  view = target.dataset.view ?? view;
  showView();
};
