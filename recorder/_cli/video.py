"""`recorder video`."""

import sys
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._base.errors import FormatError, InputError
from recorder._cli.output import counted, progress
from recorder._replay.replay import Replayer
from recorder._storage.run_index import RunIndex, open_index
from recorder._storage.selection import Selection
from recorder._video.clips import SUFFIXES, VideoOptions


@dataclass(frozen=True, kw_only=True)
class Command:
    """Write an episode as an H.264 video, or all that pass the filters into a folder."""

    run: Positional[Path]
    """A run folder, or one rank's file."""
    id: Positional[str | None] = None
    """An episode, such as 3:12."""
    out: Path
    """With an id, an .mp4 file (or .cast for text); without one, a folder."""
    allow_import: bool = False
    """Import the modules that the run names for its env. That runs their code."""
    video: VideoOptions
    filters: Selection

    def __call__(self) -> int:
        run = open_index(self.run, skip_damaged=True)
        replayer = Replayer(allow_import=self.allow_import)
        if (self.id is None) == (self.out.suffix.lower() in SUFFIXES):
            raise InputError(
                f"--out is {self.out}, expected an .mp4 or .cast file with an episode id, "
                "and a folder without one."
            )
        if self.id is None:
            return self._write_many(run, replayer)
        if self.filters != Selection():
            raise InputError("Both an episode id and filters are given: choose one.")
        clip = self.video.write(run.episode(self.id), self.out, replayer)
        if clip.note:
            print(f"warning: Showing the agent's view. {clip.note}", file=sys.stderr)
        print(f"Wrote {clip.path}: {counted(clip.frames, 'frame')} of the {clip.view} view.")
        return 0

    def _write_many(self, run: RunIndex, replayer: Replayer) -> int:
        rows = self.filters.rows(run.table)
        if not len(rows):
            raise InputError(f"No kept episode of {self.run} passes the filters.")
        failed, notes = 0, []
        for episode in progress(run.episodes(rows), "Encoding", len(rows)):
            name = f"episode_{episode.summary.rank}_{episode.number}.mp4"
            try:
                notes.append(self.video.write(episode, self.out / name, replayer).note)
            except (InputError, FormatError) as error:
                print(f"error: {error}", file=sys.stderr)
                failed += 1
        if fallbacks := list(filter(None, notes)):
            which = counted(len(fallbacks), "episode")
            print(f"warning: Showing the agent's view of {which}. {fallbacks[0]}", file=sys.stderr)
        print(f"Wrote {counted(len(rows) - failed, 'video')} to {self.out}.")
        return 2 if failed else 0
