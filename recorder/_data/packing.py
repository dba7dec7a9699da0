"""Turn the rows of an episode into compressed HDF5 chunks as they arrive."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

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
from recorder._data.names import Flat
from recorder._data.places import Visits
from recorder._data.schema import ColumnType, Schema
from recorder._data.spill import Chunk, ChunkStore
from recorder._data.summary import EpisodeSummary

CHUNK_BYTES = 2**20
MAX_CHUNK_ROWS = 1024
RAW_BYTES = 256 * 2**20
"""The most that running episodes hold uncompressed, unless single rows take more."""
_HEADER_BYTES = 700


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
    is_lost: bool = False
    """Whether some of its rows found room neither in memory nor on the disk."""
    is_too_large: bool = False
    """Whether its rows were given up, since it had outgrown what `max_size` can keep."""
    scene: tuple[str, bytes] | None = None
    """The name and the zip file of its scene, which a file holds once for all its episodes."""

    @property
    def nbytes(self) -> int:
        """About how much it takes in a file, and in memory."""
        chunks = sum(chunk.size for column in self.columns.values() for chunk in column.chunks)
        return chunks + _HEADER_BYTES * (len(self.columns) + 3)


class Details(NamedTuple):
    """What is stored of an end only if its episode is kept."""

    final: Flat | None = None
    """The final observation."""
    info: Mapping[str, Any] | None = None
    attributes: Mapping[str, str | None] | None = None
    """More JSON for the episode's group, by name, such as how it began."""


@dataclass(slots=True)
class Judged:
    """The episodes that ended in one call."""

    summaries: list[EpisodeSummary]
    episodes: dict[int, PackedEpisode]
    """The data of the kept ones, by their index among the summaries."""
    visits: Visits
    """How many of them reached each tracked value."""

    def clear(self) -> int:
        """Leave nothing, and return how many episodes there were."""
        count, self.summaries, self.episodes = len(self.summaries), [], {}
        return count

    def drop(self, index: int) -> None:
        """Leave only the summary of an episode that the rules wanted."""
        self.summaries[index] = replace(self.summaries[index], reason=None)
        del self.episodes[index]


class Packer:
    """Compresses one column of one episode. It holds less than a chunk uncompressed."""

    def __init__(
        self,
        dtype: np.dtype[Any],
        row_shape: tuple[int, ...],
        codec: Codec,
        store: ChunkStore,
        chunk_bytes: int = CHUNK_BYTES,
    ) -> None:
        self.dtype, self.length, self.nbytes = dtype, 0, 0
        self._row_shape, self._codec, self._store = row_shape, codec, store
        self._chunk_rows = rows_that_fit(chunk_bytes, dtype.itemsize * math.prod(row_shape))
        self._tail = np.empty((0, *row_shape), dtype)
        self._chunks: list[Chunk] = []
        self._checksum = EMPTY_CHECKSUM

    def append(self, rows: Array) -> None:
        """Add `[n, ...]` rows of this packer's dtype. The caller may then reuse them."""
        size = self._chunk_rows
        while len(rows):
            filled = self.length % size
            count = min(len(rows), size - filled)
            if count == size:
                self._seal(rows[:size], size)
            else:
                if not filled:
                    self._tail = np.empty((size, *self._row_shape), self.dtype)
                self._tail[filled : filled + count] = rows[:count]
                if filled + count == size:
                    self._seal(self._tail, size)
            self.length, rows = self.length + count, rows[count:]

    def finish(self) -> PackedColumn:
        """The whole column. The packer is of no use afterwards."""
        chunk_rows = min(self._chunk_rows, self.length)
        if filled := self.length % self._chunk_rows:
            self._tail[filled:chunk_rows] = np.zeros((), self.dtype)
            self._seal(self._tail[:chunk_rows], filled)
        shape, codec = (self.length, *self._row_shape), self._codec.name
        return PackedColumn(self.dtype, shape, chunk_rows, self._chunks, self._checksum, codec)

    def blocks(self) -> Iterator[Array]:
        """The rows so far, a chunk at a time."""
        shape = (self._chunk_rows, *self._row_shape)
        for chunk in self._chunks:
            raw = self._codec.decompress(chunk.load(), math.prod(shape) * self.dtype.itemsize)
            rows = np.frombuffer(raw, stored_dtype(self.dtype)).reshape(shape)
            yield text_form(rows) if self.dtype.kind == "U" else rows
        yield self._tail[: self.length % self._chunk_rows]

    def _seal(self, rows: Array, used: int) -> None:
        stored = np.ascontiguousarray(stored_form(rows))
        data = self._codec.compress(raw_bytes(stored))
        whole = data if used == len(rows) else None
        self._checksum = self._codec.checksum(stored[:used], whole, self._checksum)
        self._chunks.append(self._store.hold(data))
        self.nbytes += len(data)


