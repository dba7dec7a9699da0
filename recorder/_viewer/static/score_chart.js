// The run's scores or a stat: the mean and range, the evaluation's mean, a dot for each kept episode,
// and marks where they broke. A drag chooses a range of steps.

import { choose, go, state } from "./address.js";
import { Chart, STEPS_LABEL, addTips, line, themed, zip } from "./charts.js";
import { Scale, format } from "./numbers.js";
import { themeColor } from "./page.js";

export const TOP_HEIGHT = 236;

// The name under which the server knows the current run's evaluation.
export const evaluationName = () => (state.run && state.run !== "." ? `${state.run}/evaluation` : "evaluation");

export class ScoreChart {
  #chart;
  #run = null;
  #marks = [];

  constructor(parent) {
    const chart = (this.#chart = new Chart(parent, {
      height: TOP_HEIGHT,
      label: STEPS_LABEL,
      series: [line(), line(), line({ stroke: themed("--line"), width: 2, points: { show: (plot) => plot.data[0].length === 1 } })],
      bands: [{ series: [1, 2], fill: themed("--band") }],
      draw: () => this.#run && this.#draw(chart),
    }));
    const find = (x, y) => {
      const mark = chart.nearest(this.#marks, x, y);
      const text = mark && `${mark.prefix}${mark.episode}, ${this.#run.stat ?? "score"} ${format(mark.value)}`;
      return mark && { ...mark, text, open: () => go({ episode: mark.episode, run: mark.run }) };
    };
    addTips(chart.plot.over, find, (xs) => {
      const [low, high] = xs.map((x) => String(Math.round(chart.plot.posToVal(x, "x"))));
      if (this.#run.has_steps) choose({ min_step: low, max_step: high, page: undefined });
    });
  }

  show(run) {
    const { trend, evaluation } = (this.#run = run);
    const points = ({ marks }, look) => marks.id.map((episode, index) => ({ episode, step: marks.step[index], value: marks.score[index], ...look }));
    this.#marks = points(run, { run: state.run, prefix: "", color: "--mark" });
    if (evaluation) this.#marks.push(...points(evaluation, { run: evaluationName(), prefix: "evaluation ", color: "--second" }));
    // Rounding may put the mean of equal scores beside them.
    const mean = trend.mean.map((value, index) => (trend.low[index] === trend.high[index] ? trend.low[index] : value));
    const scale = new Scale([trend.low, trend.high, mean, evaluation?.trend.mean ?? [], this.#marks.map(({ value }) => value)]);
    const lastStep = Math.max(run.last_step, ...(evaluation ? [...evaluation.trend.step, ...evaluation.marks.step] : []));
    this.#chart.labelSteps(run.has_steps);
    this.#chart.show(trend.step, [trend.high, trend.low, mean], lastStep * 1.01, scale);
  }

  #draw(chart) {
    const { ctx, bbox } = chart.plot;
    const { evaluation, not_finite: broken } = this.#run;
    const radius = (this.#marks.length > 300 ? 2.2 : 3.5) * devicePixelRatio;
    const colors = Object.fromEntries(["--mark", "--second"].map((name) => [name, themeColor(name)]));
    ctx.globalAlpha = 0.75;
    for (const { step, value, color } of this.#marks) {
      ctx.fillStyle = colors[color];
      ctx.beginPath();
      ctx.arc(...chart.position(step, value, true), radius, 0, 2 * Math.PI);
      ctx.fill();
    }
    ctx.globalAlpha = 1;
    if (evaluation) chart.trace(zip(evaluation.trend.step, evaluation.trend.mean), colors["--second"], { dash: [6, 3] });
    // What lies outside the chosen steps fades.
    const [low, high] = [state.min_step, state.max_step].map((step) => chart.plot.valToPos(Number(step || NaN), "x", true));
    ctx.fillStyle = `${themeColor("--card")}b0`;
    if (low > bbox.left) ctx.fillRect(bbox.left, bbox.top, low - bbox.left, bbox.height);
    ctx.fillRect(high, bbox.top, ctx.canvas.width, bbox.height);
    chart.drawAlarms(broken.flatMap((each) => each.steps));
  }
}
