"""`RecordEpisodes`: record a Gymnasium vector env by wrapping it."""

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
from recorder._hooks.infos import InfoColumns, Sparse
from recorder._hooks.lump import LumpState
from recorder._hooks.recorder import Recorder, intake_of
from recorder._hooks.specs import AnyVectorEnv, autoreset_mode_of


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
        _check_env(env)
        self._intake = intake_of(recorder)
        first_env = whole_number(first_env, "first_env")
        self._intake.check_free(range(first_env, first_env + env.num_envs))
        super().__init__(env)
        self._mode = autoreset_mode_of(env, autoreset_mode)
        self._actions = SpaceColumns(env.single_action_space, "actions")
        columns = SpaceColumns(env.single_observation_space, "observations")
        self._tuples = columns.tuples + self._actions.tuples
        self._infos = InfoColumns(info_keys)
        self._lump = LumpState(columns, first_env, env.num_envs, info_keys)
        self._finals = SameStepFinals(env.unwrapped, self._lump)
        self._done: Array = np.zeros(env.num_envs, bool)
        """Envs whose episode has ended and whose next has not begun."""
        self._intake.attach(self._lump, [recipe.as_stored() for recipe in recipes_of(env)])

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
        block, ends = lump.cut_short(indices)
        lump.observations = observations
        for index in indices:
            lump.begin(index, result[1], seeds[index])
        # Without shared memory, a worker still resets at its next step, as if we had not.
        stubborn = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        if not (stubborn and self._mode is AutoresetMode.NEXT_STEP):
            self._done &= ~was_reset
        self._intake.check_open()
        self._intake.take(block, None, ends)
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step the envs, and record the transitions."""
        lump = self._lump
        if not lump.observations:
            raise ResetNeeded(
                "Call reset() on RecordEpisodes before step(): it saw no first frame."
            )
        self._intake.check_open()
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
        finals = [self._finals.get(info, i) if same_step else lump.observation(i) for i in finished]
        ends = lump.ends(finished, finals, terminated, truncated)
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

        sparse: Sparse = {}
        for source, counts in sources:
            self._infos.pick(source, counts, sparse)
        row |= {path: values for path, (values, _) in sparse.items()}
        given = {path: flags[None] for path, (_, flags) in sparse.items()}
        columns = Flat({path: array[None] for path, array in row.items()}, self._tuples)
        self._intake.take(
            Block(columns, 1, len(live), lump.envs.start, None, given), live[None], ends
        )
        return result

    def close(self, **kwargs: Any) -> None:
        """Close the env. The recorder stays open, and its owner closes it."""
        self._lump.is_closed = True
        super().close(**kwargs)


def _check_env(env: Any) -> None:
    if not isinstance(env, VectorEnv):
        raise TypeError(
            f"env is a {type(env).__name__}, expected a gymnasium.vector.VectorEnv: use "
            "gymnasium.make_vec, or SyncVectorEnv([lambda: env]) for a single env."
        )
    if getattr(env.unwrapped, "batch_size", env.num_envs) != env.num_envs:
        raise InputError("The env steps only some of its envs at a time: set batch_size=num_envs.")
