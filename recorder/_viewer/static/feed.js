// The frames of one view, fetched around the cursor: stored ones, or those of a replay under way.

import { state } from "./address.js";
import { ask, episodePath, insist, sleep } from "./server.js";

const BATCH = 32;
const AHEAD = 128;
const BEHIND = 16;
const KEPT = 600;
const POLL_MS = 120;

export class Feed {
  // The server's last answer, which says of a replay how far it is. Null before the first.
  latest = null;
  // Why `total`, the number of frames, is less than the episode has.
  failure = null;
  total;
  // Settles with the first answer.
  answered;
  #frames = new Map();
  #step;
  /** @type {Function} */
  #wake = () => {};
  #isClosed = false;

  // `view` is "stored", "game" or "agent", and `onChange` is called after every answer.
  // Nothing is asked before the promise `after` has settled.
  constructor(episodeId, { view, camera = null, total, step, thumbnail = false, after = null }, onChange) {
    [this.total, this.#step] = [total, step];
    this.isReplay = view !== "stored";
    this.isThumbnail = thumbnail;
    const path = this.isReplay ? episodePath(episodeId, "replayed", view) : episodePath(episodeId, "stored");
    const query = { run: state.run, camera, thumbnail, page: Math.random().toString(36).slice(2) };
    this.answered = new Promise((resolve) => {
      this.#fetch(path, query, after, () => {
        resolve();
        onChange();
      });
    });
  }

  get isReplaying() {
    return this.isReplay && (this.latest?.drawn ?? 0) < this.total;
  }

  // `{ data, isText, blank }`, or undefined if the frame has not come. `blank` says why it could not be drawn.
  frame(step) {
    return this.#frames.get(step);
  }

  moveTo(step) {
    if (step === this.#step) return;
    this.#step = step;
    this.#wake();
  }

  close() {
    this.#isClosed = true;
    this.#wake();
  }

  async #fetch(path, query, after, onChange) {
    await after;
    while (!this.#isClosed && this.total) {
      const gap = this.#nearestGap();
      const step = this.#step;
      let hasGained = false;
      if (gap.count || this.isReplaying) {
        const asking = insist(path, { ...query, ...gap, step, retry: !this.latest && !this.isThumbnail }, () => !this.#isClosed);
        const answer = await asking.catch((error) => ({ failure: error.message, total: 0, frames: [] }));
        if (!answer) break;
        hasGained = this.#take(answer);
        onChange();
      }
      if (hasGained || step !== this.#step || this.#isClosed || !this.total) continue;
      const moved = new Promise((resolve) => { this.#wake = resolve; });
      await (gap.count || this.isReplaying ? Promise.race([moved, sleep(POLL_MS)]) : moved);
    }
    if (this.isReplay) ask("leave", query).catch(() => {}); // unasked, the replay soon stops anyway
  }

  // The next frames to ask for: those missing from the cursor on, or else just before it.
  #nearestGap() {
    const [ahead, behind] = this.isThumbnail ? [1, 0] : [AHEAD, BEHIND];
    for (const [from, to] of [[this.#step, this.#step + ahead], [this.#step - behind, this.#step]]) {
      const stop = Math.min(this.total, to);
      let start = Math.max(0, from);
      while (start < stop && this.#frames.has(start)) start++;
      if (start >= stop) continue;
      const most = this.isThumbnail ? 1 : Math.min(BATCH, this.total - start);
      let count = 1;
      while (count < most && !this.#frames.has(start + count)) count++;
      return { start, count };
    }
    return { start: 0, count: 0 };
  }

  // Keep an answer's frames, and say whether it had any.
  #take({ failure, start, frames, blanks = {}, ...facts }) {
    if (facts.view !== this.latest?.view) this.#frames.clear(); // another source has taken over
    [this.failure, this.latest, this.total] = [failure, facts, facts.total];
    frames.forEach((data, index) => {
      if (data !== null) this.#frames.set(start + index, { data, isText: facts.is_text, blank: blanks[start + index] });
    });
    for (const step of this.#frames.keys()) if (step >= this.total || Math.abs(step - this.#step) > KEPT) this.#frames.delete(step);
    return frames.some((data) => data !== null);
  }
}
