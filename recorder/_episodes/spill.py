"""Hold the compressed chunks of running episodes: in memory up to a budget, then on disk."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, NamedTuple

from recorder._base.files import write_at

MEMORY_BUDGET = 512 * 2**20
_SLOT = 16 * 2**10


class Spilled(NamedTuple):
    """Where a chunk lies in the temporary file."""

    slots: tuple[int, ...]
    size: int


Chunk = bytes | Spilled


class ChunkStore:
    """The temporary file is cut into equal slots, so that a dropped episode's are used again.

    It lies in `directory` because /tmp is often memory itself, and it has no name, so a kill
    leaves nothing behind.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._in_memory = 0
        self._file: IO[bytes] | None = None
        self._num_slots = 0
        self._free: list[int] = []
        self._error: OSError | None = None

    def hold(self, data: bytes) -> Chunk:
        """Keep `data` until `release`. If the disk refuses, it stays in memory: see `check`."""
        if self._in_memory + len(data) > MEMORY_BUDGET:
            try:
                return self._spill(data)
            except OSError as error:
                self._error = OSError(error.errno, error.strerror, str(self._directory))
        self._in_memory += len(data)
        return data

    def check(self) -> None:
        """Raise the error that a spill met since the last check."""
        error, self._error = self._error, None
        if error:
            raise error

    def load(self, chunk: Chunk) -> bytes:
        """The bytes that `hold` was given."""
        if isinstance(chunk, bytes):
            return chunk
        fd = self._fd()
        return b"".join(os.pread(fd, _SLOT, slot * _SLOT) for slot in chunk.slots)[: chunk.size]

    def release(self, chunks: Iterable[Chunk]) -> None:
        """Give back the room that `chunks` take."""
        for chunk in chunks:
            if isinstance(chunk, bytes):
                self._in_memory -= len(chunk)
            else:
                self._free += chunk.slots

    def close(self) -> None:
        """Delete the temporary file."""
        if self._file:
            self._file.close()

    def _fd(self) -> int:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._directory, buffering=0)  # noqa: SIM115
        return self._file.fileno()

    def _spill(self, data: bytes) -> Spilled:
        needed = -(-len(data) // _SLOT)
        while len(self._free) < needed:
            self._free.append(self._num_slots)
            self._num_slots += 1
        slots = tuple(self._free[-needed:])
        for index, slot in enumerate(slots):
            write_at(self._fd(), memoryview(data)[index * _SLOT :][:_SLOT], slot * _SLOT)
        del self._free[-needed:]
        return Spilled(slots, len(data))
