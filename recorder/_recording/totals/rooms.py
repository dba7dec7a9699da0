"""Remember which rooms each running episode has entered, and when."""

from collections import deque

import numpy as np

from recorder._base.arrays import Array
from recorder._base.undo import Undo
from recorder._recording.blocks.segments import Segments

Reached = dict[int, int]
"""For each room, the step of the env at which an episode first stood in it."""


class RunningRooms:
    """The rooms of each env's running episode.

    Only the rows in which the room changes cost any Python.
    """

    def __init__(self, num_envs: int) -> None:
        self._reached = _empty_dicts(num_envs)
        self._last = np.zeros(num_envs, np.int64)
        """Each env's room in its last single step."""
        self._has_last = np.zeros(num_envs, bool)

    def advance(
        self, segments: Segments, values: Array, known: Array | None, before: Array, undo: Undo
    ) -> list[Reached]:
        """Count in a room for each valid row; return what each ended episode reached.

        `known` leaves rows out. `before` has the rows that each env had recorded.
        """
        undo.remember_attributes(self)
        undo.on_failure(self._forget, self._reached, before)
        labels, steps = segments.of_rows, segments.steps_of_rows(before)
        if known is not None:
            labels, steps, values = labels[known], steps[known], values[known]
        news = np.flatnonzero(self._is_new(segments, labels, values))
        keys = values.take(news).tolist()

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
            is_new[1:] = (labels[1:] != labels[:-1]) | (values[1:] != values[:-1])
            return is_new
        last = self._last[segments.span]
        is_new = (values != last.take(labels)) | ~has_last.take(labels)
        last[labels] = values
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
