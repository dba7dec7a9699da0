"""The running episode of a single env: a list of rows, which is compressed when it grows long."""

import functools
import itertools
import operator
import time
import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from recorder._base.arrays import to_array
from recorder._base.errors import InputError, WarnOnce
from recorder._data.names import ROOM, Flat, dtypes_path, under
from recorder._data.packing import (
    CHUNK_BYTES,
    RAW_BYTES,
    EpisodePacker,
    PackedEpisode,
    rows_that_fit,
)
from recorder._data.places import Reached, as_place
from recorder._data.schema import ColumnType, Schema
from recorder._data.summary import new_summary
from recorder._envs.recipe import Recipe
from recorder._envs.start import Start
from recorder._recording.buffers.blocks import schema_drift
from recorder._recording.buffers.blocks.block import Block
from recorder._recording.buffers.totals.stats import RunningStat
from recorder._recording.envs.columns import WrapperColumns
from recorder._recording.judge import Judge
from recorder._recording.keeper import Keeper
from recorder._storage.journal.interrupts import Uninterrupted

Row = dict[str, Any]
"""Arrays or numpy scalars, by column."""

_ARRAY_BYTES = 200
"""About what Python needs for each array of a row, beside its values."""
_ONLY_EPISODE = np.zeros(1, np.intp)
_buffers = weakref.WeakSet["EpisodeBuffer"]()
"""All buffers of this process, which share `RAW_BYTES` equally."""


