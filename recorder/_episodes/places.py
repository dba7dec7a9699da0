"""Remember which values of a column each running episode has reached, and when."""

from collections import deque
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.undo import Undo
from recorder._episodes.segments import Segments

Reached = dict[Any, int]
"""For each value, the step of the env at which an episode first had it."""


class Places:
    """What each env's running episode has reached in one column, such as `room`.

    Only the rows in which the value changes cost any Python.
    """

    def __init__(self, num_envs: int) -> None:
        self._reached = _empty_dicts(num_envs)
        self._last: Array | None = None
        """Each env's value in its last single step."""
        self._has_last = np.zeros(num_envs, bool)

    def advance(
        self, segments: Segments, values: Array, known: Array | None, before: Array, undo: Undo
    ) -> list[Reached]:
        """Count in one value for each valid row; return what each ended episode reached.

        `known` leaves rows out. `before` has the rows that each env had recorded.
        """
        undo.remember_attributes(self)
        undo.on_failure(self._forget, self._reached, before)
        labels, steps = segments.of_rows, segments.steps_of_rows(before)
        if known is not None:
            labels, steps, values = labels[known], steps[known], values[known]
        news = np.flatnonzero(self._is_new(segments, labels, values))
        values = values.take(news, axis=0)
        keys = values.tolist() if values.ndim == 1 else zip(*values.T.tolist(), strict=True)

        reached = segments.spread(self._reached, _empty_dicts(len(segments.ended)))
        owners = reached.take(labels.take(news)).tolist()
        deque(map(dict.setdefault, owners, keys, steps.take(news).tolist()), maxlen=0)
        self._reached = segments.carry(self._reached, reached)
        return list(reached.take(segments.ended).tolist())

    def _is_new(self, segments: Segments, labels: Array, values: Array) -> Array:
        """False for the rows that are known to repeat the one before."""
        has_last = self._has_last[segments.span]
        if segments.block.steps != 1 or segments.ends.stops is not None:
            has_last[:] = False
            is_new = np.ones(len(values), bool)
            is_new[1:] = (labels[1:] != labels[:-1]) | _differ(values[1:], values[:-1])
            return is_new
        if self._last is None or self._last.dtype != values.dtype:
            self._last = np.zeros((len(self._has_last), *values.shape[1:]), values.dtype)
            self._has_last[:] = False
        last = self._last[segments.span]
        is_new = _differ(values, last.take(labels, axis=0)) | ~has_last.take(labels)
        for kept, given in zip(_components(last), _components(values), strict=True):
            kept[labels] = given
        has_last[labels] = True
        has_last[segments.ended] = False
        return np.asarray(is_new)

    def _forget(self, reached: Array, before: Array) -> None:
        """Take back what a failed call added."""
        self._has_last[:] = False
        for steps, limit in zip(reached.tolist(), before.tolist(), strict=True):
            for value in [value for value, step in steps.items() if step >= limit]:
                del steps[value]


def _empty_dicts(count: int) -> Array:
    return np.fromiter(iter(dict, None), object, count)


def _components(values: Array) -> Any:
    """Each component of a batch of vectors. numpy is slow along a short last axis."""
    return [values] if values.ndim == 1 else values.T


def _differ(first: Array, second: Array) -> Array:
    differ = np.zeros(len(first), bool)
    for one, other in zip(_components(first), _components(second), strict=True):
        differ |= one != other
    return differ
