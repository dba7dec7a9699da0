"""How a vector env resets its envs, also a batched env that is no `VectorEnv`."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from recorder._base.arrays import Array, to_array
from recorder._base.errors import InputError
from recorder._envs.describe import ask_each, comes_from, layers, refuse_outdated
from recorder._envs.start import (
    EnvState,
    Start,
    first_state,
    note_options,
    note_state,
    state_before_reset,
)

_NAME_ENVS = ("reset_mask", "env_idx")
"""The options with which Gymnasium and ManiSkill reset only some envs."""


_NEEDED = ("num_envs", "single_observation_space", "single_action_space")


NEXT_STEP = "nextstep"
"""The step after an end only resets the env."""
SAME_STEP = "samestep"
"""The step that ends an episode returns the first observation of the next."""
DISABLED = "disabled"
"""After an end, an env waits for the caller to reset it."""


def autoreset_of(env: Any, given: Any) -> str:
    """The mode that is `given`, or else the one that the env states."""
    mode = _stated_mode(env) if given is None else given
    name = str(getattr(mode, "value", mode)).replace("_", "").replace("-", "").lower()
    if name not in (NEXT_STEP, SAME_STEP, DISABLED):
        found = "unknown" if mode is None else repr(mode)
        raise InputError(
            f"The autoreset mode of {type(env.unwrapped).__name__} is {found}: "
            "pass autoreset_mode=AutoresetMode.NEXT_STEP, SAME_STEP or DISABLED."
        )
    return name


def _stated_mode(env: Any) -> Any:
    """Attributes come first: ALE and Gymnasium 1.2 write a mode into metadata that envs share."""
    if (mode := getattr(env.unwrapped, "autoreset_mode", None)) is not None:
        return mode
    for layer in layers(env):
        if isinstance(resets := vars(layer).get("auto_reset"), bool):  # ManiSkill
            return "same_step" if resets else "disabled"
    if comes_from(env, "mani_skill"):  # its vector wrapper writes into the metadata of all envs
        return "disabled"
    if comes_from(env, "supersuit"):
        return "same_step"
    is_shared = env.metadata is VectorEnv.metadata or env.metadata is Env.metadata
    if not is_shared and "autoreset_mode" in (env.metadata or {}):
        return env.metadata["autoreset_mode"]
    return "same_step" if getattr(env.unwrapped, "is_vector_env", False) else None  # Isaac Lab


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

    def after_reset(self, starts: dict[int, Start]) -> dict[int, Start]:
        """What `before_reset` gave, with the generators that the reset has made."""
        lacking = [env for env, start in starts.items() if start.lacks_generator]
        firsts = ask_each(self._base, first_state) if lacking else []
        return starts | {env: starts[env]._replace(state=firsts[env]) for env in lacking}

    def before_autoreset(self, envs: list[int]) -> dict[int, Start]:
        """The starts of `envs`, which their next step resets. Asking workers would cost a step."""
        near = self._near
        return {env: Start(None, None, None, note_state(near[env])) for env in envs if near}

    def _states(self, envs: list[int]) -> dict[int, EnvState | None]:
        if self._near:
            return {env: state_before_reset(self._near[env]) for env in envs}
        states = ask_each(self._base, _state_in_worker) if envs else []
        return {env: states[env] for env in envs}


def _state_in_worker(env: Any) -> EnvState | None:
    """The state of an env, unless it has an emulator, whose state stays in the worker."""
    return None if hasattr(env.unwrapped, "ale") else state_before_reset(env.unwrapped)


class _Foreign(VectorEnv):
    """Forwards all that a wrapper uses."""

    def __init__(self, env: Any) -> None:
        self.env = env
        for name in _NEEDED:  # SuperSuit's spaces are those of a single env, under the plain names
            found = name if hasattr(env.unwrapped, name) else name.removeprefix("single_")
            setattr(self, name, getattr(env.unwrapped, found))
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata, self.render_mode = env.metadata, getattr(env, "render_mode", None)

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)

    def render(self) -> Any:
        return self.env.render()

    def close(self, **options: Any) -> None:
        self.closed = True
        self.env.close(**options)

    def __del__(self) -> None:
        """Leave the env open. Gymnasium 1.2.0 would close it, even after it was refused."""


def as_vector_env(env: Any) -> Any:
    """`env` itself or an adapter, or an error that says what to use instead."""
    if not hasattr(gymnasium.vector, "AutoresetMode"):
        raise ImportError(
            f"Recording a vector env needs Gymnasium 1.2, and this is {gymnasium.__version__}. "
            "Put wrap or RecordEnv around each single env, which works with it."
        )
    refuse_outdated(env)
    if isinstance(env, VectorEnv) and hasattr(env, "single_action_space"):
        return env
    is_supersuit = isinstance(env, VectorEnv) and comes_from(env, "supersuit")
    if is_supersuit or all(hasattr(getattr(env, "unwrapped", None), name) for name in _NEEDED):
        return _Foreign(env)
    raise TypeError(
        f"env is a {type(env).__name__}, expected a gymnasium.vector.VectorEnv with a "
        "single_action_space, such as SyncVectorEnv. For a single env, or under "
        "Stable-Baselines3, use RecordEnv or wrap on each env where it is made."
    )
