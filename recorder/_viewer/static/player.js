// The current step, and the clock that moves it. The clock waits for frames that have not come.

const FAST = 8;

export class Player {
  step = 0;
  playing = false;
  fast = false;
  #film;
  #onChange;
  #clock = { time: 0, step: 0 };
  #ticking = null;

  // `film` has `fps()`, `last()`, and `has(step)`, which says whether a step can be shown yet.
  constructor(film, onChange) {
    [this.#film, this.#onChange] = [film, onChange];
  }

  seek(step) {
    this.step = Math.max(0, Math.min(this.#film.last(), step));
    this.#clock = { time: performance.now(), step: this.step };
    this.#onChange();
  }

  pauseAt(step) {
    this.stop();
    this.seek(step);
  }

  stop() {
    this.playing = false;
    cancelAnimationFrame(this.#ticking);
  }

  toggle() {
    if (this.playing) return this.pauseAt(this.step);
    this.playing = true;
    this.seek(this.step === this.#film.last() ? 0 : this.step);
    this.#tick();
  }

  setFast(fast) {
    this.fast = fast;
    this.seek(this.step);
  }

  #tick() {
    const seconds = (performance.now() - this.#clock.time) / 1000;
    const rate = this.#film.fps() * (this.fast ? FAST : 1);
    const due = Math.min(this.#film.last(), this.#clock.step + Math.floor(seconds * rate));
    const before = this.step;
    while (this.step < due && this.#film.has(this.step + 1)) this.step++;
    if (this.step < due) this.#clock = { time: performance.now() - 1000 / rate, step: this.step };
    if (this.step >= this.#film.last()) return this.pauseAt(this.step);
    if (this.step > before) this.#onChange();
    this.#ticking = requestAnimationFrame(() => this.#tick());
  }
}
