"""One rank's file as of one commit: its header and its summaries."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py

from recorder._base.files import fingerprint
from recorder._data.packing import Judged
from recorder._data.places import add_visits
from recorder._data.summary import EpisodeSummary
from recorder._storage.backlog import Backlog, extended
from recorder._storage.file_format import journal_path, log_path
from recorder._storage.header import Header
from recorder._storage.journal.pending import Leftover
from recorder._storage.journal.sessions import ReadSession, read_file, read_journal
from recorder._storage.summaries.log import read_records
from recorder._storage.summaries.table import SummaryTable


@dataclass(frozen=True)
class RankFile:
    """What one rank's file held when it was read, short of the episodes' columns."""

    path: Path
    header: Header
    table: SummaryTable
    leftover: Leftover = Leftover.NOTHING
    """What its journal holds beyond the commits that count."""

    @classmethod
    def read(cls, path: Path) -> "RankFile":
        """Read the file as of its last commit, with the summaries that wait in its log."""

        def read(session: ReadSession) -> RankFile:
            return cls.of(session.file, path, session.leftover)

        log = read_journal(log_path(path.resolve()))  # first, since a commit may then empty it
        return read_file(path, read, fresh=True).with_log(log)

    @classmethod
    def of(cls, file: h5py.File, path: Path, leftover: Leftover = Leftover.NOTHING) -> "RankFile":
        """Read a file that is open already."""
        header = Header.read(file, path)
        return cls(path.absolute(), header, SummaryTable.read(file, header), leftover)

    def with_log(self, log: bytes) -> "RankFile":
        """This file with the summaries and the steps that its log adds."""
        table = self.table
        header, judged = read_log(log, self.header, len(table))
        if judged.summaries:
            backlog = Backlog(len(table), 0, table.tracks, list(header.stats))
            backlog.add(judged)
            backlog.close_batch()
            table = extended(table, next(backlog.batches(len(table))), header)
        return replace(self, header=header, table=table)


def read_log(log: bytes, header: Header, rows: int) -> tuple[Header, Judged]:
    """The episodes of a log that follow a file's `rows`, and its header as they would leave it."""
    summaries: list[EpisodeSummary] = []
    visits: dict[str, dict[Any, int]] = {}
    steps = header.steps
    for record in read_records(log, header):
        steps = max(steps, record.steps)
        if record.first_row == header.thinned.summaries + rows + len(summaries):
            call = record.episodes(header.rank)
            summaries += call.summaries
            add_visits(visits, call.visits)
    if summaries or steps > header.steps:
        # Power loss may have taken the commit that named an outcome, and left the log.
        unnamed = dict.fromkeys(name for summary in summaries for name in summary.stats)
        num_envs = max([header.num_envs, *(summary.env + 1 for summary in summaries)])
        stats = header.stats | {name: list[str]() for name in unnamed if name not in header.stats}
        header = replace(header, steps=steps, num_envs=num_envs, stats=stats)
    return header, Judged(summaries, {}, visits)


def read_header(path: Path, wait_seconds: float | None = None) -> Header:
    """The header of a rank file, without its summaries."""
    return read_file(
        path, lambda session: Header.read(session.file, path), fresh=True, wait_seconds=wait_seconds
    )


def change_stamp(path: Path) -> tuple[tuple[int, int, int], ...]:
    """A value that changes when a rank file, its journal or its log does."""
    stamps, path = [], path.resolve()
    for each in (path, journal_path(path), log_path(path)):
        with suppress(OSError):
            stamps.append(fingerprint(each.stat()))
    return tuple(stamps)
