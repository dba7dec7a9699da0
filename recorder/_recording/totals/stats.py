"""Stats: one number an episode, made from a column, such as the sum of a bonus."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.undo import Undo
from recorder._data.nesting import check_name, under
from recorder._data.schema import Schema
from recorder._data.summary import FIELDS
from recorder._recording.blocks.segments import Segments, elements

MAX_STATS = 256
_BLANKS = {"sum": 0.0, "mean": 0.0, "min": np.inf, "max": -np.inf, "first": 0.0, "last": 0.0}
_OPERATIONS: dict[str, np.ufunc] = {"mean": np.add, "min": np.minimum, "max": np.maximum}
_TAKEN = (*FIELDS, "job_step", "ending")


class Stat(NamedTuple):
    """Which column to reduce, and how."""

    column: str
    how: str


def parse_stats(given: Any) -> dict[str, Stat]:
    """The `stats` argument, checked."""
    example = 'stats={"bonus": ("intrinsic_rewards", "sum")}'
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"stats is {given!r}, expected a dict such as {example}.")
    if len(given) > MAX_STATS:
        raise InputError(f"stats has {len(given)} items, expected at most {MAX_STATS}.")
    for name, pair in given.items():
        check_name(name, "stats")
        if name in _TAKEN:
            raise InputError(f"stats has the name {name!r}, which summaries have: rename it.")
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not is_pair or not all(isinstance(part, str) for part in pair):
            raise TypeError(f"stats[{name!r}] is {pair!r}, expected two texts, as in {example}.")
        if pair[1] not in _BLANKS:
            raise InputError(
                f"stats[{name!r}] asks for {pair[1]!r}, expected one of {', '.join(_BLANKS)}."
            )
    return {name: Stat(*pair) for name, pair in given.items()}


class RunningStat:
    """One stat of each env's running episode."""

    def __init__(self, name: str, stat: Stat, num_envs: int) -> None:
        self.name, (self.column, self._how) = name, stat
        self._values = np.full(num_envs, _BLANKS[self._how])
        self._counts = np.zeros(num_envs, np.int64)
        """How many elements each value covers."""

    def check(self, schema: Schema) -> None:
        """Raise if the column is there, but is not one array of real numbers."""
        paths = under(schema.types, self.column)
        if paths and paths != [self.column]:
            raise InputError(
                f"stats[{self.name!r}] names {self.column!r}, which is a group of columns: "
                f"name one of them, such as {paths[0]!r}."
            )
        if paths and (dtype := schema.types[self.column].dtype).kind not in "biuf":
            raise InputError(
                f"stats[{self.name!r}] names {self.column!r}, which holds {dtype}, expected real "
                "numbers: convert it, or name it in `track`."
            )

    def advance(self, segments: Segments, undo: Undo) -> list[float | None]:
        """Count in a block. Return the stat of each ended episode, or None if it had no value."""
        undo.remember_attributes(self)
        rows, known = segments.column(self.column)
        labels = segments.of_rows
        if known is not None:
            rows, labels = rows[known], labels[known]
        labels, terms = elements(labels, rows) if len(rows) else (labels[:0], rows.ravel())
        values = segments.spread(self._values, _BLANKS[self._how])
        if self._how == "sum":
            segments.fold(np.add, values, labels, terms)
            self._values = segments.carry(self._values, values)
            return list(values.take(segments.ended).tolist())

        counts = segments.spread(self._counts, 0)
        if self._how in _OPERATIONS:
            segments.fold(_OPERATIONS[self._how], values, labels, terms)
        else:
            chosen = self._edges(labels, counts)
            values[labels[chosen]] = terms[chosen]
        segments.fold(np.add, counts, labels, np.ones(len(labels), np.int64))
        self._values = segments.carry(self._values, values)
        self._counts = segments.carry(self._counts, counts)
        values, counts = values.take(segments.ended), counts.take(segments.ended)
        if self._how == "mean":
            values /= np.maximum(counts, 1)
        return list((values if counts.all() else np.where(counts, values, np.array(None))).tolist())

    def _edges(self, labels: Array, earlier_counts: Array) -> Array:
        """Flags for the elements that are the first of their episode, or the last so far."""
        if self._how == "first":
            return np.asarray((np.diff(labels, prepend=-1) != 0) & (earlier_counts[labels] == 0))
        return np.asarray(np.diff(labels, append=-1) != 0)
