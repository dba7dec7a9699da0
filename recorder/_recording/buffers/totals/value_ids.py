"""Ids for the values of a tracked column, so that numpy can follow thousands of envs."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._data.places import as_python

_CACHE_BITS = 16
_MIXER = np.uint64(0x9E37_79B9_7F4A_7C15)
"""2**64 over the golden ratio: multiplying by it spreads neighbouring cells over the cache."""


_FREE = 2**31 - 1


class ValueIds:
    """The values that finished episodes have reached, numbered from 0.

    A dict has them all. In front of it, a cache that numpy can index answers for whole numbers.
    With thousands of envs that makes tracking five times cheaper.
    """

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = list(values)
        self.numbers = {value: number for number, value in enumerate(self.values)}
        self._cache = np.zeros(0, np.int32)
        """By the hash of a value, the number of the last one that had this hash."""
        self._components: Array | None = None
        """`[component, number]`: the values that have been in the cache, to confirm a hit."""

    def add(self, values: Iterable[Any]) -> None:
        """Number new values."""
        for value in values:
            self.numbers[value] = len(self.values)
            self.values.append(value)

    def look_up(self, rows: Array) -> Array:
        """The number of each row, or -1 if it has none."""
        if rows.dtype.kind == "U" or not len(rows):
            return self._look_up_slowly(rows)
        components = rows.astype(np.int64, copy=False).reshape(len(rows), -1).T
        known = (0, 0) if self._components is None else self._components.shape
        if self._components is None or known[0] != len(components) or known[1] <= len(self.values):
            self._cache = np.full(2**_CACHE_BITS, -1, np.int32)
            self._components = np.zeros((len(components), 2 * len(self.values) + 1), np.int64)
        hashes = components[0].view(np.uint64) * _MIXER
        for component in components[1:]:
            hashes += component.view(np.uint64)
            hashes *= _MIXER
        slots = (hashes >> np.uint64(64 - _CACHE_BITS)).view(np.int64)
        numbers: Array = self._cache.take(slots).astype(np.int64)
        is_miss = numbers < 0
        for stored, component in zip(self._components, components, strict=True):
            is_miss |= stored.take(numbers) != component
        if len(misses := is_miss.nonzero()[0]):
            numbers[misses] = self._look_up_slowly(rows[misses])
            found = misses[numbers[misses] >= 0]
            self._components[:, numbers[found]] = components[:, found]
            self._cache[slots[found]] = numbers[found]
        return numbers

    def _look_up_slowly(self, rows: Array) -> Array:
        return np.array([self.numbers.get(value, -1) for value in as_python(rows)], np.int64)


class VisitLog:
    """A row of value ids for each env. An id may stand in a row many times.

    Sorting a row when it is full is far cheaper than keeping a set for each episode.
    """

    def __init__(self, num_envs: int) -> None:
        self._ids = np.full((num_envs, 8), _FREE, np.int32)
        self._used = np.zeros(num_envs, np.intp)

    def of(self, envs: Array) -> tuple[Array, Array]:
        """The ids that `envs` have reached, each after the index of its env among `envs`."""
        rows = self._ids[envs, : self._used.take(envs).max(initial=0)]
        is_used = rows != _FREE
        return is_used.nonzero()[0], rows[is_used]

    def advance(self, ended: Array, envs: Array, ids: Array) -> None:
        """Empty the rows of the `ended` envs. Then add `ids` to the rows of the sorted `envs`."""
        self._ids[ended], self._used[ended] = _FREE, 0
        added = np.bincount(envs, minlength=len(self._used))
        if (self._used + added).max() > self._ids.shape[1]:
            self._drop_repeats(int(added.max()))
        places = (self._used - added.cumsum() + added).take(envs) + np.arange(len(envs))
        self._ids[envs, places] = ids
        self._used += added

    def _drop_repeats(self, room: int) -> None:
        ids = self._ids
        ids.sort()
        ids[:, 1:][ids[:, 1:] == ids[:, :-1]] = _FREE
        ids.sort()
        self._used = (ids != _FREE).sum(axis=1)
        if (missing := 2 * int(self._used.max()) + room - ids.shape[1]) > 0:
            self._ids = np.pad(ids, [(0, 0), (0, missing)], constant_values=_FREE)
