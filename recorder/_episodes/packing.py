"""Turn the rows of one column into compressed HDF5 chunks as they arrive."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._episodes.codecs import (
    EMPTY_CHECKSUM,
    Codec,
    checksum,
    raw_bytes,
    stored_dtype,
    stored_form,
    text_form,
)
from recorder._episodes.spill import Chunk, ChunkStore
from recorder._episodes.summary import EpisodeSummary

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


Judged = tuple[EpisodeSummary, PackedEpisode | None]
"""A finished episode, with its data if it is kept."""


class Packer:
    """Packs one column of one env, an episode at a time. It holds less than a chunk raw."""

    def __init__(
        self, dtype: np.dtype[Any], row_shape: tuple[int, ...], codec: Codec, store: ChunkStore
    ) -> None:
        self._dtype, self._row_shape = dtype, row_shape
        self._codec, self._store = codec, store
        fit = CHUNK_BYTES // (dtype.itemsize * math.prod(row_shape))
        # A power of two divides the usual rollout lengths.
        self._chunk_rows = min(MAX_CHUNK_ROWS, 1 << max(fit.bit_length() - 1, 0))
        self._tail = np.empty((self._chunk_rows, *row_shape), dtype)
        self._filled = 0
        self._chunks: list[Chunk] = []
        self._checksum = EMPTY_CHECKSUM

    def append(self, rows: Array) -> None:
        """Add `[n, ...]` rows of this packer's dtype. The caller may then reuse them."""
        size = self._chunk_rows
        while count := len(rows):
            if self._filled == 0 and count >= size:
                taken = size
                self._seal(rows[:size], size)
            else:
                taken = min(count, size - self._filled)
                self._tail[self._filled : self._filled + taken] = rows[:taken]
                self._filled = (self._filled + taken) % size
                if self._filled == 0:
                    self._seal(self._tail, size)
            if taken == count:
                return
            rows = rows[taken:]

    def finish(self) -> PackedColumn:
        """Hand over the episode's column, and start the next one's."""
        length = len(self._chunks) * self._chunk_rows + self._filled
        chunk_rows = min(self._chunk_rows, length)
        if self._filled:
            self._tail[self._filled : chunk_rows] = np.zeros((), self._dtype)
            self._seal(self._tail[:chunk_rows], self._filled)
        shape = (length, *self._row_shape)
        column = PackedColumn(
            self._dtype, shape, chunk_rows, self._chunks, self._checksum, self._codec.name
        )
        self._filled, self._chunks, self._checksum = 0, [], EMPTY_CHECKSUM
        return column

    def discard(self) -> None:
        """Forget the episode's rows."""
        self._store.release(self._chunks)
        self._filled, self._chunks, self._checksum = 0, [], EMPTY_CHECKSUM

    def blocks(self) -> Iterator[Array]:
        """The rows so far, a chunk at a time."""
        for chunk in self._chunks:
            raw = self._codec.decompress(self._store.load(chunk), self._tail.nbytes)
            rows = np.frombuffer(raw, stored_dtype(self._dtype)).reshape(self._tail.shape)
            yield text_form(rows) if self._dtype.kind == "U" else rows
        yield self._tail[: self._filled]

    def _seal(self, rows: Array, used: int) -> None:
        stored = np.ascontiguousarray(stored_form(rows))
        chunk = self._codec.compress(raw_bytes(stored))
        whole = chunk if used == len(rows) else None
        self._checksum = self._codec.checksum(stored[:used], whole, self._checksum)
        self._chunks.append(self._store.hold(chunk))


def pack_array(array: Array, codec: Codec, store: ChunkStore) -> PackedColumn:
    """Pack an array that is already whole. A scalar becomes one uncompressed chunk."""
    if array.ndim == 0:
        stored = stored_form(array)
        return PackedColumn(array.dtype, (), 0, [store.hold(stored.tobytes())], checksum(stored))
    packer = Packer(array.dtype, array.shape[1:], codec, store)
    packer.append(array)
    return packer.finish()
