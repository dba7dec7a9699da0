"""Shrink a run that several processes write: one makes a plan, and each rewrites what it can."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from recorder._base.errors import FormatError, InputError, logger
from recorder._base.files import write_at
from recorder._base.folder import OpenFolder
from recorder._storage.choice import (
    Ranking,
    Resting,
    choose,
    fixed_bytes,
    summary_bytes,
    weight_for,
)
from recorder._storage.file_format import (
    EVALUATION,
    PLAN,
    VERSION,
    files_in,
    journal_path,
    rank_path,
)
from recorder._storage.header import TRAINING_CLOCK, Header
from recorder._storage.journal import locks
from recorder._storage.journal.interrupts import Uninterrupted, is_from_handler
from recorder._storage.rank_file import RankFile, read_header
from recorder._storage.rewrite import Cut
from recorder._storage.run_index import THINNED, RunIndex, read_files
from recorder._storage.status import STALE_SECONDS, Slot, StatusFile, slots_at, take_over, taking
from recorder._storage.writer import RankWriter

AFTER = 0.3
"""The share of `max_size` that a rewrite leaves."""
_MOST_SUMMARIES, _THINNED_SUMMARIES = 1 / 4, 1 / 7
_LEAST_EPISODES = AFTER - _MOST_SUMMARIES
"""The share that episodes get, however much the summaries and the files' own parts want."""
_PEAK = 0.9
"""The share that the old files and the new may reach together, beside a file that rests."""
_WAIT_SECONDS, _STILL_SECONDS = 120.0, 2.0
_FOLDERS = ("", EVALUATION)


class Usage(NamedTuple):
    """What one listing of a run's folders has shown."""

    bytes: int
    """Those that count toward `max_size`."""
    writers: int
    has_plan: bool


class _Order(NamedTuple):
    """What a plan asks of one file."""

    folder: str
    rank: int
    inode: int
    """That of the file which was planned for. Its rewrite has another."""
    start_time: float
    """That of its header, since a new run's file may get the inode of a deleted one."""
    cut: Cut


