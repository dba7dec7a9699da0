"""Record a single env, beneath anybody's preprocessing."""

import functools
from collections.abc import Callable, Iterator, Mapping
from time import monotonic
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from recorder._envs.describe import recipe_as_given, spec_now, time_limit_of
from recorder._envs.rewards import REWARD_OF, reward_parts, total_of
from recorder._envs.start import Start
from recorder._recording import recorders
from recorder._recording.breaks import ACTIONS, OBSERVATIONS
from recorder._recording.buffers.episode_buffer import EpisodeBuffer
from recorder._recording.buffers.finished import Finished
from recorder._recording.buffers.row_types import Row
from recorder._recording.envs.columns import as_flag, warn_of_lost_step, warn_of_preprocessing
from recorder._recording.envs.no_video import warn_if_no_video
from recorder._recording.envs.outcomes import TRAINERS_KEYS, Found, copy_of, outcomes_in
from recorder._recording.envs.plain import PlainCopies
from recorder._recording.envs.recording import NO_RESET, EnvOptions, Recording
from recorder._recording.envs.resets import start_after, start_before
from recorder._recording.envs.terms import Terms
from recorder._recording.footage import Footage
from recorder._recording.gaps import MISSED
from recorder._recording.run_recorder import RunRecorder, Seat
from recorder._storage.journal.interrupts import Uninterrupted

# Where the env stands. It stays STEPPING if an error or Ctrl-C comes before a row is stored.
NEW, RECORDING, STEPPING, ENDED, IDLE = range(5)

_MAPPINGS = (dict, Mapping)  # the first is much quicker to check
_AFTER_THE_END = (
    "Steps between the end of an episode and the next reset() are not recorded. "
    "If the env resets itself, put the recorder beneath the wrapper that does so."
)


