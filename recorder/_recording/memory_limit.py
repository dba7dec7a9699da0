"""Bound the memory of the episodes that wait while the disk fails."""

from recorder._data.packing import Judged
from recorder._recording.size_limit import Loss, bytes_of
from recorder._storage.header import NOT_RECORDED, SUMMARY_ONLY

WAITING_BYTES = 256 * 2**20
"""So much of the kept episodes waits while commits fail. Summaries get a quarter more."""
_BATCH_BYTES = 3000
"""The memory of a batch beside its rows. Each failed commit makes one."""


class MemoryLimit:
    """Counts what has been queued since commits began to fail."""

    def __init__(self) -> None:
        self._failure, self._bytes, self._episodes = "", 0, 0
        self.refused = 0
        """How many episodes have left no summary since then."""

    @property
    def unstored(self) -> int:
        """How many episodes have finished since a commit last worked, if one has failed since."""
        return self._episodes if self._failure else 0

    def note_failure(self, cause: str) -> None:
        """A commit has failed for this cause."""
        self._failure = cause

    def note_success(self) -> bool:
        """Nothing waits any more. True if commits had been failing."""
        failure, self._failure, self._bytes, self._episodes, self.refused = (
            self._failure,
            "",
            0,
            0,
            0,
        )
        return bool(failure)

    def admit(self, judged: Judged) -> list[Loss]:
        """Take out of `judged` what cannot wait for the disk, and return what that costs."""
        self._episodes += len(judged.summaries)
        if not (self._failure or judged.episodes):
            return []
        cause = self._failure or "The disk had no room for their rows while they ran."
        if self._bytes > 1.25 * WAITING_BYTES:
            self.refused += len(judged.summaries)
            return [Loss(NOT_RECORDED, cause, judged.clear())]
        losses = []
        if self._failure:
            self._bytes += _BATCH_BYTES + sum(map(bytes_of, judged.summaries))
        for at, episode in list(judged.episodes.items()):
            if episode.is_lost or self._bytes > WAITING_BYTES:
                judged.drop(at)
                losses.append(Loss(SUMMARY_ONLY, cause, 1))
            elif self._failure:
                self._bytes += episode.nbytes
        return losses
