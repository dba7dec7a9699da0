"""Say which episode each row of a block belongs to, so that totals are made by block."""

import numpy as np

from recorder._base.arrays import Array
from recorder._base.cached import cached
from recorder._data.names import given_rows, mask_path
from recorder._recording.buffers.blocks.block import Block, Ends


class Segments:
    """Labels each row of a block with its episode.

    Labels below `block.envs` are episodes that were already running. Each end starts one more.

    >>> from recorder._data.names import Flat
    >>> block = Block(Flat({}), steps=3, envs=2, first_env=0, layout=None)
    >>> segments = Segments(block, None, Ends(envs=np.array([0, 0]), stops=np.array([1, 2])))
    >>> segments.of_rows, segments.ended, segments.running
    (array([0, 2, 3, 1, 1, 1]), array([0, 2]), array([3, 1]))
    """

    def __init__(self, block: Block, valid: Array | None, ends: Ends) -> None:
        self.block, self.ends = block, ends
        self.span = slice(block.first_env, block.first_env + block.envs)
        """The block's envs, among those of the rank."""
        self.count = block.envs + len(ends.envs)
        self._valid = valid
        self._valid_rows = None if valid is None else valid.T.ravel()
        self._carried = np.arange(block.envs)

        self.running = self._carried.copy()
        """For each env, the segment that runs on after the block."""
        self.running[ends.envs] = np.arange(block.envs, self.count)
        self.ended = ends.envs if ends.stops is None else self._find_ended()
        """For each end, the segment that it ends."""
        segments = self._label_rows()
        self.of_rows = segments if valid is None else segments[self._valid_rows]
        """The segment of each valid row, in the order of `rows`."""

    @cached
    def envs(self) -> Array:
        """For each segment, its env among those of the rank."""
        return np.concatenate((self._carried, self.ends.envs)) + self.span.start

    @cached
    def end_numbers(self) -> Array:
        """For each segment, the index of the end that ends it, or -1 if it runs on."""
        numbers = np.full(self.count, -1)
        numbers[self.ended] = np.arange(len(self.ended))
        return numbers

    def rows(self, column: Array) -> Array:
        """The valid rows of a `[steps, envs, ...]` array: env by env, each env's in time order."""
        rows = column.swapaxes(0, 1).reshape(-1, *column.shape[2:])
        return rows if self._valid_rows is None else rows.compress(self._valid_rows, axis=0)

    def column(self, path: str) -> tuple[Array, Array | None]:
        """`rows` of one of the block's columns, and which of them were given, if it has a mask."""
        leaves = self.block.columns.leaves
        if path not in leaves:
            return np.zeros(len(self.of_rows), np.int64), np.zeros(len(self.of_rows), bool)
        mask = leaves.get(mask_path(path))
        return self.rows(leaves[path]), None if mask is None else given_rows(self.rows(mask))

    def spread(self, by_env: Array, blank: object) -> Array:
        """A value for each segment: the running episode's if it carries one on, else `blank`."""
        values = np.empty(self.count, by_env.dtype)
        values[: self.block.envs] = by_env[self.span]
        values[self.block.envs :] = blank
        return values

    def carry(self, by_env: Array, by_segment: Array) -> Array:
        """A copy of the rank's `by_env`, with the values of the segments that run on."""
        if len(by_env) == self.block.envs:
            return by_segment.take(self.running)
        values = by_env.copy()
        values[self.span] = by_segment.take(self.running)
        return values

    def steps_after(self, before: Array) -> tuple[Array, Array]:
        """From the rows that each env had recorded: how many it has now, and had at each end."""
        valid, ends = self._valid, self.ends
        after = before.copy()
        if valid is None:
            after[self.span] += self.block.steps
        else:
            after[self.span] += valid[0] if len(valid) == 1 else valid.sum(axis=0)
        if ends.stops is None:
            return after, after[self.span].take(ends.envs)
        rows = ends.stops
        if valid is not None:
            counts = np.zeros((len(valid) + 1, self.block.envs), np.int64)
            np.cumsum(valid, axis=0, out=counts[1:])
            rows = counts[ends.stops, ends.envs]
        return after, before[self.span].take(ends.envs) + rows

    def steps_of_rows(self, before: Array) -> Array:
        """For each valid row, the number of rows that its env had recorded before it."""
        if self.block.steps == 1:
            return self.rows(before[None, self.span])
        if self._valid is None:
            earlier = np.arange(self.block.steps)[:, None]
        else:
            earlier = np.cumsum(self._valid, axis=0) - 1
        return self.rows(before[self.span] + earlier)

    def _find_ended(self) -> Array:
        envs = self.ends.envs
        ended = envs.copy()
        earlier_in_same_env = np.flatnonzero(envs[1:] == envs[:-1])
        ended[earlier_in_same_env + 1] = self.block.envs + earlier_in_same_env
        return ended

    def _label_rows(self) -> Array:
        """The segment of every row, valid or not."""
        steps, stops = self.block.steps, self.ends.stops
        if stops is None:
            return self._carried if steps == 1 else self._carried.repeat(steps)
        sizes = np.full(self.count, steps)
        sizes[self.ended] = stops
        sizes[self.block.envs :] -= stops
        by_env = self.envs.argsort(kind="stable")
        return by_env.repeat(sizes[by_env])
