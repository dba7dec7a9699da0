"""Read a rank file as of its last commit, whether its writer is alive, done or killed."""

import atexit
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import h5py

from recorder._base.errors import FormatError
from recorder._base.files import read_at, size_of, with_filename
from recorder._storage.file_format import journal_path
from recorder._storage.hdf5 import limit_cache
from recorder._storage.journal import locks
from recorder._storage.journal.interrupts import InsideHDF5
from recorder._storage.journal.pages import PAGE, PagedFile
from recorder._storage.journal.pending import Pending
from recorder._storage.journal.records import SEAL_BYTES
from recorder._storage.journal.stamps import FileStart

T = TypeVar("T")

_WAIT_SECONDS = 10.0
_LANDMARK_BYTES = 64
_DAMAGE = (OSError, LookupError, ValueError, TypeError, AttributeError, OverflowError, RuntimeError)
"""What h5py, numpy and json raise about bytes that are not what they should be."""


class _Replaced(BlockingIOError):
    """A rewrite has replaced the open file, so the journal beside it is the new file's."""


class ReadSession:
    """A rank file, seen through its journal, that stays open in HDF5 for many reads.

    Between two reads it holds no lock and no file descriptor, so the writer never notices it.
    """

    def __init__(self, fd: int, path: Path) -> None:
        self._version = _version(fd)
        self._journal_path = journal_path(path.resolve())
        journal = read_journal(self._journal_path)
        pending = Pending.of(journal, fd)
        if (status := os.fstat(fd)).st_nlink == 0 and not os.path.samestat(status, path.stat()):
            raise _Replaced
        pending.refuse_damage(path)
        self.leftover = pending.leftover
        # The checksum of the last record tells later whether the journal still has it.
        stop = pending.records[-1].stop if pending.records else 0
        self._landmark_at = max(stop - _LANDMARK_BYTES - SEAL_BYTES, 0)
        self._landmark = journal[self._landmark_at : max(stop - SEAL_BYTES, 0)]
        self.view = PagedFile(fd, pending.pages(), size_of(fd))
        try:
            with as_damage(path):
                self.file = h5py.File(self.view, "r")
        except FormatError:
            self.view.raise_error()
            raise
        limit_cache(self.file)

    def still_fits(self, fd: int) -> bool:
        """Whether `fd` is the same file, and nothing that this session has seen has changed."""
        version = _version(fd)
        if version == self._version:
            return True
        has_only_grown = version[:2] == self._version[:2] and version.size > self._version.size
        if not (has_only_grown and self._landmark):
            return False
        found = read_journal(self._journal_path, self._landmark_at, len(self._landmark))
        return found == self._landmark


_sessions: dict[Path, ReadSession] = {}
"""The open sessions of this process, the one used last at the end."""
_most_sessions = 32


def read_file(
    path: Path,
    read: Callable[[ReadSession], T],
    part: str = "",
    *,
    fresh: bool = False,
    wait_seconds: float | None = None,
) -> T:
    """Call `read` on the file's session, and return its result. Nothing is written.

    Without `fresh`, the session may be as old as the last read that had it.
    What `read` raises about the contents becomes a FormatError that names `part`.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        with shared(path, wait_seconds) as fd:
            token = FileStart.read(fd).token
            try:
                return _read_in_session(path, fd, read, part, fresh)
            except _Replaced:
                pass
            except FormatError:
                start = FileStart.read(fd)
                if start.is_open_for_writing:
                    raise locks.open_elsewhere(path) from None
                # Where locks fail, the writer may have applied a commit in the middle of our read.
                has_changed = start.token != token
                if fresh and not has_changed:
                    raise
                if has_changed and time.monotonic() > deadline:
                    raise BlockingIOError(
                        f"{path} keeps changing, on a file system without locks: try again."
                    ) from None
        fresh = True


def _read_in_session(
    path: Path, fd: int, read: Callable[[ReadSession], T], part: str, fresh: bool
) -> T:
    key = path.absolute()
    with InsideHDF5():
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
        if len(_sessions) > _most_sessions:
            _sessions.pop(next(iter(_sessions))).file.close()
        return result


def read_journal(path: Path, offset: int = 0, size: int | None = None) -> bytes:
    """Some or all bytes of a journal; none if there is no such file."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return b""
    try:
        return read_at(fd, size_of(fd) if size is None else size, offset)
    finally:
        os.close(fd)


def close_session(path: Path) -> None:
    """Free the memory that HDF5 holds for a file. A later read opens it again."""
    with InsideHDF5():
        if session := _sessions.pop(path.absolute(), None):
            session.file.close()


@atexit.register
def _close_sessions() -> None:
    """HDF5 would crash if it had to close a Python file object after Python is gone."""
    global _most_sessions
    _most_sessions = 0  # for reads in the exit handlers that follow
    for path in list(_sessions):
        close_session(path)


@contextmanager
def as_damage(path: Path, part: str = "", view: PagedFile | None = None) -> Iterator[None]:
    """Turn what the body raises about the contents of `path` into a FormatError naming `part`.

    An error that waits in `view` comes first, even if the body noticed nothing.
    """
    try:
        yield
    except _DAMAGE as error:
        cause = " ".join(str(error).strip("\"'").split())
        what = f"{part} is damaged" if part else "it is damaged or not a recorder file"
        raise FormatError(f"{path}: {what} ({cause}).") from error
    finally:
        if view:
            view.raise_error()


@contextmanager
def open_view(view: PagedFile, path: Path) -> Iterator[h5py.File]:
    """A file that stays open in HDF5 for a long task, which holds back signals piece by piece."""
    with InsideHDF5(), as_damage(path, view=view):
        file = h5py.File(view, "r")
        limit_cache(file)
    try:
        yield file
    finally:
        with InsideHDF5():
            file.close()
        view.raise_error()


@contextmanager
def shared(path: Path, wait_seconds: float | None = None) -> Iterator[int]:
    """The open file. Its lock keeps the writer from applying commits, but not from making them."""
    fd = os.open(path, os.O_RDONLY)
    try:
        seconds = _WAIT_SECONDS if wait_seconds is None else wait_seconds
        if not locks.try_lock(fd, exclusive=False, seconds=seconds):
            raise locks.open_elsewhere(path)
        yield fd
    except OSError as error:
        raise error if error.filename else with_filename(error, path) from None
    finally:
        locks.unlock(fd)  # a child that was forked meanwhile would keep it
        os.close(fd)


class _Version(NamedTuple):
    inode: int
    stamp: bytes
    size: int
    modified: int


def _version(fd: int) -> _Version:
    status = os.fstat(fd)
    return _Version(status.st_ino, read_at(fd, PAGE, 0), status.st_size, status.st_mtime_ns)
