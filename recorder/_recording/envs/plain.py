"""Check and copy the values of a plain step, with as few calls as will do.

A value is plain if it is one finite array or number of its space's dtype and shape.
"""

from collections.abc import Callable
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from recorder._envs.spaces import AnySpace
from recorder._recording.breaks import FEW_VALUES, may_break


class PlainCopies:
    """For an observation and for an action, a function that gives our copy if it is plain."""

    def __init__(self, observation_space: AnySpace, action_space: AnySpace) -> None:
        self.observation, self.action = _copier(observation_space), _copier(action_space)


def _copier(space: AnySpace) -> Callable[[Any], Any]:
    dtype, shape = np.dtype(space.dtype), space.shape or ()
    if dtype == np.int64 and not shape:
        return _whole_number
    is_short = dtype.kind == "f" and len(shape) == 1 and shape[0] <= FEW_VALUES
    return partial(_short_vector if is_short else _array, dtype, shape)


def _whole_number(value: Any) -> Any:
    if type(value) is np.int64:
        return value
    return np.int64(value) if type(value) is int and value.bit_length() < 64 else None


def _short_vector(dtype: Any, shape: tuple[int, ...], value: Any) -> Any:
    if type(value) is np.ndarray and value.dtype is dtype and value.shape == shape:
        return value.copy() if isfinite(sum(value.tolist())) else None
    return None


def _array(dtype: Any, shape: tuple[int, ...], value: Any) -> Any:
    if type(value) in (np.ndarray, dtype.type) and value.dtype is dtype and value.shape == shape:
        return None if may_break(value) else value.copy()
    return None
