"""Draw an episode's columns, alone or beside its frames."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recorder._analysis.figures import BLUE, RED, new_figure, printable, save_figure
from recorder._analysis.series import episode_series, extremes, non_finite_rows
from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._storage.stored_episode import StoredEpisode

_MOST_MARKS = 1000


def plot_episode(episode: StoredEpisode, path: Path, columns: Sequence[str] = ()) -> None:
    """One panel for each column of numbers."""
    series = _series(episode, columns)
    with new_figure(1000, 70 + 95 * len(series)) as figure:
        _draw_series(figure, series, episode)
        figure.suptitle(f"Episode {episode.summary.id}, score {episode.summary.score:g}")
        save_figure(figure, path)


def beside_curves(
    episode: StoredEpisode, frames: Iterable[Array], columns: Sequence[str], start: int = 0
) -> Iterator[Array]:
    """Each frame with the curves to its right. They are drawn once; only the cursor moves."""
    series = _series(episode, columns)
    canvas = None
    for step, frame in enumerate(frames, start):
        height, width = frame.shape[:2]
        if canvas is None:
            panel, (left, right), (top, bottom) = _panel(series, episode, height)
            canvas = np.zeros((len(panel), width + panel.shape[1], 3), np.uint8)
            canvas[:, width:] = panel
        picture, margin = canvas.copy(), (len(canvas) - height) // 4 * 2
        picture[margin : margin + height, :width] = frame
        cursor = width + round(left + (right - left) * step / len(episode))
        picture[top:bottom, cursor - 1 : cursor + 1] = (220, 40, 40)
        yield picture


def _panel(series: dict[str, Array], episode: StoredEpisode, height: int) -> tuple[Array, Any, Any]:
    """The picture of the curves, and the pixels that their axes span across and down."""
    with new_figure(560, max(height, 50 + 80 * len(series))) as figure:
        axes = _draw_series(figure, series, episode)
        figure.canvas.draw()
        panel = np.asarray(figure.canvas.buffer_rgba())[..., :3]
        first, last = axes[0].get_window_extent(), axes[-1].get_window_extent()
        return panel, (first.x0, first.x1), (len(panel) - int(first.y1), len(panel) - int(last.y0))


def _series(episode: StoredEpisode, columns: Sequence[str]) -> dict[str, Array]:
    series = episode_series(episode, columns)
    if not series:
        raise InputError(f"Episode {episode.summary.id} has no columns of numbers to draw.")
    return series


def _draw_series(figure: Any, series: dict[str, Array], episode: StoredEpisode) -> Any:
    axes = figure.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    length = len(episode)
    for each, (name, values) in zip(axes, series.items(), strict=True):
        for component in values.T:
            steps = extremes(component, 4000)
            # A row's value holds until the next row, and the last one's until the end.
            xs, ys = np.append(steps, length), np.append(component[steps], component[-1])
            each.step(xs, ys, where="post", linewidth=1, color=BLUE if len(values.T) == 1 else None)
        _mark_non_finite(each, non_finite_rows(episode, name))
        each.set_title(textwrap.shorten(printable(name), 80), loc="left", fontsize=9, pad=2)
    axes[-1].set(xlim=(0, length), xlabel="step")
    return axes


def _mark_non_finite(axes: Any, rows: Array) -> None:
    """A line has only a gap where a value is NaN or infinite, and one row's gap is invisible."""
    if len(rows):
        shown = rows[:: -(-len(rows) // _MOST_MARKS)]
        axes.vlines(shown, 0, 1, RED, transform=axes.get_xaxis_transform(), lw=1, alpha=0.6)
        note = f"not finite: {len(rows):,} of the rows, first at step {rows[0]:,}"
        axes.set_title(note, loc="right", fontsize=9, pad=2, color=RED)
