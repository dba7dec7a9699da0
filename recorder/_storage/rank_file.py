"""One rank's file as of one commit: its header and its summaries."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import h5py

from recorder._storage.file_format import journal_path, log_path
from recorder._storage.header import Header
from recorder._storage.journal.claim import Claim
from recorder._storage.journal.file import JournalledFile
from recorder._storage.journal.pending import Leftover
from recorder._storage.journal.sessions import ReadSession, read_file
from recorder._storage.summaries.table import SummaryTable


@dataclass(frozen=True)
class RankFile:
    """What one rank's file held when it was read, short of the episodes' columns."""

    path: Path
    header: Header
    table: SummaryTable
    leftover: Leftover = Leftover.NOTHING
    """What its journal holds beyond the commits that count."""

    @classmethod
    def read(cls, path: Path) -> "RankFile":
        """Read the file as of its last commit."""

        def read(session: ReadSession) -> RankFile:
            return cls.of(session.file, path, session.leftover)

        return read_file(path, read, fresh=True)

    @classmethod
    def of(cls, file: h5py.File, path: Path, leftover: Leftover = Leftover.NOTHING) -> "RankFile":
        """Read a file that is open already."""
        header = Header.read(file, path)
        return cls(path.absolute(), header, SummaryTable.read(file, header), leftover)


def read_header(path: Path) -> Header:
    """The header of a rank file, without its summaries."""
    return read_file(path, lambda session: Header.read(session.file, path), fresh=True)


def change_stamp(path: Path) -> tuple[tuple[int, int, int], ...]:
    """A value that changes when a rank file, its journal or its log does."""
    stamps, path = [], path.resolve()
    for each in (path, journal_path(path), log_path(path)):
        with suppress(OSError):
            status = each.stat()
            stamps.append((status.st_ino, status.st_size, status.st_mtime_ns))
    return tuple(stamps)


def recover(path: Path) -> bool:
    """Apply and remove the journal of one rank file. False if it has none."""
    path = path.resolve()
    if not journal_path(path).exists():
        return False
    claim = Claim(path, create=None, resume=True)
    if not JournalledFile(claim, lambda file: Header.read(file, path)).close():
        raise BlockingIOError(f"{path} is open in a reader: close it there, and try again.")
    return True
