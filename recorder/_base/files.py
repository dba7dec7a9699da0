"""Read and write whole, wait for the disk, and make files appear whole or not at all."""

import errno
import fcntl
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_CANNOT_SYNC = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)
_READ_BYTES = 2**16


def write_at(fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    """Write all of `data`. On a full disk, `pwrite` first writes a part and only then fails."""
    view = memoryview(data)
    while view:
        written = os.pwrite(fd, view, offset)
        view, offset = view[written:], offset + written


def read_into(fd: int, view: memoryview, offset: int) -> int:
    """Fill `view`, unless the file ends first; return how many bytes came.

    FUSE and Lustre may return fewer bytes than there are, so only an empty read is the end.
    """
    done = 0
    while done < len(view) and (count := os.preadv(fd, [view[done:]], offset + done)):
        done += count
    return done


def read_at(fd: int, size: int, offset: int) -> bytes:
    """`size` bytes, or as many as the file has from `offset` on."""
    view = memoryview(bytearray(size))
    count = read_into(fd, view, offset)
    while count < size and offset + count < size_of(fd):  # another process may have just added
        if not (more := read_into(fd, view[count:], offset + count)):
            raise OSError(errno.EIO, "A read ended before the file did")
        count += more
    return bytes(view[:count])


def read_on(fd: int, offset: int) -> bytes:
    """The bytes from `offset` on, of an advisory file. A small one takes a single call."""
    parts = [os.pread(fd, _READ_BYTES, offset)]
    while len(parts[-1]) == _READ_BYTES:
        parts.append(os.pread(fd, _READ_BYTES, offset + len(parts) * _READ_BYTES))
    return b"".join(parts)


def fingerprint(status: os.stat_result) -> tuple[int, int, int]:
    """The parts of a file's status that change when the file is written or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns


def size_of(fd: int) -> int:
    """The size of an open file. Unlike `fstat`, this does not make NFS flush it."""
    return os.lseek(fd, 0, os.SEEK_END)


def sync(fd: int) -> None:
    """Wait until an open file or folder is on the disk, if its file system offers that."""
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync leaves the bytes in the drive's cache
        with suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def sync_path(path: Path) -> None:
    """Make a file's bytes, or the names in a folder, survive power loss."""
    with suppress(PermissionError):  # a folder that we may write to, but not list
        fd = os.open(path, os.O_RDONLY)
        try:
            sync(fd)
        finally:
            os.close(fd)


def make_folder(folder: Path) -> None:
    """Make `folder` and its parents if needed, so that their names survive power loss."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for each in missing:
        sync_path(each.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it then takes the place of `path`.

    After a kill or power loss, `path` is the old one or the whole new one.
    """
    path = path.resolve()
    make_folder(path.parent)
    _remove_leftovers(path)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        with (scratch / "lock").open("wb") as lock:
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            new = scratch / "new" / path.name
            new.parent.mkdir()
            yield new
            for each in (*new.rglob("*"), new):
                sync_path(each)
            if new.is_dir() and path.is_dir():
                path.rename(scratch / "old")
            new.replace(path)
            sync_path(path.parent)
    finally:
        shutil.rmtree(scratch)


def _remove_leftovers(path: Path) -> None:
    """Remove what a killed `replacing` of this path has left. A live one holds its lock."""
    for scratch in path.parent.glob(".partial-*"):
        with suppress(OSError):
            if (scratch / "new" / path.name).exists():
                with (scratch / "lock").open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(scratch)


class LateErrorFile(io.FileIO):
    """A file for HDF5, which crashes when a write fails. The error waits until it is asked for."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        self._attempt(write_at, view, self.tell())
        self.seek(len(view), os.SEEK_CUR)
        return len(view)

    def truncate(self, size: Any = None) -> int:
        self._attempt(os.ftruncate, size)
        return int(size)

    def _attempt(self, call: Any, *arguments: Any) -> None:
        try:
            call(self.fileno(), *arguments)
        except OSError as error:  # a new one, since its traceback holds HDF5's buffers
            self._error = self._error or OSError(error.errno, error.strerror)

    def raise_error(self) -> None:
        """Raise the error of the first write that failed. Leaving the `with` block does so too."""
        if self._error:
            raise OSError(*self._error.args)

    def __exit__(self, *exception: object) -> None:
        self.close()
        self.raise_error()


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, safely even against power loss."""
    try:
        with replacing(path) as new:
            new.write_bytes(data)
    except OSError as error:
        raise with_filename(error, path) from None


def with_filename(error: OSError, path: Path) -> OSError:
    """The same error, about `path`."""
    return OSError(error.errno, error.strerror, str(path)) if error.errno else error
