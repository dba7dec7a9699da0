"""Gymnasium spaces: as JSON and back, and as the columns in which their values are stored."""

import functools
import inspect
import operator
import re
from collections.abc import Container
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder._base.arrays import Array, to_array
from recorder._data.names import check_name, check_storable, unflatten

AnySpace = spaces.Space[Any]
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
PLAIN_TYPES = (np.ndarray, np.generic, int, float)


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
    dtype = str(np.dtype(space.dtype))  # CleanRL sets it to a class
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
        options["dtype"] = re.sub(r"<class 'numpy\.(\w+)'>", r"\1", options["dtype"])  # format 2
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


class SpaceColumns:
    """Splits the values of a space, batched or single, into one array per column.

    >>> space = spaces.Dict(arm=spaces.Discrete(3), log=spaces.Sequence(spaces.Discrete(2)))
    >>> columns = SpaceColumns(space, "observations")
    >>> columns.split({"arm": 2, "log": (0, 1)}), list(columns.left_out)
    ({'observations/arm': array(2)}, ['observations/log'])
    """

    def __init__(self, space: AnySpace, name: str) -> None:
        self.name = name
        self.dtypes: dict[str, np.dtype[Any]] = {}
        """By path, the dtype that the space declares."""
        self.tuples: tuple[str, ...] = ()
        self.left_out: dict[str, str] = {}
        """For each part that cannot be stored, why."""
        self._keys: dict[str, tuple[Any, ...]] = {}
        self._shapes: dict[str, tuple[int, ...] | None] = {}
        self.stored_space = self._walk(space, name, ())
        """The space without those parts; None if nothing is left."""
        self.is_as_declared = True
        """Whether each value so far was one array or number of the space's dtype and shape."""
        self._dtype, self._shape = self.dtypes.get(name), space.shape
        self._scalar: Any = (
            self._dtype.type if self._dtype is not None and self._shape == () else None
        )

    def split(self, value: Any, index: int | slice | None = None) -> dict[str, Array]:
        """The arrays of `value` by path, or of some envs of a batch. They may share memory."""
        leaves = {}
        for path, keys in self._keys.items():
            leaf = value
            for key in keys:
                leaf = leaf[key]
            leaves[path] = to_array(leaf if index is None else leaf[index])
        return leaves

    def copy(self, value: Any) -> dict[str, Any]:
        """`split`, safe from an env that reuses its arrays. A numpy scalar stays one."""
        kind = type(value)
        if kind is np.ndarray and value.dtype is self._dtype and value.shape == self._shape:
            return {self.name: value.copy()}
        if kind is self._scalar:
            return {self.name: value}
        if kind is int and self._scalar is np.int64 and value.bit_length() < 64:
            return {self.name: np.int64(value)}
        self.is_as_declared = False
        if isinstance(value, PLAIN_TYPES) and self.name in self._keys:
            return {self.name: to_array(np.array(value))}
        return {path: leaf.copy() for path, leaf in self.split(value).items()}

    def copy_first(self, value: Any, count: int | None) -> dict[str, Array]:
        """`copy`, for so many envs of a batch, or for all. The rest never leave their device."""
        if count is None:
            return self.copy(value)
        return {path: leaf.copy() for path, leaf in self.split(value, slice(count)).items()}

    def as_batch(self, leaves: dict[str, Array]) -> dict[str, Array]:
        """`leaves`, with each single value among them as a batch of one."""
        return {path: a[None] if a.shape == self._shapes[path] else a for path, a in leaves.items()}

    def nest(self, leaves: dict[str, Array]) -> Any:
        """Undo `split`. A key with a `/` is there both whole and as levels."""
        nested = unflatten(leaves, self.tuples, self.name)
        for keys in (keys for keys in self._keys.values() if "/" in "".join(map(str, keys))):
            level = nested
            for key in keys:
                if "/" in str(key):
                    level[key] = functools.reduce(operator.getitem, key.split("/"), level)
                level = level[key]
        return nested

    def _walk(
        self, space: AnySpace, path: str, keys: tuple[Any, ...], siblings: Container[Any] = ()
    ) -> AnySpace | None:
        try:
            if keys and not isinstance(keys[-1], _Position):
                is_grouped = self.name == "observations" and isinstance(keys[-1], str)
                for part in keys[-1].split("/") if is_grouped else keys[-1:]:
                    check_name(part, "its Dict")
                if is_grouped and _is_within(keys[-1], siblings):
                    raise ValueError("it lies within another key, since '/' groups columns")
            if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
                return self._walk_parts(space, path, keys)
            if not (isinstance(space, ARRAY_SPACES) or is_text(space)):
                raise TypeError(f"it is {space!s:.60}")
            check_storable(np.dtype(space.dtype), space.shape or (), "it")
        except (TypeError, ValueError) as error:
            self.left_out[path] = str(error).partition(", expected")[0]
            return None
        self._keys[path], self.dtypes[path] = keys, np.dtype(space.dtype)
        self._shapes[path] = space.shape
        return space

    def _walk_parts(self, space: Any, path: str, keys: tuple[Any, ...]) -> AnySpace | None:
        """A Tuple that loses a part becomes a Dict, so that the others keep their numbers."""
        parts: dict[Any, AnySpace]
        if isinstance(space, spaces.Dict):
            parts = dict(space.spaces)
        else:
            parts = {_Position(index): part for index, part in enumerate(space.spaces)}
        found = (
            (k, self._walk(part, f"{path}/{k}", (*keys, k), parts)) for k, part in parts.items()
        )
        stored = [(str(key), part) for key, part in found if part is not None]
        if isinstance(space, spaces.Tuple) and len(stored) == len(parts):
            self.tuples += (path,)
            return spaces.Tuple([part for _, part in stored])
        return _nested(stored) if stored else None


def _is_within(key: str, others: Container[Any]) -> bool:
    return any(key[:at] in others for at, letter in enumerate(key) if letter == "/")


def _nested(parts: list[tuple[str, AnySpace]]) -> AnySpace:
    """A Dict in which a key such as dm_control's `walker/joints` is two levels, as in a file."""
    whole: dict[str, AnySpace] = {}
    groups: dict[str, list[tuple[str, AnySpace]]] = {}
    for key, part in parts:
        first, slash, rest = key.partition("/")
        whole[first] = part
        if slash:
            groups.setdefault(first, []).append((rest, part))
    return spaces.Dict([(k, _nested(groups[k]) if k in groups else s) for k, s in whole.items()])


class _Position(int):
    """An index into a Tuple, as against a Dict's key that happens to be a number."""
