"""Advisory locks, of the kind that HDF5 itself takes on a file that it opens."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from recorder._base.folder import OpenFolder

_writer_descriptors: set[int] = set()


def try_lock(fd: int, *, exclusive: bool, seconds: float = 0, strict: bool = False) -> bool:
    """Take the lock within `seconds`. A file system whose `flock` fails grants it, unless `strict`.

    NFS may report a failed write here instead, so call this only with no unsynced bytes in `fd`.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(fd, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.001)
        except OSError:
            return not strict
        else:
            return True


def unlock(fd: int) -> None:
    """Give a lock back."""
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)


def open_for_writing(folder: OpenFolder, name: str, flags: int = 0) -> int:
    """A descriptor that a forked child does not keep, and so none of its locks either."""
    fd = folder.open(name, os.O_RDWR | flags)
    _writer_descriptors.add(fd)
    return fd


def release(fd: int) -> None:
    """Close what `open_for_writing` or `claim` opened."""
    _writer_descriptors.discard(fd)
    os.close(fd)


def claim(
    folder: OpenFolder, name: str, guarded: Path, *, flags: int = 0, needs_lock: bool = False
) -> int:
    """Open or create the file `name` and lock it, as the one writer of `guarded`."""
    while True:
        fd = open_for_writing(folder, name, os.O_CREAT | flags)
        try:
            if not try_lock(fd, exclusive=True, strict=needs_lock):
                raise another_writer(guarded)
            # The last writer may have removed or replaced the file between our open and our lock.
            status = os.fstat(fd)
            if folder.identity(name) == (status.st_dev, status.st_ino):
                return fd
        except BaseException:
            release(fd)
            raise
        release(fd)


def another_writer(path: Path) -> BlockingIOError:
    """The error for a file that a second recorder has."""
    return BlockingIOError(
        f"{path} is being written by another recorder: "
        "stop that job, or use another folder or rank. In a notebook, first call close() on the "
        "earlier Recorder, or `del` the variables that hold it."
    )


def open_elsewhere(path: Path) -> BlockingIOError:
    """The error for a file that h5py, say, has open in mode "a" or "r+"."""
    return BlockingIOError(
        f'{path} is open for writing in another program: close it there, and use mode "r". '
        "If that program was killed, run `h5clear -s` on the file."
    )


def _drop_inherited_locks() -> None:
    """A forked env worker that outlived a killed trainer would otherwise block the restart."""
    while _writer_descriptors:
        os.close(_writer_descriptors.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)
