"""Turn the rows of one column into compressed HDF5 chunks as they arrive."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._data.codecs import (
    EMPTY_CHECKSUM,
    Codec,
    checksum,
    raw_bytes,
    stored_dtype,
    stored_form,
    text_form,
)
from recorder._data.spill import Chunk, ChunkStore
from recorder._data.summary import EpisodeSummary

CHUNK_BYTES = 2**20
MAX_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class PackedColumn:
    """A whole array, as the chunks that go into the file. The last is padded with zeros."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    chunk_rows: int
    chunks: list[Chunk]
    checksum: int
    codec: str | None = None
    """The name of the codec that made the chunks."""


@dataclass(frozen=True)
class PackedEpisode:
    """All that is stored of a kept episode. `columns` includes the final observation."""

    columns: dict[str, PackedColumn]
    tuples: tuple[str, ...]
    info: Any = None
    """A dict, or its JSON."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    """More JSON for its group, by name."""


Judged = tuple[EpisodeSummary, PackedEpisode | None]
"""A finished episode, with its data if it is kept."""


class Packer:
    """Packs one column of one episode. It holds less than a chunk raw.

    It never overwrites rows that it has taken, so restoring its attributes undoes any call.
    """

    def __init__(
        self,
        dtype: np.dtype[Any],
        row_shape: tuple[int, ...],
        codec: Codec,
        store: ChunkStore,
        chunk_bytes: int = CHUNK_BYTES,
    ) -> None:
        self._dtype, self._row_shape = dtype, row_shape
        self._codec, self._store = codec, store
        rows_that_fit = chunk_bytes // (dtype.itemsize * math.prod(row_shape))
        # A power of two divides the usual rollout lengths.
        self._chunk_rows = min(MAX_CHUNK_ROWS, 1 << max(rows_that_fit.bit_length() - 1, 0))
        self._tail = self._new_tail(0)
        self._filled = 0
        self._chunks: list[Chunk] = []
        self._num_chunks = 0
        """How many of `_chunks` count: a call that was undone may have left more."""
        self._checksum = EMPTY_CHECKSUM

    def append(self, rows: Array) -> None:
        """Add `[n, ...]` rows of this packer's dtype. The caller may then reuse them."""
        size = self._chunk_rows
        while len(rows):
            count = min(len(rows), size - self._filled)
            if count == size:
                self._seal(rows[:size], size)
            else:
                if not len(self._tail):
                    self._tail = self._new_tail(size)
                self._tail[self._filled : self._filled + count] = rows[:count]
                self._filled += count
                if self._filled == size:
                    self._seal(self._tail, size)
                    self._tail, self._filled = self._new_tail(0), 0
            rows = rows[count:]

    def finish(self) -> PackedColumn:
        """The whole column. The packer is of no use afterwards."""
        length = self._num_chunks * self._chunk_rows + self._filled
        chunk_rows = min(self._chunk_rows, length)
        if self._filled:
            self._tail[self._filled : chunk_rows] = np.zeros((), self._dtype)
            self._seal(self._tail[:chunk_rows], self._filled)
        shape, chunks = (length, *self._row_shape), self._chunks[: self._num_chunks]
        return PackedColumn(
            self._dtype, shape, chunk_rows, chunks, self._checksum, self._codec.name
        )

    def blocks(self) -> Iterator[Array]:
        """The rows so far, a chunk at a time."""
        shape = (self._chunk_rows, *self._row_shape)
        for chunk in self._chunks[: self._num_chunks]:
            raw = self._codec.decompress(chunk.load(), math.prod(shape) * self._dtype.itemsize)
            rows = np.frombuffer(raw, stored_dtype(self._dtype)).reshape(shape)
            yield text_form(rows) if self._dtype.kind == "U" else rows
        yield self._tail[: self._filled]

    def _new_tail(self, rows: int) -> Array:
        return np.empty((rows, *self._row_shape), self._dtype)

    def _seal(self, rows: Array, used: int) -> None:
        stored = np.ascontiguousarray(stored_form(rows))
        data = self._codec.compress(raw_bytes(stored))
        whole = data if used == len(rows) else None
        self._checksum = self._codec.checksum(stored[:used], whole, self._checksum)
        self._chunks[self._num_chunks :] = [self._store.hold(data)]
        self._num_chunks += 1


def pack_array(array: Array, codec: Codec, store: ChunkStore) -> PackedColumn:
    """Pack an array that is already whole. A scalar becomes one uncompressed chunk."""
    if array.ndim == 0:
        stored = stored_form(array)
        return PackedColumn(array.dtype, (), 0, [store.hold(stored.tobytes())], checksum(stored))
    packer = Packer(array.dtype, array.shape[1:], codec, store)
    packer.append(array)
    return packer.finish()
