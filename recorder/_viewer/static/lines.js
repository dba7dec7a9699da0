// Several mean lines on one chart, such as those of a folder's groups or of a run's reward terms.

import { Chart, STEPS_LABEL, addTips, line, zip } from "./charts.js";
import { Scale, format } from "./numbers.js";
import { element } from "./page.js";

export function swatch(color) {
  const node = element("i", { className: "swatch" });
  node.style.background = color;
  return node;
}

export class LinesChart {
  #chart;
  #lines = [];
  #points = [];
  #milestones = [];

  constructor(parent, height) {
    const chart = (this.#chart = new Chart(parent, { height, label: STEPS_LABEL, series: [line()], draw: () => this.#draw() }));
    addTips(chart.plot.over, (x, y) => {
      const point = chart.nearest(this.#points, x, y);
      return point ? { ...point, text: `${point.label}: ${format(point.value)}${chart.atStep(point.step)}` } : chart.milestoneNear(this.#milestones, x, y);
    });
  }

  // A line has a `label`, a `color`, and lists `step` and `mean`. It may have a `dash`, a range from
  // `low` to `high`, and `is_whole`, which is false where it is to be dotted.
  show(lines, { hasSteps, milestones = [], lastStep = 1 }) {
    [this.#lines, this.#milestones] = [lines, milestones];
    this.#points = lines.flatMap(({ label, step, mean }) => zip(step, mean).map(([step, value]) => ({ label, step, value })));
    const end = 1.01 * Math.max(lastStep, ...lines.map(({ step }) => step.at(-1) ?? 0));
    this.#chart.labelSteps(hasSteps);
    this.#chart.show([0, end], [[null, null]], end, new Scale(lines.flatMap(({ mean, low, high }) => [low ?? mean, high ?? mean])));
  }

  remove() {
    this.#chart.remove();
  }

  #draw() {
    const chart = this.#chart;
    chart.drawMilestones(this.#milestones);
    for (const { color, dash, step, mean, low, high, is_whole: isWhole } of this.#lines) {
      if (low && !dash) chart.fill(step, low, high, `${color}24`);
      if (isWhole?.includes(false)) chart.trace(zip(step, mean), dash ? `${color}80` : color, [2, 4]);
      chart.trace(zip(step, mean.map((value, index) => (isWhole?.[index] === false ? null : value))), color, dash);
    }
  }
}
