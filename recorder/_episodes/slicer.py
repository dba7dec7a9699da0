"""Cut blocks of rows into episodes, ask the keep rule, and pack the ones that it wants."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recorder._base.arrays import Array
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

    def judge(
        self, block: Block, mask: Array | None, boundaries: list[Boundary], keep: KeepRule
    ) -> list[Verdict]:
        """Summarise the episodes that end in `block`. If `keep` raises, nothing has moved."""
        tape = self._tape(block)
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

    def advance(self, block: Block, mask: Array | None, verdicts: list[Verdict]) -> list[Judged]:
        """Take in the block that `judge` just saw."""
        tape = self._tapes[block.first_env, block.envs]
        consumed = [0] * block.envs
        judged: list[Judged] = []
        for boundary, summary, kept in verdicts:
            index, env, stop = boundary.env, summary.env, tape.position + boundary.stop
            episode = None
            if kept:
                self._pack_large(block, mask, index, consumed[index], boundary.stop)
                self._pack_small(tape, index, env, stop)
                episode = self._finish(env, boundary)
            else:
                for packer in self._packers[env].values():
                    packer.discard()
            judged.append((summary, episode))
            tape.starts[index], consumed[index] = stop, boundary.stop
            self._off_tape[env] = _NOTHING
            self._start_steps[env] += summary.length
        if self.schema.large:
            for index, start in enumerate(consumed):
                self._pack_large(block, mask, index, start, block.steps)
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

    def take_running(self, known: list[Boundary]) -> list[Judged]:
        """End and keep every running episode. `known` has the seeds and such of some."""
        self._unload_tapes()
        by_env = {boundary.env: boundary for boundary in known}
        judged: list[Judged] = []
        for env, tally in enumerate(self._off_tape):
            if tally.length:
                boundary = by_env.get(env, Boundary(env, 0))
                boundary = boundary._replace(terminated=False, truncated=False)
                summary = self._summarise(env, self._start_steps[env], tally, boundary, time.time())
                judged.append((replace(summary, reason=UNFINISHED), self._finish(env, boundary)))
        return judged

    def retype(self, path: str, column: ColumnType, fill: Any = 0) -> None:
        """Widen a column, or add one that reads `fill` in the rows that running episodes have."""
        schema = Schema({**self.schema.types, path: column}, self.schema.tuples)
        self._unload_tapes()
        self.schema = schema
        for env, packers in enumerate(self._packers):
            old = packers.pop(path, None)
            if length := self._off_tape[env].length:
                new = self._packer(env, path)
                filler = np.broadcast_to(np.array(fill, column.dtype), (length, *column.shape))
                for rows in old.blocks() if old else [filler]:
                    new.append(rows.astype(column.dtype, copy=False))
            if old:
                old.discard()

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
            rooms=frozenset(rooms),
            start_step=start_step,
            end_time=now,
            terminated=boundary.terminated,
            truncated=boundary.truncated,
            seed=boundary.seed,
            room_steps=rooms,
        )

    def _tape(self, block: Block) -> StepBuffer:
        """The tape of the block's envs, with room for it. No env is ever on two tapes."""
        _, steps, envs, first_env, layout = block
        tape = self._tapes.get((first_env, envs))
        if tape and tape.make_room(steps):
            return tape
        for other_first, other_envs in list(self._tapes):
            if other_first < first_env + envs and first_env < other_first + other_envs:
                self._unload(other_first, self._tapes.pop((other_first, other_envs)))
        tape = tape or StepBuffer(self.schema, envs, self.num_envs, env_major=layout == "env_major")
        self._tapes[first_env, envs] = tape
        tape.make_room(steps)
        return tape

    def _unload_tapes(self) -> None:
        while self._tapes:
            (first_env, _), tape = self._tapes.popitem()
            self._unload(first_env, tape)

    def _unload(self, first_env: int, tape: StepBuffer) -> None:
        """Move the running episodes off `tape`, and rewind it."""
        for index, start in enumerate(tape.starts):
            if start < tape.position:
                env = first_env + index
                self._off_tape[env] = tape.tally(self._off_tape[env], index, start, tape.position)
                self._pack_small(tape, index, env, tape.position)
        tape.position, tape.starts = 0, [0] * len(tape.starts)

    def _pack_small(self, tape: StepBuffer, index: int, env: int, stop: int) -> None:
        for path in self.schema.small:
            self._packer(env, path).append(tape.rows(path, index, tape.starts[index], stop))

    def _pack_large(
        self, block: Block, mask: Array | None, index: int, start: int, stop: int
    ) -> None:
        if start == stop:
            return
        valid = None if mask is None else mask[start:stop, index]
        for path in self.schema.large:
            rows = block.columns.leaves[path][start:stop, index]
            if valid is not None and not valid.all():
                rows = rows[valid]
            rows = rows.astype(self.schema.types[path].dtype, copy=False)  # narrower text
            self._packer(block.first_env + index, path).append(rows)

    def _packer(self, env: int, path: str) -> Packer:
        packers = self._packers[env]
        if path not in packers:
            packers[path] = Packer(*self.schema.types[path], self._codec, self._store)
        return packers[path]

    def _finish(self, env: int, boundary: Boundary) -> PackedEpisode:
        columns = {path: self._packer(env, path).finish() for path in self.schema.types}
        final = boundary.final or Flat({})
        for path, array in final.leaves.items():
            columns[path] = pack_array(array, self._codec, self._store)
        return PackedEpisode(columns, self.schema.tuples + final.tuples, boundary.info)
