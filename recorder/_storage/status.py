"""The status file of a run under `wrap`: a slot for each rank, which is overwritten in place.

One read gives the clock, the live writers on any host and the ranks that the run must have.
Overwriting needs no room, so that works on a full disk. A run opens whole without this file.
"""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from math import inf
from pathlib import Path
from typing import NamedTuple

from isal import isal_zlib

from recorder._base.files import read_at, read_on, write_at
from recorder._base.folder import OpenFolder
from recorder._base.origin import is_running, origin
from recorder._storage.file_format import STATUS, rank_path
from recorder._storage.header import NOT_RECORDED, Gap
from recorder._storage.journal import locks
from recorder._storage.writer import RankWriter

MAX_RANKS = 2**16
ADMITTED = -1
"""In the place of a rank: the slot of the last process that was let into a used folder."""
FRESH_SECONDS, STALE_SECONDS = 60.0, 600.0
"""A writer on another host counts as alive within the first, and as dead after the second."""

_BODY = struct.Struct("<8s8s8s8siqd?8qi3x")
_CHECKSUM = struct.Struct("<I")
_SLOT_BYTES = _BODY.size + _CHECKSUM.size
_WHOLE = isal_zlib.crc32(bytes(4))
"""The CRC-32 of any bytes that end in their own."""


class Slot(NamedTuple):
    """What the last writer of one file has said. `Origin` explains the fields that it has too."""

    launch: bytes
    program: bytes
    job: bytes
    host: bytes
    pid: int
    ticks: int
    time: float
    is_open: bool = False
    steps: int = 0
    """Those of the file's envs in all launches, whether they are stored or not."""
    episodes: int = 0
    """The same for finished episodes."""
    unstored: int = 0
    """How many of those wait in memory for a disk that has failed."""
    stored_step: int = 0
    """The job's step when nothing last waited."""
    job_step: int = 0
    offset: int = 0
    """The steps of the job that no slot counts."""
    max_size: int = 0
    """As in `Header`."""
    news: int = 0
    """How often the writer has added to the run's news."""
    parent: int = 0

    @classmethod
    def mine(cls, launch: bytes) -> "Slot":
        """The slot of this process, as a part of a launch."""
        me = origin()
        return cls(
            launch, me.program, me.job, me.host, me.pid, me.ticks, time.time(), parent=me.parent
        )

    def may_be_alive(self, seconds: float) -> bool:
        """Whether the writer has the file open. One on another host may be silent so long."""
        if self.is_open and self.host == origin().host:
            return is_running(self.pid, self.ticks)
        return self.is_open and time.time() - self.time < seconds

    def is_orphan(self) -> bool:
        """Whether the writer is a worker on this host whose trainer has died."""
        return bool(self.parent) and self.host == origin().host and not is_running(self.parent)

    def may_lag(self) -> bool:
        """Whether the writer has died. After power loss, its file may then be ahead of its slot."""
        return self.is_open and not self.may_be_alive(FRESH_SECONDS)

    def gap(self, stored: int) -> Gap | None:
        """What a file with so many episodes lacks since its writer could not store it."""
        cause = "The disk was full or failing, and they were still waiting for it."
        count = min(self.unstored, self.episodes - stored)
        return (
            Gap(NOT_RECORDED, cause, count, self.stored_step, self.job_step) if count > 0 else None
        )

    def packed(self) -> bytes:
        """The bytes of the slot."""
        body = _BODY.pack(*self)
        return body + _CHECKSUM.pack(isal_zlib.crc32(body))


def _unpacked(data: bytes) -> dict[int, Slot]:
    slots = {}
    for rank, start in enumerate(range(0, len(data) - _SLOT_BYTES + 1, _SLOT_BYTES), ADMITTED):
        if isal_zlib.crc32(data[start : start + _SLOT_BYTES]) == _WHOLE:
            slots[rank] = Slot._make(_BODY.unpack_from(data, start))
    return slots


def slots_in(folder: OpenFolder) -> dict[int, Slot]:
    """The whole slots of a folder's status file, by rank."""
    return _unpacked(folder.read(STATUS))


