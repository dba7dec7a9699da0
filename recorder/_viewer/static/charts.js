// What all charts share: uPlot with a y axis of our own, colours, and tips.

import { Scale, drawable, format, tickLabels } from "./numbers.js";
import { element, themeColor } from "./page.js";

const PALETTE = [
  "#2f7fe0", "#e08a1e", "#2aa370", "#c04fc0", "#8a7a5a", "#20a5b5", "#8f74e8", "#8fa324",
  "#e8739b", "#7d8ba1", "#d4b106", "#56c7a5", "#b5562b", "#79b2f2", "#4c55b8", "#6dbb4a",
];
const WHOLE_STEPS = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();
const NEAR_PIXELS = 10;
const DRAG_PIXELS = 6;
const PIXELS_A_DIGIT = 6.6;

export const STEPS_LABEL = "steps of the job";
export const paletteColor = (index) => PALETTE[index % PALETTE.length];
export const themed = (name) => () => themeColor(name);
export const line = (options) => ({ points: { show: false }, stroke: "transparent", ...options });

export const zip = (steps, values) => steps.map((step, index) => [step, values[index]]);

// The stretches of `[step, value]` points between those that have no value to draw.
function unbroken(points) {
  const stretches = [[]];
  for (const point of points) {
    if (drawable(point[1]) === null) stretches.push([]);
    else stretches.at(-1).push(point);
  }
  return stretches.filter((each) => each.length);
}

// Whatever has to be drawn again in another theme: objects with a method `repaint`.
export const painted = new Set();

// A chart over steps from 0 on. `draw(chart)` may add to the canvas after the lines.
export class Chart {
  scale = new Scale([]);
  #lastStep = 1;
  #hasSteps = true;
  #resizing;

