"""The values of a tracked column: whole numbers, booleans, text, or short vectors of those."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError

MAX_VALUES = 2**20
"""A rank stops tracking a column once it has seen so many distinct values in it."""


MAX_COMPONENTS = 16


Reached = dict[Any, int]
"""For each value, the step of the env at which an episode first had it."""
Firsts = Mapping[str, Mapping[Any, int]]
"""By column, the values that an episode was the first to reach, with the steps."""


Visits = Mapping[str, Mapping[Any, int]]
"""By column and value, how many episodes reached it."""
Fault = Callable[[Exception, str, int], str]
"""Raises an error, or counts so many of what it costs and returns its cause in one line."""


def refuse(error: Exception, what: str, number: int) -> str:
    """The `Fault` of a hook that forgives nothing."""
    raise error


def add_visits(total: dict[str, dict[Any, int]], more: Visits) -> None:
    """Add the counts of `more` to those of `total`."""
    for column, counts in more.items():
        sums = total.setdefault(column, {})
        for value, count in counts.items():
            sums[value] = sums.get(value, 0) + count


def as_places(path: str, rows: Array, known: Any, fault: Fault = refuse) -> tuple[Array, Any]:
    """Rows as whole numbers, booleans or text, or flat vectors of those, and which of them count.

    A row with a NaN or a float past int64 is no place. It must not stop a training that diverges.
    A fraction goes to `fault`, and is no place either if that returns.
    """
    if rows.ndim > 1:
        size = math.prod(rows.shape[1:])
        rows = rows.reshape(len(rows), size) if size > 1 else rows.ravel()
    if rows.dtype.kind == "S":
        return np.char.decode(rows, "utf-8", "backslashreplace").astype(str), known
    if rows.dtype.kind != "f":
        return rows, known
    with np.errstate(invalid="ignore"):
        whole = rows.astype(np.int64)
    if (whole == rows).all():
        return whole, known
    by_row = (len(rows), -1)
    is_place = np.asarray((np.abs(rows) < 2.0**63).reshape(by_row).all(axis=1))
    known = is_place if known is None else known & is_place
    if (broken := rows[known][whole[known] != rows[known]]).size:
        error = InputError(
            f"track names {path!r}, which holds {broken[0]}, expected whole numbers: "
            "track a column of cells, such as `position // 0.5`."
        )
        is_whole = (whole == rows).reshape(by_row).all(axis=1)
        fault(
            error,
            f"steps are not counted in the visits of {path!r}",
            np.sum(known & ~is_whole).item(),
        )
        known = known & is_whole
    return whole, known


def as_python(rows: Array) -> list[Any]:
    """Rows as the values that users see: a vector becomes a tuple."""
    return list(rows.tolist() if rows.ndim == 1 else zip(*rows.T.tolist(), strict=True))


def as_place(path: str, row: Array, fault: Fault = refuse) -> Any:
    """`as_places` for one row, as a Python value, or None if it is no place.

    >>> as_place("cell", np.array([3.0, -4.0])), as_place("cell", np.array(np.nan))
    ((3, -4), None)
    """
    values, kind = row.ravel().tolist(), row.dtype.kind
    if kind == "f" and math.hypot(*values) < 2**63 and (whole := [*map(int, values)]) == values:
        values = whole
    elif kind in "fS":
        rows, known = as_places(path, row[None], None, fault)
        return as_python(rows)[0] if known is None or known[0] else None
    return values[0] if len(values) == 1 else tuple(values)
