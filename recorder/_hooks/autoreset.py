"""What a vector env's step means under each autoreset mode, and which mode an env has."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gymnasium import Env
from gymnasium.vector import VectorEnv

from recorder._base.arrays import Array
from recorder._base.errors import InputError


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
