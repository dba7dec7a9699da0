"""Columns from a vector env's infos, whose keys come and go and whose dtypes drift."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.undo import Undo
from recorder._episodes.names import ROOM, ROOM_KNOWN, mask_path
from recorder._episodes.nesting import check_name, check_storable, under
from recorder._episodes.schema import ColumnType
from recorder._episodes.slicer import Slicer

logger = logging.getLogger("recorder")

Reported = tuple[str, Array, Array]
"""A column's path, its values by env, and which envs really gave one."""


class InfoColumns:
    """Each column `infos/key` has a mask `infos/_key`, as in Gymnasium's own infos.

    `room` gets its mask, `_room`, only once a step has lacked it.
    """

    def __init__(self, keys: Sequence[str], num_envs: int, slicer: Slicer) -> None:
        if isinstance(keys, str):
            raise TypeError(f"info_keys is the text {keys!r}, expected a list: pass [{keys!r}].")
        for key in keys:
            for part in key.split("/") if isinstance(key, str) else [key]:
                check_name(part, "info_keys")
        self._paths = [(ROOM, ROOM), *((key, f"infos/{key}") for key in dict.fromkeys(keys))]
        self._everyone = np.ones(num_envs, bool)
        self._slicer = slicer
        self._warned: set[str] = set()

    def add_to(
        self, row: dict[str, Array], sources: list[tuple[Mapping[str, Any], Array]], live: Array
    ) -> None:
        """Complete `row`. Each source is a batched info, with the envs for which it counts.

        `live` has the envs whose row is a transition.
        """
        for info, envs in sources:
            for key, path in self._paths:
                if key in info:
                    for found, values, given in self._walk(info, key, path):
                        self._merge(row, found, values, given & envs)
        types = self._slicer.schema.types
        if ROOM_KNOWN not in types and (ROOM in row or ROOM in types):
            known = row.pop(ROOM_KNOWN, ~self._everyone)
            late = ROOM not in types and self._slicer.running()
            if late or (known != live).any():
                row[ROOM_KNOWN] = known
        if types:
            with Undo() as undo:
                self._fit(row, undo)

    def _walk(self, info: Mapping[str, Any], key: str, path: str) -> Iterator[Reported]:
        value = info[key]
        if isinstance(value, Mapping) and path != ROOM:
            outer = {f"_{name}": info.get(f"_{key}") for name in value}
            for name in value:
                if not (str(name).startswith("_") and name[1:] in value):
                    yield from self._walk({**outer, **value}, name, f"{path}/{name}")
            return
        given = info.get(f"_{key}")
        given = self._everyone if given is None else np.asarray(given, bool)
        try:
            values = _dense(np.asarray(value), given)
            check_name(path.rpartition("/")[2], path)
            check_storable(values.dtype, values.shape[1:], "it")
            if path == ROOM:
                values = _whole(values)
        except (TypeError, ValueError, IndexError) as error:
            self._warn(path, str(error))
        else:
            yield path, values, given

    def _merge(self, row: dict[str, Array], path: str, values: Array, given: Array) -> None:
        if not given.any():
            return
        known = {**self._slicer.schema.types, **{p: _type_of(a) for p, a in row.items()}}
        column = known.get(path)
        if column is None and any(under(known, path) or under([path], other) for other in known):
            return self._warn(path, "it changed between a dict and a value")
        if column and (column.shape != values.shape[1:] or _family(column) != _family(values)):
            return self._warn(path, f"it changed from {column.dtype} of shape {column.shape}")
        mask = mask_path(path)
        others = row.get(path, np.array(_absent(values.dtype), values.dtype))
        row[path] = np.where(given.reshape(-1, *(1,) * (values.ndim - 1)), values, others)
        row[mask] = row[mask] | given if mask in row else given
        return None

    def _fit(self, row: dict[str, Array], undo: Undo) -> None:
        """Make the row and the recorder's columns agree, by widening whichever falls short."""
        slicer = self._slicer
        had_rooms = slicer.schema.has_rooms
        for path, array in row.items():
            column = slicer.schema.types.get(path)
            if column is None:
                if _is_optional(path):
                    fill = had_rooms if path == ROOM_KNOWN else _absent(array.dtype)
                    slicer.retype(path, _type_of(array), undo, fill)
            elif array.dtype != column.dtype and _family(column) == _family(array):
                dtype = np.promote_types(array.dtype, column.dtype)
                if dtype != column.dtype:
                    slicer.retype(path, ColumnType(dtype, column.shape), undo)
                row[path] = array.astype(dtype)
        if len(row) < len(slicer.schema.types):
            for path, (dtype, shape) in slicer.schema.types.items():
                if path not in row and _is_optional(path):
                    row[path] = np.full((len(self._everyone), *shape), _absent(dtype), dtype)

    def _warn(self, path: str, why: str) -> None:
        if path not in self._warned:
            self._warned.add(path)
            logger.warning("A value of %s is recorded as absent: %s", path, why)


def _is_optional(path: str) -> bool:
    return path in (ROOM, ROOM_KNOWN) or path.startswith("infos/")


def _dense(values: Array, given: Array) -> Array:
    """Gymnasium batches text, lists and numpy booleans as objects, with None for the absent."""
    if values.shape[:1] != given.shape:
        raise InputError("it does not have one value per env")
    if values.dtype != object:
        return values
    present = np.array(values[given].tolist())
    dense = np.zeros((len(given), *present.shape[1:]), present.dtype)
    dense[given] = present
    return dense


def _whole(rooms: Array) -> Array:
    if rooms.ndim == 1 and rooms.dtype.kind in "iu":
        return rooms
    with suppress(FloatingPointError), np.errstate(invalid="raise"):
        if rooms.ndim == 1 and rooms.dtype.kind in "bf" and (rooms.astype(int) == rooms).all():
            return rooms.astype(np.int64)
    raise InputError("a room must be one whole number")


def _absent(dtype: np.dtype[Any]) -> Any:
    return {"f": np.nan, "c": np.nan, "U": "", "S": b""}.get(dtype.kind, 0)


def _family(column: ColumnType | Array) -> str:
    return column.dtype.kind if column.dtype.kind in "SU" else "number"


def _type_of(batch: Array) -> ColumnType:
    return ColumnType(batch.dtype, batch.shape[1:])
