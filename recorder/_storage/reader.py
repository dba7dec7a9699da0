"""Read one rank's header and summaries, and decode the chunks of a stored column."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from recorder._episodes.codecs import GZIP_FILTER, ZSTD_FILTER, codec_named
from recorder._episodes.nesting import Array
from recorder._storage.header import Header
from recorder._storage.layout import SUMMARIES, SUMMARY_DATASETS
from recorder._storage.snapshot import snapshot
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
            checksums = file[SUMMARIES].attrs["crc32"].reshape(len(lengths)).tolist()
        return cls(path.absolute(), header, table, lengths, checksums)


def read_rows(dataset: h5py.Dataset, start: int, stop: int) -> Array:
    """Rows of a dataset in their stored form, decoding only the chunks that hold them."""
    options = dataset.id.get_create_plist()
    if options.get_external_count() or dataset.is_virtual:
        raise ValueError(f"{dataset.name} points outside the file")
    if not dataset.shape:
        return np.asarray(dataset[()], dataset.dtype)
    filters = tuple(options.get_filter(i)[0] for i in range(options.get_nfilters()))
    row_shape = dataset.shape[1:]
    if filters not in _CODEC_NAMES or dataset.chunks[1:] != row_shape:
        return np.asarray(dataset[start:stop])
    # ISA-L inflates several times faster than HDF5's zlib, and zstd needs no plugin this way.
    codec = codec_named(_CODEC_NAMES[filters])
    rows = np.empty((stop - start, *row_shape), dataset.dtype)
    size = dataset.chunks[0]
    for base in range(start - start % size, stop, size) if len(rows) else ():
        skipped, data = dataset.id.read_direct_chunk((base, *(0,) * len(row_shape)))
        raw = data if skipped else codec.decompress(data, size * rows[:1].nbytes)
        chunk = np.frombuffer(raw, rows.dtype).reshape(size, *row_shape)
        low, high = max(start, base), min(stop, base + size)
        rows[low - start : high - start] = chunk[low - base : high - base]
    return rows
