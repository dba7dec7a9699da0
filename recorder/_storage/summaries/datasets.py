"""Write and read the datasets that hold a row for each finished episode."""

import itertools
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import h5py
import numpy as np

from recorder._base.arrays import Array
from recorder._data.codecs import EMPTY_CHECKSUM, checksum
from recorder._data.summary import EpisodeSummary, new_summary
from recorder._storage.file_format import (
    OPTIONAL_COLUMNS,
    REASONS,
    ROOM_ENTRIES,
    STATS,
    SUMMARIES,
    SUMMARY_COLUMNS,
    SUMMARY_DATASETS,
    WEIGHT,
)
from recorder._storage.hdf5 import (
    append_columns,
    append_rows,
    create_growing,
    read_attribute,
    read_whole,
)

_CHUNK_ROWS = 256

ROW = np.dtype(list((SUMMARY_COLUMNS | OPTIONAL_COLUMNS).items()))
"""The fixed part of one summary."""
_ROW = struct.Struct("<qiqdqdbbQBiiqqb")
FLAGS = (False, True, None)
"""What a stored 0, 1 and -1 stand for."""
_STORED = {False: 0, True: 1, None: -1}

_DEFAULTS = {name: np.array(-1, dtype) for name, dtype in OPTIONAL_COLUMNS.items()}
_DEFAULTS[WEIGHT] = np.array(1, "<i8")
"""For each column that a file may lack, what all its rows then have."""

_UNKNOWN_BITS = 0x7FF8_0000_554E_4B4E


UNKNOWN: float = np.array(_UNKNOWN_BITS, np.uint64).view(float).item()
"""A NaN that no computation gives. It stands where an episode lacks the stat."""


def pack_rows(summaries: Sequence[EpisodeSummary]) -> bytes:
    """A `ROW` for each summary, with the number of a dropped episode."""
    rows = [
        _ROW.pack(
            -1,
            s.env,
            s.length,
            s.score,
            s.start_step,
            s.end_time,
            _STORED[s.terminated],
            _STORED[s.truncated],
            s.seed or 0,
            s.seed is not None,
            len(s.room_steps),
            len(s.reason.encode(errors="replace")) if s.reason else 0,
            -1 if s.job_start is None else s.job_step,
            -1 if s.job_start is None else s.job_start,
            _STORED[s.cut_short],
        )
        for s in summaries
    ]
    return b"".join(rows)


def unpack_rows(packed: bytes, rank: int, more: list[dict[str, Any]]) -> list[EpisodeSummary]:
    """The summaries of `pack_rows` as dropped ones. `more` may have their other fields."""
    summaries = []
    for row, fields in itertools.zip_longest(_ROW.iter_unpack(packed), more):
        _, env, length, score, start_step, end_time, terminated, truncated, seed, has_seed = row[
            :10
        ]
        job_step, job_start, cut_short = row[12:]
        summary = new_summary(
            rank=rank,
            env=env,
            length=length,
            score=score,
            rooms=frozenset(fields["room_steps"] if fields else ()),
            start_step=start_step,
            end_time=end_time,
            terminated=FLAGS[terminated],
            truncated=FLAGS[truncated],
            seed=seed if has_seed else None,
            job_step=None if job_step < 0 else job_step,
            job_start=None if job_start < 0 else job_start,
            cut_short=FLAGS[cut_short],
            **(fields or {}),
        )
        summaries.append(summary)
    return summaries


