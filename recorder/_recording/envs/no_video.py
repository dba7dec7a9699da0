"""Say while recording that an env will give no video. Afterwards it is too late."""

import functools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from recorder._base.errors import logger
from recorder._data.schema import is_image
from recorder._envs.recipe import GymnasiumRecipe
from recorder._envs.spaces import leaf_spaces
from recorder._recording.envs.columns import WrapperColumns

_WAYS_ON = (
    "For video, record with film=True. To replay them, make the env yourself: "
    "open_run(folder, make_env=function), or --env module:function."
)
_ONLY_FILM = "For video, record with film=True, or with scene= for MuJoCo. make_env cannot help."


def warn_if_no_video(
    env: Any, recipes: Sequence[GymnasiumRecipe], columns: WrapperColumns, *, has_starts: bool
) -> None:
    """For an env with neither film nor a scene. Without `has_starts`, it replays in no env."""
    for recipe in {id(recipe): recipe for recipe in recipes}.values():
        if classes := recipe.script_classes():
            _warn(f"{classes[0]} is defined in the training script", _WAYS_ON)
        elif recipe.missing and _renders(env) and not _stores_pictures(columns):
            name = type(env.unwrapped).__name__
            cause = recipe.missing.partition("; ")[0]  # the advice comes from here
            cause = cause if name in cause else f"For {name}, {cause}"
            _warn(cause, _WAYS_ON if has_starts else _ONLY_FILM)


@functools.cache
def _warn(cause: str, ways_on: str) -> None:
    logger.warning("%s, so the run alone cannot replay its episodes. %s", cause, ways_on)


def _renders(env: Any) -> bool:
    base = env.unwrapped
    if (getattr(env, "metadata", None) or {}).get("render_modes"):
        return True
    return isinstance(base, gymnasium.Env) and type(base).render is not gymnasium.Env.render


def _stores_pictures(columns: WrapperColumns) -> bool:
    space = columns.observations.stored_space if columns.stores_observations else None
    leaves = () if space is None else leaf_spaces(space).values()
    return any(x.shape and is_image(np.dtype(x.dtype), x.shape) for x in leaves)
