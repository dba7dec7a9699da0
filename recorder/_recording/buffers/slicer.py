"""Cut blocks of rows into episodes."""

from collections.abc import Callable

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import WarnOnce
from recorder._data.packing import Details, PackedEpisode
from recorder._data.schema import Schema
from recorder._recording.buffers.blocks.block import Block, Ends
from recorder._recording.buffers.blocks.held_rows import HeldRows
from recorder._recording.buffers.blocks.schema_drift import agree
from recorder._recording.buffers.blocks.segments import Segments
from recorder._recording.buffers.finished import NOTHING, Finished, Setup
from recorder._recording.buffers.totals.totals import Totals
from recorder._storage.journal.interrupts import Uninterrupted

PackRows = Callable[[int, int, Details], PackedEpisode]
"""From the index of an end, its episode's length and its details, to that episode's data."""


class Slicer:
    """Turns the blocks of some envs into finished episodes.

    `Totals` makes the summaries, and `HeldRows` has the rows in case an episode is kept. A block
    is checked, and only then applied, so an error in it changes nothing.
    """

    def __init__(
        self,
        setup: Setup,
        envs: range,
        start_steps: Array,
        job_step: int = 0,
        rows_from: int | None = None,
    ) -> None:
        """`envs` has the numbers of these envs in their rank, and `start_steps` their rows so far.

        Their first episodes begin at `job_step`. With `rows_from`, rows are held only of so many
        envs, and a column that no summary needs may lack the others.
        """
        self.envs, self.schema, self._measures = envs, Schema({}, ()), setup.measures
        self._warn, self._is_half_applied = WarnOnce(), False
        self.totals = Totals(setup, envs, start_steps, job_step)
        self._rows = HeldRows(rows_from or len(envs), setup.codec, setup.store)
        self._rows_from = rows_from
        self.has_rows = envs[:rows_from].__contains__ if rows_from else None
        """As in `Finished`."""

    def count_running(self) -> int:
        """How many envs are in the middle of an episode."""
        return int(np.count_nonzero(self.totals.steps - self.totals.start_steps))

    def take(self, block: Block, valid: Array | None, ends: Ends) -> Finished:
        """Take in a block whole and return the episodes that end in it, or raise."""
        if not (self.schema.types or block.columns.leaves):
            return NOTHING
        pack_rows = self._apply(block, valid, ends, summarises=True)
        summaries = self.totals.ended

        def pack(at: int) -> PackedEpisode:
            return pack_rows(at, summaries[at].length, ends.details(at))

        return Finished(summaries, self.totals.visits, pack, self.has_rows)

    def take_rows(self, block: Block, valid: Array | None, ends: Ends) -> PackRows:
        """`take`, for a block whose ended episodes have their summaries already."""
        return self._apply(block, valid, ends, summarises=False)

    def _apply(self, block: Block, valid: Array | None, ends: Ends, summarises: bool) -> PackRows:
        if self._is_half_applied:
            raise MemoryError("Memory ran out, and the running episodes are lost: record anew.")
        schema = self.schema
        if block.columns.leaves and (block.given or not schema.matches(block.columns)):
            is_running = bool(self.count_running())
            block, schema = agree(block, valid, schema, is_running=is_running, warn=self._warn)
            if schema is not self.schema:
                self._measures.check_columns(schema.types)
        totals = self.totals.after(Segments(block, valid, ends), schema, summarises=summarises)
        if self._rows_from:
            block, valid, ends = _first_envs(block, valid, ends, self._rows_from)
        self._rows.stage(block, valid, schema)
        with Uninterrupted():
            self._is_half_applied = True
            rows_of = self._rows.advance(block, valid, ends)
            totals.apply_moves()
            self.schema, self.totals, self._is_half_applied = schema, totals, False
        return lambda at, length, details: rows_of(at).finish(schema, length, details)


def _first_envs(
    block: Block, valid: Array | None, ends: Ends, count: int
) -> tuple[Block, Array | None, Ends]:
    """The part that so many envs have in a block. Their ends come first, so keep their indices."""
    leaves = {path: column[:, :count] for path, column in block.columns.leaves.items()}
    block = block._replace(columns=block.columns._replace(leaves=leaves), envs=count)
    own = slice(ends.envs.searchsorted(count))
    stops = None if ends.stops is None else ends.stops[own]
    return block, None if valid is None else valid[:, :count], Ends(ends.envs[own], stops)
