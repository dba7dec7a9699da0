"""The finished episodes of a rank that are not yet safely on the disk."""

from collections.abc import Iterator, Mapping, Sequence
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
from recorder._storage.summaries.tracks import NO_TRACK, Track, TrackUpdate, as_lines

_BATCH_SUMMARIES = 256
"""So many summaries wait as objects at most. As arrays they take a sixth of the memory."""


class Batch(NamedTuple):
    """Episodes that go into the file together."""

    size: int
    kept: list[tuple[EpisodeSummary, PackedEpisode | None]]
    """An episode that could not be written is None, and its number goes unused."""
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

    def __init__(
        self, total: int, kept: int, tracks: Mapping[str, Track], stats: Sequence[str]
    ) -> None:
        """The file has `total` summaries and these `tracks`. Its next episode is number `kept`."""
        self.total, self.kept, self.stats = total, kept, stats
        self.numbers = {
            column: {value: number for number, value in enumerate(track.values)}
            for column, track in tracks.items()
        }
        """For each tracked column, in the order of the file, a place of each value in it."""
        self._places = {column: len(track.rows) for column, track in tracks.items()}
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
            updates = self._track_updates()
            self._batches[self._start] = Batch(size, list(kept), rows, stats, updates)
            for column, update in updates.items():
                self._places[column] = self._places.get(column, 0) + len(update.firsts)
            self._open_batch()

    def batches(self, start: int) -> Iterator[Batch]:
        """The batches that follow the file's first `start` summaries."""
        while batch := self._batches.get(start):
            yield batch
            start += batch.size

    def give_up(self, batch: Batch, at: int) -> None:
        """Leave only the summary of one of a batch's kept episodes."""
        numbers, sizes = (batch.rows[f"{SUMMARIES}/{name}"] for name in ("number", "reason_bytes"))
        row = np.flatnonzero(numbers >= 0)[sum(bool(episode) for _, episode in batch.kept[:at])]
        start = int(sizes[:row].sum())
        batch.rows[REASONS] = np.delete(batch.rows[REASONS], slice(start, start + sizes[row]))
        numbers[row], sizes[row], batch.kept[at] = -1, 0, (batch.kept[at][0], None)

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
            new = [
                (value, row, step)
                for row, firsts in discoverers
                for value, step in firsts.get(column, {}).items()
            ]
            for place, (value, _, _) in enumerate(new, self._places.get(column, 0)):
                numbers.setdefault(value, place)
            updates[column] = TrackUpdate(
                as_lines(value for value, _, _ in new),
                np.array([first[1:] for first in new], "<i8").reshape(-1, 2),
                np.array([numbers[value] for value in counts], np.int64),
                np.array(list(counts.values()), np.int64),
            )
        return updates
