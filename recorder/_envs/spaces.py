"""Gymnasium spaces as JSON, and back."""

import inspect
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder._base.arrays import Array

AnySpace = spaces.Space[Any]
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def is_text(space: AnySpace) -> bool:
    """Text, and look-alikes such as MiniGrid's missions."""
    return space.dtype is not None and space.dtype.kind == "U"


def leaf_spaces(space: AnySpace, path: str = "") -> dict[str, AnySpace]:
    """The spaces inside any Dicts and Tuples, by path.

    >>> leaf_spaces(spaces.Dict(hand=spaces.Tuple([spaces.Discrete(2)])))
    {'/hand/0': Discrete(2)}
    """
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {path: space}
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    leaves: dict[str, AnySpace] = {}
    for key, part in parts:
        leaves |= leaf_spaces(part, f"{path}/{key}")
    return leaves


def describe_space(space: AnySpace) -> dict[str, Any]:
    """A space that can be stored, as data."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {k: describe_space(s) for k, s in space.spaces.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [describe_space(part) for part in space.spaces]}
    dtype = str(space.dtype)
    if isinstance(space, spaces.Box):
        low, high = _bound(space.low), _bound(space.high)
        return {"type": "Box", "low": low, "high": high, "shape": [*space.shape], "dtype": dtype}
    if isinstance(space, spaces.Discrete):
        unusual = {} if dtype == "int64" else {"dtype": dtype}  # older Gymnasiums take none
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **unusual}
    if isinstance(space, spaces.MultiDiscrete):
        nvec, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return {"type": "Text", **lengths, "charset": space.characters}
    return describe_space(text_space())


def text_space() -> AnySpace:
    """Stands in for text whose own space is unknown, or is no `Text`."""
    return spaces.Text(1024, min_length=0, charset="".join(map(chr, range(32, 127))))


def build_space(description: dict[str, Any]) -> AnySpace:
    """Undo `describe_space`."""
    options = dict(description)
    kind = options.pop("type")
    if kind == "Dict":
        return spaces.Dict([(key, build_space(part)) for key, part in options["spaces"].items()])
    if kind == "Tuple":
        return spaces.Tuple([build_space(part) for part in options["spaces"]])
    if kind == "Box":
        low, high = (
            np.full(options["shape"], options[k], options["dtype"]) for k in ("low", "high")
        )
        return spaces.Box(low, high, dtype=options["dtype"])
    if kind == "Discrete" and "dtype" not in inspect.signature(spaces.Discrete).parameters:
        options.pop("dtype", None)  # an older Gymnasium, in which every Discrete is int64
    classes: dict[str, Any] = {cls.__name__: cls for cls in (*ARRAY_SPACES, spaces.Text)}
    space: AnySpace = classes[kind](**options)
    return space


def _bound(values: Array) -> Any:
    """One number if they are all equal, as for images."""
    return values.flat[0].item() if (values == values.flat[0]).all() else values.tolist()
