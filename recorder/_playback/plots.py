"""Draw a run or an episode with matplotlib, with no display."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.extras import require
from recorder._base.files import replacing
from recorder._playback.curves import end_steps, episode_series, extremes, marked_rows, trend
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode

_BLUE, _ORANGE, _GREEN = "#2f6fd0", "#e07b1a", "#23885a"
_DPI = 100
_MAX_LABELS = 30
_STYLE = {
    "text.parse_math": False,  # a name with dollar signs is text, not a formula
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.25,
}


def plot_run(run: RunIndex, path: Path) -> None:
    """Score and rooms over steps, with the kept episodes and each room's first entry marked."""
    table = run.table
    if not len(table):
        raise InputError(f"{run.path} has no finished episode yet, so there is nothing to plot.")
    with _figure(1000, 620 if table.discoveries else 420) as figure:
        axes = figure.subplots(2 if table.discoveries else 1, sharex=True, squeeze=False)[:, 0]
        scores, kept = table.columns["score"], marked_rows(table, 5000)
        _draw_trend(axes[0], trend(table, scores), "score")
        axes[0].scatter(end_steps(table)[kept], scores[kept], 9, _ORANGE, lw=0, label="kept")
        if table.discoveries:
            _draw_trend(axes[1], trend(table, table.columns["num_rooms"]), "rooms")
            rooms = list(table.discoveries)
            steps = [table.summary(row).room_steps[room] for room, row in table.discoveries.items()]
            found = np.arange(1, len(rooms) + 1)
            axes[1].plot(steps, found, "D", color=_GREEN, markersize=5, label="first entry")
            last = max(end_steps(table).max(), steps[-1])
            axes[1].step([*steps, last], [*found, len(rooms)], _GREEN, where="post", label="found")
            axes[1].yaxis.get_major_locator().set_params(integer=True)
            for room, step, count in list(zip(rooms, steps, found, strict=True))[:_MAX_LABELS]:
                axes[1].annotate(f"room {room}", (step, count), (5, 4), textcoords="offset points")
            axes[1].margins(y=0.1)
        for each in axes:
            each.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        axes[-1].set_xlabel("steps of each env")
        counts = f"{run.num_kept:,} of {len(table):,} episodes kept"
        axes[0].set_title(f"{run.env_id() or run.path.resolve().name}: {counts}", loc="left")
        _save(figure, path)


def plot_episode(episode: StoredEpisode, path: Path, columns: Sequence[str] = ()) -> None:
    """One panel for each column of numbers."""
    series = _series(episode, columns)
    with _figure(1000, 70 + 95 * len(series)) as figure:
        _draw_series(figure, series, len(episode))
        figure.suptitle(f"Episode {episode.summary.id}, score {episode.summary.score:g}")
        _save(figure, path)


def beside_curves(
    episode: StoredEpisode, frames: Iterable[Array], columns: Sequence[str]
) -> Iterator[Array]:
    """Each frame with the curves to its right. They are drawn once; only the cursor moves."""
    series = _series(episode, columns)
    canvas = None
    for step, frame in enumerate(frames):
        height, width = frame.shape[:2]
        if canvas is None:
            panel, (left, right), (top, bottom) = _panel(series, len(episode), height)
            canvas = np.zeros((len(panel), width + panel.shape[1], 3), np.uint8)
            canvas[:, width:] = panel
        picture, margin = canvas.copy(), (len(canvas) - height) // 4 * 2
        picture[margin : margin + height, :width] = frame
        cursor = width + round(left + (right - left) * step / len(episode))
        picture[top:bottom, cursor - 1 : cursor + 1] = (220, 40, 40)
        yield picture


def _panel(series: dict[str, Array], length: int, height: int) -> tuple[Array, Any, Any]:
    """The picture of the curves, and the pixels that their axes span across and down."""
    with _figure(560, max(height, 50 + 80 * len(series))) as figure:
        axes = _draw_series(figure, series, length)
        figure.canvas.draw()
        panel = np.asarray(figure.canvas.buffer_rgba())[..., :3]
        first, last = axes[0].get_window_extent(), axes[-1].get_window_extent()
        return panel, (first.x0, first.x1), (len(panel) - int(first.y1), len(panel) - int(last.y0))


def _series(episode: StoredEpisode, columns: Sequence[str]) -> dict[str, Array]:
    series = episode_series(episode, columns)
    if not series:
        raise InputError(f"Episode {episode.summary.id} has no columns of numbers to draw.")
    return series


def _draw_series(figure: Any, series: dict[str, Array], length: int) -> Any:
    axes = figure.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    for each, (name, values) in zip(axes, series.items(), strict=True):
        for component in values.T:
            steps = extremes(component, 4000)
            # A row's value holds until the next row, and the last one's until the end.
            xs, ys = np.append(steps, length), np.append(component[steps], component[-1])
            each.step(
                xs, ys, where="post", linewidth=1, color=_BLUE if len(values.T) == 1 else None
            )
        each.set_title(textwrap.shorten(name, 80), loc="left", fontsize=9, pad=2)
    axes[-1].set(xlim=(0, length), xlabel="step")
    return axes


def _draw_trend(axes: Any, line: Any, name: str) -> None:
    axes.fill_between(line.step, line.low, line.high, color=_BLUE, alpha=0.13, lw=0, label="range")
    axes.plot(line.step, line.mean, color=_BLUE, label="mean of all episodes")
    axes.set_ylabel(name)


@contextmanager
def _figure(width: int, height: int) -> Iterator[Any]:
    with require("matplotlib", "view").rc_context(_STYLE):
        figure = require("matplotlib.figure", "view").Figure(
            (width / _DPI, height / _DPI), _DPI, layout="constrained"
        )
        require("matplotlib.backends.backend_agg", "view").FigureCanvasAgg(figure)
        yield figure


def _save(figure: Any, path: Path) -> None:
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise InputError(f"--out is {path}, expected a name that ends in .png, .svg, .pdf or .jpg.")
    with replacing(path) as new:
        figure.savefig(new, format=kind)
