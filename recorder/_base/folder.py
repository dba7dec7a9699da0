"""A folder that is held open, so that moving it is no event for those who write into it."""

import os
from contextlib import suppress
from pathlib import Path

from recorder._base.files import read_at, size_of, sync

_ONLY_TO_SEARCH = getattr(os, "O_PATH", os.O_RDONLY)  # needs no right to list the folder

Identity = tuple[int, int]
"""A file's device and inode."""


class OpenFolder:
    """Reaches files by their names within one folder, wherever that has been moved."""

    def __init__(self, path: Path) -> None:
        self.path = path
        """Where the folder was when it was opened."""
        self.fd = os.open(path, _ONLY_TO_SEARCH | os.O_DIRECTORY)

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        """A descriptor of one of its files."""
        return os.open(name, flags, 0o666, dir_fd=self.fd)

    def read(self, name: str) -> bytes:
        """The bytes of a file; none if there is no such file."""
        try:
            fd = self.open(name)
        except FileNotFoundError:
            return b""
        try:
            return read_at(fd, size_of(fd), 0)
        finally:
            os.close(fd)

    def identity(self, name: str) -> Identity | None:
        """What tells the file of this name from any other, or None if there is none."""
        try:
            status = os.stat(name, dir_fd=self.fd)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status.st_dev, status.st_ino

    def sizes(self, below: str = ".") -> dict[str, int]:
        """The bytes of each file in this folder or in one `below` it, by name."""
        sizes = {}
        with suppress(FileNotFoundError, NotADirectoryError):
            fd = self.open(below)
            try:
                for name in os.listdir(fd):
                    with suppress(FileNotFoundError):
                        sizes[name] = os.stat(name, dir_fd=fd).st_size
            finally:
                os.close(fd)
        return sizes

    def is_at(self, path: Path) -> bool:
        """Whether `path` names this folder, which was then neither moved nor deleted."""
        return self.identity(".") == self.identity(str(path.absolute()))

    def locate(self) -> Path:
        """The folder's path now, for code that takes only paths. Only Linux tells of a move."""
        return self.path if self.is_at(self.path) else Path(os.readlink(f"/proc/self/fd/{self.fd}"))

    def rename(self, old: str, new: str) -> None:
        """Put one file in the place of another, at one instant."""
        os.replace(old, new, src_dir_fd=self.fd, dst_dir_fd=self.fd)

    def remove(self, name: str) -> None:
        """Remove a file, if it is there."""
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.fd)

    def sync(self) -> None:
        """Make the folder's names survive power loss."""
        with suppress(PermissionError):  # a folder that we may write to, but not list
            fd = self.open(".")
            try:
                sync(fd)
            finally:
                os.close(fd)

    def close(self) -> None:
        """Let go of the folder. Any later call fails, and reaches no other folder."""
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)
