"""The finished episodes of a rank that are not yet safely on the disk."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._data.packing import Judged, PackedEpisode
from recorder._data.places import add_visits
from recorder._data.summary import EpisodeSummary
from recorder._storage.file_format import REASONS, ROOM_ENTRIES, SUMMARIES, WEIGHT
from recorder._storage.header import Header
from recorder._storage.summaries.datasets import ROW, encode_stats, encode_summaries, pack_rows
from recorder._storage.summaries.table import SummaryTable
from recorder._storage.summaries.tracks import NO_TRACK, TrackUpdate, as_lines

_BATCH_SUMMARIES = 256
"""So many summaries wait as objects at most. As arrays they take a sixth of the memory."""


class Batch(NamedTuple):
    """Episodes that go into the file together."""

    size: int
    kept: list[tuple[EpisodeSummary, PackedEpisode]]
    rows: dict[str, Array]
    """What to append to each dataset of the summaries."""
    stats: dict[str, Array]
    tracks: dict[str, TrackUpdate]


def extended(table: SummaryTable, batch: Batch, header: Header) -> SummaryTable:
    """The table of one file, as it would be with a batch of dropped episodes appended."""
    columns = {name: batch.rows[f"{SUMMARIES}/{name}"] for name in (*(ROW.names or ()), WEIGHT)}
    new = SummaryTable.of(header, columns, batch.rows[ROOM_ENTRIES], batch.rows[REASONS])
    tracks = {c: table.tracks.get(c, NO_TRACK).updated(each) for c, each in batch.tracks.items()}
    joined = SummaryTable.join([table, replace(new, stats=batch.stats)])
    return replace(joined, tracks=table.tracks | tracks)


class Backlog:
    """Episodes wait here until a sync, so that no failed write loses one."""

    def __init__(self, earlier: SummaryTable, stats: Sequence[str]) -> None:
        """`earlier` is what the file has already."""
        self.total, self.kept, self.stats = len(earlier), len(earlier.kept), stats
        self.numbers = {
            column: {value: number for number, value in enumerate(track.values)}
            for column, track in earlier.tracks.items()
        }
        """For each tracked column, in the order of the file, the place of each value in it."""
        self._batches: dict[int, Batch] = {}
        """By the number of summaries before each."""
        self._open_batch()

    def add(self, judged: Judged) -> bytes:
        """Queue episodes, and return what `pack_rows` gives for them."""
        if len(self._detailed) >= _BATCH_SUMMARIES:
            self.close_batch()
        rows, first = pack_rows(judged.summaries), self.total - self._start
        for at, summary in enumerate(judged.summaries, first):
            if summary.room_steps or summary.stats or summary.firsts or summary.weight > 1:
                self._detailed[at] = summary
        for at, episode in judged.episodes.items():
            self._kept[first + at] = judged.summaries[at], episode
        if judged.visits:
            add_visits(self._visits, judged.visits)
        self._rows += rows
        self.total, self.kept = self.total + len(judged.summaries), self.kept + len(judged.episodes)
        return rows

    def close_batch(self) -> None:
        """Turn the episodes that are in no batch into one."""
        if size := self.total - self._start:
            kept, detailed = list(self._kept.values()), self._detailed
            rows = encode_summaries(self._rows, detailed, (each for each, _ in kept))
            rows[f"{SUMMARIES}/number"][list(self._kept)] = range(self.kept - len(kept), self.kept)
            stats = encode_stats(size, detailed, self.stats)
            self._batches[self._start] = Batch(size, kept, rows, stats, self._track_updates())
            self._open_batch()

    def batches(self, start: int) -> Iterator[Batch]:
        """The batches that follow the file's first `start` summaries."""
        while batch := self._batches.get(start):
            yield batch
            start += batch.size

    def release(self, count: int) -> None:
        """Forget the batches within the first `count` summaries, which are safe."""
        self._batches = {start: each for start, each in self._batches.items() if start >= count}

    def _open_batch(self) -> None:
        self._start, self._rows = self.total, bytearray()
        self._kept: dict[int, tuple[EpisodeSummary, PackedEpisode]] = {}
        self._detailed: dict[int, EpisodeSummary] = {}
        """By their place in the batch, the summaries that have more than their packed row."""
        self._visits: dict[str, dict[Any, int]] = {}

    def _track_updates(self) -> dict[str, TrackUpdate]:
        """Give the new values their places. Doing that twice, after a failure, does no harm."""
        discoverers = [(self._start + at, s.firsts) for at, s in self._detailed.items() if s.firsts]
        visits, updates = self._visits, {}
        for column in dict.fromkeys([*(c for _, firsts in discoverers for c in firsts), *visits]):
            counts = visits.get(column, {})
            numbers = self.numbers.setdefault(column, {})
            new = {
                value: (row, step)
                for row, firsts in discoverers
                for value, step in firsts.get(column, {}).items()
            }
            for value in new:
                numbers.setdefault(value, len(numbers))
            updates[column] = TrackUpdate(
                as_lines(new),
                np.array(list(new.values()), "<i8").reshape(-1, 2),
                np.array([numbers[value] for value in counts], np.int64),
                np.array(list(counts.values()), np.int64),
            )
        return updates
