"""Take a file in a run that several processes record, and follow the others at a fixed cost."""

import itertools
import sys
import time
from collections.abc import Collection, Container, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from recorder._base.errors import FormatError, InputError
from recorder._base.files import make_folder
from recorder._base.folder import OpenFolder
from recorder._recording.clock import Clock
from recorder._recording.settings import Settings
from recorder._storage.earlier import Earlier
from recorder._storage.file_format import NEWS, files_in
from recorder._storage.header import Header
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.news import NewsFile
from recorder._storage.rank_file import read_header
from recorder._storage.status import (
    ADMITTED,
    FRESH_SECONDS,
    Slot,
    StatusFile,
    is_free,
    slots_at,
    slots_in,
    take_over,
    taking,
)
from recorder._storage.writer import RankWriter

SHARE = 1 / 40
"""The part of the time that looking at the others may take, over all processes together.

A vector env's step waits for its slowest worker, so their waits add up.
"""
MAX_PAUSE_SECONDS = 10.0
_ALONE_SECONDS = 0.02
"""The pause of a process that has long been the only writer. It hears a newcomer so late."""
_WAIT_SECONDS = 0.2
_NEWS_BYTES = 2**20


def shared_header(settings: Settings) -> Header:
    """The header for a new file, or an error if that would not be of one run with the others."""
    header = settings.header(1, max_size=min(settings.max_size or -1, sys.maxsize))
    for path in files_in(settings.folder).values():
        with suppress(OSError, FormatError):
            stored = read_header(path, _WAIT_SECONDS)
            stored.check_stats(header.stats, path)
            found, given = stored.metadata.get("run_id"), header.metadata.get("run_id")
            if given is not None and str(given) != str(found):
                raise InputError(
                    f"{path} has run_id {found!r}, expected {given!r}: use another folder."
                )
            return replace(header, metadata=stored.metadata | header.metadata)
    return header


def open_free_file(
    settings: Settings,
    header: Header,
    launch: bytes,
    rules: Collection[str] | None,
    avoid: Container[int],
) -> tuple[RankWriter, Slot]:
    """Open the file of the header's rank if that is free, and else the first that is.

    The slot is the one that this process has filled for it.
    """
    make_folder(settings.folder)
    with closing(OpenFolder(settings.folder)) as folder:
        slots, files = slots_in(folder), files_in(settings.folder)
        for rank in itertools.chain([header.rank], itertools.count()):
            old = slots.get(rank)
            # A file that has gone is not made again, so that its ids are not given twice.
            if rank in avoid or (
                old and not (is_free(old, launch.hex()) and (rank in files or not old.episodes))
            ):
                continue
            with (
                suppress(FileExistsError, BlockingIOError, FormatError),
                taking(folder, rank, launch.hex()) as old,
            ):
                mine = replace(header, rank=rank)
                writer = RankWriter(
                    settings.folder,
                    mine,
                    resume=True,
                    fsync=settings.fsync,
                    if_free=True,
                    rules=rules,
                )
                return writer, take_over(writer, old, Slot.mine(launch))
    raise AssertionError("The ranks have no end.")


def other_files(
    folder: Path, own_rank: int | None, rules: Collection[str] | None
) -> Iterator[Earlier]:
    """The files of a run that have episodes and can be read now.

    Without `rules`, they are only those for which the status file cannot speak.
    """
    slots = slots_at(folder)
    for rank, path in files_in(folder).items():
        slot = slots.get(rank)
        if rank != own_rank and (
            not slot or slot.may_lag() or (slot.episodes and rules is not None)
        ):
            with Uninterrupted():  # or a handler's OSError would pass for the disk's
                try:
                    file = Earlier.read(path, rules or (), _WAIT_SECONDS)
                except (OSError, FormatError):
                    continue
            yield file


class JobSteps:
    """The steps that the training files of a run count between them."""

    def __init__(self) -> None:
        self._by_rank: dict[int, int] = {}
        self.offset = 0
        """The steps that no file counts: those of a `Recorder`, of a copy, or of a lost file."""
        self._unclocked: list[tuple[int, bool]] = []
        self._passed = 0

    def add_file(self, file: Earlier) -> None:
        """Count a file that has been read."""
        header = file.header
        self._by_rank[header.rank] = header.steps
        self._passed = max(self._passed, file.job_step)
        if not header.clock:
            self._unclocked.append((file.job_step, bool(header.num_ranks or header.job_envs)))

    def settle(self, slots: dict[int, Slot], passed: int) -> None:
        """Work out the offset, from slots newer than the files and a step that has `passed`."""
        ranks = len(self._unclocked)
        self.offset = max(
            (n * (1 if is_told else ranks) for n, is_told in self._unclocked), default=0
        )
        total = self.total(slots)  # which takes on the offset of the slots
        self.offset += max(max(passed, self._passed) - total, 0)

    def total(self, slots: dict[int, Slot], without: Container[int] = ()) -> int:
        """All steps but those of some ranks. A half-written slot counts as it did before."""
        for rank, slot in slots.items():
            if slot.steps > self._by_rank.get(rank, 0):
                self._by_rank[rank] = slot.steps
            self.offset = max(self.offset, slot.offset)
        return self.offset + sum(n for rank, n in self._by_rank.items() if rank not in without)


