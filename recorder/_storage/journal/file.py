"""Change an HDF5 file in commits that happen whole or not at all. See docs/crash-safety.md."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from recorder._base.errors import FormatError
from recorder._base.files import sync_directory, with_filename, write_at
from recorder._storage.file_format import LIBVER, journal_path
from recorder._storage.journal import locks, records
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.journal.pages import PAGE, PagedFile

_COMPACT_SLACK = 2**20
_CLOSE_WAIT_SECONDS = 1.0


class JournalledFile:
    """The one writer of a rank file. The lock on its journal keeps a second one out."""

    def __init__(
        self, path: Path, *, create: Callable[[], bytes] | None = None, fsync: bool = False
    ) -> None:
        """If there is no such file, `create` gives its bytes, with an empty user block."""
        self.path, self._fsync = path, fsync
        self._journal_path = journal_path(path)
        self._journal = locks.claim(self._journal_path, path)
        self._fd = -1
        try:
            if create and not path.exists():
                self._create(create())
            self._fd = os.open(path, os.O_RDWR)
            self._held, self._journal_bytes = records.decode(
                self._journal_path.read_bytes(), self._fd, path
            )
            self._stamp = self._held.get(0) or os.pread(self._fd, PAGE, 0)
            if not self._stamp.startswith(records.STAMP_PREFIX):
                raise FormatError(
                    f"{path} cannot be appended to: it is damaged, or another program wrote it."
                )
            self._end = -(-os.fstat(self._fd).st_size // PAGE) * PAGE
            os.ftruncate(self._journal, self._journal_bytes)
            self._apply()
        except BaseException:
            self._release()
            raise

    @contextmanager
    def commit(self) -> Iterator[h5py.File]:
        """Yield the open file. All that the body wrote is safe afterwards, or none if it raises."""
        with Uninterrupted():
            view = PagedFile(self._fd, self._held, self._end)
            try:
                # With no chunk cache, appending a summary touches only its own bytes.
                with h5py.File(view, "r+", libver=LIBVER, rdcc_nbytes=0) as file:
                    yield file
                size = view.fill()
                if view.error:
                    raise view.error
                pages = {index: bytes(page) for index, page in view.changed.items()}
                pages[0] = records.new_stamp()
                self._sync(self._fd)
                record = records.encode(self._stamp, size, pages)
                write_at(self._journal, record, self._journal_bytes)
                self._sync(self._journal)
            except Exception as error:
                with suppress(OSError):
                    os.ftruncate(self._journal, self._journal_bytes)
                    os.ftruncate(self._fd, self._end)
                cause = view.error or error
                if isinstance(cause, OSError):
                    raise with_filename(cause, self.path) from None
                raise
            self._held.update(pages)
            self._stamp, self._end = pages[0], size
            self._journal_bytes += len(record)
            # The commit counts from here on. What fails below is tried again by the next one.
            with suppress(OSError):
                if not self._apply():
                    self._compact()

    def close(self) -> bool:
        """Apply the journal and remove it. False if a reader holds the file, so that it stays."""
        try:
            return self._apply(_CLOSE_WAIT_SECONDS)
        except OSError as error:
            raise with_filename(error, self.path) from None
        finally:
            self._release()

    def _create(self, image: bytes) -> None:
        """Start under another name, so that no reader sees half a file."""
        fresh = _scratch(self.path)
        try:
            with fresh.open("wb") as file:
                data = records.new_stamp() + image[PAGE:]
                file.write(data + bytes(-len(data) % PAGE))
                file.flush()
                self._sync(file.fileno())
        except OSError as error:
            fresh.unlink(missing_ok=True)
            raise with_filename(error, self.path) from None
        fresh.rename(self.path)
        if self._fsync:
            sync_directory(self.path.parent)

    def _apply(self, wait_seconds: float = 0) -> bool:
        """Write the held pages into the file, unless a reader has it open."""
        if not self._held:
            return True
        if not locks.try_lock(self._fd, exclusive=True, seconds=wait_seconds):
            return False
        try:
            for index in sorted(self._held):
                write_at(self._fd, self._held[index], index * PAGE)
            self._sync(self._fd)
            # Still under the lock: no reader may lay a part of the old journal over the new file.
            os.ftruncate(self._journal, 0)
            self._held, self._journal_bytes = {}, 0
        finally:
            locks.unlock(self._fd)
        return True

    def _compact(self) -> None:
        """While a reader stays for days, fold the records into one now and then."""
        if self._journal_bytes < 2 * PAGE * len(self._held) + _COMPACT_SLACK:
            return
        record = records.encode(os.pread(self._fd, PAGE, 0), self._end, self._held)
        fresh = _scratch(self._journal_path)
        fd = locks.claim(fresh, self.path)
        try:
            os.ftruncate(fd, 0)
            write_at(fd, record, 0)
            self._sync(fd)
            fresh.rename(self._journal_path)
            fd, self._journal, self._journal_bytes = self._journal, fd, len(record)
        finally:
            locks.release(fd)
        if self._fsync:
            sync_directory(self.path.parent)

    def _sync(self, fd: int) -> None:
        if self._fsync:
            os.fsync(fd)

    def _release(self) -> None:
        _scratch(self._journal_path).unlink(missing_ok=True)
        if os.fstat(self._journal).st_size == 0:
            self._journal_path.unlink(missing_ok=True)
        locks.release(self._journal)
        if self._fd >= 0:
            os.close(self._fd)


def _scratch(path: Path) -> Path:
    """Only the holder of the writer's lock uses this name, so a leftover is simply reused."""
    return path.with_name(f".{path.name}.new")
