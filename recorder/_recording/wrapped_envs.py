"""The wrappers that `wrap` returns: `RecordEnv` and `RecordEpisodes`, in a shared recorder."""

import functools
import os
import traceback
import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gymnasium.vector import SyncVectorEnv

from recorder._base.errors import logger
from recorder._envs.describe import inner_layers, layers
from recorder._envs.recipe import SCRIPT_MODULES
from recorder._envs.seeding import SeedEachEpisode
from recorder._envs.start import Start
from recorder._recording import shared
from recorder._recording.buffers.blocks.slicer import Slicer
from recorder._recording.buffers.episode_buffer import EpisodeBuffer, Row
from recorder._recording.buffers.vector_buffer import VectorBuffer
from recorder._recording.envs.autoreset import as_vector_env
from recorder._recording.envs.columns import ColumnMaker, WrapperColumns, row_of
from recorder._recording.envs.outcomes import TRAINERS_KEYS, copy_of
from recorder._recording.gaps import Gaps
from recorder._recording.record_env import ENDED, IDLE, RECORDING, STEPPING, RecordEnv
from recorder._recording.record_episodes import RecordEpisodes
from recorder._recording.shared import Seat, Settings, SharedRecorder
from recorder._storage.journal.interrupts import Uninterrupted, is_from_handler

_NO_RESET = "The env went on without a reset, after its episode had ended or was interrupted."


class _Harmless:
    """Runs the halves of a wrapper's step and reset, so that their faults become gaps."""

    env: Any
    _columns: WrapperColumns
    _before_step: Callable[..., Any]
    _before_reset: Callable[..., Any]
    _after_reset: Callable[..., None]
    _recorder: Any = None
    """The `SharedRecorder`. A copy of the env has none until it is reset."""
    _seat: Seat | None = None
    _cause = _NO_RESET
    """Why steps are being missed, if they are."""

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the env. An episode that this cuts short is recorded as such."""
        before = self._try(self._prepare_reset, seed, options)
        result = self.env.reset(seed=seed, options=options)
        if before:
            self._try(self._after_reset, before, result)
        return result

    def step(self, action: Any) -> Any:
        """Step the env, and record the transition."""
        if self._recorder is None:
            return self.env.step(action)
        before = self._try(self._before_step, action)
        try:
            result = self.env.step(action)
        except Exception as error:
            self._keep_crash(error, before)
            raise
        self._try(self._take_step, before, result)
        return result

    def close(self, **options: Any) -> None:
        """Judge the running episodes, and close the env. The last env closes the file too."""
        try:
            self._try(self._leave)
        finally:
            self.env.close(**options)

    @abstractmethod
    def _sit(self, seat: Seat) -> None:
        """Make the buffers of running episodes for a new seat."""

    @abstractmethod
    def _take_step(self, before: Any, result: Any) -> None:
        """Count a step, and record it or note that it was missed."""

    @abstractmethod
    def _lose_track(self) -> None:
        """See to it that no running episode goes on over a step that may be missing."""

    @abstractmethod
    def _fatal_actions(self, error: Exception, before: Any) -> dict[int, Row]:
        """By index, the actions of the envs that may have raised `error`."""

    @abstractmethod
    def _cut_short(self) -> None:
        """End the running episodes now."""

    def _set_up(self, settings: Settings, num_envs: int, *spaces: Any) -> None:
        layout = repr(spaces), self._columns.stores_observations, bool(self._columns.maker)
        self._settings, self._size = replace(settings, key=(settings.key, layout)), num_envs
        with shared.lock:
            self._find_recorder()

    def _find_recorder(self) -> None:
        self._seat, self._recorder = None, SharedRecorder.of(self._settings)
        self._columns.fault = self._recorder.gaps.fault

    def _try(self, call: Callable[..., Any], *arguments: Any) -> Any:
        with shared.lock:
            try:
                return call(*arguments)
            except Exception as error:
                if not self._settings.forgives:
                    raise
                gaps = self._recorder.gaps if self._recorder else Gaps(forgives=True)
                self._cause = gaps.cause_of(error)
                self._lose_track()
                return None

    def _annotate(self, columns: dict[str, Any], envs: int | None) -> None:
        try:
            self._columns.annotations |= self._columns.own(columns, "annotate", envs)
        except Exception as error:
            if self._recorder:
                self._columns.fault(error, "steps lack the values of `annotate`", self._size)

    def _prepare_reset(self, seed: Any, options: Any) -> Any:
        if self._recorder is None or self._recorder.pid != os.getpid():
            self._find_recorder()
        if not self._has_seat():
            return None
        self._cause = _NO_RESET
        return self._before_reset(seed, options)

    def _has_seat(self) -> bool:
        """Whether the env has a seat in an open file. It takes a new one if it must and can."""
        if not (self._seat and self._seat.keeper.is_open):
            self._cause = self._recorder.gaps.last_cause or _NO_RESET
            self._seat = None
            self._lose_track()
            if seat := self._recorder.join(self._size, self._settings.rules):
                weakref.finalize(self, shared.abandoned.append, seat).atexit = False
                self._sit(seat)
                self._seat = seat
        return self._seat is not None

    def _leave(self) -> None:
        seat, self._seat, self._recorder = self._seat, None, None
        shared.leave_abandoned()
        if seat:
            seat.shared.leave(seat)

    def _keep_crash(self, error: Exception, before: Any) -> None:
        """Keep the episodes whose env has raised. No fault of ours may hide the env's error."""
        if not (before and (seat := self._seat)) or is_from_handler(error):
            return
        with shared.lock, Uninterrupted():
            try:
                text = "".join(traceback.format_exception_only(error)).strip()
                for index, row in self._fatal_actions(error, before).items():
                    action = self._columns.actions.nest({p: a[()] for p, a in row.items()})
                    seat.crashes[index] = {"error": text, "action": action}
                self._cause = f"The env raised {type(error).__name__}, and was not reset."
                self._cut_short()
                if seat.crashes:
                    cause = f"The env raised {type(error).__name__}."
                    seat.shared.gaps.note(
                        "episodes ended at their first step", cause, len(seat.crashes)
                    )
                seat.keeper.store()
            except Exception as ours:
                seat.shared.gaps.cause_of(ours)
            finally:
                seat.crashes = {}


