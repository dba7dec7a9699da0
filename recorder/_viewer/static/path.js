// An episode's way over the run's map, with a dot where it stands at the cursor.

import { CellMap } from "./map.js";
import { format } from "./numbers.js";
import { element, themeColor } from "./page.js";
import { insist } from "./server.js";

export class Path {
  #path;
  #card;
  #map;
  #here = element("div", { className: "here", hidden: true });
  #step = 0;

  // A click on a cell of the path calls `seek` with the step at which it first got there.
  constructor(parent, path, seek) {
    this.#path = path;
    const remark = path.cut_at === null ? "" : `up to step ${format(path.cut_at)}`;
    const bar = element("div", { className: "bar" }, element("h2", {}, `Path: ${path.name}`), element("span", { className: "muted" }, remark));
    this.#card = element("section", { className: "card" }, bar);
    parent.append(this.#card);
    const action = ({ x, y }) => {
      const frame = path.frame.find((_, move) => path.x[move] === x && path.y[move] === y);
      return frame === undefined ? { text: "not in this episode" } : { text: `here at step ${format(frame)}`, open: () => seek(frame) };
    };
    this.#map = new CellMap(this.#card, { action, path, draw: (context) => this.#draw(context) });
    this.#map.area.append(this.#here);
    insist("map", { column: path.name }, () => this.#card.isConnected)
      .then((map) => map && this.#map.show(map))
      .catch((error) => this.#card.replaceChildren(error.message));
  }

  show(step) {
    this.#step = step;
    const { x, y, frame, cut_at: cutAt } = this.#path;
    const move = frame.findLastIndex((each) => each <= step);
    this.#here.hidden = !this.#map.isDrawn || move < 0 || step >= (cutAt ?? Infinity) || !this.#map.isInView(x[move], y[move]);
    if (this.#here.hidden) return;
    [this.#here.style.left, this.#here.style.top] = this.#map.position(x[move], y[move]).map((pixels) => `${pixels}px`);
  }

  remove() {
    this.#map.remove();
    this.#card.remove();
  }

  #draw(context) {
    const { x, y } = this.#path;
    context.beginPath();
    x.forEach((_, move) => context.lineTo(...this.#map.position(x[move], y[move])));
    for (const [color, lineWidth] of [["--card", 4.5], ["--mark", 2.5]]) {
      Object.assign(context, { strokeStyle: themeColor(color), lineWidth, lineJoin: "round" }).stroke();
    }
    this.show(this.#step);
  }
}
