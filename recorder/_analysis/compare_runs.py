"""Groups of runs side by side: their scores, how soon they found things, and a figure."""

import itertools
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recorder._analysis.discoveries import discoveries_of, label_of, watches
from recorder._analysis.figures import label_job_steps, new_figure, printable, save_figure
from recorder._analysis.run_groups import group_curve
from recorder._analysis.scores import evaluation_of, scores_of
from recorder._base.errors import logger
from recorder._storage.run_index import RunIndex

Groups = Mapping[str, Mapping[str, RunIndex]]
"""By the label of each group, its runs by name."""

Event = tuple[str, Any]
"""A column, and a value that some run discovered in it."""

_MOST_EVENTS = 50
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's, which colour-blind readers can tell apart."""


@dataclass(frozen=True, kw_only=True)
class Reaching:
    """How soon the runs of a group first reached one room or tracked value."""

    column: str
    value: Any
    runs: int
    """How many runs would have noted it."""
    reached: int
    first_step: int | None
    median_step: float | None
    """A run that never reached it counts as later than all. None if half or more never did."""
    steps: dict[str, int | None]
    """By run; None for one that never reached it, or that does not know its steps."""

    def __str__(self) -> str:
        if not self.runs:
            return "not tracked"
        no_median = "unknown" if 2 * self.reached > self.runs else "never"
        median = no_median if self.median_step is None else f"{self.median_step:,.0f}"
        return f"{median} ({self.reached} of {self.runs})"


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    """The numbers of one group. Steps are those of the job, and None if a run was imported."""

    group: str
    runs: list[str]
    least_steps: int | None
    most_steps: int | None
    final_score: float
    """The mean over its runs of the mean score, or stat, in a run's last tenth."""
    lowest_final: float
    highest_final: float
    best_score: float
    """That of the best episode of any of its runs."""
    cut_short: int
    """How many episodes the scores leave out, since they were cut short."""
    final_evaluation: float | None
    """`final_score` of the evaluation runs, if any of its runs has one."""
    events: list[Reaching]


def events_of(groups: Groups) -> list[Event]:
    """All that any run discovered, by column and then by the earliest step."""
    earliest: dict[Event, int] = {}
    for runs in groups.values():
        for run in runs.values():
            for event, step in _first_steps(run).items():
                earliest[event] = min(step, earliest.get(event, step))
    columns = list(dict.fromkeys(column for column, _ in earliest))
    return sorted(earliest, key=lambda event: (columns.index(event[0]), earliest[event]))


def compare(
    groups: Groups, stat: str | None = None, events: Sequence[Event] | None = None
) -> list[GroupResult]:
    """The result of each group, with these events or all. Every run needs a finished episode."""
    events = events_of(groups) if events is None else events
    columns = {column for column, _ in events}
    results = []
    for label, runs in groups.items():
        found = {name: _first_steps(run) for name, run in runs.items() if events}
        watching = {c: [name for name, run in runs.items() if watches(run, c)] for c in columns}
        reachings = []
        for event in events:
            steps = {name: found[name].get(event) for name in watching[event[0]]}
            reachings.append(_reaching(*event, steps, runs))
        results.append(_result(label, runs, stat, reachings))
    return results


def overview(groups: Groups, stat: str | None) -> tuple[list[GroupResult], list[list[str]], int]:
    """The results, a row of words for each of the latest events, and how many events there are.

    The columns share the rows. What is hardest to reach says the most.
    """
    events = events_of(groups)
    later, from_end = Counter(column for column, _ in events), {}
    for event in events:
        later[event[0]] -= 1
        from_end[event] = later[event[0]]
    latest = set(sorted(events, key=from_end.__getitem__)[:_MOST_EVENTS])
    results = compare(groups, stat, [event for event in events if event in latest])
    by_event = zip(*(result.events for result in results), strict=True)
    rows = [[label_of(each[0].column, each[0].value), *map(str, each)] for each in by_event]
    return results, rows, len(events)


def _first_steps(run: RunIndex) -> dict[Event, int]:
    found = itertools.chain.from_iterable(discoveries_of(run).values())
    return {(each.column, each.value): each.job_step for each in found}


def _reaching(
    column: str, value: Any, steps: dict[str, int | None], runs: Mapping[str, RunIndex]
) -> Reaching:
    reached = {name: step for name, step in steps.items() if step is not None}
    never = [np.inf] * (len(steps) - len(reached))
    unknown = [name for name in reached if not runs[name].table.has_steps]
    known = [] if unknown else list(reached.values())
    return Reaching(
        column=column,
        value=value,
        runs=len(steps),
        reached=len(reached),
        first_step=min(known, default=None),
        median_step=statistics.median([*known, *never]) if len(known) > len(never) else None,
        steps=steps | dict.fromkeys(unknown),
    )


