"""Columns from a vector env's infos, whose keys come and go."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.warning import WarnOnce
from recorder._episodes.fitting import absent, misfit, warn_absent
from recorder._episodes.names import INFOS, ROOM
from recorder._episodes.nesting import check_name, check_storable
from recorder._episodes.schema import ColumnType

Sparse = dict[str, tuple[Array, Array]]
"""By path, a batch of values and the flags that say which of them were really given."""


class InfoColumns:
    """Picks `room`, and each of `keys` as `infos/<key>`, out of batched infos."""

    def __init__(self, keys: Sequence[str]) -> None:
        if isinstance(keys, str):
            raise TypeError(f"info_keys is the text {keys!r}, expected a list: pass [{keys!r}].")
        for key in keys:
            for part in key.split("/") if isinstance(key, str) else [key]:
                check_name(part, "info_keys")
        self.paths = {ROOM: [ROOM]}
        """For each key of an info, the columns that it goes to."""
        for key in dict.fromkeys(keys):
            self.paths.setdefault(key, []).append(INFOS + key)
        self._warn = WarnOnce()

    def pick(self, info: Mapping[str, Any], counts: Array, columns: Sparse) -> None:
        """Add to `columns` the values of the envs for which this info `counts`."""
        for key, paths in self.paths.items():
            for path in paths if key in info else ():
                for found, values, given in self._walk(info, key, path, len(counts)):
                    self._merge(columns, found, values, given & counts)

    def _walk(
        self, info: Mapping[str, Any], key: str, path: str, size: int
    ) -> Iterator[tuple[str, Array, Array]]:
        value = info[key]
        if isinstance(value, Mapping) and path != ROOM:
            outer_masks = {f"_{name}": info.get(f"_{key}") for name in value}
            for name in value:
                if not (str(name).startswith("_") and name[1:] in value):
                    yield from self._walk({**outer_masks, **value}, name, f"{path}/{name}", size)
            return
        given = info.get(f"_{key}")
        given = np.ones(size, bool) if given is None else np.asarray(given, bool)
        try:
            values = _dense(np.asarray(value), given)
            check_name(path.rpartition("/")[2], path)
            check_storable(values.dtype, values.shape[1:], "it")
            if path == ROOM:
                values = _whole(values)
        except (TypeError, ValueError, IndexError) as error:
            warn_absent(self._warn, path, str(error))
        else:
            yield path, values, given

    def _merge(self, columns: Sparse, path: str, values: Array, given: Array) -> None:
        if not given.any():
            return
        types = {p: ColumnType(a.dtype, a.shape[1:]) for p, (a, _) in columns.items()}
        if why := misfit(path, values.dtype, values.shape[1:], types):
            warn_absent(self._warn, path, why)
            return
        blank = np.array(absent(values.dtype), values.dtype), np.False_
        others, others_given = columns.get(path, blank)
        by_row = given.reshape(-1, *(1,) * (values.ndim - 1))
        columns[path] = np.where(by_row, values, others), given | others_given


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