  constructor(parent, { height, series, bands = [], label, tickSpace = 36, axisWidth = 0, draw = (chart) => {} }) {
    const axis = (options) => ({
      stroke: themed("--muted"),
      font: "11px system-ui",
      labelFont: "12px system-ui",
      grid: { stroke: themed("--grid"), width: 1 },
      ticks: { show: false },
      ...options,
    });
    const ticks = () => this.scale.ticks(Math.floor((height - 30) / tickSpace));
    const widthFor = (labels) => 12 + PIXELS_A_DIGIT * Math.max(2, ...(labels ?? []).map((text) => text.length));
    this.plot = new uPlot({
      width: parent.clientWidth,
      height,
      padding: [8, 16, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: { x: { time: false, range: () => [0, this.#lastStep] }, y: { range: () => [0, 1] } },
      axes: [
        axis({ size: 22, gap: 3, space: 64, incrs: WHOLE_STEPS, values: (_, steps) => (this.#hasSteps ? tickLabels(steps) : []), ...(label && { label, labelSize: 18 }) }),
        axis({
          space: 1,
          size: (_, labels) => Math.max(axisWidth, widthFor(labels)),
          splits: () => ticks().map((tick) => this.scale.fraction(tick)),
          values: () => tickLabels(ticks()),
        }),
      ],
      series: [{}, ...series],
      bands,
      hooks: { draw: [() => this.plot && draw(this)] },
    }, [[], ...series.map(() => [])], parent);
    this.#resizing = new ResizeObserver(() => {
      if (parent.clientWidth && parent.clientWidth !== this.plot.width) this.plot.setSize({ width: parent.clientWidth, height });
    });
    this.#resizing.observe(parent);
    painted.add(this);
  }

  // Each of `lists` has a value, or undefined, for each of `steps`.
  show(steps, lists, lastStep, scale = new Scale(lists)) {
    [this.scale, this.#lastStep] = [scale, Math.max(1, lastStep)];
    const fractions = (values) => values.map((value) => (value === undefined ? value : scale.fraction(value)));
    this.plot.setData([steps, ...lists.map(fractions)]);
    this.repaint();
  }

  // An import has an order, but no steps.
  labelSteps(hasSteps) {
    this.#hasSteps = hasSteps;
    this.plot.axes[0].label = hasSteps ? STEPS_LABEL : "in order; the steps are unknown";
  }

  // The words that follow a value in a tip.
  atStep(step) {
    return this.#hasSteps ? ` at step ${format(Math.round(step))}` : "";
  }

  // A line through `[step, value]` points that need not share the chart's steps. It breaks at a NaN.
  trace(points, color, dash = []) {
    const { ctx } = this.plot;
    ctx.save();
    ctx.setLineDash(dash.map((length) => length * devicePixelRatio));
    Object.assign(ctx, { strokeStyle: color, fillStyle: color, lineWidth: 2 * devicePixelRatio, lineJoin: "round" });
    const stretches = unbroken(points);
    for (const stretch of stretches) {
      ctx.beginPath();
      if (stretch[0][0] === stretch.at(-1)[0]) { // a line would have no length
        ctx.arc(...this.position(...stretch[0], true), (stretches.length > 1 ? 2.5 : 5) * devicePixelRatio, 0, 2 * Math.PI);
        ctx.fill();
      } else {
        for (const point of stretch) ctx.lineTo(...this.position(...point, true));
        ctx.stroke();
      }
    }
    ctx.restore();
  }

  // The area between two lists of values.
  fill(steps, lows, highs, color) {
    const { ctx } = this.plot;
    ctx.fillStyle = color;
    for (const stretch of unbroken(steps.map((step, index) => [step, lows[index], highs[index]]))) {
      ctx.beginPath();
      for (const [step, low] of stretch) ctx.lineTo(...this.position(step, low, true));
      for (const [step, , high] of stretch.toReversed()) ctx.lineTo(...this.position(step, high, true));
      ctx.fill();
    }
  }

  // An upright line for each launch and mark, with its text where there is room.
  drawMilestones(milestones) {
    const { ctx, bbox } = this.plot;
    const color = themeColor("--muted");
    ctx.save();
    Object.assign(ctx, { strokeStyle: color, fillStyle: color, lineWidth: devicePixelRatio, font: `${11 * devicePixelRatio}px system-ui` });
    Object.assign(ctx, { textAlign: "left", textBaseline: "bottom" });
    const places = milestones.map(({ step }) => Math.round(this.plot.valToPos(step, "x", true)) + 0.5);
    milestones.forEach(({ text, is_launch: isLaunch }, index) => {
      const x = places[index];
      ctx.globalAlpha = isLaunch || milestones.length < 20 ? 0.8 : 0.3;
      ctx.setLineDash(isLaunch ? [] : [2 * devicePixelRatio, 3 * devicePixelRatio]);
      ctx.beginPath();
      ctx.moveTo(x, bbox.top);
      ctx.lineTo(x, bbox.top + bbox.height);
      ctx.stroke();
      ctx.globalAlpha = 1;
      const left = x + 3 * devicePixelRatio;
      if (left + ctx.measureText(text).width < (places[index + 1] ?? ctx.canvas.width)) ctx.fillText(text, left, bbox.top + bbox.height);
    });
    ctx.restore();
  }

  // A tip for the launches and marks whose line is under the pointer.
  milestoneNear(milestones, pointerX, y) {
    const near = milestones.filter(({ step }) => Math.abs(this.plot.valToPos(step, "x") - pointerX) < NEAR_PIXELS / 2).slice(0, 5);
    return near.length ? { x: pointerX, y, text: near.map(({ text, step }) => text + this.atStep(step)).join("\n") } : null;
  }

  // Of `points`, each with a `step` and a `value`, the one under the pointer, with its `x` and `y`.
  // With `reach`, it may be so many pixels away.
  nearest(points, pointerX, pointerY, reach = NEAR_PIXELS) {
    let [nearest, least] = [null, reach];
    for (const point of points) {
      if (drawable(point.value) === null) continue;
      const [x, y] = this.position(point.step, point.value);
      const distance = Math.hypot(x - pointerX, y - pointerY);
      if (distance < least) [nearest, least] = [{ ...point, x, y }, distance];
    }
    return nearest;
  }

  // A point in pixels: of the plotting area, or with `onCanvas` of the canvas.
  position(step, value, onCanvas = false) {
    return [this.plot.valToPos(step, "x", onCanvas), this.plot.valToPos(this.scale.fraction(value) ?? 0, "y", onCanvas)];
  }

  // Red marks along the top, at the steps where a value is not finite.
  drawAlarms(steps, stepsWide = 0) {
    const { ctx, bbox } = this.plot;
    ctx.fillStyle = themeColor("--cursor");
    for (const step of steps) {
      const [left, right] = [step, step + stepsWide].map((each) => this.plot.valToPos(each, "x", true));
      ctx.fillRect(left, bbox.top - 6 * devicePixelRatio, Math.max(right - left, 2 * devicePixelRatio), 6 * devicePixelRatio);
    }
  }

  repaint() {
    this.plot.redraw(false, true);
  }

  remove() {
    this.#resizing.disconnect();
    painted.delete(this);
    this.plot.destroy();
  }
}

// Name what the pointer is over, and open it on a click.
// `find(x, y)` gives null, or `{ x, y, text, open }` with `open` only if there is something to open.
// A drag calls `choose([left, right], [top, bottom])`, in pixels.
export function addTips(area, find, choose) {
  const [tip, box] = ["tip", "drag"].map((className) => element("div", { className, hidden: true }));
  area.append(tip, box);
  let start = null;
  const at = ({ clientX, clientY }) => {
    const { left, top, width, height } = area.getBoundingClientRect();
    return [Math.max(0, Math.min(width, clientX - left)), Math.max(0, Math.min(height, clientY - top))];
  };
  const spans = (event) => at(event).map((end, axis) => [Math.min(start[axis], end), Math.max(start[axis], end)]);
  area.onpointerdown = (event) => {
    start = event.button ? null : at(event);
    area.setPointerCapture(event.pointerId);
  };
  area.onpointermove = (event) => {
    if (start && choose) {
      const [[left, right], [top, bottom]] = spans(event);
      box.hidden = right - left < DRAG_PIXELS;
      Object.assign(box.style, { left: `${left}px`, width: `${right - left}px`, top: `${top}px`, height: `${bottom - top}px` });
    }
    const found = box.hidden && find(...at(event));
    tip.hidden = !found;
    area.style.cursor = found?.open ? "pointer" : "";
    if (!found) return;
    tip.textContent = found.text;
    const across = (-100 * found.x) / area.clientWidth; // so that it stays inside at both edges
    Object.assign(tip.style, { left: `${found.x}px`, top: `${found.y}px`, translate: `${across}% -140%` });
  };
  area.onpointerup = (event) => {
    if (!box.hidden) choose(...spans(event));
    else if (start) find(...at(event))?.open?.();
  };
  area.onlostpointercapture = () => { [start, box.hidden] = [null, true]; };
  area.onpointerleave = () => { tip.hidden = true; };
}
