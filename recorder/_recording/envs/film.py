"""Film: what an env renders during some episodes, within a share of the time."""

import io
import math
import numbers
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from recorder._base.arrays import Array, to_array
from recorder._base.errors import InputError, require
from recorder._storage.file_format import files_in
from recorder._storage.journal.interrupts import is_from_handler

DEFAULT_SHARE = 0.01
MAX_SECONDS, MAX_BYTES = 60.0, 64 * 2**20
"""The film of one episode ends once it has taken this much."""

_KEEPING_SECONDS, _STORED_BYTES_A_SECOND = 0.015, 10**8
"""About what it costs to store an episode, and its frames."""
_LOSSLESS_PIXELS = 256 * 256
_MOST_FAILURES = 3
_MODES = ("rgb_array", "ansi")
_budgets: dict[Path, "Budget"] = {}


def film_share(film: Any, env: Any) -> float:
    """The `film` argument as a share of the time, or an error if `env` cannot be filmed."""
    if not (isinstance(film, numbers.Real) and 0 <= float(film) <= 1):
        raise InputError(f"film is {film!r}, expected True, False, or a share such as 0.05.")
    if not film:
        return 0.0
    mode = str(getattr(env, "render_mode", None))
    if mode == "human" or mode.endswith("_list"):  # a call would open a window, or take its frames
        raise InputError(f'film needs render_mode="rgb_array" or "ansi", and the env has {mode!r}.')
    if mode != "ansi":
        require("PIL.Image", "view")
    return DEFAULT_SHARE if film is True else float(film)


class Budget:
    """When the envs of this process may next begin a film for one folder.

    Each second of filming puts that off, until the time since has paid for it.
    """

    def __init__(self) -> None:
        self._due, self._failures, self._is_warm = -math.inf, 0, False

    @staticmethod
    def of(folder: Path) -> "Budget":
        """That of a folder. It outlasts the envs, since some programs make one for each episode."""
        budget = _budgets.setdefault(folder, Budget())
        if not _count_files(folder):
            budget.clear()
        return budget

    def clear(self) -> None:
        """A new run begins, whose first episode is filmed."""
        self._due, self._failures, self._is_warm = -math.inf, 0, False

    def begin(self) -> bool:
        """Whether a film may begin now. No time that has gone unused is saved up."""
        now = time.monotonic()
        if now < self._due or self._failures >= _MOST_FAILURES:
            return False
        self._due = now
        return True

    def put_off(self, seconds: float) -> None:
        """Let the next film wait so much longer."""
        self._due += seconds

    def warm_up(self) -> bool:
        """True only for the first frame of all, which loads libraries and is not paid for."""
        was_cold, self._is_warm = not self._is_warm, True
        return was_cold

    def note_opening(self, *, has_failed: bool, is_final: bool = False) -> None:
        """Films stop for good if their first frame keeps failing."""
        self._failures = (self._failures + (_MOST_FAILURES if is_final else 1)) * has_failed


class Film:
    """Renders and encodes the frames of one episode."""

    def __init__(self, budget: Budget, share: float, folder: Path) -> None:
        """The run's processes split the `share`, since a vector step waits for each in turn."""
        self._budget, self._share = budget, share / max(_count_files(folder), 1)
        self.frames, self._seconds, self._bytes = 0, 0.0, 0
        self._shape: tuple[int, ...] | None = None
        self._format = "png"
        self._charge(_KEEPING_SECONDS)

    @property
    def is_full(self) -> bool:
        """Whether the film must end here."""
        return self._seconds > MAX_SECONDS or self._bytes > MAX_BYTES

    def frame(self, env: Any, *, is_batch: bool) -> bytes:
        """What the env renders now, as a PNG or JPEG file or as UTF-8. InputError if that fails."""
        started, file = time.perf_counter(), b""
        try:
            file = self._encoded(_first_of(_render(env)) if is_batch else _render(env))
        except Exception as error:
            if is_from_handler(error):
                raise
            uses_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
            if not self.frames:  # MuJoCo aborts the process at its second try for OpenGL
                self._budget.note_opening(has_failed=True, is_final=uses_mujoco)
            said = str(error) if isinstance(error, InputError) else f"raised {error!r}"
            advice = " Without a display, set MUJOCO_GL=egl or osmesa." * uses_mujoco
            raise InputError(f"render() {said:.300}.{advice}") from None
        finally:
            seconds = time.perf_counter() - started + len(file) / _STORED_BYTES_A_SECOND
            self._charge(seconds * self._share if self._budget.warm_up() else seconds)
        if not self.frames:
            self._budget.note_opening(has_failed=False)
        self.frames, self._bytes = self.frames + 1, self._bytes + len(file)
        return file

    def call_off(self) -> None:
        """The episode has had no step, so the next is filmed in its place."""
        self._budget.put_off(-self._seconds / self._share)

    def _charge(self, seconds: float) -> None:
        self._seconds += seconds
        self._budget.put_off(seconds / self._share)

    def _encoded(self, frame: Any) -> bytes:
        picture = None if isinstance(frame, str) else _as_picture(frame)
        shape = () if picture is None else picture.shape
        if self._shape not in (None, shape):
            raise InputError("gave frames of different shapes")
        is_first, self._shape = self._shape is None, shape
        if picture is None:
            return str(frame).encode(errors="replace")
        if is_first and shape[0] * shape[1] > _LOSSLESS_PIXELS:
            self._format = min(("png", "jpeg"), key=lambda kind: len(_saved(picture, kind)))
        return _saved(picture, self._format)


def _count_files(folder: Path) -> int:
    with suppress(OSError):
        return len(files_in(folder))
    return 0


def _render(env: Any) -> Any:
    """`env.render()`. An env that was made without a render mode has one for this call."""
    base = env.unwrapped
    offered = (getattr(env, "metadata", None) or {}).get("render_modes", ())
    mode = next((mode for mode in _MODES if mode in offered), None)
    if mode is None or getattr(base, "render_mode", None) is not None:
        return env.render()
    base.render_mode = mode
    try:
        return env.render()
    finally:
        base.render_mode = None


def _first_of(frames: Any) -> Any:
    """The first env's frame. A batch of envs may also render one picture for all."""
    is_batch = isinstance(frames, list | tuple) or getattr(frames, "ndim", 0) == 4
    return frames[0] if is_batch else frames


def _as_picture(frame: Any) -> Array:
    if frame is None:
        raise InputError('returned None: make the env with render_mode="rgb_array"')
    array = to_array(frame)
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    if array.dtype.kind not in "buif" or array.shape[2:] not in ((), (1,), (3,), (4,)):
        array = np.zeros(0)
    if array.ndim < 2 or not array.size:
        raise InputError(f"gave {frame!r:.60}, expected text, or a picture [height, width, 3]")
    if array.dtype != np.uint8:
        white = 1 if array.dtype.kind in "bf" and array.max() <= 1 else 255
        if not (array.min() >= 0 and array.max() <= white):
            raise InputError("gave values that are neither 0 to 1 nor 0 to 255")
        array = (array * (255 / white)).round().astype(np.uint8)
    return array[..., :3] if array.shape[2:] in ((3,), (4,)) else array.reshape(array.shape[:2])


def _saved(picture: Array, kind: str) -> bytes:
    file, image = io.BytesIO(), require("PIL.Image", "view").fromarray(picture)
    image.save(file, kind, **({"compress_level": 1} if kind == "png" else {"quality": 88}))
    return file.getvalue()
