"""An episode's columns of numbers and text, as the page's curves and readouts need them."""

import math
from itertools import chain
from typing import Any

import numpy as np

from recorder._analysis.discoveries import follows_action
from recorder._analysis.series import extremes, number_columns, value_columns
from recorder._base.arrays import Array
from recorder._base.errors import NotFound
from recorder._data.names import INFOS, ROOM, as_final, find_column, under
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import camera_names

JsonNumber = float | str


_LARGEST_EXACT = 2**53

COMPONENTS = 32
"""A chart has this many components of a vector at a time."""

WINDOW_ROWS = 256
_MAX_POINTS = 6000
_MAX_VALUES = 60_000
_MAX_TEXT = 20_000


def shown_columns(episode: StoredEpisode) -> tuple[list[str], list[str], list[str]]:
    """The columns that get a curve, the pictures that get one on request, and those of text."""
    cameras, numbers = camera_names(episode.types), number_columns(episode)
    others = [path for path in value_columns(episode) if path not in numbers]
    pictures = [path for path in others if _is_number(episode, path)]
    return numbers, pictures, [path for path in others if path not in pictures + cameras]


def lags(episode: StoredEpisode, name: str) -> bool:
    """Whether a column describes the state after each action, which the next frame shows."""
    states = (ROOM, INFOS[:-1], *episode.header.track, *episode.after_action)
    return any(under([name], each) for each in states) and follows_action(episode, name)


def edge_row(episode: StoredEpisode, name: str) -> Array | None:
    """What is stored of a column beside its rows: the final observation, or the reset's info."""
    if find_column("observations", [name]):
        return episode.final_leaves().get(as_final(name))
    found = episode.reset.get("infos", {}).get(name) if name.startswith(INFOS) else None
    fits = found is not None and np.shape(found) == episode.types[name].shape
    return np.asarray(found) if fits else None


def by_frame(
    episode: StoredEpisode, name: str, first: int = 0, start: int = 0, stop: int | None = None
) -> tuple[Array, Array]:
    """A column's components at these frames, and for each frame whether it has a value.

    The frame after the last action has the final observation, and the last row of what `lags`.
    """
    lag, stop = lags(episode, name), len(episode) + 1 if stop is None else stop
    rows = max(start - lag, 0), stop - lag
    blocks = chain([episode.read(name, 0, 0)], (x[name] for x in episode.blocks(name, *rows)))
    parts, given = [_components(block, first) for block in blocks], [episode.given(name, *rows)]
    edge = edge_row(episode, name) if start <= (0 if lag else len(episode)) < stop else None
    if edge is not None or (lag and not start):
        place = 0 if lag else len(parts)
        parts.insert(place, parts[1][:1] if edge is None else _components(edge[None], first))
        given.insert(place, np.array([edge is not None]))
    return np.concatenate(parts), np.concatenate(given)


def curve(episode: StoredEpisode, name: str, first: int = 0) -> dict[str, Any]:
    """The components of a column from `first` on. A long one is thinned, and keeps its peaks."""
    _check_column(episode, name, numbers=True)
    values, given = by_frame(episode, name, first)
    steps = np.arange(len(values))
    if len(values) > _MAX_POINTS or values.size > _MAX_VALUES:
        steps = _telling_steps(np.where(given[:, None], values.astype(float), np.nan))
    return {
        "name": name,
        "first": first,
        "frames": len(values),
        "shape": episode.types[name].shape,
        "steps": steps.tolist(),
        "values": [_masked(json_numbers(each), given[steps]) for each in values[steps].T],
    }


def window(episode: StoredEpisode, name: str, start: int, first: int = 0) -> dict[str, Any]:
    """The exact values from frame `start` on: lists of numbers, texts, or None if not given."""
    _check_column(episode, name)
    rows, given = by_frame(episode, name, first, start, start + WINDOW_ROWS)
    shown: list[Any] = [(json_numbers if _is_number(episode, name) else _text)(row) for row in rows]
    return {"start": start, "rows": _masked(shown, given)}


def _is_number(episode: StoredEpisode, name: str) -> bool:
    return episode.types[name].dtype.kind in "biuf"


def _check_column(episode: StoredEpisode, name: str, *, numbers: bool = False) -> None:
    if name not in episode.types or (numbers and not _is_number(episode, name)):
        raise NotFound(f"Episode {episode.summary.id} has no such column as {name!r}.")


def _components(rows: Array, first: int) -> Array:
    flat = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    return flat[:, first : first + COMPONENTS].copy() if rows.dtype.kind in "biuf" else flat


def _masked(values: list[Any], given: Array) -> list[Any]:
    if given.all():
        return values
    return [value if is_given else None for value, is_given in zip(values, given, strict=True)]


def _telling_steps(values: Array) -> Array:
    """The steps of each component's peaks and troughs, and of where values stop being finite."""
    most = _MAX_POINTS // max(values.shape[1], 1)
    steps = [np.array([0]), *(extremes(component, most) for component in values.T)]
    is_broken = ~np.isfinite(values).all(axis=1)
    if is_broken.any():
        steps.append(extremes(is_broken.astype(float), most))
    return np.unique(np.concatenate(steps))


def _text(row: Array) -> str:
    text = ", ".join(str(part) for part in np.ravel(row).tolist())
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}… ({len(text):,} characters)"


def json_number(value: float) -> JsonNumber:
    """The number itself, or its text if it would not arrive as it is.

    >>> json_number(0.5), json_number(float("nan")), json_number(-math.inf), json_number(2**60)
    (0.5, 'NaN', '-inf', '1152921504606846976')
    """
    if isinstance(value, int):
        return int(value) if abs(value) <= _LARGEST_EXACT else str(value)
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else str(value)


def json_numbers(values: Array) -> list[JsonNumber]:
    """`json_number` of each of `values`."""
    if values.dtype.kind == "f":
        values = values.astype(float)
        if np.isfinite(values).all():
            return list(values.tolist())
    return [json_number(value) for value in values.tolist()]
