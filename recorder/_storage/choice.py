"""Choose what stays of a run that must fit into less room."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from h5py import h5d, h5g, h5o

from recorder._base.arrays import Array
from recorder._base.errors import FormatError
from recorder._data.names import ANY, OUTCOME
from recorder._data.summary import CRASHED, FILMED, FIRST, LAST_MOMENTS, NON_FINITE
from recorder._storage.episode_group import read_contents, scene_path
from recorder._storage.file_format import group_name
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
_MOST_MISFITS = 20
_FILE_BYTES, _STAT_BYTES, _DATASET_BYTES = 45_000, 3000, 450
"""About what HDF5 needs beside the data: for a file, for each stat, and for each dataset."""


class Ranking(NamedTuple):
    """Which episodes are the best, as for `Best`."""

    by: str = "score"
    sign: int = 1
    size: int = 10


class Resting(NamedTuple):
    """The files whose writers are alive but idle, and so do not shrink for now."""

    paths: Collection[Path] = ()
    room: float = math.inf
    """The bytes that the episodes of all other files may take meanwhile."""


class _Size(NamedTuple):
    """About what a kept episode takes in its file."""

    path: Path
    own: int
    scene: str | None
    scene_bytes: int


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
    """Those of a file's attributes."""
    attributes = session.file.attrs
    return int(sum(attributes.get_id(name).get_storage_size() for name in attributes))


def weight_for(files: Sequence[RankFile], room: float) -> int:
    """How many dropped episodes must share a summary for those to fit: a power of two."""
    weight = 2
    while summary_bytes(files, weight) > max(room, ROW.itemsize * 100):
        weight *= 2
    return weight


def choose(
    runs: Sequence[RunIndex],
    room: float,
    weight: int,
    rankings: Sequence[Ranking] = (),
    resting: Resting | None = None,
) -> list[dict[int, Cut]]:
    """For a run and its evaluation, by rank, the cuts that leave `room` bytes of episodes.

    The best, the firsts, the broken, the latest and the filmed take turns, so that none crowds
    out another. The other episodes are spread evenly over the job's steps.
    """
    shelf = _Shelf(runs, resting or Resting())
    vital = [(at, rows, 1) for at, run in enumerate(runs) for rows in _vital(run, rankings)]
    others = []
    for at, run in enumerate(runs):
        taken = np.concatenate([rows for whose, rows, _ in vital if whose == at])
        price = _EVALUATION_PRICE if run.is_evaluation else 1
        others.append((at, _spread(run, np.setdiff1d(run.table.kept, taken)), price))
    shelf.fill(vital, room, share=_OF_THE_VITAL)
    shelf.fill(others, room)
    shelf.fill(vital, room)
    return [_cuts(run, shelf.chosen[at], weight) for at, run in enumerate(runs)]


class _Shelf:
    """The episodes that have been chosen so far, and their bytes."""

    def __init__(self, runs: Sequence[RunIndex], resting: Resting) -> None:
        self._runs, self._resting = runs, resting
        self._used = self._used_by_busy = 0
        self._scenes: set[tuple[Path, str | None]] = set()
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
                size = None if row in self.chosen[at] else _size_of(self._runs[at], row)
                if size and self._take(size, room * (share if spent else 1)):
                    self.chosen[at].add(row)
                    spent += price * size.own
                elif size:
                    misfits += 1
                heapq.heappush(turns, (spent, index, misfits))

    def _take(self, size: _Size, room: float) -> bool:
        """Count an episode if it fits. The first to need a scene brings that along."""
        scene = size.path, size.scene
        more = size.own + size.scene_bytes * (scene not in self._scenes)
        by_busy = self._used_by_busy + more * (size.path not in self._resting.paths)
        if self._used + more > room or by_busy > self._resting.room:
            return False
        self._used, self._used_by_busy = self._used + more, by_busy
        self._scenes.add(scene)
        return True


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
    outcomes = _first_outcomes(run, by_time[np.isin(by_time, table.kept_for(FIRST))])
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


def _first_outcomes(run: RunIndex, rows: Array) -> Array:
    """Of these rows, which are in the order of time, the first to have each outcome.

    Each process has kept firsts of its own. The row that was first in the most flags leads.
    """
    table, flags = run.table, Counter[int]()
    for name, values in table.stats.items():
        if name.startswith((OUTCOME, ANY)):
            counts = table.whole[rows] | name.startswith(ANY)
            for at in np.flatnonzero((values[rows] > 0) & counts)[:1].tolist():
                flags[at] += int(values[rows[at]] == 1)
    return rows[sorted(flags, key=lambda at: (flags[at], at), reverse=True)]


def _spread(run: RunIndex, rows: Array) -> Array:
    """These rows in such an order that any first few of them cover the job's steps evenly.

    Last comes the row whose neighbours lie closest together, before it that of the rest, and so on.
    """
    steps, rows = run.table.job_steps, np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(steps[rows], kind="stable")]
    places, count = [0, *steps[rows].tolist(), int(steps.max(initial=0))], len(rows)
    before, after = list(range(-1, count + 1)), list(range(1, count + 3))

    def gap(at: int) -> tuple[int, int]:
        return places[after[at]] - places[before[at]], at

    gaps, order = sorted(map(gap, range(1, count + 1))), []
    while gaps:
        entry = heapq.heappop(gaps)
        if entry == gap(at := entry[1]):
            after[before[at]], before[after[at]] = after[at], before[at]
            order.append(at - 1)
        else:  # it has lost a neighbour meanwhile
            heapq.heappush(gaps, gap(at))
    return rows[np.array(order[::-1], np.int64)]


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


def _size_of(run: RunIndex, row: int) -> _Size | None:
    """That of a kept episode. None if it is damaged or gone."""
    rank, number, reason = (
        int(run.table.columns[name][row]) for name in ("rank", "number", "reason_bytes")
    )
    path = run.files[rank].path

    def measure(session: ReadSession) -> _Size | None:
        if not session.file.id.links.exists(name := group_name(number).encode()):
            return None
        group = h5g.open(session.file.id, name)
        info = h5o.get_info(group)
        datasets = [h5d.open(group, each.encode()) for each in read_contents(group).checksums]
        own = info.hdr.space.total + info.meta_size.attr.heap_size + info.meta_size.obj.heap_size
        own += sum(_DATASET_BYTES + each.get_storage_size() for each in datasets)
        own += ROW.itemsize + reason
        scene = scene_path(group)
        scene_bytes = h5d.open(group, scene.encode()).get_storage_size() if scene else 0
        return _Size(path, int(own), scene, scene_bytes)

    try:
        return read_file(path, measure)
    except FormatError:
        return None
