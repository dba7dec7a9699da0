"""PettingZoo's own envs: how one was made, and how to make it again."""

import importlib
import inspect
import re
from typing import Any

from recorder._base.errors import InputError
from recorder._envs.games import Game, game_layers, view_of

_STOCK = re.compile(
    r"(pettingzoo\.(butterfly|classic|mpe|sisl)|mpe2)\.((\w+)\.\4|rlcard_envs\.\w+)"
)
"""The modules that have an `env`. A run may name no other."""
_STOCK_WRAPPERS = (
    *("AssertOutOfBoundsWrapper", "CaptureStdoutWrapper", "ClipOutOfBoundsWrapper"),
    *("OrderEnforcingWrapper", "TerminateIllegalWrapper"),
    *("aec_to_parallel_wrapper", "parallel_to_aec_wrapper"),
)


def how_made(game: Any) -> tuple[str, dict[str, Any]]:
    """The module and the arguments of one of PettingZoo's envs, or InputError for any other."""
    base = game.unwrapped
    module = type(base).__module__
    if not _STOCK.fullmatch(module):
        raise InputError(f"{type(base).__name__} is none of PettingZoo's own envs")
    for layer in game_layers(game):
        if layer is not base and (name := type(layer).__name__) not in _STOCK_WRAPPERS:
            raise InputError(f"the wrapper {name} lay between the env and the recorder")
    signature = inspect.signature(type(base))
    if hasattr(base, "_ezpickle_args"):
        given = signature.bind_partial(*base._ezpickle_args).arguments  # noqa: SLF001
        kwargs = {**given, **base._ezpickle_kwargs}  # noqa: SLF001
    else:
        kwargs = {name: getattr(base, name) for name in signature.parameters if hasattr(base, name)}
    # Some draw their observations in another way if they render at all.
    return module, kwargs | {"render_mode": "rgb_array" if kwargs.get("render_mode") else None}


def make_game(module: str, kwargs: dict[str, Any], *, is_parallel: bool) -> Game:
    """Undo `how_made`."""
    if not _STOCK.fullmatch(module):
        raise InputError(f"{module!r} is none of PettingZoo's own envs")
    found = importlib.import_module(module)
    return view_of((found.parallel_env if is_parallel else found.env)(**kwargs))
