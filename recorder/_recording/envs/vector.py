"""Record a vector env, in any autoreset mode."""

import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from recorder._base.arrays import Array, to_array
from recorder._base.errors import InputError
from recorder._data.names import ROOM
from recorder._data.packing import Details
from recorder._envs.describe import recipes_of
from recorder._envs.rewards import REWARD_OF, reward_parts, total_of
from recorder._envs.start import Start
from recorder._recording.breaks import ACTIONS, OBSERVATIONS
from recorder._recording.buffers.finished import NOTHING, Finished
from recorder._recording.buffers.row_types import Row
from recorder._recording.buffers.vector_buffer import Endings, VectorBuffer
from recorder._recording.envs.autoreset import SAME_STEP
from recorder._recording.envs.columns import row_of, warn_of_lost_step, warn_of_preprocessing
from recorder._recording.envs.finals import Finals, Returned, StepResults
from recorder._recording.envs.infos import batched, reported
from recorder._recording.envs.no_video import warn_if_no_video
from recorder._recording.envs.positions import Positions
from recorder._recording.envs.recording import NO_RESET, EnvOptions, Recording
from recorder._recording.envs.reels import Reels
from recorder._recording.envs.tap import Note
from recorder._recording.envs.vector_kind import VectorKind
from recorder._recording.envs.vector_stats import VectorStats
from recorder._recording.footage import Footage
from recorder._recording.gaps import MISSED
from recorder._recording.run_recorder import RunRecorder, Seat
from recorder._storage.journal.interrupts import Uninterrupted

_NO_TAP = "episodes may lack their start and their last values"
_UNKNOWN, _AS_IT_IS = Start(), nullcontext()


