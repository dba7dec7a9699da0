"""The stats of a file: for each, one float for every summary."""

from collections.abc import Iterable, Mapping, Sequence

import h5py
import numpy as np

from recorder._base.arrays import Array
from recorder._episodes.codecs import EMPTY_CHECKSUM, checksum
from recorder._episodes.summary import EpisodeSummary
from recorder._storage import hdf5
from recorder._storage.file_format import STATS

_UNKNOWN_BITS = 0x7FF8_0000_554E_4B4E
UNKNOWN: float = np.array(_UNKNOWN_BITS, np.uint64).view(float).item()
"""A NaN that no computation gives. It stands where an episode lacks the stat."""

_CHUNK_ROWS = 256


def is_unknown(values: Array) -> Array:
    """Where a column of stats has `UNKNOWN`."""
    return np.asarray(values.view(np.uint64) == _UNKNOWN_BITS)


def encode_stats(summaries: Sequence[EpisodeSummary], names: Iterable[str]) -> dict[str, Array]:
    """A column for each of the named stats."""
    return {
        name: np.array([s.stats.get(name, UNKNOWN) for s in summaries], "<f8") for name in names
    }


def join_stats(parts: Sequence[tuple[int, Mapping[str, Array]]]) -> dict[str, Array]:
    """Columns of stats, one part after another. Each part comes after its number of rows."""
    names = dict.fromkeys(name for _, stats in parts for name in stats)
    return {
        name: np.concatenate(
            [stats[name] if name in stats else np.full(size, UNKNOWN) for size, stats in parts]
        )
        for name in names
    }


def create_stats(file: h5py.File, names: Iterable[str], num_rows: int) -> None:
    """Make the datasets that the file lacks. Its `num_rows` earlier episodes read as unknown."""
    for name in names:
        if f"{STATS}/{name}" not in file:
            dataset = hdf5.create_growing(file, f"{STATS}/{name}", "<f8", (), _CHUNK_ROWS)
            dataset.attrs["adler32"] = np.uint32(EMPTY_CHECKSUM)
            if num_rows:
                append_stat(file, name, np.full(num_rows, UNKNOWN))


def append_stat(file: h5py.File, name: str, values: Array) -> None:
    """Append to one stat, and carry on its checksum."""
    dataset = hdf5.append_rows(file.id, f"{STATS}/{name}", values)
    attribute, running = h5py.h5a.open(dataset, b"adler32"), np.empty((), "<u4")
    attribute.read(running)
    attribute.write(np.array(checksum(values, int(running)), "<u4"))


def read_stats(file: h5py.File, names: Iterable[str], num_rows: int) -> dict[str, Array]:
    """The named stats, or ValueError if they are not as written."""
    stats = {}
    for name in names:
        dataset = file[f"{STATS}/{name}"]
        stats[name] = values = hdf5.read_whole(dataset, "<f8")
        if values.shape != (num_rows,) or checksum(values) != dataset.attrs["adler32"]:
            raise ValueError(f"{STATS}/{name} does not match its checksum")
    return stats
