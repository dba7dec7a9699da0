"""Numbers as the page gets them. JSON has no NaN, and JavaScript rounds large whole numbers."""

import math

import numpy as np

from recorder._base.arrays import Array

JsonNumber = float | str

_LARGEST_EXACT = 2**53


def json_number(value: float) -> JsonNumber:
    """The number itself, or its text if it would not arrive as it is.

    >>> json_number(0.5), json_number(float("nan")), json_number(-math.inf), json_number(2**60)
    (0.5, 'NaN', '-inf', '1152921504606846976')
    """
    if isinstance(value, int):
        return int(value) if abs(value) <= _LARGEST_EXACT else str(value)
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else str(value)


def json_numbers(values: Array) -> list[JsonNumber]:
    """`json_number` of each of `values`."""
    if values.dtype.kind == "f":
        values = values.astype(float)
        if np.isfinite(values).all():
            return list(values.tolist())
    return [json_number(value) for value in values.tolist()]
