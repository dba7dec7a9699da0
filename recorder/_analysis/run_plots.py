"""Draw a whole run: its score and coverage over the job's steps, or a map of where it went."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from recorder._analysis.discoveries import OUTCOMES, Discovery, discoveries_of, label_of
from recorder._analysis.figures import (
    BLUE,
    COLOURS,
    GREEN,
    LEGEND_BESIDE,
    NARROW,
    ORANGE,
    RED,
    label_job_steps,
    legend_below,
    new_figure,
    save_figure,
    shareable,
)
from recorder._analysis.milestones import milestones_of
from recorder._analysis.run_groups import envs_of
from recorder._analysis.scores import evaluation_of, scores_of, stat_families
from recorder._analysis.series import marked_rows, non_finite_episodes, spread
from recorder._analysis.trends import Trend
from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger, require
from recorder._data.names import ROOM
from recorder._storage.run_index import RunIndex

_MOST_PANELS = 6
_MOST_POINTS = 5000
_MOST_LABELS = 30
_MOST_LINES = 14
_MAP_SIDE = 256
"""A map that spans more cells than this gathers neighbours into one square."""


def plot_run(run: RunIndex, path: Path, stat: str | None = None, *, narrow: bool = False) -> None:
    """Over the steps: the score or a stat, the terms of the reward, and what was discovered."""
    table = run.table
    if not len(table):
        raise InputError(f"{run.path} has no finished episode yet, so there is nothing to plot.")
    panels = [panel for panel in discoveries_of(run).items() if panel[0] != OUTCOMES]
    if len(panels) > _MOST_PANELS:
        left_out = ", ".join(shareable(name) for name, _ in panels[_MOST_PANELS:])
        logger.warning("The plot has room for %d columns, and lacks %s.", _MOST_PANELS, left_out)
        panels = panels[:_MOST_PANELS]
    families = {} if stat else stat_families(run)
    first = 1 + len(families)
    width, height = (NARROW, 270) if narrow else (1000, 200)
    with new_figure(width, 220 + height * (first + len(panels))) as figure:
        axes = figure.subplots(first + len(panels), sharex=True, squeeze=False)[:, 0]
        _draw_scores(axes[0], run, stat)
        for each, family in zip(axes[1:first], families.items(), strict=True):
            _draw_family(each, run, *family)
        _draw_milestones(axes, run)
        for each, (name, found) in zip(axes[first:], panels, strict=True):
            if name == ROOM:
                scores = scores_of(run)
                rooms = scores._replace(values=table.columns["num_rooms"][scores.rows])
                _draw_trend(each, rooms.trend(), "in one episode")
            _draw_coverage(each, "rooms" if name == ROOM else name, found, table.job_steps.max())
        for each in axes:
            each.legend(frameon=False, **(legend_below(each) if narrow else LEGEND_BESIDE))
        label_job_steps(axes[-1], table.has_steps)
        counts = f"{run.num_kept:,} of {run.num_episodes:,} episodes kept"
        axes[0].set_title(counts if narrow else f"{_name(run)}: {counts}", loc="left")
        figure.draw_without_rendering()  # labels need to know where their points lie
        for each, panel in zip(axes[first:], panels, strict=True):
            _label_firsts(each, *panel)
        _label_milestones(axes[0], run)
        save_figure(figure, path)


def _draw_scores(axes: Any, run: RunIndex, stat: str | None) -> None:
    table, scores = run.table, scores_of(run, stat)
    left_out = f"\nbut {scores.cut_short:,} cut short" if scores.cut_short else ""
    whose = "a sample of the episodes" if table.is_sample else "all episodes"
    _draw_trend(axes, scores.trend(), f"mean of {whose}{left_out}")
    if evaluation := evaluation_of(run, stat):
        line = scores_of(evaluation, stat).trend()
        axes.plot(line.step, line.mean, ".--", color="black", lw=1.2, label="evaluation", zorder=3)
    for gap in run.unrecorded():
        label = f"{gap.number:,} episodes\nnot recorded"
        axes.axvspan(gap.first_step, gap.last_step, color="grey", alpha=0.2, lw=0, label=label)
    kept = marked_rows(table, _MOST_POINTS, stat)
    axes.scatter(table.job_steps[kept], table.scores(stat)[kept], 9, ORANGE, lw=0, label="kept")
    axes.set_ylabel(shareable(stat or "score"))
    axes.set_title(scores.among.strip(), loc="right", color=RED)
    if broken := list(non_finite_episodes(table).values()):
        rows = np.unique(np.concatenate(broken))
        bad = np.sort(table.job_steps[rows])
        shown = bad[spread(len(bad), _MOST_POINTS)]
        label = f"episodes that are\nnot finite ({table.weights[rows].sum():,})"
        along_top = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(shown, np.ones(len(shown)), "x", color=RED, label=label, **along_top)


def _draw_family(axes: Any, run: RunIndex, title: str, stats: list[str]) -> None:
    """A line for each stat. If they are too many, those that get furthest from zero."""
    lines = {name: scores_of(run, name).trend() for name in stats}
    sizes = {name: np.fmax.reduce(np.abs(line.mean), initial=0) for name, line in lines.items()}
    shown = sorted(stats, key=sizes.__getitem__, reverse=True)[:_MOST_LINES]
    for index, name in enumerate(name for name in stats if name in shown):
        lap, place = divmod(index, len(COLOURS))
        style = {"color": COLOURS[place], "ls": "--" if lap else "-", "lw": 1.3}
        axes.plot(lines[name].step, lines[name].mean, label=shareable(name)[:40], **style)
    if len(shown) < len(stats):
        axes.set_title(f"the largest {len(shown)} of {len(stats)}", loc="right")
    axes.set_ylabel(title)


def _draw_milestones(panels: Any, run: RunIndex) -> None:
    found = milestones_of(run)
    for label, dashes, is_launch in (("later launch", "--", True), ("mark", ":", False)):
        steps = [each.step for each in found if each.is_launch == is_launch]
        for axes in panels if steps else ():
            style = {"lw": 0.8, "transform": axes.get_xaxis_transform(), "zorder": 1}
            axes.vlines(steps, 0, 1, "grey", dashes, label if axes is panels[0] else "", **style)


def _label_milestones(axes: Any, run: RunIndex) -> None:
    found, taken = milestones_of(run), list[Any]()
    for each in (found[at] for at in spread(len(found), 2 * _MOST_LABELS)):
        place = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
        style = {"rotation": 90, "ha": "right", "size": 7, "color": "dimgrey", "in_layout": False}
        label = shareable(each.text)[:30]
        _keep_if_free(
            axes.annotate(label, (each.step, 1), (-1, -5), va="top", **place, **style), taken
        )


def _keep_if_free(text: Any, taken: list[Any]) -> None:
    """Remove a label that would cover one of those in `taken`, or else add it to them."""
    if any(text.get_window_extent().overlaps(box) for box in taken):
        text.remove()
    else:
        taken.append(text.get_window_extent())


def _draw_trend(axes: Any, line: Trend, label: str) -> None:
    axes.fill_between(line.step, line.low, line.high, color=BLUE, alpha=0.13, lw=0, label="range")
    axes.plot(line.step, line.mean, color=BLUE, label=label)


def _draw_coverage(axes: Any, name: str, discoveries: list[Discovery], end: int) -> None:
    total, shown = len(discoveries), spread(len(discoveries), _MOST_POINTS)
    steps, found = [discoveries[at].job_step for at in shown], shown + 1
    label = f"found so far ({total:,})"
    axes.step([*steps, max(end, steps[-1])], [*found, total], GREEN, where="post", label=label)
    if total <= _MOST_LABELS:
        axes.plot(steps, found, "D", color=GREEN, markersize=5, label="first visit")
    axes.yaxis.get_major_locator().set_params(integer=True)
    axes.set_ylabel(textwrap.fill(shareable(name)[:60], 30))
    axes.margins(y=0.12)


def _label_firsts(axes: Any, group: str, found: list[Discovery]) -> None:
    """Name the first visits, if they are few. A name that would cover another is left out."""
    if len(found) > _MOST_LABELS:
        return
    taken: list[Any] = []
    for count, each in enumerate(found, 1):
        label = shareable(label_of(each.column, each.value, group))
        place = {"textcoords": "offset points", "ha": "right", "in_layout": False}
        text = axes.annotate(label[:40], (each.job_step, count), (-4, 3), **place)
        if text.get_window_extent().x0 < axes.get_window_extent().x0:
            text.set(ha="left", position=(5, -10))
        _keep_if_free(text, taken)


def plot_map(run: RunIndex, column: str, path: Path, *, narrow: bool = False) -> None:
    """How many episodes reached each cell of a tracked column of pairs, and when the first did."""
    visits = run.first_visits(column)
    if not visits.values:
        raise InputError(f"No finished episode of {run.path} has a value in {column!r} yet.")
    for value in visits.values:
        if not isinstance(value, tuple) or len(value) != 2 or isinstance(value[0], str):
            raise InputError(f"--map needs pairs of numbers, but {column!r} holds {value!r:.40}.")
    cells, steps = np.array(visits.values, float), visits.job_steps
    scale = require("matplotlib.colors", "view").LogNorm
    with new_figure(*((NARROW, 620) if narrow else (1000, 440))) as figure:
        left, right = figure.subplots(1 + narrow, 2 - narrow, sharex=True, sharey=True)
        for axes, values, gather, title, colours in (
            (left, visits.episodes, np.fmax, "episodes that reached it", "viridis"),
            (right, np.maximum(steps, 1), np.fmin, "step of the job at its first visit", "plasma"),
        ):
            grid, extent = _as_grid(cells, values, gather)
            norm = scale(values.min(), max(values.max(), values.min() + 1))
            style = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
            image = axes.imshow(grid.T, colours, norm, extent=extent, **style)
            ticks = np.unique(np.geomspace(norm.vmin, norm.vmax, 4).round())
            figure.colorbar(image, ax=axes, ticks=ticks, format="{x:,.0f}").minorticks_off()
            axes.set_title(title, loc="left")
            axes.set_xlabel(f"{shareable(column)}[0]")
            axes.locator_params(integer=True)
            axes.grid(False)
        left.set_ylabel(f"{shareable(column)}[1]")
        counts = f"{len(cells):,} cells in {run.num_episodes:,} episodes"
        figure.suptitle(counts if narrow else f"{_name(run)}: {counts}")
        save_figure(figure, path)


def _as_grid(cells: Array, values: Array, gather: Any) -> tuple[Array, list[float]]:
    """The values on a grid that is NaN where there is none, and the bounds of its two axes."""
    low = cells.min(axis=0)
    width = np.ceil((cells.max(axis=0) - low + 1) / _MAP_SIDE)
    places = ((cells - low) // width).astype(int)
    grid = np.full(places.max(axis=0) + 1, np.nan)
    gather.at(grid, tuple(places.T), values)
    high = low + width * grid.shape
    return grid, [low[0] - 0.5, high[0] - 0.5, low[1] - 0.5, high[1] - 0.5]


def _name(run: RunIndex) -> str:
    return shareable(envs_of(run) or run.path.resolve().name)[:80]
