"""Summaries as numpy columns: the form in which they are stored, searched and listed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import h5py
import numpy as np

from recorder._base.arrays import Array
from recorder._base.cached import cached
from recorder._episodes.codecs import EMPTY_CHECKSUM, checksum
from recorder._episodes.summary import UNFINISHED, EpisodeSummary
from recorder._storage.file_format import (
    REASONS,
    ROOM_ENTRIES,
    SUMMARIES,
    SUMMARY_COLUMNS,
    SUMMARY_DATASETS,
)
from recorder._storage.hdf5 import append_rows

FIELDS = tuple(field.name for field in fields(EpisodeSummary) if field.compare)
"""The columns of a table or a listing."""

_FLAGS = (False, True, None)  # -1 is unknown
_BATCH = 4096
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
        "reason_bytes": [len(reason) for reason in reasons],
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
    for index, path in enumerate(SUMMARY_DATASETS):
        if len(rows[path]):
            append_rows(file.id, path, rows[path])
            checksums[index] = checksum(rows[path], int(checksums[index]))
    attribute.write(checksums)


def create_summaries(file: h5py.File) -> None:
    """Make the empty datasets of a new file."""
    for path, dtype in SUMMARY_DATASETS.items():
        row = (2,) if path == ROOM_ENTRIES else ()
        chunks = (_CHUNK_ROWS * (8 if path == REASONS else 1), *row)
        file.create_dataset(path, (0, *row), dtype, maxshape=(None, *row), chunks=chunks)
    file[SUMMARIES].attrs["adler32"] = np.full(len(SUMMARY_DATASETS), EMPTY_CHECKSUM, "<u4")


@dataclass(frozen=True)
class SummaryTable:
    """`columns` has the stored columns and `rank`; `entries` has `[room, step]` rows."""

    columns: dict[str, Array]
    entries: Array
    reasons: Array

    @classmethod
    def read(cls, file: h5py.File, rank: int) -> "SummaryTable":
        """Read one file's summaries, and raise ValueError if they are not as written."""
        data = {}
        stored = read_checksums(file)
        for path, dtype in SUMMARY_DATASETS.items():
            dataset = file[path]
            if dataset.chunks is None or dataset.id.get_storage_size() < dataset.nbytes:
                raise ValueError(f"{path} is not stored in full")
            data[path] = np.asarray(dataset[()], dtype)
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
            or any(
                (abs(columns[name].astype(int)) > 1).any() for name in ("terminated", "truncated")
            )
        ):
            raise ValueError("its summaries contradict each other")
        columns["rank"] = np.full(len(number), rank, np.int32)
        return cls(columns, data[ROOM_ENTRIES], data[REASONS])

    @classmethod
    def join(cls, tables: Sequence["SummaryTable"]) -> "SummaryTable":
        """One table after another."""
        return cls(
            {n: np.concatenate([t.columns[n] for t in tables]) for n in tables[0].columns},
            np.concatenate([table.entries for table in tables]),
            np.concatenate([table.reasons for table in tables]),
        )

    def __len__(self) -> int:
        return len(self.columns["number"])

    @cached
    def kept(self) -> Array:
        """The rows of the kept episodes."""
        return np.flatnonzero(self.columns["number"] >= 0)

    def is_kept(self, rows: Array) -> Array:
        """For each of `rows`, whether its episode is stored whole."""
        return np.asarray(self.columns["number"][rows] >= 0)

    def steps_of(self, num_envs: int) -> list[int]:
        """The rows that each of one rank's first `num_envs` envs has in finished episodes."""
        columns = self.columns
        steps = np.zeros(max(num_envs, columns["env"].max(initial=0) + 1), np.int64)
        np.maximum.at(steps, columns["env"], columns["start_step"] + columns["length"])
        return list(steps[:num_envs].tolist())

    @cached
    def entry_rows(self) -> Array:
        """For each of `entries`, the row that it belongs to."""
        return np.repeat(np.arange(len(self)), self.columns["num_rooms"])

    @cached
    def discoveries(self) -> dict[int, int]:
        """For each room, in order of discovery, the row of the episode that entered it first."""
        order = np.argsort(self.entries[:, 1], kind="stable")
        _, first = np.unique(self.entries[order, 0], return_index=True)
        found = order[np.sort(first)]
        rooms, rows = self.entries[found, 0].tolist(), self.entry_rows[found].tolist()
        return dict(zip(rooms, rows, strict=True))

    def summary(self, row: int) -> EpisodeSummary:
        """One row as an object."""
        return next(self.summaries(np.array([row])))

    def summaries(self, rows: Array | None = None) -> Iterator[EpisodeSummary]:
        """The given rows, or all, as objects; a batch at a time, so that listings stream."""
        rows = np.arange(len(self)) if rows is None else rows
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            table = self.table(batch)
            lists = zip(*(table[name].tolist() for name in FIELDS), strict=True)
            for row, values in zip(batch.tolist(), lists, strict=True):
                entries = self.entries[self._entry_offsets[row] : self._entry_offsets[row + 1]]
                named = dict(zip(FIELDS, values, strict=True))
                yield EpisodeSummary(**named, room_steps=dict(entries.tolist()))

    def table(self, rows: Array) -> dict[str, Array]:
        """`FIELDS` as arrays. One that holds a None is an object array, as pandas would make it."""
        raw = {name: column[rows] for name, column in self.columns.items()}
        table = {**raw, "rank": raw["rank"].astype(np.int64), "env": raw["env"].astype(np.int64)}
        table["id"], table["reason"] = np.full(len(rows), None), np.full(len(rows), None)
        for at in np.flatnonzero(raw["number"] >= 0).tolist():
            table["id"][at] = f"{raw['rank'][at]}:{raw['number'][at]}"
            start, stop = self._reason_offsets[rows[at] : rows[at] + 2]
            table["reason"][at] = (
                self.reasons[start:stop].tobytes().decode(errors="replace") or None
            )
        for name in ("terminated", "truncated"):
            known = raw[name].min(initial=0) >= 0
            table[name] = raw[name] == 1 if known else np.array(_FLAGS)[raw[name]]
        if not raw["has_seed"].all():
            table["seed"] = np.where(raw["has_seed"], raw["seed"].astype(object), np.array(None))
        table["rooms"] = self._room_sets(rows)
        return {name: table[name] for name in FIELDS}

    def _room_sets(self, rows: Array) -> Array:
        """Equal sets share one object: a million episodes have only a few hundred."""
        sets = np.empty(len(rows), object)
        counts = self.columns["num_rooms"][rows]
        for count in np.unique(counts).tolist():
            at = np.flatnonzero(counts == count)
            if count == 0:
                sets[at] = frozenset()
                continue
            rooms = self.entries[self._entry_offsets[rows[at], None] + np.arange(count), 0]
            keys = np.ascontiguousarray(rooms).view(f"V{8 * count}").ravel().tolist()
            made = {key: frozenset(np.frombuffer(key, "<i8").tolist()) for key in set(keys)}
            sets[at] = np.fromiter(map(made.__getitem__, keys), object, len(keys))
        return sets

    @cached
    def _entry_offsets(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.columns["num_rooms"], dtype=np.int64)])

    @cached
    def _reason_offsets(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.columns["reason_bytes"], dtype=np.int64)])


def summary_json(summary: EpisodeSummary) -> dict[str, Any]:
    """`FIELDS` as strict JSON values: a score that is NaN or infinite becomes null."""
    values = {name: getattr(summary, name) for name in FIELDS}
    score = summary.score if math.isfinite(summary.score) else None
    return {**values, "score": score, "rooms": sorted(summary.rooms)}


def ending(summary: EpisodeSummary) -> str | None:
    """How an episode ended, in a word, if that is known."""
    if summary.terminated or summary.truncated:
        return "terminated" if summary.terminated else "truncated"
    return UNFINISHED if summary.reason == UNFINISHED else None
