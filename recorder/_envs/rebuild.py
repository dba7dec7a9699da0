"""Decide which code a stored recipe may run. A file is data: it never chooses what is imported."""

import dataclasses
import importlib
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from recorder._base.errors import InputError, require
from recorder._envs.catalog import entry_point_name, find_spec

_WRAPPER_MODULES = ("gymnasium.wrappers", "minigrid.wrappers")
_ACT_OUTSIDE = ("RecordVideo", "HumanRendering")  # they would write files or open windows


class CannotReplay(InputError):
    """The run lacks something that a replay needs. The message says what."""


def trusted_spec(named: EnvSpec, wrappers: list[dict[str, Any]], *, allow_import: bool) -> EnvSpec:
    """The spec that a file names, with its code taken from this machine's registry."""
    entry_point = entry_point_name(named)
    for name in (entry_point, *(wrapper["entry_point"] for wrapper in wrappers)):
        if name.startswith("__main__:"):
            raise CannotReplay(
                f"{name.partition(':')[2]} was defined in the training script itself; "
                "move it into a module that can be imported, and record again"
            )
    if allow_import:
        importlib.import_module(entry_point.partition(":")[0])
    try:
        spec = find_spec(named.id)
    except ValueError:
        spec = None
    if spec is None or entry_point_name(spec) != entry_point:
        if not allow_import:
            raise not_trusted(entry_point)
        spec = named
    return dataclasses.replace(
        spec,
        kwargs={key: value for key, value in named.kwargs.items() if key != "render_mode"},
        max_episode_steps=named.max_episode_steps,
        additional_wrappers=tuple(_wrapper(each, allow_import) for each in wrappers),
    )


def _wrapper(wrapper: dict[str, Any], allow_import: bool) -> WrapperSpec:
    entry_point, kwargs = wrapper["entry_point"], wrapper["kwargs"]
    name = entry_point.rpartition(":")[2]
    if not allow_import and not _is_stock(entry_point, name):
        raise not_trusted(entry_point)
    # One that does not record its arguments may well take none. If not, the replay differs.
    return WrapperSpec(name, entry_point, kwargs or {})


def _is_stock(entry_point: str, name: str) -> bool:
    for module in _WRAPPER_MODULES:
        if entry_point.startswith(module) and name not in _ACT_OUTSIDE:
            cls = vars(require(module, "train")).get(name)
            is_wrapper = isinstance(cls, type) and issubclass(cls, gymnasium.Wrapper)
            return is_wrapper and entry_point == f"{cls.__module__}:{name}"
    return False


def not_trusted(entry_point: str) -> CannotReplay:
    """The error for code that only `allow_import` may import."""
    return CannotReplay(
        f"its env needs the code {entry_point!r}, and a run is not trusted to name modules; "
        "if you trust this one, add --allow-import"
    )