def encode_summaries(
    packed: bytearray, detailed: Mapping[int, EpisodeSummary], kept: Iterable[EpisodeSummary]
) -> dict[str, Array]:
    """The rows to append to each dataset, from what `pack_rows` gave and what that leaves out."""
    fixed = np.frombuffer(packed, ROW)
    rows = {f"{SUMMARIES}/{name}": fixed[name].copy() for name in ROW.names or ()}
    rows[f"{SUMMARIES}/{WEIGHT}"] = weights = np.ones(len(fixed), "<i8")
    weights[list(detailed)] = [s.weight for s in detailed.values()]
    entries = [entry for s in detailed.values() for entry in sorted(s.room_steps.items())]
    rows[ROOM_ENTRIES] = np.array(entries, SUMMARY_DATASETS[ROOM_ENTRIES]).reshape(-1, 2)
    reasons = "".join(s.reason or "" for s in kept)
    rows[REASONS] = np.frombuffer(reasons.encode(errors="replace"), np.uint8)
    return rows


def append_summaries(file: h5py.File, rows: Mapping[str, Array], num_rows: int) -> None:
    """Append what `encode_summaries` gave to the file's `num_rows`, and carry on the checksums."""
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
    for name, default in _DEFAULTS.items():
        path = f"{SUMMARIES}/{name}"
        if not group.links.exists(name.encode()):
            if (rows[path] == default).all():
                continue
            _create_checked(file, path, default, num_rows, _CHUNK_ROWS, {})
        append_checked(file, path, rows[path])


def create_summaries(
    file: h5py.File,
    num_rows: int = 0,
    *,
    is_compact: bool = False,
    like: Mapping[str, Array] | None = None,
) -> None:
    """Make the empty datasets of a new file, which is to get `num_rows` of columns `like` so."""
    chunk, options = _layout(num_rows, is_compact)
    for path, dtype in SUMMARY_DATASETS.items():
        row = (2,) if path == ROOM_ENTRIES else ()
        create_growing(file, path, dtype, row, chunk * (8 if path == REASONS else 1), **options)
    file[SUMMARIES].attrs["adler32"] = np.full(len(SUMMARY_DATASETS), EMPTY_CHECKSUM, "<u4")
    for name, default in _DEFAULTS.items():
        if like and (like[name] != default).any():
            _create_checked(file, f"{SUMMARIES}/{name}", default, 0, chunk, options)


