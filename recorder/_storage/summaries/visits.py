"""Who first reached each room or tracked value, over all the ranks of a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recorder._base.arrays import Array
from recorder._base.cached import cached
from recorder._data.names import ROOM
from recorder._storage.summaries.table import SummaryTable
from recorder._storage.summaries.tracks import NO_TRACK


@dataclass(frozen=True)
class FirstVisits:
    """The distinct values of one column, in the order in which they were first reached."""

    values: list[Any]
    rows: Array
    """For each value, the row of its first visitor in the run's table."""
    steps: Array
    """The step of that episode's env."""
    job_steps: Array
    episodes: Array
    """How many episodes reached the value, dropped ones too."""

    @classmethod
    def of(
        cls, table: SummaryTable, column: str, unlisted: Mapping[int, int] | None = None
    ) -> Self:
        """Those of `room` or a tracked column. Of the ranks' first visitors, the earliest wins.

        `unlisted` has, by room, the visitors whose summaries are thinned out.
        """
        if column == ROOM:
            (rooms, steps), rows = table.entries.T, table.entry_rows
            distinct, groups = np.unique(rooms, return_inverse=True)
            values, counts = distinct.tolist(), np.ones(len(rows))
        else:
            track, numbers = table.tracks.get(column, NO_TRACK), dict[Any, int]()
            groups = np.array([numbers.setdefault(v, len(numbers)) for v in track.values], np.int64)
            values, rows, steps, counts = list(numbers), track.rows, track.steps, track.episodes
        order = np.lexsort((steps, ~table.is_kept(rows), table.job_steps_at(rows, steps)))
        first = order[np.sort(np.unique(groups[order], return_index=True)[1])]
        rows, steps, found = rows[first], steps[first], groups[first]
        episodes = np.bincount(groups, counts).astype(np.int64)[found]
        values = [values[index] for index in found.tolist()]
        if unlisted and column == ROOM:
            episodes += [unlisted.get(value, 0) for value in values]
        return cls(values, rows, steps, table.job_steps_at(rows, steps), episodes)

    def row_of(self, value: Any) -> int | None:
        """The row of the first visitor of a value, which may be a list or an array too."""
        array = np.asarray(value, object)
        index = self._indices.get(array.item() if array.size == 1 else tuple(array.flat))
        return None if index is None else int(self.rows[index])

    def as_columns(self, table: SummaryTable) -> dict[str, Array]:
        """What `Run.visits` returns."""
        kinds = set(map(type, self.values))
        is_plain = kinds == {bool} or (kinds <= {int} and max(self.values, default=0) < 2**63)
        dtype = (bool if kinds == {bool} else np.int64) if is_plain else object
        rows, inverse = np.unique(self.rows, return_inverse=True)
        return {
            "value": np.fromiter(self.values, dtype, len(self.values)),
            "episodes": self.episodes.copy(),
            "id": table.table(rows)["id"][inverse],
            "step": self.steps.copy(),
            "job_step": self.job_steps.copy() if table.has_steps else np.full(len(inverse), None),
        }

    @cached
    def _indices(self) -> dict[Any, int]:
        return {value: index for index, value in enumerate(self.values)}
