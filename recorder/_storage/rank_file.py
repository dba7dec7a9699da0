"""One rank's file as of one commit: its header and its summaries."""

from dataclasses import dataclass
from pathlib import Path

import h5py

from recorder._storage.file_format import SUMMARIES, SUMMARY_DATASETS
from recorder._storage.header import Header
from recorder._storage.journal.sessions import read_file
from recorder._storage.summaries import SummaryTable


@dataclass(frozen=True)
class RankFile:
    """What one rank's file held when it was read, short of the episodes' columns."""

    path: Path
    header: Header
    table: SummaryTable
    lengths: dict[str, int]
    checksums: list[int]
    """Those stored for `SUMMARY_DATASETS`."""

    @classmethod
    def read(cls, path: Path) -> "RankFile":
        """Read the file as of its last commit."""
        return read_file(path, lambda session: cls.of(session.file, path), fresh=True)

    @classmethod
    def of(cls, file: h5py.File, path: Path) -> "RankFile":
        """Read a file that is open already."""
        header = Header.read(file, path)
        table = SummaryTable.read(file, header.rank)
        lengths = {name: len(file[name]) for name in SUMMARY_DATASETS}
        checksums = file[SUMMARIES].attrs["adler32"].reshape(len(lengths)).tolist()
        return cls(path.absolute(), header, table, lengths, checksums)
