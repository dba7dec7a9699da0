"""Advisory locks, of the kind that HDF5 itself takes on a file that it opens."""

import errno
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_writer_locks: set[int] = set()


def try_lock(fd: int, *, exclusive: bool, seconds: float = 0) -> bool:
    """Take the lock within `seconds`. A file system without `flock` grants every one."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(fd, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.001)
            continue
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
        return True


def unlock(fd: int) -> None:
    """Give a lock back."""
    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)


def claim(path: Path, guarded: Path) -> int:
    """Open or create `path` and lock it, as the one writer of `guarded`."""
    while True:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        if not try_lock(fd, exclusive=True):
            os.close(fd)
            raise BlockingIOError(
                f"{guarded} is being written by another recorder: "
                "stop that job, or use another folder or rank."
            )
        # The last writer may have removed or replaced the file between our open and our lock.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(fd), path.stat()):
                _writer_locks.add(fd)
                return fd
        os.close(fd)


def release(fd: int) -> None:
    """Close what `claim` opened."""
    _writer_locks.discard(fd)
    os.close(fd)


def _drop_inherited_locks() -> None:
    """A forked env worker that outlived a killed trainer would otherwise block the restart."""
    while _writer_locks:
        os.close(_writer_locks.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)
