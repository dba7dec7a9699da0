"""Count the episodes that reached each value, in bulk: counts are needed only for a commit."""

import numpy as np

from recorder._base.arrays import Array
from recorder._base.undo import Undo

_NUMBER_BITS = 26
_LEAST_COMPACTED = 2**18
_PART_COST = 16
"""An array takes as much memory for itself as for so many pairs."""


class VisitLog:
    """Pairs of an episode's serial and a value's number, each packed into one integer.

    A pair may be there many times. Sorting many at once is far cheaper than a set for each episode.
    """

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._size, self._limit = 0, _LEAST_COMPACTED
        self._previous = np.zeros(0, np.int64)
        """The pairs of the last large block, which are in the log already."""
        self._counts = np.zeros(0, np.int64)
        """By number, the finished episodes that have left the log and are not yet drained."""

    def add(self, serials: Array, numbers: Array, undo: Undo) -> None:
        """Note that these episodes reached these values."""
        undo.remember_attributes(self)
        undo.on_failure(self._parts.__delitem__, slice(len(self._parts), None))
        pairs = serials << _NUMBER_BITS | numbers
        if len(pairs) == len(self._previous):  # often each env stands where it stood
            pairs, self._previous = pairs[pairs != self._previous], pairs
        elif len(pairs) >= len(self._previous) // 2:
            self._previous = pairs
        self._parts.append(pairs)
        self._size += len(pairs) + _PART_COST

    def compact_if_due(self, running: Array, undo: Undo) -> None:
        """Keep the log within twice what the `running` episodes have reached."""
        if self._size > self._limit:
            self._count_finished(_distinct(np.concatenate(self._parts)), running, undo)
            self._limit = max(_LEAST_COMPACTED, 2 * self._size)

    def drain(self, running: Array, undo: Undo) -> Array:
        """By number, how many episodes that have finished since the last drain reached it."""
        if self._parts:
            self._count_finished(np.concatenate(self._parts), running, undo)
        undo.remember_attributes(self)
        counts, self._counts = self._counts, np.zeros(0, np.int64)
        return counts

    def forget(self, running: Array, undo: Undo) -> None:
        """Drop what the `running` episodes have reached."""
        self._count_finished(np.concatenate(self._parts), running, undo)
        self._parts, self._size = [], 0

    def _count_finished(self, pairs: Array, running: Array, undo: Undo) -> None:
        undo.remember_attributes(self)
        is_running = np.isin(pairs >> _NUMBER_BITS, running)
        numbers = _distinct(pairs[~is_running]) & (2**_NUMBER_BITS - 1)
        counts = np.bincount(numbers, minlength=len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._parts, self._counts = [pairs[is_running]], counts
        self._size = len(self._parts[0])


def _distinct(values: Array) -> Array:
    """`numpy.unique`, which is several times slower on integers."""
    values = np.sort(values)
    return np.asarray(values[np.diff(values, prepend=-1) != 0])
