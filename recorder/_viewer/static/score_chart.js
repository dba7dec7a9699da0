// The run's scores or a stat: the mean and range, the evaluation's mean, a dot for each kept episode,
// and lines for launches and marks. A drag chooses a range of steps.

import { choose, go, state } from "./address.js";
import { Chart, STEPS_LABEL, addTips, line, zip } from "./charts.js";
import { Scale, format } from "./numbers.js";
import { themeColor } from "./page.js";

export const TOP_HEIGHT = 236;

// The name under which the server knows the current run's evaluation.
export const evaluationName = () => (state.run && state.run !== "." ? `${state.run}/evaluation` : "evaluation");

export class ScoreChart {
  #chart;
  #run = null;
  #marks = [];
  #means = [];

  constructor(parent) {
    const chart = (this.#chart = new Chart(parent, {
      height: TOP_HEIGHT,
      label: STEPS_LABEL,
      series: [line()],
      draw: () => this.#run && this.#draw(chart),
    }));
    addTips(chart.plot.over, (x, y) => this.#run && this.#tip(x, y), (xs) => {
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
    const means = (steps, values, label) => zip(steps, values).map(([step, value]) => ({ step, value, label }));
    this.#means = [means(trend.step, mean, "mean"), evaluation ? means(evaluation.trend.step, evaluation.trend.mean, "evaluation, mean") : []];
    const scale = new Scale([trend.low, trend.high, [...this.#means.flat(), ...this.#marks].map(({ value }) => value)]);
    const steps = evaluation ? [...evaluation.trend.step, ...evaluation.marks.step] : [];
    const end = 1.01 * Math.max(run.last_step, ...steps, ...run.milestones.map(({ step }) => step));
    this.#chart.labelSteps(run.has_steps);
    this.#chart.show([0, end], [[null, null]], end, scale);
  }

  // A kept episode's dot comes first, then a launch or a mark, and anywhere else the nearest mean.
  #tip(x, y) {
    const [chart, name] = [this.#chart, this.#run.stat ?? "score"];
    const meanText = ({ label, value, step }) => `${label} ${name} ${format(value)}${chart.atStep(step)}`;
    const mark = chart.nearest(this.#marks, x, y);
    const mean = chart.nearest(this.#means.flat(), x, y, mark ? undefined : Infinity);
    if (!mark) return chart.milestoneNear(this.#run.milestones, x, y) ?? (mean && { ...mean, text: meanText(mean) });
    const text = `${mark.prefix}${mark.episode}, ${name} ${format(mark.value)}${mean ? `\n${meanText(mean)}` : ""}`;
    return { ...mark, text, open: () => go({ episode: mark.episode, run: mark.run }) };
  }

  #draw(chart) {
    const { ctx, bbox } = chart.plot;
    const { trend, milestones, not_finite: broken } = this.#run;
    const [mean, evaluated] = this.#means.map((points) => points.map(({ step, value }) => [step, value]));
    chart.drawMilestones(milestones);
    chart.fill(trend.step, trend.low, trend.high, themeColor("--band"));
    chart.trace(mean, themeColor("--line"));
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
    chart.trace(evaluated, colors["--second"], [6, 3]);
    // What lies outside the chosen steps fades.
    const [low, high] = [state.min_step, state.max_step].map((step) => chart.plot.valToPos(Number(step || NaN), "x", true));
    ctx.fillStyle = `${themeColor("--card")}b0`;
    if (low > bbox.left) ctx.fillRect(bbox.left, bbox.top, low - bbox.left, bbox.height);
    ctx.fillRect(high, bbox.top, ctx.canvas.width, bbox.height);
    chart.drawAlarms(broken.flatMap((each) => each.steps));
  }
}
