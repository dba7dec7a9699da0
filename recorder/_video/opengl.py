"""MuJoCo draws through OpenGL, which a server may lack."""

import ctypes.util
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_failure: Exception | None = None
"""Why MuJoCo could not load OpenGL. It tries once: a second attempt aborts the whole process."""


@contextmanager
def drawing_with_mujoco() -> Iterator[None]:
    """The body may make a MuJoCo renderer, unless that has failed before."""
    global _failure
    if _failure:
        raise _failure
    try:
        with warnings.catch_warnings(action="ignore"):  # GLFW warns many times before it fails
            yield
    except Exception as error:
        if type(error).__name__ == "FatalError":
            _failure = type(error)(*error.args)
        raise


def choose_opengl() -> None:
    """Without a display, have MuJoCo use OSMesa. This must come before it is imported."""
    is_settled = any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")))
    is_open = sys.platform == "linux" and not (is_settled or "mujoco" in sys.modules)
    if is_open and not os.environ.get("PYOPENGL_PLATFORM") and ctypes.util.find_library("OSMesa"):
        os.environ["MUJOCO_GL"] = "osmesa"


def opengl_advice() -> str:
    """What to do if MuJoCo cannot draw."""
    return (
        f"MUJOCO_GL is {os.environ.get('MUJOCO_GL') or 'not set'}: without a display, install "
        "OSMesa or EGL, and start again with MUJOCO_GL=osmesa or MUJOCO_GL=egl."
    )
