"""Write and read one column: a chunked HDF5 dataset whose chunks we compress ourselves.

ISA-L inflates several times faster than HDF5's zlib, and zstd needs no plugin this way.
"""

import functools
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5p, h5s, h5t, h5z

from recorder._base.arrays import Array
from recorder._data.codecs import checks_itself, checksum, codec_named, stored_dtype, text_form
from recorder._data.packing import PackedColumn
from recorder._data.schema import ColumnType
from recorder._storage.hdf5 import hdf5_type, memory_types, scalar_space

_LOADED_EARLY = np.char, np.ma, np.random
"""numpy would import these in the middle of a read. See `_load_codec`."""

_FILTER_IDS = {"gzip": 1, "zstd": 32015}
_CODEC_NAMES: dict[tuple[int, ...], str] = {(n,): name for name, n in _FILTER_IDS.items()}


@functools.cache
def _link_options() -> Any:
    options = h5p.create(h5p.LINK_CREATE)
    options.set_create_intermediate_group(True)
    options.set_char_encoding(h5t.CSET_UTF8)
    return options


def write_column(group: Any, path: str, column: PackedColumn) -> None:
    """Store the chunks as they are, in a dataset that can grow along its first axis."""
    kind, name = hdf5_type(column.dtype), path.encode()
    options = h5p.create(h5p.DATASET_CREATE)
    options.set_obj_track_times(False)
    if not column.shape:
        dataset = h5d.create(group, name, kind, scalar_space(), dcpl=options, lcpl=_link_options())
        value = np.frombuffer(column.chunks[0].load(), stored_dtype(column.dtype))
        dataset.write(h5s.ALL, h5s.ALL, value, mtype=kind)
        return
    row_shape = column.shape[1:]
    options.set_chunk((column.chunk_rows, *row_shape))
    if column.codec:
        # An optional filter need not be installed, and HDF5 never runs it on ready chunks.
        options.set_filter(_FILTER_IDS[column.codec], h5z.FLAG_OPTIONAL, (1,))
    space = h5s.create_simple(column.shape, (h5s.UNLIMITED, *row_shape))
    dataset = h5d.create(group, name, kind, space, dcpl=options, lcpl=_link_options())
    corner = (0,) * len(row_shape)
    for index, chunk in enumerate(column.chunks):
        dataset.write_direct_chunk((index * column.chunk_rows, *corner), chunk.load())


def column_type(group: Any, path: str) -> ColumnType:
    """What one row of a stored column looks like when it is read."""
    dataset = h5d.open(group, path.encode())
    return ColumnType(_given_dtype(memory_types(dataset)[0]), dataset.shape[1:])


@dataclass(frozen=True)
class FetchedRows:
    """Rows of a column that are off the disk, but may still be compressed.

    Decoding them needs no HDF5, so it holds up neither other threads nor Ctrl-C.
    """

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """That of the whole column."""
    codec: str | None
    start: int
    stop: int
    chunk_rows: int
    data: list[tuple[int, bytes]] | Array
    """Each chunk, after a flag that HDF5 sets if it is not compressed. Or the rows themselves."""

    @property
    def lacks_checksums(self) -> bool:
        """Whether these chunks are compressed, but only the whole column's checksum checks them."""
        if not isinstance(self.data, list):
            return False
        return any(is_raw or not checks_itself(self.codec, chunk) for is_raw, chunk in self.data)

    def decode(self, running: int, room: Array | None = None) -> tuple[Array, int]:
        """The rows as they were recorded, and the `running` checksum after them.

        They may be put at the start of `room`, if that suits them, which saves a copy.
        """
        if isinstance(self.data, list):
            rows, running = self._decompress(self.data, running, room)
        else:
            rows, running = self.data, checksum(self.data, running)
        is_text = self.dtype.kind == "S" and _given_dtype(self.dtype).kind == "U"
        return text_form(rows) if is_text else rows, running

    def _decompress(
        self, chunks: list[tuple[int, bytes]], running: int, room: Array | None
    ) -> tuple[Array, int]:
        codec, size, row_shape = codec_named(self.codec), self.chunk_rows, self.shape[1:]
        shape = (self.stop - self.start, *row_shape)
        rows = None if room is None else room[: shape[0]]
        if rows is None or (rows.dtype, rows.shape) != (self.dtype, shape):
            rows = np.empty(shape, self.dtype)
        base = self.start - self.start % size
        for is_raw, chunk in chunks:
            raw = chunk if is_raw else codec.decompress(chunk, size * rows[:1].nbytes)
            low, high = max(self.start, base), min(self.stop, base + size)
            whole = np.frombuffer(raw, self.dtype).reshape(size, *row_shape)
            part = whole[low - base : high - base]
            fills_chunk = len(part) == size and not is_raw
            running = codec.checksum(part, chunk if fills_chunk else None, running)
            rows[low - self.start : high - self.start] = part
            base += size
        return rows, running


def fetch_rows(group: Any, path: str, start: int = 0, stop: int | None = None) -> FetchedRows:
    """Take the chunks that hold these rows off the disk. A scalar comes whole."""
    dataset = h5d.open(group, path.encode())
    options, shape, dtype = dataset.get_create_plist(), dataset.shape, memory_types(dataset)[0]
    if options.get_external_count() or options.get_layout() == h5d.VIRTUAL:
        raise ValueError("a column points outside the file")
    length = shape[0] if shape else 0
    stop = length if stop is None else min(stop, length)
    filters = tuple(options.get_filter(i)[0] for i in range(options.get_nfilters()))
    codec = _CODEC_NAMES.get(filters)
    chunk_shape: Any = options.get_chunk() if codec else ()
    if codec is None or chunk_shape[1:] != shape[1:]:
        rows = h5py.Dataset(dataset)[slice(start, stop) if shape else ()]
        return FetchedRows(dtype, shape, None, start, stop, 0, np.asarray(rows, dtype))
    size, corner = chunk_shape[0], (0,) * len(shape[1:])
    bases = range(start - start % size, stop, size) if start < stop else ()
    chunks = [dataset.read_direct_chunk((base, *corner)) for base in bases]
    _load_codec(codec)
    return FetchedRows(dtype, shape, codec, start, stop, size, chunks)


@functools.cache
def _load_codec(name: str) -> None:
    """Import a codec now, while forks wait. A child forked in mid-import would hang on it."""
    codec_named(name)


def _given_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    text = h5py.check_string_dtype(stored)
    return np.dtype(f"U{text.length // 4}") if text and text.encoding == "utf-8" else stored