class SingleRecording(Recording):
    """It notes the env's generator before each reset, so episodes replay without reseeding."""

    _buffer: EpisodeBuffer

    def __init__(self, env: Any, options: EnvOptions) -> None:
        super().__init__(options, (env.observation_space, env.action_space), None)
        self._state, self._start = NEW, Start()
        self._described: Any = None
        """The spaces and the time limit that the file says the env has."""
        self._infos: tuple[Any, Any] = (None, None)
        """The last step's info, and our copy of the env's own part of it."""
        self._terms = Terms()
        self._plain: PlainCopies | None = None
        """Set if the last step had only an observation, an action and a reward, as declared."""
        warn_of_preprocessing(env)
        self._spec, self._camera = spec_now(env), options.cameras.camera(env)
        self._find_recorder([getattr(env.unwrapped.spec, "id", None)])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_state": IDLE, "_infos": (None, None)}

    def before_reset(self, env: Any, arguments: Mapping[str, Any]) -> Start | None:
        run = self._find_recorder()
        if self._state == STEPPING:  # they were for the step that was lost
            self._columns.take_annotations()
        self._state = IDLE
        if not (seat := self._find_seat(run)):
            return None
        self._cause = NO_RESET
        if self._buffer.length:
            self._end(run, seat, terminated=False, truncated=True, cut_short=True)
            self._state = IDLE
        return start_before(env, arguments)

    def after_reset(self, env: Any, before: Start, result: Any) -> None:
        run, seat, columns, (observation, info) = self._run, self._seat, self._columns, result
        if not (run and seat):
            return
        start = start_after(env, before, info)
        if info and columns.infos.keys:
            start = start._replace(infos=columns.infos.of_reset(info))
        # A reset is when a new configuration takes effect.
        if (
            now := (env.observation_space, env.action_space, time_limit_of(env))
        ) != self._described:
            recipe = recipe_as_given(env, self._spec)
            columns.use_spaces(*now[:2])
            columns.warn_if_lost([recipe])
            self._camera = self._camera or self._options.cameras.camera(env)  # a copy has none
            if not (self._camera or self._options.cameras.scene):
                warn_if_no_video(env, [recipe], columns, has_starts=True)
            run.describe(seat, [recipe])
            self._buffer.forget_columns()
            self._described, self._plain = now, None
        self._buffer.begin(first := columns.observations.copy(observation), columns.tuples)
        self._breaks.clear()
        self._breaks.note_row(OBSERVATIONS, first)
        if self._terms.totals:
            self._terms = Terms()
        if self._camera:
            self._camera.begin(env)
        if not columns.observations.is_as_declared:
            self._plain = None
        self._start, self._state = start, RECORDING

    def before_plain_step(self, action: Any) -> Any:
        """A short way for `before_step`, which cannot fail: our copy of the action, or None."""
        if self._plain and self._state == RECORDING:
            if (taken := self._plain.action(action)) is not None:
                self._state = STEPPING
            return taken
        return None

    def after_plain_step(self, taken: Any, result: Any) -> bool:
        """The same for `after_step`, if the episode goes on. If False, nothing is done."""
        if type(result) is not tuple or len(result) != 5:
            return False
        observation, reward, terminated, truncated, info = result
        run, seat, plain, buffer = self._run, self._seat, self._plain, self._buffer
        if terminated is not False or truncated is not False or type(info) is not dict or info:
            return False
        if not (run and seat and plain and isinstance(reward, float)) or self._columns.annotations:
            return False
        if (following := plain.observation(observation)) is None:
            return False
        with recorders.lock:
            if self._state != STEPPING or seat.file is not run.file or monotonic() >= run.due_at:
                return False
            if not buffer.length:
                if not run.clock.weight:  # an evaluation must listen, which can fail
                    return False
                self._note_first_step(run)
            if not buffer.add_plain(taken, reward, following):
                return False
            run.clock.count(1)
            self._state = RECORDING
        return True

    def before_step(self, action: Any) -> Row | None:
        if self._state == RECORDING:
            taken = self._columns.actions.copy(action)
            self._state = STEPPING
            return taken
        run, seat, columns = self._run, self._seat, self._columns
        if self._state == NEW:
            raise ResetNeeded("Call reset() before step(): the recorder saw no first frame.")
        if run and seat and seat.file is run.file and self._state == STEPPING:
            warn_of_lost_step(columns.warn)
            self._end(run, seat, terminated=False, truncated=True, cut_short=True)
        elif seat and self._state == ENDED:
            columns.warn("ended", _AFTER_THE_END)
        self._state = IDLE
        columns.take_annotations()
        return None

    def after_step(self, taken: Row | None, result: Any) -> None:
        if (run := self._run) is None:
            return
        seat = self._seat
        if taken is None or seat is None or seat.file is not run.file:
            if seat and seat.file is not run.file:
                self._cause, self._state = run.gaps.last_cause or "The file was closed.", IDLE
            run.clock.count(1)
            run.miss(self._cause, 1)
            return
        if not self._buffer.length:
            self._note_first_step(run)
        run.clock.count(1)
        try:
            if self._camera:
                self._camera.shoot()
            terminated, truncated = self._add_row(run, taken, *result)
        except Exception as error:
            self._infos = None, None
            run.fault(error, MISSED)
            raise
        if terminated or truncated:
            self._end(run, seat, terminated=terminated, truncated=truncated, cut_short=False)
        else:
            self._state = RECORDING
            if monotonic() >= run.due_at:
                run.store()
                run.make_room()

    def _note_first_step(self, run: RunRecorder) -> None:
        """An episode begins only now, since an evaluation env may have been idle for long."""
        self._start = self._start.at(run.clock.now() if run.clock.weight else run.listen())

    def _add_row(
        self,
        run: RunRecorder,
        action: Row,
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: Any,
    ) -> tuple[bool, bool]:
        """Add the row of a step to the buffer, and return its flags."""
        buffer, columns = self._buffer, self._columns
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = as_flag(terminated, "terminated", buffer.length)
            truncated = as_flag(truncated, "truncated", buffer.length)
        following, optional = columns.observations.copy(observation), None
        if info or columns.maker or columns.annotations:
            optional = columns.optional(observation, info, run.fault)
        parts = None
        if isinstance(reward, dict):
            parts = reward_parts(reward)
            reward = total_of(parts)
            optional = (optional or {}) | {REWARD_OF + k: np.array(x) for k, x in parts.items()}
        stores = columns.stores_observations
        seen = buffer.observation if stores else columns.stored(buffer.observation)
        is_plain = stores and columns.observations.is_as_declared and columns.actions.is_as_declared
        buffer.add({**seen, **action, "rewards": reward}, optional, following, is_plain)
        self._breaks.note_row(OBSERVATIONS, following)
        self._breaks.note_row(ACTIONS, action)
        has_more = info or optional or columns.maker or self._camera
        self._plain = columns.plain if is_plain and not has_more else None
        if parts:
            self._terms.add_rewards(parts)
        if info and self._options.outcomes and isinstance(info, _MAPPINGS):
            own = self._terms.add(info)
            self._infos = info, own if own and info is not self._infos[0] else self._own_part(info)
        else:
            self._infos = info, None
        return terminated, truncated

    def _own_part(self, info: Any) -> Any:
        """The env's own part of a step's info, which stays as it is until the episode is judged."""
        if info is self._infos[0]:
            info = {key: value for key, value in info.items() if key not in TRAINERS_KEYS}
        return copy_of(info)

    def _end(self, run: RunRecorder, seat: Seat, **flags: bool) -> None:
        with Uninterrupted():
            self._state = ENDED
            self._take(run, seat, self._finish(run, seat, {}, **flags))
            run.store()
        run.make_room()

    def _finish(self, run: RunRecorder, seat: Seat, info: Any, **flags: bool) -> Finished:
        buffer, start, outcomes = self._buffer, self._start, None
        if (self._infos[1] or self._terms.totals or start.stats) and buffer.length:
            found = self._stats(self._infos[1], cut_short=flags["cut_short"])
            (outcomes,) = seat.file.setup.measures.outcomes(found, 1)
        details = functools.partial(self._columns.details, buffer.observation, start, info)
        return buffer.finish(start, run.listen(), outcomes, details, **flags)

    def _stats(self, last_info: Any, *, cut_short: bool) -> Iterator[Found]:
        """The stats of the episode that ends now."""
        if self._options.outcomes:
            yield from outcomes_in(last_info, None)
            yield from ((name, 0, value) for name, value in (self._start.stats or {}).items())
        yield from ((name, 0, total) for name, total in self._terms.totals.items())

    def _sit(self, run: RunRecorder, seat: Seat) -> None:
        self._buffer = EpisodeBuffer(seat.file.setup, seat.envs.start, seat.start_steps.item())
        self._described = None

    def _footage_of(self) -> Callable[[int], Footage | None] | None:
        camera = self._camera
        return (lambda env: camera.footage) if camera else None

    def _lose_track(self) -> None:
        if self._state != NEW:
            self._state = STEPPING if self._state in (RECORDING, STEPPING) else IDLE

    def _fatal_actions(self, taken: Row) -> dict[int, Row]:
        return {0: taken}

    def _cut_short(
        self, run: RunRecorder, seat: Seat, infos: Mapping[int, Any], *, truncated: bool
    ) -> Finished:
        self._state = IDLE
        if self._camera:
            self._camera.stop()
        self._columns.take_annotations()
        flags = {"terminated": False, "truncated": truncated, "cut_short": True}
        return self._finish(run, seat, infos.get(0, {}), **flags)
