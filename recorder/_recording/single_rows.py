"""The rows that `RecordEnv` collects, to hand them over a block at a time."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from recorder._base.arrays import Array, stack_exactly
from recorder._base.errors import WarnOnce
from recorder._data.names import dtypes_path
from recorder._envs.start import Start
from recorder._recording.blocks.block import Block, Ends
from recorder._recording.blocks.schema_drift import absent, family, warn_absent
from recorder._recording.columns import WrapperColumns
from recorder._recording.infos import Sparse, batched
from recorder._recording.keeper import no_rows

_BLOCK_BYTES = 2**20
_BLOCK_STEPS = 1024
_BLOCK_SECONDS = 0.5
"""Rows wait no longer, so that the intake gets its chances to commit and to sync."""

_ONE_ENV = np.zeros(1, np.intp)


Row = tuple[dict[str, Array], dict[str, Array], Any, dict[str, Any] | None, dict[str, Array]]
"""Copies of one step's observation, action, reward, wanted info, and the user's own columns."""


class SingleRows:
    """The running episode of one env. The intake holds this too, to complete it at the close."""

    envs = range(1)

    def __init__(self, columns: WrapperColumns, info_keys: Sequence[str]) -> None:
        self.info_keys, self.is_closed = info_keys, False
        self.start = Start()
        self.observation: dict[str, Array] = {}
        """Our copy of what the env last returned."""
        self.rows: list[Row] = []
        self._columns, self._warn = columns, WarnOnce()
        self._most_rows, self._due_at = 1, 0.0
        """The first row goes alone, so that a mistake in the arguments shows at once."""

    def is_due(self) -> bool:
        """Whether enough rows wait."""
        return len(self.rows) >= self._most_rows or time.monotonic() >= self._due_at

    def drain(self) -> Block:
        """The waiting rows as a block. They are gone from here, even if this raises."""
        rows, self.rows = self.rows, []
        self._due_at = time.monotonic() + _BLOCK_SECONDS
        if not rows:
            return no_rows(self.envs)
        observations, actions, rewards, infos, own = zip(*rows, strict=True)
        if self._most_rows == 1:
            rows_that_fit = _BLOCK_BYTES // (1 + sum(a.nbytes for a in observations[0].values()))
            self._most_rows = min(_BLOCK_STEPS, 1 << max(rows_that_fit.bit_length() - 1, 0))
        others = _stacked(actions) | {"rewards": np.array(rewards)} | _action_dtypes(actions)
        sparse: Sparse = {}
        if any(infos):
            self._columns.infos.pick(batched(infos), np.ones(len(rows), bool), sparse)
        if any(own):
            sparse |= _stacked_sparsely(own, self._warn)
        return self._columns.block(_stacked(observations), others, sparse, None)

    def end(self, terminated: bool, truncated: bool) -> Ends:
        """The end of the episode, at the last observation."""
        final, start = self.observation, self.start
        return Ends(
            _ONE_ENV,
            terminated=[terminated],
            truncated=[truncated],
            seeds=[start.seed],
            reset_rooms=None if start.room is None else [start.room],
            details=lambda _: self._columns.details(final, start, {}),
        )

    def cut_short(self) -> tuple[Block, Ends]:
        """The waiting rows, and an end that truncates their episode."""
        return self.drain(), self.end(terminated=False, truncated=True)


def _stacked(rows: Sequence[dict[str, Array]]) -> dict[str, Array]:
    return {path: np.array([row[path] for row in rows]) for path in rows[0]}


def _action_dtypes(actions: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Each row's dtype, for the actions that stacking has widened."""
    notes = {}
    for path, first in actions[0].items():
        dtypes = [action[path].dtype for action in actions]
        if dtypes.count(first.dtype) < len(dtypes) and family(first.dtype) == "number":
            notes[dtypes_path(path)] = np.array([dtype.str for dtype in dtypes], "S4")
    return notes


def _stacked_sparsely(rows: Sequence[dict[str, Array]], warn: WarnOnce) -> Sparse:
    columns = {}
    for path in dict.fromkeys(path for row in rows for path in row):
        given = np.array([path in row for row in rows])
        try:
            present = stack_exactly([row[path] for row in rows if path in row])
        except ValueError as error:
            warn_absent(warn, path, str(error))
            continue
        values = np.full((len(rows), *present.shape[1:]), absent(present.dtype), present.dtype)
        values[given] = present
        columns[path] = values, given
    return columns