class Shrinker:
    """Rewrites the file of one process, and those of its run that nobody writes."""

    def __init__(self, writer: RankWriter, rankings: Sequence[Ranking]) -> None:
        self._writer, self._rankings, self._opened_at = writer, rankings, time.monotonic()
        is_evaluation = writer.header.clock == TRAINING_CLOCK
        self._own = EVALUATION * is_evaluation, writer.header.rank
        self._below = (
            {"": "..", EVALUATION: "."} if is_evaluation else {"": ".", EVALUATION: EVALUATION}
        )
        """The way to each folder of the run from this process's own."""
        self._older_bytes: int | None = None

    def measure(self, max_size: int) -> Usage:
        """List the run's files. Only in a large run does it matter which are older ones."""
        sizes = self._sizes()
        used = sum(size for name, size in sizes if name.startswith("episodes"))
        new = sum(size for name, size in sizes if name.startswith(".episodes"))
        used += min(new, int(AFTER * max_size))  # the rest is a copy of what older formats stored
        if used > max_size // 3 and self._older_bytes is None:
            paths = (path for folder in self._paths() for path in files_in(folder).values())
            self._older_bytes = sum(map(_older_bytes, paths))
        writers = sum(name.endswith(".journal") for name, _ in sizes)
        has_plan = any(name == PLAN and size for name, size in sizes)
        return Usage(used - (self._older_bytes or 0), max(writers, 1), has_plan)

    def shrink(self, size: int, has_room: Callable[[], bool], prepare: Callable[[], None]) -> None:
        """Make a plan and follow it, unless the plan of another process has made room meanwhile."""
        with self._planning() as fd:
            if not self._own_orders():
                self._await_rewrites()
                if not has_room():
                    plan = json.dumps(self._plan(size), separators=(",", ":")).encode()
                    os.ftruncate(fd, 0)  # a plan that is read half written is no JSON, and so none
                    write_at(fd, plan, 0)
        self.follow_plan(prepare)

    def follow_plan(self, prepare: Callable[[], None]) -> bool:
        """Carry out the open orders for this file and for those that are free. True if any was."""
        has_shrunk = False
        for order in self._own_orders():
            prepare()
            self._writer.rewrite(order.cut)
            has_shrunk = True
        slots = dict(zip(_FOLDERS, map(slots_at, self._paths()), strict=True))
        for order in self._open_orders():
            slot = slots[order.folder].get(order.rank)
            if order[:2] != self._own and not (slot and slot.may_be_alive(STALE_SECONDS)):
                try:
                    has_shrunk |= self._rewrite_free(order)
                except (
                    BlockingIOError,
                    FileExistsError,
                    FileNotFoundError,
                    FormatError,
                    InputError,
                ) as error:
                    if is_from_handler(error):
                        raise
        return has_shrunk

    def tidy(self) -> None:
        """Remove a plan that has been carried out."""
        with suppress(OSError):
            if not self._open_orders():
                self._writer.folder.remove(self._name("", PLAN))

    def _plan(self, size: int) -> list[_Order]:
        runs, inodes = {}, dict[tuple[str, int], int | None]()
        for name, path in zip(_FOLDERS, self._paths(), strict=True):
            # The inodes come first, so that the order for a file that changes meanwhile is void.
            inodes |= {(name, rank): self._inode(name, rank) for rank in files_in(path)}
            with Uninterrupted():
                files = read_files(path)[0] if files_in(path) else []
            if files := [file for file in files if file.header.version == VERSION]:
                runs[name] = RunIndex(path, files)
        files = [file for run in runs.values() for file in run.files.values()]
        room, weight = _share_out(files, AFTER * size, size)
        resting = Resting()
        idle = [  # they have not followed the last plan
            runs[order.folder].files[order.rank]
            for order in self._open_orders()
            if order[:2] != self._own
            if order.folder in runs and order.rank in runs[order.folder].files
        ]
        held = sum(file.path.stat().st_size - file.header.older.bytes for file in idle)
        if (left := (_PEAK * size - held) / 2) < AFTER * size:
            paths = {file.path for file in idle}
            busy = [file for file in files if file.path not in paths]
            busy_room, busy_weight = _share_out(busy, left, size)
            resting, weight = Resting(paths, busy_room), max(weight, busy_weight)
        cuts = choose(list(runs.values()), room, weight, self._rankings, resting)
        orders = [
            _Order(
                name, rank, inodes.get((name, rank)) or 0, run.files[rank].header.start_time, cut
            )
            for (name, run), by_rank in zip(runs.items(), cuts, strict=True)
            for rank, cut in by_rank.items()
            if _is_worth_it(run.files[rank], cut)
        ]
        if orders and not (self._open_orders() or any(any(f.header.thinned) for f in files)):
            logger.warning("%s: %s", self._paths()[0], THINNED)
        return orders

    def _own_orders(self) -> list[_Order]:
        start_time = self._writer.header.start_time
        return [
            o for o in self._open_orders() if (*o[:2], o.start_time) == (*self._own, start_time)
        ]

    def _open_orders(self) -> list[_Order]:
        """Those of the plan that nobody has carried out."""
        try:
            listed = json.loads(self._writer.folder.read(self._name("", PLAN)))
        except ValueError:
            return []
        orders = (_Order._make([*fields, Cut(*cut)]) for *fields, cut in listed)
        return [order for order in orders if self._inode(*order[:2]) == order.inode]

    def _rewrite_free(self, order: _Order) -> bool:
        """Rewrite a file that no process writes. It raises BlockingIOError if one does."""
        path = self._paths()[_FOLDERS.index(order.folder)]
        with closing(OpenFolder(path)) as folder, ExitStack() as cleanup:
            launch = "".join(each.id for each in self._writer.header.launches[-1:])
            with Uninterrupted(), taking(folder, order.rank, launch) as slot:
                header = read_header(rank_path(path, order.rank), 0)
                is_same = (self._inode(*order[:2]), header.start_time) == order[2:4]
                # Without a slot, only a lock could tell that the writer of a journal is dead.
                is_unsure = not slot and journal_path(rank_path(path, order.rank)).exists()
                if not is_same or is_unsure or self._may_yet_resume(header):
                    return False
                writer = RankWriter(path, header, resume=True, if_free=True)
                if slot:
                    me = Slot.mine(slot.launch)._replace(program=slot.program, job=slot.job)
                    held = take_over(writer, slot, me)._replace(time=slot.time, is_open=False)
                    cleanup.callback(_free, folder, order.rank, held)
                cleanup.callback(writer.close)
            writer.rewrite(order.cut)
        return True

    def _may_yet_resume(self, other: Header) -> bool:
        """Whether a file may be that of a `Recorder` of this launch which has not opened it yet."""
        is_behind = len(other.launches) < len(self._writer.header.launches)
        is_early = time.monotonic() - self._opened_at < STALE_SECONDS
        return not self._writer.header.clock and is_early and (is_behind or not other.launches)

    @contextmanager
    def _planning(self) -> Iterator[int]:
        """The plan, open and locked. Where locks fail, two may plan, which only costs time."""
        fd = locks.open_for_writing(self._writer.folder, self._name("", PLAN), os.O_CREAT)
        try:
            locks.try_lock(fd, exclusive=True, seconds=_WAIT_SECONDS)
            yield fd
        finally:
            locks.release(fd)

    def _await_rewrites(self) -> None:
        """Wait while other processes write new files. That of a killed one does not grow."""
        last, deadline = None, 0.0
        while new := [each for each in self._sizes() if each[0].endswith(".hdf5.new")]:
            if new != last:
                last, deadline = new, time.monotonic() + _STILL_SECONDS
            if time.monotonic() > deadline:
                return
            time.sleep(0.01)

    def _sizes(self) -> list[tuple[str, int]]:
        folder = self._writer.folder
        return [item for below in self._below.values() for item in folder.sizes(below).items()]

    def _inode(self, folder: str, rank: int) -> int | None:
        identity = self._writer.folder.identity(self._name(folder, rank_path(Path(), rank).name))
        return identity and identity[1]

    def _name(self, folder: str, name: str) -> str:
        return f"{self._below[folder]}/{name}"

    def _paths(self) -> list[Path]:
        own = self._writer.folder.locate()
        run = own.parent if self._own[0] else own
        return [run / name for name in _FOLDERS]


def _share_out(files: Sequence[RankFile], total: float, size: int) -> tuple[float, int]:
    """The room for episodes and the summaries' weight, with which files take `total` bytes."""
    least = _LEAST_EPISODES * size
    room, weight = max(total - fixed_bytes(files), 2 * least), 1
    if summary_bytes(files) > room - least:
        weight = weight_for(files, min(_THINNED_SUMMARIES * size, room / 2))
    return max(room - summary_bytes(files, weight), least), weight


def _is_worth_it(file: RankFile, cut: Cut) -> bool:
    return bool(cut.given_up) or summary_bytes([file], cut.weight) < 0.9 * summary_bytes([file])


def _free(folder: OpenFolder, rank: int, slot: Slot) -> None:
    with closing(StatusFile(folder)) as status:
        status.write(rank, slot)


def _older_bytes(path: Path) -> int:
    """How much of a file an earlier format has stored."""
    with Uninterrupted(), suppress(OSError, FormatError):
        header = read_header(path)
        return header.older.bytes if header.version == VERSION else path.stat().st_size
    return 0
