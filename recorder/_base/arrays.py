"""The type of an array, and the kinds of dtype that we can store."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

STORABLE_KINDS = "biufcSU"
"""numpy's codes for booleans, integers, floats, complex numbers, bytes and text."""
