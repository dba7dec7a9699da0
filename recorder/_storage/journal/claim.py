"""A writer's hold on a rank file and its journal, and the checks that they are still its own."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from recorder._base.errors import logger
from recorder._base.files import read_at, size_of, sync, write_at, write_atomically
from recorder._base.folder import OpenFolder
from recorder._storage.file_format import journal_path
from recorder._storage.journal import locks
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.journal.pages import PAGE, ForeignWrite
from recorder._storage.journal.stamps import FileStart, new_stamp


class Claim:
    """The open descriptors of one rank file, of its journal and of their folder.

    The lock on the journal keeps a second writer out. All I/O goes through these descriptors,
    since SMB refuses any other on a locked file.
    """

    def __init__(
        self, path: Path, create: Callable[[], bytes] | None, *, resume: bool, if_free: bool = False
    ) -> None:
        """If there is no such file, `create` gives its bytes, with an empty user block.

        With `if_free`, a journal counts as a live writer's unless a lock that works says otherwise
        and we are to `resume`. Making a file is atomic over all hosts, also where locks are not.
        """
        self.path, self._journal_name = path, journal_path(path).name
        self.folder = folder = OpenFolder(path.parent)
        self.fd, self._is_shared = -1, False
        try:
            had_journal = bool(folder.identity(self._journal_name))
            flags = os.O_EXCL if if_free and not (resume and had_journal) else 0
            self.journal = locks.claim(
                folder, self._journal_name, path, flags=flags, needs_lock=if_free and not flags
            )
        except BaseException:
            folder.close()
            raise
        self._journal_identity = None
        try:
            self._journal_identity = folder.identity(self._journal_name)
            if create and not (resume and folder.identity(path.name)):
                self._create(create())
            folder.remove(_scratch(path.name))  # what a killed rewrite has left
            self.fd = locks.open_for_writing(folder, path.name)
            # Both are taken by name: on a mounted bucket, `fstat` lags behind a rename.
            self._identity = folder.identity(path.name)
            if not had_journal:
                self._refuse_writer_without_journal()
            folder.sync()
        except BaseException:
            self.release()
            raise

    def has_file(self) -> bool:
        """Whether the file is still at its name."""
        return self.folder.identity(self.path.name) == self._identity

    def check(self) -> FileStart:
        """Raise unless both files are still at their names, and no other program has them.

        From now until `unlock`, HDF5 refuses to open the file for writing. It would cut off the
        bytes of the commits that are not yet applied.
        """
        if not self.has_file():
            raise self._gone()
        if not self._has_journal():
            self._restore_journal()
        self._is_shared = self._is_shared or locks.try_lock(self.fd, exclusive=False)
        if not self._is_shared or (start := FileStart.read(self.fd)).is_open_for_writing:
            raise locks.open_elsewhere(self.path)
        return start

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
        fresh = _scratch(self._journal_name)
        other = locks.claim(self.folder, fresh, self.path)
        try:
            os.ftruncate(other, 0)
            write_at(other, data, 0)
            sync(other)
            identity = self.folder.identity(fresh)
            self.folder.rename(fresh, self._journal_name)
            other, self.journal, self._journal_identity = self.journal, other, identity
        finally:
            locks.release(other)
        self.folder.sync()

    @contextmanager
    def new_file(self) -> Iterator[int]:
        """The descriptor of an empty file, which takes the file's place if the body succeeds."""
        fresh = _scratch(self.path.name)
        fd = locks.open_for_writing(self.folder, fresh, os.O_CREAT | os.O_TRUNC)
        try:
            yield fd
            with Uninterrupted():
                if not self.has_file():
                    raise self._gone()
                identity = self.folder.identity(fresh)
                self.folder.rename(fresh, self.path.name)
                fd, self.fd, self._identity, self._is_shared = self.fd, fd, identity, False
        finally:
            locks.release(fd)
            with suppress(OSError):
                self.folder.remove(fresh)

    def set_aside(self, journal: bytes) -> Path:
        """Keep a copy of a journal that cannot be applied whole, and return its path."""
        copy = Path(f"{journal_path(self.path)}.unapplied-{os.urandom(4).hex()}")
        write_atomically(copy, journal)
        return copy

    def release(self, *, tidy: bool = True) -> None:
        """Close both files. With `tidy`, remove the journal if it is empty and still ours."""
        with ExitStack() as closing:
            closing.callback(self.folder.close)
            for fd in (self.fd, self.journal):
                if fd >= 0:
                    closing.callback(locks.release, fd)
            if tidy and self._has_journal():
                for name in (self._journal_name, self.path.name):  # a signal may end a rewrite
                    self.folder.remove(_scratch(name))
                if not size_of(self.journal):
                    self.folder.remove(self._journal_name)

    def _has_journal(self) -> bool:
        return self.folder.identity(self._journal_name) == self._journal_identity

    def _create(self, image: bytes) -> None:
        """Start under another name, so that no reader sees half a file."""
        folder, fresh = self.folder, _scratch(self.path.name)
        data = new_stamp() + image[PAGE:]
        try:
            fd = folder.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            try:
                write_at(fd, data + bytes(-len(data) % PAGE), 0)
                sync(fd)
            finally:
                os.close(fd)
            if folder.identity(self.path.name):
                raise FileExistsError(f"{self.path} has just been made by another recorder.")
            folder.rename(fresh, self.path.name)
        finally:
            folder.remove(fresh)

    def _refuse_writer_without_journal(self) -> None:
        """Notice a writer whose journal was deleted: it has bytes past HDF5's end, and a lock."""
        if size_of(self.fd) >= FileStart.read(self.fd).end + PAGE:
            if not locks.try_lock(self.fd, exclusive=True, seconds=1):
                raise locks.another_writer(self.path)
            locks.unlock(self.fd)

    def _restore_journal(self) -> None:
        """Write a deleted journal again, from the descriptor that still has its bytes."""
        if self.folder.identity(self._journal_name):
            raise ForeignWrite
        self.replace_journal(self.read_journal())
        logger.warning(
            "%s was deleted while recording, and is made again.", journal_path(self.path)
        )

    def _gone(self) -> OSError:
        if self.folder.identity(self.path.name):
            what = "was replaced by another file"
        else:
            what = "was moved out of its folder" if os.fstat(self.fd).st_nlink else "was deleted"
        return OSError(errno.ENOENT, f"The file {what} while recording")


def _scratch(name: str) -> str:
    """A name that only the holder of the writer's lock uses, so a leftover is simply reused."""
    return f".{name}.new"
