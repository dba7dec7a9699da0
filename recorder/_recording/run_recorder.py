"""`RunRecorder`: the one way from either hook to a rank's file."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger
from recorder._data.codecs import codec_named
from recorder._data.packing import Judged, PackedEpisode
from recorder._data.spill import ChunkLost
from recorder._data.summary import UNFINISHED, EpisodeSummary, KeepRule
from recorder._envs.recipe import Recipe
from recorder._recording.buffers.finished import Finished, Setup
from recorder._recording.buffers.measures import Measures
from recorder._recording.buffers.totals.tracking import Tracker
from recorder._recording.clock import Clock
from recorder._recording.env_numbers import EnvNumbers
from recorder._recording.filter import Filter, Verdict
from recorder._recording.gaps import MISSED, Gaps
from recorder._recording.memory_limit import MemoryLimit
from recorder._recording.settings import Settings
from recorder._recording.sharing import Sharing, open_free_file
from recorder._recording.size_limit import SizeLimit
from recorder._storage.file_format import files_in
from recorder._storage.header import SUMMARY_ONLY, TRAINING_CLOCK, Header
from recorder._storage.journal.interrupts import Uninterrupted, is_from_handler
from recorder._storage.journal.pace import SHARE
from recorder._storage.json_values import exact_json
from recorder._storage.writer import RankWriter

SUMMARY_SECONDS = 2.0
"""A call commits the waiting summaries of dropped episodes once the last commit is this old."""
RETRY_SECONDS = 1.0
_LOOK_SECONDS = 0.5

TAKEN_IN = "The recorder has taken in these steps all the same: do not repeat the call."


class OpenFile(NamedTuple):
    """The parts of a recorder that last as long as its file is open."""

    writer: RankWriter
    setup: Setup
    filter: Filter
    limit: SizeLimit | None
    memory: MemoryLimit
    numbers: EnvNumbers
    sharing: Sharing | None


class Seat(NamedTuple):
    """The place of some envs in an open file."""

    file: OpenFile
    envs: range
    start_steps: Array
    """The rows that had been recorded under each of their numbers."""


class RunRecorder:
    """Owns one file, and takes finished episodes through the filter, the limits and the writer.

    It alone knows what a fault does: it is raised, or it becomes a gap.
    """

    def __init__(
        self, settings: Settings, header: Header, nearby: Callable[[], dict[int, int]] = dict
    ) -> None:
        """The first `sit` opens the file. `Sharing.listen` explains what `nearby` gives."""
        self.settings, self._header, self._nearby, self.pid = settings, header, nearby, os.getpid()
        is_evaluation = settings.clock == TRAINING_CLOCK
        self.gaps, self.clock = Gaps(is_evaluation=is_evaluation), Clock(int(not is_evaluation))
        self.file: OpenFile | None = None
        self.due_at = 0.0
        """When a hook should call `store`, even if no episode has ended."""
        self._committed_at = self._retry_at = 0.0
        self._errors: list[Exception] = []
        """The faults that the next `store` raises, once it has stored what it can."""
        self._lost_ranks: set[int] = set()

    def __getstate__(self) -> dict[str, Any]:
        """A copy is closed, or it would write through the descriptors of the original."""
        return {"pid": self.pid, "file": None}

    @property
    def forgives(self) -> bool:
        """Whether a fault becomes a gap."""
        return self.settings.on_error == "warn"

    def may_open(self) -> bool:
        """False if there is no file, and opening one has failed a moment ago."""
        return bool(self.file) or time.monotonic() >= self._retry_at

    def sit(self, num_envs: int, rules: Sequence[KeepRule]) -> Seat:
        """A seat for so many envs."""
        if self.file is None:
            self._retry_at = time.monotonic() + RETRY_SECONDS * self.forgives
            with Uninterrupted():
                self.file, self._retry_at = self._open(), 0.0
        file = self.file
        envs, start_steps = file.numbers.take(num_envs)
        if envs.stop > file.writer.header.num_envs:
            file.writer.amend_header(num_envs=envs.stop)
        file.filter.add_envs(envs, rules)
        return Seat(file, envs, start_steps)

    def describe(self, seat: Seat, recipes: Sequence[Recipe]) -> None:
        """Say what plays in the envs of a seat from now on, with one recipe for each."""
        distinct = {id(recipe): recipe for recipe in recipes}  # thousands of envs may share one
        texts = {k: len(distinct) > 1 and exact_json(r.as_stored()) for k, r in distinct.items()}
        first_env = seat.envs.start
        for _, equal in itertools.groupby(recipes, key=lambda recipe: texts[id(recipe)]):
            group = list(equal)
            seat.file.writer.describe_lump(first_env, len(group), group[0].as_stored())
            first_env += len(group)

    def add_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Add the keys that only a later env has."""
        if added := {k: v for k, v in metadata.items() if k not in self._header.metadata}:
            self._header = replace(self._header, metadata=self._header.metadata | added)
            if self.file:
                self.file.writer.amend_header(metadata=self.file.writer.header.metadata | added)

    def listen(self) -> int:
        """Hear of the other processes' episodes and steps, and return the job's step."""
        if (file := self.file) and file.sharing:
            training = file.sharing.training
            self.clock.hear(file.sharing.listen(self._nearby()), training.latest)
            if file.limit and self._inherits_size() and (size := training.max_size):
                file.limit.resize(sys.maxsize if size < 0 else size)
        return self.clock.now()

    def take(
        self, finished: Finished, urged: Mapping[int, str] | None = None, *, unjudged: bool = False
    ) -> None:
        """Queue finished episodes. Signals must be held back, and `store` must follow.

        `urged` has, by env, a reason that keeps its episode whatever the rules say. If they are
        `unjudged`, all are kept as unfinished, and no rule sees them.
        """
        if not finished.summaries:
            return
        file, judged = self.check_open(), Judged([], {}, finished.visits)
        for at, summary in enumerate(finished.summaries):
            if not summary.length:
                continue
            reason = urged.get(summary.env) if urged else None
            verdict = Verdict(UNFINISHED) if unjudged else file.filter.judge(summary, reason)
            if verdict and (episode := self._packed(finished, at, verdict)):
                summary = replace(summary, reason=verdict.reason)
                judged.episodes[len(judged.summaries)] = episode
            judged.summaries.append(summary)
        if judged.summaries:
            self._queue(file, judged)

    def store(self) -> None:
        """Make the queued episodes survive a kill, and sync if it is time."""
        file, now = self.check_open(), time.monotonic()
        self.due_at = now + _LOOK_SECONDS
        if now < self._retry_at:
            return
        errors, self._errors = self._errors, []
        try:
            self._write(file, now)
        except Exception as error:
            if is_from_handler(error):
                raise
            file.memory.note_failure(self.gaps.cause_of(error, logs=self.forgives))
            errors = [error]
            if self.forgives:
                self._retry_at = now + (time.monotonic() - now) / SHARE
                self.drop_if_lost(self.gaps.last_cause)
                return
        if errors:
            errors[0].add_note(TAKEN_IN)
            raise errors[0]

    def fault(self, error: Exception, what: str = "", number: int = 1) -> str:
        """Raise `error`, or forgive it, count `what` it has cost, and return its cause.

        What the program's own signal handler has raised is no fault, so it is always raised.
        """
        if not self.forgives or is_from_handler(error):
            raise error
        cause = self.gaps.cause_of(error, logs=True)
        if what:
            self.note(what, cause, number)
        return cause

    def note(self, what: str, cause: str, number: int = 1) -> None:
        """Count `number` of `what` that the run lacks, for a cause that is no error of ours."""
        self.gaps.note(what, cause, number, self.clock.now())

    def miss(self, cause: str, steps: int) -> None:
        """Note steps that were counted but not recorded."""
        self.note(MISSED, cause, steps)
        if self.file and time.monotonic() >= self.due_at:
            self.store()

    def leave(self, seat: Seat, *, may_wait: bool) -> None:
        """Give up a seat, and close the file after the last.

        If it `may_wait`, a file that cannot be committed stays open for the next env or the exit.
        """
        if seat.file is self.file:
            seat.file.numbers.give_back(seat.envs)
            if seat.file.numbers.are_all_free():
                if may_wait and self.forgives and not seat.file.writer.is_lost():
                    seat.file.writer.commit()
                self.close()

    def check_open(self) -> OpenFile:
        """The open file. Raises if there is none, or it belongs to another process."""
        if os.getpid() != self.pid:
            raise RuntimeError(
                f"This recorder belongs to process {self.pid}, and this is a forked child "
                "of it: make a Recorder in each process, each with its own rank."
            )
        if self.file is None:
            raise InputError(
                "This recorder is closed, expected an open one: make a new one with resume=True."
            )
        return self.file

    def drop_if_lost(self, cause: str) -> None:
        """Give up a file that was deleted or taken over. The next `sit` opens another."""
        if self.file and (writer := self.file.writer).is_lost():
            self.note("episodes were in a file that was lost", cause, writer.total)
            self._lost_ranks |= {writer.header.rank} & files_in(self.settings.folder).keys()
            self.file, self._retry_at = None, 0.0
            self.clock.set_aside()
            with suppress(OSError):
                writer.close()

    def close(self) -> None:
        """Store the last summaries and release the file. A second call does nothing."""
        if (file := self.file) and os.getpid() == self.pid:  # a forked child does not own the file
            with Uninterrupted():
                self._update_header(file)
                self.file, self.clock = None, Clock(self.clock.weight)
                file.setup.measures.warn_of_unseen()
                file.writer.close()

    def _open(self) -> OpenFile:
        settings = self.settings
        if settings.clock:
            writer = open_free_file(settings, self._header, self._lost_ranks)
        else:
            writer = RankWriter(
                settings.folder, self._header, resume=settings.resume, fsync=settings.fsync
            )
        try:
            file = self._catch_up(writer)
        except BaseException:
            writer.close()
            raise
        if not (settings.clock and (self._committed_at or writer.header.rank)):
            self._note_launch(writer)
        self._committed_at = time.monotonic()
        return file

    def _catch_up(self, writer: RankWriter) -> OpenFile:
        """Show the filter all earlier episodes, and set the clock."""
        settings, earlier, header = self.settings, writer.earlier, writer.header
        rules, limit = Filter(settings.keep, is_shared=bool(settings.clock)), None
        if size := settings.max_size or (sys.maxsize if self._inherits_size() else None):
            limit = SizeLimit(writer.folder, header, size, rules.is_first)

        def hear(summary: EpisodeSummary) -> None:
            if limit:
                limit.is_vital(summary)
            (rules.recall if summary.rank == header.rank else rules.hear)(summary)

        for summary in earlier.table.as_judged():
            hear(summary)
        sharing = None
        if settings.clock:
            sharing = Sharing(settings.folder, earlier, hear, self.clock.elsewhere)
            self.clock.hear(sharing.listen(self._nearby()))
        else:
            self.clock = Clock(max(header.num_ranks, 1))
            self.clock.hear(int(earlier.table.job_steps.max(initial=0)))
        seen = {path: each.values for path, each in earlier.table.tracks.items()}
        tracker = Tracker(settings.track, seen, self.fault)
        measures = Measures(settings.stats, tracker, header.stats, self.fault)
        setup = Setup(header.rank, codec_named(settings.compression), writer.store, measures)
        numbers = EnvNumbers(earlier.table.steps_of(header.num_envs))
        return OpenFile(writer, setup, rules, limit, MemoryLimit(), numbers, sharing)

    def _inherits_size(self) -> bool:
        return self.settings.clock == TRAINING_CLOCK and self.settings.is_auto_size

    def _note_launch(self, writer: RankWriter) -> None:
        """Say how this launch follows on the earlier ones."""
        earlier, settings = writer.earlier, self.settings
        if settings.clock and settings.clock != TRAINING_CLOCK:
            if 0 in earlier.table.columns["cut_short"]:
                said = "%s holds a run: recording carries on at step %s."
                logger.warning(said, settings.folder, f"{self.clock.now():,}")
            before = earlier.header.metadata
            for key, new in self._header.metadata.items():
                if key in before and exact_json({key: before[key]}) != exact_json({key: new}):
                    change = f"{key} was {before[key]!r:.100}, and became {new!r:.100}."
                    self.note("key of the metadata changed", change)
        tracked, now = set(earlier.header.track), set(settings.track)
        for name in sorted(tracked ^ now if len(earlier.table) else tracked - now):
            cause = f"The visits to {name!r} leave out the launches that did not track it."
            self.note("launch changed what is tracked", cause)

    def _packed(self, finished: Finished, at: int, verdict: Verdict) -> PackedEpisode | None:
        """The data of an episode that is to be kept. None if a fault has cost it."""
        if verdict.error:
            self._defer(verdict.error, "")
        try:
            return finished.pack(at)
        except ChunkLost:
            return PackedEpisode({}, (), is_lost=True)
        except Exception as error:
            self._defer(error, SUMMARY_ONLY)
            return None

    def _defer(self, error: Exception, what: str) -> None:
        """`fault`, for an error that must not stop the other episodes of its call."""
        cause = self.gaps.cause_of(error, logs=self.forgives)
        if what:
            self.note(what, cause)
        if not self.forgives:
            self._errors.append(error)

    def _queue(self, file: OpenFile, judged: Judged) -> None:
        writer, measures = file.writer, file.setup.measures
        file.numbers.count_rows(judged.summaries)
        if len(measures.names) > len(writer.header.stats):
            writer.amend_header(stats=measures.names)
        if not judged.summaries[0].cut_short:
            file.filter.check_rankings(measures.names)
        losses = file.memory.admit(judged)
        if file.limit and judged.summaries:
            losses += file.limit.admit(judged, self.clock.now())
            writer.limit_sides(file.limit.side_bytes)
        for loss in losses:
            self.note(*loss)
        if judged.summaries:
            writer.add(judged)
            for summary in judged.summaries if judged.visits else ():
                measures.tracker.add(summary.firsts)

    def _write(self, file: OpenFile, now: float) -> None:
        writer = file.writer
        self.gaps.note_standing(file.setup.measures.gaps(), self.clock.now())
        if self.settings.clock:
            writer.note_steps(writer.earlier.header.steps + self.clock.steps)
        if writer.needs_commit or self.gaps.has_news or now >= self._committed_at + SUMMARY_SECONDS:
            self._update_header(file)
            writer.commit()
            self._committed_at = time.monotonic()
            if file.limit:
                file.limit.note_commit()
        writer.log()
        writer.sync_if_due()
        file.memory.note_success()
        writer.store.check()

    def _update_header(self, file: OpenFile) -> None:
        writer = file.writer
        if self.settings.clock:
            writer.note_steps(writer.earlier.header.steps + self.clock.steps)
        if (gaps := self.gaps.added_to(writer.header.gaps)) is not writer.header.gaps:
            writer.amend_header(gaps=gaps)
