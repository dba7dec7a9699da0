"""Read one rank's header and summaries, and decode the chunks of a stored column."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recorder._base.arrays import Array
from recorder._episodes.codecs import GZIP_FILTER, ZSTD_FILTER, checksum, codec_named
from recorder._storage.file_format import SUMMARIES, SUMMARY_DATASETS
from recorder._storage.header import Header
from recorder._storage.journal.snapshot import snapshot
from recorder._storage.summaries import SummaryTable

_CODEC_NAMES: dict[tuple[int, ...], str] = {(GZIP_FILTER,): "gzip", (ZSTD_FILTER,): "zstd"}


@dataclass(frozen=True)
class RankFile:
    """What one rank's file held when it was read, short of the episodes' columns."""

    path: Path
    header: Header
    table: SummaryTable
    lengths: dict[str, int]
    checksums: list[int]
    """Those stored for `SUMMARY_DATASETS`."""

    @classmethod
    def read(cls, path: Path) -> "RankFile":
        """Read the file as of its last commit."""
        with snapshot(path) as file:
            header = Header.read(file, path)
            table = SummaryTable.read(file, header.rank)
            lengths = {name: len(file[name]) for name in SUMMARY_DATASETS}
            checksums = file[SUMMARIES].attrs["adler32"].reshape(len(lengths)).tolist()
        return cls(path.absolute(), header, table, lengths, checksums)


def read_attribute(owner: Any, name: str) -> Any:
    """An attribute of a low-level group that is one number or one text."""
    attribute = h5py.h5a.open(owner, name.encode())
    value = np.empty(attribute.shape, attribute.dtype)
    attribute.read(value)
    return value.item()


def read_rows(dataset: Any, start: int, stop: int | None, running: int) -> tuple[Array, int]:
    """Rows of a low-level dataset in their stored form, and the `running` checksum after them.

    Only the chunks that hold the rows are decoded.
    """
    options, shape, dtype = dataset.get_create_plist(), dataset.shape, dataset.dtype
    layout = options.get_layout()
    if options.get_external_count() or layout == h5py.h5d.VIRTUAL:
        raise ValueError("a column points outside the file")
    filters = tuple(options.get_filter(i)[0] for i in range(options.get_nfilters()))
    if filters not in _CODEC_NAMES or (chunk_shape := options.get_chunk())[1:] != shape[1:]:
        rows = np.asarray(h5py.Dataset(dataset)[slice(start, stop) if shape else ()], dtype)
        return rows, checksum(rows, running)
    # ISA-L inflates several times faster than HDF5's zlib, and zstd needs no plugin this way.
    codec = codec_named(_CODEC_NAMES[filters])
    stop, size = shape[0] if stop is None else stop, chunk_shape[0]
    rows = np.empty((stop - start, *shape[1:]), dtype)
    for base in range(start - start % size, stop, size) if len(rows) else ():
        skipped, data = dataset.read_direct_chunk((base, *(0,) * len(shape[1:])))
        raw = data if skipped else codec.decompress(data, size * rows[:1].nbytes)
        low, high = max(start, base), min(stop, base + size)
        part = np.frombuffer(raw, dtype).reshape(chunk_shape)[low - base : high - base]
        running = codec.checksum(part, data if len(part) == size and not skipped else None, running)
        rows[low - start : high - start] = part
    return rows, running
