"""Ask an env for its picture, and say in one line why it has none."""

import os
import sys
import warnings
from typing import Any

from gymnasium.error import DependencyNotInstalled

from recorder._envs.catalog import AnyEnv
from recorder._envs.rebuild import CannotReplay
from recorder._playback.cameras import NoFrames
from recorder._playback.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode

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
