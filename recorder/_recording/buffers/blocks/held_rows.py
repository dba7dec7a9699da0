"""Hold the rows of the running episodes until it is known which of them are kept."""

import weakref
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from recorder._base.arrays import Array
from recorder._data.codecs import Codec
from recorder._data.packing import CHUNK_BYTES, RAW_BYTES, EpisodePacker
from recorder._data.schema import Schema
from recorder._data.spill import ChunkStore
from recorder._recording.buffers.blocks.block import Block, Ends
from recorder._recording.buffers.blocks.step_buffer import Piece, StepBuffer
from recorder._storage.journal.interrupts import Uninterrupted

_COMPRESSION = 6
"""Pieces are not compressed, and may shrink so many times when they are."""
_live = weakref.WeakKeyDictionary["HeldRows", int]()
"""The number of envs of each `HeldRows` in this process. All of them share its memory equally."""


class HeldRows:
    """The rows of the running episodes of many envs.

    Large columns are compressed as they arrive, by a packer for each env. Small ones stay whole
    in their lump's step buffer, so an episode that is dropped is never sliced at all. When that
    buffer is full, its rows move to the chunk store.
    """

    def __init__(self, num_envs: int, codec: Codec, store: ChunkStore) -> None:
        self._schema = Schema({}, ())
        self._num_envs, self._codec, self._store = num_envs, codec, store
        self._buffers: dict[tuple[int, int], StepBuffer] = {}
        self._older = defaultdict[int, list[Piece]](list)
        """By env, the rows that have left a step buffer."""
        self._older_bytes = Counter[int]()
        self._packers: dict[int, EpisodePacker] = {}
        _live[self] = num_envs

    def stage(self, block: Block, valid: Array | None, schema: Schema) -> None:
        """Copy a block's small columns into a step buffer, past the rows that count so far."""
        buffer = self._buffers.get((block.first_env, block.envs))
        if schema is not self._schema:
            self._unload(range(self._num_envs))
            for packer in self._packers.values():  # this may read the disk, so it must fail here
                for path in schema.large:
                    packer.widen(path, schema.types[path])
            self._schema, buffer = schema, None
        if not (buffer and buffer.make_room(block.steps)):
            self._unload(range(block.first_env, block.first_env + block.envs))
            is_env_major = block.layout == "env_major"
            if not (buffer and buffer.suits(sum(_live.values()))):
                buffer = StepBuffer(schema, block.envs, sum(_live.values()), env_major=is_env_major)
            buffer.clear()
            buffer.make_room(block.steps)
            self._buffers[block.first_env, block.envs] = buffer
        if block.steps:
            buffer.write(block.columns.leaves, block.steps, valid)

    def advance(
        self, block: Block, valid: Array | None, ends: Ends
    ) -> Callable[[int], EpisodePacker]:
        """Let the staged block count, and compress its large columns.

        Until the next block is staged, the result gives all rows of the episode of each end.
        """
        buffer, types = self._buffers[block.first_env, block.envs], self._schema.types
        position, carried = buffer.position, buffer.starts.take(ends.envs)
        buffer.advance(block.steps, ends.envs, block.steps if ends.stops is None else ends.stops)
        ended = (ends.envs + block.first_env).tolist() if self._packers or self._older else ()
        packers = {env: self._packers.pop(env) for env in ended if env in self._packers}
        older = {env: self._older.pop(env) for env in ended if env in self._older}
        for env in older:
            del self._older_bytes[env]

        def rows_of(at: int) -> EpisodePacker:
            index = int(ends.envs[at])
            env, stop = (
                block.first_env + index,
                block.steps if ends.stops is None else ends.stops[at],
            )
            packer = EpisodePacker(self._codec, self._store)
            if at and ends.stops is not None and ends.envs[at - 1] == index:  # all in this block
                start = ends.stops[at - 1]
                buffer_start = position + start
            else:
                start, buffer_start, packer = 0, carried[at], packers.get(env, packer)
                for rows in map(Piece.load, older.get(env, ())):
                    for path in rows.dtype.names or ():
                        packer.append(path, rows[path], types[path])
            for path in self._schema.small:
                packer.append(
                    path, buffer.rows(path, index, buffer_start, position + stop), types[path]
                )
            self._append_large(packer, block, valid, index, slice(start, stop))
            return packer

        if large := len(self._schema.large):
            chunk_bytes = min(CHUNK_BYTES, RAW_BYTES // (sum(_live.values()) * large))
            for index, start in enumerate(np.maximum(buffer.starts - position, 0).tolist()):
                if (env := block.first_env + index) not in self._packers:
                    self._packers[env] = EpisodePacker(self._codec, self._store, chunk_bytes)
                rows = slice(start, block.steps)
                self._append_large(self._packers[env], block, valid, index, rows)
        return rows_of

    def _append_large(
        self, packer: EpisodePacker, block: Block, valid: Array | None, index: int, span: slice
    ) -> None:
        is_valid = None if valid is None else valid[span, index]
        for path in self._schema.large if span.start < span.stop else ():
            rows = block.columns.leaves[path][span, index]
            if is_valid is not None and not is_valid.all():
                rows = rows[is_valid]
            packer.append(path, rows, self._schema.types[path])

    def _unload(self, envs: range) -> None:
        """Move the running episodes out of the buffers that have any of `envs`, and drop those."""
        with Uninterrupted():
            for first_env, count in list(self._buffers):
                if first_env < envs.stop and envs.start < first_env + count:
                    for index, piece in list(self._buffers[first_env, count].pieces(self._store)):
                        self._hold(first_env + index, piece)
                    del self._buffers[first_env, count]

    def _hold(self, env: int, piece: Piece) -> None:
        """Hold more rows of an env, unless its episode has become too large to be kept."""
        self._older[env].append(piece)
        self._older_bytes[env] += (piece.stop - piece.start) * piece.dtype.itemsize
        if self._older_bytes[env] > _COMPRESSION * self._store.episode_bytes:
            self._older[env].clear()
            self._packers.setdefault(env, EpisodePacker(self._codec, self._store)).give_up()
