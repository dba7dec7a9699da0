"""The recorder that the wrapped envs of one process share: one file, one filter and one clock."""

import atexit
import copy
import errno
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from recorder._base.errors import FormatError, InputError, logger
from recorder._base.files import make_folder
from recorder._data.names import OUTCOME
from recorder._data.packing import Judged
from recorder._data.places import Visits
from recorder._data.summary import UNFINISHED, EpisodeSummary, KeepRule, Vital
from recorder._recording.envs.outcomes import MAX_OUTCOMES, outcomes_in
from recorder._recording.gaps import Gaps
from recorder._recording.judge import FilterWatch, Judge, Pack
from recorder._recording.keeper import Keeper, Options, Source
from recorder._recording.rules import OUR_RULES, Best, Every, FirstVisit
from recorder._recording.size_limit import parse_max_size
from recorder._storage.file_format import EVALUATION, files_in, rank_path
from recorder._storage.header import OWN_CLOCK, TRAINING_CLOCK, Header
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.json_values import exact_json
from recorder._storage.peers import Peers
from recorder._storage.rank_file import read_header
from recorder._storage.run_index import RunIndex

MISSED = "steps were not recorded"
_RETRY_SECONDS = 1.0

lock = threading.RLock()
"""Held for all recording under `wrap`, since envs may be stepped in several threads."""
abandoned: list["Seat"] = []
"""The seats of the envs that were collected without a close."""
_recorders: dict[Hashable, "SharedRecorder"] = {}
_exiting = threading.Event()


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `wrap`, checked."""

    folder: Path
    options: Options
    rules: list[KeepRule]
    forgives: bool
    is_evaluation: bool
    inherits_size: bool
    """Whether these are evaluation envs that were given no `max_size` of their own."""
    has_outcomes: bool
    key: Hashable
    """Envs share a recorder if this is equal for them."""


class SharedRecorder:
    """It has a file for as long as any env has a seat in it."""

    @classmethod
    def of(cls, settings: Settings) -> "SharedRecorder":
        """The recorder of this process for these settings.

        A folder that was deleted or moved, as by a notebook's cell, gets a new run. The envs that
        are still open keep their recorders.
        """
        run = (settings.folder.parent if settings.is_evaluation else settings.folder).resolve()
        for key, other in list(_recorders.items()):
            with suppress(OSError):
                if other.folder.resolve() in (run, run / EVALUATION) and other.has_lost_its_place():
                    _recorders[object()] = _recorders.pop(key)
                    other.follow("Its folder was deleted while an env was still open.")
        if settings.key not in _recorders:
            _recorders[settings.key] = cls(settings)
        return _recorders[settings.key]

    def __init__(self, settings: Settings) -> None:
        self.settings, self.pid = settings, os.getpid()
        self._metadata = _checked_against_folder(settings).metadata
        self.gaps = Gaps(forgives=settings.forgives, is_evaluation=settings.is_evaluation)
        self.gaps.clock, self.watch = self.now, FilterWatch()
        self.keeper: Keeper | None = None
        self.seats: dict[int, Seat] = {}
        """By the first env of each."""
        self.rules: list[KeepRule] = []
        self._peers = self._training = Peers(settings.folder, None, None)
        self._taken, self._lost_ranks = bytearray(), set[int]()
        self._unfiled_steps = self._offset = self._now = 0
        """The steps taken without a file; those that no file counts; and the last `now`."""
        self._retry_at, self._was_open = 0.0, False
        self.ranked = [rule.by for rule in settings.rules if isinstance(rule, Best)]
        """What `Best` goes by, until the first whole episode has shown whether there is such."""

    def count(self, steps: int) -> None:
        """Count steps that the envs have taken."""
        if self.keeper:
            self.keeper.writer.steps += steps
        else:
            self._unfiled_steps += steps

    def miss(self, cause: str, steps: int) -> None:
        """Note steps that were counted but not recorded."""
        self.gaps.note(MISSED, cause, steps)
        if self.keeper and time.monotonic() >= self.keeper.due_at:
            self.keeper.store()

    def now(self) -> int:
        """The steps that the run's training envs have taken, as far as this process knows."""
        unfiled = 0 if self.settings.is_evaluation else self._unfiled_steps
        self._now = max(self._now, self._training.latest, self._offset + self._filed_steps())
        return self._now + unfiled

    def start_step(self) -> int:
        """`now`, for an episode that begins. An evaluation may have been idle for long."""
        if self.settings.is_evaluation:
            self.listen()
        return self.now()

    def _filed_steps(self) -> int:
        """The steps that the training run's files count. Those of this process are exact."""
        steps = self._training.steps.copy()
        for other in _recorders.values():
            if other.keeper and other.folder == self._training.folder:
                steps[other.keeper.writer.header.rank] = other.keeper.writer.steps
        return sum(steps.values())

    @property
    def folder(self) -> Path:
        """The run folder, wherever it has been moved."""
        return self._peers.folder

    def listen(self) -> None:
        """Hear of the other processes' episodes and steps."""
        self._peers.look()
        if self._training is not self._peers:
            self._training.look()
        limit = self.keeper.limit if self.keeper and self.settings.inherits_size else None
        if limit and (size := self._training.max_size):
            limit.size = sys.maxsize if size < 0 else size

    def join(self, num_envs: int, rules: list[KeepRule]) -> "Seat | None":
        """A seat for so many envs. None if opening a file has failed a moment ago."""
        leave_abandoned()
        if _exiting.is_set() and threading.current_thread().daemon:
            return None  # Python may stop this thread inside HDF5, and then hang
        if self.keeper is None:
            if time.monotonic() < self._retry_at:
                return None
            self._retry_at = time.monotonic() + _RETRY_SECONDS * self.settings.forgives
            with Uninterrupted():
                self.keeper, self._retry_at = self._open(), 0.0
        first = (self._taken + bytes(num_envs)).find(bytes(num_envs))
        self._taken[first : first + num_envs] = b"\1" * num_envs
        if len(self._taken) > self.keeper.writer.header.num_envs:
            self.keeper.writer.amend_header(num_envs=len(self._taken))
        pairs = zip(self.rules, rules, strict=True)
        rules = [shared if type(own) in OUR_RULES else own for shared, own in pairs]
        self.seats[first] = Seat(self, self.keeper, range(first, first + num_envs), rules)
        return self.seats[first]

    def leave(self, seat: "Seat") -> None:
        """Judge the running episodes of a seat, and close the file after the last seat."""
        if self.seats.get(seat.envs.start) is not seat or self.pid != os.getpid():
            return
        with Uninterrupted():
            try:
                if self.settings.options.keep_unfinished:
                    seat.rules = [lambda summary: UNFINISHED]
                if seat.sources:
                    seat.sources[0].finish(seat)
                seat.keeper.store()
            finally:
                if self.seats.pop(seat.envs.start, None):
                    self._taken[seat.envs.start : seat.envs.stop] = bytes(len(seat.envs))
                    for source in seat.sources:
                        seat.keeper.sources.remove(source)
                if self.keeper and not self.seats:
                    self._close(self.keeper)

    def _open(self) -> Keeper:
        settings, folder = self.settings, self.settings.folder
        header = replace(_header(settings), metadata=self._metadata)
        keeper = Keeper.in_free_file(folder, header, settings.options, self.gaps, self._lost_ranks)
        try:
            self._catch_up(keeper)
        except BaseException:
            keeper.close()
            raise
        keeper.on_failure = self.follow if settings.forgives else None
        keeper.writer.steps += self._unfiled_steps
        if not (self._was_open or keeper.writer.header.rank):
            self._note_launch(keeper)
        self._unfiled_steps, self._was_open = 0, True
        return keeper

    def _note_launch(self, keeper: Keeper) -> None:
        """Say how this launch follows on the earlier ones. The process with rank 0 does so once."""
        earlier = keeper.writer.earlier
        if not self.settings.is_evaluation:
            if 0 in earlier.table.columns["cut_short"]:
                step = self._offset + self._filed_steps() + keeper.writer.steps
                said = "%s holds a run: recording carries on at step %s."
                logger.warning(said, self.settings.folder, f"{step:,}")
            self._note_changes(earlier.header.metadata)
        keeper.note_other_tracking()

    def _note_changes(self, before: dict[str, Any]) -> None:
        """A launch's metadata replace the earlier ones, which must not pass unseen."""
        for key, new in self._metadata.items():
            if key in before and exact_json({key: before[key]}) != exact_json({key: new}):
                change = f"{key} was {before[key]!r:.100}, and became {new!r:.100}."
                self.gaps.note("key of the metadata changed", change)

    def _catch_up(self, keeper: Keeper) -> None:
        """Show fresh copies of our rules all earlier episodes of the run, and set the clock."""
        heard = defaultdict[str, set[Any]](set)
        self.rules = [_run_wide(rule, heard) for rule in self.settings.rules]
        counters: list[KeepRule] = [rule for rule in self.rules if type(rule) in OUR_RULES]
        samplers: list[KeepRule] = [rule for rule in counters if isinstance(rule, Every)]
        counters = [rule for rule in counters if rule not in samplers]
        if keeper.limit:
            keeper.limit.is_first = _FirstOfRun(heard)
            counters.append(keeper.limit.is_vital)

        def hear(summary: EpisodeSummary) -> None:
            for rule in counters:
                rule(summary)
            for path, values in summary.firsts.items():
                heard[path].update(values)

        own, folder = keeper.writer.earlier, self.settings.folder
        for summary in own.table.as_judged():
            hear(summary)
            for rule in samplers:
                rule(summary)
        self._peers = self._training = Peers(folder, own.header.rank, hear)
        files = [own, *self._peers.look(_RETRY_SECONDS)]
        if self.settings.is_evaluation:
            self._training = Peers(folder.parent, None, None)
            files = self._training.look(_RETRY_SECONDS)
        unclocked = 0
        if files:
            table = RunIndex(self._training.folder, files).table
            unclocked = int(table.job_steps[table.columns["job_step"] < 0].max(initial=0))
            self._now = max(self._now, int(table.job_steps.max(initial=0)))
        self._training.look(_RETRY_SECONDS)  # or a file that was read early would seem short
        own_steps = 0 if self.settings.is_evaluation else own.header.steps
        self._offset = max(unclocked, self._now - self._filed_steps() - own_steps)

    def _close(self, keeper: Keeper) -> None:
        if keeper.writer.find_file() and self.settings.forgives and not _exiting.is_set():
            keeper.writer.commit()  # if this fails, the episodes wait for the next env, or the exit
        self.keeper, self._now, self._offset = None, 0, 0
        self._peers = self._training = Peers(self.settings.folder, None, None)
        keeper.close()

    def has_lost_its_place(self) -> bool:
        """Whether the open file has been deleted from its folder, or has moved away with it."""
        if self.keeper is None:
            return False
        writer = self.keeper.writer
        return writer.find_file() != rank_path(self.folder, writer.header.rank).resolve()

    def follow(self, cause: str) -> None:
        """Go on in a folder that was moved, or give up a file that is lost for this `cause`."""
        if (keeper := self.keeper) is None:
            return
        if (path := keeper.writer.find_file()) is None:
            self.gaps.note("episodes were in a file that was lost", cause, keeper.writer.total)
            self._lost_ranks |= {keeper.writer.header.rank} & files_in(self.folder).keys()
            self.now()
            self.keeper, self.seats, self._taken, keeper.is_open = None, {}, bytearray(), False
            with suppress(OSError):
                keeper.writer.close()
        elif path.parent != self.folder.resolve():
            run = path.parent.parent if self.settings.is_evaluation else path.parent
            self._training.folder = run
            self._peers.folder = keeper.writer.store.directory = path.parent
            if keeper.limit:
                keeper.limit.folder = run
            logger.warning("Recording goes on in %s.", path.parent)
            keeper.retry_at = 0.0
            keeper.store()


