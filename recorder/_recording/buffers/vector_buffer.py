"""The running episodes of one vector env."""

import bisect
import itertools
import operator
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.names import Flat
from recorder._data.packing import CHUNK_BYTES, Details, PackedEpisode, rows_that_fit
from recorder._data.summary import new_summary
from recorder._envs.start import Start
from recorder._recording.buffers.blocks import schema_drift
from recorder._recording.buffers.blocks.block import NO_ENDS, Block, Ends, no_rows
from recorder._recording.buffers.finished import NOTHING, Finished, Setup
from recorder._recording.buffers.slicer import PackRows, Slicer
from recorder._storage.journal.interrupts import Uninterrupted

Sparse = dict[str, tuple[Array, Array]]
"""By path, a batch of values and the flags that say which of them were really given."""

_FEW_ENVS = 512
"""With more envs than this, numpy sums up their episodes sooner than Python does."""


class Endings(NamedTuple):
    """The episodes that end at one step of a vector env. Each list has an item for each."""

    envs: list[int]
    terminated: list[bool]
    truncated: list[bool]
    cut_short: list[bool]
    starts: list[Start]
    job_step: int
    outcomes: list[dict[str, float]] | None
    details: Callable[[int], Details]
    """Takes an index into `envs`. It is called only for the episodes that are kept."""


