"""Frames that come from a replay: what the env renders, or observations that were not stored."""

import functools
import itertools
import math
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled

from recorder._base.arrays import Array
from recorder._base.errors import InputError, WarnOnce
from recorder._data.codecs import codec_named
from recorder._data.names import flatten
from recorder._data.packing import PackedColumn, pack_array
from recorder._data.schema import ColumnType, is_image
from recorder._data.spill import ChunkStore
from recorder._envs.catalog import AnyEnv
from recorder._envs.recipe import CannotReplay
from recorder._replay.replay import Replayer, play
from recorder._storage.stored_episode import StoredEpisode
from recorder._video import images
from recorder._video.cameras import (
    Frames,
    NoFrames,
    camera_names,
    choose_camera,
    observation_painter,
)

_CODEC = codec_named("gzip")
_FREE_CAMERA = -1
_CAMERA_OPTIONS = ("camera_id", "camera_name", "default_camera_config")
_opengl_failure: str | None = None
"""Why MuJoCo could not load OpenGL. It tries once: a second attempt aborts the whole process."""


class ReplayedFrames(Frames):
    """The T + 1 frames of a replay. Every read plays the episode from its start."""

    def __init__(self, episode: StoredEpisode, replayer: Replayer, mode: str | None) -> None:
        self._episode, self._replayer, self._mode = episode, replayer, mode
        self._first: tuple[tuple[int, ...], images.Painter] | None = None
        self._last_good: Any = None
        self._failure: NoFrames | None = None
        self._warn = WarnOnce()

    def __len__(self) -> int:
        return len(self._episode) + 1

    def read(self, start: int = 0, stop: int | None = None, stride: int = 1) -> Iterator[Any]:
        span = self.span(start, stop)
        with closing(self.steps()) as steps:
            yield from (draw() for draw in itertools.islice(steps, span.start, span.stop, stride))
        self._warn_of_blank()

    def steps(self) -> Generator[Callable[[], Any]]:
        """Yields one callback a step that draws its frame, so that callers can skip frames."""
        with self._replayer.env_for(self._episode, self._mode) as env:
            for step, observation in enumerate(play(self._episode, env)):
                yield functools.partial(self._draw_or_blank, env, step, observation)

    def _draw_or_blank(self, env: AnyEnv, step: int, observation: Any) -> Any:
        """A bad frame after a good one is blank. Two in a row show that drawing is broken."""
        try:
            self._last_good = self._draw(env, step, observation)
        except NoFrames as error:
            if self._last_good is None or self._failure:
                raise self._failure or error from None
            self._failure = error
            return "" if self.is_text else np.zeros_like(self._last_good)
        self._warn_of_blank()
        return self._last_good

    def _warn_of_blank(self) -> None:
        if self._failure:
            self._warn("blank", f"{self._failure} That frame is blank, as is any other like it.")
        self._failure = None

    def _draw(self, env: AnyEnv, step: int, observation: Any) -> Any:
        raise NotImplementedError

    def _paint(self, step: int, row: Any, painter: Callable[[Array], images.Painter]) -> Array:
        """Paint a frame as the first was painted, after checking that it has the same shape."""
        array = np.array(row)  # a copy: the env may draw its next frame into the same one
        if self._first is None and is_image(array.dtype, array.shape):
            self._first = array.shape, painter(array[None])
        try:
            if self._first is None or array.shape != self._first[0]:
                found = f"it is {array.dtype} of shape {array.shape}"
                raise InputError(f"{found}, expected a picture of the same shape as the first")
            return self._first[1](array)
        except InputError as error:
            raise _bad_frame(self._episode, step, error) from None


