"""Frames that come from a replay: what the env renders, or observations that were not stored."""

import functools
import math
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import DependencyNotInstalled

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.codecs import codec_named
from recorder._data.names import flatten
from recorder._data.packing import PackedColumn, pack_array
from recorder._data.schema import ColumnType, is_image
from recorder._data.spill import ChunkStore
from recorder._envs.catalog import AnyEnv
from recorder._envs.recipe import CannotReplay
from recorder._replay.replay import Mismatch, Replayer, play
from recorder._storage.stored_episode import StoredEpisode
from recorder._video import images
from recorder._video.cameras import (
    Blank,
    DrawnFrames,
    NoFrames,
    as_text,
    camera_names,
    choose_camera,
    is_text,
    observation_painter,
)
from recorder._video.opengl import choose_opengl, drawing_with_mujoco, opengl_advice

_CODEC = codec_named("gzip")
_FREE_CAMERA = -1
_CAMERA_OPTIONS = ("camera_id", "camera_name", "default_camera_config")


class ReplayedFrames(DrawnFrames):
    """The T + 1 frames of a replay. Every read plays the episode from its start."""

    def __init__(self, episode: StoredEpisode, replayer: Replayer, mode: str | None) -> None:
        self._episode, self._replayer, self._mode = episode, replayer, mode
        self._first: tuple[tuple[int, ...], images.Painter] | None = None
        self._failure: NoFrames | None = None
        self.source = "a replay in your env" if replayer.make_env else "a replay"

    def __len__(self) -> int:
        return len(self._episode) + 1

    def steps(self) -> Generator[Callable[[], Any]]:
        self._failure = None
        with self._replayer.env_for(self._episode, self._mode) as env:
            for step, observation in enumerate(play(self._episode, env, is_lenient=True)):
                yield functools.partial(self._draw_or_blank, env, step, observation)

    def _draw_or_blank(self, env: AnyEnv, step: int, observation: Any) -> Any:
        """One bad frame is blank. Two in a row show that drawing is broken."""
        try:
            frame, self._failure = self._draw(env, step, observation), None
        except NoFrames as error:
            if self._failure:
                raise self._failure from None
            frame, self._failure = Blank(str(error)), error
        return frame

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
        self.is_text = is_text(name, ColumnType(first.dtype, first.shape[1:]))
        span = (
            (0, 255) if self.is_text or first.dtype == np.uint8 else _range(episode, replayer, name)
        )
        self._painter = lambda _: observation_painter(episode, name, first, span, channels)

    def _draw(self, env: AnyEnv, step: int, observation: Any) -> Any:
        row = _leaves(observation)[str(self.camera)]
        return as_text(row) if self.is_text else self._paint(step, row, self._painter)


@functools.lru_cache(maxsize=8)
def _range(episode: StoredEpisode, replayer: Replayer, name: str) -> images.Levels:
    """The range of a camera's values, as far as the episode replays. This takes a whole replay."""

    def rows() -> Iterator[Array]:
        with suppress(Mismatch), replayer.env_for(episode) as env:
            yield from (_leaves(each)[name] for each in play(episode, env, is_lenient=True))

    return images.finite_range(rows())


def _bad_frame(episode: StoredEpisode, step: int, reason: object) -> NoFrames:
    return NoFrames(f"Frame {step} of episode {episode.summary.id} is bad: {reason}.")


def _unpacked(frame: PackedColumn) -> Array:
    raw = _CODEC.decompress(frame.chunks[0].load(), math.prod(frame.shape))
    return np.frombuffer(raw, np.uint8).reshape(frame.shape[1:])


def _leaves(observation: Any) -> dict[str, Array]:
    return flatten({"observations": observation}, "the replay").leaves


def _render_modes(episode: StoredEpisode, replayer: Replayer) -> list[str]:
    """The modes in which the episode's env can render."""
    uses_mujoco = "mujoco" in str(episode.recipe) or bool(episode.scene)
    if uses_mujoco:
        choose_opengl()
    try:
        with replayer.env_for(episode) as env:
            modes = list(env.metadata.get("render_modes", ()))
            if modes or not replayer.make_env or type(env.unwrapped).render is gymnasium.Env.render:
                return modes
            return [env.render_mode or "rgb_array"]  # a class of one's own need not declare them
    except CannotReplay as error:
        # MuJoCo fails as it is imported if MUJOCO_GL names a library that is not there.
        has_tried = "could not be made" in str(error) and "mujoco" not in sys.modules
        if uses_mujoco and has_tried and os.environ.get("MUJOCO_GL"):
            raise CannotReplay(f"{error} {opengl_advice()}") from None
        raise


def _render(episode: StoredEpisode, env: AnyEnv, step: int) -> Any:
    """What `env.render()` gives, or NoFrames."""
    uses_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
    guard = drawing_with_mujoco() if uses_mujoco else warnings.catch_warnings(action="ignore")
    try:
        with guard, _following_the_robot(episode, env):
            screen: Any = env.render()
    except (Exception, SystemExit) as error:  # the env's own code, which may raise anything
        if isinstance(error, ImportError | DependencyNotInstalled) and not uses_mujoco:
            raise
        raise _failure(episode, step, f"{type(error).__name__}: {error}", uses_mujoco) from None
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
    return NoFrames(f"{message} {opengl_advice()}" if uses_mujoco else message)
