// One picture or screen of text. Its `data-step` names the frame that it shows at this moment.

import { colored } from "./ansi.js";
import { element, say } from "./page.js";

const SHARP_PIXELS = 256 * 256;
const NARROW = 60;

// Long rows of words may wrap. Those of a map or a table must not.
function isProse(rows) {
  const long = rows.filter((row) => row.length > NARROW).map((row) => row.trim());
  const isWords = (row) => !/\s{3}|\S{40}/.test(row) && row.replace(/[^\p{L} ]/gu, "").length > 0.7 * row.length;
  return rows.length === 1 || (long.length > 0 && long.every(isWords));
}

export class Pane {
  #canvas = element("canvas", { hidden: true });
  #text = element("pre", { hidden: true });
  #caption = element("figcaption", { hidden: true });
  node = element("figure", { className: "pane" }, this.#canvas, this.#text, this.#caption);
  #maxHeight;
  #shown = null;
  #next = null;
  #isDrawing = false;

  // With `maxHeight`, a larger picture is scaled down here, which is smoother than what CSS does.
  constructor(maxHeight = Infinity) {
    this.#maxHeight = maxHeight;
  }

  // Without a `frame`, the last one stays, dimmed so that nobody takes it for this step's.
  show(step, frame, caption) {
    this.#next = { step, frame, caption };
    if (!this.#isDrawing) this.#draw();
  }

  // Decoding takes a moment, so of the frames that come meanwhile only the last is drawn.
  async #draw() {
    this.#isDrawing = true;
    while (this.#next) {
      const { step, frame, caption } = this.#next;
      this.#next = null;
      if (frame && !frame.blank && frame !== this.#shown) {
        if (frame.isText) this.#write(frame.data);
        else await this.#paint(frame.data);
        [this.#text.hidden, this.#canvas.hidden] = [!frame.isText, frame.isText];
        this.#shown = frame;
        this.node.dataset.step = step;
      }
      this.node.classList.toggle("stale", !frame || Boolean(frame.blank));
      say(this.#caption, caption);
    }
    this.#isDrawing = false;
  }

  // A terminal's screen keeps its rows, and the style sheet scales it to fit while it stays readable. Prose wraps.
  #write(screen) {
    this.#text.replaceChildren(...colored(screen));
    const rows = this.#text.textContent.split("\n");
    const columns = Math.max(...rows.map((row) => row.length));
    this.#text.classList.toggle("terminal", !isProse(rows));
    this.#text.style.cssText = `--rows: ${rows.length}; --columns: ${columns || 1}`;
  }

  async #paint(url) {
    const bytes = Uint8Array.from(atob(url.slice(url.indexOf(",") + 1)), (letter) => letter.charCodeAt(0));
    const picture = await createImageBitmap(new Blob([bytes]));
    const height = Math.min(picture.height, this.#maxHeight);
    const width = Math.ceil((picture.width * height) / picture.height);
    Object.assign(this.#canvas, { width, height });
    this.#canvas.classList.toggle("sharp", picture.width * picture.height <= SHARP_PIXELS);
    Object.assign(this.#canvas.getContext("2d"), { imageSmoothingQuality: "high" }).drawImage(picture, 0, 0, width, height);
    picture.close();
  }
}
