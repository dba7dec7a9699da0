"""The env that the user makes for a replay: `make_env=`, or `--env module:function`."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium

from recorder._base.errors import InputError
from recorder._data.summary import EpisodeSummary
from recorder._envs.catalog import AnyEnv
from recorder._envs.games import game_layers, kind_of_game, view_of
from recorder._envs.recipe import CannotReplay
from recorder._envs.watching import Watched, as_recorded, watching

MakeEnv = Callable[..., AnyEnv]
"""It gets `render_mode` and the episode's `summary`, if it has parameters of those names."""


def checked_maker(given: MakeEnv | str | None) -> MakeEnv | None:
    """The function itself, or the one that a `module:function` names."""
    function: Any = _imported(given) if isinstance(given, str) else given
    if function is not None and not callable(function):
        found = f"--env {given}" if isinstance(given, str) else "make_env"
        raise InputError(
            f"{found} is a {type(function).__name__}, expected a function that makes a new env."
        )
    maker: MakeEnv | None = function
    return maker


def _imported(name: str) -> Any:
    module, _, function = name.partition(":")
    if not (module and function) or module.endswith(".py"):
        raise InputError(f"--env is {name!r}, expected module:function, such as train:make_env.")
    if "" not in sys.path:
        sys.path.append("")  # as under `python -m`: the user's own modules lie here
    try:
        with watching():
            return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:  # the module's own code may do anything
        fix = "Run this from its folder."
        if not isinstance(error, ModuleNotFoundError):
            fix = 'It must define the function, and train only under `if __name__ == "__main__"`.'
        raise InputError(
            f"--env {name} cannot be imported ({type(error).__name__}: {error}). {fix}"
        ) from None


def make_own(function: MakeEnv, summary: EpisodeSummary, render_mode: str | None) -> AnyEnv:
    """The user's env for one episode, or CannotReplay."""
    offered = {"render_mode": render_mode, "summary": summary}
    wanted = set[str]()
    with suppress(ValueError):  # a function written in C may not tell
        for name, parameter in inspect.signature(function).parameters.items():
            takes_any = parameter.kind is parameter.VAR_KEYWORD and render_mode
            wanted.add("render_mode" if takes_any else name)
    try:
        with watching():
            env = function(**{name: value for name, value in offered.items() if name in wanted})
    except (Exception, SystemExit) as error:
        raise CannotReplay(f"your function raised {type(error).__name__}: {error}") from None
    if kind_of_game(env):
        inner = (vars(layer)["env"] for layer in game_layers(env) if isinstance(layer, Watched))
        env = view_of(next(inner, env))
    if not isinstance(env, gymnasium.Env):
        raise CannotReplay(
            f"your function returned a {type(env).__name__}, expected a single Gymnasium env "
            "or a PettingZoo env"
        )
    env = as_recorded(env)
    if "render_mode" not in wanted and render_mode in env.metadata.get("render_modes", ()):
        with suppress(AttributeError):
            env.unwrapped.render_mode = render_mode
    return env
