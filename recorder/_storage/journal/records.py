"""The bytes of the journal: checksummed records of the pages that each commit overwrites."""

import logging
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from isal import isal_zlib

from recorder._storage.journal.pages import PAGE

logger = logging.getLogger("recorder")

STAMP_PREFIX = b"episode-recorder commit "
_TOKEN_BYTES = 16
_MAGIC = b"recjrnl1"
_HEAD = struct.Struct(f"<8s{_TOKEN_BYTES}sQI")  # magic, token before, file size, page count
_CRC = struct.Struct("<I")


class Pending(NamedTuple):
    """The commits that a journal holds for its file."""

    pages: dict[int, bytes]
    journal_bytes: int
    """Where the last whole record ends."""


def new_stamp() -> bytes:
    """Page 0, the HDF5 user block. Each commit's has a new random token."""
    return (STAMP_PREFIX + os.urandom(_TOKEN_BYTES)).ljust(PAGE, b"\0")


def _token(stamp: bytes) -> bytes:
    return stamp[len(STAMP_PREFIX) :][:_TOKEN_BYTES]


def encode(stamp_before: bytes, size: int, pages: Mapping[int, bytes]) -> bytes:
    """The record that takes a file from `stamp_before` to the stamp among `pages`."""
    head = _HEAD.pack(_MAGIC, _token(stamp_before), size, len(pages))
    body = b"".join([head, struct.pack(f"<{len(pages)}Q", *pages), *pages.values()])
    return body + _CRC.pack(isal_zlib.crc32(body))


def decode(journal: bytes, fd: int, path: Path) -> Pending:
    """Merge the whole records of `journal`, if they belong to the open file `fd`.

    They do when the file's token is one that they pass through. That rules out another file,
    and also an older or newer copy of the same one.
    """
    file_size = os.fstat(fd).st_size
    pages: dict[int, bytes] = {}
    tokens = set()
    offset = 0
    while offset + _HEAD.size <= len(journal):
        magic, before, size, count = _HEAD.unpack_from(journal, offset)
        data = offset + _HEAD.size + 8 * count
        stop = data + PAGE * count
        crc = _CRC.pack(isal_zlib.crc32(memoryview(journal)[offset:stop]))
        if magic != _MAGIC or journal[stop : stop + _CRC.size] != crc or size > file_size:
            break
        for n, index in enumerate(struct.unpack_from(f"<{count}Q", journal, offset + _HEAD.size)):
            pages[index] = journal[data + n * PAGE : data + (n + 1) * PAGE]
        tokens |= {before, _token(pages.get(0, b""))}
        offset = stop + _CRC.size
    if pages and _token(os.pread(fd, PAGE, 0)) not in tokens:
        logger.warning("%s: ignoring its journal, which belongs to another file or copy.", path)
        return Pending({}, 0)
    return Pending(pages, offset)