def _result(
    label: str, runs: Mapping[str, RunIndex], stat: str | None, events: list[Reaching]
) -> GroupResult:
    """A NaN among the last scores spreads to the final ones, so that a diverged run shows."""
    lengths = [int(run.table.job_steps.max()) for run in runs.values()]
    scores = [scores_of(run, stat) for run in runs.values()]
    finals = [each.last_tenth() for each in scores]
    has_steps = all(run.table.has_steps for run in runs.values())
    evaluated = [scores_of(run, stat).last_tenth() for run in _evaluations(runs, stat)]
    return GroupResult(
        group=label,
        runs=list(runs),
        least_steps=min(lengths) if has_steps else None,
        most_steps=max(lengths) if has_steps else None,
        final_score=sum(finals) / len(finals),
        lowest_final=float(np.min(finals)),
        highest_final=float(np.max(finals)),
        best_score=float(np.fmax.reduce([each.best() for each in scores])),
        cut_short=sum(each.cut_short for each in scores),
        final_evaluation=sum(evaluated) / len(evaluated) if evaluated else None,
        events=events,
    )


def _evaluations(runs: Mapping[str, RunIndex], stat: str | None) -> list[RunIndex]:
    return [found for run in runs.values() if (found := evaluation_of(run, stat))]


def plot_groups(groups: Groups, key: str | None, path: Path, stat: str | None = None) -> None:
    """Each group's mean score and range over its runs, sized for the width of a paper."""
    has_steps = any(run.table.has_steps for runs in groups.values() for run in runs.values())
    with new_figure(550, max(340, 60 + 19 * len(groups))) as figure:
        axes = figure.subplots()
        lines, labels, has_evaluation = [], [], False
        for index, (label, runs) in enumerate(groups.items()):
            drawn = [run for run in runs.values() if run.table.has_steps == has_steps]
            if len(drawn) < len(runs):
                logger.warning(
                    "The figure lacks the imports of %s: their steps are unknown.", label
                )
            lines.append(_draw_group(axes, drawn, index, stat))
            labels.append(printable(label)[:40] + (f" (n = {len(drawn)})" if key else ""))
            if evaluations := _evaluations(runs, stat):
                curve, has_evaluation = group_curve(evaluations, stat), True
                style = {"color": lines[-1].get_color(), "lw": 1.2}
                means = np.where(curve.runs == len(evaluations), curve.mean, np.nan)
                axes.plot(curve.step, means, "--", marker="o", ms=3, markevery=[0], **style)
                if np.isnan(means).any():
                    axes.plot(curve.step, curve.mean, ":", alpha=0.5, **style)
        if has_evaluation:
            lines += axes.plot([], [], "--", color="grey", lw=1.2)
            labels.append("evaluation")
        if axes.patches:
            lines.append(axes.patches[0])
            labels.append("episodes not recorded")
        label_job_steps(axes, has_steps)
        axes.set_ylabel(f"mean {printable(stat or 'score')}")
        axes.set_xlim(left=0)
        names = {run.env_id() for runs in groups.values() for run in runs.values()}
        if len(names) == 1:
            axes.set_title(printable(names.pop() or ""), loc="left")
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(groups) > 5 else {}
        axes.legend(lines, labels, title=key and printable(key), frameon=False, **beside)
        save_figure(figure, path, dpi=300)


def _draw_group(axes: Any, runs: Sequence[RunIndex], index: int, stat: str | None) -> Any:
    """Return the solid line. It goes on dotted where some of the group's runs have ended."""
    curve = group_curve(runs, stat)
    lap, place = divmod(index, len(_COLOURS))
    colour = _COLOURS[place]
    style = {"color": colour, "marker": ["", "o", "s", "^"][lap % 4], "markevery": 0.1, "ms": 3}
    is_whole = curve.runs == len(runs)
    axes.fill_between(curve.step, curve.low, curve.high, color=colour, alpha=0.18, lw=0)
    for gap in (gap for run in runs for gap in run.unrecorded()):
        hatching = {"hatch": "//", "fill": False, "color": colour, "alpha": 0.3, "lw": 0}
        axes.axvspan(gap.first_step, gap.last_step, **hatching)
    if not is_whole.all():
        axes.plot(curve.step, curve.mean, ":", color=colour, lw=1.2)
    return axes.plot(curve.step, np.where(is_whole, curve.mean, np.nan), lw=1.5, **style)[0]
