"""The recent small columns of one lump, held whole, so that a call costs one copy a column."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._base.undo import Undo
from recorder._episodes.names import ROOM, ROOM_KNOWN
from recorder._episodes.schema import Schema

TAPE_BYTES = 64 * 2**20
"""The most that the tapes of one rank take together, unless a single block is larger."""
MAX_TAPE_STEPS = 2**16
_FIRST_STEPS = 512


class EpisodeTotals(NamedTuple):
    """What a summary needs from the rows of an episode so far."""

    length: int = 0
    score: float = 0.0
    rooms: Mapping[int, int] = {}
    """Each room's first row."""


class StepBuffer:
    """`[capacity, envs, ...]` arrays, filled up to `position`.

    The running episode of env j has the rows from `starts[j]` on. Nothing is sliced per env
    until an episode ends or the tape is full.
    """

    def __init__(self, schema: Schema, envs: int, rank_envs: int, *, env_major: bool) -> None:
        """`env_major` lays the memory out as such blocks have it, so that they copy quickly."""
        self._schema, self._env_major = schema, env_major
        step_bytes = rank_envs * (1 + sum(schema.types[path].nbytes for path in schema.small))
        self._limit = min(MAX_TAPE_STEPS, TAPE_BYTES // step_bytes)
        self._capacity = 0
        self._columns = {
            path: np.empty((0, envs, *column.shape), column.dtype)
            for path, column in schema.types.items()
            if path in schema.small
        }
        self._mask: Array | None = None
        self.position = 0
        self.starts = [0] * envs

    def make_room(self, steps: int) -> bool:
        """Drop the rows before every running episode, and grow. False if that is not enough."""
        if self.position + steps <= self._capacity:
            return True
        first = min(self.starts)
        live = self.position - first
        if live and 2 * live + steps > self._limit:  # the tape would be moved too often
            return False
        wanted = min(self._limit, max(_FIRST_STEPS, 3 * (live + steps)))
        capacity = max(self._capacity, steps, wanted)

        def rewound(old: Array) -> Array:
            # Rows that are still needed are never overwritten, so a failure here changes nothing.
            new = old if len(old) == capacity and live <= first else self._like(old, capacity)
            new[:live] = old[first : self.position]
            return new

        with Undo() as undo:
            undo.remember_attributes(self)
            self._columns = {path: rewound(column) for path, column in self._columns.items()}
            self._mask = None if self._mask is None else rewound(self._mask)
            self.starts = [start - first for start in self.starts]
            self.position, self._capacity = live, capacity
        return True

    def write(self, columns: Mapping[str, Array], steps: int, mask: Array | None) -> None:
        """Copy a block in at `position`. It counts only once the caller moves `position`."""
        rows = slice(self.position, self.position + steps)
        for path, column in self._columns.items():
            column[rows] = columns[path]
        if mask is not None and self._mask is None:
            self._mask = np.ones((self._capacity, len(self.starts)), bool)
        if self._mask is not None:
            self._mask[rows] = True if mask is None else mask

    def rows(self, path: str, env: int, start: int, stop: int) -> Array:
        """One env's transitions between two positions."""
        rows = self._columns[path][start:stop, env]
        return rows if self._mask is None else rows[self._mask[start:stop, env]]

    def tally(
        self, before: EpisodeTotals, env: int, start: int, stop: int, *, add: bool = True
    ) -> EpisodeTotals:
        """`before`, with one env's transitions between two positions counted in.

        Without `add`, the score stays as it was.
        """
        length, score, rooms = before
        if add and self._schema.rewards:
            rewards = self.rows(self._schema.rewards, env, start, stop)
            if count := len(rewards):
                # Adding in order, not pairwise, makes the score the same for every block size.
                terms = np.append(np.float64(score), rewards) if length else rewards.ravel()
                score = np.add.accumulate(terms, dtype=float).item(-1) + 0.0  # never -0
        elif self._mask is None:
            count = stop - start
        else:
            count = int(np.count_nonzero(self._mask[start:stop, env]))
        if not count:
            return before
        if self._schema.has_rooms:
            values = self.rows(ROOM, env, start, stop).ravel()
            rows = np.arange(length, length + count)
            if ROOM_KNOWN in self._columns:
                known = self.rows(ROOM_KNOWN, env, start, stop).ravel() != 0
                values, rows = values[known], rows[known]
            found, first = np.unique(values.astype(np.int64), return_index=True)
            rooms = {**dict(zip(found.tolist(), rows[first].tolist(), strict=True)), **rooms}
        return EpisodeTotals(length + count, score, rooms)

    def _like(self, old: Array, capacity: int) -> Array:
        _, envs, *row = old.shape
        if self._env_major:
            return np.empty((envs, capacity, *row), old.dtype).swapaxes(0, 1)
        return np.empty((capacity, envs, *row), old.dtype)
