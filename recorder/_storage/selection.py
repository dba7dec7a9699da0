"""Pick and order episodes by their summaries, without reading any of their columns."""

from dataclasses import dataclass

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._storage.summaries.table import JOB_STEP, SummaryTable

SORT_KEYS = ("id", "rank", "env", "length", "score", "rooms", "start_step", "end_time")
NO_STEPS = "The run was imported, so the steps of its job are unknown."


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which episodes to take."""

    rank: int | None = None
    """Only episodes of this rank."""
    room: int | None = None
    """Only episodes that entered this room."""
    min_score: float | None = None
    """Only episodes with at least this score."""
    max_score: float | None = None
    """Only episodes with at most this score."""
    min_step: float | None = None
    """Only episodes that ended at this step of the job or later, such as 3e6."""
    max_step: float | None = None
    """Only episodes that ended at this step of the job or earlier."""
    sort: str = "id"
    """id, rank, env, length, score, rooms (how many), start_step, end_time, job_step or a stat."""
    reverse: bool = False
    """Sort the largest first."""
    limit: int | None = None
    """At most this many, after sorting."""

    def rows(self, table: SummaryTable, *, dropped: bool = False) -> Array:
        """The chosen rows of `table`, in order.

        NaN, the unknown, and the scores of episodes that were cut short sort last either way.
        """
        return self.among(table, np.arange(len(table)) if dropped else table.kept)

    def among(self, table: SummaryTable, rows: Array) -> Array:
        """The chosen ones of these rows. Sorting by id leaves them in the order given."""
        key = self.sort if self.sort in table.stats else self.sort.lower().replace("-", "_")
        if key not in (keys := (*SORT_KEYS, JOB_STEP, *table.stats)):
            raise InputError(f"sort is {self.sort!r}, expected one of {', '.join(keys)}.")
        if self.limit is not None and self.limit < 0:
            raise InputError(f"limit is {self.limit}, expected 0 or more.")
        if not table.has_steps and (self.min_step, self.max_step) != (None, None):
            raise InputError(f"{NO_STEPS} Leave out the filters by step.")
        columns = table.columns
        chosen = np.ones(len(table), bool)
        if self.rank is not None:
            chosen &= columns["rank"] == self.rank
        for values, low, high in (
            (columns["score"], self.min_score, self.max_score),
            (table.job_steps, self.min_step, self.max_step),
        ):
            if low is not None:
                chosen &= values >= low
            if high is not None:
                chosen &= values <= high
        if self.room is not None:
            entered = np.zeros(len(table), bool)
            entered[table.entry_rows[table.entries[:, 0] == self.room]] = True
            chosen &= entered
        rows = rows[chosen[rows]]
        if key == "id":
            return (rows[::-1] if self.reverse else rows)[: self.limit]
        sortable = {**columns, "rooms": columns["num_rooms"], JOB_STEP: table.job_steps}
        values = (table.scores(key) if key in table.stats else sortable[key])[rows]
        values = -values if self.reverse else values
        if key == "score":
            values = np.where(table.whole[rows], values, np.nan)
        if self.limit and self.limit < len(rows):
            # Sorting only the candidates keeps a short listing linear in the size of the run.
            near = ~(values > np.partition(values, self.limit - 1)[self.limit - 1])
            rows, values = rows[near], values[near]
        return rows[np.argsort(values, kind="stable")][: self.limit]
