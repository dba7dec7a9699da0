"""Share out `max_size`, so that it lasts for a run of unknown length."""

import math
from typing import Any, NamedTuple

from recorder._base.errors import InputError, parse_size
from recorder._base.folder import OpenFolder
from recorder._data.packing import Judged
from recorder._data.summary import EpisodeSummary, KeepRule, Vital
from recorder._recording.rules import Best, NonFinite
from recorder._storage.file_format import EVALUATION
from recorder._storage.header import NOT_RECORDED, SUMMARY_ONLY, TRAINING_CLOCK, Header
from recorder._storage.summaries.datasets import ROW

MIN_SIZE = 10**6
_ORDINARY, _VITAL = 0.85, 0.95
"""The shares of the room that ordinary episodes may fill, and that vital ones may."""
_PACE = math.log2(4 / 3)
"""Using room at this rate, for each e-fold of the steps, takes a quarter in each doubling."""
_COMMIT_BYTES = 2**17
"""About what one commit writes into its journal."""
_THINNED = "over half of max_size was used, so ordinary episodes were thinned."
_RESERVE_GONE = "max_size had no room for them, though they were first visits, best or non-finite."
_FULL = "max_size ({:,} bytes) was used up, so recording stopped. Launch again with a larger one."
_SWOLLEN = "max_size was filled by a journal, which grew while another program held its file open."


def parse_max_size(value: Any) -> int | None:
    """The `max_size` argument in bytes."""
    size = None if value is None else parse_size(value, "max_size")
    if size is not None and size < MIN_SIZE:
        raise InputError(f'max_size is {value!r}, which cannot hold a run: expected "1MB" or more.')
    return size


class Loss(NamedTuple):
    """What a limit has cost, as in `Gap`."""

    what: str
    cause: str
    number: int


class SizeLimit:
    """Decides which judged episodes there is room for.

    Every process of a run measures the same folder, so they need not agree on anything.
    """

    def __init__(self, folder: OpenFolder, header: Header, size: int, is_first: KeepRule) -> None:
        self._folder, self.size, self._is_first = folder, size, is_first
        self._other = ".." if header.clock == TRAINING_CLOCK else EVALUATION
        self.side_bytes = size // 100
        """How large this process may let its journal and its log grow."""
        self._used = self._room = self._waiting = self._swelling = 0
        """`_swelling` is the bytes of the journals that a reader has made outgrow their share."""
        self._credit = 0.0
        """The bytes of ordinary episodes that the steps so far have earned."""
        self._deposit = header.rank * 0.618 % 1
        """The part of an episode that must be earned first. Ranks differ, so they take turns."""
        self._is_measured = False
        self._full_at = -math.inf
        """The room that was used up. Only more room ends the stop, or it would come in bursts."""
        self._best, self._broken, self._rooms = Best(10), NonFinite(), set[int]()

    def resize(self, size: int) -> None:
        """Hold the run to another size from now on."""
        self.size = size

    def is_vital(self, summary: EpisodeSummary) -> bool:
        """Count an episode of the run, and say whether it comes before the ordinary ones."""
        has_new_room = not self._rooms.issuperset(summary.rooms)
        self._rooms.update(summary.rooms)
        answers = self._best(summary), self._broken(summary), self._is_first(summary), has_new_room
        return any(answers) or isinstance(summary.reason, Vital)

    def note_commit(self) -> None:
        """What was admitted is on the disk now."""
        self._waiting, self._is_measured = 0, False

    def admit(self, judged: Judged, job_step: int) -> list[Loss]:
        """Take out of `judged` what there is no room for, and return what that costs."""
        if judged.episodes or not self._is_measured:
            self._measure()
        summary_bytes = sum(map(bytes_of, judged.summaries))
        excess = self._used + self._waiting + summary_bytes - self._room
        if excess > self._swelling:
            self._full_at = self._room
        if (is_full := self._room <= self._full_at) or excess > 0:
            cause = _FULL.format(self.size) if is_full else _SWOLLEN
            return [Loss(NOT_RECORDED, cause, judged.clear())]
        self._waiting += summary_bytes
        if 2 * (used := self._used + self._waiting) > self.size:
            steps = sum(summary.length for summary in judged.summaries)
            share = steps / max(job_step, steps)
            self._credit += max(_ORDINARY * self._room - used, 0) * _PACE * share
        losses = []
        for at, summary in enumerate(judged.summaries):
            is_vital = self.is_vital(summary)
            if at in judged.episodes and not self._fits(judged.episodes[at].nbytes, is_vital):
                judged.drop(at)
                losses.append(Loss(SUMMARY_ONLY, _RESERVE_GONE if is_vital else _THINNED, 1))
        return losses

    def _fits(self, size: int, is_vital: bool) -> bool:
        used = self._used + self._waiting
        fits = used + size <= (_VITAL if is_vital else _ORDINARY) * self._room
        if fits and not is_vital and 2 * used > self.size:
            fits = self._credit > self._deposit * size
            self._credit -= size * fits
        self._waiting += size * fits
        return fits

    def _measure(self) -> None:
        files = [*self._folder.sizes().items(), *self._folder.sizes(self._other).items()]
        used = sum(size for name, size in files if name.startswith("episodes_"))
        journals = [size for name, size in files if name.endswith(".journal")]
        self.side_bytes = self.size // (100 * max(len(journals), 1))
        share = _COMMIT_BYTES + 2 * self.side_bytes
        self._room = self.size - len(journals) * share
        self._swelling = sum(size for size in journals if size > share)
        self._used, self._is_measured = used, True


def bytes_of(summary: EpisodeSummary) -> int:
    """About how much a summary adds to a file."""
    firsts = sum(map(len, summary.firsts.values()))
    return ROW.itemsize + 8 * len(summary.stats) + 16 * len(summary.rooms) + 48 * firsts
