"""Follow what the other processes of a run write: their finished episodes and their steps."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recorder._base.errors import FormatError
from recorder._base.files import fingerprint
from recorder._data.summary import EpisodeSummary
from recorder._storage.file_format import files_in, log_path
from recorder._storage.header import Header
from recorder._storage.journal import locks
from recorder._storage.journal.pace import SHARE
from recorder._storage.journal.sessions import close_session
from recorder._storage.rank_file import RankFile
from recorder._storage.summaries.datasets import ROW
from recorder._storage.summaries.log import HEAD_BYTES, read_records

_MAX_PAUSE_SECONDS = 0.5


@dataclass
class _Peer:
    """How far one file has been read."""

    header: Header | None = None
    rows: int = 0
    stamp: object = None
    """The state of the file when it was last read whole, unless a log has been read since."""
    log_head: bytes = b""
    log_offset: int = 0


class Peers:
    """The files of a run, other than our own. Nothing here waits for their writers, or raises."""

    def __init__(
        self, folder: Path, own_rank: int | None, hear: Callable[[EpisodeSummary], None] | None
    ) -> None:
        """`hear` gets each episode of the others at most once."""
        self.folder, self._own_rank, self._hear = folder, own_rank, hear
        self.steps: dict[int, int] = {}
        """By rank, the steps that the envs of a file had taken when we last looked."""
        self.latest = 0
        """The largest `job_step` of an episode that was heard."""
        self._peers: dict[int, _Peer] = {}
        self._due_at = self._last_cost = self._hearing = 0.0

    @property
    def max_size(self) -> int:
        """That of the lowest rank, which a new launch resumes first. 0 while it is unknown."""
        header = self._peers[min(self._peers)].header if self._peers else None
        return header.max_size if header else 0

    def look(self, wait_seconds: float = 0) -> list[RankFile]:
        """Read what is new, and return the files that were read whole.

        A caller that does not wait for a writer gets nothing while looking has had its share of
        the time.
        """
        files: list[RankFile] = []
        if (started := time.monotonic()) < self._due_at and not wait_seconds:
            return files
        self._hearing = 0.0
        for rank, path in files_in(self.folder).items():
            if rank != self._own_rank:
                peer = self._peers.get(rank) or self._peers.setdefault(rank, _Peer())
                with suppress(OSError, FormatError):
                    if not (peer.header and self._read_log(path, peer, peer.header)):
                        files += self._read_file(path, peer, wait_seconds)
        cost = time.monotonic() - started - self._hearing
        pause = min(cost, self._last_cost) / SHARE  # one slow look may be the scheduler's doing
        self._due_at, self._last_cost = time.monotonic() + min(pause, _MAX_PAUSE_SECONDS), cost
        return files

    def _read_log(self, path: Path, peer: _Peer, header: Header) -> bool:
        """Read on in a log. False if there is none, or it is not of the file that we know."""
        try:
            with open(log_path(path), "rb", buffering=0) as log:
                if (head := log.read(HEAD_BYTES)) != peer.log_head:
                    peer.log_head, peer.log_offset = head, 0
                start = log.seek(peer.log_offset)
                data = log.readall()
        except FileNotFoundError:
            return False
        started = time.monotonic()
        for record, stop in read_records(data, header):
            peer.log_offset, peer.stamp = start + stop, None
            self.steps[header.rank] = max(self.steps[header.rank], record.steps)
            first_row = max(record.first_row, ~record.first_row)
            if self._hear and first_row >= peer.rows:
                peer.rows = first_row + len(record.rows) // ROW.itemsize
                for summary in record.episodes(header.rank).summaries:
                    self.latest = max(self.latest, summary.job_step or 0)
                    self._hear(summary)
        self._hearing += time.monotonic() - started
        return peer.log_offset > 0

    def _read_file(self, path: Path, peer: _Peer, wait_seconds: float) -> list[RankFile]:
        """Read a file whole, if it has changed and nobody keeps readers out."""
        with open(path, "rb", buffering=0) as held:
            stamp = fingerprint(os.fstat(held.fileno()))
            if stamp == peer.stamp:
                return []
            if not locks.try_lock(held.fileno(), exclusive=False, seconds=wait_seconds):
                return []
            peer.stamp = stamp
            try:
                file = RankFile.read(path)
            finally:
                locks.unlock(held.fileno())
        close_session(path)
        header, table = file.header, file.table
        if peer.header and peer.header.start_time != header.start_time:
            peer.rows = 0
        first_row, peer.rows, peer.header = peer.rows, len(table), header
        self.steps[header.rank] = header.steps
        self.latest = max(self.latest, int(table.columns["job_step"].max(initial=0)))
        if self._hear:
            for summary in table.as_judged(first_row):
                self._hear(summary)
        return [file]
