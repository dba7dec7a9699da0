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
        self._failure, self._bytes = "", 0

    def note_failure(self, cause: str) -> None:
        """A commit has failed for this cause."""
        self._failure = cause

    def note_success(self) -> None:
        """Nothing waits."""
        self._failure, self._bytes = "", 0

    def admit(self, judged: Judged) -> list[Loss]:
        """Take out of `judged` what cannot wait for the disk, and return what that costs."""
        if not (self._failure or judged.episodes):
            return []
        cause = self._failure or "The disk had no room for their rows while they ran."
        if self._bytes > 1.25 * WAITING_BYTES:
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
