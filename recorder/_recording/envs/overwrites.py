"""Signs that an env reuses an array or a dict, so that its reset overwrites the last step's."""

from typing import Any

import numpy as np

from recorder._base.arrays import is_tensor
from recorder._data.names import under


class Doubts:
    """Tells from values alone whether resets overwrite an array or a dict of the last step.

    That is likely if its values change within episodes, and yet have always ended as the reset's.
    """

    def __init__(self, tuples: tuple[str, ...]) -> None:
        """`tuples` has the paths of the tuples, which nobody can overwrite."""
        self._unchangeable = {"", *tuples}
        self._moving: set[str] = set()
        """The paths of the arrays, and of the dicts of numbers, that change within episodes."""
        self.differed: set[str] = set()
        """The paths at which a last value has once differed from the reset's."""

    def note(self, before: dict[str, Any], last: dict[str, Any], first: dict[str, Any]) -> None:
        """Note, by path, the values of an episode's last two steps and of the next reset."""
        for path in last.keys() - self.differed:
            if path not in first or not _is_same(last[path], first[path]):
                self.differed.add(path)
            elif path in before and not _is_same(before[path], first[path]):
                self._moving.add(path if np.ndim(last[path]) else path.rpartition("/")[0])

    def suspects(self) -> set[str]:
        """The paths of the parts that change, and yet have never differed from the reset's."""
        return {p for p in self._moving - self._unchangeable if not under(self.differed, p)}


def _is_same(one: Any, other: Any) -> bool:
    """Numbers count by value, since two batches may give the same one in different dtypes."""
    if all(
        isinstance(v, np.ndarray | np.generic) and v.dtype.kind in "biufc" for v in (one, other)
    ):
        return np.array_equal(one, other, equal_nan=True)
    return repr(one) == repr(other)


def changeable_in(value: Any) -> set[int]:
    """The identities of the dicts, the lists and the arrays' memory in an observation."""
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return set(() if isinstance(value, tuple) else [id(value)]).union(
            *map(changeable_in, parts)
        )
    if isinstance(value, np.ndarray) or is_tensor(value):
        return {id(value if getattr(value, "base", None) is None else value.base)}
    return set()
