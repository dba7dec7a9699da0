"""Stats: one number an episode, made from a column, such as the sum of a bonus."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.names import check_name, under
from recorder._data.schema import ColumnType
from recorder._data.summary import FIELDS
from recorder._recording.buffers.blocks.segments import Segments

MAX_STATS = 256
_BLANKS = {"sum": 0.0, "mean": 0.0, "min": np.inf, "max": -np.inf, "first": 0.0, "last": 0.0}
_OPERATIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "min": np.minimum,
    "max": np.maximum,
}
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


class RunningStat(NamedTuple):
    """One stat of several running episodes. Its arrays are never changed."""

    how: str
    values: Array
    counts: Array
    """How many elements each value covers."""

    @classmethod
    def blank(cls, how: str, size: int) -> "RunningStat":
        """The stat of so many episodes that have no rows yet."""
        return cls(how, np.full(size, _BLANKS[how]), np.zeros(size, np.int64))

    def plus(self, labels: Array, rows: Array) -> "RunningStat":
        """The stat after these rows, each of which belongs to the episode that its label names.

        They are added in order, not pairwise, so that a sum is the same for every block size.
        """
        if rows.ndim > 1:
            labels = labels.repeat(rows[:1].size)
        values, terms = self.values.copy(), rows.astype(float, copy=False).ravel()
        if self.how in _OPERATIONS:
            with np.errstate(invalid="ignore", over="ignore"):  # NaN spreads
                _OPERATIONS[self.how].at(values, labels, terms)
        elif self.how == "first":
            chosen = (np.diff(labels, prepend=-1) != 0) & (self.counts[labels] == 0)
            values[labels[chosen]] = terms[chosen]
        else:
            values[labels] = terms
        added = 0 if self.how == "sum" else np.bincount(labels, minlength=len(values))
        return RunningStat(self.how, values, self.counts + added)

    def results(self, labels: Array) -> list[float | None]:
        """The stat of these episodes. One without any element has none, except for a sum."""
        values, counts = self.values.take(labels), self.counts.take(labels)
        if self.how == "mean":
            values /= np.maximum(counts, 1)
        is_known = self.how == "sum" or counts.all()
        return list((values if is_known else np.where(counts, values, np.array(None))).tolist())

    def after(self, segments: Segments, *paths: str) -> tuple["RunningStat", list[float | None]]:
        """From the stat of each env: that after a block, and that of each episode that ended.

        Only a sum may be over several columns.
        """
        rows, given = segments.column(*paths) if len(paths) == 1 else _joined(segments, paths)
        chosen = slice(None) if given is None else given
        blanks = (self.values, _BLANKS[self.how]), (self.counts, 0)
        spread = RunningStat(self.how, *(segments.spread(*each) for each in blanks))
        stat = spread.plus(segments.of_rows[chosen], rows[chosen])
        carried = segments.carry(self.values, stat.values), segments.carry(self.counts, stat.counts)
        return RunningStat(self.how, *carried), stat.results(segments.ended)


def _joined(segments: Segments, paths: tuple[str, ...]) -> tuple[Array, None]:
    """Several columns side by side, with 0 where one was not given."""
    parts = [np.zeros((len(segments.of_rows), 0))]
    for rows, given in map(segments.column, paths):
        flat = rows.reshape(len(rows), math.prod(rows.shape[1:]))
        parts.append(flat if given is None else np.where(given[:, None], flat, 0))
    return np.concatenate(parts, axis=1, dtype=float), None


def check_stat(name: str, column: str, types: Mapping[str, ColumnType]) -> None:
    """Raise if the column of a stat is among `types`, but is not one array of real numbers."""
    paths = under(types, column)
    if paths and paths != [column]:
        raise InputError(
            f"stats[{name!r}] names {column!r}, which is a group of columns: "
            f"name one of them, such as {paths[0]!r}."
        )
    if paths and (dtype := types[column].dtype).kind not in "biuf":
        raise InputError(
            f"stats[{name!r}] names {column!r}, which holds {dtype}, expected real "
            "numbers: convert it, or name it in `track`."
        )
