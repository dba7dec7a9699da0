"""`recorder replay`."""

import sys
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._base.errors import FormatError
from recorder._cli.output import counted, progress
from recorder._envs.rebuild import CannotReplay
from recorder._playback.replay import Mismatch, Replayer
from recorder._storage.run_index import open_index


@dataclass(frozen=True, kw_only=True)
class Command:
    """Play episodes again from their seeds and actions. Exits 1 if one differs from the file."""

    run: Positional[Path]
    """A run folder, or one rank's file."""
    id: Positional[str | None] = None
    """An episode, such as 3:12. The default is every kept one."""
    allow_import: bool = False
    """Import the modules that the run names for its env. That runs their code."""

    def __call__(self) -> int:
        run, replayer = open_index(self.run), Replayer(allow_import=self.allow_import)
        episodes = run.episodes() if self.id is None else [run.episode(self.id)]
        total = run.num_kept if self.id is None else 1
        exact, differing, impossible = 0, 0, []
        for episode in progress(episodes, "Replaying", total):
            try:
                replayer.check(episode)
                exact += 1
            except CannotReplay as error:
                impossible.append(str(error))
            except (Mismatch, FormatError) as error:
                print(error)
                differing += 1
        if not exact + differing:
            raise CannotReplay(impossible[0] if impossible else f"{self.run} has no kept episode.")
        if impossible:
            skipped = counted(len(impossible), "episode")
            print(f"warning: Skipped {skipped}. {impossible[0]}", file=sys.stderr)
        print(f"{exact:,} of {counted(exact + differing, 'episode')} replayed exactly.")
        return 1 if differing else 0