def _layout(num_rows: int, is_compact: bool) -> tuple[int, dict[str, Any]]:
    """The rows of a chunk for so many summaries, and h5py's options for their datasets."""
    if is_compact:
        return 2048, {"compression": "gzip", "shuffle": True}
    return min(max(num_rows // 64, _CHUNK_ROWS), 2**14), {}


def read_last_summaries(
    file: h5py.File, first: int, stats: Iterable[str]
) -> tuple[dict[str, Array], Array, Array, dict[str, Array]]:
    """`read_summaries` and `read_stats` from row `first` on. No checksum covers only those."""
    group = file[SUMMARIES]
    if len(group["number"]) == first:  # as after a close; opening each dataset would take long
        columns = {name: np.zeros(0, dtype) for name, dtype in SUMMARY_COLUMNS.items()}
        columns |= {name: np.full(0, default) for name, default in _DEFAULTS.items()}
        no_stats = dict.fromkeys(stats, np.zeros(0))
        return columns, np.zeros((0, 2), np.int64), np.zeros(0, np.uint8), no_stats
    columns = {name: group[name][first:] for name in SUMMARY_COLUMNS}
    size = len(columns["number"])
    for name, default in _DEFAULTS.items():
        columns[name] = group[name][first:] if name in group else np.full(size, default)
    values = {name: file[STATS][name][first:] for name in stats}
    sizes = {len(each) for each in (*columns.values(), *values.values())}
    if sizes != {len(group["number"]) - first}:
        raise ValueError("its summary columns differ in length")
    entries, reasons = (
        file[path][len(file[path]) - int(columns[name].sum()) :]
        for path, name in ((ROOM_ENTRIES, "num_rooms"), (REASONS, "reason_bytes"))
    )
    return columns, entries, reasons, values


def read_summaries(file: h5py.File) -> tuple[dict[str, Array], Array, Array]:
    """The columns, room entries and reasons of a file, or ValueError if they are not as written."""
    data, group = {}, h5py.h5g.open(file.id, SUMMARIES.encode())
    checksums = read_attribute(group, "adler32").tolist()
    for (path, dtype), stored in zip(SUMMARY_DATASETS.items(), checksums, strict=True):
        data[path] = read_whole(file.id, path, dtype)
        if checksum(data[path]) != stored:
            raise ValueError(f"{path} does not match its checksum")
    columns = {name: data[f"{SUMMARIES}/{name}"] for name in SUMMARY_COLUMNS}
    number = columns["number"]
    if any(column.shape != (len(number),) for column in columns.values()):
        raise ValueError("its summary columns differ in length")
    for name, default in _DEFAULTS.items():
        columns[name] = np.broadcast_to(default, len(number))
        if group.links.exists(name.encode()):
            path = f"{SUMMARIES}/{name}"
            columns[name] = _read_checked(file, path, default.dtype.str, len(number))
    kept = number[number != -1]
    if (
        (np.diff(kept, prepend=-1) < 1).any()
        or columns[WEIGHT].min(initial=1) < 1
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


def encode_stats(
    size: int, summaries: Mapping[int, EpisodeSummary], names: Iterable[str]
) -> dict[str, Array]:
    """A column of `size` rows for each of the named stats. `summaries` has some rows by index."""
    columns = {name: np.full(size, UNKNOWN, "<f8") for name in names}
    for name, column in columns.items():
        column[list(summaries)] = [s.stats.get(name, UNKNOWN) for s in summaries.values()]
    return columns


def join_stats(parts: Sequence[tuple[int, Mapping[str, Array]]]) -> dict[str, Array]:
    """Columns of stats, one part after another. Each part comes after its number of rows."""
    names = dict.fromkeys(name for _, stats in parts for name in stats)
    return {
        name: np.concatenate(
            [stats[name] if name in stats else np.full(size, UNKNOWN) for size, stats in parts]
        )
        for name in names
    }


def create_stats(
    file: h5py.File,
    names: Iterable[str],
    num_rows: int,
    to_come: int = 0,
    *,
    is_compact: bool = False,
) -> None:
    """Make the datasets that the file lacks. Its `num_rows` earlier episodes read as unknown."""
    for name in names:
        if (path := f"{STATS}/{name}") not in file:
            _create_checked(file, path, np.array(UNKNOWN), num_rows, *_layout(to_come, is_compact))


def read_stats(file: h5py.File, names: Iterable[str], num_rows: int) -> dict[str, Array]:
    """The named stats, or ValueError if they are not as written."""
    return {name: _read_checked(file, f"{STATS}/{name}", "<f8", num_rows) for name in names}


def append_checked(file: h5py.File, path: str, values: Array) -> None:
    """Append to a stat or an optional column, and carry on the checksum that it has of its own."""
    dataset = append_rows(file.id, path, values)
    attribute, running = h5py.h5a.open(dataset, b"adler32"), np.empty((), "<u4")
    attribute.read(running)
    attribute.write(np.array(checksum(values, int(running)), "<u4"))


def _create_checked(
    file: h5py.File, path: str, fill: Array, num_rows: int, chunk: int, options: dict[str, Any]
) -> None:
    """The `num_rows` earlier rows are left to the dataset's fill value, and so take no room."""
    dataset = create_growing(file, path, fill.dtype.str, (), chunk, fillvalue=fill, **options)
    dataset.resize((num_rows,))
    dataset.attrs["adler32"] = np.uint32(checksum(np.full(num_rows, fill)))


def _read_checked(file: h5py.File, path: str, dtype: str, num_rows: int) -> Array:
    values = read_whole(file.id, path, dtype, num_rows)
    stored = read_attribute(h5py.h5d.open(file.id, path.encode()), "adler32")
    if values.shape != (num_rows,) or checksum(values) != stored:
        raise ValueError(f"{path} does not match its checksum")
    return values
