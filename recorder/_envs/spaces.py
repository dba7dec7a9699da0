"""Gymnasium spaces: which ones we store, how their values split into columns, and their JSON."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder._base.arrays import Array
from recorder._episodes.nesting import check_name, check_storable

AnySpace = spaces.Space[Any]
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class SpaceColumns:
    """Splits the values of a space, batched or single, into one array per column."""

    def __init__(self, space: AnySpace, name: str) -> None:
        self._tuples: list[str] = []
        self._keys = dict(self._walk(space, name, ()))
        self.tuples = tuple(self._tuples)

    def split(self, value: Any) -> dict[str, Array]:
        """The arrays of `value` by path. They may share its memory."""
        leaves = {}
        for path, keys in self._keys.items():
            leaf = value
            for key in keys:
                leaf = leaf[key]
            leaves[path] = np.asarray(leaf)
        return leaves

    def copy(self, value: Any) -> dict[str, Array]:
        """`split`, safe from an env that reuses its arrays."""
        return {path: leaf.copy() for path, leaf in self.split(value).items()}

    def _walk(
        self, space: AnySpace, path: str, keys: tuple[Any, ...]
    ) -> Iterator[tuple[str, tuple[Any, ...]]]:
        if isinstance(space, spaces.Dict) and len(space):
            for key, part in space.spaces.items():
                check_name(key, f"The space of {path}")
                yield from self._walk(part, f"{path}/{key}", (*keys, key))
        elif isinstance(space, spaces.Tuple) and len(space):
            self._tuples.append(path)
            for index, part in enumerate(space.spaces):
                yield from self._walk(part, f"{path}/{index}", (*keys, index))
        elif isinstance(space, _ARRAY_SPACES) or _is_text(space):
            check_storable(np.dtype(space.dtype), space.shape or (), f"The space of {path}")
            yield path, keys
        else:
            raise TypeError(
                f"The space of {path} is {space}, expected Box, Discrete, MultiDiscrete, "
                "MultiBinary, Text, or a Dict or Tuple of them: wrap each env so that it gives "
                "arrays of a fixed shape, for example with TransformObservation."
            )


def _is_text(space: AnySpace) -> bool:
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
    """A space that `SpaceColumns` accepts, as data."""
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
    classes: dict[str, Any] = {cls.__name__: cls for cls in (*_ARRAY_SPACES, spaces.Text)}
    space: AnySpace = classes[kind](**options)
    return space


def _bound(values: Array) -> Any:
    """One number if they are all equal, as for images."""
    return values.flat[0].item() if (values == values.flat[0]).all() else values.tolist()
