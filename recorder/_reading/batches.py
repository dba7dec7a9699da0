"""One shuffled pass over the rows of many episodes, in bounded memory.

Reading a single row would inflate its whole chunk. So episodes are cut into *pieces* of about two
chunks, and the pass goes in rounds: a pool takes random pieces, and then gives out their rows in
random order.
"""

import functools
import heapq
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from recorder._base.arrays import Array, joined
from recorder._base.errors import EpisodeGone, InputError, logger, whole_number
from recorder._data.packing import CHUNK_BYTES, rows_that_fit
from recorder._formats.steps import has_huge_integers
from recorder._reading.pieces import PieceReader
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode

POOL_BYTES = 192 * 2**20
_POOL_PIECES = 2048
"""With small rows, this limit keeps the wait for a round's first batch short."""
_OPEN_EPISODES = 4096


def shuffled_batches(
    run: RunIndex,
    rows: Array,
    columns: str | Sequence[str],
    batch_size: int,
    *,
    window: int | None,
    seed: Any,
    shard: tuple[int, int],
) -> Iterator[dict[str, Any]]:
    """The batches of the kept episodes in these `rows` of the table. See `Run.batches`."""
    names = [columns] if isinstance(columns, str) else list(columns)
    _check_arguments(names, batch_size, window, shard)
    if (longest := run.table.columns["length"][rows].max(initial=0)) < (window or 1):
        why = f"the longest episode has {longest} rows, fewer than window={window}"
        logger.warning("There are no batches: %s.", why if len(rows) else "no episode is chosen")
        return iter(())
    gone = _Gone()
    for first in run.episodes(rows):
        with gone.skipping(first):
            pieces = _Pieces(run, rows, PieceReader(names, first), window or 1, gone)
            break
    else:
        return iter(())
    mine = np.random.default_rng(0).permutation(pieces.count)
    if shard[1] > 1:
        mine = mine[
            pieces.shards(rows, run.table.columns["rank"][rows], shard[1])[mine] == shard[0]
        ]
    random = np.random.default_rng(seed)
    random.shuffle(mine)
    return _batches(pieces, mine, batch_size, window, random)


class _Gone:
    """The episodes that a live run has given up since it was opened."""

    def __init__(self) -> None:
        self._has_warned = False

    @contextmanager
    def skipping(self, episode: StoredEpisode) -> Iterator[None]:
        """Leave the body if the episode is gone. Only the first time gets a warning."""
        try:
            yield
        except EpisodeGone:
            if not self._has_warned:
                logger.warning(
                    "The batches go on without episode %s, and without any other that the run has "
                    "given up since it was opened, to stay within max_size.",
                    episode.summary.id,
                )
            self._has_warned = True


