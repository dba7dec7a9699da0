// A tracked pair as a map: its first component to the right, and its second upwards.
// A cell is the stronger the more episodes reached it.

import { addTips, painted } from "./charts.js";
import { counted, format } from "./numbers.js";
import { element, themeColor } from "./page.js";

const MARGIN = { left: 40, right: 6, top: 6, bottom: 20 };
const NEAR_PIXELS = 6;

const extent = (values) => values.reduce(([low, high], each) => [Math.min(low, each), Math.max(high, each)], [Infinity, -Infinity]);

export class CellMap {
  #canvas = element("canvas", {});
  area = element("div", { className: "map" }, this.#canvas);
  #legend = element("span", { className: "legend" });
  #resizing = new ResizeObserver(() => this.repaint());
  #options;
  #cells = null;
  #grid = null;
  #layout = null;

  // `action(cell)` gives a cell's `{ text, open }`, and `draw(context)` adds to the picture.
  constructor(parent, { height, action, draw = () => {} }) {
    this.#options = { height, draw };
    this.#canvas.style.height = `${height}px`;
    parent.append(this.area, this.#legend);
    addTips(this.area, (x, y) => {
      const cell = this.#cellNear(x, y);
      if (!cell) return null;
      const { text, open } = action(cell);
      const [left, top] = this.position(cell.x, cell.y);
      return { x: left, y: top, open, text: `(${cell.x}, ${cell.y}): ${counted(cell.episodes, "episode")}\n${text}` };
    });
    this.#resizing.observe(this.area);
    painted.add(this);
  }

  // Show what the route `map` answered.
  show(map) {
    const { total, ...columns } = map;
    this.#cells = map.x.map((_, index) => Object.fromEntries(Object.keys(columns).map((name) => [name, map[name][index]])));
    this.#grid = { x: extent(map.x), y: extent(map.y), most: extent(map.episodes)[1] };
    const cut = total > map.x.length ? `; the first ${format(map.x.length)} of ${format(total)} cells` : "";
    this.#legend.replaceChildren("reached by 1", element("i", { className: "ramp" }), counted(this.#grid.most, "episode"), cut);
    this.repaint();
  }

  get isDrawn() {
    return this.#layout !== null;
  }

  // The pixel at the middle of a cell.
  position(x, y) {
    const { left, bottom, width, height } = this.#layout;
    return [left + (x - this.#grid.x[0] + 0.5) * width, bottom - (y - this.#grid.y[0] + 0.5) * height];
  }

  repaint() {
    if (!this.#cells || !this.area.clientWidth) return;
    this.#layout = this.#measure();
    this.#canvas.width = this.area.clientWidth * devicePixelRatio;
    this.#canvas.height = this.#options.height * devicePixelRatio;
    const context = this.#canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    this.#drawCells(context);
    this.#drawAxes(context);
    this.#options.draw(context);
  }

  remove() {
    this.#resizing.disconnect();
    painted.delete(this);
  }

  // Where the grid lies, and the size of a cell. Cells are square unless that would waste the room.
  #measure() {
    const [across, up] = [this.#grid.x, this.#grid.y].map(([low, high]) => high - low + 1);
    const room = [this.area.clientWidth - MARGIN.left - MARGIN.right, this.#options.height - MARGIN.top - MARGIN.bottom];
    const fitting = [room[0] / across, room[1] / up];
    const isOblong = Math.max(...fitting) > 4 * Math.min(...fitting);
    const [width, height] = fitting.map((size) => Math.min(48, isOblong ? size : Math.min(...fitting)));
    const [left, top] = [MARGIN.left + (room[0] - across * width) / 2, MARGIN.top + (room[1] - up * height) / 2];
    return { left, top, right: left + across * width, bottom: top + up * height, width, height };
  }

  #drawCells(context) {
    const [width, height] = [this.#layout.width, this.#layout.height].map((size) => Math.max(1.5, size > 6 ? size - 1 : size));
    context.fillStyle = themeColor("--line");
    for (const { x, y, episodes } of this.#cells) {
      const [left, top] = this.position(x, y);
      context.globalAlpha = 0.16 + 0.74 * (Math.log(episodes) / Math.log(Math.max(2, this.#grid.most)));
      context.fillRect(left - width / 2, top - height / 2, width, height);
    }
    context.globalAlpha = 1;
  }

  #drawAxes(context) {
    const { left, top, right, bottom } = this.#layout;
    const { x, y } = this.#grid;
    Object.assign(context, { strokeStyle: themeColor("--border"), fillStyle: themeColor("--muted"), font: "11px system-ui" });
    context.strokeRect(left - 1, top - 1, right - left + 2, bottom - top + 2);
    Object.assign(context, { textAlign: "center", textBaseline: "top" });
    for (const each of new Set(x)) context.fillText(format(each), this.position(each, 0)[0], bottom + 6);
    Object.assign(context, { textAlign: "right", textBaseline: "middle" });
    for (const each of new Set(y)) context.fillText(format(each), left - 6, this.position(0, each)[1]);
  }

  // The cell under the pointer, or a tiny one close to it.
  #cellNear(pointerX, pointerY) {
    if (!this.#layout) return null;
    const reach = [this.#layout.width, this.#layout.height].map((size) => Math.max(size / 2, NEAR_PIXELS));
    let [nearest, least] = [null, 1];
    for (const cell of this.#cells) {
      const [x, y] = this.position(cell.x, cell.y);
      const distance = Math.max(Math.abs(x - pointerX) / reach[0], Math.abs(y - pointerY) / reach[1]);
      if (distance <= least) [nearest, least] = [cell, distance];
    }
    return nearest;
  }
}
