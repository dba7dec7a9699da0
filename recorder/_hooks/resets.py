"""Note how the envs of a vector env begin their episodes, just before they are reset."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder._base.arrays import Array, to_array
from recorder._envs.start import EnvState, Start, note_options, note_state, state_of

_NAME_ENVS = ("reset_mask", "env_idx")
"""The options with which Gymnasium and ManiSkill reset only some envs."""


def chosen_envs(options: Mapping[str, Any] | None, num_envs: int) -> Array:
    """Flags for the envs that a reset with these options is meant for."""
    for key in _NAME_ENVS:
        if options and options.get(key) is not None:
            named = to_array(options[key])
            chosen = np.zeros(num_envs, bool)
            chosen[named != 0 if key == "reset_mask" else named] = True
            return chosen
    return np.ones(num_envs, bool)


class Resets:
    """Reaches into Gymnasium's Sync and Async envs. Other vector envs have no single envs."""

    def __init__(self, base: Any) -> None:
        self._base = base
        self.has_single_envs = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self._near = [env.unwrapped for env in base.envs] if isinstance(base, SyncVectorEnv) else []

    def before_reset(
        self, envs: list[int], seed: Any, options: Mapping[str, Any] | None
    ) -> dict[int, Start]:
        """The starts of `envs`, which the caller is about to reset."""
        noted = note_options({k: v for k, v in (options or {}).items() if k not in _NAME_ENVS})
        if not self.has_single_envs:
            return dict.fromkeys(envs, Start(options=noted)) if noted else {}
        size = self._base.num_envs
        seeds: Any = [None] * size if seed is None else seed
        if isinstance(seed, Integral):
            seeds = range(int(seed), int(seed) + size)
        if len(seeds) != size:  # the env refuses that
            return {}
        states = self._states([env for env in envs if seeds[env] is None])
        starts = {env: Start(options=noted, state=states.get(env)) for env in envs}
        return {
            env: start if seeds[env] is None else start.with_reported(int(seeds[env]), None)
            for env, start in starts.items()
        }

    def before_autoreset(self, envs: list[int]) -> dict[int, Start]:
        """The starts of `envs`, which their next step resets. Asking workers would cost a step."""
        if not self._near:
            return {}
        return {env: Start(None, None, None, note_state(self._near[env])) for env in envs}

    def _states(self, envs: list[int]) -> dict[int, EnvState | None]:
        if self._near:
            return {env: note_state(self._near[env]) for env in envs}
        if not envs or any(self._base.call("has_wrapper_attr", "ale")):  # its state stays there
            return {}
        generators = self._base.get_attr("np_random")
        return {env: state_of(generators[env]) for env in envs}
