"""Cut blocks of rows into episodes, ask the keep rules, and queue the result for the file."""

import itertools

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import WarnOnce
from recorder._data.packing import Details, PackedEpisode
from recorder._data.schema import Schema
from recorder._recording.buffers.blocks.block import Block, Ends, no_rows
from recorder._recording.buffers.blocks.held_rows import HeldRows
from recorder._recording.buffers.blocks.schema_drift import agree
from recorder._recording.buffers.blocks.segments import Segments
from recorder._recording.buffers.totals.totals import Totals
from recorder._recording.judge import Judge
from recorder._recording.keeper import Keeper
from recorder._storage.journal.interrupts import Uninterrupted


class Slicer:
    """Turns the blocks of some envs into judged episodes.

    `Totals` makes the summaries, and `HeldRows` has the rows in case an episode is kept. A block
    is checked, then judged, and only then applied, so an error in it changes nothing.
    """

    def __init__(self, keeper: Keeper, envs: range) -> None:
        """`envs` has the numbers of these envs in the file."""
        self.keeper, self.envs = keeper, envs
        self.schema = Schema({}, ())
        self._warn, self._is_half_applied = WarnOnce(), False
        self.totals = Totals(keeper, envs)
        self._rows = HeldRows(len(envs), keeper.codec, keeper.writer.store)
        keeper.sources.append(self)

    def count_running(self) -> int:
        """How many envs are in the middle of an episode."""
        return int(np.count_nonzero(self.totals.steps - self.totals.start_steps))

    def take(self, block: Block, valid: Array | None, ends: Ends, judge: Judge | None) -> None:
        """Take in a block whole, or raise and change nothing.

        Without a `judge`, the episodes that end in it have been queued already.
        """
        if self._is_half_applied:
            raise MemoryError("Memory ran out, and the running episodes are lost: record anew.")
        schema = self.schema
        if block.columns.leaves and (block.given or not schema.matches(block.columns)):
            is_running = bool(self.count_running())
            block, schema = agree(block, valid, schema, is_running=is_running, warn=self._warn)
            if schema is not self.schema:
                self.keeper.check_columns(schema.types)
        if not schema.types:
            return
        totals = self.totals.after(Segments(block, valid, ends), schema, summarises=bool(judge))
        buffer = self._rows.stage(block, valid, schema)
        if not (len(ends.envs) or schema.large or totals.moves):
            # No signal handler runs within one assignment, so this step need not hold any back.
            position = buffer.position + block.steps
            self.schema, self.totals, buffer.position = schema, totals, position
            return

        def pack(at: int) -> PackedEpisode:
            rows = self._rows.episode(block, valid, ends, at)
            return rows.finish(schema, totals.ended[at].length, ends.details(at))

        with Uninterrupted():
            if judge:
                self.keeper.add(judge(totals.ended, totals.visits, pack))
            self._is_half_applied = True
            self._rows.advance(block, valid, ends)
            totals.apply_moves()
            buffer.position += block.steps
            self.schema, self.totals, self._is_half_applied = schema, totals, False

    def pack_running(self, envs: range, index: int, length: int, details: Details) -> PackedEpisode:
        """The running episode of one of `envs`, as far as it has been taken in."""
        self._rows.stage(no_rows(envs), None, self.schema)
        rows = self._rows.episode(no_rows(envs), None, Ends(np.array([index])), 0)
        return rows.finish(self.schema, length, details)

    def finish(self, judge: Judge) -> None:
        """End every running episode, as neither terminated nor truncated."""
        everyone = range(len(self.envs))
        neither = dict.fromkeys(("terminated", "truncated"), itertools.repeat(False))
        fields = neither | {"cut_short": itertools.repeat(True)}
        self.take(no_rows(everyone), None, Ends(np.array(everyone), None, fields), judge)
