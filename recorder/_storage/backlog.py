"""The finished episodes of a rank that are not yet safely on the disk."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._data.packing import Judged, PackedEpisode
from recorder._data.places import Visits
from recorder._data.summary import EpisodeSummary
from recorder._storage.file_format import REASONS, ROOM_ENTRIES, SUMMARIES
from recorder._storage.header import Header
from recorder._storage.summaries.datasets import ROW, encode_stats, encode_summaries, pack_rows
from recorder._storage.summaries.table import SummaryTable
from recorder._storage.summaries.tracks import NO_TRACK, TrackUpdate, as_lines

_BATCH_SUMMARIES = 256
"""So many summaries wait as objects at most. As arrays they take a sixth of the memory."""


class Kept(NamedTuple):
    """A kept episode, with its number in the file."""

    number: int
    summary: EpisodeSummary
    episode: PackedEpisode


class Batch(NamedTuple):
    """Episodes that go into the file together."""

    size: int
    kept: list[Kept]
    rows: dict[str, Array]
    """What to append to each dataset of the summaries."""
    stats: dict[str, Array]
    tracks: dict[str, TrackUpdate]


def extended(table: SummaryTable, batch: Batch, header: Header) -> SummaryTable:
    """The table of one file, as it would be with a batch of dropped episodes appended."""
    columns = {name: batch.rows[f"{SUMMARIES}/{name}"] for name in ROW.names or ()}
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
        self._open_visits: list[Visits] = []
        self._batches: dict[int, Batch] = {}
        """By the number of summaries before each."""
        self._open: list[Judged] = []
        """The episodes that are in no batch yet."""
        self._open_rows: list[bytes] = []

    def add(self, judged: Sequence[Judged], visits: Visits) -> bytes:
        """Queue episodes, and return what `pack_rows` gives for them."""
        if len(self._open) >= _BATCH_SUMMARIES:
            self.close_batch()
        count = itertools.count(self.kept)
        numbers = [next(count) if episode else -1 for _, episode in judged]
        rows = pack_rows([summary for summary, _ in judged], numbers)
        self._open += judged
        self._open_rows.append(rows)
        self._open_visits += [visits] if visits else []
        self.total, self.kept = self.total + len(judged), next(count)
        return rows

    def close_batch(self) -> None:
        """Turn the episodes that are in no batch into one."""
        if not self._open:
            return
        summaries = [summary for summary, _ in self._open]
        whole = [(summary, episode) for summary, episode in self._open if episode]
        kept = [Kept(number, *each) for number, each in enumerate(whole, self.kept - len(whole))]
        start = self.total - len(summaries)
        rows = encode_summaries(summaries, b"".join(self._open_rows))
        stats, tracks = encode_stats(summaries, self.stats), self._track_updates(summaries, start)
        self._batches[start] = Batch(len(summaries), kept, rows, stats, tracks)
        self._open, self._open_rows, self._open_visits = [], [], []

    def batches(self, start: int) -> Iterator[Batch]:
        """The batches that follow the file's first `start` summaries."""
        while batch := self._batches.get(start):
            yield batch
            start += batch.size

    def release(self, count: int) -> None:
        """Forget the batches within the first `count` summaries, which are safe."""
        self._batches = {start: each for start, each in self._batches.items() if start >= count}

    def _track_updates(self, summaries: list[EpisodeSummary], start: int) -> dict[str, TrackUpdate]:
        """Give the new values their places. Doing that twice, after a failure, does no harm."""
        visits = defaultdict[str, Counter[Any]](Counter)
        for of_one_call in self._open_visits:
            for column, counts in of_one_call.items():
                visits[column].update(counts)
        discoverers = [(row, s.firsts) for row, s in enumerate(summaries, start) if s.firsts]
        updates = {}
        for column in dict.fromkeys([*(c for _, firsts in discoverers for c in firsts), *visits]):
            counts = visits[column]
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
