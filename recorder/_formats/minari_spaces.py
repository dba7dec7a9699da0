"""Spaces that hold the data of an export, where the recorded ones do not."""

from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder._base.arrays import Array
from recorder._data.names import unflatten
from recorder._envs.spaces import AnySpace, leaf_spaces, text_space
from recorder._formats.steps import Leaves


class FittedSpace:
    """A space that begins as the recorded one, and grows until it holds all that it is shown.

    >>> fitted = FittedSpace(spaces.Box(-1, 1, (1,)))
    >>> fitted.show({"": np.float32([[0.5], [3]])})
    >>> fitted.space(()), fitted.misfits
    (Box(-inf, inf, (1,), float32), {'': 'has values outside Box(-1.0, 1.0, (1,), float32)'})
    """

    def __init__(self, recorded: AnySpace | None) -> None:
        self._recorded = {} if recorded is None else leaf_spaces(recorded)
        self._leaves: dict[str, AnySpace] = {}
        self.misfits: dict[str, str] = {}
        """Why each array, by its path, does not fit the recorded space."""

    def show(self, leaves: Leaves) -> None:
        """Grow to hold these rows."""
        for path, rows in leaves.items():
            space = self._leaves.get(path, self._recorded.get(path))
            why = "is no part of it" if space is None else _misfit(space, rows)
            if why and self._recorded:
                self.misfits.setdefault(path, why)
            self._leaves[path] = _widened(space, rows) if why or space is None else space
        for path in self._recorded.keys() - leaves.keys():
            self.misfits[path] = "is not stored"

    def space(self, tuples: Collection[str]) -> AnySpace:
        """The space so far. `tuples` has the paths of the levels that are Tuples."""
        paths = dict.fromkeys([*(p for p in self._recorded if p in self._leaves), *self._leaves])
        return _nested(unflatten({path: self._leaves[path] for path in paths}, tuples, ""))


def tuple_paths(space: AnySpace | None, path: str = "") -> list[str]:
    """The paths of the Tuples in a space."""
    if isinstance(space, spaces.Dict):
        return [p for key, part in space.items() for p in tuple_paths(part, f"{path}/{key}")]
    if isinstance(space, spaces.Tuple):
        inner = (tuple_paths(part, f"{path}/{index}") for index, part in enumerate(space))
        return [path, *(p for paths in inner for p in paths)]
    return []


def _misfit(space: AnySpace, rows: Array) -> str | None:
    """Why `space` does not hold every one of `rows`, or None if it does."""
    is_text = rows.dtype.kind == "U"
    if isinstance(space, spaces.Text):
        fits = is_text and rows.ndim == 1 and all(map(space.contains, np.unique(rows).tolist()))
        return None if fits else "has text that it does not allow"
    if rows.shape[1:] != space.shape:
        return f"has shape {rows.shape[1:]}, not {space.shape}"
    is_counted = not isinstance(space, spaces.Box) and rows.dtype.kind in "biu"
    if is_text or not (is_counted or np.can_cast(rows.dtype, np.dtype(space.dtype))):
        return f"is {rows.dtype}, not {space.dtype}"
    return None if _is_within(space, rows) else f"has values outside {space}"


def _is_within(space: Any, rows: Array) -> bool:
    """Whether no number lies outside the bounds of an array space. NaN does not."""
    low: Any
    high: Any
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.Discrete):
        low, high = int(space.start), int(space.start) + int(space.n) - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    else:
        low, high = 0, 1
    return not ((rows < low) | (rows > high)).any()


def _widened(space: AnySpace | None, rows: Array) -> AnySpace:
    """A space that holds `rows`. It keeps the bounds of a Box if only the dtype was wrong."""
    dtype, shape = rows.dtype, rows.shape[1:]
    if dtype.kind == "U":
        base: Any = space if isinstance(space, spaces.Text) else text_space()
        texts = rows.ravel().tolist()
        charset = "".join(sorted(set(base.characters).union(*texts)))
        return spaces.Text(max(base.max_length, *map(len, texts)), min_length=0, charset=charset)
    if dtype.kind == "f":
        if isinstance(space, spaces.Box) and space.shape == shape and _is_within(space, rows):
            return spaces.Box(space.low.astype(dtype), space.high.astype(dtype), shape, dtype.type)
        return spaces.Box(-np.inf, np.inf, shape, dtype.type)
    if dtype.kind == "b":
        return spaces.Box(0, 1, shape, dtype.type)
    return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)


def _nested(tree: dict[str, Any] | tuple[Any, ...] | AnySpace) -> AnySpace:
    if isinstance(tree, dict):
        return spaces.Dict([(key, _nested(part)) for key, part in tree.items()])
    return spaces.Tuple(map(_nested, tree)) if isinstance(tree, tuple) else tree
