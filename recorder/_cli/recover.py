"""`recorder recover`."""

import sys
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._base.errors import FormatError
from recorder._storage.file_format import rank_files
from recorder._storage.rank_file import RankFile
from recorder._storage.run_index import with_evaluation
from recorder._storage.writer import recover


@dataclass(frozen=True, kw_only=True)
class Command:
    """Apply the journals that a crash left, so that plain h5py reads every episode."""

    run: Positional[Path]
    """A run folder, or one rank's file."""

    def __call__(self) -> int:
        status = 0
        for path in (file for run in with_evaluation(self.run) for file in rank_files(run)):
            try:
                state = "recovered" if recover(path) else "closed cleanly"
                print(f"{path}: {state}, {len(RankFile.read(path).table.kept):,} kept.")
            except (FormatError, OSError) as error:
                print(f"error: {error}", file=sys.stderr)
                status = 2
        return status