class _Pieces:
    """The episodes, cut into numbered pieces. Each window begins in exactly one of them."""

    def __init__(
        self, run: RunIndex, rows: Array, reader: PieceReader, window: int, gone: _Gone
    ) -> None:
        @functools.lru_cache(maxsize=_OPEN_EPISODES)
        def episode(index: int) -> StoredEpisode:
            return next(run.episodes(rows[index : index + 1]))

        self._episode, self._window, self._gone = episode, window, gone
        self.reader = reader
        self.overlap = window - 1 + self.reader.looks_ahead
        """How many rows a piece holds beyond those at which its windows begin."""
        row_bytes = max(self.reader.stored_bytes, 1)
        self._size = _piece_size(row_bytes, self.overlap)
        self._windows = np.maximum(run.table.columns["length"][rows] - window + 1, 0)
        self._firsts = np.concatenate([[0], np.cumsum(-(-self._windows // self._size))])
        self.count = int(self._firsts[-1])
        self.most_rows = max(min(self._size, int(self._windows.max())) + self.overlap, 1)
        self.per_round = min(max(POOL_BYTES // (self.most_rows * row_bytes), 1), _POOL_PIECES)

    def shards(self, rows: Array, ranks: Array, count: int) -> Array:
        """For each piece its shard: the one that has the fewest windows of the piece's rank so far.

        That depends on no seed and on no later episode, so readers of a live run agree on it.
        """
        shards = np.empty(self.count, np.int32)
        heaps: dict[int, list[tuple[int, int]]] = {}
        for index in np.argsort(rows).tolist():
            rank, windows = int(ranks[index]), int(self._windows[index])
            loads = heaps.get(rank) or heaps.setdefault(rank, [(0, n) for n in range(count)])
            for piece, start in enumerate(range(0, windows, self._size), self._firsts[index]):
                load, lightest = loads[0]
                heapq.heapreplace(loads, (load + min(self._size, windows - start), lightest))
                shards[piece] = (lightest + rank) % count
        return shards

    def read(
        self, piece: int, room: dict[str, Array]
    ) -> tuple[StoredEpisode, dict[str, Array], int]:
        """A piece's episode, its arrays, and how many windows begin in it: none if it is gone."""
        index = int(np.searchsorted(self._firsts, piece, side="right")) - 1
        start = (piece - int(self._firsts[index])) * self._size
        count = min(self._size, int(self._windows[index]) - start)
        episode = self._episode(index)
        stop = start + count + self._window - 1
        with self._gone.skipping(episode):
            return episode, self.reader.read(episode, start, stop, room), count
        return episode, {}, 0


def _piece_size(row_bytes: int, overlap: int) -> int:
    """How many windows begin in a piece: two chunks' rows, or more if pieces overlap much.

    With one chunk, finding it in the file would cost as much as inflating it.
    """
    chunk_rows = rows_that_fit(CHUNK_BYTES, row_bytes)
    return chunk_rows * max(2, overlap // (2 * chunk_rows))


class _Pool:
    """The pieces of one round, one after another. Every round reuses its arrays."""

    def __init__(self, pieces: _Pieces) -> None:
        self._pieces = pieces
        self.arrays: dict[str, Array] = {}
        self._huge = set[str]()
        """The paths that have had whole numbers which a float would round."""

    def fill(self, numbers: Array) -> Array:
        """Load these pieces, and return the rows at which their windows begin."""
        starts, used = [], 0
        for number in np.sort(numbers).tolist():  # in the order in which they lie on the disk
            room = {path: array[used:] for path, array in self.arrays.items()}
            episode, leaves, count = self._pieces.read(number, room)
            for path, rows in leaves.items():  # numpy skips rows that are there already
                self._array_for(episode, path, rows)[used : used + len(rows)] = rows
            starts.append(np.arange(used, used + count))
            used += count + self._pieces.overlap
        return np.concatenate(starts)

    def _array_for(self, episode: StoredEpisode, path: str, rows: Array) -> Array:
        """The array of `path`, widened if these rows have longer text or a wider dtype."""
        array = self.arrays.get(path, rows[:0])
        kinds = {array.dtype.kind, rows.dtype.kind}
        is_same_kind = (array.dtype.kind in "SUO") == (rows.dtype.kind in "SU") and kinds != {
            "S",
            "U",
        }
        if has_huge_integers(rows):
            self._huge.add(path)
        if is_same_kind and path in self._huge:
            is_same_kind = np.promote_types(array.dtype, rows.dtype).kind in "iu"
        if array.shape[1:] != rows.shape[1:] or not is_same_kind:
            raise InputError(
                f"{path} is {rows.dtype}{list(rows.shape[1:])} in episode {episode.summary.id}, "
                f"but {array.dtype}{list(array.shape[1:])} in another: select one kind of episode."
            )
        capacity = min(self._pieces.per_round, self._pieces.count) * self._pieces.most_rows
        shape, dtype = (capacity, *rows.shape[1:]), np.promote_types(array.dtype, rows.dtype)
        if dtype.kind in "SU" and dtype.itemsize * math.prod(shape) > POOL_BYTES:
            dtype = np.dtype(object)  # or one long text would make every row as wide
        self.arrays[path] = (
            array.astype(dtype, copy=False) if len(array) else np.zeros(shape, dtype)
        )
        return self.arrays[path]


def _batches(
    pieces: _Pieces, order: Array, size: int, window: int | None, random: np.random.Generator
) -> Iterator[dict[str, Any]]:
    pool, reader = _Pool(pieces), pieces.reader
    parts: list[dict[str, Array]] = []  # a batch has several if it spans rounds
    missing = size
    # Rounds of equal size, since a small last one would be badly mixed.
    num_rounds = math.ceil(len(order) / pieces.per_round)
    for numbers in np.array_split(order, num_rounds) if num_rounds else ():
        starts = random.permutation(pool.fill(numbers))
        while len(starts):
            taken, starts = starts[:missing], starts[missing:]
            rows = taken if window is None else taken[:, None] + np.arange(window)
            parts.append(reader.gather(pool.arrays, rows))
            missing -= len(taken)
            if not missing:
                yield reader.nest(joined(parts))
                parts, missing = [], size
    if parts:
        yield reader.nest(joined(parts))


def _check_arguments(
    names: list[str], batch_size: int, window: int | None, shard: tuple[int, int]
) -> None:
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"columns is {names}, expected names such as ['observations', 'actions'].")
    for label, value in (("batch_size", batch_size), ("window", 1 if window is None else window)):
        if whole_number(value, label) < 1:
            raise InputError(f"{label} is {value}, expected 1 or more.")
    is_pair = isinstance(shard, Sequence) and len(shard) == 2
    if not (is_pair and 0 <= whole_number(shard[0], "shard") < whole_number(shard[1], "shard")):
        raise InputError(f"shard is {shard}, expected (i, n) for part i of n, with 0 <= i < n.")
