"""The known values that each running episode has reached, as arrays over all envs."""

import numpy as np

from recorder._base.arrays import Array

_FREE = 2**31 - 1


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
