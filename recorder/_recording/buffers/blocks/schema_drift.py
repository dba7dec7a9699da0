"""Fit a wrapper's block to the recorder's columns: an env's keys come and go, and dtypes drift."""

import math
from typing import Any

import numpy as np

from recorder._base.arrays import STORABLE_KINDS, Array
from recorder._base.errors import WarnOnce
from recorder._data.names import (
    ACTION_DTYPES,
    INFOS,
    OBSERVATION_DIGEST,
    Flat,
    dtypes_path,
    mask_path,
    under,
)
from recorder._data.schema import ColumnType, Schema
from recorder._recording.buffers.blocks.block import Block

REQUIRED = ("observations", "actions", "rewards", ACTION_DTYPES, OBSERVATION_DIGEST)
"""The columns that every step has. An env may leave out any other."""


def agree(
    block: Block, valid: Array | None, schema: Schema, *, is_running: bool, warn: WarnOnce
) -> tuple[Block, Schema]:
    """The block and the schema, widened until they agree. The first block sets the schema.

    A wrapper's block is fitted. Any other must match, though its text may be longer.
    """
    changed: dict[str, ColumnType] = {}
    fills: dict[str, Any] = {}
    if block.given is not None:
        block, changed, fills = _fit(block, valid, schema.types, is_running, warn)
    if not schema.types:
        return block, Schema.of(block.columns)
    if changed:
        schema = schema.with_columns(changed, fills)
    wider = schema.check(block.columns)
    return block, schema.with_columns(wider, {}) if wider else schema


def _fit(
    block: Block,
    valid: Array | None,
    types: dict[str, ColumnType],
    is_running: bool,
    warn: WarnOnce,
) -> tuple[Block, dict[str, ColumnType], dict[str, Any]]:
    """The fitted block, the columns to widen or add, and the fill value of each added one.

    A column that an env may leave out gets a mask, such as `_room`, once a row lacks it. Those
    from infos always have one, as in Gymnasium. `is_running` says whether any rows are held.
    """
    leaves: dict[str, Array] = {}
    fills: dict[str, Any] = {}
    for path, array, given in _columns(block, types, warn):
        leaves[path] = array
        if given is None:
            continue
        mask, is_new = mask_path(path), path not in types
        if is_new:
            fills[path] = absent(array.dtype)
        if (
            mask in types
            or path.startswith(INFOS)
            or (is_new and is_running)
            or not (given if valid is None else given | ~valid).all()
        ):
            leaves[mask] = given
            fills[mask] = not is_new
    _note_action_dtypes(leaves, types, fills)

    changed = {}
    for path, array in leaves.items():
        column = types.get(path)
        if column is None:
            if path in fills:
                changed[path] = ColumnType(array.dtype, array.shape[2:])
        elif array.dtype != column.dtype and family(array.dtype) == family(column.dtype):
            dtype = np.promote_types(array.dtype, column.dtype)
            leaves[path] = array.astype(dtype)
            if dtype != column.dtype:
                changed[path] = ColumnType(dtype, column.shape)
    return block._replace(columns=Flat(leaves, block.columns.tuples)), changed, fills


def _columns(
    block: Block, types: dict[str, ColumnType], warn: WarnOnce
) -> list[tuple[str, Array, Array | None]]:
    """Each column, with the rows that have it if it is optional. Those left out are blank."""
    columns: list[tuple[str, Array, Array | None]] = []
    for path, array in block.columns.leaves.items():
        given = (block.given or {}).get(path)
        if given is not None and (why := misfit(path, array.dtype, array.shape[2:], types)):
            warn_absent(warn, path, why)
        elif given is not None and path in types and rounds(array.dtype, types[path].dtype):
            cast, fits = as_integers(path, np.concatenate(array), types[path].dtype, warn)
            columns.append((path, cast.reshape(array.shape), given & fits.reshape(given.shape)))
        else:
            columns.append((path, array, given))
    accounted = {path for path, _, _ in columns} | set(map(mask_path, types))
    size = (block.steps, block.envs)
    for path, (dtype, shape) in types.items():
        if path not in accounted and path.partition("/")[0] not in REQUIRED:
            blank = np.full((*size, *shape), absent(dtype), dtype)
            columns.append((path, blank, np.zeros(size, bool)))
    return columns


def rounds(one: np.dtype[Any], other: np.dtype[Any]) -> bool:
    """Whether these are integers that only a float holds together, as int64 and uint64 are."""
    return {one.kind, other.kind} == {"i", "u"} and np.promote_types(one, other).kind == "f"


def as_integers(
    path: str, rows: Array, dtype: np.dtype[Any], warn: WarnOnce
) -> tuple[Array, Array]:
    """`rows` in `dtype`, and flags for those that this leaves as they were. The others become 0."""
    cast = rows.astype(dtype)
    is_changed = (cast.astype(rows.dtype) != rows) | ((cast < 0) != (rows < 0))
    is_changed = is_changed.reshape(len(rows), -1).any(axis=1)
    if is_changed.any():
        warn_absent(warn, path, f"it does not fit {dtype}; always give it as numpy.{rows.dtype}")
        cast[is_changed] = 0
    return cast, ~is_changed


def _note_action_dtypes(
    leaves: dict[str, Array], types: dict[str, ColumnType], fills: dict[str, Any]
) -> None:
    """An env may step differently on a wider float, so replay needs the dtype of each row."""
    for path in under(leaves, "actions"):
        array, note = leaves[path], dtypes_path(path)
        earlier = types[path].dtype if path in types else array.dtype
        if note in types or (earlier != array.dtype and family(earlier) == "number"):
            leaves.setdefault(note, np.full(array.shape[:2], array.dtype.str, "S4"))
        fills[note] = earlier.str


def misfit(
    path: str, dtype: np.dtype[Any], shape: tuple[int, ...], types: dict[str, ColumnType]
) -> str | None:
    """Why such rows cannot join the columns `types`, or None if they can."""
    column = types.get(path)
    if column is None:
        if under(types, path) or any(path.startswith(other + "/") for other in types):
            return "it changed between a dict and a value"
    elif column.shape != shape or family(column.dtype) != family(dtype):
        return f"it changed from {column.dtype} of shape {column.shape}"
    return None


def not_numbers(path: str, array: Array) -> str | None:
    """Why the values of a required column can never be stored, or None if they can."""
    if array.dtype.kind in ("biuf" if path == "rewards" else STORABLE_KINDS):
        return None
    return f"it is {array.tolist()!r:.60}, expected numbers"


def reshaped(rewards: Array, shape: tuple[int, ...]) -> Array:
    """`rewards` in `shape` if they fit it: envs often give a number now, and an array then."""
    return rewards.reshape(shape) if rewards.size == math.prod(shape) else rewards


def warn_absent(warn: WarnOnce, path: str, why: str) -> None:
    """Say, once for each column, that a value of it could not be stored."""
    warn(path, f"A value of {path} is recorded as absent: {why}")


def absent(dtype: np.dtype[Any]) -> Any:
    """What a row holds where its env gave no value."""
    return {"f": np.nan, "c": np.nan, "U": "", "S": b""}.get(dtype.kind, 0)


def family(dtype: np.dtype[Any]) -> str:
    """A name for the dtypes that one column can hold together."""
    return dtype.kind if dtype.kind in "SU" else "number"
