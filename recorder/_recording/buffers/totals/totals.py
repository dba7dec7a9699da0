"""Add up the running episodes of many envs, a block at a time, and summarise those that end."""

import copy
import itertools
import operator
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._data.names import ROOM
from recorder._data.places import Reached
from recorder._data.schema import Schema
from recorder._data.summary import EpisodeSummary, by_episode, make_summaries
from recorder._recording.buffers.blocks.block import Ends
from recorder._recording.buffers.blocks.segments import Segments
from recorder._recording.buffers.finished import Setup
from recorder._recording.buffers.totals.stats import RunningStat
from recorder._recording.buffers.totals.tracking import Moves, RunningPlaces
from recorder._storage.summaries.datasets import UNKNOWN


class Totals:
    """What the summaries of the running episodes hold so far, as arrays over the envs.

    `after` gives new totals and leaves these as they are, so a block can still be refused.
    """

    def __init__(self, setup: Setup, envs: range, start_steps: Array, job_step: int) -> None:
        self._setup, self._first_env, size = setup, envs.start, len(envs)
        self.steps = self.start_steps = start_steps
        """The rows that each env has recorded, and had when its running episode began."""
        self._job_starts = np.full(size, job_step)
        self.scores = RunningStat.blank("sum", size)
        self._stats = {n: RunningStat.blank(s.how, size) for n, s in setup.measures.stats.items()}
        self._rooms = RunningPlaces(ROOM, size, None, setup.measures.fault)
        self._tracked: dict[str, RunningPlaces] = {}
        self._schema: Schema | None = None
        self.ended: list[EpisodeSummary] = []
        """A summary for each end of the last block, even one without rows."""
        self.visits: dict[str, dict[Any, int]] = {}
        """How many of the `ended` episodes reached each tracked value."""
        self.moves: list[Callable[[], None]] = []
        """The last block's rooms and tracked values, which are too many to copy for each block."""

    def after(self, segments: Segments, schema: Schema, *, summarises: bool) -> "Totals":
        """The totals after a block. They count once `apply_moves` has been called."""
        totals = copy.copy(self)
        Totals._add(totals, segments, schema, summarises)
        return totals

    def apply_moves(self) -> None:
        """Note the last block's rooms and tracked values for the running episodes."""
        while self.moves:
            self.moves.pop()()

    def _add(self, segments: Segments, schema: Schema, summarises: bool) -> None:
        before, ends = self.steps, segments.ends
        self.ended, self.visits, self.moves = [], {}, []
        self.steps, end_steps = segments.steps_after(before)
        start_steps = segments.spread(self.start_steps, end_steps)
        self.start_steps = segments.carry(self.start_steps, start_steps)
        self.scores, sums = self.scores.after(segments, *schema.rewards)
        rooms = self._note(self._rooms.moves(segments, before)) if schema.has_rooms else {}
        stats, firsts = self._add_stats(segments), self._track(segments, before, schema)
        if not (sums and summarises):
            return
        if not schema.rewards:
            sums = [UNKNOWN] * len(sums)
        fields = dict(ends.fields)
        if ends.job_steps is not None:
            job_starts = segments.spread(self._job_starts, ends.job_steps)
            self._job_starts = segments.carry(self._job_starts, job_starts)
            began = job_starts.take(segments.ended)
            fields |= {"job_start": began.tolist(), "job_step": ends.job_steps.clip(began).tolist()}
        for own, outcomes in zip(stats, ends.outcomes or (), strict=False):
            own.update(outcomes)
        first, last = start_steps.take(segments.ended).tolist(), end_steps.tolist()
        scores = zip(sums, ends.scores or itertools.repeat(None), strict=False)
        self.ended = make_summaries(
            len(sums),
            rank=itertools.repeat(self._setup.rank),
            env=(ends.envs + segments.span.start + self._first_env).tolist(),
            length=map(operator.sub, last, first),
            score=[total if score is None else score for total, score in scores],
            start_step=first,
            end_time=itertools.repeat(time.time()),
            room_steps=_room_steps(rooms, ends, first, last),
            stats=stats or ends.outcomes,
            firsts=firsts,
            **fields,
        )

    def _add_stats(self, segments: Segments) -> list[dict[str, float]]:
        wanted = self._setup.measures.stats
        pairs = {n: stat.after(segments, wanted[n].column) for n, stat in self._stats.items()}
        self._stats = {name: stat for name, (stat, _) in pairs.items()}
        return by_episode({name: results for name, (_, results) in pairs.items()})

    def _track(self, segments: Segments, before: Array, schema: Schema) -> list[Any]:
        """The `firsts` of each ended episode; none if no episode has any."""
        measures = self._setup.measures
        tracker, size = measures.tracker, len(self.steps)
        if tracker.names and schema is not self._schema:
            paths = [path for path in tracker.paths(schema.types) if path not in self._tracked]
            added = {p: RunningPlaces(p, size, tracker.ids[p], measures.fault) for p in paths}
            self._schema, self._tracked = schema, self._tracked | added
        for path, places in self._tracked.items():
            tracker.check_running(path, places.longest, places.total)
        self._tracked = {p: each for p, each in self._tracked.items() if p not in tracker.stopped}
        firsts = defaultdict[int, dict[str, Reached]](dict)
        for path, places in self._tracked.items():
            moves = places.moves(segments, before)
            if moves.visits:
                self.visits[path] = moves.visits
            for at, values in self._note(moves).items():
                if values:
                    firsts[at][path] = values
        return [firsts[at] for at in range(len(segments.ended))] if firsts else []

    def _note(self, moves: Moves) -> dict[int, Reached]:
        if moves.apply:
            self.moves.append(moves.apply)
        return moves.reached


def _room_steps(
    reached: dict[int, Reached], ends: Ends, start_steps: list[int], end_steps: list[int]
) -> list[Reached]:
    """The rooms of each episode, with those that only its end or its reset named."""
    if not (reached or ends.last_rooms or ends.reset_rooms):
        return []
    rooms = [reached.get(at, {}) for at in range(len(start_steps))]
    for steps, named, stop in zip(rooms, ends.last_rooms or (), end_steps, strict=False):
        steps |= {room: stop - 1 for room in named if room not in steps}
    for steps, room, start in zip(rooms, ends.reset_rooms or (), start_steps, strict=False):
        if room is not None:
            steps[room] = start
    return rooms
