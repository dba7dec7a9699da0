"""The numbers behind the plots and the viewer: an episode's series, and a run's scores."""

import math
from collections.abc import Sequence

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.names import OBSERVATION_DIGEST, mask_path, under
from recorder._data.schema import is_image
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.summaries.datasets import is_unknown
from recorder._storage.summaries.table import SummaryTable

MAX_COMPONENTS = 32
"""A vector column gives a curve for each of its first so many components."""

_MAX_ROW_VALUES = 1024


def value_columns(episode: StoredEpisode) -> list[str]:
    """The columns of an episode, without the masks and checksums that only describe others."""
    hidden = {OBSERVATION_DIGEST, *map(mask_path, episode.columns)}
    return [path for path in episode.columns if path not in hidden]


def number_columns(episode: StoredEpisode, paths: Sequence[str] | None = None) -> list[str]:
    """Those of `paths`, or of `value_columns`, that hold numbers or vectors, and no pictures."""
    types = {path: episode.types[path] for path in paths or value_columns(episode)}
    return [p for p, each in types.items() if each.dtype.kind in "biuf" and not is_image(*each)]


def episode_series(episode: StoredEpisode, names: Sequence[str] = ()) -> dict[str, Array]:
    """`[T, components]` floats for the named columns, or for all that are numbers or vectors.

    A name may list several, with commas between them. Rows without a value hold NaN.
    """
    names = [name for text in names for name in text.split(",")]
    named = [path for path, each in episode.types.items() if each.dtype.kind in "biuf"]
    numbers = named if names else number_columns(episode)
    drawable = [p for p in numbers if math.prod(episode.types[p].shape) <= _MAX_ROW_VALUES]
    for name in names:
        if not under(drawable, name):
            raise InputError(
                f"Episode {episode.summary.id} has no column of numbers called {name!r}, "
                f"only {', '.join(number_columns(episode))}."
            )
    series = {}
    for path in [path for name in names for path in under(drawable, name)] or drawable:
        values = episode[path].reshape(len(episode), -1)[:, :MAX_COMPONENTS].astype(float)
        series[path] = np.where(np.isfinite(values) & episode.given(path)[:, None], values, np.nan)
    return series


def non_finite_rows(episode: StoredEpisode, path: str) -> Array:
    """The rows in which an array has a NaN or an infinity, leaving out those that its mask does."""
    is_bad = ~np.isfinite(episode[path].reshape(len(episode), -1)).all(axis=1)
    return np.flatnonzero(is_bad & episode.given(path))


def non_finite_episodes(table: SummaryTable) -> dict[tuple[str, str], Array]:
    """For the score or a stat, and for "NaN", "inf" or "-inf", the rows that have it, if any do."""
    found: dict[tuple[str, str], Array] = {}
    for name, values in {"score": table.columns["score"], **table.stats}.items():
        is_nan = np.isnan(values) & ~is_unknown(values)
        kinds = {"NaN": is_nan, "inf": values == np.inf, "-inf": values == -np.inf}
        found |= {(name, kind): np.flatnonzero(x) for kind, x in kinds.items() if x.any()}
    return found


def spread(count: int, most: int) -> Array:
    """At most `most` evenly spread indices below `count`, the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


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


def marked_rows(table: SummaryTable, most: int, stat: str | None = None) -> Array:
    """Whole kept episodes to mark, by step: all, or the best and worst of each stretch."""
    scores = table.scores(stat)
    rows = table.kept[np.isfinite(scores[table.kept]) & table.whole[table.kept]]
    rows = rows[np.argsort(table.job_steps[rows], kind="stable")]
    return np.asarray(rows[extremes(scores[rows], most)])
