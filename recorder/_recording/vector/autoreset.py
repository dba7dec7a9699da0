"""What a vector env's step means under each autoreset mode, and which mode an env has."""

from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from recorder._base.arrays import Array, to_array
from recorder._base.errors import InputError
from recorder._envs.start import EnvState, Start, note_options, note_state, state_of


class Phase(NamedTuple):
    """Flags for the envs of one step."""

    valid: Array
    """The step was a transition."""
    ended: Array
    """An episode ended with it."""
    started: Array | None
    """Its observation is the first of an episode."""
    between: Array
    """Afterwards, an episode has ended and the next has not begun."""


Autoreset = Callable[[Array, Array], Phase]
"""From `between` before a step, and the step's done flags, to its phase."""


def next_step(between: Array, done: Array) -> Phase:
    """The step after an end only resets the env."""
    valid = ~between
    ended = done & valid
    return Phase(valid, ended, started=between, between=ended)


def same_step(between: Array, done: Array) -> Phase:
    """The step that ends an episode returns the first observation of the next."""
    return Phase(~between, done, started=done, between=between)


def disabled(between: Array, done: Array) -> Phase:
    """After an end, an env waits for the caller to reset it."""
    valid = ~between
    return Phase(valid, done & valid, started=None, between=between | done)


_MODES: dict[str, Autoreset] = {"nextstep": next_step, "samestep": same_step, "disabled": disabled}


def autoreset_of(env: Any, given: Any) -> Autoreset:
    """The mode that is `given`, or else the one that the env states."""
    mode = _stated_mode(env) if given is None else given
    name = str(getattr(mode, "value", mode)).replace("_", "").replace("-", "").lower()
    if name not in _MODES:
        found = "unknown" if mode is None else repr(mode)
        raise InputError(
            f"The autoreset mode of {type(env.unwrapped).__name__} is {found}: "
            "pass autoreset_mode=AutoresetMode.NEXT_STEP, SAME_STEP or DISABLED."
        )
    return _MODES[name]


def _stated_mode(env: Any) -> Any:
    """Attributes come first: ALE and Gymnasium 1.2 write a mode into metadata that envs share."""
    if (mode := getattr(env.unwrapped, "autoreset_mode", None)) is not None:
        return mode
    for layer in _layers(env):
        if isinstance(resets := vars(layer).get("auto_reset"), bool):  # ManiSkill
            return "same_step" if resets else "disabled"
    is_shared = env.metadata is VectorEnv.metadata or env.metadata is Env.metadata
    if not is_shared and "autoreset_mode" in env.metadata:
        return env.metadata["autoreset_mode"]
    return "same_step" if getattr(env.unwrapped, "is_vector_env", False) else None  # Isaac Lab


def _layers(env: Any) -> Iterator[Any]:
    while env is not None:
        yield env
        env = vars(env).get("env")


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
