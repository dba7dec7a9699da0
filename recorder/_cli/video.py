"""`recorder video`."""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._base.errors import FormatError, InputError
from recorder._cli.output import counted, progress
from recorder._replay.replay import Replayer
from recorder._storage.run_index import RunIndex, open_index
from recorder._storage.selection import Selection
from recorder._video.clips import SUFFIXES, Clip, VideoOptions, showing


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
    env: str | None = None
    """module:function. Replay in the env that this function of yours makes."""
    video: VideoOptions
    filters: Selection

    def __call__(self) -> int:
        run = open_index(self.run, skip_damaged=True)
        replayer = Replayer(allow_import=self.allow_import, make_env=self.env)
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
            print(f"warning: {showing(clip.view)}. {clip.note}", file=sys.stderr)
        frames = counted(clip.frames, "frame")
        print(f"Wrote {clip.path}: {frames} of the {clip.view} view, from {clip.source}.")
        return 0

    def _write_many(self, run: RunIndex, replayer: Replayer) -> int:
        rows = self.filters.rows(run.table)
        if not len(rows):
            raise InputError(f"No kept episode of {self.run} passes the filters.")
        clips: list[Clip] = []
        for episode in progress(run.episodes(rows), "Encoding", len(rows)):
            name = f"episode_{episode.summary.rank}_{episode.number}.mp4"
            try:
                clips.append(self.video.write(episode, self.out / name, replayer))
            except (InputError, FormatError) as error:
                print(f"error: {error}", file=sys.stderr)
        for view in dict.fromkeys(clip.view for clip in clips if clip.note):
            notes = [clip.note for clip in clips if clip.note and clip.view == view]
            which = counted(len(notes), "episode")
            print(f"warning: {showing(view)} of {which}. {notes[0]}", file=sys.stderr)
        if clips:
            print(f"Wrote {counted(len(clips), 'video')} to {self.out}.")
        for source, count in Counter(clip.source for clip in clips).items():
            print(f"{count:,} from {source}.")
        return 2 if len(clips) < len(rows) else 0
