"""Read appended pickles without running them.

Each allowed name loads as an inert stand-in that only notes its arguments. Our own code then
builds the arrays and generators, so not even numpy's unpickling sees the file's values.
"""

import io
import mmap
import pickle
import pickletools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recorder._base.errors import logger
from recorder._storage.json_values import MAX_DEPTH, generator_from

_ALLOWED = {
    "builtins": ("set", "frozenset"),
    "numpy": ("dtype", "ndarray"),
    "numpy.core.multiarray": ("_reconstruct", "scalar"),
    "numpy.core.numeric": ("_frombuffer",),
    "numpy.random": ("__RandomState_ctor",),
    "numpy.random._pickle": ("__randomstate_ctor", "__generator_ctor", "__bit_generator_ctor"),
    "numpy.random._mt19937": ("MT19937",),
    "numpy.random._pcg64": ("PCG64",),
    "numpy.random.bit_generator": ("SeedSequence", "__pyx_unpickle_SeedSequence"),
}


def read_pickles(path: Path) -> Iterator[Any]:
    """Each record of the file. A cut-off last one is a warning; other damage is a ValueError."""
    if not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while (start := data.tell()) < len(data):
            try:
                if not _skip_record(data):
                    logger.warning(
                        "%s is cut off: the record at offset %d is incomplete, so its last %d "
                        "bytes are left out.",
                        *(path, start, len(data) - start),
                    )
                    return
                record = _Unpickler(io.BytesIO(data[start : data.tell()])).load()
                value = _Builder().build(record)
            except Exception as error:
                raise ValueError(f"the record at offset {start} is refused: {error}") from None
            yield value
            data.madvise(mmap.MADV_DONTNEED)  # else the pages read so far count as our memory


def _skip_record(data: Any) -> bool:
    """Move past one pickle; False if the file ends first. No stated size is taken on trust."""
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            if opcode.name.endswith("PUT") and int(argument or 0) > count:
                raise pickle.UnpicklingError("it is damaged (a memo index is out of range)")
    except ValueError as error:
        if data.tell() >= len(data):
            return False
        raise pickle.UnpicklingError(f"it is damaged ({error})") from None
    return True


class _Name:
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *arguments: Any) -> "_Call":
        return _Call(self.name, arguments)

    def __setstate__(self, state: Any) -> None:
        raise pickle.UnpicklingError(f"it tries to change {self.name}")


class _Call:
    __slots__ = ("arguments", "name", "state")

    def __init__(self, name: str, arguments: tuple[Any, ...]) -> None:
        self.name, self.arguments, self.state = name, arguments, None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module.replace("numpy._core", "numpy.core"), ()):
            raise pickle.UnpicklingError(
                f"it holds {f'{module}.{name}'!r}, which is not one of the numpy and built-in "
                "types that the older recorders write"
            )
        return _Name(name)


class _Builder:
    """Replaces the stand-ins of one record. What the pickle shares is built once."""

    def __init__(self) -> None:
        self._built: dict[int, Any] = {}

    def build(self, value: Any, depth: int = 0) -> Any:
        if not isinstance(value, _Call | dict | list | tuple | set | frozenset):
            return value
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        if id(value) not in self._built:
            built: Any
            if isinstance(value, _Call):
                parts = (self.build(part, depth + 1) for part in (value.arguments, value.state))
                built = _make(value.name, *parts)
            elif isinstance(value, dict):
                built = {
                    self.build(k, depth + 1): self.build(v, depth + 1) for k, v in value.items()
                }
            else:
                built = type(value)(self.build(item, depth + 1) for item in value)
            self._built[id(value)] = built
        return self._built[id(value)]


def _make(name: str, arguments: Any, state: Any) -> Any:
    match name:
        case "set" | "frozenset":
            return (set if name == "set" else frozenset)(*arguments)
        case "dtype":
            if not re.fullmatch(r"[biufcSU]\d{1,6}", arguments[0]):
                raise ValueError(f"it holds the dtype {arguments[0]!r}, expected numbers or text")
            return np.dtype(arguments[0]).newbyteorder(state[1])
        case "scalar":
            return _array(arguments[1], arguments[0], (), "C")[()]
        case "_reconstruct":
            _, shape, dtype, fortran, data = state
            return _array(data, dtype, shape, "F" if fortran else "C")
        case "_frombuffer":
            data, dtype, shape, order, *axes = arguments
            if order == "K":
                return _array(data, dtype, shape, "C").transpose(axes[0])
            return _array(data, dtype, shape, order)
        case "__bit_generator_ctor":
            return state[0] if isinstance(state, tuple) else state
        case "__generator_ctor":
            return generator_from(state or arguments[0], legacy=False)
        case "__RandomState_ctor" | "__randomstate_ctor":
            if isinstance(state, tuple):
                kind, key, position, has_gauss, gauss = state
                inner = {"key": key, "pos": position}
                state = {
                    "bit_generator": kind,
                    "state": inner,
                    "has_gauss": has_gauss,
                    "gauss": gauss,
                }
            return generator_from(state, legacy=True)
        case "__pyx_unpickle_SeedSequence":
            return None  # a generator's state says all that we need
    raise ValueError(f"it calls {name}, which no older recorder's file does")


def _array(data: Any, dtype: Any, shape: Any, order: Any) -> Any:
    if not isinstance(dtype, np.dtype):
        raise ValueError("it is damaged (an array has no dtype)")
    return np.frombuffer(data, dtype).reshape(shape, order=order)