class Seat(Judge):
    """The place of one wrapped env, single or vector, in a shared recorder. It judges its episodes.

    It adds their outcomes before the rules see them, and the clock afterwards.
    """

    def __init__(
        self, shared: SharedRecorder, keeper: Keeper, envs: range, rules: list[KeepRule]
    ) -> None:
        super().__init__(rules, shared.gaps.fault if shared.gaps.forgives else keeper.errors.append)
        self.shared, self.keeper, self.envs, self.watch = shared, keeper, envs, shared.watch
        self.sources: list[Source] = []
        """What holds its running episodes. The first one can end them."""
        self.starts = [shared.now()] * len(envs)
        """For each env, the job's step at which its episode began."""
        self.results: Any = SimpleNamespace(last_info={})
        """Its `last_info` is the info with which the episodes that are judged have ended."""
        self.is_batched = False
        self.crashes: dict[int, dict[str, Any]] = {}
        """By the index of an env that has raised, what to add to its episode's info."""

    def __call__(self, summaries: list[EpisodeSummary], visits: Visits, pack: Pack) -> Judged:
        """Judge the summaries that have rows."""
        if not any(summary.length for summary in summaries):
            return Judged([], {}, {})
        self.shared.listen()
        if self.shared.settings.has_outcomes and (info := self.results.last_info):
            self._add_outcomes(summaries, info)
        while self.shared.ranked and not summaries[0].cut_short:
            name, known = self.shared.ranked.pop(), self.keeper.writer.header.stats
            if name.startswith(OUTCOME) and name not in known:
                said = "keep has Best(by=%r), but the outcomes and stats so far are: %s."
                logger.warning(said, name, ", ".join(known) or "none")
        judged, now = super().__call__(summaries, visits, pack), self.shared.now()
        for at, summary in enumerate(judged.summaries):
            index = summary.env - self.envs.start
            object.__setattr__(summary, "job_step", now)  # `replace` takes ten times as long
            object.__setattr__(summary, "job_start", min(self.starts[index], now))
            self.keeper.env_steps[summary.env] = summary.start_step + summary.length
            if index in self.crashes and (episode := judged.episodes.get(at)):
                info = {**(episode.info or {}), **self.crashes.pop(index)}
                judged.episodes[at] = replace(episode, info=info)
        return judged

    def ask(self, summary: EpisodeSummary) -> list[Any]:
        """The answers of the rules that want an episode. One whose env has raised is kept."""
        answers = super().ask(summary)
        if self.crashes and summary.env - self.envs.start in self.crashes:
            answers.append(Vital("the env raised an error"))
        return answers

    def _add_outcomes(self, summaries: list[EpisodeSummary], info: Any) -> None:
        envs = None
        if self.is_batched:  # the batch is of this step, which is not the last of those cut short
            summaries = [summary for summary in summaries if not summary.cut_short]
            envs = [summary.env - self.envs.start for summary in summaries]
        writer = self.keeper.writer
        for name, at, value in outcomes_in(info, envs):
            stats = writer.header.stats
            if name not in stats and sum(each.startswith(OUTCOME) for each in stats) < MAX_OUTCOMES:
                writer.amend_header(stats={**stats, name: []})
            if writer.header.stats.get(name) == []:
                summaries[at].stats[name] = value  # type: ignore[index]