class GameFrames(ReplayedFrames):
    """What the env renders: pictures, unless it has only text or `text` asks for that."""

    view = "game"

    def __init__(self, episode: StoredEpisode, replayer: Replayer, *, text: bool = False) -> None:
        offered = _render_modes(episode, replayer)
        modes = [mode for mode in ("rgb_array", "ansi") if mode in offered]
        if not modes:
            raise NoFrames(f"The env of episode {episode.summary.id} renders no pictures or text.")
        super().__init__(episode, replayer, modes[-1] if text else modes[0])
        self.is_text = self._mode == "ansi"
        self._drawn: dict[int, Any] = {}

    def draw_ahead(self, start: int, stop: int | None, stride: int) -> None:
        """Draw these frames now and hold them compressed, so that reading them cannot fail."""
        store, drawn = ChunkStore(Path(tempfile.gettempdir())), {}
        steps = self.span(start, stop, stride)
        for step, frame in zip(steps, self.read(start, stop, stride), strict=True):
            drawn[step] = frame if self.is_text else pack_array(frame[None], _CODEC, store)
        self._drawn = drawn

    def read(self, start: int = 0, stop: int | None = None, stride: int = 1) -> Iterator[Any]:
        steps = self.span(start, stop, stride)
        if not all(step in self._drawn for step in steps):
            return super().read(start, stop, stride)
        return (
            self._drawn[step] if self.is_text else _unpacked(self._drawn[step]) for step in steps
        )

    def _draw(self, env: AnyEnv, step: int, observation: Any) -> Any:
        screen = _render(self._episode, env, step)
        if self.is_text and not isinstance(screen, str):
            raise _bad_frame(self._episode, step, f"it is {screen!r:.40}, expected text")
        return screen if self.is_text else self._paint(step, screen, images.painter)


class ObservedFrames(ReplayedFrames):
    """The agent's view of an episode whose observations were not stored."""

    def __init__(
        self,
        episode: StoredEpisode,
        replayer: Replayer,
        camera: str | None,
        channels: images.Channels,
    ) -> None:
        super().__init__(episode, replayer, None)
        with replayer.env_for(episode) as env:
            leaves = _leaves(next(play(episode, env)))
        self.cameras = camera_names({p: ColumnType(a.dtype, a.shape) for p, a in leaves.items()})
        self.camera = name = choose_camera(episode, self.cameras, camera)
        first = leaves[name][None]
        self.is_text = first.dtype.kind == "U"
        self._painter = lambda _: observation_painter(
            episode, name, first, images.finite_range([first]), channels
        )

    def _draw(self, env: AnyEnv, step: int, observation: Any) -> Any:
        row = _leaves(observation)[str(self.camera)]
        return str(row) if self.is_text else self._paint(step, row, self._painter)


def _bad_frame(episode: StoredEpisode, step: int, reason: object) -> NoFrames:
    return NoFrames(f"Frame {step} of episode {episode.summary.id} is bad: {reason}.")


def _unpacked(frame: PackedColumn) -> Array:
    raw = _CODEC.decompress(frame.chunks[0].load(), math.prod(frame.shape))
    return np.frombuffer(raw, np.uint8).reshape(frame.shape[1:])


def _leaves(observation: Any) -> dict[str, Array]:
    return flatten({"observations": observation}, "the replay").leaves


def _render_modes(episode: StoredEpisode, replayer: Replayer) -> list[str]:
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


def _render(episode: StoredEpisode, env: AnyEnv, step: int) -> Any:
    """What `env.render()` gives, or NoFrames."""
    global _opengl_failure
    uses_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
    if uses_mujoco and _opengl_failure:
        raise _failure(episode, step, _opengl_failure, uses_mujoco)
    try:
        # GLFW warns many times before it fails.
        with warnings.catch_warnings(action="ignore"), _following_the_robot(episode, env):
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


@contextmanager
def _following_the_robot(episode: StoredEpisode, env: AnyEnv) -> Iterator[None]:
    """Look through a MuJoCo model's `track` camera, unless the recipe chose a camera.

    Gymnasium's default one stands still, and a robot soon runs out of its picture. It is put back
    afterwards, because the env's observations may be rendered through it.
    """
    robot: Any = env.unwrapped
    renderer = getattr(robot, "mujoco_renderer", None)
    is_chosen = any(map(episode.recipe.get("kwargs", {}).get, _CAMERA_OPTIONS))
    if is_chosen or getattr(renderer, "camera_id", None) != _FREE_CAMERA:
        yield
        return
    with suppress(KeyError):
        robot.mujoco_renderer.camera_id = robot.model.camera("track").id
    try:
        yield
    finally:
        robot.mujoco_renderer.camera_id = _FREE_CAMERA


def _failure(episode: StoredEpisode, step: int, cause: str, uses_mujoco: bool) -> NoFrames:
    in_one_line = " ".join(cause.split()).rstrip(".")
    message = f"The env of episode {episode.summary.id} cannot draw frame {step} ({in_one_line})."
    return NoFrames(f"{message} {_opengl_advice()}" if uses_mujoco else message)


def _opengl_advice() -> str:
    return (
        f"MUJOCO_GL is {os.environ.get('MUJOCO_GL') or 'not set'}: without a display, install "
        "OSMesa or EGL, and start again with MUJOCO_GL=osmesa or MUJOCO_GL=egl."
    )
