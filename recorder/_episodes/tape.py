"""The recent small columns of one lump, held whole, so that a call costs one copy a column."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recorder._episodes.names import ROOM, ROOM_KNOWN
from recorder._episodes.nesting import Array
from recorder._episodes.schema import Schema

TAPE_BYTES = 8 * 2**20
MAX_TAPE_STEPS = 4096


class Tally(NamedTuple):
    """What a summary needs from the rows of an episode so far."""

    length: int = 0
    score: float = 0.0
    rooms: Mapping[int, int] = {}
    """Each room's first row."""


class Tape:
    """`[capacity, envs, ...]` arrays, filled up to `position`.

    The running episode of env j has the rows from `starts[j]` on. Nothing is sliced per env
    until an episode ends or the tape is full.
    """

    def __init__(self, schema: Schema, envs: int, min_steps: int) -> None:
        self._schema = schema
        step_bytes = envs * (1 + sum(schema.types[path].nbytes for path in schema.small))
        self.capacity = max(min_steps, min(MAX_TAPE_STEPS, TAPE_BYTES // step_bytes))
        self._columns = {
            path: np.empty((self.capacity, envs, *column.shape), column.dtype)
            for path, column in schema.types.items()
            if path in schema.small
        }
        self._mask: Array | None = None
        self.position = 0
        self.starts = [0] * envs

    def write(self, columns: Mapping[str, Array], steps: int, mask: Array | None) -> None:
        """Copy a block in at `position`. It counts only once the caller moves `position`."""
        rows = slice(self.position, self.position + steps)
        for path, column in self._columns.items():
            column[rows] = columns[path]
        if mask is not None and self._mask is None:
            self._mask = np.ones((self.capacity, len(self.starts)), bool)
        if self._mask is not None:
            self._mask[rows] = True if mask is None else mask

    def rows(self, path: str, env: int, start: int, stop: int) -> Array:
        """One env's transitions between two positions."""
        rows = self._columns[path][start:stop, env]
        return rows if self._mask is None else rows[self._mask[start:stop, env]]

    def tally(self, before: Tally, env: int, start: int, stop: int) -> Tally:
        """`before`, with one env's transitions between two positions counted in."""
        count = stop - start
        if self._mask is not None:
            count = int(np.count_nonzero(self._mask[start:stop, env]))
        if not count:
            return before
        length, score, rooms = before
        if self._schema.rewards:
            # Adding in order, not pairwise, makes the score the same for every block size.
            rewards = self.rows(self._schema.rewards, env, start, stop).astype(float).ravel()
            rewards[0] += score
            score = float(np.add.accumulate(rewards)[-1])
        if self._schema.has_rooms:
            values = self.rows(ROOM, env, start, stop).ravel()
            rows = np.arange(length, length + count)
            if ROOM_KNOWN in self._columns:
                known = self.rows(ROOM_KNOWN, env, start, stop).ravel() != 0
                values, rows = values[known], rows[known]
            found, first = np.unique(values.astype(np.int64), return_index=True)
            rooms = {**dict(zip(found.tolist(), rows[first].tolist(), strict=True)), **rooms}
        return Tally(length + count, score, rooms)
