"""Cut blocks of rows into episodes, ask the keep rule, and pack the ones that it wants."""

from dataclasses import replace
from typing import Any

from recorder._base.arrays import Array
from recorder._base.errors import WarnOnce
from recorder._base.undo import Undo
from recorder._data.codecs import Codec
from recorder._data.nesting import Flat
from recorder._data.packing import Judged, PackedColumn, PackedEpisode, pack_array
from recorder._data.places import Visits
from recorder._data.schema import ColumnType, Schema
from recorder._data.spill import ChunkStore
from recorder._data.summary import KeepRule
from recorder._recording.blocks.block import Block, Details, Ends
from recorder._recording.blocks.held_rows import HeldRows
from recorder._recording.blocks.schema_drift import fit
from recorder._recording.totals.totals import Totals


class Slicer:
    """Turns the blocks of one rank into judged episodes.

    `Totals` makes the summaries, and `HeldRows` has the rows in case an episode is kept.
    """

    def __init__(self, totals: Totals, codec: Codec, store: ChunkStore) -> None:
        self.expected: set[str] = set()
        """Columns that a wrapper will have once its env gives them."""
        self._totals, self._codec, self._store = totals, codec, store
        self._rows = HeldRows(len(totals.lengths), codec, store)
        self._warn = WarnOnce()

    @property
    def schema(self) -> Schema:
        """The columns so far; none before the first block."""
        return self._rows.schema

    @property
    def lengths(self) -> Array:
        """The rows of each env's running episode."""
        return self._totals.lengths

    def cut(
        self, block: Block, valid: Array | None, ends: Ends, keep: KeepRule, undo: Undo
    ) -> list[Judged]:
        """Take in a block. Return the episodes that it finishes.

        `undo` can take it back. A block without columns has no steps, and only ends episodes.
        """
        if block.columns.leaves:
            block = self._agree_on_columns(block, valid, undo)
        summaries = self._totals.advance(block, valid, ends, self.schema, undo)
        kept = []
        for index, summary in enumerate(summaries):
            if summary.length and (answer := keep(summary)):
                kept.append(index)
                if isinstance(answer, str):
                    summaries[index] = replace(summary, reason=answer)
        episodes: list[PackedEpisode | None] = [None] * len(summaries)
        packed = self._rows.advance(block, valid, ends, kept, undo)
        for index, columns in zip(kept, packed, strict=True):
            episodes[index] = self._complete(columns, ends.details(index))
        return [pair for pair in zip(summaries, episodes, strict=True) if pair[0].length]

    def drain_visits(self, undo: Undo) -> Visits:
        """What the episodes that have finished since the last call reached in tracked columns."""
        return self._totals.tracker.drain(undo)

    def _agree_on_columns(self, block: Block, valid: Array | None, undo: Undo) -> Block:
        """Fix the columns with the first block, and check or fit the later ones."""
        schema = self.schema
        if not block.given and schema.matches(block.columns):
            return block
        changed: dict[str, ColumnType] = {}
        fills: dict[str, Any] = {}
        if block.given is not None:
            is_running = bool(self.lengths.any())
            fitted = fit(block, valid, schema.types, is_running=is_running, warn=self._warn)
            block, changed, fills = fitted
        if not schema.types:
            schema, fills = Schema.of(block.columns), {}
        elif changed:
            schema = schema.with_columns(changed)
        if wider := schema.check(block.columns):
            schema = schema.with_columns(wider)
        if schema is not self.schema:
            self._totals.follow(schema, self.expected, undo)
            self._rows.change_schema(schema, fills, self.lengths, undo)
        return block

    def _complete(self, columns: dict[str, PackedColumn], details: Details) -> PackedEpisode:
        final = details.final or Flat({})
        for path, array in final.leaves.items():
            columns[path] = pack_array(array, self._codec, self._store)
        attributes = {"reset": details.reset} if details.reset else {}
        return PackedEpisode(columns, self.schema.tuples + final.tuples, details.info, attributes)
