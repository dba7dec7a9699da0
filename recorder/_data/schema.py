"""The names, dtypes and row shapes that the first call fixes for all later ones."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from recorder._base.errors import InputError
from recorder._data.names import (
    FINAL_OBSERVATION,
    ROOM,
    Flat,
    check_storable,
    find_column,
    mask_path,
    under,
)

LARGE_ROW_BYTES = 1024
_MAX_CHANNELS = 16


class ColumnType(NamedTuple):
    """What one row of a column looks like."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        """The size of one row."""
        return self.dtype.itemsize * math.prod(self.shape)


class Schema:
    """The columns of a recorder. Large ones are packed as they arrive, small ones only later."""

    def __init__(
        self, types: dict[str, ColumnType], tuples: tuple[str, ...], small: Collection[str] = ()
    ) -> None:
        """The columns in `small` count as small, however wide they have become."""
        self.types, self.tuples = types, tuples
        self.fills: dict[str, Any] = {}
        """For each column that was added late, its value in the rows from before."""
        for path, column in types.items():
            check_storable(column.dtype, column.shape, f"buffers[{path!r}]")
            if path.partition("/")[0] == FINAL_OBSERVATION:
                raise InputError(
                    f"buffers has the name {FINAL_OBSERVATION!r}, which the file format reserves: "
                    "rename it, or pass the value as EpisodeEnd(final_observation=...)."
                )
        self.observations = find_column("observations", types)
        rewards = under(types, find_column("rewards", types) or "")
        masks = set(map(mask_path, rewards))
        self.rewards = [path for path in rewards if path not in masks]
        """The columns that make the score: one, or those of a dict."""
        self.has_rooms = ROOM in types
        for path in types:
            if path in (*self.rewards, ROOM):
                self._check_numeric(path)
        self.large = [
            path
            for path, column in types.items()
            if column.nbytes >= LARGE_ROW_BYTES and path not in (*self.rewards, *small)
        ]
        self.small = [path for path in types if path not in self.large]

    @classmethod
    def of(cls, block: Flat) -> "Schema":
        """The schema of a `[steps, envs, ...]` block."""
        types = {path: ColumnType(a.dtype, a.shape[2:]) for path, a in block.leaves.items()}
        return cls(types, block.tuples)

    def with_columns(self, changed: dict[str, ColumnType], fills: dict[str, Any]) -> "Schema":
        """This schema, with columns widened or added."""
        schema = Schema({**self.types, **changed}, self.tuples, self.small)
        schema.fills = self.fills | {p: fill for p, fill in fills.items() if p not in self.types}
        return schema

    def matches(self, block: Flat) -> bool:
        """Whether a block has exactly these columns, as nearly every block does."""
        types = self.types
        if len(block.leaves) != len(types) or block.tuples != self.tuples:
            return False
        for path, array in block.leaves.items():
            if types.get(path) != (array.dtype, array.shape[2:]):
                return False
        return True

    def check(self, block: Flat) -> dict[str, ColumnType]:
        """Refuse a block that differs. Return the text columns that must widen to hold it."""
        if block.leaves.keys() != self.types.keys():
            raise InputError(
                f"buffers has the columns {sorted(block.leaves)}, expected {sorted(self.types)} "
                "as in the first call: pass the same columns every time."
            )
        if block.tuples != self.tuples and set(block.tuples) != set(self.tuples):
            raise InputError(
                f"buffers has tuples at {list(block.tuples)}, expected at {list(self.tuples)} "
                "as in the first call: nest the columns the same way every time."
            )
        wider = {}
        for path, array in block.leaves.items():
            dtype, shape = self.types[path]
            if array.shape[2:] != shape:
                raise InputError(
                    f"buffers[{path!r}] has rows of shape {array.shape[2:]}, expected {shape} "
                    "as in the first call: pad or reshape it."
                )
            if array.dtype == dtype:
                continue
            if array.dtype.kind != dtype.kind or dtype.kind not in "SU":
                raise InputError(
                    f"buffers[{path!r}] has dtype {array.dtype}, expected {dtype} "
                    "as in the first call: convert it with astype."
                )
            if array.dtype.itemsize > dtype.itemsize:
                wider[path] = ColumnType(array.dtype, shape)
        return wider

    def _check_numeric(self, path: str) -> None:
        dtype, shape = self.types[path]
        if dtype.kind not in "biuf" or (path == ROOM and math.prod(shape) != 1):
            raise InputError(
                f"buffers[{path!r}] has {dtype} rows of shape {shape}, expected one real number "
                "a row, because summaries are made from it: convert it, or use another name."
            )


def is_image(dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> bool:
    """Whether rows like this can be pictures. Floats must be larger than a stack of vectors."""
    if dtype.kind not in "buif" or not 2 <= len(shape) <= 4:
        return False
    sides = sorted(shape)
    if len(shape) == 4 and shape[3] not in (1, 3, 4):
        return False
    if len(shape) == 3 and min(shape[0], shape[2]) > _MAX_CHANNELS:
        return False
    return sides[-2] >= (2 if dtype == np.uint8 else 8)
