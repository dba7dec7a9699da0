"""When a run first reached each room and each tracked value, in steps of its job."""

from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._data.names import ROOM
from recorder._data.nesting import under
from recorder._storage.run_index import RunIndex


class Events(NamedTuple):
    """The values of one column, in the order in which they were first reached."""

    column: str
    values: list[Any]
    steps: Array

    @property
    def is_flag(self) -> bool:
        """Whether the column only says if something has happened, as an achievement does."""
        return all(value is True for value in self.values)

    def label(self, index: int) -> str:
        """One event in words, such as `room 3`, `cell (2, 5)` or `infos/has_key`."""
        return event_label(self.column, self.values[index])


def event_label(column: str, value: Any) -> str:
    """A column and a value in words. A flag needs only its name."""
    return column if value is True else f"{column} {value}"


def events_of(run: RunIndex) -> list[Events]:
    """Those of `room` and of each tracked column. That a flag was false is no event."""
    every = []
    for column in run.visited_columns():
        visits = run.first_visits(column)
        steps = visits.steps * run.table.columns["job_envs"][visits.rows]
        order = [at for at in np.argsort(steps, kind="stable") if visits.values[at] is not False]
        every.append(Events(column, [visits.values[at] for at in order], steps[order]))
    return every


def watches(run: RunIndex, column: str) -> bool:
    """Whether the run would have noted a value of `column`, had it reached one."""
    names = {name for file in run.files.values() for name in file.header.track}
    is_named = column != ROOM and any(under([column], name) for name in names)
    return is_named or column in run.visited_columns()
