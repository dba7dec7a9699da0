"""Write down the recipe of an env that is about to be recorded."""

import copy
import functools
import operator
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder._base.errors import InputError
from recorder._envs.catalog import AnyEnv, EnvChoice, entry_point_name
from recorder._envs.game_catalog import how_made
from recorder._envs.games import Game, ParallelGame
from recorder._envs.recipe import LOST_ACTIONS, SCRIPT_MODULES, GameRecipe, GymnasiumRecipe
from recorder._envs.spaces import AnySpace, SpaceColumns, describe_space
from recorder._storage.json_values import exact_json

_TRANSPARENT = ("RecordEpisodeStatistics", "RecordVideo", "HumanRendering")
"""Wrappers that change nothing that an agent sees."""
_NOT_REPLAYED = (*_TRANSPARENT, "Monitor", "RenderCollection", "SeedEachEpisode")


def layers(env: Any) -> Iterator[Any]:
    """A single or a vector env, and all that it wraps, from the outside in."""
    # vars(env) would slow the env down
    while env is not getattr(env, "unwrapped", env) and hasattr(env, "env"):
        yield env
        env = env.env
    yield env


def ask_each(base: SyncVectorEnv | AsyncVectorEnv, question: Callable[[Any], Any]) -> list[Any]:
    """What `question` returns for each single env. A worker answers None if it cannot answer.

    Asking a worker outright would kill it if the answer raised, or could not be pickled.
    """
    if isinstance(base, SyncVectorEnv):
        return list(map(question, base.envs))
    base.set_attr("recorder_question", functools.partial(_answer, question))
    return list(base.call("recorder_question"))


def _answer(question: Callable[[Any], Any]) -> Any:
    """Runs in a worker, whose loop calls it without the env but has that among its variables."""
    variables = sys._getframe(1).f_locals.values()  # noqa: SLF001  (`inspect.stack` is slow)
    with suppress(Exception):
        answer = question(next(each for each in variables if isinstance(each, gymnasium.Env)))
        pickle.dumps(answer)
        return answer
    return None


def inner_layers(env: Any) -> set[str]:
    """The class names of the layers of a Sync or Async env's single envs."""
    if not isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return set()
    return {name for names in ask_each(env.unwrapped, _layer_names) for name in names or ()}


def _layer_names(env: Any) -> list[str]:
    return [type(layer).__name__ for layer in layers(env)]


def comes_from(env: Any, package: str) -> bool:
    """Whether the env beneath all wrappers has a class of this package, without importing it."""
    classes = type(getattr(env, "unwrapped", env)).__mro__
    return any(cls.__module__.partition(".")[0] == package for cls in classes)


def refuse_outdated(env: Any) -> None:
    """Raise TypeError, with the way out, for an env whose API is older than Gymnasium's."""
    if comes_from(env, "envpool"):
        if not hasattr(env.unwrapped, "single_action_space"):
            raise TypeError(
                "env is of an old EnvPool, or of its gym or dm API: upgrade EnvPool (1.2 works), "
                'and use envpool.make(..., "gymnasium").'
            )
    elif _has_several_agents(env):
        raise TypeError(
            f"env is a {type(env).__name__}, which has several agents or no observation_space of "
            "its own. For several agents, wrap takes a PettingZoo env, parallel or turn-based. "
            "Under RLlib, wrap that before PettingZooEnv does. Any other kind can hand its "
            "buffers to a Recorder, with a dict of rewards."
        )
    elif hasattr(env, "step") and not (isinstance(env, gymnasium.Env) or hasattr(env, "num_envs")):
        raise TypeError(
            f"env is a {type(env).__name__}, expected a Gymnasium env. If it has the old gym API, "
            "as Crafter does, convert it with Shimmy: shimmy.GymV21CompatibilityV0(env=env)."
        )


def _has_several_agents(env: Any) -> bool:
    if isinstance(env, gymnasium.Env):
        is_rllibs = any(cls.__name__ == "MultiAgentEnv" for cls in type(env.unwrapped).__mro__)
        lacks_space = getattr(env, "observation_space", None) is None
        return (is_rllibs and comes_from(env, "ray")) or lacks_space
    signs = ("agents", "n_agents", "num_agents", "num_players")
    return not hasattr(env, "num_envs") and any(hasattr(env, name) for name in signs)


def spec_now(env: AnyEnv) -> EnvSpec | None:
    """The spec that an env has now. An outer `gymnasium.make` will replace it by its own."""
    cached = [(layer, getattr(layer, "_cached_spec", None)) for layer in list(layers(env))[:-1]]
    spec = env.spec
    for layer, before in cached:  # or the caller would never see the outer one
        layer._cached_spec = before  # noqa: SLF001
    return spec


def recipe_of(env: AnyEnv | str, spec: EnvSpec | None = None) -> GymnasiumRecipe:
    """The recipe of a single env, by an earlier `spec` or else its own. An id is made once.

    >>> recipe = recipe_of("CartPole-v1")
    >>> recipe.max_episode_steps, recipe.action_space["n"], recipe.missing
    (500, 2, None)
    """
    if isinstance(env, str):
        with _sparing_global_generators():
            made = gymnasium.make(EnvChoice(id=env).spec().id)
            made.close()
        return recipe_of(made)
    if isinstance(env, Game):
        return _of_game(env)
    recipe = _with_spec(
        _outline(env.observation_space, env.action_space, env.metadata), spec or env.spec
    )
    is_limited = recipe.max_episode_steps is not None  # a spec is cached, and may be out of date
    return replace(recipe, max_episode_steps=time_limit_of(env)) if is_limited else recipe


