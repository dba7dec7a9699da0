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
from recorder._analysis.figures import (
    COLOURS,
    LEGEND_BESIDE,
    NARROW,
    label_job_steps,
    legend_below,
    new_figure,
    save_figure,
    shareable,
)
from recorder._analysis.intervals import interval
from recorder._analysis.milestones import milestones_of
from recorder._analysis.run_groups import envs_of, group_curve
from recorder._analysis.scores import evaluation_of, scores_of, with_stat
from recorder._base.errors import logger
from recorder._storage.run_index import RunIndex

Groups = Mapping[str, Mapping[str, RunIndex]]
"""By the label of each group, its runs by name."""

Event = tuple[str, Any]
"""A column, and a value that some run discovered in it."""

_MOST_EVENTS = 50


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
    final_score: float | None
    """The mean of `finals`; None if no run has one."""
    lowest_final: float | None
    highest_final: float | None
    interval_low: float | None
    interval_high: float | None
    """The 95% interval of `final_score`, from three runs on."""
    finals: dict[str, float | None]
    """By run, the mean score, or stat, in its last tenth; None if no episode there has one."""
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
    results, peers = [], [run for runs in groups.values() for run in runs.values()]
    for label, runs in groups.items():
        found = {name: _first_steps(run) for name, run in runs.items() if events}
        watching = {c: [n for n, run in runs.items() if _watches(run, c, peers)] for c in columns}
        reachings = []
        for event in events:
            steps = {name: found[name].get(event) for name in watching[event[0]]}
            reachings.append(_reaching(*event, steps, runs))
        results.append(_result(label, runs, stat, reachings, peers))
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


def _watches(run: RunIndex, column: str, peers: Sequence[RunIndex]) -> bool:
    return watches(with_stat(run, column, peers) or run, column)


def _steps_of(run: RunIndex) -> int:
    """The job's last step. A worker hears late of the others' steps, but counts its own exactly."""
    counted = 0 if run.is_evaluation else sum(file.header.steps for file in run.files.values())
    return max(int(run.table.job_steps.max()), counted)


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
    label: str,
    runs: Mapping[str, RunIndex],
    stat: str | None,
    events: list[Reaching],
    peers: Sequence[RunIndex],
) -> GroupResult:
    """A NaN among the last scores spreads to the final ones, so that a diverged run shows."""
    lengths = [_steps_of(run) for run in runs.values()]
    scores = {name: scores_of(run, stat) for name, run in runs.items()}
    finals = {name: x.last_tenth() for name, x in scores.items() if x.in_last_tenth().any()}
    values = list(finals.values())
    has_steps = all(run.table.has_steps for run in runs.values())
    tests = (scores_of(run, stat) for run in evaluations_of(runs, stat, peers))
    evaluated = [each.last_tenth() for each in tests if each.in_last_tenth().any()]
    low, high = interval(values) or (None, None)
    return GroupResult(
        group=label,
        runs=list(runs),
        least_steps=min(lengths) if has_steps else None,
        most_steps=max(lengths) if has_steps else None,
        final_score=sum(values) / len(values) if values else None,
        lowest_final=float(np.min(values)) if values else None,
        highest_final=float(np.max(values)) if values else None,
        interval_low=low,
        interval_high=high,
        finals={name: finals.get(name) for name in runs},
        best_score=float(np.fmax.reduce([each.best() for each in scores.values()])),
        cut_short=sum(each.cut_short for each in scores.values()),
        final_evaluation=sum(evaluated) / len(evaluated) if evaluated else None,
        events=events,
    )


def evaluations_of(
    runs: Mapping[str, RunIndex], stat: str | None, peers: Sequence[RunIndex] = ()
) -> list[RunIndex]:
    """The evaluation runs of those that have one, with `stat` if that is given."""
    peers = peers or list(runs.values())
    return [found for run in runs.values() if (found := evaluation_of(run, stat, peers))]


