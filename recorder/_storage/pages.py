"""The file object that HDF5 works on: a file on disk, with changed pages held over it."""

import os
from collections.abc import Mapping

from recorder._episodes.spill import write_at

PAGE = 512


class PagedFile:
    """Bytes past `end` go straight to disk; nothing reaches them until the commit does.

    Bytes before `end` are committed, so writes there collect in `changed`. No method raises,
    because HDF5 crashes on an error in mid-write: the first one waits in `error`, and later
    writes stay in memory, where HDF5 can still read them back.
    """

    def __init__(self, fd: int, held: Mapping[int, bytes], end: int) -> None:
        self._fd, self._held, self._end = fd, held, end
        self._position = 0
        self._on_disk = end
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
        split = min(max(self._end, start), stop)
        if start < split:
            self._hold(view[: split - start], start)
        if split < stop and not self._append(view[split - start :], split):
            self._hold(view[split - start :], split)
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
        self._append(memoryview(b""), self.size)
        return self.size

    def _append(self, view: memoryview, offset: int) -> bool:
        if self.error:
            return False
        try:
            # A hole would need disk space later, when a commit can no longer be refused.
            if offset > self._on_disk:
                write_at(self._fd, bytes(offset - self._on_disk), self._on_disk)
            write_at(self._fd, view, offset)
        except OSError as error:
            self.error = error
            return False
        self._on_disk = max(self._on_disk, offset + len(view))
        return True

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
            got = os.preadv(self._fd, [view], offset) if offset < self.size else 0
        except OSError as error:
            self.error, got = self.error or error, 0
        if got < size:
            view[got:] = bytes(size - got)
        if self._held or self.changed:
            for index in range(offset // PAGE, -(-(offset + size) // PAGE)):
                if page := self.changed.get(index) or self._held.get(index):
                    base = index * PAGE
                    low, high = max(base, offset), min(base + PAGE, offset + size)
                    view[low - offset : high - offset] = page[low - base : high - base]
