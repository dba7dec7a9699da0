"""Columns from the infos of an env or of a vector env, whose keys come and go."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from recorder._base.arrays import Array, is_tensor, stack_exactly, to_array
from recorder._base.errors import InputError, WarnOnce
from recorder._base.secrets import HIDDEN, names_secret, without_secrets
from recorder._data.names import INFOS, ROOM, check_name, check_storable
from recorder._data.schema import ColumnType
from recorder._recording.buffers.blocks.schema_drift import absent, misfit, warn_absent
from recorder._recording.buffers.vector_buffer import Sparse

FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")
"""Gymnasium's name; that of ManiSkill and older Gymnasiums; and that of Stable-Baselines3."""


class InfoColumns:
    """Picks `room`, and each of `keys` as `infos/<key>`, out of infos."""

    def __init__(self, keys: Sequence[str]) -> None:
        if isinstance(keys, str):
            raise TypeError(f"info_keys is the text {keys!r}, expected a list: pass [{keys!r}].")
        for key in keys:
            for part in key.split("/") if isinstance(key, str) else [key]:
                check_name(part, "info_keys")
        self.keys = frozenset(keys)
        self.paths = {ROOM: [ROOM]}
        """For each key of an info, the columns that it goes to."""
        for key in dict.fromkeys(keys):
            self.paths.setdefault(key, []).append(INFOS + key)
        self._warn = WarnOnce()

    def pick_row(self, info: Mapping[str, Any]) -> dict[str, Array]:
        """By column, copies of the wanted values of a single env's info."""
        row: dict[str, Array] = {}
        for key, paths in self.paths.items():
            for path in paths if key in info else ():
                self._add(row, path, info[key])
        return row

    def of_reset(self, info: Mapping[str, Any]) -> dict[str, Array]:
        """By column, copies of what a single env's first info has for `keys`."""
        row = self.pick_row(info)
        row.pop(ROOM, None)
        return row

    def of_resets(self, info: Mapping[str, Any], envs: list[int], size: int) -> list[Any]:
        """`of_reset` for each of `envs`, from the info of a vector env that has `size` envs."""
        columns: Sparse = {}
        self.pick(info, np.bincount(envs, minlength=size) > 0, columns)
        columns.pop(ROOM, None)
        return [{p: a[env, ...] for p, (a, has) in columns.items() if has[env]} for env in envs]

    def _add(self, row: dict[str, Array], path: str, value: Any) -> None:
        if isinstance(value, Mapping) and path != ROOM:
            for name in _without_masks(value):
                self._add(row, f"{path}/{name}", value[name])
        elif value is not None:
            try:
                row[path] = _checked(path, to_array(value)[None].copy())[0, ...]
            except (TypeError, ValueError) as error:
                warn_absent(self._warn, path, str(error))

    def pick(self, info: Mapping[str, Any], counts: Array, columns: Sparse) -> None:
        """Add to `columns` the values of the envs for which this info `counts`."""
        for key, paths in self.paths.items():
            for path in paths if key in info else ():
                for found, values, given in self._walk(info, key, path, len(counts)):
                    merge(columns, found, values, given & counts, self._warn)

    def _walk(
        self, info: Mapping[str, Any], key: str, path: str, size: int
    ) -> Iterator[tuple[str, Array, Array]]:
        value = info[key]
        if isinstance(value, Mapping) and path != ROOM:
            outer_masks = {f"_{name}": info.get(f"_{key}") for name in value}
            for name in _without_masks(value):
                yield from self._walk({**outer_masks, **value}, name, f"{path}/{name}", size)
            return
        given = info.get(f"_{key}")
        given = np.ones(size, bool) if given is None else to_array(given).astype(bool, copy=False)
        try:
            values = _checked(path, _dense(value, given))
        except (TypeError, ValueError, IndexError) as error:
            warn_absent(self._warn, path, str(error))
        else:
            yield path, values, given


def _without_masks(level: Mapping[Any, Any]) -> list[Any]:
    return [name for name in level if not (str(name).startswith("_") and name[1:] in level)]


def _checked(path: str, batch: Array) -> Array:
    """A batch of an info's values, or an error if it cannot be stored under `path`."""
    check_name(path.rpartition("/")[2], path)
    check_storable(batch.dtype, batch.shape[1:], "it")
    if batch.dtype.kind in "US":
        batch = _without_secrets(path, batch)
    return whole_rooms(batch) if path == ROOM else batch