class _FirstOfRun(FirstVisit):
    """`FirstVisit`, without the values that another process has reached."""

    def __init__(self, heard: dict[str, set[Any]]) -> None:
        self._heard = heard

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        if not summary.firsts:
            return False
        columns = summary.firsts.items()
        new = {p: {v: n for v, n in each.items() if v not in self._heard[p]} for p, each in columns}
        return any(new.values()) and super().__call__(replace(summary, firsts=new))


def _run_wide(rule: KeepRule, heard: dict[str, set[Any]]) -> KeepRule:
    if type(rule) is FirstVisit:
        return _FirstOfRun(heard)
    return copy.deepcopy(rule) if type(rule) in OUR_RULES else rule


def _header(settings: Settings) -> Header:
    clock = TRAINING_CLOCK if settings.is_evaluation else OWN_CLOCK
    size = min(parse_max_size(settings.options.max_size) or -1, sys.maxsize)
    return replace(settings.options.header(1), clock=clock, num_ranks=0, max_size=size)


def _checked_against_folder(settings: Settings) -> Header:
    """The header for a new file, or an error if that would not be of one run with the others."""
    header = _header(settings)
    try:
        make_folder(settings.folder)
    except OSError as error:  # a bad path is a bad argument, but a full disk is a fault
        if not (settings.forgives and error.errno in (errno.ENOSPC, errno.EDQUOT)):
            raise
    for path in files_in(settings.folder).values():
        with suppress(OSError, FormatError):
            stored = read_header(path)
            stored.check_stats(header.stats, path)
            found, given = stored.metadata.get("run_id"), header.metadata.get("run_id")
            if given is not None and str(given) != str(found):
                raise InputError(
                    f"{path} has run_id {found!r}, expected {given!r}: use another folder."
                )
            return replace(header, metadata=stored.metadata | header.metadata)
    return header


def leave_abandoned() -> None:
    """Give up the seats of collected envs. The collector cannot, as it may run within a commit."""
    while abandoned:
        seat = abandoned.pop()
        try:
            seat.shared.leave(seat)
        except Exception as error:  # nobody is there to catch it
            logger.error("Closing the recorder failed: %s", error)


@atexit.register
def _close_all() -> None:
    with lock:
        _exiting.set()
        abandoned.extend(seat for each in _recorders.values() for seat in each.seats.values())
        leave_abandoned()
        for keeper in filter(None, (each.keeper for each in _recorders.values())):
            keeper.close_unasked()


def _forget_parent() -> None:
    _recorders.clear()
    abandoned.clear()
    lock.release()


os.register_at_fork(
    before=lock.acquire, after_in_parent=lock.release, after_in_child=_forget_parent
)
