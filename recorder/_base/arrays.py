"""The type of an array, the kinds of dtype that we can store, and helpers for arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

STORABLE_KINDS = "biufcSU"
"""numpy's codes for booleans, integers, floats, complex numbers, bytes and text."""

_NARROW_FLOATS = ("bfloat", "float8")
_FOREIGN_DTYPE = 2
"""What `isbuiltin` is for a dtype that another library, such as JAX, has added to numpy."""


def joined(tables: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Tables that have the same columns, one after another."""
    if len(tables) == 1:
        return tables[0]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def is_tensor(value: object) -> bool:
    """Whether `value` is a torch tensor, without importing torch."""
    return hasattr(value, "detach") and hasattr(value, "cpu")


def to_array(value: Any) -> Array:
    """`numpy.asarray`, also for tensors that are on a GPU or need a gradient.

    Floats that numpy lacks, such as bfloat16, become float32, which holds them exactly.
    """
    if type(value) is np.ndarray and value.dtype.isbuiltin != _FOREIGN_DTYPE:
        return value
    if is_tensor(value):
        value = value.detach().cpu()
        if str(value.dtype).removeprefix("torch.").startswith(_NARROW_FLOATS):
            value = value.float()
    elif isinstance(value, list) and value and is_tensor(value[0]):
        value = list(map(to_array, value))
    array = np.asarray(value)
    if array.dtype.isbuiltin == _FOREIGN_DTYPE and array.dtype.name.startswith(_NARROW_FLOATS):
        return array.astype(np.float32)
    return array


def check_is_array(array: Array, where: str) -> None:
    """Raise TypeError if `array` only holds some object, such as a dataclass of arrays."""
    if array.dtype.hasobject and not array.ndim:
        raise TypeError(
            f"{where} is a {type(array.item()).__name__}, expected an array or a dict of arrays. "
            "For a dataclass, pass dataclasses.asdict(value)."
        )


def stack_exactly(items: Sequence[Any]) -> Array:
    """`numpy.array(items)`, or ValueError where that would change a value."""
    stacked = np.array(items)
    if stacked.dtype.kind not in "fSU":
        return stacked
    kinds = {np.asarray(item).dtype.kind for item in items}
    if stacked.dtype.kind in "SU" and len(kinds) > 1:
        raise ValueError("it is text for some envs or steps, and not for others")
    if stacked.dtype.kind == "f" and "f" not in kinds:  # numpy's type for int64 beside uint64
        if (stacked < 0).any():
            raise ValueError("its integers fit neither int64 nor uint64")
        return np.array([np.asarray(item).astype(np.uint64) for item in items])
    return stacked


def cast_changes(array: Array, dtype: Any) -> bool:
    """Whether `dtype` is of whole numbers or flags, and cannot hold these values.

    >>> cast_changes(np.array([2.0]), "u1"), cast_changes(np.array([0.5]), "u1")
    (False, True)
    """
    if array.dtype == dtype or np.dtype(dtype).kind not in "biu":
        return False
    with np.errstate(invalid="ignore"):
        return not np.array_equal(array.astype(dtype), array)


def fitted(array: Array, dtype: Any) -> Array:
    """`array` in the dtype of a column that it joins, unless that cuts its text or values."""
    return array if array.dtype.kind == "U" or cast_changes(array, dtype) else array.astype(dtype)


def snapshot(value: Any, *, as_numpy: bool = True) -> Any:
    """A copy of an info's containers and arrays. Other objects, such as locks, may refuse one."""
    if isinstance(value, dict):
        return {key: snapshot(item, as_numpy=as_numpy) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(snapshot(item, as_numpy=as_numpy) for item in value)
    value = to_array(value) if as_numpy and hasattr(value, "__dlpack__") else value
    return value.copy() if isinstance(value, np.ndarray | set) else value
