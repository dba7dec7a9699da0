"""The bytes of one record of the journal: the pages that a commit overwrites, checksummed.

docs/file-format.md describes both versions.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from isal import isal_zlib

from recorder._storage.journal.pages import PAGE
from recorder._storage.journal.stamps import TOKEN_BYTES, token_of

DATA_SYNCED = b"datasync"
"""A seal: the bytes that this record and all before it appended to the file are on the disk."""
ALL_SYNCED = b"all sync"
"""A seal: so is the journal itself, up to here."""
SEAL_BYTES = 8 + TOKEN_BYTES

_MAGIC = b"recjrnl"
_HEAD = struct.Struct(f"<8s{TOKEN_BYTES}sQI")  # magic, token before, file size, page count
_MORE = struct.Struct("<QII")  # version 2: file size before, CRC of the bytes between, count again
_CRC = struct.Struct("<I")


class Record(NamedTuple):
    """One commit."""

    version: int
    before: bytes
    """The token of the commit that it follows."""
    pages: dict[int, bytes]
    size_before: int
    size: int
    appended_crc: int
    """Of the file's bytes from `size_before` to `size`."""
    is_sealed: bool
    """Whether those bytes need no check. Version 1 offers none."""
    stop: int
    """Where the record ends in the journal."""

    @property
    def token(self) -> bytes:
        """The token of this commit."""
        return token_of(self.pages.get(0, b""))


def encode(
    before: bytes, pages: Mapping[int, bytes], size_before: int, size: int, appended_crc: int
) -> bytes:
    """A record, with an empty seal at its end that is filled in later."""
    head = _HEAD.pack(_MAGIC + b"2", before, size, len(pages))
    more = _MORE.pack(size_before, appended_crc, len(pages))
    body = b"".join([head, more, struct.pack(f"<{len(pages)}Q", *pages), *pages.values()])
    return body + _CRC.pack(isal_zlib.crc32(body)) + bytes(SEAL_BYTES)


def decode(journal: bytes, start: int) -> Record | None:
    """The record at `start`, if a whole one stands there."""
    extent = _extent(journal, start)
    if extent is None or extent.stop > len(journal):
        return None
    version, count, numbers_at, crc_at, stop = extent
    if journal[crc_at : crc_at + _CRC.size] != _crc(journal, start, crc_at):
        return None
    _, before, size, _ = _HEAD.unpack_from(journal, start)
    numbers = struct.unpack_from(f"<{count}Q", journal, numbers_at)
    offsets = range(numbers_at + 8 * count, crc_at, PAGE)
    pages = {n: journal[at : at + PAGE] for n, at in zip(numbers, offsets, strict=True)}
    if version == 1:
        return Record(version, before, pages, size, size, 0, True, stop)
    size_before, appended_crc, _ = _MORE.unpack_from(journal, start + _HEAD.size)
    is_sealed = journal.startswith((DATA_SYNCED, ALL_SYNCED), stop - SEAL_BYTES)
    return Record(version, before, pages, size_before, size, appended_crc, is_sealed, stop)


def find_all(journal: bytes, start: int = 0) -> Iterator[Record]:
    """Every whole record from `start` on, whatever lies between them."""
    while (start := journal.find(_MAGIC, start)) >= 0:
        record = decode(journal, start)
        if record:
            yield record
        start = record.stop if record else start + 1


def is_cut_short(journal: bytes, start: int) -> bool:
    """Whether the journal ends inside the record at `start`, as when its writer was killed."""
    if len(journal) - start < _HEAD.size + _MORE.size:
        return True
    extent = _extent(journal, start)
    return extent is not None and extent.stop > len(journal)


class _Extent(NamedTuple):
    version: int
    page_count: int
    numbers_at: int
    crc_at: int
    stop: int


def _extent(journal: bytes, start: int) -> _Extent | None:
    """Where the parts of the record at `start` lie, according to its head."""
    if len(journal) - start < _HEAD.size + _MORE.size:
        return None
    magic, _, _, count = _HEAD.unpack_from(journal, start)
    if magic == _MAGIC + b"1":
        version, numbers_at, seal_bytes = 1, start + _HEAD.size, 0
    elif magic == _MAGIC + b"2" and _MORE.unpack_from(journal, start + _HEAD.size)[2] == count:
        version, numbers_at, seal_bytes = 2, start + _HEAD.size + _MORE.size, SEAL_BYTES
    else:
        return None
    crc_at = numbers_at + count * (8 + PAGE)
    return _Extent(version, count, numbers_at, crc_at, crc_at + _CRC.size + seal_bytes)


def _crc(journal: bytes, start: int, stop: int) -> bytes:
    return _CRC.pack(isal_zlib.crc32(memoryview(journal)[start:stop]))
