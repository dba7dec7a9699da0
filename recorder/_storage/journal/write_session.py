"""Keep HDF5 open from one commit to the next, which saves a third of a small commit's time.

A flush leaves the file as a close would: on a Python file object, HDF5 never marks it as open.
A process keeps only the session of its last commit, so that memory does not grow with its files.
"""

import atexit
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar, TypeVar

import h5py

from recorder._storage.file_format import LIBVER
from recorder._storage.journal.interrupts import InsideHDF5
from recorder._storage.journal.pages import PagedFile

T = TypeVar("T")


class WriteSession:
    """A rank file that is open for writing in HDF5. Between commits, it cannot reach the disk."""

    most_commits: ClassVar[int] = 50
    """A flush visits all that HDF5 has cached, so a session ends after so many."""
    _waiting: ClassVar[dict[bytes, "WriteSession"]] = {}
    """The session of this process's last commit, by the token of that."""

    def __init__(self) -> None:
        self.view, self._commits = PagedFile(-1, {}, 0), 0
        self._file: h5py.File | None = None

    @classmethod
    def after(cls, token: bytes) -> "WriteSession":
        """The session that has made this commit, or else a new one."""
        with InsideHDF5():
            return cls._waiting.pop(token, None) or cls()

    @classmethod
    def end_waiting(cls) -> None:
        """End the session that waits, if there is one."""
        with InsideHDF5():
            while cls._waiting:
                cls._waiting.popitem()[1].end()

    def __enter__(self) -> "WriteSession":
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        if error_type:
            self.end()

    def write(self, change: Callable[[h5py.File], T]) -> T:
        """Call `change` on the file, and have HDF5 write all of that into `view`."""
        try:
            with InsideHDF5():
                # With no chunk cache, appending a summary touches only its own bytes.
                self._file = self._file or h5py.File(self.view, "r+", libver=LIBVER, rdcc_nbytes=0)
                result = change(self._file)
                self._file.flush()
        except Exception:
            self.view.raise_error()
            raise
        self.view.finish()
        return result

    def wait(self, token: bytes) -> None:
        """Stay open for the commit that follows the one with this token."""
        self._commits += 1
        self.view.show(-1, {}, self.view.size)
        with InsideHDF5():
            self.end_waiting()
            self._waiting[token] = self
            if self._commits >= self.most_commits:
                self.end_waiting()

    def end(self) -> None:
        """Close HDF5, and discard what it writes then."""
        self.view.fd = -1
        with InsideHDF5(), suppress(Exception):
            if self._file:
                self._file.close()
        self._file, self.view.error = None, None


@atexit.register
def _end_sessions() -> None:
    """HDF5 would crash if it had to close a Python file object after Python is gone."""
    WriteSession.most_commits = 0  # for commits in the exit handlers that follow
    WriteSession.end_waiting()