class WrappedEnv(_Harmless, RecordEnv):
    """A single env that `wrap` records."""

    _last_info: Any = None

    def __init__(self, env: Any, settings: Settings, **options: Any) -> None:
        super().__init__(env, settings.folder, **options)
        for layer in layers(env) if env.unwrapped.spec else ():  # `env.spec` would cache too early
            if type(layer).__module__ in SCRIPT_MODULES:
                _warn_of_script_class(type(layer).__name__)
        self._set_up(settings, 1, env.observation_space, env.action_space)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | dict.fromkeys(("_recorder", "_seat", "_last_info"))

    @property
    def _max_episode_steps(self) -> Any:
        """The time limit of `gymnasium.make`'s env, which many SAC scripts read or set."""
        return self.env._max_episode_steps  # noqa: SLF001

    @_max_episode_steps.setter
    def _max_episode_steps(self, steps: int) -> None:
        self.env._max_episode_steps = steps  # noqa: SLF001
        self.env._cached_spec = self._spaces = None  # noqa: SLF001  (a reset notes it anew)

    def annotate(self, **columns: Any) -> None:
        """Add values, such as the learner's estimates, to the row of the next step."""
        self._annotate(columns, None)

    def _sit(self, seat: Seat) -> None:
        self._episode = EpisodeBuffer(seat.keeper, self._columns, seat.envs.start)
        self._judge, self._spaces, seat.sources = seat, None, [self._episode]

    def _take_step(self, before: Row | None, result: Any) -> None:
        recorder, seat, episode = self._recorder, self._seat, self._episode
        if not (before is not None and seat and episode and seat.keeper.is_open):
            if seat and not seat.keeper.is_open:
                self._cause, self._state = recorder.gaps.last_cause or "The file was closed.", IDLE
            recorder.count(1)
            recorder.miss(self._cause, 1)
            return
        if not (length := episode.length):
            seat.starts[0] = recorder.start_step()
        seat.keeper.writer.steps += 1
        try:
            if self._settings.has_outcomes:
                seat.results.last_info = self._own_part(result[4]) if result[4] else {}
            self._after_step(before, result)
        except Exception as error:
            seat.results.last_info = {}
            recorder.gaps.fault(error, shared.MISSED, 1 + length * (self._state == ENDED))
            raise

    def _own_part(self, info: Any) -> Any:
        """The env's own part of a step's info, which stays as it is until the episode is judged."""
        is_reused, self._last_info = info is self._last_info, info
        if is_reused:
            info = {key: value for key, value in info.items() if key not in TRAINERS_KEYS}
        return copy_of(info)

    def _lose_track(self) -> None:
        if self._seat is None:
            self._episode = None
        self._state = STEPPING if self._state in (RECORDING, STEPPING) and self._episode else IDLE

    def _fatal_actions(self, error: Exception, before: Row) -> dict[int, Row]:
        return {0: before}

    def _cut_short(self) -> None:
        if self._episode:
            self._end(self._episode, terminated=False, truncated=True, cut_short=True)
            self._state, self._columns.annotations = IDLE, {}