def _without_secrets(path: str, texts: Array) -> Array:
    if any(map(names_secret, path.split("/"))):
        return np.full(texts.shape, HIDDEN)
    given = texts.ravel().tolist()
    left = without_secrets(given)
    return texts if left is given else np.reshape(left, texts.shape)


def merge(columns: Sparse, path: str, values: Array, given: Array, warn: WarnOnce) -> None:
    """Copy the `given` ones of `values` into one of `columns`."""
    if not given.any():
        return
    types = {p: ColumnType(a.dtype, a.shape[1:]) for p, (a, _) in columns.items()}
    if why := misfit(path, values.dtype, values.shape[1:], types):
        warn_absent(warn, path, why)
        return
    blank = np.array(absent(values.dtype), values.dtype), np.False_
    others, others_given = columns.get(path, blank)
    by_row = given.reshape(-1, *(1,) * (values.ndim - 1))
    columns[path] = np.where(by_row, values, others), given | others_given


def batched(infos: Any) -> Mapping[str, Any]:
    """Infos as Gymnasium batches them, also if they come as a list with a dict for each env.

    >>> batched([{"lives": 3}, {}])
    {'lives': array([3, None], dtype=object), '_lives': array([ True, False])}
    """
    if isinstance(infos, Mapping):
        return infos
    dicts = [info or {} for info in infos]
    batch: dict[str, Any] = {}
    for key in dict.fromkeys(key for info in dicts for key in info):
        items = [info.get(key) for info in dicts]
        is_nested = all(item is None or isinstance(item, Mapping) for item in items)
        if is_nested and key not in FINAL_OBSERVATION_KEYS:
            batch[key] = batched(items)
        else:
            batch[key] = np.fromiter(items, object, len(items))
        batch[f"_{key}"] = np.array([item is not None for item in items])
    return batch


def stacked(infos: Sequence[Any]) -> dict[str, Any]:
    """`batched`, with numbers in arrays whose dtype holds those of every env.

    >>> stacked([{"x": 0}, {"x": 4.5}, None])["x"]
    array([0. , 4.5, 0. ])
    """
    return _with_arrays(batched(infos))


def _with_arrays(level: Mapping[str, Any]) -> dict[str, Any]:
    dense = dict(level)
    for key in _without_masks(level):
        if isinstance(level[key], Mapping):
            dense[key] = _with_arrays(level[key])
            continue
        with suppress(TypeError, ValueError):
            if (array := _dense(level[key], level[f"_{key}"])).dtype.kind in "biufc":
                dense[key] = array
    return dense


def reported(info: Mapping[str, Any], key: str, envs: list[int]) -> list[int | None]:
    """For each of `envs`, the whole number that it gave for `key`, if it gave one."""
    values, mask = info.get(key, ()), info.get(f"_{key}")
    if not hasattr(values, "shape") or (values := to_array(values)).ndim != 1:
        return [None] * len(envs)
    given = [True] * len(envs) if mask is None else to_array(mask)[envs].tolist()
    pairs = zip(values[envs].tolist(), given, strict=True)
    return [as_whole(value) if is_given else None for value, is_given in pairs]


def as_whole(value: object) -> int | None:
    """`value` as an int, if it is a whole number."""
    if value is None:
        return None
    if isinstance(value, Integral):
        return int(value)
    return int(value) if isinstance(value, float | np.floating) and value.is_integer() else None


def _dense(batch: Any, given: Array) -> Array:
    """Gymnasium batches text, lists and numpy booleans as objects, with None for the absent."""
    values = np.fromiter(batch, object, len(batch)) if isinstance(batch, list) else to_array(batch)
    if values.shape[:1] != given.shape:
        raise InputError("it does not have one value per env")
    if values.dtype != object:
        return values
    items = [to_array(item) if is_tensor(item) else item for item in values[given]]
    present = stack_exactly(items)
    dense = np.zeros((len(given), *present.shape[1:]), present.dtype)
    dense[given] = present
    return dense


def whole_rooms(rooms: Array) -> Array:
    """A batch of rooms as integers, or InputError."""
    if rooms.ndim == 1 and rooms.dtype.kind in "iu":
        return rooms
    with suppress(FloatingPointError), np.errstate(invalid="raise"):
        if rooms.ndim == 1 and rooms.dtype.kind in "bf" and (rooms.astype(int) == rooms).all():
            return rooms.astype(np.int64)
    raise InputError("a room must be one whole number")
