"""How a vector env resets its envs, also a batched env that is no `VectorEnv`."""

from typing import Any

import gymnasium
from gymnasium import Env
from gymnasium.vector import VectorEnv

from recorder._base.errors import InputError
from recorder._envs.describe import comes_from, layers, refuse_outdated
from recorder._recording.envs.transparent import Transparent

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


class _Foreign(Transparent, VectorEnv):
    """Makes a `VectorEnv` of a batch of envs that is none."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattribute__(self, name: str) -> Any:
        """`VectorEnv` has defaults for much that the env has too, and those must not hide it."""
        if name == "env" or name.startswith("__"):
            return object.__getattribute__(self, name)
        env = self.env
        if name in _NEEDED:  # SuperSuit's spaces are those of a single env, under the plain names
            base = env.unwrapped
            return getattr(base, name if hasattr(base, name) else name.removeprefix("single_"))
        return getattr(env, name) if hasattr(env, name) else object.__getattribute__(self, name)

    def __del__(self) -> None:
        """Leave the env open. Gymnasium 1.2.0 would close it, even after it was refused."""


def as_vector_env(env: Any) -> Any:
    """`env` itself or an adapter, or an error that says what to use instead."""
    if not hasattr(gymnasium.vector, "AutoresetMode"):
        raise ImportError(
            f"Recording a vector env needs Gymnasium 1.2, and this is {gymnasium.__version__}. "
            "Put wrap around each single env, which works with it."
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
        "Stable-Baselines3, use wrap on each env where it is made."
    )
