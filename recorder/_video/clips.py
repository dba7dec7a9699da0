"""Choose a view of an episode, and write it as a video, or as an asciicast if it is text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from gymnasium.error import DependencyNotInstalled

from recorder._analysis.episode_plots import beside_curves
from recorder._base.errors import InputError, whole_number
from recorder._data.names import find_column
from recorder._envs.recipe import CannotReplay, read_recipe
from recorder._replay.replay import Mismatch, Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import Frames, NoFrames, StoredFrames, camera_names
from recorder._video.encode import SIDE, write_asciicast, write_mp4
from recorder._video.images import Channels, enlarge
from recorder._video.replayed_frames import GameFrames, ObservedFrames

TEXT_SUFFIXES = (".cast", ".json")
SUFFIXES = (".mp4", *TEXT_SUFFIXES)


View = Literal["auto", "game", "agent"]
DEFAULT_FPS = 30.0
_REPLAY_ERRORS = (CannotReplay, Mismatch, NoFrames, ImportError, DependencyNotInstalled)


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
    start: int = 0
    """The first frame of a clip. A negative one counts from the end."""
    stop: int | None = None
    """The frame before which the clip ends. The default is to go on to the end."""

    def frames(
        self, episode: StoredEpisode, replayer: Replayer, *, text: bool = False, stride: int = 1
    ) -> Frames:
        """The view that these options choose. It has a frame between `start` and `stop`.

        `auto` is the game if that can draw `[start:stop:stride]`. `text` asks for screens of text
        from an env that can render both those and pictures.
        """
        start = whole_number(self.start, "start")
        stop = None if self.stop is None else whole_number(self.stop, "stop")
        for name, kind in (("view", View), ("channels", Channels)):
            if (value := getattr(self, name)) not in (choices := get_args(kind)):
                raise InputError(f"{name} is {value!r}, expected one of {', '.join(choices)}.")
        frames = self._view(episode, replayer, text, stride)
        if not frames.span(start, stop):
            raise InputError(
                f"start is {start} and stop is {stop}, which leaves no frame: "
                f"episode {episode.summary.id} has frames 0 to {len(frames) - 1}."
            )
        return frames

    def write(self, episode: StoredEpisode, path: Path, replayer: Replayer) -> Clip:
        """Write the episode to `path`. An asciicast gets the suffix .cast if it has another."""
        if path.suffix.lower() not in SUFFIXES:
            raise InputError(f"path is {path}, expected a name that ends in .mp4 or .cast.")
        fps = fps_of(episode) if self.fps is None else self.fps
        wants_text = path.suffix.lower() in TEXT_SUFFIXES
        frames = self.frames(episode, replayer, text=wants_text)
        items = frames.read(self.start, self.stop)
        if frames.is_text:
            target = path if wants_text else path.with_suffix(".cast")
            count = write_asciicast(target, items, fps)
            return Clip(target, count, fps, frames.view, True, frames.note)
        if wants_text:
            raise InputError(f"Episode {episode.summary.id} has pictures, not text: use .mp4.")
        pictures = (enlarge(picture, SIDE) for picture in items)
        first = frames.span(self.start, self.stop).start
        shown = beside_curves(episode, pictures, self.curves, first) if self.curves else pictures
        return Clip(path, write_mp4(path, shown, fps), fps, frames.view, False, frames.note)

    def _view(self, episode: StoredEpisode, replayer: Replayer, text: bool, stride: int) -> Frames:
        if self.view == "game" and self.camera is not None:
            raise InputError(
                f"camera is {self.camera!r}, but cameras belong to the agent's view, not game."
            )
        if self.view == "game":
            return GameFrames(episode, replayer, text=text)
        has_stored, note = bool(camera_names(episode.types)), None
        if self.view == "auto" and self.camera is None:
            try:
                game = GameFrames(episode, replayer, text=text)
                game.draw_ahead(self.start, self.stop, stride)
                return game
            except _REPLAY_ERRORS as error:
                note = str(error)
            if not has_stored:
                raise NoFrames(f"Episode {episode.summary.id} has no stored frames. {note}")
        if not (has_stored or find_column("observations", episode.columns)):
            return ObservedFrames(episode, replayer, self.camera, self.channels)
        frames = StoredFrames(episode, self.camera, self.channels)
        frames.note = note
        return frames


def fps_of(episode: StoredEpisode) -> float:
    """The env's own frame rate, if the run has it."""
    fps = read_recipe(episode.recipe).fps
    return float(fps) if isinstance(fps, int | float) and 0 < fps <= 1000 else DEFAULT_FPS
