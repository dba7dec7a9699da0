"""Choose what stays of a run that must fit into less room."""

import heapq
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from h5py import h5d, h5o

from recorder._base.arrays import Array
from recorder._base.errors import FormatError, NotFound
from recorder._data.footage import SCENES
from recorder._data.summary import CRASHED, FILMED, FIRST, LAST_MOMENTS, NON_FINITE
from recorder._storage.journal.sessions import ReadSession, read_file
from recorder._storage.rank_file import RankFile
from recorder._storage.rewrite import Cut
from recorder._storage.run_index import RunIndex
from recorder._storage.summaries.datasets import ROW

LATEST = 10
_OF_THE_VITAL = 0.8
"""The share of the room that the best, the firsts, the broken and the latest may take."""
_EVALUATION_PRICE = 3
"""The ordinary episodes of an evaluation get a third of the room that the training's get."""
_MOST_MISFITS, _LEVELS = 20, 24
_FILE_BYTES, _STAT_BYTES, _DATASET_BYTES = 45_000, 3000, 450
"""About what HDF5 needs beside the data: for a file, for each stat, and for each dataset."""


class Ranking(NamedTuple):
    """Which episodes are the best, as for `Best`."""

    by: str = "score"
    sign: int = 1
    size: int = 10


def summary_bytes(files: Iterable[RankFile], weight: int = 1) -> int:
    """About what the summaries take, if so many dropped episodes share one."""
    total = 0.0
    for file in files:
        table, spared = file.table, file.header.older.summaries
        row = ROW.itemsize + 8 * len(table.stats) + 8 * (weight > 1)
        row_bytes = row + table.entries.nbytes / max(len(table), 1)
        total += row_bytes * np.minimum(table.weights[spared:], weight).sum() / weight
    return int(total)


def fixed_bytes(files: Iterable[RankFile]) -> int:
    """About what the files take whatever a rewrite leaves out."""
    return sum(
        _FILE_BYTES
        + _STAT_BYTES * len(file.table.stats)
        + sum(len(track.text) + 24 * len(track.rows) for track in file.table.tracks.values())
        + read_file(file.path, _root_bytes)
        for file in files
    )


def _root_bytes(session: ReadSession) -> int:
    """Those of a file's attributes and of its scenes."""
    file = session.file
    scenes = sum(scene.id.get_storage_size() for scene in file.get(SCENES, {}).values())
    return int(scenes + sum(file.attrs.get_id(name).get_storage_size() for name in file.attrs))


def weight_for(files: Sequence[RankFile], room: float) -> int:
    """How many dropped episodes must share a summary for those to fit: a power of two."""
    weight = 2
    while summary_bytes(files, weight) > max(room, ROW.itemsize * 100):
        weight *= 2
    return weight


def choose(
    runs: Sequence[RunIndex], room: float, weight: int, rankings: Sequence[Ranking] = ()
) -> list[dict[int, Cut]]:
    """For a run and its evaluation, by rank, the cuts that leave `room` bytes of episodes.

    The best, the firsts, the broken, the latest and the filmed take turns, so that none crowds
    out another. The other episodes are spread evenly over the job's steps.
    """
    shelf = _Shelf(runs)
    vital = [(at, rows, 1) for at, run in enumerate(runs) for rows in _vital(run, rankings)]
    others = [
        (at, _spread(run, run.table.kept), _EVALUATION_PRICE if run.is_evaluation else 1)
        for at, run in enumerate(runs)
    ]
    shelf.fill(vital, room, share=_OF_THE_VITAL)
    is_vital = [
        np.concatenate([rows for at, rows, _ in vital if at == n]) for n in range(len(runs))
    ]
    shelf.fill([(at, rows[~np.isin(rows, is_vital[at])], cost) for at, rows, cost in others], room)
    shelf.fill(vital, room)
    return [_cuts(run, shelf.chosen[at], weight) for at, run in enumerate(runs)]


