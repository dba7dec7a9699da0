"""Frames that come from a replay: what the env renders, or observations that were not stored.

A shot is a function that draws the frame at which the env stands. Drawing is often most of the
work, so whoever wants only some frames calls only those shots.
"""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import DependencyNotInstalled

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.nesting import flatten
from recorder._data.schema import ColumnType, is_image
from recorder._envs.catalog import AnyEnv
from recorder._envs.rebuild import CannotReplay
from recorder._replay.replay import Mismatch, Replayer, play
from recorder._storage.stored_episode import StoredEpisode
from recorder._video import images
from recorder._video.cameras import (
    NoFrames,
    bad_frame,
    camera_names,
    choose_camera,
    observation_painter,
)

REPLAY_ERRORS = (CannotReplay, Mismatch, NoFrames, ImportError, DependencyNotInstalled)
"""All the ways in which a replay can fail to give frames."""


class Shots(NamedTuple):
    """The T + 1 shots of a replay. Each works only until the next is taken from `items`."""

    items: Iterator[Callable[[], Any]]
    is_text: bool = False
    cameras: tuple[str, ...] = ()
    """If these are observations, all that could be shown; `camera` is the one that is."""
    camera: str | None = None


@contextmanager
def game_shots(
    episode: StoredEpisode, replayer: Replayer, *, text: bool = False
) -> Iterator[Shots]:
    """What the env renders: pictures, unless it has only text or `text` asks for that."""
    offered = render_modes(episode, replayer)
    modes = [mode for mode in ("rgb_array", "ansi") if mode in offered]
    if not modes:
        raise NoFrames(f"The env of episode {episode.summary.id} renders no pictures or text.")
    mode = modes[-1] if text else modes[0]
    with replayer.env_for(episode, mode) as env:
        paint = _Pictures(episode, lambda first: images.painter(first[None]))

        def draw(step: int) -> Any:
            screen = render(episode, env, step)
            if mode == "rgb_array":
                return paint(step, screen)
            if not isinstance(screen, str):
                raise bad_frame(episode, step, f"it is {screen!r:.40}, expected text")
            return screen

        steps = enumerate(play(episode, env))
        yield Shots((functools.partial(draw, step) for step, _ in steps), mode == "ansi")


@contextmanager
def observation_shots(
    episode: StoredEpisode,
    replayer: Replayer,
    camera: str | None = None,
    channels: images.Channels = "auto",
) -> Iterator[Shots]:
    """The agent's view of an episode whose observations were not stored."""
    with replayer.env_for(episode) as env:
        first = _leaves(next(play(episode, env)))
    types = {path: ColumnType(leaf.dtype, leaf.shape) for path, leaf in first.items()}
    names = camera_names(types)
    name = choose_camera(episode, names, camera)
    is_text = types[name].dtype.kind == "U"

    def painter(_: Array) -> images.Painter:
        span = images.finite_range([first[name]])
        return observation_painter(episode, name, first[name][None], span, channels)

    paint = _Pictures(episode, painter)

    def draw(step: int, observation: Any) -> Any:
        row = _leaves(observation)[name]
        return str(row) if is_text else paint(step, row)

    with replayer.env_for(episode) as env:
        shots = (functools.partial(draw, *each) for each in enumerate(play(episode, env)))
        yield Shots(shots, is_text, tuple(names), name)


def _leaves(observation: Any) -> dict[str, Array]:
    return flatten({"observations": observation}, "the replay").leaves


class _Pictures:
    """Paints a replay's frames, and checks that each has the shape of the first."""

    def __init__(self, episode: StoredEpisode, painter: Callable[[Array], images.Painter]) -> None:
        self._episode, self._painter = episode, painter
        self._first: tuple[tuple[int, ...], images.Painter] | None = None

    def __call__(self, step: int, row: Any) -> Array:
        array = np.array(row)  # a copy: the env may draw its next frame into the same one
        if self._first is None and is_image(array.dtype, array.shape):
            self._first = array.shape, self._painter(array)
        if self._first is None or array.shape != self._first[0]:
            found = f"it is {array.dtype} of shape {array.shape}"
            expected = "expected a picture of the same shape as the first"
            raise bad_frame(self._episode, step, f"{found}, {expected}")
        try:
            return self._first[1](array)
        except InputError as error:
            raise bad_frame(self._episode, step, error) from None


_opengl_failure: str | None = None
"""Why MuJoCo could not load OpenGL. It tries once: a second attempt aborts the whole process."""


def render_modes(episode: StoredEpisode, replayer: Replayer) -> list[str]:
    """The modes in which the episode's env can render."""
    try:
        with replayer.env_for(episode) as env:
            return list(env.metadata.get("render_modes", ()))
    except CannotReplay as error:
        # MuJoCo fails as it is imported if MUJOCO_GL names a library that is not there.
        is_unloaded = "mujoco" in str(episode.recipe) and "mujoco" not in sys.modules
        if is_unloaded and os.environ.get("MUJOCO_GL"):
            raise CannotReplay(f"{error} {_opengl_advice()}") from None
        raise


def render(episode: StoredEpisode, env: AnyEnv, step: int) -> Any:
    """What `env.render()` gives, or NoFrames."""
    global _opengl_failure
    uses_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
    if uses_mujoco and _opengl_failure:
        raise _failure(episode, step, _opengl_failure, uses_mujoco)
    try:
        with warnings.catch_warnings(action="ignore"):  # GLFW warns many times before it fails
            screen: Any = env.render()
    except Exception as error:  # the env's own code, which may raise anything
        if isinstance(error, ImportError | DependencyNotInstalled) and not uses_mujoco:
            raise
        cause = f"{type(error).__name__}: {error}"
        if uses_mujoco and type(error).__name__ == "FatalError":
            _opengl_failure = cause
        raise _failure(episode, step, cause, uses_mujoco) from None
    if screen is None:
        raise _failure(episode, step, "render() returned None", uses_mujoco)
    return screen


def _failure(episode: StoredEpisode, step: int, cause: str, uses_mujoco: bool) -> NoFrames:
    in_one_line = " ".join(cause.split()).rstrip(".")
    message = f"The env of episode {episode.summary.id} cannot draw frame {step} ({in_one_line})."
    return NoFrames(f"{message} {_opengl_advice()}" if uses_mujoco else message)


def _opengl_advice() -> str:
    return (
        f"MUJOCO_GL is {os.environ.get('MUJOCO_GL') or 'not set'}: without a display, install "
        "OSMesa or EGL, and start again with MUJOCO_GL=osmesa or MUJOCO_GL=egl."
    )