def recipe_as_given(env: AnyEnv, spec: EnvSpec | None) -> GymnasiumRecipe:
    """The recipe of an env that had `spec` when it was wrapped.

    One that had none may since have that of a factory, which serves if it can be imported.
    """
    recipe = recipe_of(env, spec)
    module, _, name = recipe.entry_point.partition(":")
    if spec is None and ("<" in name or module in SCRIPT_MODULES or module.startswith("ray.")):
        return _with_spec(_outline(env.observation_space, env.action_space, env.metadata), None)
    return recipe


def time_limit_of(env: Any) -> int | None:
    """The steps after which the outermost `TimeLimit` ends an episode. Scripts may set that."""
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            return int(env._max_episode_steps)  # noqa: SLF001
        env = env.env
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)


def recipes_of(env: Any) -> list[GymnasiumRecipe]:
    """The recipe of each env of a vector env."""
    outline = _outline(env.single_observation_space, env.single_action_space, env.metadata)
    base = env.unwrapped
    if not isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        missing = (
            f"{type(base).__name__} has no single envs to rebuild; record with "
            'make_vec(..., vectorization_mode="sync")'
        )
        name = getattr(getattr(base, "spec", None), "id", None)  # EnvPool's spec has none
        return [replace(outline, id=name, missing=missing)] * int(env.num_envs)
    while isinstance(env, gymnasium.vector.VectorWrapper):
        if (name := type(env).__name__) not in _TRANSPARENT:
            missing = f"the vector wrapper {name} lay between the envs and the recorder"
            outline = replace(outline, missing=missing)
        env = env.env
    return [_with_spec(outline, spec) for spec in ask_each(base, operator.attrgetter("spec"))]


def _outline(
    observations: AnySpace, actions: AnySpace, metadata: dict[str, Any] | None
) -> GymnasiumRecipe:
    """All of a recipe but how to make the env."""
    action_columns = SpaceColumns(actions, "actions")
    return GymnasiumRecipe(
        observation_space=_describe_stored(SpaceColumns(observations, "observations")),
        action_space=_describe_stored(action_columns),
        missing=LOST_ACTIONS if action_columns.left_out else None,
        fps=(metadata or {}).get("render_fps"),
        room_follows_action=True,
    )


def _of_game(view: Game) -> GameRecipe:
    outline = _outline(view.observation_space, view.action_space, view.metadata)
    name = view.metadata.get("name", type(view.game.unwrapped).__name__)
    recipe = GameRecipe(**vars(outline), is_parallel=isinstance(view, ParallelGame))
    try:
        module, kwargs = how_made(view.game)
    except InputError as error:
        return replace(recipe, id=str(name), missing=recipe.missing or str(error))
    if exact_json(kwargs) is None:
        return replace(recipe, id=str(name), missing="an argument of the env is code, not data")
    return replace(recipe, id=str(name), entry_point=module, kwargs=kwargs)


def _describe_stored(columns: SpaceColumns) -> dict[str, Any] | None:
    return None if columns.stored_space is None else describe_space(columns.stored_space)


def _with_spec(outline: GymnasiumRecipe, spec: EnvSpec | None) -> GymnasiumRecipe:
    # Shimmy passes on the spec of the old gym, and some envs make up one without an entry point.
    if not (isinstance(spec, EnvSpec) and spec.entry_point and ":" in entry_point_name(spec)):
        missing = "the env has no spec, as it did not come from gymnasium.make"
        return replace(outline, id=spec.id if isinstance(spec, EnvSpec) else None, missing=missing)
    registered = _registered_kwargs(spec)
    recipe = replace(
        outline,
        id=spec.id,
        entry_point=entry_point_name(spec),
        kwargs={k: v for k, v in spec.kwargs.items() if k not in ("render_mode", *registered)},
        registered_kwargs=registered,
        max_episode_steps=spec.max_episode_steps,
        wrappers=[
            {"entry_point": wrapper.entry_point, "kwargs": wrapper.kwargs}
            for wrapper in spec.additional_wrappers
            if wrapper.name not in _NOT_REPLAYED
        ],
    )
    if exact_json({"kwargs": recipe.kwargs, "wrappers": recipe.wrappers}) is None:
        missing = "an argument of the env or a wrapper is code, not data"
        return replace(outline, id=spec.id, missing=missing)
    return recipe


def _registered_kwargs(spec: EnvSpec) -> list[str]:
    """The arguments that cannot be stored, and need not be: the registry has the same."""
    defaults, same = getattr(gymnasium.registry.get(spec.id), "kwargs", {}), []
    for key, value in spec.kwargs.items():
        if key in defaults and exact_json({key: value}) is None:
            with suppress(Exception):  # a table has no plain `==`, and may not pickle
                pair = (pickle.dumps(copy.deepcopy(each)) for each in (value, defaults[key]))
                if value is defaults[key] or operator.eq(*pair):
                    same.append(key)
    return same


@contextmanager
def _sparing_global_generators() -> Iterator[None]:
    """Undo what the body draws from Python's and numpy's generators, which training may use."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
