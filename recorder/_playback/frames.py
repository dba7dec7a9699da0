"""Where an episode's frames come from: the game through replay, or the agent's observations."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from gymnasium.error import DependencyNotInstalled

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._envs.rebuild import CannotReplay
from recorder._episodes.names import as_final, find_column
from recorder._episodes.nesting import under
from recorder._playback.images import Channels, is_image, paint_grid, painter
from recorder._playback.replay import Mismatch, Replayer, play
from recorder._storage.stored_episode import StoredEpisode

View = Literal["auto", "game", "agent"]
T = TypeVar("T")

DEFAULT_FPS = 30.0
_SAMPLE = 32


class NoFrames(InputError):
    """An episode has nothing to show in the view that was asked for."""


@dataclass(frozen=True)
class Frames:
    """RGB arrays or screens of text: T + 1 of them, or T if the last observation is unknown."""

    view: Literal["game", "agent"]
    items: Iterator[Any]
    is_text: bool = False
    note: str | None = None
    """Why this is not the game, if `auto` had to settle for the agent's view."""


def fps_of(episode: StoredEpisode) -> float:
    """The env's own frame rate, if the run has it."""
    fps = episode.recipe.get("fps")
    return float(fps) if isinstance(fps, int | float) and 0 < fps <= 1000 else DEFAULT_FPS


def with_frames(
    episode: StoredEpisode,
    use: Callable[[Frames], T],
    replayer: Replayer,
    *,
    view: View = "auto",
    channels: Channels = "auto",
    text: bool = False,
) -> T:
    """Call `use` on the frames. Under `auto` it runs again on the agent's if a replay fails.

    `text` asks for screens of text from an env that can render both those and pictures.
    """
    note = None
    if view != "agent":
        try:
            return _use_game(episode, use, replayer, text)
        except (CannotReplay, Mismatch, NoFrames, ImportError, DependencyNotInstalled) as error:
            if view == "game":
                raise
            note = str(error)
            if not _viewable_column(episode):
                raise NoFrames(
                    f"Episode {episode.summary.id} has no stored frames. {note}"
                ) from None
    if path := _viewable_column(episode):
        rows, is_text = _stored_rows(episode, path), episode.types[path].dtype.kind == "U"
        return use(
            Frames("agent", rows if is_text else _painted(episode, rows, channels), is_text, note)
        )
    nothing = NoFrames(
        f"Episode {episode.summary.id} has no observations that are pictures or text."
    )
    if find_column("observations", episode.columns):
        raise nothing
    with replayer.env_for(episode) as env:
        if not is_image(np.dtype(env.observation_space.dtype), env.observation_space.shape or ()):
            raise nothing
        return use(Frames("agent", _painted(episode, play(episode, env), channels)))


def _use_game(
    episode: StoredEpisode, use: Callable[[Frames], T], replayer: Replayer, text: bool
) -> T:
    with replayer.env_for(episode) as env:
        offered = env.metadata.get("render_modes", ())
    modes = [mode for mode in ("rgb_array", "ansi") if mode in offered]
    if not modes:
        raise NoFrames(f"The env of episode {episode.summary.id} renders no pictures or text.")
    mode = modes[-1] if text else modes[0]
    with replayer.env_for(episode, mode) as env:
        screens: Iterator[Any] = (env.render() for _ in play(episode, env))
        if mode == "ansi":
            return use(Frames("game", screens, is_text=True))
        return use(Frames("game", _painted(episode, screens, "auto", grid=False)))


def _viewable_column(episode: StoredEpisode) -> str | None:
    """The first part of the observations that is a picture, or else text."""
    paths = under(episode.columns, find_column("observations", episode.columns) or "")
    pictures = (path for path in paths if is_image(*episode.types[path]))
    texts = (path for path in paths if episode.types[path].dtype.kind == "U")
    return next(itertools.chain(pictures, texts), None)


def _stored_rows(episode: StoredEpisode, path: str) -> Iterator[Any]:
    yield from episode.rows(path)
    if (last := episode.final_leaves().get(as_final(path))) is not None:
        yield str(last) if last.dtype.kind == "U" else last


def _painted(
    episode: StoredEpisode, rows: Iterator[Any], channels: Channels, *, grid: bool = True
) -> Iterator[Array]:
    checked = _checked(episode, rows)
    first = list(itertools.islice(checked, _SAMPLE if grid else 1))
    shape, env_id = first[0].shape, str(episode.recipe.get("id"))
    is_grid = grid and env_id.startswith(("MiniGrid", "BabyAI")) and shape[2:] == (3,)
    paint = paint_grid if is_grid and first[0].max() <= 10 else painter(np.stack(first), channels)
    for index, row in enumerate(itertools.chain(first, checked)):
        try:
            yield paint(row)
        except ValueError as error:
            raise InputError(
                f"Frame {index} of episode {episode.summary.id} is bad: {error}."
            ) from None


def _checked(episode: StoredEpisode, rows: Iterator[Any]) -> Iterator[Array]:
    shape = None
    for index, row in enumerate(rows):
        array = np.array(row)  # a copy: the env may draw its next frame into the same one
        shape = shape or array.shape
        if array.shape != shape or not is_image(array.dtype, shape):
            raise InputError(
                f"Frame {index} of episode {episode.summary.id} is bad: it is {array.dtype} of "
                f"shape {array.shape}, expected a picture of the same shape as the first."
            )
        yield array
