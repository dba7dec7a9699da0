"""Which parts of a space we store, and how their values split into columns."""

from typing import Any

import numpy as np
from gymnasium import spaces

from recorder._base.arrays import Array, to_array
from recorder._envs.spaces import ARRAY_SPACES, AnySpace, is_text
from recorder._episodes.nesting import check_name, check_storable, unflatten

_PLAIN = (np.ndarray, np.generic, int, float)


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
        self.stored_space = self._walk(space, name, ())
        """The space without those parts; None if nothing is left."""

    def split(self, value: Any, index: int | None = None) -> dict[str, Array]:
        """The arrays of `value` by path, or of one env of a batch. They may share its memory."""
        leaves = {}
        for path, keys in self._keys.items():
            leaf = value
            for key in keys:
                leaf = leaf[key]
            leaves[path] = to_array(leaf if index is None else leaf[index])
        return leaves

    def copy(self, value: Any) -> dict[str, Array]:
        """`split`, safe from an env that reuses its arrays."""
        if self.name in self._keys and isinstance(value, _PLAIN):  # usual, and twice as quick
            return {self.name: to_array(np.array(value))}
        return {path: leaf.copy() for path, leaf in self.split(value).items()}

    def nest(self, leaves: dict[str, Array]) -> Any:
        """Undo `split`."""
        return unflatten(leaves, self.tuples, self.name)

    def _walk(self, space: AnySpace, path: str, keys: tuple[Any, ...]) -> AnySpace | None:
        try:
            if keys and not isinstance(keys[-1], _Position):
                check_name(keys[-1], "its Dict")
            if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
                return self._walk_parts(space, path, keys)
            if not (isinstance(space, ARRAY_SPACES) or is_text(space)):
                raise TypeError(f"it is {space!s:.60}")
            check_storable(np.dtype(space.dtype), space.shape or (), "it")
        except (TypeError, ValueError) as error:
            self.left_out[path] = str(error).partition(", expected")[0]
            return None
        self._keys[path], self.dtypes[path] = keys, np.dtype(space.dtype)
        return space

    def _walk_parts(self, space: Any, path: str, keys: tuple[Any, ...]) -> AnySpace | None:
        """A Tuple that loses a part becomes a Dict, so that the others keep their numbers."""
        parts: dict[Any, AnySpace]
        if isinstance(space, spaces.Dict):
            parts = dict(space.spaces)
        else:
            parts = {_Position(index): part for index, part in enumerate(space.spaces)}
        found = ((k, self._walk(part, f"{path}/{k}", (*keys, k))) for k, part in parts.items())
        stored = [(str(key), part) for key, part in found if part is not None]
        if isinstance(space, spaces.Tuple) and len(stored) == len(parts):
            self.tuples += (path,)
            return spaces.Tuple([part for _, part in stored])
        return spaces.Dict(stored) if stored else None


class _Position(int):
    """An index into a Tuple, as against a Dict's key that happens to be a number."""
