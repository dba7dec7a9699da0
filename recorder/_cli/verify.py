"""`recorder verify`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._base.errors import FormatError
from recorder._cli.output import counted, progress
from recorder._storage.journal.pending import Leftover
from recorder._storage.run_index import RunIndex, read_files


@dataclass(frozen=True, kw_only=True)
class Command:
    """Check the checksum and length of every column. Exits 1 if anything is bad or missing."""

    run: Positional[Path]
    """A run folder, or one rank's file."""

    def __call__(self) -> int:
        files, errors = read_files(self.run)
        problems = [str(error) for error in errors]
        problems += [
            f.leftover.message(f.path) for f in files if f.leftover is not Leftover.NOTHING
        ]
        episodes = 0
        if files:
            run = RunIndex(self.run, files)
            episodes = run.num_kept
            problems += [f"{self.run} is missing rank {rank}." for rank in run.missing_ranks()]
            for episode in progress(run.episodes(), "Verifying", episodes):
                try:
                    episode.verify()
                except (FormatError, OSError) as error:
                    problems.append(str(error))
        for problem in problems:
            print(problem)
        checked = f"{counted(episodes, 'episode')} in {counted(len(files), 'file')}"
        print(
            f"Checked {checked}: {counted(len(problems), 'problem') if problems else 'all good'}."
        )
        return 1 if problems else 0
