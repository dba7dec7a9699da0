// Pictures of single moments, fetched one at a time and only for what is in sight.

import { Feed } from "./feed.js";
import { element } from "./page.js";
import { Pane } from "./pane.js";

const HEIGHT = 126;
const UNREADABLE = /is damaged|given up/; // other failures only mean that there is no picture

const moments = new WeakMap();
const waiting = new Set();
let cancel = null;

const sight = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    if (isIntersecting) waiting.add(target);
    else waiting.delete(target);
    if (!isIntersecting && cancel?.target === target) cancel.stop();
  }
  work();
});

// Put a picture of this frame at the start of `target`, if the episode has any.
export function addThumbnail(target, episodeId, step) {
  moments.set(target, { episodeId, step, pane: new Pane(HEIGHT * devicePixelRatio) });
  sight.observe(target);
}

// Say on a tile that its episode cannot be read.
export function addProblem(target, message) {
  const text = message.includes("given up") ? "⚠ given up for max_size" : "⚠ this episode is damaged";
  if (!target.querySelector(".problem")) target.append(element("small", { className: "problem", title: message }, text));
}

async function work() {
  while (!cancel && waiting.size) {
    const [target] = waiting;
    let isStopped = false;
    const stopped = new Promise((resolve) => {
      cancel = { target, stop: () => { isStopped = true; resolve(null); } };
    });
    // A stored frame comes at once. The game's own, which takes a replay, then replaces it.
    for (const view of ["stored", "game"]) {
      if (!isStopped) await fetchPicture(target, view, stopped);
    }
    if (!isStopped) {
      waiting.delete(target);
      sight.unobserve(target);
    }
    cancel = null;
  }
}

async function fetchPicture(target, view, stopped) {
  const { episodeId, step, pane } = moments.get(target);
  /** @type {Feed} */
  let feed;
  const arrived = new Promise((resolve) => {
    feed = new Feed(episodeId, { view, step, total: step + 1, thumbnail: true }, () => {
      if (feed.frame(step) || step >= feed.total) resolve(feed.frame(step));
    });
  });
  const frame = await Promise.race([arrived, stopped]);
  feed.close();
  if (UNREADABLE.test(feed.failure)) addProblem(target, feed.failure);
  if (!frame || frame.isText || frame.blank) return;
  pane.node.title = feed.latest.caption;
  pane.show(step, frame);
  target.prepend(pane.node);
}
