"""Hold the compressed chunks of running episodes: in memory up to a budget, then on disk."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, ClassVar

from isal import isal_zlib

from recorder._base.files import read_at, sync, with_filename, write_at

MEMORY_BUDGET = 512 * 2**20
"""The bytes of chunks that the whole process holds in memory."""
_GRACE_BYTES = 64 * 2**20
"""So much more stays in memory while the disk refuses it. Any further chunk is lost."""
_SLOT = 16 * 2**10
_SYNC_BYTES = 2**20


class ChunkLost(OSError):
    """The bytes of a chunk were given up, since they had no room in memory or on the disk."""


class Chunk:
    """Some bytes in a `ChunkStore`. Their room is free again once nothing refers to this."""

    data: bytes | None = None
    """None once the bytes are safely in `slots` of the temporary file."""
    slots: tuple[int, ...] = ()
    crc = 0
    is_lost = False

    def __init__(self, store: "ChunkStore", data: bytes) -> None:
        self.store, self.size = store, len(data)
        self.data = data
        ChunkStore.in_memory += self.size

    def load(self) -> bytes:
        """The bytes."""
        if self.is_lost:
            raise ChunkLost("Rows of a running episode were lost while the disk was full.")
        return self.store.read(self) if self.data is None else self.data

    def __del__(self) -> None:
        if self.data is not None:
            type(self.store).in_memory -= self.size
        if self.slots:
            self.store.free_slots += self.slots


class ChunkStore:
    """The place of chunks, with a temporary file for those past the memory budget.

    The file is cut into equal slots, so that a dropped episode's are used again. It lies in
    `directory` because /tmp is often memory itself. It has no name, so a kill leaves nothing.
    """

    in_memory: ClassVar[int] = 0

    def __init__(self, directory: Path, dir_fd: int | None = None) -> None:
        """With `dir_fd`, that open folder is used, wherever `directory` has been moved."""
        self._dir_fd, self.episode_bytes = dir_fd, sys.maxsize
        self.free_slots: list[int] = []
        self.directory = directory
        self._file: IO[bytes] | None = None
        self._num_slots = 0
        self._unsynced: list[Chunk] = []
        self._unsynced_bytes = 0
        self._error: OSError | None = None

    def limit_episodes(self, size: int) -> None:
        """An episode whose chunks take more than `size` cannot be kept, and need not be held."""
        self.episode_bytes = size

    def hold(self, data: bytes) -> Chunk:
        """Keep `data`. If the disk refuses it, it stays in memory or is lost: see `check`."""
        chunk = Chunk(self, data)
        if self.in_memory > MEMORY_BUDGET:
            try:
                self._spill(chunk, data)
            except OSError as error:
                self._unsynced, self._unsynced_bytes = [], 0
                self._error = with_filename(error, self.directory)
                if self.in_memory > MEMORY_BUDGET + _GRACE_BYTES:
                    chunk.data, chunk.is_lost = None, True
                    ChunkStore.in_memory -= chunk.size
                self.free_slots += reversed(chunk.slots)
                chunk.slots = ()
        return chunk

    def check(self) -> None:
        """Raise the error that a spill met since the last check."""
        error, self._error = self._error, None
        if error:
            raise error

    def read(self, chunk: Chunk) -> bytes:
        """The bytes of a chunk that was spilled. No later call can make up for a failed read."""
        with suppress(OSError):
            return self._read(chunk)
        return self._read(chunk)

    def _read(self, chunk: Chunk) -> bytes:
        data = b"".join(read_at(self._fd(), _SLOT, slot * _SLOT) for slot in chunk.slots)
        data = data[: chunk.size]
        if isal_zlib.crc32(data) != chunk.crc:
            raise OSError(errno.EIO, "The temporary file of running episodes is damaged")
        return data

    def close(self) -> None:
        """Delete the temporary file. The chunks in it cannot be loaded afterwards."""
        self._unsynced, self._dir_fd = [], -1
        if self._file:
            self._file.close()

    def _fd(self) -> int:
        if self._file is None:
            name = f".spill-{os.urandom(8).hex()}"
            path = self.directory / name if self._dir_fd is None else name
            fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._dir_fd)
            self._file = os.fdopen(fd, "r+b", buffering=0)
            os.unlink(path, dir_fd=self._dir_fd)
        return self._file.fileno()

    def _spill(self, chunk: Chunk, data: bytes) -> None:
        """Write a chunk to the file. NFS reports a failure only at a sync, so wait for one."""
        for start in range(0, len(data), _SLOT):
            chunk.slots += (self._take_slot(),)
            write_at(self._fd(), memoryview(data)[start : start + _SLOT], chunk.slots[-1] * _SLOT)
        chunk.crc = isal_zlib.crc32(data)
        self._unsynced.append(chunk)
        self._unsynced_bytes += len(data)
        if self._unsynced_bytes >= _SYNC_BYTES:
            sync(self._fd())
            safe, self._unsynced, self._unsynced_bytes = self._unsynced, [], 0
            for each in safe:
                each.data = None
                ChunkStore.in_memory -= each.size

    def _take_slot(self) -> int:
        if self.free_slots:
            return self.free_slots.pop()
        self._num_slots += 1
        return self._num_slots - 1