class VectorBuffer:
    """Hands the steps of a vector env to a slicer.

    While summaries need only the scores, the steps wait in a list, and go over a chunk at a time.
    A call into the slicer costs as much as ten steps of a cheap env.
    """

    def __init__(
        self,
        setup: Setup,
        envs: range,
        start_steps: Array,
        tuples: tuple[str, ...],
        rows_from: int | None,
        copied: int | None,
    ) -> None:
        """`Slicer` explains the arguments, and `tuples` is as in `Flat`.

        The observations and actions are those of the first `copied` envs, or of all.
        """
        self._slicer = Slicer(setup, envs, start_steps, rows_from=rows_from)
        self._rank, self._tuples, self._copied = setup.rank, tuples, copied or len(envs)
        measures = setup.measures
        self._may_wait = len(envs) <= _FEW_ENVS and not (measures.stats or measures.tracker.names)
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

    def add(
        self, row: dict[str, Array], sparse: Sparse, idle: list[int], endings: Endings | None
    ) -> Finished:
        """Take in one step. If it is refused, the episodes stay as they were before it.

        `idle` has the envs for which the step is no transition, or is not recorded. Signals must
        be held back if there are `endings`.
        """
        types = [(array.dtype, array.shape) for array in row.values()]
        may_wait = self._may_wait and types == self._types and not sparse
        if may_wait and not (endings and _needs_slicer(endings)):
            return self._wait(row, idle, endings)
        self._hand_over()
        self._check(row)
        leaves, given = {path: batch[None] for path, batch in row.items()}, {}
        for path, (values, flags) in sparse.items():
            leaves[path], given[path] = values[None], flags[None]
        finished = self._slicer.take(*self._block(leaves, given, [idle]), _as_ends(endings))
        schema = self._slicer.schema
        is_plain = not (schema.large or schema.has_rooms) and row["rewards"].ndim == 1
        self._types = types if is_plain else []
        self._most_rows = rows_that_fit(CHUNK_BYTES, sum(a.nbytes for a in row.values()))
        return finished

    def finish(self, endings: Endings) -> Finished:
        """End some episodes between two steps. Signals must be held back."""
        self._hand_over()
        return self._slicer.take(no_rows(len(self._slicer.envs)), None, _as_ends(endings))

    def _check(self, row: dict[str, Array]) -> None:
        """Refuse a step that does not fit the columns. Its rewards take the shape of theirs."""
        types, size = self._slicer.schema.types, len(self._slicer.envs)
        if "rewards" in types:
            row["rewards"] = schema_drift.reshaped(row["rewards"], (size, *types["rewards"].shape))
        for path, batch in row.items():
            size = len(self._slicer.envs) if path == "rewards" else self._copied
            why = schema_drift.not_numbers(path, batch)
            if batch.shape[:1] != (size,):
                why = f"it has shape {batch.shape}, expected ({size}, ...), a row for each env"
            if why := why or schema_drift.misfit(path, batch.dtype, batch.shape[1:], types):
                raise InputError(f"{path} cannot be stored: {why}.")

    def _wait(self, row: dict[str, Array], idle: list[int], endings: Endings | None) -> Finished:
        """Add a step to the list, and return the episodes that end with it."""
        if len(self._rows) >= self._most_rows:
            self._hand_over()
        if not self._rows:
            totals = self._slicer.totals
            self._scores, self._steps = totals.scores.values.tolist(), totals.steps.tolist()
            self._start_steps = totals.start_steps.tolist()
        scores = list(map(operator.add, self._scores, row["rewards"].tolist()))
        for env in idle:
            scores[env] = self._scores[env]
            self._steps[env] -= 1
        self._scores = scores
        self._rows.append((row, idle))
        return self._end_waiting(endings) if endings else NOTHING

    def _end_waiting(self, endings: Endings) -> Finished:
        now, stop, first_env = time.time(), len(self._rows), self._slicer.envs.start
        summaries = []
        for at, env in enumerate(endings.envs):
            start, steps = endings.starts[at], self._steps[env] + stop
            summary = new_summary(
                rank=self._rank,
                env=first_env + env,
                length=steps - self._start_steps[env],
                score=self._scores[env],
                start_step=self._start_steps[env],
                end_time=now,
                terminated=endings.terminated[at],
                truncated=endings.truncated[at],
                seed=start.seed,
                job_step=endings.job_step,
                stats=endings.outcomes[at] if endings.outcomes else {},
                cut_short=False,
                job_start=min(start.job_step, endings.job_step),
            )
            summaries.append(summary)
            self._ends.append((env, stop))
            self._scores[env], self._start_steps[env] = 0.0, steps
        handed: list[tuple[list[tuple[int, int]], PackRows]] = []

        def pack(at: int) -> PackedEpisode:
            if not handed:
                handed.append((sorted(self._ends), self._give_rows()))
            ends, pack_rows = handed[0]
            index = bisect.bisect_left(ends, (endings.envs[at], stop))
            return pack_rows(index, summaries[at].length, endings.details(at))

        return Finished(summaries, {}, pack, self._slicer.has_rows)

    def _hand_over(self) -> None:
        if self._rows:
            self._give_rows()

    def _give_rows(self) -> PackRows:
        """Give the slicer the waiting steps, whose ended episodes have their summaries already."""
        rows = [row for row, _ in self._rows]
        leaves = {path: np.array([row[path] for row in rows]) for path in rows[0]}
        envs, stops = np.array(sorted(self._ends), np.intp).reshape(-1, 2).T
        block, valid = self._block(leaves, {}, [idle for _, idle in self._rows])
        with Uninterrupted():
            pack_rows = self._slicer.take_rows(block, valid, Ends(envs, stops))
            self._rows, self._ends = [], []
        return pack_rows

    def _block(self, leaves: Any, given: Any, idle: list[list[int]]) -> tuple[Block, Array | None]:
        """Some steps as a block, and the flags of its transitions unless all rows are such."""
        size = len(self._slicer.envs)
        valid = np.ones((len(idle), size), bool)
        for flags, envs in zip(valid, idle, strict=True):
            flags.put(envs, False)
        block = Block(Flat(leaves, self._tuples), len(idle), size, 0, None, given)
        return block, valid if any(idle) else None


def _needs_slicer(endings: Endings) -> bool:
    return any(start.room is not None for start in endings.starts)


def _as_ends(endings: Endings | None) -> Ends:
    if not endings:
        return NO_ENDS
    starts, now = endings.starts, endings.job_step
    rooms = [start.room for start in starts]
    return Ends(
        np.array(endings.envs, np.intp),
        fields={
            "terminated": endings.terminated,
            "truncated": endings.truncated,
            "cut_short": endings.cut_short,
            "seed": [start.seed for start in starts],
            "job_step": itertools.repeat(now),
            "job_start": [min(start.job_step, now) for start in starts],
        },
        reset_rooms=rooms if rooms.count(None) < len(rooms) else None,
        outcomes=endings.outcomes,
        details=endings.details,
    )
