"""Write and read the datasets that hold a row for each finished episode."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import h5py
import numpy as np

from recorder._base.arrays import Array
from recorder._data.codecs import EMPTY_CHECKSUM, checksum
from recorder._data.summary import EpisodeSummary
from recorder._storage.file_format import (
    REASONS,
    ROOM_ENTRIES,
    STATS,
    SUMMARIES,
    SUMMARY_COLUMNS,
    SUMMARY_DATASETS,
)
from recorder._storage.hdf5 import append_columns, append_rows, create_growing, read_whole

_CHUNK_ROWS = 256


_UNKNOWN_BITS = 0x7FF8_0000_554E_4B4E


UNKNOWN: float = np.array(_UNKNOWN_BITS, np.uint64).view(float).item()
"""A NaN that no computation gives. It stands where an episode lacks the stat."""


def encode_summaries(summaries: Sequence[EpisodeSummary], numbers: list[int]) -> dict[str, Array]:
    """The rows to append to each of `SUMMARY_DATASETS`. A dropped episode has number -1."""
    reasons = [s.reason.encode(errors="replace") if s.reason else b"" for s in summaries]
    columns: dict[str, Any] = {
        "number": numbers,
        "env": [s.env for s in summaries],
        "length": [s.length for s in summaries],
        "score": [s.score for s in summaries],
        "start_step": [s.start_step for s in summaries],
        "end_time": [s.end_time for s in summaries],
        "terminated": [-1 if s.terminated is None else s.terminated for s in summaries],
        "truncated": [-1 if s.truncated is None else s.truncated for s in summaries],
        "seed": [s.seed or 0 for s in summaries],
        "has_seed": [s.seed is not None for s in summaries],
        "num_rooms": [len(s.room_steps) for s in summaries],
        "reason_bytes": list(map(len, reasons)),
    }
    rows = {f"{SUMMARIES}/{n}": np.array(v, SUMMARY_COLUMNS[n]) for n, v in columns.items()}
    entries = [entry for s in summaries if s.room_steps for entry in sorted(s.room_steps.items())]
    rows[ROOM_ENTRIES] = np.array(entries, SUMMARY_DATASETS[ROOM_ENTRIES]).reshape(-1, 2)
    rows[REASONS] = np.frombuffer(b"".join(reasons), np.uint8)
    return rows


def read_checksums(file: h5py.File) -> dict[str, int]:
    """The stored checksum of each of `SUMMARY_DATASETS`."""
    return dict(zip(SUMMARY_DATASETS, file[SUMMARIES].attrs["adler32"].tolist(), strict=True))


def append_summaries(file: h5py.File, rows: Mapping[str, Array]) -> None:
    """Append what `encode_summaries` gave, and carry on the checksums."""
    group = h5py.h5g.open(file.id, SUMMARIES.encode())
    attribute = h5py.h5a.open(group, b"adler32")
    checksums = np.empty(len(SUMMARY_DATASETS), "<u4")
    attribute.read(checksums)
    append_columns(group, {name: rows[f"{SUMMARIES}/{name}"] for name in SUMMARY_COLUMNS})
    for path in (ROOM_ENTRIES, REASONS):
        if len(rows[path]):
            append_rows(file.id, path, rows[path])
    for index, path in enumerate(SUMMARY_DATASETS):
        checksums[index] = checksum(rows[path], int(checksums[index]))
    attribute.write(checksums)


def create_summaries(file: h5py.File) -> None:
    """Make the empty datasets of a new file."""
    for path, dtype in SUMMARY_DATASETS.items():
        row = (2,) if path == ROOM_ENTRIES else ()
        create_growing(file, path, dtype, row, _CHUNK_ROWS * (8 if path == REASONS else 1))
    file[SUMMARIES].attrs["adler32"] = np.full(len(SUMMARY_DATASETS), EMPTY_CHECKSUM, "<u4")


def read_summaries(file: h5py.File) -> tuple[dict[str, Array], Array, Array]:
    """The columns, room entries and reasons of a file, or ValueError if they are not as written."""
    data = {}
    stored = read_checksums(file)
    for path, dtype in SUMMARY_DATASETS.items():
        data[path] = read_whole(file[path], dtype)
        if checksum(data[path]) != stored[path]:
            raise ValueError(f"{path} does not match its checksum")
    columns = {name: data[f"{SUMMARIES}/{name}"] for name in SUMMARY_COLUMNS}
    number = columns["number"]
    if any(column.shape != (len(number),) for column in columns.values()):
        raise ValueError("its summary columns differ in length")
    kept = number[number != -1]
    if (
        not np.array_equal(kept, np.arange(len(kept)))
        or data[ROOM_ENTRIES].shape != (columns["num_rooms"].sum(), 2)
        or data[REASONS].shape != (columns["reason_bytes"].sum(),)
        or any(columns[name].min(initial=0) < 0 for name in ("env", "length", "num_rooms"))
        or any((abs(columns[name].astype(int)) > 1).any() for name in ("terminated", "truncated"))
    ):
        raise ValueError("its summaries contradict each other")
    return columns, data[ROOM_ENTRIES], data[REASONS]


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
            dataset = create_growing(file, f"{STATS}/{name}", "<f8", (), _CHUNK_ROWS)
            dataset.attrs["adler32"] = np.uint32(EMPTY_CHECKSUM)
            if num_rows:
                append_stat(file, name, np.full(num_rows, UNKNOWN))


def append_stat(file: h5py.File, name: str, values: Array) -> None:
    """Append to one stat, and carry on its checksum."""
    dataset = append_rows(file.id, f"{STATS}/{name}", values)
    attribute, running = h5py.h5a.open(dataset, b"adler32"), np.empty((), "<u4")
    attribute.read(running)
    attribute.write(np.array(checksum(values, int(running)), "<u4"))


def read_stats(file: h5py.File, names: Iterable[str], num_rows: int) -> dict[str, Array]:
    """The named stats, or ValueError if they are not as written."""
    stats = {}
    for name in names:
        dataset = file[f"{STATS}/{name}"]
        stats[name] = values = read_whole(dataset, "<f8")
        if values.shape != (num_rows,) or checksum(values) != dataset.attrs["adler32"]:
            raise ValueError(f"{STATS}/{name} does not match its checksum")
    return stats
