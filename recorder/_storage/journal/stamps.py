"""The first bytes of a rank file: our stamp in HDF5's user block, and then HDF5's superblock."""

import os
from typing import NamedTuple

from recorder._base.files import read_at
from recorder._storage.journal.pages import PAGE

TOKEN_BYTES = 16
_PREFIX = b"episode-recorder commit "
_SUPERBLOCK = b"\x89HDF\r\n\x1a\n\x03"  # the signature, and version 3
_FLAGS_AT, _END_AT = 11, 28
_WRITING = (1, 5)
"""The flags of a file that is open for writing, plainly or in SWMR mode."""


class FileStart(NamedTuple):
    """What the first bytes of a file on disk say."""

    token: bytes
    """Names the last commit that was applied. Empty if the file has no stamp."""
    is_open_for_writing: bool
    """Whether another program has it open so, which HDF5 notes even where locks fail."""
    end: int
    """Where HDF5 believes the file to end."""

    @classmethod
    def read(cls, fd: int) -> "FileStart":
        """Look at an open file."""
        data = read_at(fd, 2 * PAGE, 0)
        block = data[PAGE:]
        if len(block) < PAGE or not block.startswith(_SUPERBLOCK):
            return cls(token_of(data), False, 0)
        end = int.from_bytes(block[_END_AT : _END_AT + 8], "little")
        return cls(token_of(data), block[_FLAGS_AT] in _WRITING, end)


def new_stamp(replaces: bytes = b"") -> bytes:
    """Page 0 of a file, with a new random token. Each commit makes one.

    A rewrite adds the token of the file that it `replaces`.
    """
    return (_PREFIX + os.urandom(TOKEN_BYTES) + replaces).ljust(PAGE, b"\0")


def replaced_token(fd: int) -> bytes:
    """That of the file in whose place a rewrite has put this one, until the next commit."""
    return read_at(fd, TOKEN_BYTES, len(_PREFIX) + TOKEN_BYTES)


def token_of(stamp: bytes) -> bytes:
    """The token in a page 0, or nothing if that is no stamp."""
    return stamp[len(_PREFIX) :][:TOKEN_BYTES] if stamp.startswith(_PREFIX) else b""
