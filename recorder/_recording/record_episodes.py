"""`RecordEpisodes`: record a vector env by wrapping it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AsyncVectorEnv

from recorder._base.arrays import Array, to_array
from recorder._base.errors import InputError, WarnOnce, whole_number
from recorder._envs.describe import recipes_of
from recorder._envs.start import Start
from recorder._recording.buffers.blocks.slicer import Slicer
from recorder._recording.buffers.vector_buffer import Step, VectorBuffer
from recorder._recording.envs.atari_quirks import dialect_of
from recorder._recording.envs.autoreset import (
    NEXT_STEP,
    SAME_STEP,
    Resets,
    as_vector_env,
    autoreset_of,
    chosen_envs,
)
from recorder._recording.envs.columns import (
    LOST_STEP,
    ColumnMaker,
    WrapperColumns,
    warn_of_preprocessing,
)
from recorder._recording.envs.finals import StepResults
from recorder._recording.envs.infos import batched
from recorder._recording.recorder import Recorder, parts_of
from recorder._storage.journal.interrupts import Uninterrupted

if TYPE_CHECKING:
    from gymnasium.vector import AutoresetMode, VectorWrapper
else:  # Gymnasium 0.29 has none, and `as_vector_env` says so
    VectorWrapper = getattr(gymnasium.vector, "VectorWrapper", object)


class RecordEpisodes(VectorWrapper):
    """Records the `observations`, `actions`, `rewards` and `room` of a vector env.

    It returns just what the env returned.

    Args:
        env: One lump. Put this wrapper inside any that clip rewards or change observations.
        recorder: Lumps may share one. Closing the env leaves it open.
        first_env: The recorder's number for this lump's first env.
        info_keys: Each is stored as `infos/<key>`, and `infos/_<key>` says where it was given.
        autoreset_mode: Needed only for an env that does not state its own.
        columns: From the numpy batches of observations and infos that a step led to, to a dict
            of more `[envs, ...]` columns.
        observations: If false, a checksum is stored in the place of each observation.

    >>> with Recorder("runs/cartpole", num_envs=4) as recorder:
    ...     envs = RecordEpisodes(gymnasium.make_vec("CartPole-v1", 4, "sync"), recorder)
    ...     _ = envs.reset(seed=0)
    ...     for _ in range(12):
    ...         envs.annotate(values=np.zeros(4))
    ...         _ = envs.step([0, 0, 0, 0])
    >>> recorder.total_episodes
    4
    """

    _recorder: Recorder | None

    def __init__(
        self,
        env: Any,
        recorder: Recorder,
        *,
        first_env: int = 0,
        info_keys: Sequence[str] = (),
        autoreset_mode: "AutoresetMode | str | None" = None,
        columns: ColumnMaker | None = None,
        observations: bool = True,
    ) -> None:
        env = as_vector_env(env)
        self._recorder, (slicer, self._judge) = recorder, parts_of(recorder)
        first_env = whole_number(first_env, "first_env")
        envs, self._keeper = range(first_env, first_env + env.num_envs), slicer.keeper
        earlier = _earlier_lumps(slicer, envs)
        self._study(env, info_keys, autoreset_mode, columns, observations=observations)
        for lump in earlier:
            lump.cut_short(range(len(lump.envs)), self._judge)
            self._keeper.sources.remove(lump)
        self._keeper.describe(envs.start, self._recipes)
        self._episodes = VectorBuffer(slicer, envs, self._columns, self._dialect)
        super().__init__(env)  # last, or Gymnasium 1.2.0 closes an env that was refused

    def _study(
        self,
        env: Any,
        info_keys: Sequence[str],
        autoreset_mode: Any,
        columns: ColumnMaker | None,
        *,
        observations: bool,
    ) -> None:
        """Learn how `env` resets and what it gives, or raise if it cannot be recorded."""
        self._mode = autoreset_of(env, autoreset_mode)
        is_same_step = self._mode == SAME_STEP
        self._dialect = dialect_of(env, is_same_step=is_same_step)
        spaces = env.single_observation_space, env.single_action_space
        self._columns = WrapperColumns(
            *spaces, info_keys, columns, stores_observations=observations
        )
        self._results = StepResults(env, self._columns, is_same_step=is_same_step)
        self._resets, self._shape = Resets(env.unwrapped), (env.num_envs,)
        self._takes_one_action = env.num_envs == 1 and not self._resets.has_single_envs
        """Whether an action may come without the axis of the envs, as under ManiSkill."""
        self._between: list[int] = []
        """The envs whose episode has ended and whose next has not begun."""
        self._skipped: set[int] = set()
        """The envs whose running episode has lost a step, and is not recorded any further."""
        self._is_stepping = False
        """This stays true if an error or Ctrl-C comes before a step is recorded."""
        self._was_reset, self._num_steps, self._warn = False, 0, WarnOnce()
        warn_of_preprocessing(env)
        self._recipes = recipes_of(env)
        self._columns.warn_if_lost(self._recipes)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as a planner makes to look ahead, has no recorder, and so records nothing."""
        return vars(self) | dict.fromkeys(("_recorder", "_keeper", "_judge", "_episodes"))

    def annotate(self, **columns: Any) -> None:
        """Add `[envs, ...]` arrays, such as the learner's values, to the row of the next step."""
        self._columns.annotations |= self._columns.own(columns, "annotate", self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the envs. An episode that this cuts short is recorded as truncated."""
        if self._recorder is None:
            return self.env.reset(seed=seed, options=options)
        before = self._before_reset(seed, options)
        result = self.env.reset(seed=seed, options=options)
        self._after_reset(before, result)
        return result

    def step(self, actions: Any) -> Any:
        """Step the envs, and record the transitions."""
        if self._recorder is None:
            return self.env.step(actions)
        before = self._before_step(actions)
        result = self.env.step(actions)
        self._after_step(before, result)
        return result

    def close(self, **kwargs: Any) -> None:
        """Close the env. The recorder stays open, and its owner closes it."""
        if self._recorder is not None:
            self._episodes.is_closed = True
        super().close(**kwargs)

    def _before_step(self, actions: Any) -> tuple[dict[str, Array], dict[int, Start]]:
        """Our copy of the actions, and the starts of the envs that this step will reset."""
        if not self._was_reset:
            raise ResetNeeded("Call reset() before step(): the recorder saw no first frame.")
        self._catch_up()
        taken = self._columns.actions.copy(actions)
        if self._takes_one_action:
            taken = self._columns.actions.as_batch(taken)
        noted = self._resets.before_autoreset(self._between) if self._mode == NEXT_STEP else {}
        self._is_stepping = True
        return taken, noted

    def _after_step(self, before: tuple[dict[str, Array], dict[int, Start]], result: Any) -> None:
        self._num_steps += 1
        try:
            self._record(*before, result)
        except InputError as error:
            raise InputError(f"At step {self._num_steps - 1} of the vector env, {error}") from None
        self._keeper.store()

    def _before_reset(self, seed: Any, options: Any) -> tuple[Array, bool, dict[int, Start]]:
        """The envs that are to be reset, whether others may be too, and their starts."""
        self._catch_up()
        chosen = chosen_envs(options, self.num_envs)  # the env removes that option
        may_ignore_mask = not self._resets.has_single_envs and "reset_mask" in (options or {})
        noted = self._resets.before_reset(np.flatnonzero(chosen).tolist(), seed, options)
        self._is_stepping = True
        return chosen, may_ignore_mask, noted

    def _after_reset(self, before: tuple[Array, bool, dict[int, Start]], result: Any) -> None:
        chosen, may_ignore_mask, noted = before
        observations, info = self._columns.observations.copy(result[0]), batched(result[1])
        noted = self._resets.after_reset(noted)
        with Uninterrupted():
            for path, last in self._episodes.observations.items() if may_ignore_mask else ():
                chosen |= (last != observations[path]).reshape(len(chosen), -1).any(axis=1)
            envs = np.flatnonzero(chosen).tolist()
            self._episodes.cut_short(envs, self._judge)
            self._dialect.reset(chosen, info)
            if not self._resets_again():
                self._between = [env for env in self._between if not chosen[env]]
            self._was_reset = True
            self._move_on(observations, envs, info, noted)
            self._keeper.store()

    def _record(self, arrays: dict[str, Array], noted: dict[int, Start], result: Any) -> None:
        """Add one step to the running episodes. If it is refused, they end before it."""
        columns, dialect = self._columns, self._dialect
        observation, rewards, terminated, truncated, info = result
        observations, info = columns.observations.copy(observation), batched(info)
        terminated = _flags(terminated, "terminated", self._shape)
        truncated = _flags(truncated, "truncated", self._shape)
        rewards, terminated = dialect.read(to_array(rewards), terminated, truncated, info)
        arrays["rewards"] = rewards.copy()
        if (late := dialect.ended_before) is not None and late.any():
            self._between = [*self._between, *np.flatnonzero(late).tolist()]
            self._episodes.cut_short(np.flatnonzero(late).tolist(), self._judge, late)
        idle = between = self._between
        ended = (terminated | truncated).nonzero()[0].tolist()
        if between and not set(between).isdisjoint(ended):
            ended = sorted(set(ended) - set(between))
        if self._skipped or dialect.paused is not None:
            paused = () if dialect.paused is None else np.flatnonzero(dialect.paused).tolist()
            idle = list(self._skipped.union(between, paused))
        started = between if self._mode == NEXT_STEP else ended if self._mode == SAME_STEP else []
        if self._mode != SAME_STEP:
            self._between = ended if self._mode == NEXT_STEP else between + ended
        try:
            sparse, finals = self._results.read(observation, observations, info, idle, ended)
            step = Step(arrays, sparse, idle, ended, terminated, truncated, finals)
            self._episodes.add(step, self._judge)
            if ended and self._mode == SAME_STEP and "final_info" not in info:
                # These may be the last step's values, so they do not count as the reset's.
                info = {key: info[key] for key in info.keys() - columns.infos.keys}
        except Exception:
            self._lose_step()
            self._move_on(observations, started, info, noted)
            raise
        self._move_on(observations, started, info, noted)

    def _move_on(self, observations: Any, started: list[int], info: Any, noted: Any) -> None:
        """Note where the envs stand, and that the `started` ones have begun an episode."""
        self._episodes.begin(started, info, noted)
        self._skipped.difference_update(started)
        self._episodes.observations, self._is_stepping = observations, False

    def _catch_up(self) -> None:
        """Truncate the episodes that lost a step.

        This waits for the next call, so that after Ctrl-C they count as unfinished.
        """
        self._keeper.check_open()
        if self._is_stepping:
            self._lose_step()
            self._between, self._is_stepping = [], False

    def _lose_step(self) -> None:
        """The envs may have moved without us. Their episodes must not go on over that gap."""
        if self._was_reset:
            self._warn("lost", LOST_STEP)
        self._episodes.cut_short(range(self.num_envs), self._judge)
        self._skipped, self._columns.annotations = set(range(self.num_envs)), {}

    def _resets_again(self) -> bool:
        """Whether a worker still resets at its next step, as if the caller had not."""
        base = self.unwrapped
        lacks_shared_memory = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        return lacks_shared_memory and self._mode == NEXT_STEP


def _earlier_lumps(slicer: Slicer, envs: range) -> list[VectorBuffer]:
    """The closed vector envs that had some of `envs`. Raises unless a wrapper may take those."""
    slicer.keeper.check_open()
    if envs.start < 0 or envs.stop > len(slicer.envs):
        raise InputError(
            f"This lump has envs {envs.start} to {envs.stop - 1}, but the recorder has "
            f"num_envs={len(slicer.envs)}: raise that, or change first_env."
        )
    lumps = [each for each in slicer.keeper.sources if isinstance(each, VectorBuffer)]
    lumps = [each for each in lumps if each.envs.start < envs.stop and envs.start < each.envs.stop]
    for other in lumps:
        if not other.is_closed:
            raise InputError(
                f"Another RecordEpisodes already records env {max(envs[0], other.envs[0])}: "
                "give each lump its own first_env, or close the other."
            )
    return lumps


def _flags(value: Any, name: str, shape: tuple[int]) -> Array:
    flags = to_array(value)
    if flags.dtype == bool and flags.shape == shape:
        return flags
    if flags.size != shape[0] or flags.dtype.hasobject:
        raise InputError(f"{name} is {value!r:.60}, expected one flag for each of {shape[0]} envs.")
    return np.asarray(flags.ravel() != 0)
