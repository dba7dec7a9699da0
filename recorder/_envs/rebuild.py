"""An env from the recipe in a file. The file is data: it never decides what gets imported."""

import dataclasses
import importlib
import sys
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from recorder._base.errors import InputError, MissingExtra
from recorder._base.extras import require
from recorder._envs.atari import Atari
from recorder._envs.catalog import AnyEnv, EnvChoice, atari_game, entry_point_name, find_spec

_WRAPPER_MODULES = ("gymnasium.wrappers", "minigrid.wrappers")
_ACT_OUTSIDE = ("RecordVideo", "HumanRendering")  # they would write files or open windows


class CannotReplay(InputError):
    """The run lacks something that a replay needs. The message says what."""


def rebuild(
    recipe: dict[str, Any], *, allow_import: bool, render_mode: str | None = None
) -> AnyEnv:
    """A new env as `recipe` describes it."""
    if "missing" in recipe or "kind" not in recipe:
        raise CannotReplay(
            recipe.get("missing")
            or "the run has no env recipe; launch.train, RecordEpisodes and import --env store one"
        )
    if allow_import and "" not in sys.path:
        sys.path.append("")  # as under `python -m`: the user's own modules lie here
    try:
        return _build(recipe, allow_import, render_mode)
    except (CannotReplay, MissingExtra, gymnasium.error.DependencyNotInstalled):
        raise
    except ImportError as error:
        raise CannotReplay(f"{error}; install it, or run this from its folder") from None
    except Exception as error:  # the arguments come from the file, and the code from anywhere
        raise CannotReplay(f"its env could not be made ({type(error).__name__}: {error})") from None


def _build(recipe: dict[str, Any], allow_import: bool, render_mode: str | None) -> AnyEnv:
    if recipe["kind"] == "gymnasium":
        spec = _trusted_spec(recipe, allow_import=allow_import)
        options: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
        return gymnasium.make(spec, disable_env_checker=True, **options)
    if recipe["kind"] == "rnd":
        return Atari(str(atari_game(find_spec(recipe["id"]))))
    return _choice(recipe, allow_import).make(render_mode)


def portable_spec(recipe: dict[str, Any]) -> EnvSpec | None:
    """A spec that other tools can store and make the env from, if there is one to trust."""
    with suppress(ValueError, KeyError, TypeError, ImportError):
        if recipe["kind"] == "launch":
            spec = _choice(recipe, allow_import=False).stock_spec()
        else:
            spec = _trusted_spec(recipe, allow_import=False)
        if "missing" not in recipe and spec.to_json():
            return spec
    return None


def _choice(recipe: dict[str, Any], allow_import: bool) -> EnvChoice:
    if ":" in recipe["id"] and not allow_import:
        raise _refusal(recipe["id"])
    return EnvChoice(
        id=recipe["id"],
        sticky_actions=recipe["sticky_actions"],
        max_episode_steps=recipe["max_episode_steps"],
    )


def _trusted_spec(recipe: dict[str, Any], *, allow_import: bool) -> EnvSpec:
    """The spec of a `RecordEpisodes` recipe. Its code is this machine's registry's."""
    entry_point = recipe["entry_point"]
    for name in (entry_point, *(wrapper["entry_point"] for wrapper in recipe["wrappers"])):
        if name.startswith("__main__:"):
            raise CannotReplay(
                f"{name.partition(':')[2]} was defined in the training script itself; "
                "move it into a module that can be imported, and record again"
            )
    if allow_import:
        importlib.import_module(entry_point.partition(":")[0])
    try:
        spec = find_spec(recipe["id"])
    except ValueError:
        spec = None
    if spec is None or entry_point_name(spec) != entry_point:
        if not allow_import:
            raise _refusal(entry_point)
        spec = EnvSpec(recipe["id"], entry_point=entry_point)
    return dataclasses.replace(
        spec,
        kwargs={key: value for key, value in recipe["kwargs"].items() if key != "render_mode"},
        max_episode_steps=recipe["max_episode_steps"],
        additional_wrappers=tuple(_wrapper(each, allow_import) for each in recipe["wrappers"]),
    )


def _wrapper(wrapper: dict[str, Any], allow_import: bool) -> WrapperSpec:
    entry_point, kwargs = wrapper["entry_point"], wrapper["kwargs"]
    name = entry_point.rpartition(":")[2]
    if not allow_import and not _is_stock(entry_point, name):
        raise _refusal(entry_point)
    # One that does not record its arguments may well take none. If not, the replay differs.
    return WrapperSpec(name, entry_point, kwargs or {})


def _is_stock(entry_point: str, name: str) -> bool:
    for module in _WRAPPER_MODULES:
        if entry_point.startswith(module) and name not in _ACT_OUTSIDE:
            cls = vars(require(module, "train")).get(name)
            is_wrapper = isinstance(cls, type) and issubclass(cls, gymnasium.Wrapper)
            return is_wrapper and entry_point == f"{cls.__module__}:{name}"
    return False


def _refusal(entry_point: str) -> CannotReplay:
    return CannotReplay(
        f"its env needs the code {entry_point!r}, and a run is not trusted to name modules; "
        "if you trust this one, add --allow-import"
    )
