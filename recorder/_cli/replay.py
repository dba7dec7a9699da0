"""`recorder replay`."""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._base.errors import FormatError
from recorder._cli.output import counted, progress
from recorder._envs.recipe import CannotReplay
from recorder._replay.replay import EXACT, Compared, Mismatch, Replayer, compared_in
from recorder._storage.run_index import open_index


@dataclass(frozen=True, kw_only=True)
class Command:
    """Play episodes again from their starts and actions. Exits 1 if one differs from the file."""

    run: Positional[Path]
    """A run folder, or one rank's file."""
    id: Positional[str | None] = None
    """An episode, such as 3:12. The default is every kept one."""
    allow_import: bool = False
    """Import the modules that the run names for its env. That runs their code."""
    env: str | None = None
    """module:function. Replay in the env that this function of yours makes."""

    def __call__(self) -> int:
        run = open_index(self.run)
        replayer = Replayer(allow_import=self.allow_import, make_env=self.env)
        episodes = run.episodes() if self.id is None else [run.episode(self.id)]
        total = run.num_kept if self.id is None else 1
        same, differing, impossible = 0, 0, []
        compared = Counter[Compared]()
        unseen = 0  # episodes with neither observations nor their checksums
        for episode in progress(episodes, "Replaying", total):
            try:
                parts = compared_in(episode)
                replayer.check(episode)
            except CannotReplay as error:
                impossible.append(str(error))
            except (Mismatch, FormatError) as error:
                print(error)
                differing += 1
            else:
                same += 1
                compared.update(parts)
                unseen += not parts & EXACT
        if not same + differing:
            raise CannotReplay(impossible[0] if impossible else f"{self.run} has no kept episode.")
        if impossible:
            skipped = counted(len(impossible), "episode")
            print(f"warning: Skipped {skipped}. {impossible[0]}", file=sys.stderr)
        if same:
            print(_what_was_compared(compared, same), file=sys.stderr)
        verdict = f"with no difference found, but {unseen:,} had no observations to compare"
        played = counted(same + differing, "episode")
        print(f"{same:,} of {played} replayed {verdict if unseen else 'exactly'}.")
        return 1 if differing else 0


def _what_was_compared(compared: Counter[Compared], episodes: int) -> str:
    """Such as `Compared: observations, rewards, endings (in 3 episodes).`"""
    parts = [
        what.value if count == episodes else f"{what.value} (in {counted(count, 'episode')})"
        for what in Compared
        if (count := compared[what])
    ]
    return f"Compared: {', '.join(parts) or 'only that the env did not end early'}."
