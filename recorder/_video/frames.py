"""Choose where an episode's frames come from: the game through replay, or the agent's view."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.names import find_column
from recorder._envs.recipe import read_recipe
from recorder._replay.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import NoFrames, StoredCamera, camera_names, choose_camera
from recorder._video.images import Channels
from recorder._video.replayed_frames import REPLAY_ERRORS, Shots, game_shots, observation_shots

View = Literal["auto", "game", "agent"]
T = TypeVar("T")

DEFAULT_FPS = 30.0


@dataclass(frozen=True)
class Frames:
    """RGB arrays or screens of text: T + 1 of them, or T if the last observation is unknown."""

    view: Literal["game", "agent"]
    items: Iterator[Any]
    is_text: bool = False
    note: str | None = None
    """Why this is not the game, if `auto` had to settle for the agent's view."""

    def stacked(self) -> Array:
        """All frames in one array: `[frames, height, width, 3]` bytes, or `[frames]` of text."""
        if self.is_text:
            return np.array(list(self.items), str)
        first = next(self.items)
        return np.fromiter(itertools.chain([first], self.items), (np.uint8, first.shape))


def fps_of(episode: StoredEpisode) -> float:
    """The env's own frame rate, if the run has it."""
    fps = read_recipe(episode.recipe).fps
    return float(fps) if isinstance(fps, int | float) and 0 < fps <= 1000 else DEFAULT_FPS


def with_frames(
    episode: StoredEpisode,
    use: Callable[[Frames], T],
    replayer: Replayer,
    *,
    view: View = "auto",
    camera: str | None = None,
    channels: Channels = "auto",
    text: bool = False,
) -> T:
    """Call `use` on the frames. Under `auto` it runs again on the agent's if the game's fail.

    `text` asks for screens of text from an env that can render both those and pictures.
    """
    _check_options(view, camera, channels)
    names, note = camera_names(episode.types), None
    if view != "agent" and camera is None:
        try:
            with game_shots(episode, replayer, text=text) as shots:
                return use(_drawn("game", shots))
        except REPLAY_ERRORS as error:
            if view == "game":
                raise
            note = str(error)
        if not names:
            raise NoFrames(f"Episode {episode.summary.id} has no stored frames. {note}")
    if names or find_column("observations", episode.columns):
        stored = StoredCamera(episode, choose_camera(episode, names, camera), channels)
        return use(Frames("agent", iter(stored), stored.is_text, note))
    with observation_shots(episode, replayer, camera, channels) as shots:
        return use(_drawn("agent", shots))


def _drawn(view: Literal["game", "agent"], shots: Shots) -> Frames:
    return Frames(view, (draw() for draw in shots.items), shots.is_text)


def _check_options(view: View, camera: str | None, channels: Channels) -> None:
    for name, value, kind in (("view", view, View), ("channels", channels, Channels)):
        if value not in get_args(kind):
            raise InputError(f"{name} is {value!r}, expected one of {', '.join(get_args(kind))}.")
    if view == "game" and camera is not None:
        raise InputError(f"camera is {camera!r}, but cameras belong to the agent's view, not game.")
