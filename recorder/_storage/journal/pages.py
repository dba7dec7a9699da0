"""The file object that HDF5 works on: a file on disk, with changed pages held over it."""

import os
from collections.abc import Mapping

from recorder._base.files import write_at

PAGE = 512
_TAIL_BYTES = 2**22


class PagedFile:
    """Bytes past `end` collect in a tail and are appended; nothing reaches them until the commit.

    Writes to what is on disk already collect in `changed`. No method raises, because HDF5
    crashes on an error in mid-write: the first one waits in `error`, and the tail then stays in
    memory, where HDF5 can still read it back.
    """

    def __init__(self, fd: int, held: Mapping[int, bytes], end: int) -> None:
        self.fd, self._held = fd, held
        self._position = 0
        self._on_disk, self._tail = end, bytearray()
        self.size = end
        self.changed: dict[int, bytearray] = {}
        self.error: OSError | None = None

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
        self._read(view, self._position)
        self._position += len(view)
        return len(view)

    def write(self, data: bytes | memoryview) -> int:
        view = memoryview(data).cast("B")
        start, stop = self._position, self._position + len(view)
        split = min(max(self._on_disk, start), stop)
        if start < split:
            self._hold(view[: split - start], start)
        if split < stop:
            self._pad(split)
            self._tail[split - self._on_disk : stop - self._on_disk] = view[split - start :]
            if len(self._tail) >= _TAIL_BYTES:
                self._append()
        self._position, self.size = stop, max(self.size, stop)
        return len(view)

    def truncate(self, size: int) -> int:
        """Only ever grows: a reader of an older commit may still need the tail."""
        self.size = max(self.size, size)
        return size

    def flush(self) -> None:
        """Nothing is buffered."""

    def fill(self) -> int:
        """Extend the file to a whole page with real bytes, and return its size."""
        self.size = -(-self.size // PAGE) * PAGE
        self._pad(self.size)
        self._append()
        return self.size

    def _pad(self, offset: int) -> None:
        """A hole would need disk space later, when a commit can no longer be refused."""
        self._tail += bytes(max(offset - self._on_disk - len(self._tail), 0))

    def _append(self) -> None:
        """Move the tail's whole pages to disk."""
        if self.error:
            return
        size = len(self._tail) // PAGE * PAGE
        try:
            write_at(self.fd, memoryview(self._tail)[:size], self._on_disk)
        except OSError as error:
            self.error = error.with_traceback(None)  # which holds a view that pins the tail's size
        else:
            self._on_disk, self._tail = self._on_disk + size, self._tail[size:]

    def _hold(self, view: memoryview, offset: int) -> None:
        while view:
            index, within = divmod(offset, PAGE)
            page = self.changed.get(index)
            if page is None:
                page = bytearray(PAGE)
                self._read(memoryview(page), index * PAGE)
                self.changed[index] = page
            count = min(len(view), PAGE - within)
            page[within : within + count] = view[:count]
            view, offset = view[count:], offset + count

    def _read(self, view: memoryview, offset: int) -> None:
        size = len(view)
        try:
            got = os.preadv(self.fd, [view], offset) if offset < self._on_disk else 0
        except OSError as error:
            self.error, got = self.error or error, 0
        if got < size:
            view[got:] = bytes(size - got)
        if self._tail and (low := max(offset, self._on_disk)) < offset + size:
            recent = self._tail[low - self._on_disk : offset + size - self._on_disk]
            view[low - offset : low - offset + len(recent)] = recent
        if self._held or self.changed:
            for index in range(offset // PAGE, -(-(offset + size) // PAGE)):
                if page := self.changed.get(index) or self._held.get(index):
                    base = index * PAGE
                    low, high = max(base, offset), min(base + PAGE, offset + size)
                    view[low - offset : high - offset] = page[low - base : high - base]
