"""The type of an array, the kinds of dtype that we can store, and helpers for arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

STORABLE_KINDS = "biufcSU"
"""numpy's codes for booleans, integers, floats, complex numbers, bytes and text."""


def joined(tables: Sequence[Mapping[str, Array]]) -> Mapping[str, Array]:
    """Tables that have the same columns, one after another."""
    if len(tables) == 1:
        return tables[0]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
