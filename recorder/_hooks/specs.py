"""What a vector env says about itself: its autoreset mode, and a recipe for each of its envs."""

import pickle
import random
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from recorder._base.errors import InputError
from recorder._envs.catalog import entry_point_name
from recorder._envs.spaces import describe_space
from recorder._storage.values import exact_json

AnyVectorEnv = VectorEnv[Any, Any, Any]
_TRANSPARENT = ("RecordEpisodeStatistics", "RecordEpisodes", "RecordVideo", "HumanRendering")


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


def recipes_of(env: AnyVectorEnv) -> list[dict[str, Any]]:
    """For each env, its spaces, and either how to make it or why that is `missing`."""
    common = {
        "kind": "gymnasium",
        "observation_space": describe_space(env.single_observation_space),
        "action_space": describe_space(env.single_action_space),
        "fps": env.metadata.get("render_fps"),
        "room_follows_action": True,
    }
    base = env.unwrapped
    if not isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        missing = (
            f"{type(base).__name__} has no single envs to rebuild; record with "
            'make_vec(..., vectorization_mode="sync")'
        )
        return [{**common, "id": base.spec and base.spec.id, "missing": missing}] * env.num_envs
    while isinstance(env, VectorWrapper):
        if (name := type(env).__name__) not in _TRANSPARENT:
            common["missing"] = f"the vector wrapper {name} lay between the envs and the recorder"
        env = env.env
    specs = [sub.spec for sub in base.envs] if isinstance(base, SyncVectorEnv) else _fetch(base)
    return [{**common, **_from_spec(spec)} for spec in specs]


def _from_spec(spec: EnvSpec | None) -> dict[str, Any]:
    if spec is None:
        return {"missing": "the env has no spec that can be stored; make it with gymnasium.make"}
    recipe = {
        "id": spec.id,
        "entry_point": entry_point_name(spec),
        "kwargs": {key: value for key, value in spec.kwargs.items() if key != "render_mode"},
        "max_episode_steps": spec.max_episode_steps,
        "wrappers": [
            {"entry_point": wrapper.entry_point, "kwargs": wrapper.kwargs}
            for wrapper in spec.additional_wrappers
            if wrapper.name not in (*_TRANSPARENT, "RenderCollection", "SeedEachEpisode")
        ],
    }
    if exact_json(recipe) is None:
        return {"id": spec.id, "missing": "an argument of the env or a wrapper is code, not data"}
    return recipe


def _fetch(env: AsyncVectorEnv) -> list[EnvSpec | None]:
    """The workers' specs. One that cannot be pickled kills its worker, so try on a spare env."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with env.env_fns[0]() as spare:
            pickle.dumps(spare.spec)
            safe = spare.spec is not None and set(env.call("__str__")) == {str(spare)}
    except (pickle.PicklingError, AttributeError, TypeError):
        safe = False
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
    return list(env.get_attr("spec")) if safe else [None] * env.num_envs