class EpisodeBuffer:
    """Collects the rows of one env, an episode at a time.

    The rows of an episode that is short and dropped are never stacked into arrays at all.
    """

    def __init__(self, keeper: Keeper, columns: WrapperColumns, env: int) -> None:
        """`env` is the number of this env in the file."""
        self.keeper, self.columns, self.env = keeper, columns, env
        self.length = 0
        self._start_step = int(keeper.steps_of(range(env, env + 1))[0])
        self._schema = Schema({}, ())
        """The columns as they are stored, with their masks."""
        self._types: dict[str, ColumnType] = {}
        """The columns as the env last gave them."""
        self._tracked: list[str] = []
        self._places: list[str] = []
        """The tracked columns, and `room`."""
        self._spoiled: set[str] = set()
        """The optional columns that have changed between text and numbers in this episode."""
        self._is_plain = False
        """Whether a float reward, and values that are as their spaces declare, need no check."""
        self._most_rows, self._warn = 1, WarnOnce()
        self._blank_stats = {n: RunningStat.blank(s.how, 1) for n, s in keeper.stats.items()}
        self.begin({}, Start())
        keeper.sources.append(self)
        keeper.expected |= columns.expected
        keeper.has_wrapper = True
        _buffers.add(self)

    def count_running(self) -> int:
        """1 in the middle of an episode, and else 0."""
        return min(self.length, 1)

    def describe(self, recipe: Recipe) -> None:
        """Say what plays from the next episode on. Only tracked columns must keep their shapes."""
        self.keeper.describe(self.env, [recipe])
        self._schema, self._is_plain = Schema({}, ()), False
        self._types = {path: self._types[path] for path in self._tracked}

    def begin(self, observation: Row, start: Start) -> None:
        """Begin an episode at our own copy of its first observation."""
        self._observation, self._start, self._score = observation, start, 0.0
        self._rows: list[Row] = []
        self._packer: EpisodePacker | None = None
        self._packed = 0
        self._reached: dict[str, Reached] = defaultdict(dict)
        self._stats = self._blank_stats

    def add(self, action: Row, observation: Any, reward: Any, info: Any) -> None:
        """Add the row of one step. If this raises, the episode stays as it was before the step."""
        columns = self.columns
        following = columns.observations.copy(observation)
        is_usual = columns.observations.is_as_declared and columns.actions.is_as_declared
        if is_usual and self._is_plain and isinstance(reward, float):
            row = {**self._observation, **action, "rewards": reward}
            score = self._score + float(reward)
            if info or columns.maker or columns.annotations or self._places:
                self._add_more(row, columns.optional(observation, info))
        else:
            row = {}
            required = columns.stored(self._observation) | action
            required["rewards"] = to_array(reward).copy()
            self._add_more(row, required | columns.optional(observation, info))
            rewards = map(float, row["rewards"].ravel().tolist())
            score = functools.reduce(operator.add, rewards, self._score)
        self._rows.append(row)
        # No signal handler runs within one assignment, and only this makes the row count.
        self._observation, self._score, self.length = following, score, self.length + 1
        if len(self._rows) >= self._most_rows:
            with Uninterrupted():
                stats = self._stats_with_rows()
                self._compress()
                self._stats = stats
                self._limit_places()

    def end(self, judge: Judge, terminated: bool, truncated: bool, *, cut_short: bool) -> None:
        """End the episode at its last observation, and queue it. Signals must be held back."""
        try:
            if self.length:
                self._judge(judge, terminated, truncated, cut_short)
        finally:
            self._start_step, self.length = self._start_step + self.length, 0
            self._rows, self._packer = [], None
            self._spoiled.clear()

    def finish(self, judge: Judge) -> None:
        """End the running episode, as neither terminated nor truncated."""
        self.end(judge, terminated=False, truncated=False, cut_short=True)

    def _add_more(self, row: Row, more: Row) -> None:
        """Add columns that may have other types than before to a row, and note its places."""
        row |= more
        for path, array in more.items():
            if self._types.get(path) != (array.dtype, array.shape) or self._spoiled:
                self._admit(row)
                break
        try:
            for path in self._places:
                place = as_place(path, row[path], self.keeper.gaps.fault) if path in row else None
                if place is not None:
                    self._reached[path].setdefault(place, self._start_step + self.length)
        except InputError as error:
            raise InputError(f"At step {self.length}, {error}") from None

    def _judge(self, judge: Judge, terminated: bool, truncated: bool, cut_short: bool) -> None:
        keeper, start, reached = self.keeper, self._start, self._reached
        if cut_short:  # an error may have come in the middle of `add`
            del self._rows[self.length - self._packed :]
            stop = self._start_step + self.length
            for path, steps in reached.items():
                reached[path] = {value: at for value, at in steps.items() if at < stop}
        rooms, stats = reached.get(ROOM, {}), {}
        if start.room is not None:
            rooms = rooms | {start.room: self._start_step}
        for name, stat in self._stats_with_rows().items() if self._stats else ():
            if (value := stat.results(_ONLY_EPISODE)[0]) is not None:
                stats[name] = value
        firsts, visits = keeper.tracker.visits_of(reached, self._tracked)
        summary = new_summary(
            rank=keeper.writer.header.rank,
            env=self.env,
            length=self.length,
            score=self._score,
            rooms=frozenset(rooms),
            start_step=self._start_step,
            end_time=time.time(),
            terminated=terminated,
            truncated=truncated,
            seed=start.seed,
            room_steps=rooms,
            stats=stats,
            firsts=firsts,
            cut_short=cut_short,
        )
        keeper.add(judge([summary], visits, self._pack))

    def _pack(self, _: int) -> PackedEpisode:
        details = self.columns.details(self._observation, self._start, {})
        return self._compress().finish(self._schema, self.length, details)

    def _admit(self, row: Row) -> None:
        """Check a row whose columns differ from the last. An optional one that is unfit goes."""
        types, row["rewards"] = dict(self._types), np.asarray(row["rewards"])
        if "rewards" in types:
            row["rewards"] = schema_drift.reshaped(row["rewards"], types["rewards"].shape)
        for path, array in list(row.items()):
            known = types.get(path)
            why = schema_drift.misfit(path, array.dtype, array.shape, types)
            if path.partition("/")[0] in schema_drift.REQUIRED:
                if why := why or schema_drift.not_numbers(path, array):
                    raise InputError(f"{path} cannot be stored at step {self.length}: {why}.")
            elif why or path in self._spoiled:
                schema_drift.warn_absent(self._warn, path, str(why))
                if known and known.shape == array.shape:  # text and numbers, so trust neither
                    self._spoiled.add(path)
                del row[path]
            elif known and schema_drift.rounds(array.dtype, known.dtype):
                cast, fits = schema_drift.as_integers(path, array[None], known.dtype, self._warn)
                row[path] = cast[0, ...]
                if not fits[0]:
                    del row[path]
            if path in row:
                types[path] = ColumnType(row[path].dtype, row[path].shape)
        if types.keys() != self._types.keys():
            self.keeper.check_columns(Schema(types, ()).types)
            self._tracked = self.keeper.tracker.paths(types)
            self._places = list(dict.fromkeys([*self._tracked, *under(types, ROOM)]))
        self._types.update(types)
        needs_array = "rewards" in self._tracked or types["rewards"].shape
        self._is_plain = self.columns.stores_observations and not needs_array
        row_bytes = sum(column.nbytes + _ARRAY_BYTES for column in types.values())
        self._most_rows = rows_that_fit(min(CHUNK_BYTES, _share()), row_bytes)

    def _stats_with_rows(self) -> dict[str, RunningStat]:
        stats = self._stats.copy()
        for name, stat in self._stats.items():
            column = self.keeper.stats[name].column
            if rows := [row[column] for row in self._rows if column in row]:
                stats[name] = stat.plus(np.zeros(len(rows), np.intp), np.array(rows))
        return stats

    def _limit_places(self) -> None:
        for path in self._tracked:
            count = len(self._reached[path])
            self.keeper.tracker.check_running(path, count, count)
            if path in self.keeper.tracker.stopped and path != ROOM:
                self._places = [each for each in self._places if each != path]
                del self._reached[path]

    def _compress(self) -> EpisodePacker:
        """Move the rows from the list into the episode's packer, and return that."""
        if self._packer is None:
            chunk_bytes = min(CHUNK_BYTES, _share() // len(self._types))
            self._packer = EpisodePacker(self.keeper.codec, self.keeper.writer.store, chunk_bytes)
        if self._rows:
            block, self._schema = schema_drift.agree(
                _stacked(self._rows, self.columns.tuples),
                None,
                self._schema,
                is_running=self._packed > 0,
                warn=self._warn,
            )
            for path, rows in block.columns.leaves.items():
                self._packer.append(path, rows[:, 0], self._schema.types[path])
            self._rows, self._packed = [], self.length
        return self._packer


def _share() -> int:
    """The bytes that one env may hold as a list of rows, and again in its packer."""
    return RAW_BYTES // (2 * len(_buffers))


def _stacked(rows: list[Row], tuples: tuple[str, ...]) -> Block:
    """The rows as a block of one env."""
    leaves, given = {}, {}
    for path in dict.fromkeys(itertools.chain.from_iterable(rows)):
        present = [row[path] for row in rows if path in row]
        leaves[path] = values = np.array(present)[:, None]
        role = path.partition("/")[0]
        if role not in schema_drift.REQUIRED:
            given[path] = np.array([[path in row] for row in rows])
            blank = schema_drift.absent(values.dtype)
            leaves[path] = np.full((len(rows), *values.shape[1:]), blank, values.dtype)
            leaves[path][given[path][:, 0]] = values
        elif role == "actions" and schema_drift.family(values.dtype) == "number":
            dtypes = [[array.dtype.str] for array in present]
            if dtypes.count(dtypes[0]) < len(dtypes):
                leaves[dtypes_path(path)] = np.array(dtypes, "S4")
    return Block(Flat(leaves, tuples), len(rows), 1, 0, None, given)
