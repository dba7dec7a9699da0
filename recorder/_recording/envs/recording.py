"""What the recording of a single env and that of a vector env have in common."""

import os
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from recorder._data.summary import CRASHED, Vital
from recorder._recording import process_end, recorders
from recorder._recording.breaks import Breaks
from recorder._recording.buffers.finished import Finished
from recorder._recording.buffers.row_types import Row
from recorder._recording.envs.camera import CameraPlan
from recorder._recording.envs.columns import ColumnMaker, WrapperColumns
from recorder._recording.footage import Footage, take_with_footage
from recorder._recording.launches import Overtaken
from recorder._recording.run_recorder import RunRecorder, Seat
from recorder._recording.settings import Settings
from recorder._storage.journal.interrupts import Uninterrupted, is_from_handler

NO_RESET = "The env went on without a reset, after its episode had ended or was interrupted."
_CRASHED = Vital(CRASHED)


class EnvOptions(NamedTuple):
    """The arguments of `wrap`. The envs of one file may differ in all but the `settings`."""

    settings: Settings
    outcomes: bool
    info_keys: Sequence[str]
    columns: ColumnMaker | None
    observations: bool
    keep_unfinished: bool
    cameras: CameraPlan = CameraPlan(finds_scene=False)


class Recording(ABC):
    """Turns the calls of one wrapped env into rows, and hands finished episodes to its recorder.

    It holds no env, so that one which nobody closes can be collected.
    """

    def __init__(self, options: EnvOptions, spaces: tuple[Any, Any], num_envs: int | None) -> None:
        """`num_envs` is None for a single env."""
        self._options, self._num_envs = options, num_envs
        self._columns = WrapperColumns(
            *spaces, options.info_keys, options.columns, stores_observations=options.observations
        )
        self._run: RunRecorder | None = None
        """None in a copy of the env, and after a close. A reset then finds the recorder."""
        self._seat: Seat | None = None
        self._breaks, self._cause = Breaks(), NO_RESET
        """Why steps are being missed, if they are."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as a planner makes to look ahead, records nothing unless it is reset."""
        return vars(self) | dict.fromkeys(("_run", "_seat", "_buffer"))

    @abstractmethod
    def before_reset(self, env: Any, arguments: Mapping[str, Any]) -> Any:
        """What `after_reset` needs, or None if the episodes that follow cannot be recorded."""

    @abstractmethod
    def after_reset(self, env: Any, before: Any, result: Any) -> None:
        """Begin the episodes that a reset has started."""

    @abstractmethod
    def before_step(self, action: Any) -> Row | None:
        """Our copy of the action, or None if this step is not recorded."""

    @abstractmethod
    def after_step(self, taken: Row | None, result: Any) -> None:
        """Count a step, and record it or note that it was missed."""

    @abstractmethod
    def _sit(self, run: RunRecorder, seat: Seat) -> None:
        """Make the buffer of running episodes for a new seat."""

    @abstractmethod
    def _lose_track(self) -> None:
        """See to it that no running episode goes on over a step that may be missing."""

    @abstractmethod
    def _fatal_actions(self, taken: Row) -> dict[int, Row]:
        """By index, the actions of the envs that may have raised in the step just tried."""

    @abstractmethod
    def _cut_short(
        self, run: RunRecorder, seat: Seat, infos: Mapping[int, Any], *, truncated: bool
    ) -> Finished:
        """End the running episodes now. `infos` has, by index, what to store with some."""

    @abstractmethod
    def _footage_of(self) -> Callable[[int], Footage | None] | None:
        """From an env's number to the footage of its episode. None if there are no cameras."""

    def guarded(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Call one of the methods. If the recorder forgives its error, the result is None."""
        with recorders.lock:
            try:
                return call(*arguments)
            except Exception as error:
                self._cause = self._fault(error)
                self._lose_track()
                return None

    def annotate(self, columns: dict[str, Any]) -> None:
        """Add values to the row of the next step."""
        try:
            self._columns.annotate(columns, self._num_envs)
        except Exception as error:
            self._fault(error, "steps lack the values of `annotate`", self._num_envs or 1)

    def keep_crash(self, error: Exception, taken: Row | None) -> None:
        """Keep the episodes whose env has raised. No fault of ours may hide the env's error."""
        run, seat = self._run, self._seat
        if not (taken is not None and run and seat) or is_from_handler(error):
            return
        with recorders.lock, Uninterrupted(), suppress(Exception):
            self.guarded(self._end_in_crash, run, seat, error, taken)

    def close(self) -> None:
        """Judge the running episodes, and give up the seat. If the process is ending, keep some."""
        recorders.release(self)
        recorders.close_abandoned()
        run, seat = self._run, self._seat
        if run and run.pid == os.getpid() and run.clock.steps and not (seat or run.file):
            seat = self._take_seat(run)  # a last try, so that the run tells of the missed steps
        if run and seat and seat.file is run.file and run.pid == os.getpid():
            with Uninterrupted():
                try:
                    finished = self._cut_short(run, seat, {}, truncated=False)
                    is_last = process_end.is_last_close(is_evaluation=run.settings.is_evaluation)
                    unjudged = self._options.keep_unfinished
                    self._take(run, seat, finished, unjudged=unjudged, is_last=is_last)
                    run.store()
                finally:
                    self._seat = None
                    run.leave(seat, may_wait=not process_end.exiting.is_set())
        self._seat = None
        if not process_end.exiting.is_set():
            self._run = None

    def _take(
        self,
        run: RunRecorder,
        seat: Seat,
        finished: Finished,
        urged: Mapping[int, str] | None = None,
        **how: bool,
    ) -> None:
        """`run.take`, with what was broken in the episodes, and what it takes to watch them."""
        if finished.summaries:
            finished = self._breaks.attach(finished, seat.envs.start, seat.file.setup.measures)
            scene, footage_of = self._options.cameras.scene, self._footage_of()
            take_with_footage(run, finished, scene, footage_of, urged, **how)

    def _find_recorder(self, env_ids: Iterable[str | None] = ()) -> RunRecorder:
        """The recorder of this process for the env's folder."""
        if self._run and _is_left_behind():
            return self._run
        if not (self._run and self._run.pid == os.getpid() and recorders.has(self)):
            self._run = self._seat = None
            with recorders.lock:
                settings, ids = self._options.settings, set(filter(None, env_ids))
                self._run = recorders.recorder_for(settings, self, ids)
        return self._run

    def _find_seat(self, run: RunRecorder) -> Seat | None:
        """The env's seat in the open file. It takes a new one if it must and can."""
        if not (self._seat and self._seat.file is run.file):
            self._seat, self._cause = None, run.gaps.last_cause or NO_RESET
            recorders.close_abandoned()
            if run.may_open() and not _is_left_behind():
                self._take_seat(run)
        return self._seat

    def _take_seat(self, run: RunRecorder) -> Seat:
        seat = run.sit(self._num_envs or 1, self._options.settings.keep)
        seat.file.setup.measures.expect(self._columns.expected)
        self._sit(run, seat)
        self._seat = seat
        return seat

    def _fault(self, error: Exception, what: str = "", number: int = 1) -> str:
        """Hand an error to the recorder. An env that has none yet gets one for the purpose."""
        if isinstance(error, Overtaken):  # a refusal, as in `wrap`, and no fault
            raise error
        settings = self._options.settings
        return (self._run or RunRecorder(settings, settings.header(1))).fault(error, what, number)

    def _end_in_crash(self, run: RunRecorder, seat: Seat, error: Exception, taken: Row) -> None:
        text, infos = "".join(traceback.format_exception_only(error)).strip(), {}
        for index, row in self._fatal_actions(taken).items():
            action = self._columns.actions.nest({path: array[()] for path, array in row.items()})
            infos[index] = {"error": text, "action": action}
        self._cause = f"The env raised {type(error).__name__}, and was not reset."
        finished = self._cut_short(run, seat, infos, truncated=True)
        urged = {seat.envs[index]: _CRASHED for index in infos}
        self._take(run, seat, finished, urged)
        if empty := urged.keys() - {each.env for each in finished.summaries if each.length}:
            cause = f"The env raised {type(error).__name__}."
            run.note("episodes ended at their first step", cause, len(empty))
        run.store()


def _is_left_behind() -> bool:
    """Whether Python is exiting, and may stop this thread inside HDF5 and then hang."""
    return process_end.exiting.is_set() and threading.current_thread().daemon
