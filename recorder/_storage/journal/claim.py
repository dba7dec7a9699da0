"""A writer's hold on a rank file and its journal, and the checks that they are still its own."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from recorder._base.errors import logger
from recorder._base.files import read_at, size_of, sync, sync_path, write_at, write_atomically
from recorder._storage.file_format import journal_path
from recorder._storage.journal import locks
from recorder._storage.journal.pages import PAGE, ForeignWrite
from recorder._storage.journal.stamps import FileStart, new_stamp


class Claim:
    """The open descriptors of one rank file and of its journal.

    The lock on the journal keeps a second writer out. All I/O goes through these two descriptors,
    since SMB refuses any other on a locked file.
    """

    def __init__(
        self, path: Path, create: Callable[[], bytes] | None, *, resume: bool, if_free: bool = False
    ) -> None:
        """If there is no such file, `create` gives its bytes, with an empty user block.

        With `if_free`, a journal counts as a live writer's unless a lock that works says otherwise
        and we are to `resume`. Making a file is atomic over all hosts, also where locks are not.
        """
        self.path, self._journal_path = path, journal_path(path)
        had_journal = self._journal_path.exists()
        if if_free and not (resume and had_journal):
            self.journal = locks.claim(self._journal_path, path, flags=os.O_EXCL)
        else:
            self.journal = locks.claim(self._journal_path, path, needs_lock=if_free)
        self.fd = -1
        self._is_shared = False
        try:
            if create and not (resume and path.exists()):
                self._create(create())
            self.fd = locks.open_for_writing(path)
            if not had_journal:
                self._refuse_writer_without_journal()
            sync_path(path.parent)
        except BaseException:
            self.release()
            raise

    def check(self) -> FileStart:
        """Raise unless both files are still at their names, and no other program has them.

        From now until `unlock`, HDF5 refuses to open the file for writing. It would cut off the
        bytes of the commits that are not yet applied.
        """
        if not locks.is_at(self.fd, self.path):
            raise self._gone()
        if not locks.is_at(self.journal, self._journal_path):
            self._restore_journal()
        self._is_shared = self._is_shared or locks.try_lock(self.fd, exclusive=False)
        if not self._is_shared or (start := FileStart.read(self.fd)).is_open_for_writing:
            raise locks.open_elsewhere(self.path)
        return start

    def follow(self) -> bool:
        """Take the new path of a moved folder, which Linux tells. False if the file is gone."""
        with suppress(OSError):
            path = Path(os.readlink(f"/proc/self/fd/{self.fd}"))
            if path.name == self.path.name and locks.is_at(self.journal, journal_path(path)):
                self.path, self._journal_path = path, journal_path(path)
        return locks.is_at(self.fd, self.path)

    def lock_out_readers(self, seconds: float) -> bool:
        """Keep readers out for a moment. False if one stays for longer than `seconds`."""
        self._is_shared = False  # flock gives up the old lock even if it refuses the new one
        if locks.try_lock(self.fd, exclusive=True, seconds=seconds):
            return True
        self.let_readers_in()
        return False

    def let_readers_in(self) -> None:
        """Go back to a lock that keeps out only writers."""
        self._is_shared = locks.try_lock(self.fd, exclusive=False)

    def unlock(self) -> None:
        """Let other programs at the file."""
        self._is_shared = False
        locks.unlock(self.fd)

    def read_journal(self) -> bytes:
        """All bytes of the journal."""
        return read_at(self.journal, size_of(self.journal), 0)

    def replace_journal(self, data: bytes) -> None:
        """Put a new journal in the place of the old one, at one instant."""
        fresh = _scratch(self._journal_path)
        other = locks.claim(fresh, self.path)
        try:
            os.ftruncate(other, 0)
            write_at(other, data, 0)
            sync(other)
            os.rename(fresh, self._journal_path)
            other, self.journal = self.journal, other
        finally:
            locks.release(other)
        sync_path(self.path.parent)

    def set_aside(self, journal: bytes) -> Path:
        """Keep a copy of a journal that cannot be applied whole, and return its path."""
        copy = Path(f"{self._journal_path}.unapplied-{os.urandom(4).hex()}")
        write_atomically(copy, journal)
        return copy

    def release(self, *, tidy: bool = True) -> None:
        """Close both files. With `tidy`, remove the journal if it is empty and still ours."""
        try:
            if tidy and locks.is_at(self.journal, self._journal_path):
                _scratch(self._journal_path).unlink(missing_ok=True)
                if not size_of(self.journal):
                    self._journal_path.unlink(missing_ok=True)
        finally:
            try:
                locks.release(self.journal)
            finally:
                if self.fd >= 0:
                    locks.release(self.fd)

    def _create(self, image: bytes) -> None:
        """Start under another name, so that no reader sees half a file."""
        fresh = _scratch(self.path)
        data = new_stamp() + image[PAGE:]
        try:
            fresh.write_bytes(data + bytes(-len(data) % PAGE))
            sync_path(fresh)
            if self.path.exists():
                raise FileExistsError(f"{self.path} has just been made by another recorder.")
            os.rename(fresh, self.path)
        finally:
            fresh.unlink(missing_ok=True)

    def _refuse_writer_without_journal(self) -> None:
        """Notice a writer whose journal was deleted: it has bytes past HDF5's end, and a lock."""
        if size_of(self.fd) >= FileStart.read(self.fd).end + PAGE:
            if not locks.try_lock(self.fd, exclusive=True, seconds=1):
                raise locks.another_writer(self.path)
            locks.unlock(self.fd)

    def _restore_journal(self) -> None:
        """Write a deleted journal again, from the descriptor that still has its bytes."""
        if self._journal_path.exists():
            raise ForeignWrite
        self.replace_journal(self.read_journal())
        logger.warning("%s was deleted while recording, and is made again.", self._journal_path)

    def _gone(self) -> OSError:
        if self.path.exists():
            what = "was replaced by another file"
        else:
            what = "was moved" if os.fstat(self.fd).st_nlink else "was deleted"
        return OSError(errno.ENOENT, f"The file or its folder {what} while recording")


def _scratch(path: Path) -> Path:
    """A name that only the holder of the writer's lock uses, so a leftover is simply reused."""
    return path.with_name(f".{path.name}.new")
