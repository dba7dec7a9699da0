"""`follow`: the kept episodes of a live run, as they come."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from recorder._base.errors import EpisodeGone, FormatError, InputError, WarnOnce
from recorder._reading.episode import Episode
from recorder._storage.file_format import files_in
from recorder._storage.rank_file import RankFile, change_stamp
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode

_POLL_SECONDS = 0.25
_REST = 5
"""After reading, rest this many times as long, so that a huge run does not take a whole core."""


def follow(directory: str | os.PathLike[str], *, timeout: float | None = None) -> Iterator[Episode]:
    """Yield each kept episode of a run once: those so far by job step, and then as they come.

    It waits for a folder that is not there yet, and for ranks that start later or resume.
    It leaves out an episode that the run has given up before its turn, to stay within `max_size`.
    It ends once the run's files have not changed for `timeout` seconds; with None, never.

    >>> from recorder import Recorder
    >>> with Recorder("runs/walk", num_envs=1) as recorder:
    ...     recorder.record_step({"rewards": [1.0]}, ends=[True])
    >>> [episode.summary.id for episode in follow("runs/walk", timeout=0)]
    ['0:0']
    """
    if timeout is not None and not timeout >= 0:
        raise InputError(f"timeout is {timeout}, expected seconds, or None to wait for ever.")
    return _follow(
        Path(directory).expanduser().absolute(), math.inf if timeout is None else timeout
    )


def _follow(path: Path, timeout: float) -> Iterator[Episode]:
    stamps: dict[Path, object] = {}
    files: dict[Path, RankFile] = {}
    given = Counter[tuple[int, float]]()
    warn, changed_at = WarnOnce(), time.monotonic()
    while True:
        started, earlier, rest = time.monotonic(), stamps, 0.0
        paths = [path] if path.is_file() else files_in(path).values()
        stamps = {each: change_stamp(each) for each in paths}
        if stamps != earlier:
            changed_at = started
            files = {p: file for p, file in files.items() if stamps.get(p) == earlier[p]}
            for each in stamps.keys() - files.keys():
                try:
                    files[each] = RankFile.read(each)
                except (FormatError, OSError) as error:
                    warn(str(each), f"Skipped until the run changes: {error}")
            if files:
                run = RunIndex(path, list(files.values()))
                rest = _REST * (time.monotonic() - started)
                yield from _new_episodes(run, given)
        left = changed_at + timeout - started
        if left <= 0:
            return
        time.sleep(min(max(_POLL_SECONDS, rest), left))


def _new_episodes(run: RunIndex, given: Counter[tuple[int, float]]) -> Iterator[Episode]:
    """The kept episodes from the numbers in `given` on, which this brings up to date.

    A file is known by its rank and start time, so that a new run in the same folder counts anew.
    """
    table, parts, offset = run.table, [], 0
    for rank, file in run.files.items():
        key = rank, file.header.start_time
        numbers = file.table.kept_numbers
        parts.append(offset + file.table.kept[numbers >= given[key]])
        given[key] = max(given[key], int(numbers.max(initial=-1)) + 1)
        offset += len(file.table)
    rows = np.concatenate(parts)
    episodes = run.episodes(rows[np.argsort(table.job_steps[rows], kind="stable")])
    return (Episode(episode) for episode in episodes if not _is_gone(episode))


def _is_gone(episode: StoredEpisode) -> bool:
    """Any other error is left to the caller's own read."""
    with suppress(FormatError, OSError):
        try:
            episode.with_group(episode.contents_of)
        except EpisodeGone:
            return True
    return False
