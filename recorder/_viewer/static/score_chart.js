// The run's scores: their mean and range, a dot for each kept episode, and marks where they broke.

import { go } from "./address.js";
import { Chart, addTips, line, themed } from "./charts.js";
import { Scale, format } from "./numbers.js";
import { themeColor } from "./page.js";

export const TOP_HEIGHT = 236;
export const STEPS_LABEL = "steps of the job";
const NEAR_PIXELS = 10;

export class ScoreChart {
  #chart;
  #marks = [];
  #alarms = [];

  constructor(parent) {
    this.#chart = new Chart(parent, {
      height: TOP_HEIGHT,
      label: STEPS_LABEL,
      series: [line(), line(), line({ stroke: themed("--line"), width: 2, points: { show: (plot) => plot.data[0].length === 1 } })],
      bands: [{ series: [1, 2], fill: themed("--band") }],
      draw: (chart) => this.#draw(chart),
    });
    addTips(this.#chart.plot.over, (x, y) => this.#markNear(x, y));
  }

  show({ trend, marks, not_finite: broken, last_step: lastStep }) {
    this.#marks = marks.id.map((id, index) => ({ id, step: marks.step[index], score: marks.score[index] }));
    this.#alarms = broken.flatMap((each) => each.steps);
    // Rounding may put the mean of equal scores beside them.
    const mean = trend.mean.map((value, index) => (trend.low[index] === trend.high[index] ? trend.low[index] : value));
    this.#chart.show(trend.step, [trend.high, trend.low, mean], lastStep * 1.01, new Scale([trend.low, trend.high]));
  }

  #draw(chart) {
    const { ctx } = chart.plot;
    const radius = (this.#marks.length > 300 ? 2.2 : 3.5) * devicePixelRatio;
    ctx.fillStyle = themeColor("--mark");
    ctx.globalAlpha = 0.75;
    for (const { step, score } of this.#marks) {
      ctx.beginPath();
      ctx.arc(...chart.position(step, score, true), radius, 0, 2 * Math.PI);
      ctx.fill();
    }
    ctx.globalAlpha = 1;
    chart.drawAlarms(this.#alarms);
  }

  #markNear(pointerX, pointerY) {
    let [nearest, least] = [null, NEAR_PIXELS];
    for (const { id, step, score } of this.#marks) {
      const [x, y] = this.#chart.position(step, score);
      const distance = Math.hypot(x - pointerX, y - pointerY);
      if (distance >= least) continue;
      nearest = { x, y, text: `${id}, score ${format(score)}`, open: () => go({ episode: id }) };
      least = distance;
    }
    return nearest;
  }
}