def slots_at(path: Path) -> dict[int, Slot]:
    """`slots_in`. There are none if the folder cannot be read."""
    with suppress(OSError), closing(OpenFolder(path)) as folder:
        return slots_in(folder)
    return {}


class StatusFile:
    """The status file of one folder, open for a writer."""

    def __init__(self, folder: OpenFolder) -> None:
        self._folder, self._fd = folder, folder.open(STATUS, os.O_RDWR | os.O_CREAT)

    def write(self, rank: int, slot: Slot) -> None:
        """Overwrite one slot."""
        write_at(self._fd, slot.packed(), (rank - ADMITTED) * _SLOT_BYTES)

    def read(self) -> dict[int, Slot]:
        """All whole slots. Only a close and an open make NFS send and fetch what has changed."""
        old, self._fd = self._fd, self._folder.open(STATUS, os.O_RDWR | os.O_CREAT)
        os.close(old)
        return _unpacked(read_on(self._fd, 0))

    def close(self) -> None:
        """Give up the descriptor."""
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)


@contextmanager
def taking(folder: OpenFolder, rank: int, launch: str) -> Iterator[Slot | None]:
    """Be the only process that may take a rank's file now, and yield the rank's slot.

    It raises BlockingIOError if another process may be writing that file. The body must claim the
    file and fill the slot. `launch` is the id of this process's, in hex.
    """
    with alone_with(folder, path := rank_path(folder.path, rank)):
        slot = slots_in(folder).get(rank)
        if slot and not is_free(slot, launch):
            raise locks.another_writer(path)
        yield slot


@contextmanager
def alone_with(folder: OpenFolder, path: Path, seconds: float = STALE_SECONDS) -> Iterator[None]:
    """Raise BlockingIOError if another process is in this block for the same file of a folder.

    Making a file is atomic over all hosts, also where locks are not. A process that cannot be
    asked whether it lives counts as dead after so many `seconds` in the block.
    """
    name = f".{path.name}.taking"
    if folder.identity(name) and _is_left_over(folder, name, seconds):
        folder.remove(name)
    try:
        fd = folder.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        raise locks.another_writer(path) from None
    try:
        write_at(fd, Slot.mine(bytes(8))._replace(is_open=True).packed(), 0)
        yield
    finally:
        folder.remove(name)
        os.close(fd)


def take_over(writer: RankWriter, old: Slot | None, new: Slot) -> Slot:
    """Fill the slot of a file that has just been claimed, and note what its last writer lost."""
    if old and (gap := old.gap(writer.total)):
        writer.add_gap(gap)
    writer.note_steps(max(writer.steps, old.steps if old else 0))
    offset = old.offset if old else 0
    slot = new._replace(is_open=True, steps=writer.steps, episodes=writer.total, offset=offset)
    with ExitStack() as on_failure:
        on_failure.callback(writer.close)
        if old and old.unstored:
            writer.commit()
        with closing(StatusFile(writer.folder)) as status:
            status.write(writer.header.rank, slot._replace(max_size=writer.header.max_size))
        on_failure.pop_all()
    return slot._replace(max_size=writer.header.max_size)


def is_free(slot: Slot, launch: str) -> bool:
    """Whether no other process may be writing the file of a slot.

    One of the same `launch` on another host may be silent for any time, as an evaluation env is.
    """
    is_ours = (slot.host, slot.pid) == (origin().host, os.getpid())
    return is_ours or not slot.may_be_alive(inf if slot.launch.hex() == launch else STALE_SECONDS)


def _is_left_over(folder: OpenFolder, name: str, seconds: float) -> bool:
    """Whether the process that made this mark has died without removing it."""
    try:
        fd = folder.open(name)
    except FileNotFoundError:
        return False
    try:
        slot = _unpacked(read_at(fd, _SLOT_BYTES, 0)).get(ADMITTED)
        is_old = time.time() - os.fstat(fd).st_mtime > seconds
    finally:
        os.close(fd)
    return is_old if slot is None else not slot.may_be_alive(seconds)
