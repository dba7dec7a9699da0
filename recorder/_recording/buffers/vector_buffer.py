"""The running episodes of one vector env: its last observations, and how each episode began."""

import functools
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.names import ROOM, Flat
from recorder._data.packing import CHUNK_BYTES, Details, PackedEpisode, rows_that_fit
from recorder._data.summary import new_summary
from recorder._envs.start import Start
from recorder._recording.buffers.blocks import schema_drift
from recorder._recording.buffers.blocks.block import NO_ENDS, Block, Ends, no_rows
from recorder._recording.buffers.blocks.slicer import Slicer
from recorder._recording.envs.atari_quirks import Dialect
from recorder._recording.envs.columns import WrapperColumns, row_of
from recorder._recording.envs.infos import Sparse, reported
from recorder._recording.judge import Judge
from recorder._storage.journal.interrupts import Uninterrupted

Finals = Callable[[int], dict[str, Array]]
"""From an env to its final observation by column, which is empty if it is unknown."""

_FEW_ENVS = 512
"""With more envs than this, numpy sums up their episodes sooner than Python does."""
_UNKNOWN = Start()


@dataclass(slots=True)
class Step:
    """What one step of a vector env adds to the observations that it began with."""

    arrays: dict[str, Array]
    """Our copies of the actions and the rewards."""
    sparse: Sparse
    idle: list[int]
    """The envs for which the step is no transition, or is not recorded."""
    ended: list[int]
    terminated: Array
    truncated: Array
    finals: Finals


