"""What a recorder must know of a file to carry on, without reading all its summaries."""

import itertools
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from recorder._data.packing import Judged
from recorder._data.summary import EpisodeSummary
from recorder._storage.file_format import log_path
from recorder._storage.hdf5 import optional_attribute, replace_attribute
from recorder._storage.header import Header
from recorder._storage.journal.sessions import close_session, read_file, read_journal
from recorder._storage.rank_file import read_log
from recorder._storage.summaries.datasets import read_last_summaries
from recorder._storage.summaries.table import SummaryTable
from recorder._storage.summaries.tracks import Track, read_tracks

BOOKMARK = "bookmark"


class Bookmark(NamedTuple):
    """What the first so many summaries of a file add up to."""

    rows: int
    next_number: int
    """That of the next kept episode."""
    env_steps: list[int]
    """The rows that each env has in finished episodes."""
    job_step: int
    tallies: dict[str, Any]
    """By the name of each of our keep rules, what it has counted."""

    @classmethod
    def read(cls, file: h5py.File) -> "Bookmark":
        """The stored bookmark, or one that covers no summary."""
        text = optional_attribute(file.id, BOOKMARK)
        return cls(**json.loads(text)) if text else cls(0, 0, [], 0, {})

    def write(self, file: h5py.File) -> None:
        """Store it in the place of the last."""
        replace_attribute(file.id, BOOKMARK, json.dumps(self._asdict(), separators=(",", ":")))

    def after(self, table: SummaryTable, rows: int) -> "Bookmark":
        """This bookmark, with the same tallies, for `rows` summaries that end in `table`."""
        size = int(table.columns["env"].max(initial=-1)) + 1
        steps = itertools.zip_longest(self.env_steps, table.steps_of(size), fillvalue=0)
        return self._replace(
            rows=rows,
            next_number=max(self.next_number, int(table.kept_numbers.max(initial=-1)) + 1),
            env_steps=list(map(max, steps)),
            job_step=max(self.job_step, int(table.job_steps.max(initial=0))),
        )


@dataclass(frozen=True)
class Earlier:
    """A rank's file as its next writer, or another process of its run, needs it."""

    path: Path
    header: Header
    bookmark: Bookmark
    """It covers all summaries of the file, but its tallies leave out those of `tail`."""
    tracks: dict[str, Track]
    tail: SummaryTable
    logged: Judged
    """The episodes that wait in the file's log. The bookmark and the tracks leave them out."""

    @classmethod
    def of(cls, file: h5py.File, path: Path, rules: Collection[str] | None) -> "Earlier":
        """Read an open file. The tail has all summaries unless each of `rules` has a tally."""
        header, stored = Header.read(file, path), Bookmark.read(file)
        if stored.rows and rules is not None and stored.tallies.keys() >= set(rules):
            columns, entries, reasons, stats = read_last_summaries(file, stored.rows, header.stats)
            tail = replace(SummaryTable.of(header, columns, entries, reasons), stats=stats)
            rows = stored.rows + len(tail)
            tracks = read_tracks(file, rows)
        else:
            tail, stored = SummaryTable.read(file, header), stored._replace(tallies={})
            rows, tracks = len(tail), tail.tracks
        return cls(path, header, stored.after(tail, rows), tracks, tail, Judged([], {}, {}))

    @classmethod
    def read(cls, path: Path, rules: Collection[str], wait_seconds: float) -> "Earlier":
        """Read another writer's file, with its log."""
        log = read_journal(log_path(path.resolve()))
        found = read_file(
            path, lambda s: cls.of(s.file, path, rules), fresh=True, wait_seconds=wait_seconds
        )
        close_session(path)
        return found.with_log(log)

    def with_log(self, log: bytes) -> "Earlier":
        """This file with the episodes, the steps and the outcomes that its log adds."""
        header, logged = read_log(log, self.header, self.bookmark.rows)
        return replace(self, header=header, logged=logged)

    @property
    def episodes(self) -> int:
        """How many have finished."""
        return self.bookmark.rows + self.header.thinned.summaries + len(self.logged.summaries)

    @property
    def job_step(self) -> int:
        """The latest step at which an episode has ended."""
        return max([self.bookmark.job_step, *(s.job_step or 0 for s in self.logged.summaries)])

    @property
    def num_untallied(self) -> int:
        """How many summaries the tallies leave out."""
        return len(self.tail) + len(self.logged.summaries)

    def env_steps(self) -> list[int]:
        """The rows that each env has in finished episodes."""
        steps = list(self.bookmark.env_steps)
        for summary in self.logged.summaries:
            steps += [0] * (summary.env + 1 - len(steps))
            steps[summary.env] = summary.start_step + summary.length
        return steps

    def untallied(self) -> Iterator[EpisodeSummary]:
        """The summaries that the tallies leave out, as the keep rules saw them."""
        return itertools.chain(self.tail.as_judged(), self.logged.summaries)

    def tracked_values(self) -> dict[str, list[Any]]:
        """By tracked column, each value that an episode has reached, once."""
        values = {path: dict.fromkeys(track.values) for path, track in self.tracks.items()}
        for summary in self.logged.summaries:
            for path, firsts in summary.firsts.items():
                values.setdefault(path, {}).update(dict.fromkeys(firsts))
        return {path: list(each) for path, each in values.items()}
