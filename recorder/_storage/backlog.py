"""The finished episodes of a rank that are not yet safely on the disk."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from recorder._base.arrays import Array
from recorder._base.undo import Undo
from recorder._episodes.packing import Judged, PackedEpisode
from recorder._episodes.summary import EpisodeSummary
from recorder._storage.summaries import encode_summaries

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


class Backlog:
    """Episodes wait here until a sync, so that no failed write loses one."""

    def __init__(self, total: int, kept: int) -> None:
        """The file has `total` summaries already, and `kept` whole episodes."""
        self.total, self.kept = total, kept
        self._batches: dict[int, Batch] = {}
        """By the number of summaries before each."""
        self._open: list[Judged] = []
        """The episodes that are in no batch yet."""

    def add(self, judged: Sequence[Judged], num_kept: int, undo: Undo) -> None:
        """Queue episodes, `num_kept` of which have data."""
        if len(self._open) >= _BATCH_SUMMARIES:
            self.close_batch()
        undo.remember_attributes(self)
        undo.on_failure(self._open.__delitem__, slice(len(self._open), None))
        self._open += judged
        self.total += len(judged)
        self.kept += num_kept

    def close_batch(self) -> None:
        """Turn the episodes that are in no batch into one."""
        if not self._open:
            return
        summaries = [summary for summary, _ in self._open]
        whole = [(row, episode) for row, (_, episode) in enumerate(self._open) if episode]
        numbers, kept = [-1] * len(summaries), []
        for number, (row, episode) in enumerate(whole, self.kept - len(whole)):
            numbers[row] = number
            kept.append(Kept(number, summaries[row], episode))
        start = self.total - len(summaries)
        self._batches[start] = Batch(len(summaries), kept, encode_summaries(summaries, numbers))
        self._open = []

    def batches(self, start: int) -> Iterator[Batch]:
        """The batches that follow the file's first `start` summaries."""
        while batch := self._batches.get(start):
            yield batch
            start += batch.size

    def release(self, count: int) -> None:
        """Forget the batches within the first `count` summaries, which are safe."""
        self._batches = {start: each for start, each in self._batches.items() if start >= count}