class VectorBuffer:
    """Hands the steps of a vector env to a slicer.

    While summaries need only the scores, the steps wait in a list, and go over a chunk at a time.
    A call into the slicer costs as much as ten steps of a cheap env.
    """

    def __init__(
        self, slicer: Slicer, envs: range, columns: WrapperColumns, dialect: Dialect
    ) -> None:
        """`envs` has the numbers of these envs among those of the slicer."""
        self.slicer, self.envs, self.is_closed = slicer, envs, False
        self.observations: dict[str, Array] = {}
        """Our copy of what the envs last returned. It is empty while that is in doubt."""
        self.trusts_seeds = True
        """Whether the `seed` of a reset's info is that reset's, and no level's number or such."""
        self._columns, self._dialect = columns, dialect
        self._starts = [_UNKNOWN] * len(envs)
        keeper = slicer.keeper
        self._may_wait = len(envs) <= _FEW_ENVS and not (keeper.stats or keeper.tracker.names)
        self._types: list[Any] = []
        """The dtype and shape of each array of a step that may wait."""
        self._most_rows = 0
        self._rows: list[tuple[dict[str, Array], list[int]]] = []
        """The arrays of each waiting step, and the envs for which it was no transition."""
        self._ends: list[tuple[int, int]] = []
        """The env and the stop of each episode that has ended among `_rows`."""
        self._scores: list[float] = []
        self._start_steps: list[int] = []
        self._steps: list[int] = []
        """Each env's count of recorded rows, less the length of `_rows`."""
        keeper.sources.insert(keeper.sources.index(slicer), self)
        keeper.expected |= columns.expected

    def count_running(self) -> int:
        """0, since the slicer counts these episodes once it has the waiting steps."""
        self._hand_over()
        return 0

    def begin(self, envs: list[int], info: Mapping[str, Any], noted: Mapping[int, Start]) -> None:
        """These envs were reset. Their `info` may add a seed and a room to what is `noted`."""
        for env in envs:
            self._starts[env] = noted.get(env, _UNKNOWN)
        if envs and (ROOM in info or "seed" in info):
            seeds = reported(info if self.trusts_seeds else {}, "seed", envs)
            rooms = reported(info, ROOM, envs)
            for env, seed, room in zip(envs, seeds, rooms, strict=True):
                self._starts[env] = self._starts[env].with_reported(seed, room)
            self._may_wait &= ROOM not in info
        if envs and not (infos := self._columns.infos).keys.isdisjoint(info):
            for env, row in zip(envs, infos.of_resets(info, envs, len(self.envs)), strict=True):
                self._starts[env] = self._starts[env]._replace(infos=row)

    def add(self, step: Step, judge: Judge) -> None:
        """Take in one step. If it is refused, the episodes stay as they were before it."""
        before, self.observations = self.observations, {}
        if not before and len(step.idle) == len(self.envs):  # after a step that was lost
            return
        row = self._columns.stored(before, len(self.envs)) | step.arrays
        types = [(array.dtype, array.shape) for array in row.values()]
        if self._may_wait and types == self._types and not step.sparse:
            self._wait(row, step, judge)
            return
        try:
            self._hand_over()
            self._check(row)
            leaves, given = {path: batch[None] for path, batch in row.items()}, {}
            for path, (values, flags) in step.sparse.items():
                leaves[path], given[path] = values[None], flags[None]
            ends = self._ends_of(step.ended, step.finals, step.terminated, step.truncated)
            self._take(leaves, given, [step.idle], ends, judge)
        except Exception:
            self.observations = before
            raise
        schema = self.slicer.schema
        is_plain = (
            not (schema.large or schema.has_rooms or self._dialect.score)
            and row["rewards"].ndim == 1
        )
        self._types = types if is_plain else []
        self._most_rows = rows_that_fit(CHUNK_BYTES, sum(a.nbytes for a in row.values()))

    def cut_short(self, envs: Sequence[int], judge: Judge, terminated: Array | None = None) -> None:
        """End the episodes of `envs` at their last observations. Most count as truncated."""
        if terminated is None:
            terminated = self._dialect.in_doubt
        flags = np.zeros(len(self.envs), bool) if terminated is None else terminated
        self._end(envs, judge, flags, ~flags)

    def finish(self, judge: Judge) -> None:
        """End every running episode, as neither terminated nor truncated."""
        neither = np.zeros(len(self.envs), bool)
        self._end(range(len(self.envs)), judge, neither, neither)

    def _check(self, row: dict[str, Array]) -> None:
        """Refuse a step that does not fit the columns. Its rewards take the shape of theirs."""
        types, size = self.slicer.schema.types, len(self.envs)
        if "rewards" in types:
            row["rewards"] = schema_drift.reshaped(row["rewards"], (size, *types["rewards"].shape))
        for path, batch in row.items():
            why = schema_drift.not_numbers(path, batch)
            if batch.shape[:1] != (size,):
                why = f"it has shape {batch.shape}, expected ({size}, ...), a row for each env"
            if why := why or schema_drift.misfit(path, batch.dtype, batch.shape[1:], types):
                raise InputError(f"{path} cannot be stored: {why}.")

    def _wait(self, row: dict[str, Array], step: Step, judge: Judge) -> None:
        """Add a step to the list, and judge the episodes that end with it."""
        if not (self._rows or self._ends):
            totals, span = self.slicer.totals, slice(self.envs.start, self.envs.stop)
            self._scores, self._steps = (
                totals.scores.values[span].tolist(),
                totals.steps[span].tolist(),
            )
            self._start_steps = totals.start_steps[span].tolist()
        scores = list(map(operator.add, self._scores, row["rewards"].tolist()))
        for env in step.idle:
            scores[env] = self._scores[env]
            self._steps[env] -= 1
        self._scores = scores
        if not step.ended:
            self._rows.append((row, step.idle))
        else:
            with Uninterrupted():
                self._rows.append((row, step.idle))
                self._judge(step, judge)
        if len(self._rows) >= self._most_rows:
            self._hand_over()

    def _judge(self, step: Step, judge: Judge) -> None:
        now, rank, first_env = (
            time.time(),
            self.slicer.keeper.writer.header.rank,
            self.slicer.envs[self.envs.start],
        )
        summaries = [
            new_summary(
                rank=rank,
                env=first_env + env,
                length=self._steps[env] + len(self._rows) - self._start_steps[env],
                score=self._scores[env],
                start_step=self._start_steps[env],
                end_time=now,
                terminated=step.terminated.item(env),
                truncated=step.truncated.item(env),
                seed=self._starts[env].seed,
                cut_short=False,
            )
            for env in step.ended
        ]

        def pack(at: int) -> PackedEpisode:
            self._hand_over()
            env, length = step.ended[at], summaries[at].length
            return self.slicer.pack_running(self.envs, env, length, self._details(env, step.finals))

        self.slicer.keeper.add(judge(summaries, {}, pack))
        for env, summary in zip(step.ended, summaries, strict=True):
            self._ends.append((env, len(self._rows)))
            self._scores[env], self._start_steps[env] = 0.0, summary.start_step + summary.length

    def _hand_over(self) -> None:
        """Give the slicer the waiting steps, whose ended episodes have been judged already."""
        if not (self._rows or self._ends):
            return
        rows = [row for row, _ in self._rows]
        leaves = {path: np.array([row[path] for row in rows]) for path in (rows or [{}])[0]}
        envs, stops = np.array(sorted(self._ends), np.intp).reshape(-1, 2).T
        with Uninterrupted():
            self._take(leaves, {}, [idle for _, idle in self._rows], Ends(envs, stops), None)
            self._steps = [steps + len(rows) for steps in self._steps]
            self._rows, self._ends = [], []

    def _take(
        self, leaves: Any, given: Any, idle: list[list[int]], ends: Ends, judge: Judge | None
    ) -> None:
        valid = np.ones((len(idle), len(self.envs)), bool)
        for flags, envs in zip(valid, idle, strict=True):
            flags.put(envs, False)
        columns = Flat(leaves, self._columns.tuples)
        block = Block(columns, len(idle), len(self.envs), self.envs.start, None, given)
        self.slicer.take(block, valid if any(idle) else None, ends, judge)

    def _end(self, envs: Sequence[int], judge: Judge, terminated: Array, truncated: Array) -> None:
        self._hand_over()
        finals = functools.partial(row_of, self.observations)
        ends = self._ends_of(list(envs), finals, terminated, truncated)
        ends = ends._replace(fields={**ends.fields, "cut_short": (~terminated[ends.envs]).tolist()})
        self.slicer.take(no_rows(self.envs), None, ends, judge)

    def _ends_of(
        self, envs: list[int], finals: Finals, terminated: Array, truncated: Array
    ) -> Ends:
        """The ends of the episodes of `envs`. The flags are those of all envs."""
        if not envs:
            return NO_ENDS
        starts, score, chosen = (
            [self._starts[env] for env in envs],
            self._dialect.score,
            np.array(envs),
        )
        rooms = [start.room for start in starts]
        return Ends(
            chosen,
            fields={
                "terminated": terminated[chosen].tolist(),
                "truncated": truncated[chosen].tolist(),
                "cut_short": [False] * len(envs),
                "seed": [start.seed for start in starts],
            },
            scores=None if score is None else [score] * len(envs),
            reset_rooms=rooms if rooms.count(None) < len(rooms) else None,
            details=lambda at: self._details(envs[at], finals),
        )

    def _details(self, env: int, finals: Finals) -> Details:
        return self._columns.details(finals(env), self._starts[env], self._dialect.info())
