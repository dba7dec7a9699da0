"""The running episode of a single env: a list of rows, which is compressed when it grows long."""

import functools
import operator
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from recorder._base.arrays import to_array
from recorder._base.errors import InputError
from recorder._data.names import ROOM
from recorder._data.packing import (
    CHUNK_BYTES,
    RAW_BYTES,
    Details,
    EpisodePacker,
    PackedEpisode,
    rows_that_fit,
)
from recorder._data.places import Reached, as_place
from recorder._data.summary import new_summary
from recorder._envs.start import Start
from recorder._recording.buffers.finished import NOTHING, Finished, Setup
from recorder._recording.buffers.row_types import Row, RowTypes
from recorder._recording.buffers.totals.stats import RunningStat
from recorder._storage.journal.interrupts import Uninterrupted

_ARRAY_BYTES = 200
"""About what Python needs for each array of a row, beside its values."""
_ONLY_EPISODE = np.zeros(1, np.intp)
_buffers = weakref.WeakSet["EpisodeBuffer"]()
"""All buffers of this process, which share `RAW_BYTES` equally."""


class EpisodeBuffer:
    """Collects the rows of one env, an episode at a time.

    The rows of an episode that is short and dropped are never stacked into arrays at all.
    """

    def __init__(self, setup: Setup, env: int, start_step: int) -> None:
        """`env` is the number of this env in its rank, which has recorded `start_step` rows."""
        self._setup, self._env, self.start_step = setup, env, start_step
        self._types, self._most_rows = RowTypes(setup.measures), 1
        self.length, self._score = 0, 0.0
        self.observation: Row = {}
        """Our copy of what the env last returned."""
        self._rows, self._reached = _Rows(setup, ()), defaultdict[str, Reached](dict)
        _buffers.add(self)

    def forget_columns(self) -> None:
        """Expect another env's columns from the next episode on."""
        self._types.forget()

    def begin(self, observation: Row, tuples: tuple[str, ...]) -> None:
        """Begin an episode at our copy of its first observation. `tuples` is as in `Flat`."""
        self.observation, self._score = observation, 0.0
        self._rows, self._reached = _Rows(self._setup, tuples), defaultdict(dict)

    def add(self, row: Row, optional: Row | None, following: Row, is_as_declared: bool) -> None:
        """Add the row of one step. If this raises, the episode stays as it was before the step.

        Args:
            row: The observation and the action as they are stored, and the env's own reward.
            optional: The columns that an env may leave out.
            following: Our copy of the observation that the step led to.
            is_as_declared: Whether all values so far had their spaces' dtypes and shapes.
        """
        reward, types = row["rewards"], self._types
        if is_as_declared and types.takes_floats and isinstance(reward, float):
            score = self._score + float(reward)
            if optional or types.places:
                row |= optional or {}
                self._check(row, optional or {})
        else:
            row["rewards"] = to_array(reward).copy()
            row |= optional or {}
            self._check(row, row)
            rewards = map(float, row["rewards"].ravel().tolist())
            score = functools.reduce(operator.add, rewards, self._score)
        listed = self._rows.listed
        listed.append(row)
        # No signal handler runs within one assignment, and only this makes the row count.
        self.observation, self._score, self.length = following, score, self.length + 1
        if len(listed) >= self._most_rows:
            with Uninterrupted():
                self._rows.compress(types)
                self._limit_places()

    def add_plain(self, action: Any, reward: float, following: Any) -> bool:
        """`add`, for values as declared and nothing optional. False if that has more to do."""
        listed, types = self._rows.listed, self._types
        if len(listed) + 1 >= self._most_rows or types.places or not types.takes_floats:
            return False
        seen = self.observation["observations"]
        listed.append({"observations": seen, "actions": action, "rewards": reward})
        following, score = {"observations": following}, self._score + float(reward)
        self.observation, self._score, self.length = following, score, self.length + 1
        return True

    def finish(
        self,
        start: Start,
        job_step: int,
        outcomes: Mapping[str, float] | None,
        details: Callable[[], Details],
        *,
        terminated: bool,
        truncated: bool,
        cut_short: bool,
    ) -> Finished:
        """End the episode. Signals must be held back. `details` is called only if it is kept."""
        rows, reached, types = self._rows, self._reached, self._types
        first, length = self.start_step, self.length
        if not length:
            return NOTHING
        self.start_step, self.length, self._rows = first + length, 0, _Rows(self._setup, ())
        types.end_episode()
        if cut_short:  # an error may have come in the middle of `add`
            rows.cut_to(length)
            for path, steps in reached.items():
                reached[path] = {value: at for value, at in steps.items() if at < first + length}
        rooms = reached.get(ROOM, {})
        if start.room is not None:
            rooms = rooms | {start.room: first}
        stats = rows.stats() if self._setup.measures.stats else {}
        stats.update(outcomes or ())
        firsts, visits = self._setup.measures.tracker.visits_of(
            reached, types.tracked, start.job_step
        )
        summary = new_summary(
            rank=self._setup.rank,
            env=self._env,
            length=length,
            score=self._score,
            rooms=frozenset(rooms),
            start_step=first,
            end_time=time.time(),
            terminated=terminated,
            truncated=truncated,
            seed=start.seed,
            room_steps=rooms,
            job_step=job_step,
            stats=stats,
            firsts=firsts,
            cut_short=cut_short,
            job_start=min(start.job_step, job_step),
        )

        def pack(_: int) -> PackedEpisode:
            return rows.compress(types).finish(types.schema, length, details())

        return Finished([summary], visits, pack)

    def _check(self, row: Row, doubtful: Row) -> None:
        """Check those values of a row that may have other types than before. Note its places."""
        types = self._types
        if not types.fits(doubtful):
            types.admit(row, self.length)
            row_bytes = sum(column.nbytes + _ARRAY_BYTES for column in types.given.values())
            self._most_rows = rows_that_fit(min(CHUNK_BYTES, _share()), row_bytes)
        fault = self._setup.measures.fault
        try:
            for path in types.places:
                place = as_place(path, row[path], fault) if path in row else None
                if place is not None:
                    self._reached[path].setdefault(place, self.start_step + self.length)
        except InputError as error:
            raise InputError(f"At step {self.length}, {error}") from None

    def _limit_places(self) -> None:
        tracker = self._setup.measures.tracker
        for path in self._types.tracked:
            count = len(self._reached[path])
            tracker.check_running(path, count, count)
            if path in tracker.stopped and path != ROOM:
                self._types.stop_placing(path)
                del self._reached[path]


