"""Hold the rows of the running episodes until it is known which of them are kept."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._base.undo import Undo
from recorder._data.codecs import Codec
from recorder._data.packing import CHUNK_BYTES, PackedColumn, Packer
from recorder._data.schema import Schema
from recorder._data.spill import ChunkStore
from recorder._recording.blocks.block import Block, Ends
from recorder._recording.blocks.step_buffer import Piece, StepBuffer

RAW_BYTES = 256 * 2**20
"""The most that the packers of one rank hold uncompressed, unless single rows take more."""


class _Older(NamedTuple):
    """An episode's rows that have left the step buffer, as a chain from the newest piece back."""

    piece: Piece
    before: "_Older | None"


class HeldRows:
    """The rows of one rank's running episodes.

    Large columns are compressed as they arrive, by a packer for each env. Small ones stay whole
    in their lump's step buffer, so an episode that is dropped is never sliced at all. When that
    buffer is full, its rows move to the chunk store.
    """

    def __init__(self, num_envs: int, codec: Codec, store: ChunkStore) -> None:
        self.schema = Schema({}, ())
        self._num_envs, self._codec, self._store = num_envs, codec, store
        self._buffers: dict[tuple[int, int], StepBuffer] = {}
        self._older: dict[int, _Older] = {}
        self._packers: dict[int, dict[str, Packer]] = {}
        self._fills: dict[str, Any] = {}
        """For each column that was added late, its value in the rows from before."""

    def change_schema(
        self, schema: Schema, fills: dict[str, Any], lengths: Array, undo: Undo
    ) -> None:
        """Widen columns, or add some. `lengths` has the rows of each running episode."""
        self._unload(range(self._num_envs), undo)
        changed = [p for p in schema.large if schema.types[p] != self.schema.types.get(p)]
        added = {path: fill for path, fill in fills.items() if path not in self.schema.types}
        self.schema, self._fills = schema, {**self._fills, **added}
        self._packers = {env: dict(packers) for env, packers in self._packers.items()}
        for env in np.flatnonzero(lengths).tolist():
            for path in changed:
                old = self._packers.get(env, {}).pop(path, None)
                new = self._packer(env, path, undo)
                for rows in old.blocks() if old else [self._filler(path, lengths[env])]:
                    new.append(rows.astype(schema.types[path].dtype, copy=False))

    def advance(
        self, block: Block, valid: Array | None, ends: Ends, kept: list[int], undo: Undo
    ) -> list[dict[str, PackedColumn]]:
        """Take in a block. Return the columns of the episodes with the ends numbered `kept`."""
        buffer = self._buffer_for(block, undo)
        undo.remember_attributes(buffer)
        all_are_dropped = not kept and ends.stops is None and len(ends.envs) == block.envs
        if block.steps and not all_are_dropped:
            buffer.write(block.columns.leaves, block.steps, valid)
        episodes = [self._pack(block, valid, buffer, ends, index, undo) for index in kept]
        if len(ends.envs):
            stops = block.steps if ends.stops is None else ends.stops
            buffer.starts = buffer.starts.copy()
            buffer.starts[ends.envs] = buffer.position + stops
            if self._packers or self._older:
                self._forget((ends.envs + block.first_env).tolist(), undo)
        if self.schema.large and not all_are_dropped:
            for index, start in enumerate(np.maximum(buffer.starts - buffer.position, 0).tolist()):
                for path, rows in self._large_rows(block, valid, index, start, block.steps):
                    self._packer(block.first_env + index, path, undo).append(rows)
        buffer.position += block.steps
        return episodes

    def _pack(
        self, block: Block, valid: Array | None, buffer: StepBuffer, ends: Ends, at: int, undo: Undo
    ) -> dict[str, PackedColumn]:
        """The columns of the episode that has the end with the index `at`."""
        index = int(ends.envs[at])
        env, stop = block.first_env + index, block.steps if ends.stops is None else ends.stops[at]
        packers = {path: self._new_packer(path, CHUNK_BYTES) for path in self.schema.types}
        if at and ends.stops is not None and ends.envs[at - 1] == index:  # all in this block
            start = ends.stops[at - 1]
            buffer_start = buffer.position + start
        else:
            start, buffer_start = 0, buffer.starts[index]
            for path in self._packers.get(env, ()):
                packers[path] = self._packer(env, path, undo)
            for path, rows in self._older_rows(env):
                packers[path].append(rows)
        for path in self.schema.small:
            packers[path].append(buffer.rows(path, index, buffer_start, buffer.position + stop))
        for path, rows in self._large_rows(block, valid, index, start, stop):
            packers[path].append(rows)
        return {path: packer.finish() for path, packer in packers.items()}

    def _large_rows(
        self, block: Block, valid: Array | None, index: int, start: int, stop: int
    ) -> Iterator[tuple[str, Array]]:
        if start == stop:
            return
        is_valid = None if valid is None else valid[start:stop, index]
        for path in self.schema.large:
            rows = block.columns.leaves[path][start:stop, index]
            if is_valid is not None and not is_valid.all():
                rows = rows[is_valid]
            yield path, rows.astype(self.schema.types[path].dtype, copy=False)  # narrower text

    def _older_rows(self, env: int) -> Iterator[tuple[str, Array]]:
        pieces, link = [], self._older.get(env)
        while link:
            pieces.append(link.piece)
            link = link.before
        for piece in reversed(pieces):
            rows = piece.load()
            for path in self.schema.small:
                if path in (rows.dtype.names or ()):
                    yield path, rows[path].astype(self.schema.types[path].dtype, copy=False)
                else:
                    yield path, self._filler(path, len(rows))

    def _filler(self, path: str, length: int) -> Array:
        dtype, shape = self.schema.types[path]
        return np.broadcast_to(np.array(self._fills[path], dtype), (length, *shape))

    def _forget(self, envs: list[int], undo: Undo) -> None:
        undo.remember_attributes(self)
        self._packers, self._older = dict(self._packers), dict(self._older)
        for env in envs:
            self._packers.pop(env, None)
            self._older.pop(env, None)

    def _buffer_for(self, block: Block, undo: Undo) -> StepBuffer:
        """The step buffer of the block's envs, with room for it. No env is ever in two."""
        buffer = self._buffers.get((block.first_env, block.envs))
        if buffer and buffer.make_room(block.steps):
            return buffer
        self._unload(range(block.first_env, block.first_env + block.envs), undo)
        is_env_major = block.layout == "env_major"
        buffer = StepBuffer(self.schema, block.envs, self._num_envs, env_major=is_env_major)
        buffer.make_room(block.steps)
        self._buffers[block.first_env, block.envs] = buffer
        return buffer

    def _unload(self, envs: range, undo: Undo) -> None:
        """Move the running episodes out of the buffers that have any of `envs`, and drop those."""
        undo.remember_attributes(self)
        self._buffers, self._older = dict(self._buffers), dict(self._older)
        for first_env, count in list(self._buffers):
            if first_env < envs.stop and envs.start < first_env + count:
                for index, piece in self._buffers.pop((first_env, count)).pieces(self._store):
                    env = first_env + index
                    self._older[env] = _Older(piece, self._older.get(env))

    def _packer(self, env: int, path: str, undo: Undo) -> Packer:
        """The packer of a large column of a running episode."""
        packers = self._packers.setdefault(env, {})
        if path not in packers:
            share = RAW_BYTES // (self._num_envs * len(self.schema.large))
            packers[path] = self._new_packer(path, min(CHUNK_BYTES, share))
        undo.remember_attributes(packers[path])
        return packers[path]

    def _new_packer(self, path: str, chunk_bytes: int) -> Packer:
        dtype, shape = self.schema.types[path]
        return Packer(dtype, shape, self._codec, self._store, chunk_bytes)
