"""Decide what goes into each file of a copy: all of a run, a selection, or several runs."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._data.places import Visits, as_places, as_python
from recorder._storage.copy.write import Entry, counts_of, entries_of
from recorder._storage.header import Gap, Header, OlderPart, Thinned
from recorder._storage.rank_file import RankFile
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode

_SELECTION = "episodes are left out", "this copy is a selection, so its means are not the run's."


class Part(NamedTuple):
    """One file of a copy, as `write_rank` takes it."""

    header: Header
    entries: Iterable[Entry]
    counts: Visits
    size: int
    """How many entries there are."""


def parts_of(runs: Sequence[RunIndex], chosen: Array | None) -> list[Part]:
    """The files of a copy. `chosen` has rows of the runs' joined tables, or is None for all.

    A selection or a merge is a run of its own, with a new id and with ranks counted from 0.
    """
    parts, offset, selects = [], 0, chosen is not None
    for run in runs:
        for file in run.files.values():
            if selects or len(runs) > 1:
                file = replace(file, table=run.table_of(file))
            rows = file.table.kept
            if chosen is not None:
                rows = rows[np.isin(rows + offset, chosen)]
            offset += len(file.table)
            entries = entries_of(file, set(rows.tolist()))
            part = Part(file.header, entries, counts_of(file.table), len(file.table))
            if not selects or (part := _selected(file, rows)).size:
                parts.append((part, file.header.job_envs or run.implied_envs or run.job_envs))
    if not selects and len(runs) == 1:
        return [part for part, _ in parts]
    run_id = uuid.uuid4().hex
    last_step = max(int(run.table.job_steps.max(initial=0)) for run in runs)
    left_out = selects * (sum(run.num_episodes for run in runs) - sum(p.size for p, _ in parts))
    gaps = [Gap(*_SELECTION, left_out, 0, last_step)] if left_out else []
    return [
        part._replace(
            header=replace(
                part.header,
                rank=rank,
                num_ranks=len(parts),
                job_envs=job_envs,
                steps=0,  # or a later `wrap` would add up the clocks of the sources
                gaps=part.header.gaps + ([] if rank else gaps),
                metadata=part.header.metadata | {"run_id": run_id},
            )
        )
        for rank, (part, job_envs) in enumerate(parts)
    ]


def _selected(file: RankFile, rows: Array) -> Part:
    """These kept episodes of a file alone. First visits and counts are worked out among them."""

    def episodes() -> Iterator[StoredEpisode]:
        numbers = file.table.columns["number"][rows].tolist()
        for number, summary in zip(numbers, file.table.summaries(rows), strict=True):
            yield StoredEpisode(file.path, number, summary, file.header)

    counts = defaultdict[str, Counter[Any]](Counter)
    firsts: list[dict[str, dict[Any, int]]] = []
    for episode in episodes():
        firsts.append({})
        for column in file.table.tracks:
            reached = _reached(episode, column)
            if new := {value: at for value, at in reached.items() if value not in counts[column]}:
                firsts[-1][column] = new
            counts[column].update(reached.keys())
    entries = (
        (replace(episode.summary, firsts=own), episode)
        for episode, own in zip(episodes(), firsts, strict=True)
    )
    older = OlderPart(int((rows < file.header.older.summaries).sum()))
    return Part(replace(file.header, thinned=Thinned(), older=older), entries, counts, len(rows))


def _reached(episode: StoredEpisode, column: str) -> dict[Any, int]:
    """Each value of a tracked column, with the step of the env at which the episode first had it.

    If the column is not stored, only the values that the episode discovered are known.
    """
    if column not in episode:
        return dict(episode.summary.firsts.get(column, {}))
    given = episode.given(column)  # a fraction stays uncounted, as it did when it was recorded
    values, known = as_places(column, episode.read(column), given, lambda *fault: "")
    rows = np.flatnonzero(known)[::-1]  # backwards, so that the first visit is the one that stays
    steps = dict(
        zip(as_python(values[rows]), (episode.summary.start_step + rows).tolist(), strict=True)
    )
    return dict(sorted(steps.items(), key=lambda visit: visit[1]))
