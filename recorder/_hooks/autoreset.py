"""The autoreset mode that a vector env states."""

from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv

from recorder._base.errors import InputError

AnyVectorEnv = VectorEnv[Any, Any, Any]


def autoreset_mode_of(env: AnyVectorEnv, given: AutoresetMode | str | None) -> AutoresetMode:
    """The attribute comes first: ALE writes its mode into a dict that all vector envs share."""
    base = env.unwrapped
    stated = getattr(base, "autoreset_mode", None)
    if stated is None and env.metadata is not VectorEnv.metadata:
        stated = env.metadata.get("autoreset_mode")
    mode = stated if given is None else given
    for known in AutoresetMode:
        if (
            mode is known
            or str(mode).replace("_", "").replace("-", "").lower() == known.value.lower()
        ):
            return known
    found = "unknown" if mode is None else repr(mode)
    raise InputError(
        f"The autoreset mode of {type(base).__name__} is {found}: "
        "pass autoreset_mode=AutoresetMode.NEXT_STEP, SAME_STEP or DISABLED."
    )
