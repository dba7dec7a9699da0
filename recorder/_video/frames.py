"""Choose where an episode's frames come from: the game through replay, or the agent's view."""

from typing import Literal, get_args

from gymnasium.error import DependencyNotInstalled

from recorder._base.errors import InputError
from recorder._data.names import find_column
from recorder._envs.rebuild import CannotReplay
from recorder._envs.recipe import read_recipe
from recorder._replay.replay import Mismatch, Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import Frames, NoFrames, StoredFrames, camera_names
from recorder._video.images import Channels
from recorder._video.replayed_frames import GameFrames, ObservedFrames

View = Literal["auto", "game", "agent"]

DEFAULT_FPS = 30.0
_REPLAY_ERRORS = (CannotReplay, Mismatch, NoFrames, ImportError, DependencyNotInstalled)


def fps_of(episode: StoredEpisode) -> float:
    """The env's own frame rate, if the run has it."""
    fps = read_recipe(episode.recipe).fps
    return float(fps) if isinstance(fps, int | float) and 0 < fps <= 1000 else DEFAULT_FPS


def frames_of(
    episode: StoredEpisode,
    replayer: Replayer,
    *,
    view: View = "auto",
    camera: str | None = None,
    channels: Channels = "auto",
    text: bool = False,
    start: int = 0,
    stop: int | None = None,
) -> Frames:
    """The frames of a view. `auto` is the game if that can draw from `start` to `stop`.

    `text` asks for screens of text from an env that can render both those and pictures.
    """
    for name, value, kind in (("view", view, View), ("channels", channels, Channels)):
        if value not in get_args(kind):
            raise InputError(f"{name} is {value!r}, expected one of {', '.join(get_args(kind))}.")
    if view == "game" and camera is not None:
        raise InputError(f"camera is {camera!r}, but cameras belong to the agent's view, not game.")
    if view == "game":
        return GameFrames(episode, replayer, text=text)
    has_stored, note = bool(camera_names(episode.types)), None
    if view == "auto" and camera is None:
        try:
            game = GameFrames(episode, replayer, text=text)
            game.draw_ahead(start, stop)
            return game
        except _REPLAY_ERRORS as error:
            note = str(error)
        if not has_stored:
            raise NoFrames(f"Episode {episode.summary.id} has no stored frames. {note}")
    if not (has_stored or find_column("observations", episode.columns)):
        return ObservedFrames(episode, replayer, camera, channels)
    frames = StoredFrames(episode, camera, channels)
    frames.note = note
    return frames
