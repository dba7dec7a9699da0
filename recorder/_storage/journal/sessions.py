"""Read a rank file as of its last commit, whether its writer is alive, done or killed."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import h5py

from recorder._base.errors import FormatError
from recorder._storage.file_format import journal_path
from recorder._storage.journal import locks, records
from recorder._storage.journal.interrupts import InsideHDF5
from recorder._storage.journal.pages import PAGE, PagedFile

T = TypeVar("T")

_WAIT_SECONDS = 10.0
_MAX_SESSIONS = 32
_DAMAGE = (OSError, LookupError, ValueError, TypeError, OverflowError, RuntimeError)
"""What h5py, numpy and json raise about bytes that are not what they should be."""


class ReadSession:
    """A rank file, seen through its journal, that stays open in HDF5 for many reads.

    Between two reads it holds no lock and no file descriptor, so the writer never notices it.
    """

    def __init__(self, fd: int, path: Path) -> None:
        self._version = _version(fd)
        journal = b""
        with suppress(FileNotFoundError):
            journal = journal_path(path.resolve()).read_bytes()
        self.view = PagedFile(fd, records.decode(journal, fd, path).pages, os.fstat(fd).st_size)
        with as_damage(path, view=self.view):
            self.file = h5py.File(self.view, "r")

    def still_fits(self, fd: int) -> bool:
        """Whether `fd` is the same file, and nothing that this session has seen has changed."""
        return _version(fd) == self._version


_sessions: dict[Path, ReadSession] = {}
"""The open sessions of this process, the one used last at the end."""


def read_file(
    path: Path, read: Callable[[ReadSession], T], part: str = "", *, fresh: bool = False
) -> T:
    """Call `read` on the file's session, and return its result. Nothing is written.

    Without `fresh`, the session may be as old as the last read that had it.
    What `read` raises about the contents becomes a FormatError that names `part`.
    """
    with _shared(path) as fd, InsideHDF5():
        key = path.absolute()
        if key in _sessions and (fresh or not _sessions[key].still_fits(fd)):
            _sessions.pop(key).file.close()
        session = _sessions.pop(key, None) or ReadSession(fd, path)
        session.view.fd = fd
        try:
            with as_damage(path, part, session.view):
                result = read(session)
        except BaseException:
            session.file.close()
            raise
        _sessions[key] = session
        if len(_sessions) > _MAX_SESSIONS:
            _sessions.pop(next(iter(_sessions))).file.close()
        return result


def close_session(path: Path) -> None:
    """Free the memory that HDF5 holds for a file. A later read opens it again."""
    with InsideHDF5():
        if session := _sessions.pop(path.absolute(), None):
            session.file.close()


@atexit.register
def _close_sessions() -> None:
    """HDF5 would crash if it had to close a Python file object after Python is gone."""
    for path in list(_sessions):
        close_session(path)


@contextmanager
def as_damage(path: Path, part: str = "", view: PagedFile | None = None) -> Iterator[None]:
    """Turn what the body raises about the contents of `path` into a FormatError naming `part`."""
    try:
        yield
    except _DAMAGE as error:
        cause = " ".join(str((view and view.error) or error).strip("\"'").split())
        what = f"{part} is damaged" if part else "it is damaged or not a recorder file"
        raise FormatError(f"{path}: {what} ({cause}).") from error


@contextmanager
def _shared(path: Path) -> Iterator[int]:
    """The open file. Its lock keeps the writer from applying commits, but not from making them."""
    fd = os.open(path, os.O_RDONLY)
    try:
        if not locks.try_lock(fd, exclusive=False, seconds=_WAIT_SECONDS):
            raise BlockingIOError(f"{path} is open for writing in another program: close it there.")
        yield fd
    finally:
        locks.unlock(fd)  # a child that was forked meanwhile would keep it
        os.close(fd)


def _version(fd: int) -> object:
    status = os.fstat(fd)
    return status.st_ino, status.st_size, status.st_mtime_ns, os.pread(fd, PAGE, 0)
