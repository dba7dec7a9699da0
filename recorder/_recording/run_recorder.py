"""`RunRecorder`: the one way from either hook to a rank's file."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.packing import Judged, PackedEpisode
from recorder._data.spill import ChunkLost
from recorder._data.summary import UNFINISHED, KeepRule
from recorder._envs.recipe import Recipe
from recorder._recording import process_end
from recorder._recording.buffers.finished import Finished
from recorder._recording.clock import Clock
from recorder._recording.commits import Commits
from recorder._recording.filter import Verdict
from recorder._recording.gaps import MISSED, Gaps
from recorder._recording.open_file import OpenFile, open_file
from recorder._recording.settings import Settings
from recorder._storage.file_format import files_in
from recorder._storage.header import SUMMARY_ONLY, Header
from recorder._storage.journal.interrupts import Uninterrupted, is_from_handler
from recorder._storage.journal.pace import SHARE
from recorder._storage.json_values import exact_json

RETRY_SECONDS = 1.0
"""The longest pause after a failure, so that a kill soon after the disk is well loses nothing."""
_LOOK_SECONDS = 0.5
_NO_CLOCK = "times the other processes were not heard or told, so job_step may lag"

TAKEN_IN = "The recorder has taken in these steps all the same: do not repeat the call."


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
        self,
        settings: Settings,
        header: Header,
        launch: bytes = b"",
        nearby: Callable[[], dict[int, int]] = dict,
    ) -> None:
        """The first `sit` opens the file. `Sharing.look` explains what `nearby` gives."""
        self.settings, self._nearby, self.pid = settings, nearby, os.getpid()
        self.commits = Commits(header, launch)
        self.gaps = Gaps(is_evaluation=settings.is_evaluation)
        self.clock = Clock(int(not settings.is_evaluation))
        self.file: OpenFile | None = None
        self.due_at = self._retry_at = 0.0
        """When a hook should call `store`, even if no episode has ended."""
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
        file = self.file or self._open()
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

    def listen(self) -> int:
        """Hear of the other processes' kept episodes and steps, and return the job's step."""
        if (file := self.file) and file.sharing:
            try:
                heard = file.sharing.look(self._nearby())
            except OSError as error:
                self._note_silence(error)
                return self.clock.now()
            if heard:
                self.clock.hear(heard.steps)
                file.filter.hear(heard.news)
                file.filter.scale(heard.factor)
                if file.limit and self.settings.inherits_size and heard.max_size:
                    file.limit.resize(sys.maxsize if heard.max_size < 0 else heard.max_size)
        return self.clock.now()

    def take(
        self,
        finished: Finished,
        urged: Mapping[int, str] | None = None,
        *,
        unjudged: bool = False,
        is_last: bool = False,
    ) -> None:
        """Queue finished episodes. Signals must be held back, and `store` must follow.

        `urged` has, by env, a reason that keeps its episode whatever the rules say. If they are
        `unjudged`, all are kept as unfinished, and no rule sees them. If the call `is_last`
        before the process ends, some of those that it cuts short are kept as its last moments.
        """
        if not finished.summaries:
            return
        file, judged = self.check_open(), Judged([], {}, finished.visits)
        for at, summary in enumerate(finished.summaries):
            if not summary.length:
                continue
            if summary.firsts:
                summary = file.setup.measures.tracker.settle(summary)
            if finished.has_rows and not finished.has_rows(summary.env):
                judged.summaries.append(summary)  # a rule would spend its picks on nothing
                continue
            reason = urged.get(summary.env) if urged else None
            if is_last and summary.cut_short:
                reason = reason or file.filter.urge_last()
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
            self._tell(file)
            return
        errors, self._errors = self._errors, []
        try:
            self._write(file, now)
        except Exception as error:
            if is_from_handler(error):
                raise
            file.memory.note_failure(self.gaps.cause_of(error, logs=self.forgives))
            errors = [error]
            self._tell(file)
            if self.forgives:
                failed_at = time.monotonic()
                self._retry_at = failed_at + min((failed_at - now) / SHARE, RETRY_SECONDS)
                self.drop_if_lost(self.gaps.last_cause)
                return
        if errors:
            errors[0].add_note(TAKEN_IN)
            raise errors[0]

    def make_room(self) -> None:
        """Rewrite the run's files if `max_size` calls for it. Signals must not be held back."""
        if (file := self.file) and file.limit and file.limit.is_due(time.monotonic()):
            try:
                file.limit.make_room(lambda: self.commits.mark(file))
            except Exception as error:
                error.add_note(TAKEN_IN)
                self.fault(error)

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
        if (file := self.file) and (writer := file.writer).is_lost():
            self.note("episodes were in a file that was lost", cause, writer.total)
            self._lost_ranks |= {writer.header.rank} & files_in(self.settings.folder).keys()
            self.file, self._retry_at = None, 0.0
            self.clock.set_aside()
            with suppress(OSError):
                self._release(file)

    def close(self) -> None:
        """Store the last summaries and release the file. A second call does nothing."""
        if (file := self.file) and os.getpid() == self.pid:  # a forked child does not own the file
            with Uninterrupted():
                self.commits.prepare(file, self.gaps, self.clock)
                self._tell(file)
                self.file, self.clock = None, Clock(self.clock.weight)
                file.setup.measures.warn_of_unseen()
                self._release(file)

    def _open(self) -> OpenFile:
        settings, commits = self.settings, self.commits
        file = open_file(
            settings,
            commits.header,
            commits.launch_id,
            self.clock.elsewhere,
            self._lost_ranks,
            self.fault,
        )
        with Uninterrupted():
            self.file, self._retry_at = file, 0.0
            process_end.watch(self)
            if not file.sharing:
                self.clock = Clock(max(file.writer.header.num_ranks, 1))
                self.clock.hear(file.numbers.job_step)
            commits.begin(self.listen() - self.clock.steps * self.clock.weight)
        earlier, now = file.writer.earlier, set(settings.track)
        tracked = set(earlier.header.track)
        for name in sorted(tracked ^ now if earlier.episodes else tracked - now):
            cause = f"The visits to {name!r} leave out the launches that did not track it."
            self.note("launch changed what is tracked", cause)
        return file

    def _release(self, file: OpenFile) -> None:
        """Close the file. Its slot says what was lost if that fails."""
        with ExitStack() as closing:
            closing.callback(process_end.unwatch, self)
            closing.callback(file.writer.release)
            if file.sharing:
                closing.callback(file.sharing.close)
            if file.limit:
                closing.callback(file.limit.close)
            file.writer.finish()
            if file.sharing:
                file.sharing.note_stored(file.writer.total)

    def _tell(self, file: OpenFile) -> None:
        if file.sharing:
            try:
                file.sharing.tell(
                    self.clock, file.writer.total + file.memory.refused, file.memory.unstored
                )
            except OSError as error:
                self._note_silence(error)

    def _note_silence(self, error: OSError) -> None:
        """The status file is advisory, so its errors are no faults. They do blur the clock."""
        if is_from_handler(error):
            raise error
        self.note(_NO_CLOCK, self.gaps.cause_of(error, logs=self.forgives))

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
        self.commits.note_episodes(file)
        losses = file.limit.admit(judged) if file.limit else []
        for loss in losses + file.memory.admit(judged):
            self.note(*loss)
        if judged.summaries:
            writer.add(judged)
        measures.tracker.conclude(is_stored=bool(judged.summaries))

    def _write(self, file: OpenFile, now: float) -> None:
        writer, commits = file.writer, self.commits
        self.gaps.note_standing(file.setup.measures.gaps(), self.clock.now())
        self._tell(file)  # first, since a commit may wait long for the disk
        if commits.is_due(file, self.gaps, now):
            commits.prepare(file, self.gaps, self.clock)
            writer.commit()
            commits.note_commit(file)
            if file.sharing and (news := file.filter.take_news()):
                file.sharing.tell_news(news, file.limit.size if file.limit else None)
        elif file.sharing:
            writer.note_steps(file.sharing.first_steps + self.clock.steps)
        writer.log()
        was_failing = file.memory.note_success()
        writer.sync_if_due()
        if was_failing:
            self._tell(file)
        writer.store.check()
