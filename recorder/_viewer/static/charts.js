// The run's score chart, and an episode's curves, drawn with uPlot.

import { element, format } from "./page.js";

const PALETTE = ["#2f7fe0", "#e08a1e", "#2aa370", "#c04fc0", "#8a7a5a", "#20a5b5", "#8f74e8", "#8fa324"];
const NEAR_PIXELS = 10;
const charts = new Set();
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

const color = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(name);

function axis(options) {
  return {
    stroke: color("--muted"),
    font: "11px system-ui",
    labelFont: "12px system-ui",
    grid: { stroke: color("--grid"), width: 1 },
    ticks: { show: false },
    values: (_, ticks) => ticks.map((tick) => (Math.abs(tick) >= 1e4 ? compact.format(tick) : format(tick, 6))),
    ...options,
  };
}

const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power));

function chart(parent, options, data) {
  const common = { width: parent.clientWidth, legend: { show: false }, cursor: { show: false } };
  const plot = new uPlot({ ...common, ...options }, data, parent);
  const resizing = new ResizeObserver(() => {
    if (parent.clientWidth) plot.setSize({ width: parent.clientWidth, height: options.height });
  });
  resizing.observe(parent);
  charts.add(plot);
  plot.hooks.destroy = [() => resizing.disconnect(), () => charts.delete(plot)];
  return plot;
}

export function repaint() {
  for (const plot of charts) plot.redraw(false, true);
}

// Returns a function that shows a new overview. `open` gets the id of a clicked mark.
export function scoreChart(parent, open) {
  let marks = { id: [], step: [], score: [] };
  let lastStep = 1;
  const drawMarks = (plot) => {
    plot.ctx.fillStyle = color("--mark")();
    plot.ctx.globalAlpha = 0.75;
    const radius = (marks.id.length > 300 ? 2.2 : 3.5) * devicePixelRatio;
    marks.step.forEach((step, index) => {
      plot.ctx.beginPath();
      plot.ctx.arc(plot.valToPos(step, "x", true), plot.valToPos(marks.score[index], "y", true), radius, 0, 7);
      plot.ctx.fill();
    });
    plot.ctx.globalAlpha = 1;
  };
  const bare = { points: { show: false }, stroke: "transparent" };
  const plot = chart(parent, {
    height: 270,
    scales: {
      x: { time: false, range: () => [0, lastStep * 1.01] },
      y: { range: (_, low, high) => { const pad = (high - low || 1) * 0.05; return [low - pad, high + pad]; } },
    },
    axes: [axis({ label: "steps of each env", size: 26, incrs: WHOLE_STEPS }), axis({ label: "score" })],
    series: [{}, bare, bare, { ...bare, stroke: color("--line"), width: 2 }],
    bands: [{ series: [1, 2], fill: color("--band") }],
    hooks: { draw: [drawMarks] },
  }, [[], [], [], []]);

  const tip = element("div", { className: "tip", hidden: true });
  plot.over.append(tip);
  const position = (index) => [plot.valToPos(marks.step[index], "x"), plot.valToPos(marks.score[index], "y")];
  const nearest = (event) => {
    const distances = marks.id.map((_, index) => {
      const [x, y] = position(index);
      return Math.hypot(x - event.offsetX, y - event.offsetY);
    });
    return distances.indexOf(Math.min(NEAR_PIXELS, ...distances));
  };
  plot.over.onmousemove = (event) => {
    const index = nearest(event);
    tip.hidden = index < 0;
    plot.over.style.cursor = index < 0 ? "" : "pointer";
    if (index < 0) return;
    tip.textContent = `${marks.id[index]}, score ${format(marks.score[index])}`;
    [tip.style.left, tip.style.top] = position(index).map((pixels) => `${pixels}px`);
  };
  plot.over.onmouseleave = () => { tip.hidden = true; };
  plot.over.onclick = (event) => {
    const index = nearest(event);
    if (index >= 0) open(marks.id[index]);
  };
  return ({ trend, marks: newMarks }) => {
    marks = newMarks;
    lastStep = Math.max(1, ...trend.step, ...marks.step);
    plot.setData([trend.step, trend.high, trend.low, trend.mean]);
  };
}

// One column of an episode. A click calls `seek`; the result moves the cursor or removes the chart.
export function curveChart(parent, { name, steps, values }, { length, height, labelled, seek }) {
  const readout = element("output", {});
  const box = element("div", { className: "curve" }, element("h3", {}, element("span", {}, name), readout));
  const playhead = element("div", { className: "playhead" });
  parent.append(box);
  const line = (_, index) => ({
    stroke: values.length > 1 ? PALETTE[index % PALETTE.length] : color("--line"),
    width: 1.25,
    points: { show: false },
    paths: uPlot.paths.stepped({ align: 1 }),
  });
  const isWhole = values.every((each) => each.every((value) => value === null || Number.isInteger(value)));
  const plot = chart(box, {
    height: height + (labelled ? 16 : 0),
    padding: [6, 10, 0, 0],
    scales: {
      x: { time: false, range: () => [0, length] },
      y: { range: (_, low, high) => { const pad = (high - low) * 0.08 || 1; return [low - pad, high + pad]; } },
    },
    axes: [
      axis({ size: 20, gap: 3, incrs: WHOLE_STEPS, ...(labelled && { label: "step", labelSize: 16 }) }),
      axis({ size: 52, space: 18, ...(isWhole && { incrs: WHOLE_STEPS }) }),
    ],
    series: [{}, ...values.map(line)],
  }, [[...steps, length], ...values.map((each) => [...each, each.at(-1)])]);
  plot.over.append(playhead);
  plot.over.onclick = (event) => {
    const { left, width } = plot.over.getBoundingClientRect();
    seek(Math.floor(((event.clientX - left) / width) * length));
  };
  return {
    show(step) {
      playhead.style.left = `${(100 * step) / length}%`;
      const index = steps.length === length ? step : steps.findLastIndex((each) => each <= step);
      const near = step < length && steps[index] !== step ? `at ${format(steps[index])}: ` : "";
      readout.textContent = step < length ? near + values.map((each) => format(each[index])).join(", ") : "end";
    },
    remove() {
      plot.destroy();
      box.remove();
    },
  };
}