class Heard(NamedTuple):
    """What one look at the other processes has brought."""

    steps: int
    """Those of the job that this process has not taken since it opened its file."""
    news: list[Any]
    factor: float
    """The run's episodes for each of this process."""
    max_size: int
    """That of the training's latest launch, as in `Header`."""


class Sharing:
    """What one process tells the others of its run, and hears of them."""

    def __init__(
        self, writer: RankWriter, slot: Slot, steps: JobSteps, training: Path | None
    ) -> None:
        """An evaluation goes by the steps of the run in the folder `training`."""
        self._rank, self._slot, self._first, self._steps = writer.header.rank, slot, slot, steps
        self._folder, self._status = writer.folder, StatusFile(writer.folder)
        self._training = OpenFolder(training) if training else None
        self._news = NewsFile(writer.folder, self._rank)
        self._episodes = {rank: each.episodes for rank, each in self._status.read().items()}
        """By rank, how many had finished when this process began."""
        self._news_count: int | None = None
        self._due_at = self._pause = self._last_cost = 0.0
        self._alone_since = time.monotonic()

    @property
    def first_steps(self) -> int:
        """The steps that the file had when this process took it."""
        return self._first.steps

    def look(self, nearby: dict[int, int]) -> Heard | None:
        """Read what is new, unless looking has had its share of the time.

        `nearby` has the exact steps of the training files that this process writes, by rank.
        """
        if (started := time.monotonic()) < self._due_at and not nearby:
            return None
        with Uninterrupted():  # or a handler's OSError would pass for the disk's
            self._due_at = started + 1
            slots = self._status.read()
            training = slots_in(self._training) if self._training else slots
            others = [each for rank, each in slots.items() if rank not in (ADMITTED, self._rank)]
            count, news = sum(each.news for each in others), []
            if count != self._news_count:
                news, self._news_count = self._news.hear(), count
        cost = time.monotonic() - started
        writers = 1 + sum(each.is_open for each in others)
        pause = min(cost, self._last_cost) * writers / SHARE  # one slow look may be the scheduler's
        if writers > 1 or self._training:
            self._alone_since = started
        pause = max(pause, min((started - self._alone_since) * SHARE, _ALONE_SECONDS))
        self._pause, self._last_cost = min(pause, MAX_PAUSE_SECONDS), cost
        self._due_at = started + self._pause
        exact = nearby if self._training else {self._rank: self._first.steps}
        steps = self._steps.total(training, exact) + sum(exact.values())
        latest = max(
            training.values(), key=lambda each: each.time * bool(each.max_size), default=None
        )
        return Heard(steps, news, self._factor(slots), latest.max_size if latest else 0)

    def tell(self, clock: Clock, episodes: int, unstored: int) -> None:
        """Fill the slot: the file's steps and episodes, and those that the disk has refused."""
        old, now = self._slot, clock.now()
        steps, offset = self._first.steps + clock.steps, 0 if self._training else self._steps.offset
        counts = steps, episodes, unstored
        stored_step = old.stored_step if unstored else now
        same = old.max_size, old.news, old.parent
        self._slot = Slot._make(
            (*old[:6], time.time(), True, *counts, stored_step, now, offset, *same)
        )
        self._status.write(self._rank, self._slot)

    def tell_news(self, news: list[Any], max_size: int | None) -> None:
        """Tell what the rules have kept. It must be stored, since the others then keep less.

        They may be keeping the same, and a look costs far less than that, so the next comes sooner.
        """
        self._due_at -= self._pause / 2
        with suppress(OSError):
            self._news.tell(news, min(_NEWS_BYTES, (max_size or sys.maxsize) // 100))
            self._slot = self._slot._replace(news=self._slot.news + 1)
            self._status.write(self._rank, self._slot)

    def note_stored(self, episodes: int) -> None:
        """The last commit has worked: the file has so many episodes, and tells of any lost ones."""
        self._slot = self._slot._replace(episodes=episodes, unstored=0)

    def close(self) -> None:
        """Say that the file is free. The last process takes the news away."""
        with suppress(OSError), closing(self._status):
            self._status.write(self._rank, self._slot._replace(time=time.time(), is_open=False))
            if not any(each.may_be_alive(FRESH_SECONDS) for each in self._status.read().values()):
                self._folder.remove(NEWS)
        if self._training:
            self._training.close()

    def _factor(self, slots: dict[int, Slot]) -> float:
        own = self._slot.episodes - self._first.episodes
        others = (
            max(slot.episodes - self._episodes.setdefault(rank, 0), 0)
            for rank, slot in slots.items()
            if rank != self._rank
        )
        return 1 + sum(others) / (own + 1)


def job_step_in(folder: Path) -> int:
    """The step that the run in a folder has reached, as far as its files tell."""
    steps = JobSteps()
    for file in other_files(folder, None, None):
        steps.add_file(file)
    steps.settle(slots := slots_at(folder), 0)
    return steps.total(slots)