class _Rows:
    """The rows of one episode: the latest in a list, and the earlier ones compressed."""

    def __init__(self, setup: Setup, tuples: tuple[str, ...]) -> None:
        self.listed: list[Row] = []
        self._setup, self._tuples, self._num_packed = setup, tuples, 0
        self._packer: EpisodePacker | None = None
        self._stats: dict[str, RunningStat] = {}
        """Those of the compressed rows."""

    def cut_to(self, length: int) -> None:
        """Drop the rows past so many."""
        del self.listed[length - self._num_packed :]

    def stats(self) -> dict[str, float]:
        """The stats that are known, over all rows."""
        results = {name: stat.results(_ONLY_EPISODE)[0] for name, stat in self._sum_up().items()}
        return {name: value for name, value in results.items() if value is not None}

    def compress(self, types: RowTypes) -> EpisodePacker:
        """Move the rows from the list into the episode's packer, and return that."""
        if self._packer is None:
            chunk_bytes = min(CHUNK_BYTES, _share() // len(types.given))
            self._packer = EpisodePacker(self._setup.codec, self._setup.store, chunk_bytes)
        if self.listed:
            stats = self._sum_up()
            block = types.stack(self.listed, self._tuples, is_running=self._num_packed > 0)
            for path, rows in block.columns.leaves.items():
                self._packer.append(path, rows[:, 0], types.schema.types[path])
            self._num_packed += len(self.listed)
            self.listed, self._stats = [], stats
        return self._packer

    def _sum_up(self) -> dict[str, RunningStat]:
        stats = {}
        for name, (column, how) in self._setup.measures.stats.items():
            stats[name] = self._stats.get(name) or _blank(how)
            if rows := [row[column] for row in self.listed if column in row]:
                stats[name] = stats[name].plus(np.zeros(len(rows), np.intp), np.array(rows))
        return stats


@functools.cache
def _blank(how: str) -> RunningStat:
    return RunningStat.blank(how, 1)


def _share() -> int:
    """The bytes that one env may hold as a list of rows, and again in its packer."""
    return RAW_BYTES // (2 * len(_buffers))
