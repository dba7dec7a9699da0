"""The file object that HDF5 works on: a file on disk, with changed pages held over it."""

import errno
import fcntl
import os
from collections.abc import Mapping

from isal import isal_zlib

from recorder._base.files import read_into, size_of, sync, write_at

PAGE = 512
_TAIL_BYTES = 2**22


class ForeignWrite(BlockingIOError):
    """Somebody else has written to a file that only we should write."""


def append(fd: int, data: bytes | memoryview, end: int) -> None:
    """Add `data` to a file that should now have `end` bytes.

    If a second writer has come first, O_APPEND spares its bytes, and the size gives it away.
    """
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
    try:
        write_at(fd, data, end)
    finally:
        allow_overwriting(fd)
    size = size_of(fd)
    if size > end + len(data):
        raise ForeignWrite
    if size < end + len(data):
        sync(fd)  # NFS tells the cause here
        raise OSError(errno.EIO, "Bytes that were just written are missing")


def allow_overwriting(fd: int) -> None:
    """Make writes go to the offset that they name, not to the end."""
    fcntl.fcntl(fd, fcntl.F_SETFL, 0)


class PagedFile:
    """A file of `end` bytes, seen through the pages that are `held` over it.

    Bytes written past `end` collect in a tail and are appended; nothing refers to them until the
    commit. Writes to what is on disk already collect in `changed`.

    No method raises, because HDF5 crashes on an error in mid-write. The first one waits in
    `error`, and whoever used this file must raise it and trust nothing that they read.
    """

    def __init__(self, fd: int, held: Mapping[int, bytes], end: int) -> None:
        self.show(fd, held, end)

    def show(self, fd: int, held: Mapping[int, bytes], end: int) -> None:
        """Start anew, with nothing written. With an `fd` of -1, no write can reach a disk."""
        self.fd, self._held = fd, held
        self._position = 0
        self._on_disk, self._tail = end, bytearray()
        self.size = end
        self.changed: dict[int, bytearray] = {}
        self.appended_crc = 0
        self.error: BaseException | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self.size if whence == os.SEEK_END else 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        buffer = bytearray(size)
        self.readinto(buffer)
        return bytes(buffer)

    def readinto(self, buffer: bytearray | memoryview) -> int:
        view = memoryview(buffer).cast("B")
        try:
            self._read(view, self._position)
        except BaseException as error:
            self._keep(error)
            view[:] = bytes(len(view))
        self._position += len(view)
        return len(view)

    def write(self, data: bytes | memoryview) -> int:
        view = memoryview(data).cast("B")
        try:
            self._write(view, self._position)
        except BaseException as error:
            self._keep(error)
        self._position += len(view)
        self.size = max(self.size, self._position)
        return len(view)

    def truncate(self, size: int) -> int:
        """Only ever grows: a reader of an older commit may still need the tail."""
        self.size = max(self.size, size)
        return size

    def flush(self) -> None:
        """Nothing is buffered."""

    def raise_error(self) -> None:
        """Raise the error that waits, if there is one, and forget it.

        Its traceback leads to HDF5's objects, which lead back here. Python cannot see that cycle,
        and HDF5 would crash at exit when it frees what is left of it.
        """
        error, self.error = self.error, None
        if error:
            raise error from None

    def finish(self) -> None:
        """Extend the file to a whole page with real bytes, or raise the error that waits."""
        self.raise_error()
        self.size = -(-self.size // PAGE) * PAGE
        self._pad(self.size)
        self._append_tail()

    def read_disk(self, view: memoryview, offset: int) -> None:
        """Fill `view` with bytes that the file on disk must have."""
        if read_into(self.fd, view, offset) < len(view):
            raise OSError(errno.EIO, "The file ended in the middle of a read")

    def _keep(self, error: BaseException) -> None:
        # Its traceback holds views of HDF5's buffers, and one that pins the tail's size.
        self.error = self.error or error.with_traceback(None)

    def _write(self, view: memoryview, start: int) -> None:
        stop = start + len(view)
        split = min(max(self._on_disk, start), stop)
        if start < split:
            self._hold(view[: split - start], start)
        if split < stop:
            self._pad(split)
            self._tail[split - self._on_disk : stop - self._on_disk] = view[split - start :]
            # After an error the tail stays in memory, where HDF5 can still read it back.
            if len(self._tail) >= _TAIL_BYTES and not self.error:
                self._append_tail()

    def _pad(self, offset: int) -> None:
        """Fill the tail with zeros up to `offset`.

        A hole would need disk space later, when a commit can no longer be refused.
        """
        self._tail += bytes(max(offset - self._on_disk - len(self._tail), 0))

    def _append_tail(self) -> None:
        """Move the tail's whole pages to disk."""
        size = len(self._tail) // PAGE * PAGE
        if size:
            pages = memoryview(self._tail)[:size]
            append(self.fd, pages, self._on_disk)
            self.appended_crc = isal_zlib.crc32(pages, self.appended_crc)
            self._on_disk, self._tail = self._on_disk + size, self._tail[size:]

    def _hold(self, view: memoryview, offset: int) -> None:
        while view:
            index, within = divmod(offset, PAGE)
            page = self.changed.get(index)
            if page is None:
                page = bytearray(self._held.get(index) or PAGE)
                if index not in self._held and (within or len(view) < PAGE):
                    self._read(memoryview(page), index * PAGE)
                self.changed[index] = page
            count = min(len(view), PAGE - within)
            page[within : within + count] = view[:count]
            view, offset = view[count:], offset + count

    def _read(self, view: memoryview, start: int) -> None:
        stop = start + len(view)
        split = min(max(self._on_disk, start), stop)
        if start < split:
            self.read_disk(view[: split - start], start)
        if split < stop:
            recent = self._tail[split - self._on_disk : stop - self._on_disk]
            view[split - start :] = recent.ljust(stop - split, b"\0")
        if self._held or self.changed:
            for index in range(start // PAGE, -(-stop // PAGE)):
                if page := self.changed.get(index) or self._held.get(index):
                    base = index * PAGE
                    low, high = max(base, start), min(base + PAGE, stop)
                    view[low - start : high - start] = page[low - base : high - base]