class _Shelf:
    """The episodes that have been chosen so far, and their bytes."""

    def __init__(self, runs: Sequence[RunIndex]) -> None:
        self._runs, self._used = runs, 0
        self.chosen = [set(_spared_rows(run).tolist()) for run in runs]

    def fill(self, wishes: list[tuple[int, Array, int]], room: float, share: float = 1) -> None:
        """Take the rows of each run in their order, always from the list that has had least.

        The lists may fill a `share` of the room, but the first row of each may have any of it.
        """
        queues = [deque(rows.tolist()) for _, rows, _ in wishes]
        turns = [(0, index, 0) for index in range(len(wishes))]
        while turns:
            spent, index, misfits = heapq.heappop(turns)
            at, _, price = wishes[index]
            if queues[index] and misfits < _MOST_MISFITS:
                row = queues[index].popleft()
                size = 0 if row in self.chosen[at] else _stored_bytes(self._runs[at], row)
                if size is not None and self._used + size <= room * (share if spent else 1):
                    self.chosen[at].add(row)
                    self._used, spent = self._used + size, spent + price * size
                else:
                    misfits += 1
                heapq.heappush(turns, (spent, index, misfits))


def _vital(run: RunIndex, rankings: Sequence[Ranking]) -> list[Array]:
    """The kept rows of each kind that comes before the others, each in the order of its worth."""
    table = run.table
    by_time = table.kept[np.lexsort((table.kept, table.job_steps[table.kept]))]
    whole = by_time[table.whole[by_time]]
    best = []
    for by, sign, size in dict.fromkeys([Ranking(), *rankings]):
        values = table.columns[by] if by in ("score", "length") else table.stats.get(by)
        if values is not None:
            ranked = whole[~np.isnan(values[whole])]
            best.append(ranked[np.argsort(-sign * values[ranked], kind="stable")][:size])
    visitors = [run.first_visits(column).rows for column in run.visited_columns()]
    outcomes = table.kept_for(FIRST)
    firsts = np.setdiff1d(np.intersect1d(np.concatenate([*visitors, outcomes]), by_time), outcomes)
    broken = by_time[np.isin(by_time, table.kept_for(NON_FINITE, CRASHED, LAST_MOMENTS))]
    first_nan = by_time[np.isin(by_time, table.kept_for(NON_FINITE))][:1]
    return [
        *best,
        np.concatenate([outcomes, _spread(run, firsts)]),
        np.concatenate([broken[-1:], first_nan, broken[::-1]]),
        whole[::-1][:LATEST],
        _spread(run, table.kept_for(FILMED)),
    ]


def _spread(run: RunIndex, rows: Array) -> Array:
    """These rows in such an order that any first few of them cover the job's steps evenly.

    Each row draws a lot. The winner of the whole run comes first, then those of its halves,
    those of its quarters and so on.
    """
    rows = np.random.default_rng(0).permutation(rows)
    steps = run.table.job_steps
    places, levels = steps[rows] / (steps.max(initial=0) + 1), np.full(len(rows), _LEVELS)
    for level in reversed(range(_LEVELS)):
        levels[np.unique((places * 2**level).astype(np.int64), return_index=True)[1]] = level
    return rows[np.argsort(levels, kind="stable")]


def _spared_rows(run: RunIndex) -> Array:
    """The kept rows that an older format has stored."""
    rows, offset = [], 0
    for file in run.files.values():
        rows.append(offset + file.table.kept[file.table.kept < file.header.older.summaries])
        offset += len(file.table)
    return np.concatenate(rows)


def _cuts(run: RunIndex, chosen: set[int], weight: int) -> dict[int, Cut]:
    columns, rows = run.table.columns, run.table.kept[~np.isin(run.table.kept, list(chosen))]
    ranks, numbers = columns["rank"][rows], columns["number"][rows]
    return {rank: Cut(numbers[ranks == rank].tolist(), weight) for rank in run.files}


def _stored_bytes(run: RunIndex, row: int) -> int | None:
    """About what a kept episode takes in its file. None if it is damaged or gone."""
    (episode,) = run.episodes(np.array([row]))

    def measure(group: Any) -> int:
        info = h5o.get_info(group)
        datasets = [h5d.open(group, path.encode()) for path in episode.contents_of(group).checksums]
        own = info.hdr.space.total + info.meta_size.attr.heap_size + info.meta_size.obj.heap_size
        return int(own + sum(_DATASET_BYTES + each.get_storage_size() for each in datasets))

    try:
        return episode.with_group(measure) + ROW.itemsize + len(episode.summary.reason or "")
    except (FormatError, NotFound):
        return None
