"""An episode's info or a run's metadata as JSON, without pickle.

What JSON lacks is an object with one key that starts with `$`, such as `{"$set": [1, 2]}`.
"""

import base64
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from recorder._base.arrays import STORABLE_KINDS, to_array
from recorder._base.errors import logger
from recorder._base.secrets import HIDDEN, is_secret, without_secrets

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 32
_MAX_WARNINGS = 20
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class _TooLarge(OverflowError):
    """A value does not fit into what is left of `MAX_BYTES`."""


class ValueEncoder:
    """Turns a dict into JSON. What it cannot read or store it leaves out, with one warning.

    All that a file has as JSON passes through here, so this is where secrets are hidden.
    """

    def __init__(self, *, quiet: bool = False) -> None:
        self.has_left_out = False
        self._warned: set[str] = set()
        self._quiet = quiet
        self._budget = 0

    def dumps(self, values: Mapping[Any, Any] | None, label: str) -> str:
        """The JSON of `values`, of at most `MAX_BYTES`. `label` names them in warnings."""
        self._budget = MAX_BYTES - len('{"$dict":[]}')
        try:
            return _to_json({} if values is None else self._mapping(values, label, 0))
        except MemoryError:
            raise
        except Exception as error:  # a lazy mapping may fail even to list its keys
            self._leave_out(label, error)
            return "{}"

    def _mapping(self, values: Mapping[Any, Any], label: str, depth: int) -> Any:
        pairs = []
        for key in values:
            where, budget = f"{label}[{key!r}]", self._budget
            try:
                value = HIDDEN if is_secret(key, given := values[key]) else given
                pair = [self._encode(key, where, depth), self._encode(value, where, depth)]
                if not depth:  # `_encode` has counted the least that it can take; now be exact
                    self._budget = budget
                    self._spend(len(_to_json(pair)) + 1)
                pairs.append(pair)
            except MemoryError:
                raise
            except Exception as error:  # reading a value runs its owner's code
                # Past a limit the whole top-level key goes, which also ends a cycle at once.
                if depth and isinstance(error, OverflowError):
                    raise
                self._budget = budget
                self._leave_out(where, error, label)
        if all(isinstance(key, str) and not key.startswith("$") for key, _ in pairs):
            return dict(pairs)
        return {"$dict": pairs}

    def _leave_out(self, where: str, error: Exception, label: str = "") -> None:
        """Warn once for each key, but only once for all the keys that are past the size limit."""
        self.has_left_out = True
        topic = f"size of {label}" if isinstance(error, _TooLarge) else where
        if self._quiet or topic in self._warned or len(self._warned) >= _MAX_WARNINGS:
            return
        self._warned.add(topic)
        last = " No more of these warnings follow." if len(self._warned) == _MAX_WARNINGS else ""
        logger.warning("%s is not stored: %s.%s", where, error, last)

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise _TooLarge(
                f"it takes the whole past {MAX_BYTES >> 20} MiB of JSON. "
                "Other keys that do so are left out too, without a warning"
            )

    def _encode(self, value: Any, where: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise OverflowError(f"it is nested more than {MAX_DEPTH} levels deep")
        self._spend(2)
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):  # torch, JAX
            value = to_array(value)
        if isinstance(value, np.generic) and value.dtype.kind in STORABLE_KINDS:
            value = float(value) if isinstance(value, np.floating) else value.item()
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, int) and value.bit_length() > 4096:
            raise TypeError("the integer has more than 4096 bits")
        if value is None or isinstance(value, bool | int | float):
            return value
        if isinstance(value, complex):
            return {"$complex": [float(value.real), float(value.imag)]}
        if isinstance(value, str | bytes):
            self._spend(len(value))
            return without_secrets(value) if isinstance(value, str) else {"$bytes": _base64(value)}
        if isinstance(value, Mapping):
            return self._mapping(value, where, depth + 1)
        if isinstance(value, list | tuple | set | frozenset):
            items = [self._encode(item, where, depth + 1) for item in value]
            if items and all(isinstance(item, str) for item in items):  # perhaps a command line
                items = without_secrets(items)
            if isinstance(value, list):
                return items
            if isinstance(value, tuple):
                return {"$tuple": items}
            return {"$set" if isinstance(value, set) else "$frozenset": items}
        if isinstance(value, np.ndarray) and value.dtype.kind in STORABLE_KINDS:
            self._spend(value.nbytes)
            return {"$array": [value.dtype.str, value.shape, _base64(value.tobytes())]}
        if isinstance(value, np.random.RandomState):
            return {"$random_state": self._generator(value.get_state(legacy=False), where)}
        if isinstance(value, np.random.Generator):
            return {"$generator": self._generator(value.bit_generator.state, where)}
        raise TypeError(f"a {type(value).__name__} is no number, text, array, set, list or dict")

    def _generator(self, state: Any, where: str) -> Any:
        if state["bit_generator"] not in _BIT_GENERATORS:
            raise TypeError(f"{state['bit_generator']} is not one of numpy's bit generators")
        return self._mapping(state, where, 1)


def exact_json(values: Mapping[Any, Any]) -> str | None:
    """The JSON of `values`, or None if any part would be left out."""
    encoder = ValueEncoder(quiet=True)
    text = encoder.dumps(values, "")
    return None if encoder.has_left_out else text


def loads(text: str | bytes) -> Any:
    """Undo `ValueEncoder.dumps`."""
    return json.loads(text, object_hook=_decode)


def generator_from(state: dict[str, Any], *, legacy: bool) -> Any:
    """A `RandomState` if `legacy`, else a `Generator`, in the given state."""
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"unknown bit generator {state['bit_generator']!r}")
    inner = state["state"]
    # numpy does not check this index, and would read outside the state when asked for a number.
    if not (0 <= inner.get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("a generator's position lies outside its state")
    bits = getattr(np.random, state["bit_generator"])(0)
    if legacy:
        generator = np.random.RandomState(bits)
        generator.set_state(state)
        return generator
    bits.state = state
    return np.random.Generator(bits)


def _to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _array(dtype: str, shape: list[int], data: str) -> Any:
    return np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()


_DECODERS: dict[str, Any] = {
    "$dict": dict,
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$complex": lambda parts: complex(*parts),
    "$bytes": base64.b64decode,
    "$array": lambda parts: _array(*parts),
    "$random_state": lambda state: generator_from(state, legacy=True),
    "$generator": lambda state: generator_from(state, legacy=False),
}


def _decode(value: dict[str, Any]) -> Any:
    if len(value) == 1 and (tag := next(iter(value))) in _DECODERS:
        return _DECODERS[tag](value[tag])
    return value
