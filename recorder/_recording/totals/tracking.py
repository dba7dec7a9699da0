"""Tracked columns: which episode first reached each value, and how many have."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.undo import Undo
from recorder._data import places
from recorder._data.names import mask_path
from recorder._data.nesting import under
from recorder._data.places import MAX_COMPONENTS, Firsts, Visits, as_places, as_python
from recorder._data.schema import Schema
from recorder._recording.blocks.segments import Segments
from recorder._recording.totals.value_ids import ValueIds
from recorder._recording.totals.visit_log import VisitLog

logger = logging.getLogger("recorder")


def parse_track(given: Any) -> list[str]:
    """The `track` argument, checked."""
    if isinstance(given, str):
        raise TypeError(f"track is the text {given!r}, expected a list: pass [{given!r}].")
    names: list[Any] = list(given) if isinstance(given, Iterable) else [None]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"track is {given!r}, expected a list of column names.")
    return list(dict.fromkeys(name.rstrip("/") for name in names))


class Tracker:
    """Finds the first visits in the tracked columns of one rank, and counts all visits.

    Each episode has a *serial*, by which the columns remember it while it runs.
    """

    def __init__(self, names: list[str], num_envs: int, seen: Mapping[str, Iterable[Any]]) -> None:
        """`seen` has the values that earlier episodes reached, by column."""
        self.names, self._seen = names, seen
        self._columns: dict[str, _TrackedColumn] = {}
        self._serials = np.arange(num_envs)
        self._next_serial = num_envs

    def follow(self, schema: Schema, undo: Undo) -> None:
        """Track each column of `schema` that the names cover, or raise if one is unfit."""
        undo.remember_attributes(self)
        self._columns = dict(self._columns)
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
            if path not in self._columns:
                self._columns[path] = _TrackedColumn(path, self._seen.get(path, ()))

    def advance(self, segments: Segments, before: Array, undo: Undo) -> list[Firsts] | None:
        """Count in a block. Return the firsts of each episode that it ends, if any has some.

        `before` has the rows that each env had recorded.
        """
        if not self.names:
            return None
        undo.remember_attributes(self)
        running, count = self._serials, len(segments.ended)
        serials = segments.spread(running, np.arange(self._next_serial, self._next_serial + count))
        self._serials, self._next_serial = (
            segments.carry(running, serials),
            self._next_serial + count,
        )
        firsts: list[Firsts] = []
        for path, column in self._columns.items():
            if column.is_full:
                continue
            column.log.compact_if_due(running, undo)
            column.note(segments, serials, before, undo)
            for index, steps in column.finish(serials.take(segments.ended), undo):
                firsts = firsts or [{} for _ in range(count)]
                firsts[index][path] = steps
            if column.is_full:
                column.stop(self._serials, undo)
        return firsts or None

    def drain(self, undo: Undo) -> Visits:
        """The visits of the episodes that have finished since the last drain."""
        visits = {}
        for path, column in self._columns.items():
            counts = column.log.drain(self._serials, undo)
            if numbers := np.flatnonzero(counts).tolist():
                values = map(column.numbering.values.__getitem__, numbers)
                visits[path] = dict(zip(values, counts[numbers].tolist(), strict=True))
        return visits


class _TrackedColumn:
    """Values that a finished episode has reached go to the log. Only the others cost any Python."""

    def __init__(self, path: str, seen: Iterable[Any]) -> None:
        self.numbering, self.log = ValueIds(seen), VisitLog()
        self._path = path
        self._unseen: dict[int, dict[Any, int]] = {}
        """By serial, the values that an episode reached before any had finished, with the steps."""

    @property
    def is_full(self) -> bool:
        return len(self.numbering.values) >= places.MAX_VALUES

    def note(self, segments: Segments, serials: Array, before: Array, undo: Undo) -> None:
        """Take in the column's rows of a block. `serials` has that of each segment."""
        rows, known = as_places(self._path, *segments.column(self._path))
        if not len(rows):
            return
        chosen = slice(None) if known is None else known
        rows, owners = rows[chosen], serials.take(segments.of_rows[chosen])
        numbers = self.numbering.look_up(rows)
        if len(news := np.flatnonzero(numbers < 0)):
            steps = segments.steps_of_rows(before)[chosen][news].tolist()
            entries = zip(owners[news].tolist(), as_python(rows[news]), steps, strict=True)
            for serial, value, step in entries:
                if value not in (reached := self._unseen.setdefault(serial, {})):
                    undo.on_failure(reached.pop, value, None)
                    reached[value] = step
            owners, numbers = np.delete(owners, news), np.delete(numbers, news)
        self.log.add(owners, numbers, undo)

    def finish(self, serials: Array, undo: Undo) -> list[tuple[int, dict[Any, int]]]:
        """End these episodes in order. Return the index and the firsts of each that has some."""
        found, pairs, numbers = [], [], self.numbering.numbers
        for index, serial in enumerate(serials.tolist() if self._unseen else ()):
            if serial not in self._unseen:
                continue
            reached = self._unseen[serial]
            undo.on_failure(self._unseen.__setitem__, serial, reached)
            del self._unseen[serial]
            if firsts := {value: step for value, step in reached.items() if value not in numbers}:
                self.numbering.add(list(firsts), undo)
                found.append((index, firsts))
            pairs += [(serial, numbers[value]) for value in reached]
        if pairs:
            owners, visited = np.array(pairs).T
            self.log.add(owners, visited, undo)
        return found

    def stop(self, running: Array, undo: Undo) -> None:
        """Forget the `running` episodes, of which we will not see the rest."""
        self.log.forget(running, undo)
        logger.warning(
            "The column %r has had %s distinct values, so it is not tracked any further. "
            "Recording goes on. Next time, track coarser cells.",
            self._path,
            f"{len(self.numbering.values):,}",
        )
