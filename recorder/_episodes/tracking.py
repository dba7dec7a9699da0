"""Tracked columns: which episode first reached each value, and how many have."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.undo import Undo
from recorder._episodes.names import mask_path
from recorder._episodes.nesting import under
from recorder._episodes.places import Places, Reached
from recorder._episodes.schema import Schema
from recorder._episodes.segments import Segments

logger = logging.getLogger("recorder")

MAX_VALUES = 2**20
"""A rank stops tracking a column once it has seen so many distinct values in it."""
MAX_COMPONENTS = 16

Firsts = dict[str, Reached]
"""By column, the values that an episode was the first to reach."""
Visits = Mapping[str, Mapping[Any, int]]
"""By column and value, how many episodes reached it."""


def parse_track(given: Any) -> list[str]:
    """The `track` argument, checked."""
    if isinstance(given, str):
        raise TypeError(f"track is the text {given!r}, expected a list: pass [{given!r}].")
    names: list[Any] = list(given) if isinstance(given, Iterable) else [None]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"track is {given!r}, expected a list of column names.")
    return list(dict.fromkeys(name.rstrip("/") for name in names))


class Tracker:
    """Finds the first visits in the tracked columns of one rank."""

    def __init__(self, names: list[str], num_envs: int, seen: Mapping[str, Iterable[Any]]) -> None:
        """`seen` has the values that earlier episodes of each column reached."""
        self.names, self._num_envs = names, num_envs
        self._seen = {path: set(values) for path, values in seen.items()}
        self._places: dict[str, Places] = {}

    def follow(self, schema: Schema, undo: Undo) -> None:
        """Track each column of `schema` that the names cover, or raise if one is unfit."""
        undo.remember_attributes(self)
        self._places = dict(self._places)
        masks = set(map(mask_path, schema.types))
        for path in (path for name in self.names for path in under(schema.types, name)):
            if path in masks:
                continue
            dtype, shape = schema.types[path]
            if dtype.kind == "c" or math.prod(shape) > MAX_COMPONENTS:
                raise InputError(
                    f"track names {path!r}, which has {dtype} rows of shape {shape}, expected up "
                    f"to {MAX_COMPONENTS} whole numbers or texts: track a coarser column."
                )
            if path not in self._places and len(self._seen.setdefault(path, set())) < MAX_VALUES:
                self._places[path] = Places(self._num_envs)

    def advance(
        self, segments: Segments, before: Array, undo: Undo
    ) -> tuple[list[Firsts] | None, Visits]:
        """Count in a block. Return each ended episode's firsts, if there are any, and the visits.

        `before` has the rows that each env had recorded.
        """
        firsts: list[Firsts] = []
        visits = {}
        for path, places in self._places.items():
            values, known = _as_values(path, *segments.column(path))
            reached = places.advance(segments, values, known, before, undo)
            if counts := Counter(itertools.chain.from_iterable(reached)):
                visits[path] = counts
            if new := {value for value in counts if value not in self._seen[path]}:
                firsts = firsts or [{} for _ in reached]
                self._note(path, new, undo)
                _credit(path, new, reached, firsts)
        return firsts or None, visits

    def _note(self, path: str, new: set[Any], undo: Undo) -> None:
        seen = self._seen[path]
        undo.on_failure(seen.difference_update, frozenset(new))
        seen.update(new)
        if len(seen) >= MAX_VALUES:
            undo.remember_attributes(self)
            self._places = {other: each for other, each in self._places.items() if other != path}
            logger.warning(
                "The column %r has had %s distinct values, so it is not tracked any further. "
                "Recording goes on. Next time, track coarser cells.",
                path,
                f"{len(seen):,}",
            )


def _credit(path: str, new: set[Any], reached: list[Reached], firsts: list[Firsts]) -> None:
    """Give each of the `new` values to the first episode that reached it."""
    for steps, found in zip(reached, firsts, strict=True):
        if not new.isdisjoint(steps):
            found[path] = {value: step for value, step in steps.items() if value in new}
            new.difference_update(steps)


def _as_values(path: str, rows: Array, known: Array | None) -> tuple[Array, Array | None]:
    """Rows as whole numbers, booleans or text, or flat vectors of those, and which of them count.

    A row with a NaN or an infinity is no place, and must not stop a training that diverges.
    """
    if rows.ndim > 1:
        size = math.prod(rows.shape[1:])
        rows = rows.reshape(len(rows), size) if size > 1 else rows.ravel()
    if rows.dtype.kind == "S":
        return np.char.decode(rows, "utf-8", "backslashreplace").astype(str), known
    if rows.dtype.kind != "f":
        return rows, known
    with np.errstate(invalid="ignore"):
        whole = rows.astype(np.int64)
    if (whole == rows).all():
        return whole, known
    by_row = (len(rows), -1)
    is_finite = np.asarray(np.isfinite(rows).reshape(by_row).all(axis=1))
    known = is_finite if known is None else known & is_finite
    if (broken := rows[known][whole[known] != rows[known]]).size:
        raise InputError(
            f"track names {path!r}, which holds {broken[0]}, expected whole numbers that fit in "
            "an int64: track a column of cells, such as `position // 0.5`."
        )
    return whole, known