class WrappedVectorEnv(_Harmless, RecordEpisodes):
    """A vector env that `wrap` records."""

    def __init__(
        self,
        env: Any,
        settings: Settings,
        *,
        info_keys: Sequence[str] = (),
        autoreset_mode: Any = None,
        columns: ColumnMaker | None = None,
        observations: bool = True,
    ) -> None:
        env = as_vector_env(env)
        self._study(env, info_keys, autoreset_mode, columns, observations=observations)
        self._results.has_outcomes, names = settings.has_outcomes, inner_layers(env)
        self._trusts_seeds = not names or SeedEachEpisode.__name__ in names
        for name in {name for recipe in self._recipes for name in recipe.script_classes()}:
            _warn_of_script_class(name)
        self._set_up(settings, env.num_envs, env.single_observation_space, env.single_action_space)
        super(RecordEpisodes, self).__init__(env)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_seat": None}

    def __getattr__(self, name: str) -> Any:
        """Sync's and Async's ways to their single envs, which Gymnasium's wrappers would hide."""
        if name not in ("call", "get_attr", "set_attr", "envs", "autoreset_mode"):
            raise AttributeError(f"{type(self).__name__} has no {name!r}: try envs.unwrapped.")
        return getattr(self.env, name)

    def __del__(self) -> None:
        """Gymnasium 1.2.0 would call `close`, perhaps in the middle of another env's commit."""

    def annotate(self, **columns: Any) -> None:
        """Add `[envs, ...]` arrays, such as the learner's values, to the row of the next step."""
        self._annotate(columns, self._size)

    def step(self, actions: Any) -> Any:
        """Step the envs, and record the transitions."""
        return super().step(actions)

    def _sit(self, seat: Seat) -> None:
        self._keeper, self._judge = seat.keeper, seat
        self._keeper.describe(seat.envs.start, self._recipes)
        slicer = Slicer(self._keeper, seat.envs)
        self._episodes = VectorBuffer(slicer, range(self._size), self._columns, self._dialect)
        self._episodes.trusts_seeds = self._trusts_seeds
        self._is_stepping, self._skipped = False, set(range(self._size))
        seat.sources, seat.results, seat.is_batched = [self._episodes, slicer], self._results, True

    def _before_step(self, actions: Any) -> Any:
        if self._settings.forgives and not self._was_reset:  # it was reset before it was wrapped
            self._was_reset = True
        return super()._before_step(actions) if self._has_seat() else None

    def _take_step(self, before: Any, result: Any) -> None:
        recorder, paused = self._recorder, self._dialect.paused
        idle = {*self._between, *([] if paused is None else paused.nonzero()[0].tolist())}
        steps = self._size - len(idle)
        recorder.count(steps)
        if before is None:
            self._between, self._columns.annotations = [], {}
            recorder.miss(self._cause, steps)
            return
        missed = len(self._skipped - idle)
        try:
            self._after_step(before, result)
        except Exception as error:
            recorder.gaps.fault(error, shared.MISSED, steps)
            self._cause = recorder.gaps.last_cause
            return
        if missed:
            recorder.miss(self._cause, missed)

    def _move_on(
        self, observations: Any, started: list[int], info: Any, noted: dict[int, Start]
    ) -> None:
        super()._move_on(observations, started, info, noted)
        if started and self._seat:
            now = self._recorder.start_step()
            for env in started:
                self._seat.starts[env] = now

    def _lose_track(self) -> None:
        self._is_stepping = True

    def _fatal_actions(self, error: Exception, before: Any) -> dict[int, Row]:
        base, frames = self.env.unwrapped, traceback.walk_tb(error.__traceback__)
        owners = {id(frame.f_locals.get("self")) for frame, _ in frames}
        singles = base.envs if isinstance(base, SyncVectorEnv) else []
        guilty = [at for at, env in enumerate(singles) if id(env) in owners]
        running = set(range(self._size)) - self._skipped - set(self._between)
        return {env: row_of(before[0], env) for env in guilty or sorted(running)}

    def _cut_short(self) -> None:
        self._catch_up()


@functools.cache
def _warn_of_script_class(name: str) -> None:
    logger.warning(
        "%s is defined in the training script, so these episodes cannot be replayed, and only "
        "stored pictures give video. Move the class into a module that can be imported.",
        name,
    )