class EpisodePacker:
    """Compresses the columns of one running episode, which may widen or begin late."""

    def __init__(self, codec: Codec, store: ChunkStore, chunk_bytes: int = CHUNK_BYTES) -> None:
        self._codec, self._store, self._chunk_bytes = codec, store, chunk_bytes
        self._packers: dict[str, Packer] = {}
        self._is_too_large = False

    def append(self, path: str, rows: Array, column: ColumnType) -> None:
        """Add rows to a column that now has the type `column`."""
        if not self._is_too_large:
            self.widen(path, column).append(rows.astype(column.dtype, copy=False))
            if sum(each.nbytes for each in self._packers.values()) > self._store.episode_bytes:
                self.give_up()

    def give_up(self) -> None:
        """Hold no rows any more, since the episode is too large to be kept."""
        self._packers, self._is_too_large = {}, True

    def widen(self, path: str, column: ColumnType, before: Sequence[Array] = ()) -> Packer:
        """The packer of a column. It is made anew if its dtype differs or rows go `before` it."""
        old = self._packers.get(path)
        if old is None or old.dtype != column.dtype or before:
            new = Packer(*column, self._codec, self._store, self._chunk_bytes)
            for rows in itertools.chain(before, old.blocks() if old else ()):
                new.append(rows.astype(column.dtype, copy=False))
            self._packers[path] = new
        return self._packers[path]

    def finish(self, schema: Schema, length: int, details: Details) -> PackedEpisode:
        """The whole episode. A column that began late gets its fill value in the rows before."""
        if self._is_too_large:
            return PackedEpisode({}, (), is_too_large=True)
        columns = {}
        for path, column in schema.types.items():
            packer = self.widen(path, column)
            if missing := length - packer.length:
                fill = np.array(schema.fills[path], column.dtype)
                packer = self.widen(path, column, [np.broadcast_to(fill, (missing, *column.shape))])
            columns[path] = packer.finish()
        final = details.final or Flat({})
        for path, array in final.leaves.items():
            columns[path] = pack_array(array, self._codec, self._store)
        attributes = {name: text for name, text in (details.attributes or {}).items() if text}
        is_lost = any(chunk.is_lost for column in columns.values() for chunk in column.chunks)
        tuples = schema.tuples + final.tuples
        return PackedEpisode(columns, tuples, details.info, attributes, is_lost)


def rows_that_fit(size: int, row_bytes: int, most: int | None = None) -> int:
    """The rows of a chunk of `size` bytes: a power of two, which divides the usual rollouts."""
    return min(most or MAX_CHUNK_ROWS, 1 << max((size // row_bytes).bit_length() - 1, 0))


def pack_array(array: Array, codec: Codec, store: ChunkStore) -> PackedColumn:
    """Pack an array that is already whole. A scalar becomes one uncompressed chunk."""
    if array.ndim == 0:
        stored = stored_form(array)
        return PackedColumn(array.dtype, (), 0, [store.hold(stored.tobytes())], checksum(stored))
    packer = Packer(array.dtype, array.shape[1:], codec, store)
    packer.append(array)
    return packer.finish()
