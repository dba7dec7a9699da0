"""The numbers behind the plots and the viewer: an episode's series, and a run's scores."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.names import OBSERVATION_DIGEST, mask_path
from recorder._data.nesting import under
from recorder._data.schema import is_image
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.summaries.datasets import is_unknown
from recorder._storage.summaries.table import SummaryTable

MAX_COMPONENTS = 32
"""A vector column gives a curve for each of its first so many components."""

_MAX_ROW_VALUES = 1024


def episode_series(episode: StoredEpisode, names: Sequence[str] = ()) -> dict[str, Array]:
    """`[T, components]` floats for the named columns, or for all that are numbers or vectors.

    A name may list several, with commas between them.
    """
    names = [name for text in names for name in text.split(",")]
    masks = {mask_path(path) for path in episode.columns}
    drawable = [
        path
        for path, (dtype, shape) in episode.types.items()
        if dtype.kind in "biuf"
        and math.prod(shape) <= _MAX_ROW_VALUES
        and not is_image(dtype, shape)
    ]
    paths = [path for path in drawable if path not in masks and path != OBSERVATION_DIGEST]
    for name in names:
        if not under(drawable, name):
            raise InputError(
                f"Episode {episode.summary.id} has no column of numbers called {name!r}, "
                f"only {', '.join(paths)}."
            )
    series = {}
    for path in [path for name in names for path in under(drawable, name)] or paths:
        values = episode[path].reshape(len(episode), -1)[:, :MAX_COMPONENTS].astype(float)
        if mask_path(path) in drawable:
            values[~episode[mask_path(path)].reshape(len(episode), -1).all(axis=1)] = np.nan
        series[path] = np.where(np.isfinite(values), values, np.nan)
    return series


def non_finite_rows(episode: StoredEpisode, path: str) -> Array:
    """The rows in which an array has a NaN or an infinity, leaving out those that its mask does."""
    is_bad = ~np.isfinite(episode[path].reshape(len(episode), -1)).all(axis=1)
    if is_bad.any() and mask_path(path) in episode.columns:
        is_bad &= episode[mask_path(path)].reshape(len(episode), -1).all(axis=1)
    return np.flatnonzero(is_bad)


def non_finite_episodes(table: SummaryTable) -> Array:
    """The rows of the episodes whose score, or any stat that they have, is NaN or infinite."""
    is_bad = ~np.isfinite(table.columns["score"])
    for values in table.stats.values():
        is_bad |= ~np.isfinite(values) & ~is_unknown(values)
    return np.flatnonzero(is_bad)


def extremes(values: Array, most: int) -> Array:
    """At most about `most` indices, in order, that keep the peaks and troughs of `values`."""
    if len(values) <= most:
        return np.arange(len(values))
    width = -(-len(values) // (most // 2))
    blocks = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    low = np.where(np.isnan(blocks), np.inf, blocks).argmin(axis=1)
    high = np.where(np.isnan(blocks), -np.inf, blocks).argmax(axis=1)
    starts = np.arange(len(blocks)) * width
    return np.unique(np.concatenate([starts + low, starts + high]).clip(max=len(values) - 1))


class Trend(NamedTuple):
    """A number of all episodes, in bins along the step of their env at which they ended."""

    step: Array
    mean: Array
    low: Array
    high: Array


def end_steps(table: SummaryTable) -> Array:
    """The step of its env at which each episode ended."""
    return np.asarray(table.columns["start_step"] + table.columns["length"])


def trend(table: SummaryTable, values: Array, steps: Array | None = None) -> Trend:
    """Up to 200 bins, of about ten episodes or more. Values that are not finite are left out.

    `steps` places each episode, in the place of the step of its env.
    """
    finite = np.isfinite(values)
    steps = end_steps(table) if steps is None else steps
    steps, values = steps[finite], values[finite].astype(float)
    bins = min(200, max(len(steps) // 10, min(len(steps), 20)))
    index = (steps / (steps.max(initial=0) + 1) * bins).astype(int).clip(min=0)
    index = _merged(np.bincount(index, minlength=bins), min(10, len(steps) // max(bins, 1)))[index]
    counts = np.bincount(index, minlength=bins)
    low, high = np.full(bins, np.inf), np.full(bins, -np.inf)
    np.minimum.at(low, index, values)
    np.maximum.at(high, index, values)
    used = counts > 0
    step, mean = (np.bincount(index, x, bins)[used] / counts[used] for x in (steps, values))
    return Trend(step, mean, low[used], high[used])


def _merged(counts: Array, least: int) -> Array:
    """For each bin, its number once those with fewer than `least` have joined the next.

    Episodes that a time limit ends all fall into the same few bins. The rare early finishers
    between them would otherwise make spikes in the mean.
    """
    numbers, number, gathered = [], 0, 0
    for count in counts.tolist():
        numbers.append(number)
        gathered += count
        if gathered >= least:
            number, gathered = number + 1, 0
    return np.array(numbers, int)


def marked_rows(table: SummaryTable, most: int) -> Array:
    """Kept episodes to mark on a plot, by step: all, or the best and worst of each stretch."""
    scores = table.columns["score"]
    rows = table.kept[np.isfinite(scores[table.kept])]
    rows = rows[np.argsort(table.job_steps[rows], kind="stable")]
    return np.asarray(rows[extremes(scores[rows], most)])
