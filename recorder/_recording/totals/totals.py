"""Add up the running episodes of a rank, a block at a time, and summarise those that end."""

import functools
import itertools
import operator
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.undo import Undo
from recorder._data.names import INFOS, ROOM
from recorder._data.nesting import under
from recorder._data.schema import Schema
from recorder._data.summary import EpisodeSummary, by_episode, make_summaries
from recorder._recording.blocks.block import Block, Ends
from recorder._recording.blocks.segments import Segments, elements
from recorder._recording.totals.rooms import Reached, RunningRooms
from recorder._recording.totals.stats import RunningStat, Stat
from recorder._recording.totals.tracking import Tracker


class Totals:
    """What the summaries of the running episodes hold so far, as arrays over the rank's envs.

    The arrays are replaced and never changed, so restoring the attributes undoes a call.
    """

    def __init__(
        self, rank: int, steps: Sequence[int], stats: dict[str, Stat], tracker: Tracker
    ) -> None:
        """`steps` has the rows that each env has recorded so far."""
        self._rank, self.tracker = rank, tracker
        self._steps = np.array(steps, np.int64)
        self._start_steps = self._steps
        self._scores = np.zeros(len(steps))
        self._rooms = RunningRooms(len(steps))
        self._stats = [RunningStat(name, stat, len(steps)) for name, stat in stats.items()]

    @property
    def lengths(self) -> Array:
        """The rows of each env's running episode."""
        return np.asarray(self._steps - self._start_steps)

    def follow(self, schema: Schema, expected: Collection[str], undo: Undo) -> None:
        """Raise unless the stats and tracked columns are in `schema`, or `expected` to come."""
        wanted = [(f"stats[{stat.name!r}]", stat.column) for stat in self._stats]
        for argument, name in wanted + [("track", name) for name in self.tracker.names]:
            may_come = any(under([name], path) for path in expected)
            if not (may_come or under([*schema.types, *expected], name)):
                raise InputError(_no_such_column(argument, name, schema))
        for stat in self._stats:
            stat.check(schema)
        self.tracker.follow(schema, undo)

    def advance(
        self, block: Block, valid: Array | None, ends: Ends, schema: Schema, undo: Undo
    ) -> list[EpisodeSummary]:
        """Count in a block. Return a summary for each end, even one without rows."""
        undo.remember_attributes(self)
        before, rewards = self._steps, block.columns.leaves.get(schema.rewards or "")
        rooms, stats, firsts = None, {}, None
        is_thin = 1 in (block.steps, block.envs) and ends.stops is None
        is_plain = not (schema.has_rooms or self._stats or self.tracker.names)
        if is_thin and is_plain and rewards is not None and rewards.ndim == 2:
            start_steps, end_steps, scores = self._add_thin(block, valid, ends, rewards)
        else:
            segments = Segments(block, valid, ends)
            start_steps, end_steps, scores = self._add_block(segments, rewards)
            rooms = self._advance_rooms(segments, before, undo) if schema.has_rooms else None
            stats = {stat.name: stat.advance(segments, undo) for stat in self._stats}
            firsts = self.tracker.advance(segments, before, undo)
        if not len(ends.envs):
            return []

        if ends.last_rooms or ends.reset_rooms:
            rooms = _with_rooms_of_ends(rooms, ends, start_steps, end_steps)
        return make_summaries(
            rank=itertools.repeat(self._rank),
            env=(ends.envs + block.first_env).tolist(),
            length=(end_steps - start_steps).tolist(),
            score=_overridden(scores.tolist(), ends.scores),
            start_step=start_steps.tolist(),
            end_time=itertools.repeat(time.time()),
            terminated=ends.terminated,
            truncated=ends.truncated,
            seed=ends.seeds,
            room_steps=rooms,
            stats=by_episode(stats) if stats else None,
            firsts=firsts,
        )

    def _add_block(self, segments: Segments, rewards: Array | None) -> tuple[Array, Array, Array]:
        """Add up steps and rewards. Return the first step, end and score of each ended episode."""
        self._steps, end_steps = segments.steps_after(self._steps)
        start_steps = segments.spread(self._start_steps, end_steps)
        scores = segments.spread(self._scores, 0)
        if rewards is not None:
            segments.fold(np.add, scores, *elements(segments.of_rows, segments.rows(rewards)))
        self._start_steps = segments.carry(self._start_steps, start_steps)
        self._scores = segments.carry(self._scores, scores)
        return start_steps.take(segments.ended), end_steps, scores.take(segments.ended)

    def _add_thin(
        self, block: Block, valid: Array | None, ends: Ends, rewards: Array
    ) -> tuple[Array, Array, Array]:
        """`_add_block` for one step or one env, in a third of the calls into numpy."""
        span = slice(block.first_env, block.first_env + block.envs)
        steps, scores = self._steps.copy(), self._scores.copy()
        if block.envs == 1:
            terms = (rewards.ravel() if valid is None else rewards[valid]).astype(float).tolist()
            steps[span.start] += len(terms)
            scores[span.start] = functools.reduce(operator.add, terms, scores.item(span.start))
        else:
            counts = True if valid is None else valid[0]
            steps[span] += counts
            with np.errstate(invalid="ignore", over="ignore"):
                np.add(scores[span], rewards[0], out=scores[span], where=counts, dtype=float)
        ended, start_steps = ends.envs + block.first_env, self._start_steps.copy()
        totals = start_steps[ended], steps[ended], scores[ended]
        start_steps[ended], scores[ended] = totals[1], 0
        self._steps, self._scores, self._start_steps = steps, scores, start_steps
        return totals

    def _advance_rooms(self, segments: Segments, before: Array, undo: Undo) -> list[Reached]:
        rooms, known = segments.column(ROOM)
        with np.errstate(invalid="ignore"):  # where the room is not known
            rooms = rooms.ravel().astype(np.int64, copy=False)
        return self._rooms.advance(segments, rooms, known, before, undo)


def _no_such_column(argument: str, name: str, schema: Schema) -> str:
    fix = "record it, or correct the name"
    if name.startswith(INFOS):
        fix = f"give the wrapper info_keys=[{name.split('/')[1]!r}]"
    return f"{argument} names {name!r}, but the columns are {', '.join(schema.types)}: {fix}."


def _overridden(sums: list[float], given: Sequence[float | None] | None) -> list[float]:
    if given is None:
        return sums
    return [total if score is None else score for total, score in zip(sums, given, strict=True)]


def _with_rooms_of_ends(
    rooms: list[Reached] | None, ends: Ends, start_steps: Array, end_steps: Array
) -> list[Reached]:
    """The rooms of each episode, with those that only its end or its reset named."""
    joined = []
    nothing: Iterable[Any] = itertools.repeat(None)
    for reached, last_rooms, reset_room, start, stop in zip(
        rooms or nothing,
        ends.last_rooms or nothing,
        ends.reset_rooms or nothing,
        start_steps.tolist(),
        end_steps.tolist(),
        strict=False,
    ):
        steps = dict(reached or {})
        for room in last_rooms or ():
            steps.setdefault(room, stop - 1)
        if reset_room is not None:
            steps[reset_room] = start
        joined.append(steps)
    return joined
