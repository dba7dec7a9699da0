"""`Keeper`: the one way from any hook to a rank's file."""

import itertools
import logging
import os
import time
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import FormatError, InputError, logger, whole_number
from recorder._base.files import make_folder
from recorder._base.launcher import launcher_place
from recorder._data.codecs import codec_named
from recorder._data.names import INFOS, under
from recorder._data.packing import Judged
from recorder._data.schema import ColumnType
from recorder._data.summary import UNFINISHED, EpisodeSummary, KeepRule
from recorder._envs.recipe import Recipe
from recorder._recording.buffers.totals.stats import check_stat, parse_stats
from recorder._recording.buffers.totals.tracking import Tracker, parse_track
from recorder._recording.gaps import Gaps
from recorder._recording.judge import Judge, rules_for
from recorder._recording.size_limit import SizeLimit, bytes_of, parse_max_size
from recorder._storage.header import NOT_RECORDED, SUMMARY_ONLY, TRAINING_CLOCK, Header
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.journal.pace import SHARE
from recorder._storage.json_values import exact_json
from recorder._storage.writer import RankWriter

SUMMARY_SECONDS = 2.0
"""A call commits the waiting summaries of dropped episodes once the last commit is this old."""
_LOOK_SECONDS = 0.5
WAITING_BYTES = 256 * 2**20
"""So much of the kept episodes waits while commits fail. Summaries get a quarter more."""
_BATCH_BYTES = 3000
"""The memory of a batch beside its rows. Each failed commit makes one."""

