"""Choose the episodes that a smaller copy of a run keeps."""

from typing import Any

import numpy as np
from h5py import h5d

from recorder._analysis.discoveries import discoveries_of, row_showing
from recorder._analysis.scores import best_row
from recorder._base.arrays import Array
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode

_STRETCHES = 64
_GOLDEN_RATIO = 0.618
_MOST_MISFITS = 20
_GROUP_BYTES, _DATASET_BYTES = 1000, 400
"""About what HDF5 needs beside the chunks."""


def rows_within(run: RunIndex, room: float) -> Array:
    """Kept episodes that take about `room` bytes: first visits, the best, and others over time."""
    found = (row_showing(run, each) for group in discoveries_of(run).values() for each in group)
    firsts = _spread_over_time(
        run, np.array(sorted({row for row in found if row is not None}), int)
    )
    best = [row for row in [best_row(run)] if row is not None and run.episode_in(row)]
    rest = _spread_over_time(run, run.table.kept)
    chosen = _fitting(run, [firsts, best, rest], room)
    if not chosen >= set(firsts):  # thousands of cells must not crowd out the best episode
        chosen = _fitting(run, [best, firsts, rest], room)
    return np.array(sorted(chosen), int)


def _spread_over_time(run: RunIndex, rows: Array) -> list[int]:
    """These rows in such an order that any first few of them cover the job's steps evenly."""
    rows = np.random.default_rng(0).permutation(rows)
    steps = run.table.job_steps
    stretches = (steps[rows] / (steps.max(initial=0) + 1) * _STRETCHES).astype(int)
    order = np.argsort(stretches, kind="stable")
    rows, stretches = rows[order], stretches[order]
    turns = np.arange(len(rows)) - np.searchsorted(stretches, stretches)
    return list(rows[np.lexsort((stretches * _GOLDEN_RATIO % 1, turns))].tolist())


def _fitting(run: RunIndex, wishes: list[list[int]], room: float) -> set[int]:
    """The rows that fit, from one list after another. A few that are too large are passed over."""
    chosen = set[int]()
    for rows in wishes:
        misfits = 0
        for row, episode in zip(rows, run.episodes(np.array(rows, int)), strict=True):
            size = 0 if row in chosen else _stored_bytes(episode)
            if size <= room:
                chosen.add(row)
                room -= size
            elif (misfits := misfits + 1) == _MOST_MISFITS:
                break
    return chosen


def _stored_bytes(episode: StoredEpisode) -> int:
    paths = episode.contents.checksums

    def chunks(group: Any) -> int:
        return sum(h5d.open(group, path.encode()).get_storage_size() for path in paths)

    return episode.with_group(chunks) + _GROUP_BYTES + _DATASET_BYTES * len(paths)
