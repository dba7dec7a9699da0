// A tracked pair as a map. A cell is the stronger the more episodes reached it.

import { addTips, painted } from "./charts.js";
import { counted, format } from "./numbers.js";
import { element, themeColor } from "./page.js";

const MARGIN = { left: 40, right: 6, top: 6, bottom: 20 };
const NEAR_PIXELS = 6;

// The ways to lay a pair out. Each gives a place to the right and upwards.
const TURNS = { "x right, y up": (x, y) => [x, y], "x right, y down": (x, y) => [x, -y], "row, column": (x, y) => [y, -x] };

const extent = (values) => values.reduce(([low, high], each) => [Math.min(low, each), Math.max(high, each)], [Infinity, -Infinity]);

export class CellMap {
  #canvas = element("canvas", {});
  area = element("div", { className: "map" }, this.#canvas);
  #legend = element("span", { className: "legend" });
  #resizing = new ResizeObserver(() => this.repaint());
  #turner = element("button", { title: "Turn the map", onclick: () => this.#turnOver() });
  #unzoom = element("button", { hidden: true, onclick: () => this.#zoomTo(null) }, "Zoom out");
  #options;
  #map = null;
  #cells = [];
  #turn;
  #zoom = null;
  #grid = null;
  #layout = null;

  // `action(cell)` gives a cell's `{ text, open }`. `draw(context)` adds `path` to the picture.
  constructor(parent, { action, path = { x: [], y: [] }, draw = (context) => {} }) {
    this.#options = { path, draw };
    const resize = () => { larger.ariaPressed = this.area.classList.toggle("large"); };
    const larger = element("button", { onclick: resize }, "Larger");
    parent.append(this.area, element("div", { className: "chips" }, this.#legend, this.#turner, larger, this.#unzoom));
    const find = (x, y) => {
      const cell = this.#cellNear(x, y);
      if (!cell) return null;
      const { text, open } = action(cell);
      const [left, top] = this.position(cell.x, cell.y);
      return { x: left, y: top, open, text: `(${cell.x}, ${cell.y}): ${cell.episodes ? counted(cell.episodes, "episode") : "not counted"}\n${text}` };
    };
    addTips(this.area, find, (xs, ys) => {
      if (!this.#layout) return;
      const { left, bottom, width, height } = this.#layout;
      const across = xs.map((x) => this.#grid[0][0] + Math.floor((x - left) / width));
      this.#zoomTo([across, ys.map((y) => this.#grid[1][0] + Math.floor((bottom - y) / height)).reverse()]);
    });
    this.#resizing.observe(this.area);
    painted.add(this);
  }

  // Show what the route `map` answered.
  show(map) {
    if (map === this.#map) return;
    this.#map = map;
    // Tracking counts rows, and these cells are in none: they are final observations, or the reset's.
    this.#cells = [...map.x.map((x, at) => ({ x, y: map.y[at], episodes: map.episodes[at], step: map.step[at], id: map.id[at], frame: map.frame[at] })), ...map.edges];
    const outlines = map.edges.length ? `; an outline is where a kept episode ${map.lags ? "began" : "ended"}` : "";
    const cut = map.total > map.x.length ? `; the first ${format(map.x.length)} of ${format(map.total)} cells` : "";
    this.#legend.replaceChildren("reached by 1", element("i", { className: "ramp" }), counted(extent(map.episodes)[1], "episode"), cut, outlines);
    this.#legend.append(`. Cells count ${map.lags ? "after" : "before"} each action. Drag to zoom.`);
    this.repaint();
  }

  clear() {
    this.#map = this.#layout = null;
    this.#canvas.width = 0;
    this.#legend.replaceChildren();
    this.#zoomTo(null);
  }

  get isDrawn() {
    return this.#layout !== null;
  }

  // The pixel at the middle of a cell.
  position(x, y) {
    const { left, bottom, width, height } = this.#layout;
    const [across, up] = this.#turn(x, y);
    return [left + (across - this.#grid[0][0] + 0.5) * width, bottom - (up - this.#grid[1][0] + 0.5) * height];
  }

  isInView(x, y) {
    return this.#turn(x, y).every((each, axis) => this.#grid[axis][0] <= each && each <= this.#grid[axis][1]);
  }

  repaint() {
    if (!this.#map || !this.area.clientWidth) return;
    this.#turner.textContent = localStorage[`turn ${this.#map.name}`] ?? Object.keys(TURNS)[0];
    this.#turn = TURNS[this.#turner.textContent];
    const [x, y] = ["x", "y"].map((axis) => extent(this.#cells.map((cell) => cell[axis]).concat(this.#options.path[axis])));
    const corners = [0, 1].map((end) => this.#turn(x[end], y[end]));
    this.#grid = this.#zoom ?? [0, 1].map((axis) => extent(corners.map((corner) => corner[axis])));
    const { left, top, right, bottom } = (this.#layout = this.#measure());
    this.#canvas.width = this.area.clientWidth * devicePixelRatio;
    this.#canvas.height = this.area.clientHeight * devicePixelRatio;
    const context = this.#canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    this.#drawAxes(context);
    context.rect(left - 1, top - 1, right - left + 2, bottom - top + 2);
    context.clip();
    this.#drawCells(context);
    this.#options.draw(context);
  }

  remove() {
    this.#resizing.disconnect();
    painted.delete(this);
  }

  #zoomTo(grid) {
    [this.#zoom, this.#unzoom.hidden] = [grid, !grid];
    this.repaint();
  }

  // The browser remembers the way for each column's name, so the run's map and the paths agree.
  #turnOver() {
    const ways = Object.keys(TURNS);
    localStorage[`turn ${this.#map?.name}`] = ways[(ways.indexOf(this.#turner.textContent) + 1) % ways.length];
    this.#zoomTo(null);
  }

  // Where the grid lies, and the size of a cell. Cells are square unless that would waste the room.
  #measure() {
    const [across, up] = this.#grid.map(([low, high]) => high - low + 1);
    const room = [this.area.clientWidth - MARGIN.left - MARGIN.right, this.area.clientHeight - MARGIN.top - MARGIN.bottom];
    const fitting = [room[0] / across, room[1] / up];
    const isOblong = Math.max(...fitting) > 4 * Math.min(...fitting);
    const [width, height] = fitting.map((size) => Math.min(48, isOblong ? size : Math.min(...fitting)));
    const [left, top] = [MARGIN.left + (room[0] - across * width) / 2, MARGIN.top + (room[1] - up * height) / 2];
    return { left, top, right: left + across * width, bottom: top + up * height, width, height };
  }

  #drawCells(context) {
    const [width, height] = [this.#layout.width, this.#layout.height].map((size) => Math.max(1.5, size > 6 ? size - 1 : size));
    context.fillStyle = context.strokeStyle = themeColor("--line");
    const most = Math.max(2, extent(this.#map.episodes)[1]);
    for (const { x, y, episodes } of this.#cells) {
      const [left, top] = this.position(x, y);
      context.globalAlpha = episodes ? 0.16 + 0.74 * (Math.log(episodes) / Math.log(most)) : 1;
      context[episodes ? "fillRect" : "strokeRect"](left - width / 2, top - height / 2, width, height);
    }
    context.globalAlpha = 1;
  }

  #drawAxes(context) {
    const { left, top, right, bottom, width, height } = this.#layout;
    const [across, up] = this.#grid;
    const sign = Math.min(...this.#turn(1, 1)); // of the numbers that go upwards
    Object.assign(context, { strokeStyle: themeColor("--border"), fillStyle: themeColor("--muted"), font: "11px system-ui" });
    context.strokeRect(left - 1, top - 1, right - left + 2, bottom - top + 2);
    Object.assign(context, { textAlign: "center", textBaseline: "top" });
    for (const each of new Set(across)) context.fillText(format(each), left + (each - across[0] + 0.5) * width, bottom + 6);
    Object.assign(context, { textAlign: "right", textBaseline: "middle" });
    for (const each of new Set(up)) context.fillText(format(sign * each), left - 6, bottom - (each - up[0] + 0.5) * height);
  }

  // The cell under the pointer, or a tiny one close to it.
  #cellNear(pointerX, pointerY) {
    if (!this.#layout) return null;
    const reach = [this.#layout.width, this.#layout.height].map((size) => Math.max(size / 2, NEAR_PIXELS));
    let [nearest, least] = [null, 1];
    for (const cell of this.#cells) {
      const [x, y] = this.position(cell.x, cell.y);
      const distance = Math.max(Math.abs(x - pointerX) / reach[0], Math.abs(y - pointerY) / reach[1]);
      if (distance <= least && this.isInView(cell.x, cell.y)) [nearest, least] = [cell, distance];
    }
    return nearest;
  }
}
