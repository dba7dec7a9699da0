"""Summaries as numpy columns: the form in which they are searched and listed."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import h5py
import numpy as np

from recorder._base.arrays import Array, joined
from recorder._base.cached import cached
from recorder._data.summary import (
    CRASHED,
    FIELDS,
    UNFINISHED,
    EpisodeSummary,
    by_episode,
    make_summaries,
)
from recorder._storage.file_format import WEIGHT
from recorder._storage.header import Header
from recorder._storage.summaries.counting import outer_time_limits, with_zeros
from recorder._storage.summaries.datasets import (
    FLAGS,
    is_unknown,
    join_stats,
    read_stats,
    read_summaries,
)
from recorder._storage.summaries.tracks import Track, read_tracks

JOB_STEP = "job_step"

_BATCH = 4096


@dataclass(frozen=True)
class SummaryTable:
    """A row for each finished episode of one rank, or of several."""

    columns: dict[str, Array]
    """The stored columns, `rank`, and `job_envs`: how many envs the episode's job had."""
    entries: Array
    """The `[room, step]` rows of all episodes, one after another."""
    reasons: Array
    stats: dict[str, Array]
    tracks: dict[str, Track]
    has_steps: bool = True
    """False for an import. Its `job_steps` give an order, but are not the job's."""
    shares_filter: bool = False
    """Whether `wrap` has recorded any of the rows, with one filter for all ranks."""

    @classmethod
    def read(cls, file: h5py.File, header: Header) -> Self:
        """Read one file's summaries, and raise ValueError if they are not as written."""
        table = cls.of(header, *read_summaries(file))
        size = len(table)
        return replace(
            table, stats=read_stats(file, header.stats, size), tracks=read_tracks(file, size)
        )

    @classmethod
    def of(cls, header: Header, columns: dict[str, Array], entries: Array, reasons: Array) -> Self:
        """Some rows of the file that has this header, without stats and tracks."""
        ranks = np.full(len(columns["number"]), header.rank, np.int32)
        job_envs = header.job_envs or header.implied_envs * max(header.num_ranks, 1)
        has_steps = "imported_from" not in header.metadata
        table = cls(
            {**columns, "rank": ranks}, entries, reasons, {}, {}, has_steps, bool(header.clock)
        )
        return table.in_job_of(job_envs)

    @classmethod
    def join(cls, tables: Sequence["SummaryTable"]) -> Self:
        """One table after another."""
        offsets = list(itertools.accumulate(map(len, tables), initial=0))
        tracks: dict[str, list[tuple[int, Track]]] = {}
        for offset, table in zip(offsets, tables, strict=False):
            for column, track in table.tracks.items():
                tracks.setdefault(column, []).append((offset, track))
        return cls(
            joined([table.columns for table in tables]),
            np.concatenate([table.entries for table in tables]),
            np.concatenate([table.reasons for table in tables]),
            join_stats([(len(table), table.stats) for table in tables]),
            {column: Track.join(parts) for column, parts in tracks.items()},
            all(table.has_steps for table in tables),
            any(table.shares_filter for table in tables),
        )

    def in_job_of(self, envs: int) -> Self:
        """This table, as a part of a job that has so many envs."""
        job_envs = np.broadcast_to(np.int64(envs), len(self))
        return replace(self, columns={**self.columns, "job_envs": job_envs})

    def times(self, ranks: int) -> Self:
        """This table of one rank's own steps, as a part of a job that has so many ranks."""
        steps = {name: self.columns[name] for name in ("job_start", JOB_STEP)}
        scaled = {name: np.where(own < 0, own, own * ranks) for name, own in steps.items()}
        return replace(self, columns=self.columns | scaled)

    def __len__(self) -> int:
        return len(self.columns["number"])

    @cached
    def kept(self) -> Array:
        """The rows of the kept episodes."""
        return np.flatnonzero(self.columns["number"] >= 0)

    @cached
    def kept_numbers(self) -> Array:
        """The number of each kept episode in its rank. They rise, with gaps after a rewrite."""
        return self.columns["number"].take(self.kept)

    @property
    def weights(self) -> Array:
        """For each row, how many episodes it stands for. Means, counts and curves go by these."""
        return self.columns[WEIGHT]

    @cached
    def is_sample(self) -> bool:
        """Whether any row stands for several episodes."""
        return bool(self.weights.max(initial=1) > 1)

    def kept_for(self, *texts: str) -> Array:
        """The rows of the kept episodes whose reason has any of these texts."""
        reasons, offsets = self.reasons.tobytes(), self._reason_offsets
        pattern = re.compile(b"|".join(re.escape(text.encode()) for text in texts))
        found = np.array([match.start() for match in pattern.finditer(reasons)], np.int64)
        return np.array(sorted(set((offsets.searchsorted(found, "right") - 1).tolist())), np.int64)

    def is_kept(self, rows: Array) -> Array:
        """For each of `rows`, whether its episode is stored whole."""
        return np.asarray(self.columns["number"][rows] >= 0)

    def scores(self, stat: str | None = None) -> Array:
        """The score of each row, or a stat in its place, with the zeros that go without saying."""
        return self.columns["score"] if stat is None else with_zeros(stat, self.stats[stat])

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

    def summary(self, row: int) -> EpisodeSummary:
        """One row as an object."""
        return next(self.summaries(np.array([row])))

    def summaries(self, rows: Array | None = None) -> Iterator[EpisodeSummary]:
        """The given rows, or all, as objects; a batch at a time, so that listings stream."""
        rows = np.arange(len(self)) if rows is None else rows
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            yield from make_summaries(len(batch), **self._fields(batch))

    def as_judged(self) -> Iterator[EpisodeSummary]:
        """The summaries as a keep rule saw them, which leaves out the unfinished episodes."""
        for start in range(0, len(self), _BATCH):
            fields = self._fields(np.arange(start, min(start + _BATCH, len(self))))
            ends = zip(fields.pop("reason"), fields["terminated"], fields["truncated"], strict=True)
            was_judged = [end != (UNFINISHED, False, False) for end in ends]
            del fields["id"]
            yield from itertools.compress(make_summaries(len(was_judged), **fields), was_judged)

    def table(self, rows: Array) -> dict[str, Array]:
        """`FIELDS`, the job's step and the stats as arrays.

        An episode that is not `whole` has NaN for its score and its stats, so that no mean counts
        it. An array that holds a None is an object array, as pandas would make it.
        """
        facts, whole = {**self._facts(rows), "rooms": self._room_sets(rows)}, self.whole[rows]
        facts["score"] = np.where(whole, facts["score"], np.nan)
        later = {
            JOB_STEP: self._known_steps(rows),
            "cut_short": _flags(np.where(whole, self.columns["cut_short"][rows].clip(max=0), 1)),
            WEIGHT: self.weights[rows],
        }
        stats = {n: _known(np.where(whole, self.scores(n)[rows], np.nan)) for n in self.stats}
        return {name: facts[name] for name in FIELDS} | later | stats

    @cached
    def job_steps(self) -> Array:
        """For each row, the stored step of the job, or else its env's times the envs of its job."""
        columns = self.columns
        implied = (columns["start_step"] + columns["length"]) * columns["job_envs"]
        return np.where(columns[JOB_STEP] < 0, implied, columns[JOB_STEP])

    @cached
    def whole(self) -> Array:
        """For each row, whether means and best scores count it.

        What a reset, a close or an error has cut short is left out, unless it has the length at
        which a time limit above `wrap` ends episodes.
        """
        columns = self.columns
        is_piece = np.asarray(columns["cut_short"] == 1)
        older = self.kept_for(UNFINISHED)  # from before `cut_short` was stored
        older = older[columns["cut_short"][older] < 0]
        is_piece[older] = (columns["terminated"][older] == 0) & (columns["truncated"][older] == 0)
        if self.shares_filter:
            was_reset = is_piece & (columns["truncated"] == 1)
            was_reset[self.kept_for(CRASHED)] = False
            for limit in outer_time_limits(columns, was_reset).tolist():
                is_piece &= columns["length"] != limit
        return ~is_piece

    def job_steps_at(self, rows: Array, steps: Array) -> Array:
        """The step of the job at which each of these episodes stood at a step of its env.

        With a stored clock, the job is taken to have gone at an even pace during the episode.
        """
        first, last, start, length, envs = (
            self.columns[name][rows]
            for name in ("job_start", JOB_STEP, "start_step", "length", "job_envs")
        )
        passed = np.rint((last - first) / np.maximum(length, 1) * (steps - start)).astype(np.int64)
        return np.where(last < 0, steps * envs, first + passed)

    def _known_steps(self, rows: Array) -> Array:
        return self.job_steps[rows] if self.has_steps else np.full(len(rows), None)

    def _fields(self, rows: Array) -> dict[str, Any]:
        """The arguments of `make_summaries`."""
        stats = {name: _known(column[rows]).tolist() for name, column in self.stats.items()}
        starts = self.columns["job_start"][rows]
        return {
            **{name: column.tolist() for name, column in self._facts(rows).items()},
            JOB_STEP: self._known_steps(rows).tolist(),
            "job_start": np.where(starts < 0, np.array(None), starts).tolist(),
            "cut_short": _flags(self.columns["cut_short"][rows]).tolist(),
            WEIGHT: self.weights[rows].tolist(),
            "room_steps": self._room_steps(rows),
            "stats": by_episode(stats),
            "firsts": self._firsts(rows),
        }

    def _facts(self, rows: Array) -> dict[str, Array]:
        """`FIELDS` but for the rooms."""
        raw = {name: column[rows] for name, column in self.columns.items()}
        table = {**raw, "rank": raw["rank"].astype(np.int64), "env": raw["env"].astype(np.int64)}
        table["id"], table["reason"] = np.full(len(rows), None), np.full(len(rows), None)
        for at in np.flatnonzero(raw["number"] >= 0).tolist():
            table["id"][at] = f"{raw['rank'][at]}:{raw['number'][at]}"
            start, stop = self._reason_offsets[rows[at] : rows[at] + 2]
            reason = self.reasons[start:stop].tobytes().decode(errors="replace")
            table["reason"][at] = reason or None
        for name in ("terminated", "truncated"):
            table[name] = _flags(raw[name])
        if not raw["has_seed"].all():
            table["seed"] = np.where(raw["has_seed"], raw["seed"].astype(object), np.array(None))
        return {name: table[name] for name in FIELDS if name != "rooms"}

    def _room_steps(self, rows: Array) -> list[dict[int, int]] | None:
        counts = self.columns["num_rooms"][rows]
        if not counts.any():
            return None
        earlier = np.cumsum(counts) - counts
        places = np.repeat(self._entry_offsets[rows] - earlier, counts) + np.arange(counts.sum())
        pairs = zip(*self.entries[places].T.tolist(), strict=True)
        return [dict(itertools.islice(pairs, count)) for count in counts.tolist()]

    def _firsts(self, rows: Array) -> list[dict[str, dict[Any, int]]] | None:
        if not self.tracks:
            return None
        firsts: list[dict[str, dict[Any, int]]] = [{} for _ in rows]
        for column, track in self.tracks.items():
            starts, stops = track.rows.searchsorted(rows), track.rows.searchsorted(rows, "right")
            for at in np.flatnonzero(starts < stops).tolist():
                own = slice(starts[at], stops[at])
                steps = track.steps[own].tolist()
                firsts[at][column] = dict(zip(track.values[own], steps, strict=True))
        return firsts

    def _room_sets(self, rows: Array) -> Array:
        """Equal sets share one object: a million episodes have only a few hundred."""
        sets = np.empty(len(rows), object)
        counts = self.columns["num_rooms"][rows]
        for count in set(counts.tolist()):  # np.unique imports, which a fork must not cut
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


def _known(values: Array) -> Array:
    """Stats as floats, or as objects if any is unknown."""
    unknown = is_unknown(values)
    return np.where(unknown, np.array(None), values) if unknown.any() else values


def _flags(stored: Array) -> Array:
    """Stored flags as booleans, or as objects if any is unknown."""
    return np.asarray(stored == 1 if stored.min(initial=0) >= 0 else np.array(FLAGS)[stored])


def summary_json(summary: EpisodeSummary) -> dict[str, Any]:
    """`FIELDS` as JSON values."""
    return {name: getattr(summary, name) for name in FIELDS} | {"rooms": sorted(summary.rooms)}


def ending(summary: EpisodeSummary) -> str | None:
    """How an episode ended, in a word, if that is known."""
    if summary.terminated or summary.truncated:
        return "terminated" if summary.terminated else "truncated"
    return UNFINISHED if summary.cut_short or summary.reason == UNFINISHED else None
