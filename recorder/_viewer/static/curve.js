// One column of an episode: a line for each component, and their exact values at the cursor.

import { Chart, line, paletteColor, themed } from "./charts.js";
import { Scale, drawable, format } from "./numbers.js";
import { element } from "./page.js";
import { Rows } from "./rows.js";
import { episodePath, insist } from "./server.js";

const COMPONENTS = 32;
const EDGE = 4; // the pixels at the right that stand for the frame after the last step

export const sizeOf = (shape) => shape.reduce((size, side) => size * side, 1);

// The index of a row's nth number, as numpy would write it: `[2]` or `[1, 0]`.
function indexName(shape, n) {
  return `[${shape.map((side, axis) => Math.floor(n / sizeOf(shape.slice(axis + 1))) % side).join(", ")}]`;
}

export class Curve {
  #episode;
  #options;
  #box = element("div", { className: "curve" });
  #heading;
  #legend = element("div", { className: "components" });
  #playhead = element("div", { className: "playhead" });
  #data;
  #chart = null;
  #rows = null;
  #outputs = [];
  #alone = null;
  #step = 0;
  #request = 0;

  // `options` has the chart's `height` and `label`, and `seek`, which a click calls with its step.
  constructor(parent, episode, data, options) {
    [this.#episode, this.#options] = [episode, options];
    this.#heading = element("h3", {}, element("span", { title: data.name }, data.name));
    this.#box.append(this.#heading);
    this.#box.classList.toggle("across", sizeOf(data.shape) > 4);
    if (sizeOf(data.shape) > COMPONENTS) this.#heading.append(this.#pager(data));
    parent.append(this.#box);
    this.#load(data);
  }

  show(step) {
    this.#step = step;
    this.#playhead.style.left = `${(100 * step) / this.#episode.length}%`;
    const row = step < this.#data.frames ? this.#row(step) : this.#outputs.map(() => "end");
    this.#outputs.forEach((output, index) => {
      output.textContent = row === undefined ? "…" : format(row?.[index]);
    });
  }

  remove() {
    this.#request++;
    this.#rows?.close();
    this.#chart.remove();
    this.#box.remove();
  }

  #row(step) {
    return this.#rows ? this.#rows.at(step) : this.#data.values.map((values) => values[step]);
  }

  #load(data) {
    const { name, first, shape, steps, values } = (this.#data = data);
    this.#rows?.close();
    const isThinned = steps.length < data.frames;
    this.#rows = isThinned ? new Rows(this.#episode, { column: name, first }, () => this.show(this.#step)) : null;
    this.#alone = null;
    this.#outputs = values.map(() => element("output", {}));
    this.#makeChart();
    if (sizeOf(shape) === 1) {
      this.#heading.append(...this.#outputs);
    } else {
      this.#legend.replaceChildren(...values.map((_, index) => this.#component(index)));
      this.#box.append(this.#legend);
    }
    this.#draw();
    this.show(this.#step);
  }

  #makeChart() {
    const { shape, steps, values } = this.#data;
    const { height, label, seek } = this.#options;
    const stroke = (index) => (sizeOf(shape) > 1 ? paletteColor(index) : themed("--line"));
    const isBroken = (value) => value !== null && drawable(value) === null;
    const alarms = steps.filter((_, row) => values.some((each) => isBroken(each[row])));
    this.#chart?.remove();
    this.#chart = new Chart(this.#box, {
      height: height + (label ? 18 : 0),
      label,
      tickSpace: 20,
      axisWidth: 48,
      series: values.map((_, index) => line({ stroke: stroke(index), width: 1.25, paths: uPlot.paths.stepped({ align: 1 }) })),
      draw: (chart) => chart.drawAlarms(alarms, 1),
    });
    const area = this.#chart.plot.over;
    area.append(this.#playhead);
    area.onclick = (event) => {
      const { left, width } = area.getBoundingClientRect();
      const share = event.clientX >= left + width - EDGE ? 1 : (event.clientX - left) / width;
      seek(Math.floor(share * this.#episode.length));
    };
  }

  #draw() {
    const { steps, values } = this.#data;
    const isShown = (index) => this.#alone === null || this.#alone === index;
    // The last value holds until the end.
    const lists = values.map((each, index) => [...each, each.at(-1)].map((value) => (isShown(index) ? value : null)));
    this.#chart.show([...steps, this.#episode.length], lists, this.#episode.length, new Scale(lists, 0.08));
    [...this.#legend.children].forEach((button, index) => {
      button.ariaPressed = this.#alone === index;
      button.classList.toggle("faint", !isShown(index));
    });
  }

  #component(index) {
    const swatch = element("i", {});
    swatch.style.background = paletteColor(index);
    const name = indexName(this.#data.shape, this.#data.first + index);
    const onclick = () => {
      this.#alone = this.#alone === index ? null : index;
      this.#draw();
    };
    return element("button", { onclick, title: "Click to draw this one alone" }, swatch, name, this.#outputs[index]);
  }

  #pager({ name, shape }) {
    const size = sizeOf(shape);
    const choices = Array.from({ length: Math.ceil(size / COMPONENTS) }, (_, page) => {
      const [first, last] = [page * COMPONENTS, Math.min(size, (page + 1) * COMPONENTS) - 1];
      return element("option", { value: first }, `${indexName(shape, first)} to ${indexName(shape, last)} of ${format(size)}`);
    });
    const onchange = async ({ target }) => {
      const request = ++this.#request;
      const query = { column: name, first: target.value };
      const asking = insist(episodePath(this.#episode.id, "curve"), query, () => request === this.#request);
      const data = await asking.catch((error) => this.#legend.replaceChildren(error.message));
      if (data) this.#load(data);
    };
    return element("select", { onchange, ariaLabel: `Components of ${name}` }, ...choices);
  }
}
