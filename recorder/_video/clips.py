"""Choose a view of an episode, and write it as a video, or as an asciicast if it is text."""

from collections.abc import Callable, Iterator, Sequence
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
from recorder._video.cameras import DrawnFrames, Frames, NoFrames, StoredFrames, camera_names
from recorder._video.encode import SIDE, write_asciicast, write_mp4
from recorder._video.film_frames import FilmFrames
from recorder._video.images import Channels, enlarge
from recorder._video.replayed_frames import GameFrames, ObservedFrames
from recorder._video.scene_frames import SceneFrames

TEXT_SUFFIXES = (".cast", ".json")
SUFFIXES = (".mp4", *TEXT_SUFFIXES)


View = Literal["auto", "film", "game", "scene", "agent"]
DEFAULT_FPS = 30.0
VIEW_ERRORS = (CannotReplay, Mismatch, NoFrames, ImportError, DependencyNotInstalled)
"""Why one source gives no picture, where the next may."""
_FILM_IT = "Episodes that wrap(film=True) has filmed need no replay: their reason says so."


class Clip(NamedTuple):
    """A video or an asciicast that has been written, and what it shows."""

    path: Path
    frames: int
    fps: float
    view: str
    is_text: bool
    note: str | None
    source: str


@dataclass(frozen=True, kw_only=True)
class VideoOptions:
    """What the video shows."""

    view: View = "auto"
    """film: as filmed. game: through replay. scene: MuJoCo's model in the stored poses.
    agent: its observations. auto: the first of these that works."""
    camera: str | None = None
    """The column of pictures to show, such as wrist/depth; or a camera of the scene."""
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

        `auto` is the first source that can draw `[start:stop:stride]`. `text` asks for screens
        of text from an env that can render both those and pictures.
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
        wants_text = path.suffix.lower() in TEXT_SUFFIXES
        return self.write_frames(episode, self.frames(episode, replayer, text=wants_text), path)

    def write_frames(self, episode: StoredEpisode, frames: Frames, path: Path) -> Clip:
        """`write`, for a view that is chosen already."""
        fps = fps_of(episode) if self.fps is None else self.fps
        wants_text, items = path.suffix.lower() in TEXT_SUFFIXES, frames.read(self.start, self.stop)
        if frames.is_text:
            path = path if wants_text else path.with_suffix(".cast")
            count = write_asciicast(path, items, fps, title=f"From {frames.source}")
        elif wants_text:
            raise InputError(f"Episode {episode.summary.id} has pictures, not text: use .mp4.")
        else:
            pictures = (enlarge(picture, SIDE) for picture in items)
            first = frames.span(self.start, self.stop).start
            shown = (
                beside_curves(episode, pictures, self.curves, first) if self.curves else pictures
            )
            count = write_mp4(path, shown, fps, comment=f"From {frames.source}")
        return Clip(path, count, fps, frames.view, frames.is_text, frames.note, frames.source)

    def _view(self, episode: StoredEpisode, replayer: Replayer, text: bool, stride: int) -> Frames:
        view, camera, has_stored = self.view, self.camera, bool(camera_names(episode.types))
        if view in ("film", "game") and camera is not None:
            raise InputError(
                f"camera is {camera!r}, but cameras belong to the agent's view and the scene, "
                f"not {view}."
            )
        has_none = not has_stored and find_column("observations", episode.columns)
        if view == "scene" or (view == "auto" and camera and episode.scene and has_none):
            return SceneFrames(episode, camera)
        if view in ("film", "game"):
            return (
                FilmFrames(episode) if view == "film" else GameFrames(episode, replayer, text=text)
            )
        errors: list[Exception] = []
        for source in sources_of(episode, replayer, text) if view == "auto" and not camera else ():
            try:
                drawn = source()
                if isinstance(drawn, GameFrames):
                    drawn.draw_ahead(self.start, self.stop, stride)
                elif drawn.span(self.start, self.stop):
                    next(drawn.read(self.start, self.stop))
                return explained(drawn, errors, replayer)
            except VIEW_ERRORS as error:
                errors.append(error)
        if errors and not has_stored:
            why = why_none(errors, replayer)
            way_on = f" {_FILM_IT}" * (isinstance(errors[-1], CannotReplay | Mismatch))
            raise NoFrames(f"Episode {episode.summary.id} has no stored frames. {why}{way_on}")
        if not (has_stored or has_none):
            return ObservedFrames(episode, replayer, camera, self.channels)
        frames = StoredFrames(episode, camera, self.channels)
        frames.note = why_none(errors, replayer) if errors else None
        return frames


def sources_of(
    episode: StoredEpisode, replayer: Replayer, text: bool = False
) -> Iterator[Callable[[], DrawnFrames]]:
    """What may show the env itself, the best first. A film that ends early comes last."""
    film = FilmFrames(episode) if episode.has_film else None
    if film is not None and film.is_whole and (film.is_text or not text):
        yield lambda: film
    yield lambda: GameFrames(episode, replayer, text=text)
    if episode.scene:
        yield lambda: SceneFrames(episode)
    if film is not None and not film.is_whole:
        yield lambda: film


def explained(frames: DrawnFrames, errors: Sequence[Exception], replayer: Replayer) -> DrawnFrames:
    """The frames, whose note says why the user's own env was not used, if it was tried."""
    if errors and replayer.make_env:
        frames.note = f"{frames.note or ''} {errors[0]}".strip()
    return frames


def why_none(errors: Sequence[Exception], replayer: Replayer) -> str:
    """Why no source works. If there is a scene, a replay that nobody asked for is not the cause."""
    return " ".join(map(str, errors if replayer.make_env else errors[-1:]))


def showing(view: str) -> str:
    """How a warning about a view begins."""
    return "Showing the " + ("agent's view" if view == "agent" else view)


def fps_of(episode: StoredEpisode) -> float:
    """The env's own frame rate, if the run has it."""
    fps = read_recipe(episode.recipe).fps
    return float(fps) if isinstance(fps, int | float) and 0 < fps <= 1000 else DEFAULT_FPS
