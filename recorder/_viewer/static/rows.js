// The exact rows of one column, fetched a window at a time as the cursor comes to them.

import { episodePath, insist } from "./server.js";

const WINDOW = 256;
const MAX_WINDOWS = 16;

export class Rows {
  #windows = new Map();
  #episode;
  #query;
  #onArrival;
  #isLoading = false;
  #isClosed = false;

  constructor(episode, query, onArrival) {
    [this.#episode, this.#query, this.#onArrival] = [episode, query, onArrival];
  }

  // A list of numbers or a text; null if the row has no value; undefined while it is on its way.
  at(step) {
    const start = step - (step % WINDOW);
    const missing = [start, start + WINDOW].find((each) => each <= this.#episode.length && !this.#windows.has(each));
    if (missing !== undefined && !this.#isLoading) this.#load(missing);
    return this.#windows.has(start) ? this.#windows.get(start)[step - start] ?? null : undefined;
  }

  close() {
    this.#isClosed = true;
  }

  async #load(start) {
    this.#isLoading = true;
    const asking = insist(episodePath(this.#episode.id, "rows"), { ...this.#query, start }, () => !this.#isClosed);
    const answer = await asking.catch((error) => ({ rows: Array(WINDOW).fill([error.message]) }));
    if (!answer) return;
    if (this.#windows.size >= MAX_WINDOWS) this.#windows.delete(this.#windows.keys().next().value);
    this.#windows.set(start, answer.rows);
    this.#isLoading = false;
    this.#onArrival();
  }
}