def plot_groups(
    groups: Groups,
    keys: str | Sequence[str] | None,
    path: Path,
    stat: str | None = None,
    *,
    narrow: bool = False,
) -> None:
    """Each group's mean score and range over its runs, sized for the width of a paper."""
    peers = [run for runs in groups.values() for run in runs.values()]
    has_steps = any(run.table.has_steps for run in peers)
    title = keys if isinstance(keys, str) else ", ".join(keys or ())
    rows = 19 * len(groups)
    size = (NARROW, 320 + rows) if narrow else (550, max(340, 60 + rows))
    with new_figure(*size) as figure:
        axes = figure.subplots()
        lines, labels, others = [], [], dict[str, Any]()
        names = _shortened([shareable(label) for label in groups])
        for index, (label, runs) in enumerate(groups.items()):
            drawn = [run for run in runs.values() if run.table.has_steps == has_steps]
            if len(drawn) < len(runs):
                logger.warning(
                    "The figure lacks the imports of %s: their steps are unknown.", label
                )
            lines.append(_draw_group(axes, drawn, index, stat))
            labels.append(names[index] + (f" (n = {len(drawn)})" if title else ""))
            if evaluations := evaluations_of(runs, stat, peers):
                _draw_evaluations(axes, evaluations, lines[-1].get_color(), stat)
                (others["evaluation"],) = axes.plot([], [], "--", color="grey", lw=1.2)
            others |= _draw_milestones(axes, drawn, lines[-1].get_color())
        if axes.patches:
            others["episodes not recorded"] = axes.patches[0]
        label_job_steps(axes, has_steps)
        axes.set_ylabel(f"mean {shareable(stat or 'score')}")
        axes.set_xlim(left=0)
        if len(envs := set(map(envs_of, peers))) == 1:
            axes.set_title(shareable(envs.pop())[:80], loc="left")
        place = LEGEND_BESIDE if len(groups) > 5 else {}
        place = legend_below(axes, 1) if narrow else place
        entries = [*lines, *others.values()], [*labels, *others]
        axes.legend(*entries, title=shareable(title) or None, frameon=False, **place)
        save_figure(figure, path, dpi=300)


def _shortened(labels: list[str], most: int = 40) -> list[str]:
    """Labels that fit a legend, and still differ: a long one keeps the part that tells it apart.

    >>> _shortened(["sweep/lr=1/seed=0", "sweep/lr=2/seed=0", "other"], 8)
    ['…lr=1/see…', '…lr=2/see…', 'other']
    """
    short = []
    for label in labels:
        twins = [other for other in labels if other[:most] == label[:most]]
        alike = itertools.takewhile(lambda x: len(set(x)) == 1, zip(*twins, strict=False))
        start = len(list(alike)) + 1 - most // 2 if len(twins) > 1 else 0
        start = max(min(start, len(label) - most), 0)
        stop = start + most
        short.append("…" * (start > 0) + label[start:stop] + "…" * (stop < len(label)))
    return short if len(set(short)) == len(set(labels)) else labels


def _draw_group(axes: Any, runs: Sequence[RunIndex], index: int, stat: str | None) -> Any:
    """Return the solid line. It goes on dotted where some of the group's runs have ended."""
    curve = group_curve(runs, stat)
    lap, place = divmod(index, len(COLOURS))
    colour = COLOURS[place]
    style = {"color": colour, "marker": ["", "o", "s", "^"][lap % 4], "markevery": 0.1, "ms": 3}
    is_whole = curve.runs == len(runs)
    axes.fill_between(curve.step, curve.low, curve.high, color=colour, alpha=0.18, lw=0)
    for gap in (gap for run in runs for gap in run.unrecorded()):
        hatching = {"hatch": "//", "fill": False, "color": colour, "alpha": 0.3, "lw": 0}
        axes.axvspan(gap.first_step, gap.last_step, **hatching)
    if not is_whole.all():
        axes.plot(curve.step, curve.mean, ":", color=colour, lw=1.2)
    return axes.plot(curve.step, np.where(is_whole, curve.mean, np.nan), lw=1.5, **style)[0]


def _draw_evaluations(axes: Any, runs: Sequence[RunIndex], colour: str, stat: str | None) -> None:
    curve, style = group_curve(runs, stat), {"color": colour, "lw": 1.2}
    means = np.where(curve.runs == len(runs), curve.mean, np.nan)
    axes.plot(curve.step, means, "--", marker="o", ms=3 if len(means) < 50 else 1.2, **style)
    if np.isnan(means).any():
        axes.plot(curve.step, curve.mean, ":", alpha=0.5, **style)


def _draw_milestones(axes: Any, runs: Sequence[RunIndex], colour: str) -> dict[str, Any]:
    """Ticks along the top, since lines for many runs would hide the curves. Return their keys."""
    keys, found = {}, [each for run in runs for each in milestones_of(run)]
    for label, marker, is_launch in (("later launch", "v", True), ("mark", "|", False)):
        if steps := [each.step for each in found if each.is_launch == is_launch]:
            top = {"transform": axes.get_xaxis_transform(), "clip_on": False, "ms": 4}
            axes.plot(steps, np.ones(len(steps)), marker, color=colour, label=label, **top)
            (keys[label],) = axes.plot([], [], marker, color="grey", ms=4)
    return keys
