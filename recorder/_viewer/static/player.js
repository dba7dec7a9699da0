// The current step, and what moves it: a video's clock if there is one, else a timer.

const FAST = 8;
const DEFAULT_FPS = 30;

export class Player {
  step = 0;
  last = 0;
  playing = false;
  fast = false;
  #video;
  #onChange;
  #clip = null;
  #clock = { time: 0, step: 0 };

  constructor(video, onChange) {
    this.#video = video;
    this.#onChange = onChange;
  }

  // `clip` is null while there are no frames; the cursor still moves over `length` rows.
  load(clip, length) {
    this.#clip = clip;
    this.last = (clip?.frames ?? length) - 1;
    if (this.#hasVideo) {
      this.#video.src = clip.url;
    } else {
      this.#video.removeAttribute("src");
      this.#video.load();
    }
    this.seek(this.step);
    this.setPlaying(this.playing);
  }

  seek(step) {
    this.step = Math.max(0, Math.min(this.last, step));
    this.#clock = { time: performance.now(), step: this.step };
    // The middle of a frame, because its edge could round to the one before.
    if (this.#hasVideo) this.#video.currentTime = (this.step + 0.5) / this.#fps;
    this.#onChange();
  }

  setPlaying(playing) {
    const starting = playing && !this.playing;
    this.playing = playing;
    this.#video.playbackRate = this.fast ? FAST : 1;
    if (playing && this.#hasVideo) this.#video.play().catch(() => {}); // a pause may overtake it
    else this.#video.pause();
    this.seek(starting && this.step === this.last ? 0 : this.step);
    if (starting) this.#tick();
  }

  setFast(fast) {
    this.fast = fast;
    this.setPlaying(this.playing);
  }

  get #hasVideo() {
    return Boolean(this.#clip && !this.#clip.screens);
  }

  get #fps() {
    return this.#clip?.fps ?? DEFAULT_FPS;
  }

  #tick() {
    if (!this.playing) return;
    const seconds = ((performance.now() - this.#clock.time) / 1000) * (this.fast ? FAST : 1);
    const step = this.#hasVideo ? this.#video.currentTime * this.#fps : this.#clock.step + seconds * this.#fps;
    const reached = Math.min(this.last, Math.floor(step));
    if (reached > this.step) {
      this.step = reached;
      this.#onChange();
    }
    if (this.step === this.last) this.setPlaying(false);
    else requestAnimationFrame(() => this.#tick());
  }
}
