"""Write and read the datasets that hold a row for each finished episode."""

from collections.abc import Mapping, Sequence
from typing import Any

import h5py
import numpy as np

from recorder._base.arrays import Array
from recorder._episodes.codecs import EMPTY_CHECKSUM, checksum
from recorder._episodes.summary import EpisodeSummary
from recorder._storage.file_format import (
    REASONS,
    ROOM_ENTRIES,
    SUMMARIES,
    SUMMARY_COLUMNS,
    SUMMARY_DATASETS,
)
from recorder._storage.hdf5 import append_columns, append_rows, create_growing, read_whole

_CHUNK_ROWS = 256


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
