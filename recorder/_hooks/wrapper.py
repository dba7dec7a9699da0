"""`RecordEpisodes`: record a Gymnasium vector env by wrapping it."""

import itertools
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._envs.describe import recipes_of
from recorder._envs.spaces import SpaceColumns
from recorder._episodes.block import Block, whole_number
from recorder._episodes.nesting import Flat
from recorder._hooks.finals import SameStepFinals
from recorder._hooks.infos import InfoColumns
from recorder._hooks.lump import LumpState
from recorder._hooks.recorder import Recorder
from recorder._hooks.specs import AnyVectorEnv, autoreset_mode_of
from recorder._storage.values import exact_json


class RecordEpisodes(VectorWrapper):
    """Records `observations`, `actions`, `rewards` and `room`, and returns what the env returned.

    Args:
        env: One lump. Put this wrapper inside any that clip rewards or change observations.
        recorder: Lumps may share one. Closing the env leaves it open.
        first_env: The recorder's number for this lump's first env.
        info_keys: Each is stored as `infos/<key>`, and `infos/_<key>` says where it was given.
        autoreset_mode: Needed only for an env that does not state its own.
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        recorder: Recorder,
        *,
        first_env: int = 0,
        info_keys: Sequence[str] = (),
        autoreset_mode: AutoresetMode | str | None = None,
    ) -> None:
        _check_arguments(env, recorder, first_env)
        super().__init__(env)
        self._recorder = recorder
        self._mode = autoreset_mode_of(env, autoreset_mode)
        self._actions = SpaceColumns(env.single_action_space, "actions")
        columns = SpaceColumns(env.single_observation_space, "observations")
        self._tuples = columns.tuples + self._actions.tuples
        self._infos = InfoColumns(info_keys, env.num_envs, recorder._slicer)
        self._lump = LumpState(columns, first_env, env.num_envs, info_keys)
        self._finals = SameStepFinals(env.unwrapped, self._lump)
        self._done: Array = np.zeros(env.num_envs, bool)
        """Envs whose episode has ended and whose next has not begun."""
        self._take_over([recipe.as_stored() for recipe in recipes_of(env)])

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Reset the envs. An episode that this cuts short is recorded as truncated."""
        lump, base = self._lump, self.unwrapped
        chosen = None if options is None else options.get("reset_mask")  # the env removes it
        result: tuple[Any, dict[str, Any]] = self.env.reset(seed=seed, options=options)
        observations = lump.columns.copy(result[0])
        seeds: Sequence[Any] = [None] * self.num_envs
        was_reset = np.ones(self.num_envs, bool) if chosen is None else np.array(chosen, bool)
        if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            if isinstance(seed, Integral):
                seeds = range(int(seed), int(seed) + self.num_envs)
            elif seed is not None:
                seeds = seed
        else:  # native CartPole, for one, ignores the mask
            for path, before in lump.observations.items():
                was_reset |= (before != observations[path]).reshape(self.num_envs, -1).any(axis=1)
        indices = np.flatnonzero(was_reset).tolist()
        ends = [lump.cut(index) for index in indices]
        lump.observations = observations
        for index in indices:
            lump.begin(index, result[1], seeds[index])
        # Without shared memory, a worker still resets at its next step, as if we had not.
        stubborn = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        if not (stubborn and self._mode is AutoresetMode.NEXT_STEP):
            self._done &= ~was_reset
        self._recorder._end_episodes(lump.first_env, self.num_envs, ends)
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step the envs, and record the transitions."""
        lump = self._lump
        if not lump.observations:
            raise ResetNeeded(
                "Call reset() on RecordEpisodes before step(): it saw no first frame."
            )
        self._recorder._check_open()
        row = {**lump.observations, **self._actions.copy(actions)}
        result = self.env.step(actions)
        observations, rewards, terminated, truncated, info = result
        row["rewards"] = np.asarray(rewards)
        lump.observations = lump.columns.copy(observations)

        idle = self._done
        live = ~idle
        done = np.logical_or(terminated, truncated) & live
        finished = done.nonzero()[0].tolist()
        same_step = self._mode is AutoresetMode.SAME_STEP
        ends = [
            lump.end(
                index,
                self._finals.get(info, index) if same_step else lump.observation(index),
                terminated[index],
                truncated[index],
            )
            for index in finished
        ]
        sources: list[tuple[Mapping[str, Any], Array]] = [(info, live)]
        begun = []
        if same_step:
            begun = finished
            if finished:
                sources = [(info, ~done), (info.get("final_info", {}), done)]
        elif self._mode is AutoresetMode.NEXT_STEP:
            begun, self._done = idle.nonzero()[0].tolist(), done
        else:
            self._done = idle | done
        for index in begun:
            lump.begin(index, info)

        self._infos.add_to(row, sources, live)
        columns = Flat({path: array[None] for path, array in row.items()}, self._tuples)
        block = Block(columns, 1, len(live), lump.first_env, None)
        self._recorder._take(block, live[None], ends)
        return result

    def close(self, **kwargs: Any) -> None:
        """Close the env. The recorder stays open, and its owner closes it."""
        self._lump.closed = True
        super().close(**kwargs)

    def _take_over(self, recipes: list[dict[str, Any]]) -> None:
        """Claim our envs in the recorder, ending what a closed wrapper left running in them."""
        recorder, first_env = self._recorder, self._lump.first_env
        envs = range(first_env, first_env + self.num_envs)
        ends = [
            old.cut(env - old.first_env, old.first_env - first_env)
            for env in envs
            if (old := recorder._lumps.get(env))
        ]
        recorder._end_episodes(first_env, self.num_envs, ends)
        recorder._lumps.update(dict.fromkeys(envs, self._lump))
        for _, equal in itertools.groupby(recipes, key=exact_json):
            group = list(equal)
            recorder._writer.describe_lump(first_env, len(group), group[0])
            first_env += len(group)


def _check_arguments(env: Any, recorder: Any, first_env: int) -> None:
    if not isinstance(env, VectorEnv):
        raise TypeError(
            f"env is a {type(env).__name__}, expected a gymnasium.vector.VectorEnv: use "
            "gymnasium.make_vec, or SyncVectorEnv([lambda: env]) for a single env."
        )
    if not isinstance(recorder, Recorder):
        raise TypeError(f"recorder is {recorder!r}, expected Recorder(directory, num_envs).")
    recorder._check_open()
    if getattr(env.unwrapped, "batch_size", env.num_envs) != env.num_envs:
        raise InputError("The env steps only some of its envs at a time: set batch_size=num_envs.")
    stop = whole_number(first_env, "first_env") + env.num_envs
    if first_env < 0 or stop > recorder._num_envs:
        raise InputError(
            f"This lump has envs {first_env} to {stop - 1}, but the recorder has "
            f"num_envs={recorder._num_envs}: raise that, or change first_env."
        )
    for index in range(first_env, stop):
        if (other := recorder._lumps.get(index)) and not other.closed:
            raise InputError(
                f"Another RecordEpisodes already records env {index}: "
                "give each lump its own first_env, or close the other."
            )
