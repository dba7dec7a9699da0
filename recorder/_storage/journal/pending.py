"""Decide which records of a journal count for its file, and what the others mean."""

import enum
from dataclasses import dataclass
from pathlib import Path

from isal import isal_zlib

from recorder._base.errors import FormatError
from recorder._base.files import read_at, size_of
from recorder._storage.journal import records
from recorder._storage.journal.records import Record
from recorder._storage.journal.stamps import FileStart, replaced_token

_BLOCK_BYTES = 2**22


class Leftover(enum.Enum):
    """What a journal holds beyond the commits that count. Each value ends a sentence about it."""

    NOTHING = "is whole"
    """Or only the start of a record, whose call never returned."""
    STALE = "belongs to another file or copy, and is ignored"
    INCOMPLETE = (
        "ends in commits that are not whole, as after power loss or `cp` of a live run. They are "
        "ignored; `recorder copy --salvage` may rescue some of their episodes"
    )
    DAMAGED = (
        "is damaged, or the file lacks bytes that it refers to. "
        "`recorder copy --salvage` rescues the episodes that are whole"
    )

    def message(self, path: Path) -> str:
        """A sentence about the journal of `path`."""
        return f"{path}: its journal {self.value}."


@dataclass(frozen=True)
class Pending:
    """The commits that wait in a journal."""

    records: list[Record]
    leftover: Leftover

    @classmethod
    def of(cls, journal: bytes, fd: int) -> "Pending":
        """The records of `journal` that count for the open file `fd`.

        They belong to it if its token is one that they pass through. That rules out another
        file, and also an older or newer copy of the same one.
        """
        if not journal:
            return cls([], Leftover.NOTHING)
        token = FileStart.read(fd).token
        chain = _chain(journal)
        whole = _with_their_bytes(chain, fd, token)
        if chain and token not in (chain[0].before, *(record.token for record in whole)):
            is_rewritten = replaced_token(fd) == chain[0].before  # and so has all these commits
            return cls([], Leftover.NOTHING if is_rewritten else Leftover.STALE)
        stop = whole[-1].stop if whole else 0
        later = list(records.find_all(journal, chain[-1].stop if chain else 0))
        # Power loss can leave a gap anywhere in what was not synced, but not before a seal.
        was_synced = journal.find(records.ALL_SYNCED + token, stop) >= 0
        if was_synced or any(record.version == 1 for record in later):
            return cls(whole, Leftover.DAMAGED)
        if len(whole) == len(chain) and not later and records.is_cut_short(journal, stop):
            return cls(whole, Leftover.NOTHING)
        return cls(whole, Leftover.INCOMPLETE)

    def pages(self) -> dict[int, bytes]:
        """The newest contents of each page that the commits overwrite."""
        pages: dict[int, bytes] = {}
        for record in self.records:
            pages.update(record.pages)
        return pages

    def refuse_damage(self, path: Path) -> None:
        """Raise FormatError if commits that were safely on the disk are gone."""
        if self.leftover is Leftover.DAMAGED:
            raise FormatError(self.leftover.message(path))


def _chain(journal: bytes) -> list[Record]:
    """The records from the start on, for as long as each is whole and follows the one before."""
    chain: list[Record] = []
    while record := records.decode(journal, chain[-1].stop if chain else 0):
        if chain and record.before != chain[-1].token:
            break
        chain.append(record)
    return chain


def _with_their_bytes(chain: list[Record], fd: int, token: bytes) -> list[Record]:
    """The records up to the first whose appended bytes are not in the file."""
    file_size = size_of(fd)
    vouching = [n for n, record in enumerate(chain) if record.is_sealed or record.token == token]
    last_trusted = max(vouching, default=-1)
    for n, record in enumerate(chain):
        if record.size > file_size:
            return chain[:n]
        if n > last_trusted and _crc(fd, record.size_before, record.size) != record.appended_crc:
            return chain[:n]
    return chain


def _crc(fd: int, start: int, stop: int) -> int:
    crc = 0
    for offset in range(start, stop, _BLOCK_BYTES):
        crc = isal_zlib.crc32(read_at(fd, min(_BLOCK_BYTES, stop - offset), offset), crc)
    return crc
