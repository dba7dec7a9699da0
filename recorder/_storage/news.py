"""The news of a run under `wrap`: what the keep rules of its processes have kept lately.

Kept episodes are rare, so hearing of them costs the same however many episodes the others have.
The file is advisory. News that is torn or lost only makes a process keep more.
"""

import json
import os
from typing import Any

from isal import isal_zlib

from recorder._base.files import read_on, size_of
from recorder._base.folder import OpenFolder
from recorder._storage.file_format import NEWS

_FIRST_BYTES = 9
"""The checksum of the first line tells whether the file has been emptied since the last read."""


class NewsFile:
    """Lines of JSON that all processes append to. A reader hears only what comes after it."""

    def __init__(self, folder: OpenFolder, rank: int) -> None:
        self._folder, self._rank = folder, rank
        self._first, self._offset = b"", 0
        self._read()

    def tell(self, items: list[Any], most_bytes: int) -> None:
        """Add a line, after emptying the file if it has more than `most_bytes`."""
        text = json.dumps([self._rank, items], separators=(",", ":")).encode()
        fd = self._folder.open(NEWS, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        try:
            if size_of(fd) > most_bytes:
                os.ftruncate(fd, 0)
            os.write(fd, b"\n%08x%s\n" % (isal_zlib.crc32(text), text))
        finally:
            os.close(fd)

    def hear(self) -> list[Any]:
        """The items that other ranks have told since the last call."""
        lines = filter(None, self._read().split(b"\n"))
        texts = [line[8:] for line in lines if line[:8] == b"%08x" % isal_zlib.crc32(line[8:])]
        told = json.loads(b"[%s]" % b",".join(texts))
        return [item for rank, items in told if rank != self._rank for item in items]

    def _read(self) -> bytes:
        """The whole lines that are new."""
        try:
            fd = self._folder.open(NEWS)
        except FileNotFoundError:
            return b""
        try:
            if (first := os.pread(fd, _FIRST_BYTES, 0)) != self._first:
                self._first, self._offset = first, 0
            data = read_on(fd, self._offset)
        finally:
            os.close(fd)
        whole = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole)
        return whole