class VectorRecording(Recording):
    """Records the `observations`, `actions`, `rewards` and `room` of all envs of a vector env."""

    _buffer: VectorBuffer

    def __init__(
        self, env: Any, options: EnvOptions, autoreset_mode: Any, rows_from: int | None
    ) -> None:
        self._kind = kind = VectorKind(env, autoreset_mode)
        spaces = env.single_observation_space, env.single_action_space
        super().__init__(options, spaces, kind.size)
        self._rows_from = rows_from if rows_from and rows_from < kind.size else None
        self._copied = None if _reads_all_rows(options) else self._rows_from
        """Of so many envs the observations and the actions are copied. None is all."""
        self._results = StepResults(env, self._columns, kind.mode)
        self._stats = VectorStats(env, kind.dialect.bookkeeping, is_on=options.outcomes)
        self._recipes, self._positions = recipes_of(env), Positions(kind.size, kind.mode)
        self._held: Any = None
        warn_of_preprocessing(env)
        self._columns.warn_if_lost(self._recipes)
        self._reels: Reels | None = None
        try:
            self._tap(env, self._find_recorder(recipe.id for recipe in self._recipes))
        except BaseException:
            self.close()
            raise
        if not (self._reels or options.cameras.scene):
            warn_if_no_video(env, self._recipes, self._columns, has_starts=kind.has_single_envs)

    def hold(self, value: Any) -> Any:
        """Hold what the second half of an asynchronous call needs; return what was held."""
        held, self._held = self._held, value
        return held

    def note_unseen(self, name: str) -> None:
        """The caller steps the envs by a method whose results we do not see."""
        self._lose_track()
        error = InputError(f"The env is stepped by {name}(): call step() to record it.")
        self._fault(error, "calls were not recorded")

    def before_reset(self, env: Any, arguments: Mapping[str, Any]) -> Any:
        is_copy, run = self._run is None, self._find_recorder()
        if is_copy:
            self._tap(env, run)
        if not self._find_seat(run):
            return None
        self._cause = NO_RESET
        self._catch_up(run)
        plan = self._kind.plan_reset(arguments.get("options"))
        self._stats.before_reset()
        self._positions.leave()
        return plan

    def after_reset(self, env: Any, before: Any, result: Any) -> None:
        run, seat, kind, positions = self._run, self._seat, self._kind, self._positions
        if not (run and seat):
            return
        chosen, may_ignore_mask, start = before
        observations = self._columns.observations.copy_first(result[0], self._copied)
        info = batched(result[1])
        with Uninterrupted():
            if may_ignore_mask:
                chosen = positions.really_reset(chosen, observations)
            envs = np.flatnonzero(chosen).tolist()
            notes = self._notes(run, envs)
            self._end(run, envs, kind.dialect.in_doubt, notes)
            kind.dialect.reset(chosen, info)
            positions.note_reset(chosen, resets_again=kind.resets_again)
            starts = self._starts(envs, info, notes, run.clock.now(), start)
            positions.arrive(observations, self._stats.begin(starts, info))
            if self._reels:
                self._reels.begin(starts)
            self._breaks.note_batch(OBSERVATIONS, observations, starts.__contains__)
            run.store()
        run.make_room()

    def before_step(self, action: Any) -> Row | None:
        if (run := self._run) is None:
            return None
        if not (run.forgives or self._positions.was_reset):
            raise ResetNeeded("Call reset() before step(): the recorder saw no first frame.")
        if not self._find_seat(run):
            return None
        self._catch_up(run)
        taken = self._columns.actions.copy_first(action, self._copied)
        self._positions.leave()
        return self._columns.actions.as_batch(taken) if self._kind.takes_one_action else taken

    def after_step(self, taken: Row | None, result: Any) -> None:
        if (run := self._run) is None:
            return
        positions = self._positions
        steps, missed = positions.count_steps(self._kind.dialect.paused)
        run.clock.count(steps)
        if taken is None or self._seat is None:
            positions.skip_all(knows_ends=False)
            positions.leave()
            self._columns.take_annotations()
            run.miss(self._cause, steps)
            return
        try:
            self._record(run, self._seat, taken, result)
        except Exception as error:
            if isinstance(error, InputError):
                said = f"At step {positions.calls - 1} of the vector env, {error}"
                error = InputError(said).with_traceback(error.__traceback__)
            self._cause = run.fault(error, MISSED, steps)
            return
        if missed:
            run.note(MISSED, self._cause, missed)
        run.store()
        run.make_room()

    def _record(self, run: RunRecorder, seat: Seat, taken: Row, result: Any) -> None:
        """Add one step to the running episodes. If it is refused, they end before it."""
        raw, rewards, terminated, truncated, info = result
        columns, dialect, positions = self._columns, self._kind.dialect, self._positions
        batches = columns.observations.copy_first(raw, self._copied)
        info, size = batched(info), self._kind.size
        terminated = _flags(terminated, "terminated", size)
        truncated = _flags(truncated, "truncated", size)
        parts = reward_parts(rewards, size) if isinstance(rewards, dict) else {}
        rewards = total_of(parts) if parts else rewards
        rewards, terminated = dialect.read(to_array(rewards), terminated, truncated, info)
        if (late := dialect.ended_before) is not None and late.any():
            positions.note_late_ends(envs := np.flatnonzero(late).tolist())
            self._end(run, envs, late, {})
        idle, ended, started = positions.note_step(terminated | truncated, dialect.paused)
        if self._reels:
            self._reels.note_step(idle, started)
        notes = self._notes(run, {*ended, *started}) if ended or started else {}
        step = Returned(raw, batches, info, idle, ended, notes)
        now = run.listen() if ended or (started and not run.clock.weight) else run.clock.now()
        starts = self._starts(started, self._results.of_resets(step), notes, now) if started else {}
        before = positions.take_observations()
        try:
            sparse = self._results.columns(step, run.fault)
            for name, part in parts.items():
                sparse[REWARD_OF + name] = part, np.ones(size, bool)
            self._stats.add(step, self._results)
            self._note_breaks(step, taken, starts)
            if before or len(idle) < size:  # else the envs have not been seen since a lost step
                row = columns.stored(before, self._copied or size) | taken
                row["rewards"] = rewards.copy()
                endings = self._endings_of(step, terminated, truncated, now) if ended else None
                with Uninterrupted() if ended else _AS_IT_IS:
                    finished, before = self._buffer.add(row, sparse, idle, endings), {}
                    self._take(run, seat, finished)
        except Exception:
            positions.arrive(before, {})
            self._lose_step(run, knows_ends=True)
            self._arrive(step, starts)
            raise
        self._arrive(step, starts)

    def _note_breaks(self, step: Returned, taken: Row, starts: dict[int, Start]) -> None:
        """Look at all but the observations that begin new episodes."""
        self._breaks.note_batch(ACTIONS, taken, lambda env: env not in step.idle)
        self._breaks.note_batch(OBSERVATIONS, step.batches, lambda env: env not in starts)
        if starts and self._kind.mode == SAME_STEP and self._results.may_end_broken(step):
            for env in (env for env in step.ended if env < (self._copied or self._kind.size)):
                self._breaks.note_row(OBSERVATIONS, self._results.finals(step)(env), env)

    def _arrive(self, step: Returned, starts: dict[int, Start]) -> None:
        if starts:
            self._breaks.note_batch(OBSERVATIONS, step.batches, starts.__contains__)
            starts = self._stats.begin(starts, self._results.first_infos(step))
            if self._reels:
                self._reels.begin(starts)
        self._positions.arrive(step.batches, starts)

    def _endings_of(self, step: Returned, terminated: Array, truncated: Array, now: int) -> Endings:
        """The episodes that the envs themselves have ended in a step."""
        envs = step.ended
        outcomes = self._stats.of_ended(step, self._positions.starts)
        flags = terminated[envs].tolist(), truncated[envs].tolist(), [False] * len(envs)
        return self._endings(envs, flags, now, outcomes, self._results.finals(step), {})

    def _endings(
        self,
        envs: list[int],
        flags: tuple[list[bool], ...],
        now: int,
        outcomes: list[dict[str, float]] | None,
        finals: Finals,
        infos: Mapping[int, Any],
    ) -> Endings:
        """`flags` has `terminated`, `truncated` and `cut_short` for each of `envs`."""
        starts = [self._positions.starts[env] for env in envs]

        def details(at: int) -> Details:
            return self._columns.details(finals(envs[at]), starts[at], infos.get(envs[at], {}))

        terminated, truncated, cut = flags
        return Endings(envs, terminated, truncated, cut, starts, now, outcomes, details)

    def _finish(
        self,
        run: RunRecorder,
        envs: list[int],
        terminated: Array | None,
        infos: Mapping[int, Any],
        notes: dict[int, Note] | None,
        *,
        truncated: bool = True,
    ) -> Finished:
        """End episodes at their last observations. Those not `terminated` are cut short.

        `notes` is None if the last infos may be of a step that the episodes lack.
        """
        is_over = [False] * len(envs) if terminated is None else terminated[envs].tolist()
        cut = [not each for each in is_over]
        flags = is_over, [truncated and each for each in cut], cut
        finals = functools.partial(row_of, self._positions.observations)
        outcomes = self._stats.of_running(envs, notes, self._positions.starts)
        endings = self._endings(envs, flags, run.listen(), outcomes, finals, infos)
        return self._buffer.finish(endings) if envs else NOTHING

    def _end(
        self,
        run: RunRecorder,
        envs: list[int],
        terminated: Array | None,
        notes: dict[int, Note] | None,
    ) -> None:
        if seat := self._seat:
            with Uninterrupted():
                self._take(run, seat, self._finish(run, envs, terminated, {}, notes))

    def _starts(
        self,
        envs: list[int],
        info: Mapping[str, Any],
        notes: dict[int, Note],
        now: int,
        untapped: Start = _UNKNOWN,
    ) -> dict[int, Start]:
        """How the episodes of `envs` have begun, whose resets gave `info`."""
        unknown = untapped.at(now)
        starts = dict.fromkeys(envs, unknown)
        for env in envs if notes else ():
            if env in notes and (start := notes[env].start):
                starts[env] = start.at(now)
        for env, room in zip(envs, reported(info, ROOM, envs), strict=True) if ROOM in info else ():
            starts[env] = starts[env].with_reported(None, room)
        if not (infos := self._columns.infos).keys.isdisjoint(info):
            for env, row in zip(envs, infos.of_resets(info, envs, self._kind.size), strict=True):
                starts[env] = starts[env]._replace(infos=row)
        return starts

    def _notes(self, run: RunRecorder, envs: Iterable[int]) -> dict[int, Note]:
        notes = self._kind.taps.notes(envs)
        for note in notes.values():
            if note.fault:
                run.fault(InputError(f"An env could not be read, for {note.fault}"), _NO_TAP)
        return notes

    def _tap(self, env: Any, run: RunRecorder) -> None:
        kind, plan = self._kind, self._options.cameras
        is_tapped = kind.tap(env, plan)
        camera = None if kind.has_single_envs else plan.camera(env, is_batch=True)
        self._reels = (
            Reels(env, kind.taps.footage, camera) if camera or kind.taps.has_cameras else None
        )
        if not is_tapped:
            run.fault(InputError("An env does not let us set its step and reset."), _NO_TAP)

    def _catch_up(self, run: RunRecorder) -> None:
        """Truncate the episodes that lost a step.

        This waits for the next call, so that after Ctrl-C they count as unfinished.
        """
        run.check_open()
        if self._positions.is_under_way:
            self._lose_step(run, knows_ends=False)

    def _lose_step(self, run: RunRecorder, *, knows_ends: bool) -> None:
        """The envs may have moved without us. Their episodes must not go on over that gap."""
        if self._positions.was_reset:
            warn_of_lost_step(self._columns.warn)
        self._end(run, list(range(self._kind.size)), self._kind.dialect.in_doubt, None)
        self._positions.skip_all(knows_ends=knows_ends)
        self._columns.take_annotations()

    def _sit(self, run: RunRecorder, seat: Seat) -> None:
        run.describe(seat, self._recipes)
        setup, tuples = seat.file.setup, self._columns.tuples
        self._buffer = VectorBuffer(
            setup, seat.envs, seat.start_steps, tuples, self._rows_from, self._copied
        )
        self._stats.measure_with(setup.measures)
        self._positions.skip_all(knows_ends=True)

    def _footage_of(self) -> Callable[[int], Footage | None] | None:
        reels, first = self._reels, self._seat.envs.start if self._seat else 0
        return (lambda env: reels.running.get(env - first)) if reels else None

    def _lose_track(self) -> None:
        self._positions.leave()

    def _fatal_actions(self, taken: Row) -> dict[int, Row]:
        envs = self._kind.taps.raisers() or self._positions.running()
        size = self._copied or self._kind.size
        return {env: row_of(taken, env) for env in envs if env < size}

    def _cut_short(
        self, run: RunRecorder, seat: Seat, infos: Mapping[int, Any], *, truncated: bool
    ) -> Finished:
        terminated = self._kind.dialect.in_doubt if truncated else None
        envs = list(range(self._kind.size))
        notes = self._kind.taps.running_notes(self._kind.taps.raisers() if infos else envs)
        is_exact = bool(infos) or not self._positions.is_under_way
        finished = self._finish(
            run, envs, terminated, infos, notes if is_exact else None, truncated=truncated
        )
        self._positions.skip_all(knows_ends=False)
        self._columns.take_annotations()
        return finished


def _reads_all_rows(options: EnvOptions) -> bool:
    """Whether summaries depend on the observations or the actions."""
    settings = options.settings
    names = [*settings.track, *(stat.column for stat in settings.stats.values())]
    return bool(options.columns) or any(
        n.partition("/")[0] in (OBSERVATIONS, ACTIONS) for n in names
    )


def _flags(value: Any, name: str, size: int) -> Array:
    flags = to_array(value)
    if flags.dtype == bool and flags.shape == (size,):
        return flags
    if flags.size != size or flags.dtype.hasobject:
        raise InputError(f"{name} is {value!r:.60}, expected one flag for each of {size} envs.")
    return np.asarray(flags.ravel() != 0)