TAKEN_IN = "The recorder has taken in these steps all the same: do not repeat the call."


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords that `Recorder` and the wrappers share. `Recorder` explains them."""

    keep: Any = None
    rank: int | None = None
    metadata: Mapping[str, Any] | None = None
    resume: bool = False
    compression: str | None = "gzip"
    keep_unfinished: bool = False
    fsync: bool = False
    stats: Mapping[str, tuple[str, str]] | None = None
    track: Sequence[str] = ()
    num_ranks: int | None = None
    max_size: int | str | None = None

    def rules(self) -> list[KeepRule]:
        """The keep rules, checked against the stats and the tracked columns."""
        return rules_for(self.keep, parse_stats(self.stats), parse_track(self.track))

    def header(self, num_envs: int) -> Header:
        """The header of a new file, or an error that names a bad argument."""
        place, metadata = launcher_place(), self.metadata
        rank = place.rank if self.rank is None else whole_number(self.rank, "rank")
        if not 0 <= rank < 10**9:
            raise InputError(f"rank is {rank}, expected 0 to 999,999,999.")
        if whole_number(num_envs, "num_envs") < 1:
            raise InputError(f"num_envs is {num_envs}, expected 1 or more.")
        if metadata is not None and not isinstance(metadata, Mapping):
            raise TypeError(
                f"metadata is a {type(metadata).__name__}, expected a dict: try vars()."
            )
        size = place.size if rank == place.rank else 0
        if self.num_ranks is not None:
            size = whole_number(self.num_ranks, "num_ranks")
            if size and not rank < size < 10**9:
                raise InputError(
                    f"num_ranks is {size}, expected more than rank {rank}: pass rank= too."
                )
        return Header(
            rank=rank,
            num_envs=int(num_envs),
            num_ranks=size,
            metadata=dict(metadata or {}),
            stats={name: list(stat) for name, stat in parse_stats(self.stats).items()},
            track=parse_track(self.track),
        )


class Source(Protocol):
    """What holds running episodes: a `Slicer`, or the `EpisodeBuffer` of a single env."""

    def count_running(self) -> int:
        """How many of its envs are in the middle of an episode."""

    def finish(self, judge: Judge) -> None:
        """End every running episode, as neither terminated nor truncated."""


class Keeper:
    """Queues the judged episodes of one file, and commits them when a promise needs it.

    It holds no keep rule: one that refers to its hook would keep that from ever being collected.
    """

    def __init__(
        self,
        folder: Path,
        header: Header,
        options: Options,
        *,
        gaps: Gaps | None = None,
        if_free: bool = False,
    ) -> None:
        """`gaps` comes with a clock of its own. `RankWriter` explains `if_free`."""
        self.codec, self.stats = codec_named(options.compression), parse_stats(options.stats)
        self.gaps, size = gaps or Gaps(), parse_max_size(options.max_size)
        self.writer = RankWriter(
            folder, header, resume=options.resume, fsync=options.fsync, if_free=if_free
        )
        run = folder.parent if header.clock == TRAINING_CLOCK else folder
        self.limit = SizeLimit(run, size, self.gaps, header.rank) if size else None
        earlier = self.writer.earlier.table
        seen = {path: each.values for path, each in earlier.tracks.items()}
        self.tracker = Tracker(header.track, seen, self.gaps)
        self.env_steps = dict(enumerate(earlier.steps_of(self.writer.header.num_envs)))
        """The rows that each env had recorded when it last left the file."""
        self.sources: list[Source] = []
        self.has_wrapper = False
        self.expected: set[str] = set()
        """Columns that a wrapper will have once its env gives them."""
        self.errors: list[Exception] = []
        """What keep rules have raised under a wrapper. The next `store` raises the first."""
        self.on_failure: Callable[[str], None] | None = None
        """If this is set, `store` raises nothing, and tells it the cause."""
        self.due_at = 0.0
        """When a hook should call `store`, even if no episode has ended."""
        self.pid, self.is_open = os.getpid(), True
        self._keeps_unfinished = options.keep_unfinished
        self._columns: set[str] = set()
        self._absent: dict[str, str] = {}
        """For each stat's or tracked column that no step has had, the cause of its gap."""
        self._committed_at, self.retry_at = time.monotonic(), 0.0
        self._failure, self._waiting_bytes = "", 0
        """Why the last `store` failed, and how much has been queued since one worked."""
        self._last = EpisodeSummary()
        if not gaps:
            self.gaps.clock = self._implied_step

    def __getstate__(self) -> dict[str, Any]:
        """A copy is closed, or it would write through the descriptors of the original."""
        return {"pid": self.pid, "is_open": False}

    @classmethod
    def in_free_file(
        cls,
        folder: Path,
        header: Header,
        options: Options,
        gaps: Gaps | None = None,
        avoid: Container[int] = (),
    ) -> Self:
        """Open the file of the header's rank if it is free, and else the first one that is.

        With `resume`, a file is free unless a live recorder has it.
        """
        make_folder(folder)
        taken = (FileExistsError, BlockingIOError, *([FormatError] if header.clock else []))
        ranks = (n for n in itertools.chain([header.rank], itertools.count()) if n not in avoid)
        while True:
            with suppress(*taken):
                mine = replace(header, rank=next(ranks))
                return cls(folder, mine, options, gaps=gaps, if_free=True)

    def serve(self, hook: object, rules: list[KeepRule]) -> None:
        """Show `rules` the earlier episodes, and close at exit or when `hook` is collected."""
        weakref.finalize(hook, self.close_unasked)
        try:
            for summary in self.writer.earlier.table.as_judged():
                for rule in [*rules, self.limit.is_vital] if self.limit else rules:
                    rule(summary)
                self._last = summary
        except BaseException:
            self.close()
            raise
        self.note_other_tracking()

    def note_other_tracking(self) -> None:
        """Note a gap for each column that only some of the file's launches track."""
        before, now = set(self.writer.earlier.header.track), set(self.tracker.names)
        for name in sorted(before ^ now if len(self.writer.earlier.table) else before - now):
            cause = f"The visits to {name!r} leave out the launches that did not track it."
            self.gaps.note("launch changed what is tracked", cause)

    def steps_of(self, envs: range) -> Array:
        """The rows that each of these envs has recorded before its hook began."""
        return np.array([self.env_steps.get(env, 0) for env in envs], np.int64)

    def check_open(self) -> None:
        """Raise if the file is closed, or belongs to another process."""
        if os.getpid() != self.pid:
            raise RuntimeError(
                f"This recorder belongs to process {self.pid}, and this is a forked child "
                "of it: make a Recorder in each process, each with its own rank."
            )
        if not self.is_open:
            raise InputError(
                "This recorder is closed, expected an open one: make a new one with resume=True."
            )

    def check_columns(self, types: Mapping[str, ColumnType]) -> None:
        """Raise unless the stats and tracked columns are among `types`, or expected to come.

        A recorder that forgives has a gap for such a column, until that comes after all.
        """
        known = [*types, *self.expected, *(self._columns if self.gaps.forgives else ())]
        wanted = [(f"stats[{name!r}]", stat.column) for name, stat in self.stats.items()]
        for argument, name in wanted + [("track", name) for name in self.tracker.names]:
            may_come = any(under([name], path) for path in self.expected)
            if may_come or under(known, name):
                self.gaps.withdraw(self._absent.pop(name, ""))
            elif name not in self._absent:
                fix = "record it, or correct the name"
                if name.startswith(INFOS):
                    fix = f"give the wrapper info_keys=[{name.split('/')[1]!r}]"
                said = f"{argument} names {name!r}, but the columns are {', '.join(types)}: {fix}."
                if not self.gaps.forgives:
                    raise InputError(said)
                self._absent[name] = f"{said} If it comes later, it counts from then on."
                self.gaps.note("stat or tracked column had no values", self._absent[name])
        for name, stat in self.stats.items():
            try:
                check_stat(name, stat.column, types)
            except InputError as error:
                self.gaps.fault(error, "stat had no values")
                self.stats[name] = stat._replace(column="")
        self.tracker.paths(types)
        self._columns.update(types)

    def describe(self, first_env: int, recipes: Sequence[Recipe]) -> None:
        """Say what plays in these envs from now on, with one recipe for each."""
        distinct = {id(recipe): recipe for recipe in recipes}  # thousands of envs may share one
        texts = {
            key: len(distinct) > 1 and exact_json(r.as_stored()) for key, r in distinct.items()
        }
        for _, equal in itertools.groupby(recipes, key=lambda recipe: texts[id(recipe)]):
            group = list(equal)
            self.writer.describe_lump(first_env, len(group), group[0].as_stored())
            first_env += len(group)

    def add(self, judged: Judged) -> None:
        """Queue the finished episodes that there is room for."""
        if not judged.summaries:
            return
        self._last = judged.summaries[-1]
        is_lost = judged.episodes and any(each.is_lost for each in judged.episodes.values())
        if (self._failure or is_lost) and not self._fit_into_memory(judged):
            return
        if self.limit:
            if not self.limit.admit(judged):
                return
            self.writer.side_bytes = self.limit.side_bytes
        self.writer.add(judged)
        for summary in judged.summaries if judged.visits else ():
            self.tracker.add(summary.firsts)

    def store(self) -> None:
        """Make the queued episodes survive a kill, and sync if it is time."""
        self.check_open()
        writer, now = self.writer, time.monotonic()
        self.due_at = now + _LOOK_SECONDS
        if now < self.retry_at:
            return
        errors, self.errors[:] = self.errors[:1], []
        try:
            is_due = now - self._committed_at >= SUMMARY_SECONDS
            if is_due or writer.needs_commit or self.gaps.has_news:
                self._note_gaps()
                writer.commit()
                self._committed_at = time.monotonic()
                if self.limit:
                    self.limit.note_commit()
            writer.log()
            writer.sync_if_due()
            self._failure, self._waiting_bytes = "", 0
            writer.store.check()
            if errors:
                raise errors[0]
        except Exception as error:
            if error not in errors:
                self._failure = self.gaps.cause_of(error)
            if not self.on_failure:
                error.add_note(TAKEN_IN)
                raise
            self.retry_at = now + (time.monotonic() - now) / SHARE
            self.on_failure(self.gaps.cause_of(error))

    def close(self) -> None:
        """Store the last summaries and release the file. A second call does nothing."""
        if not self.is_open or os.getpid() != self.pid:  # a forked child does not own the file
            return
        with Uninterrupted():
            self.is_open = False
            try:
                for source in self.sources if self._keeps_unfinished else ():
                    source.finish(Judge([lambda summary: UNFINISHED]))
                self._report_oddities()
            finally:
                self.sources = []
                self._note_gaps()
                self.writer.close()

    def close_unasked(self) -> None:
        """Close at exit or on garbage collection, where nobody could catch an error."""
        try:
            self.close()
        except OSError as error:
            logger.error("Closing the recorder failed: %s", error)

    def _implied_step(self) -> int:
        """The `job_step` that readers will give the last episode."""
        header = self.writer.header
        return (
            (self._last.start_step + self._last.length) * header.num_envs * max(header.num_ranks, 1)
        )

    def _note_gaps(self) -> None:
        stored = self.writer.header.gaps
        if (gaps := self.gaps.added_to(stored)) is not stored:
            self.writer.amend_header(gaps=gaps)

    def _fit_into_memory(self, judged: Judged) -> bool:
        """Drop the episodes that cannot wait for the disk. False if not even summaries can."""
        cause = self._failure or "The disk had no room for their rows while they ran."
        if self._waiting_bytes > 1.25 * WAITING_BYTES:
            self.gaps.note(NOT_RECORDED, cause, len(judged.summaries))
            return False
        self._waiting_bytes += _BATCH_BYTES + sum(map(bytes_of, judged.summaries))
        for at, episode in list(judged.episodes.items()):
            if episode.is_lost or self._waiting_bytes > WAITING_BYTES:
                judged.drop(at)
                self.gaps.note(SUMMARY_ONLY, cause)
            else:
                self._waiting_bytes += episode.nbytes
        return True

    def _report_oddities(self) -> None:
        """Warn of the mistakes that no single call shows."""
        if running := sum(source.count_running() for source in self.sources):
            has_no_ends = not (self.writer.total or self.has_wrapper)
            logger.log(
                logging.WARNING if has_no_ends or self._last.cut_short else logging.INFO,
                "Dropped %d running episodes; keep_unfinished stores them.%s",
                running,
                " No episode ever ended: if some did, pass `ends=` or `starts=`." * has_no_ends,
            )
        for path in sorted(self.expected) if self._columns else ():
            if path.startswith(INFOS) and not under(self._columns, path):
                key = path.removeprefix(INFOS)
                logger.warning("info_keys has %r, but no step's info had a value for it.", key)
