"""Hold a run to `max_size`: at two thirds of it, its files are rewritten to one third."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from recorder._base.errors import InputError, parse_size
from recorder._data.packing import Judged
from recorder._data.summary import EpisodeSummary, Vital
from recorder._recording.shrinking import AFTER, Shrinker, Usage
from recorder._storage.choice import Ranking
from recorder._storage.header import SUMMARY_ONLY
from recorder._storage.journal.interrupts import is_from_handler
from recorder._storage.journal.pace import SHARE
from recorder._storage.summaries.datasets import ROW
from recorder._storage.writer import RankWriter

MIN_SIZE = 10**6
_BEFORE = 0.63
"""The share of the size at which a rewrite begins. The old files and the new must fit together."""
_LOOK_SECONDS = 2.0
_TOO_LARGE = "each took more than a third of max_size, and so no rewrite could have kept it."
_NO_ROOM = "max_size was full of files that other programs had open, or of one call's episodes."


class Loss(NamedTuple):
    """What a limit has cost, as in `Gap`."""

    what: str
    cause: str
    number: int


def parse_max_size(value: Any) -> int | None:
    """The `max_size` argument in bytes."""
    size = None if value is None else parse_size(value, "max_size")
    if size is not None and size < MIN_SIZE:
        raise InputError(f'max_size is {value!r}, which cannot hold a run: expected "1MB" or more.')
    return size


class SizeLimit:
    """Measures the run now and then, and has it rewritten in time.

    Each process may add only a part of the room that was left when it last measured, so they need
    not tell each other of their bytes.
    """

    def __init__(self, writer: RankWriter, size: int, rankings: Sequence[Ranking]) -> None:
        self._writer, self.size, self._shrinker = writer, 0, Shrinker(writer, rankings)
        self._usage, self._own = Usage(0, 1, False), 0
        """The last measurement, and the bytes that this process's files had in it."""
        self._allowance = self._due_at = 0.0
        self._is_short = False
        """Whether a measurement has called for a rewrite that `make_room` has not tried."""
        self._waiting = self._largest = 0
        """The bytes that wait for a commit, and the most that one call has added of late."""
        self._shrunk_to = 0
        """The bytes of this process's files after the last attempt to shrink the run."""
        self._scenes: set[str] = set()
        """Those that have been counted since the last rewrite."""
        self._is_closed = False
        self.resize(size)

    def resize(self, size: int) -> None:
        """Hold the run to another size from now on."""
        if size != self.size:
            self.size, self._allowance = size, 0
            self._writer.store.limit_episodes(int(AFTER * size))

    def note_commit(self) -> None:
        """What was admitted is on the disk now."""
        self._waiting = 0

    def admit(self, judged: Judged) -> list[Loss]:
        """Take out of `judged` the episodes that no rewrite makes room for. Return the cost."""
        added, losses = sum(map(bytes_of, judged.summaries)), []
        episodes = judged.episodes
        if episodes:
            sizes = {at: episode.nbytes for at, episode in episodes.items()}
            scenes = dict(episode.scene for episode in episodes.values() if episode.scene)
            added += sum(len(scenes[name]) for name in scenes.keys() - self._scenes)
            self._scenes.update(scenes)
            if self._growth() + added + sum(sizes.values()) > self._allowance:
                self._measure()
            room = self.size - self._usage.bytes - self._growth()
            for at in sorted(
                sizes, key=lambda at: not isinstance(judged.summaries[at].reason, Vital)
            ):
                is_too_large = episodes[at].is_too_large or sizes[at] > AFTER * self.size
                if is_too_large or added + sizes[at] > room:
                    judged.drop(at)
                    losses.append(Loss(SUMMARY_ONLY, _TOO_LARGE if is_too_large else _NO_ROOM, 1))
                else:
                    added += sizes[at]
        self._waiting, self._largest = self._waiting + added, max(self._largest, added)
        return losses

    def is_due(self, now: float) -> bool:
        """Whether `make_room` should be called. A large file looks for a plan even if it rests."""
        is_large = self._own > self.size / (20 * self._usage.writers)
        return (
            self._is_short
            or self._growth() >= self._allowance
            or (is_large and now >= self._due_at)
        )

    def close(self) -> None:
        """Leave no plan behind that is of no more use."""
        self._is_closed = True
        if self._usage.has_plan:
            self._shrinker.tidy()

    def make_room(self, prepare: Callable[[], None]) -> None:
        """Measure, and rewrite what must be. `prepare` is called before this process's own file."""
        try:
            self._measure()
            self._shrink(prepare)
        except Exception as error:
            if is_from_handler(error) or not self._is_closed:  # else a handler has closed the file
                raise
        finally:  # after an error too, the next attempt waits for more bytes
            self._is_short, self._own = False, self._writer.size
            self._allowance = max(self._allowance, self._waiting + self.size / 1000)

    def _shrink(self, prepare: Callable[[], None]) -> None:
        if self._usage.has_plan and self._shrinker.follow_plan(prepare):
            self._note_shrinking()
        has_grown = self._writer.size - self._shrunk_to > self.size / (20 * self._usage.writers)
        if self._room() <= 0 and (has_grown or not self._shrunk_to):
            self._shrunk_to = self._writer.size
            self._shrinker.shrink(self.size, self._has_room, prepare)
            self._note_shrinking()

    def _note_shrinking(self) -> None:
        """One large call, such as the first, must not bring all later rewrites forward."""
        self._shrunk_to, self._largest = self._writer.size, self._largest * 3 // 4
        self._scenes.clear()
        self._measure()

    def _growth(self) -> int:
        return self._writer.size + self._waiting - self._own

    def _room(self) -> float:
        """The bytes until a rewrite, after which one more call must still fit."""
        return _BEFORE * self.size - self._usage.bytes - min(self._largest, self.size / 5)

    def _has_room(self) -> bool:
        self._measure()
        return self._room() > 0

    def _measure(self) -> None:
        started = time.monotonic()
        self._due_at = started + _LOOK_SECONDS
        self._usage, self._own = self._shrinker.measure(self.size), self._writer.size
        self._due_at += (time.monotonic() - started) * self._usage.writers / SHARE
        share = self.size / self._usage.writers
        self._allowance = min(max(self._room() / self._usage.writers / 2, share / 200), share / 20)
        self._is_short = self._room() <= 0 or self._usage.has_plan
        self._writer.limit_sides(int(share / 100))


def bytes_of(summary: EpisodeSummary) -> int:
    """About how much a summary adds to a file."""
    if not (summary.stats or summary.rooms or summary.firsts):
        return ROW.itemsize
    firsts = sum(map(len, summary.firsts.values()))
    return ROW.itemsize + 8 * len(summary.stats) + 16 * len(summary.rooms) + 48 * firsts
