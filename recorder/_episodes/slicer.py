"""Cut blocks of rows into episodes, ask the keep rule, and pack the ones that it wants."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.undo import Undo
from recorder._episodes.block import Block
from recorder._episodes.boundaries import Boundary
from recorder._episodes.codecs import Codec
from recorder._episodes.nesting import Flat
from recorder._episodes.packing import Judged, PackedEpisode, Packer, pack_array
from recorder._episodes.schema import ColumnType, Schema
from recorder._episodes.spill import ChunkStore
from recorder._episodes.step_buffer import EpisodeTotals, StepBuffer
from recorder._episodes.summary import UNFINISHED, EpisodeSummary, KeepRule

_NOTHING = EpisodeTotals()
_NO_ROOMS = frozenset[int]()
Verdict = tuple[Boundary, EpisodeSummary, bool]


class Slicer:
    """A running episode's rows lie in two places: on its lump's tape, and in its env's packers.

    Large columns go straight to the packers. Small ones follow when the tape is full or the
    episode is kept, so a short episode that is dropped is never sliced at all.
    """

    def __init__(self, rank: int, steps: Sequence[int], codec: Codec, store: ChunkStore) -> None:
        """`steps` has the rows that each env has recorded so far."""
        self.schema: Schema = Schema({}, ())
        self.num_envs = len(steps)
        self._rank, self._codec, self._store = rank, codec, store
        self._start_steps = list(steps)
        self._off_tape = [_NOTHING] * len(steps)
        self._packers: list[dict[str, Packer]] = [{} for _ in steps]
        self._tapes: dict[tuple[int, int], StepBuffer] = {}

    def schema_for(self, block: Block) -> Schema:
        """The schema so far, or for the first block its own."""
        return self.schema if self.schema.types else Schema.of(block.columns)

    def start(self, schema: Schema, undo: Undo) -> None:
        """Fix the columns, with the first block."""
        undo.remember_attributes(self)
        self.schema, self._tapes = schema, {}
        self._packers = [{} for _ in self._packers]

    def judge(
        self,
        block: Block,
        mask: Array | None,
        boundaries: list[Boundary],
        keep: KeepRule,
        undo: Undo,
    ) -> list[Verdict]:
        """Summarise the episodes that end in `block`. If `keep` raises, nothing has moved."""
        tape = self._tape(block, undo)
        if block.steps:
            tape.write(block.columns.leaves, block.steps, mask)
        verdicts = []
        now, previous = time.time(), -1
        for boundary in boundaries:
            index, env = boundary.env, block.first_env + boundary.env
            if index != previous:
                previous, start = index, tape.starts[index]
                before, start_step = self._off_tape[env], self._start_steps[env]
            stop = tape.position + boundary.stop
            tally = tape.tally(before, index, start, stop, add=boundary.score is None)
            if not tally.length:
                continue
            summary = self._summarise(env, start_step, tally, boundary, now)
            answer = keep(summary)
            if answer and isinstance(answer, str):
                summary = replace(summary, reason=answer)
            verdicts.append((boundary, summary, bool(answer)))
            start, before, start_step = stop, _NOTHING, start_step + tally.length
        return verdicts

    def advance(
        self, block: Block, mask: Array | None, verdicts: list[Verdict], undo: Undo
    ) -> list[Judged]:
        """Take in the block that `judge` just saw."""
        tape = self._tapes[block.first_env, block.envs]
        undo.remember_attributes(tape)
        if verdicts:
            for items in (tape.starts, self._packers, self._off_tape, self._start_steps):
                undo.remember_items(items)
        consumed = [0] * block.envs
        judged: list[Judged] = []
        for boundary, summary, kept in verdicts:
            index, env, stop = boundary.env, summary.env, tape.position + boundary.stop
            episode = None
            if kept:
                self._pack_large(block, mask, index, consumed[index], boundary.stop, undo)
                self._pack_small(tape, index, env, stop, undo)
                episode = self._finish(env, boundary, undo)
            judged.append((summary, episode))
            tape.starts[index], consumed[index] = stop, boundary.stop
            self._packers[env], self._off_tape[env] = {}, _NOTHING
            self._start_steps[env] += summary.length
        if self.schema.large:
            for index, start in enumerate(consumed):
                self._pack_large(block, mask, index, start, block.steps, undo)
        tape.position += block.steps
        return judged

    def running(self) -> int:
        """How many envs are in the middle of an episode."""
        busy = {env for env, tally in enumerate(self._off_tape) if tally.length}
        for (first_env, _), tape in self._tapes.items():
            for index, start in enumerate(tape.starts):
                if tape.tally(_NOTHING, index, start, tape.position).length:
                    busy.add(first_env + index)
        return len(busy)

    def take_running(self, known: list[Boundary], undo: Undo) -> list[Judged]:
        """End and keep every running episode. `known` has the seeds and such of some."""
        self._unload_tapes(undo)
        by_env = {boundary.env: boundary for boundary in known}
        judged: list[Judged] = []
        for env, tally in enumerate(self._off_tape):
            if tally.length:
                boundary = by_env.get(env, Boundary(env, 0))
                boundary = boundary._replace(terminated=False, truncated=False)
                summary = self._summarise(env, self._start_steps[env], tally, boundary, time.time())
                judged.append(
                    (replace(summary, reason=UNFINISHED), self._finish(env, boundary, undo))
                )
        return judged

    def retype(self, path: str, column: ColumnType, undo: Undo, fill: Any = 0) -> None:
        """Widen a column, or add one that reads `fill` in the rows that running episodes have."""
        schema = Schema({**self.schema.types, path: column}, self.schema.tuples)
        self._unload_tapes(undo)
        undo.remember_attributes(self)
        self.schema, self._packers = schema, [dict(packers) for packers in self._packers]
        for env, packers in enumerate(self._packers):
            old = packers.pop(path, None)
            if length := self._off_tape[env].length:
                new = self._packer(env, path, undo)
                filler = np.broadcast_to(np.array(fill, column.dtype), (length, *column.shape))
                for rows in old.blocks() if old else [filler]:
                    new.append(rows.astype(column.dtype, copy=False))

    def _summarise(
        self, env: int, start_step: int, tally: EpisodeTotals, boundary: Boundary, now: float
    ) -> EpisodeSummary:
        rooms = {room: start_step + row for room, row in tally.rooms.items()}
        for room in boundary.rooms:
            rooms.setdefault(room, start_step + tally.length - 1)
        if boundary.room_at_reset is not None:
            rooms[boundary.room_at_reset] = start_step
        return EpisodeSummary(
            rank=self._rank,
            env=env,
            length=tally.length,
            score=tally.score if boundary.score is None else boundary.score,
            rooms=frozenset(rooms) if rooms else _NO_ROOMS,
            start_step=start_step,
            end_time=now,
            terminated=boundary.terminated,
            truncated=boundary.truncated,
            seed=boundary.seed,
            room_steps=rooms,
        )

    def _tape(self, block: Block, undo: Undo) -> StepBuffer:
        """The tape of the block's envs, with room for it. No env is ever on two tapes."""
        _, steps, envs, first_env, layout = block
        tape = self._tapes.get((first_env, envs))
        if tape and tape.make_room(steps):
            return tape
        self._unload_tapes(undo, range(first_env, first_env + envs))
        tape = StepBuffer(self.schema, envs, self.num_envs, env_major=layout == "env_major")
        tape.make_room(steps)
        self._tapes[first_env, envs] = tape
        return tape

    def _unload_tapes(self, undo: Undo, envs: range | None = None) -> None:
        """Move the running episodes off the tapes that have any of `envs`, and drop those."""
        undo.remember_attributes(self)
        self._tapes, self._off_tape = dict(self._tapes), list(self._off_tape)
        for first_env, count in list(self._tapes):
            if envs is None or (first_env < envs.stop and envs.start < first_env + count):
                self._unload(first_env, self._tapes.pop((first_env, count)), undo)

    def _unload(self, first_env: int, tape: StepBuffer, undo: Undo) -> None:
        for index, start in enumerate(tape.starts):
            if start < tape.position:
                env = first_env + index
                self._off_tape[env] = tape.tally(self._off_tape[env], index, start, tape.position)
                self._pack_small(tape, index, env, tape.position, undo)

    def _pack_small(self, tape: StepBuffer, index: int, env: int, stop: int, undo: Undo) -> None:
        for path in self.schema.small:
            rows = tape.rows(path, index, tape.starts[index], stop)
            self._packer(env, path, undo).append(rows)

    def _pack_large(
        self, block: Block, mask: Array | None, index: int, start: int, stop: int, undo: Undo
    ) -> None:
        if start == stop:
            return
        valid = None if mask is None else mask[start:stop, index]
        for path in self.schema.large:
            rows = block.columns.leaves[path][start:stop, index]
            if valid is not None and not valid.all():
                rows = rows[valid]
            rows = rows.astype(self.schema.types[path].dtype, copy=False)  # narrower text
            self._packer(block.first_env + index, path, undo).append(rows)

    def _packer(self, env: int, path: str, undo: Undo) -> Packer:
        packers = self._packers[env]
        if path not in packers:
            packers[path] = Packer(*self.schema.types[path], self._codec, self._store)
        undo.remember_attributes(packers[path])
        return packers[path]

    def _finish(self, env: int, boundary: Boundary, undo: Undo) -> PackedEpisode:
        columns = {path: self._packer(env, path, undo).finish() for path in self.schema.types}
        final = boundary.final or Flat({})
        for path, array in final.leaves.items():
            columns[path] = pack_array(array, self._codec, self._store)
        return PackedEpisode(columns, self.schema.tuples + final.tuples, boundary.info)
