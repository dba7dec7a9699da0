"""One episode as one file: a video, or an asciicast if its frames are text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from recorder._analysis.episode_plots import beside_curves
from recorder._base.errors import InputError
from recorder._replay.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.encode import SIDE, write_asciicast, write_mp4
from recorder._video.frames import View, fps_of, frames_of
from recorder._video.images import Channels, enlarge

TEXT_SUFFIXES = (".cast", ".json")
SUFFIXES = (".mp4", *TEXT_SUFFIXES)


class Clip(NamedTuple):
    """A video or an asciicast that has been written, and what it shows."""

    path: Path
    frames: int
    fps: float
    view: str
    is_text: bool
    note: str | None


@dataclass(frozen=True, kw_only=True)
class VideoOptions:
    """What the video shows."""

    view: View = "auto"
    """game: full colour, through replay. agent: its observations. auto: the game if it replays."""
    camera: str | None = None
    """The column of pictures to show, such as wrist/depth. The default prefers RGB."""
    curves: Sequence[str] = ()
    """Columns to draw beside the frames, under a moving cursor."""
    fps: float | None = None
    """Frames a second. The default is the env's."""
    channels: Channels = "auto"
    """Whether 3 or 4 channels of an observation are colours or a stack, if the guess is wrong."""

    def write(self, episode: StoredEpisode, path: Path, replayer: Replayer) -> Clip:
        """Write the episode to `path`. An asciicast gets the suffix .cast if it has another."""
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"path is {path}, expected a name that ends in .mp4 or .cast.")
        fps = fps_of(episode) if self.fps is None else self.fps
        wants_text = path.suffix.lower() in TEXT_SUFFIXES
        options: dict[str, Any] = {
            "view": self.view,
            "camera": self.camera,
            "channels": self.channels,
        }
        frames = frames_of(episode, replayer, text=wants_text, **options)
        if frames.is_text:
            target = path if wants_text else path.with_suffix(".cast")
            count = write_asciicast(target, frames.read(), fps)
            return Clip(target, count, fps, frames.view, True, frames.note)
        if wants_text:
            raise InputError(f"Episode {episode.summary.id} has pictures, not text: use .mp4.")
        pictures = (enlarge(picture, SIDE) for picture in frames.read())
        shown = beside_curves(episode, pictures, self.curves) if self.curves else pictures
        return Clip(path, write_mp4(path, shown, fps), fps, frames.view, False, frames.note)
