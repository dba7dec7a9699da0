"""Write a new run from the episodes of an old one."""

import bisect
import shutil
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from recorder._base.errors import InputError
from recorder._base.files import replacing
from recorder._data.packing import Judged
from recorder._data.places import Visits
from recorder._data.summary import EpisodeSummary
from recorder._storage.copy.repack import repack
from recorder._storage.copy.whole import shareable_header
from recorder._storage.file_format import FIRST_WITH_REWRITES, VERSION
from recorder._storage.header import Header, OlderPart
from recorder._storage.rank_file import RankFile
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.summaries.table import SummaryTable
from recorder._storage.writer import RankWriter

Entry = tuple[EpisodeSummary, StoredEpisode | None]
"""A finished episode, with its data if the copy is to keep it."""

_TRAINER_FILES = ("config.toml", "checkpoint.previous.npz", "checkpoint.npz", "tensorboard")
_BATCH_EPISODES, _BATCH_SUMMARIES = 64, 2**16


@contextmanager
def new_run(out: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes the run `out` only if the body succeeds."""
    _check_free(out)
    with replacing(out) as folder:
        folder.mkdir()
        yield folder
        _check_free(out)  # a job may have started there meanwhile


def check_not_current(out: Path) -> None:
    """Refuse to replace the current folder, which would leave the user's shell in a deleted one."""
    if out.exists() and Path.cwd().is_relative_to(out.resolve()):
        raise InputError(f"--out is {out}, which holds the current folder: name a new one.")


def _check_free(out: Path) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise FileExistsError(f"{out} exists already: choose another --out.")
    check_not_current(out)


def copy_trainer_files(source: Path, folder: Path, names: Sequence[str] = _TRAINER_FILES) -> None:
    """Copy what `launch.train` keeps beside the rank files, so that the copy resumes too."""
    for path in (source / name for name in names):
        if path.is_dir():
            unfinished = shutil.ignore_patterns(".partial-*")  # such as this very copy
            shutil.copytree(path, folder / path.name, True, unfinished, shutil.copyfile)
        elif path.is_file():
            shutil.copyfile(path, folder / path.name)


def entries_of(file: RankFile, kept: Container[int]) -> Iterator[Entry]:
    """Every finished episode of a file, in order. Only the `kept` rows have their data."""
    numbers = file.table.columns["number"].tolist()
    for row, (number, summary) in enumerate(zip(numbers, file.table.summaries(), strict=True)):
        yield (
            summary,
            StoredEpisode(file.path, number, summary, file.header) if row in kept else None,
        )


def counts_of(table: SummaryTable | None) -> Visits:
    """How many episodes of one rank reached each tracked value, as far as that is known."""
    counts: dict[str, dict[Any, int]] = {}
    for column, track in table.tracks.items() if table else ():
        of_column = counts[column] = {}
        for value, episodes in zip(track.values, track.episodes.tolist(), strict=True):
            of_column[value] = of_column.get(value, 0) + episodes
    return counts


def write_rank(
    folder: Path,
    header: Header,
    entries: Iterable[Entry],
    counts: Visits,
    drop: Sequence[str] = (),
) -> int:
    """Write one rank's file, checking each episode on the way. Return how many it keeps.

    `counts` has the episodes that reached each tracked value. One that it lacks counts once.
    `drop` names columns to leave out.
    """
    is_older, older = header.version < FIRST_WITH_REWRITES, header.older.summaries
    thinned = header.thinned._replace(given_up=0)  # the copy numbers its episodes anew
    header = replace(shareable_header(header), version=VERSION, thinned=thinned)
    uncounted = {column: dict(values) for column, values in counts.items()}
    old_numbers: list[int] = []
    num_envs = header.num_envs  # a salvaged file may not know it
    with closing(RankWriter(folder, header, resume=False)) as writer:
        for summary, episode in entries:
            num_envs = max(num_envs, summary.env + 1)
            if lost := {
                name: list[str]() for name in summary.stats if name not in writer.header.stats
            }:
                writer.amend_header(stats=writer.header.stats | lost)
            visits = {
                column: {value: _take(uncounted, column, value) for value in values}
                for column, values in summary.firsts.items()
            }
            if episode is None:
                writer.add(Judged([replace(summary, id=None, reason=None)], {}, visits))
            else:
                writer.add(Judged([summary], {0: repack(episode, writer.store, drop)}, visits))
                old_numbers.append(episode.number)
            ends_batch = episode is not None and writer.kept % _BATCH_EPISODES == 0
            if ends_batch or writer.total % _BATCH_SUMMARIES == 0:
                writer.commit()
                writer.sync_if_due()
        lumps = [
            {**lump, "first_episode": bisect.bisect_left(old_numbers, lump["first_episode"])}
            for lump in header.lumps
        ]
        older_part = OlderPart(writer.total if is_older else older)
        writer.amend_header(lumps=lumps, num_envs=num_envs, older=older_part)
    return len(old_numbers)


def _take(counts: dict[str, dict[Any, int]], column: str, value: Any) -> int:
    """A value's count for its first visitor, and 0 for an episode that had seemed to be that."""
    of_column = counts.setdefault(column, {})
    count, of_column[value] = of_column.get(value, 1), 0
    return count
