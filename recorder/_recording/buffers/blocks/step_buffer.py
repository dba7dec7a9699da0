"""The recent small columns of one lump, held whole, so that a call costs one copy a column."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._data.schema import Schema
from recorder._data.spill import Chunk, ChunkStore
from recorder._storage.journal.interrupts import Uninterrupted

BUFFER_BYTES = 64 * 2**20
"""The most that the step buffers of one process take together, unless a single block is larger."""
MAX_STEPS = 2**16
_FIRST_STEPS = 512
_PIECE_BYTES = 2**17


class Piece(NamedTuple):
    """Rows of one env that have left a step buffer. Neighbouring envs share its chunk."""

    chunk: Chunk
    dtype: np.dtype[Any]
    """It has a field for each column."""
    start: int
    stop: int

    def load(self) -> Array:
        """The rows."""
        return np.frombuffer(self.chunk.load(), self.dtype)[self.start : self.stop]


class StepBuffer:
    """`[capacity, envs, ...]` arrays, filled up to `position`.

    The running episode of env j has the rows from `starts[j]` on. Nothing is sliced per env
    until an episode is kept or the buffer is full.
    """

    def __init__(self, schema: Schema, envs: int, all_envs: int, *, env_major: bool) -> None:
        """`env_major` lays the memory out as such blocks have it, so that they copy quickly."""
        self._schema, self._all_envs, self._env_major = schema, all_envs, env_major
        step_bytes = all_envs * (1 + sum(schema.types[path].nbytes for path in schema.small))
        self._limit = min(MAX_STEPS, BUFFER_BYTES // step_bytes)
        self._capacity = 0
        self._columns = {
            path: np.empty((0, envs, *column.shape), column.dtype)
            for path, column in schema.types.items()
            if path in schema.small
        }
        self._mask: Array | None = None
        self.position = 0
        self.starts = np.zeros(envs, np.intp)

    def suits(self, all_envs: int) -> bool:
        """Whether its share of the memory was worked out for so many envs of the process."""
        return all_envs == self._all_envs

    def make_room(self, steps: int) -> bool:
        """Drop the rows before every running episode, and grow. False if that is not enough."""
        if self.position + steps <= self._capacity:
            return True
        first = int(self.starts.min())
        live = self.position - first
        if live and 2 * live + steps > self._limit:  # the rows would be moved too often
            return False
        wanted = min(self._limit, max(_FIRST_STEPS, 3 * (live + steps)))
        capacity = max(self._capacity, steps, wanted)

        def rewound(old: Array) -> Array:
            # Rows that are still needed are never overwritten, so a failure here changes nothing.
            new = old if len(old) == capacity and live <= first else self._like(old, capacity)
            new[:live] = old[first : self.position]
            return new

        columns = {path: rewound(column) for path, column in self._columns.items()}
        mask = None if self._mask is None else rewound(self._mask)
        with Uninterrupted():
            self._columns, self._mask, self._capacity = columns, mask, capacity
            self.starts, self.position = self.starts - first, live
        return True

    def write(self, columns: Mapping[str, Array], steps: int, mask: Array | None) -> None:
        """Copy a block in at `position`. It counts only after `advance`."""
        rows = slice(self.position, self.position + steps)
        for path, column in self._columns.items():
            column[rows] = columns[path]
        if mask is not None and self._mask is None:
            self._mask = np.ones((self._capacity, len(self.starts)), bool)
        if self._mask is not None:
            self._mask[rows] = True if mask is None else mask

    def advance(self, steps: int, ended: Array, stops: Array | int) -> None:
        """Let the written steps count. The `ended` envs begin anew at their `stops` among those."""
        self.starts[ended] = self.position + stops
        self.position += steps

    def clear(self) -> None:
        """Forget all rows."""
        self.starts[:] = self.position = 0

    def rows(self, path: str, env: int, start: int, stop: int) -> Array:
        """One env's transitions between two positions."""
        rows = self._columns[path][start:stop, env]
        return rows if self._mask is None else rows[self._mask[start:stop, env]]

    def pieces(self, store: ChunkStore) -> Iterator[tuple[int, Piece]]:
        """Copy the rows of the running episodes into `store`. Yields each env that has any."""
        first = int(self.starts.min())
        dtype = np.dtype([(path, *self._schema.types[path]) for path in self._columns])
        env_bytes = (self.position - first) * dtype.itemsize
        if not env_bytes:
            return
        is_running = np.arange(first, self.position) >= self.starts[:, None]
        if self._mask is not None:
            is_running &= self._mask[first : self.position].T
        group = max(1, _PIECE_BYTES // env_bytes)
        for low in range(0, len(self.starts), group):
            chosen = is_running[low : low + group]
            edges = [0, *np.cumsum(chosen.sum(axis=1)).tolist()]
            rows = np.empty(edges[-1], dtype)
            for path, column in self._columns.items():
                rows[path] = column[first : self.position, low : low + group].swapaxes(0, 1)[chosen]
            chunk = store.hold(rows.tobytes())
            for env, (start, stop) in enumerate(itertools.pairwise(edges), low):
                if start < stop:
                    yield env, Piece(chunk, dtype, start, stop)

    def _like(self, old: Array, capacity: int) -> Array:
        _, envs, *row = old.shape
        if self._env_major:
            return np.empty((envs, capacity, *row), old.dtype).swapaxes(0, 1)
        return np.empty((capacity, envs, *row), old.dtype)
