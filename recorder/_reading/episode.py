"""`Episode`: one kept episode, as users see it."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import logger
from recorder._envs.catalog import AnyEnv
from recorder._replay.own_env import MakeEnv
from recorder._replay.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.clips import VideoOptions, View, showing
from recorder._video.images import Channels
from recorder._video.notebook import episode_html


class Episode:
    """The columns of a kept episode, which are read from its file when you ask for them.

    `episode["actions"]` is a `[T, ...]` array, or a dict or tuple of them if it was recorded so.
    A path such as `"observations/image"` picks one part.

    >>> from recorder import Recorder, open_run
    >>> with Recorder("runs/walk", num_envs=1) as recorder:
    ...     recorder.record({"actions": [[7, 8, 9]]}, layout="env_major", ends=[[0, 0, 1]])
    >>> episode = open_run("runs/walk")[0]
    >>> episode
    <Episode 0:0, score nan; actions: int64[3]>
    >>> episode["actions"], episode.read("actions", 1)
    (array([7, 8, 9]), array([8, 9]))
    """

    def __init__(self, stored: StoredEpisode, make_env: MakeEnv | None = None) -> None:
        self._stored, self._make_env = stored, make_env
        self.summary = stored.summary

    def __len__(self) -> int:
        return len(self._stored)

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __getitem__(self, name: str) -> Any:
        return self._stored.read(name)

    def __eq__(self, other: object) -> bool:
        """Whether both are the same episode of the same file."""
        if not isinstance(other, Episode):
            return NotImplemented
        return self._stored == other._stored

    def __hash__(self) -> int:
        return hash(self._stored)

    def __repr__(self) -> str:
        types = self._stored.types.items()
        shapes = ", ".join(f"{path}: {row.dtype}{[len(self), *row.shape]}" for path, row in types)
        return f"<Episode {self.summary.id}, score {self.summary.score:g}; {shapes}>"

    def _repr_html_(self) -> str:
        """A notebook cell plays the episode."""
        return episode_html(self._stored, repr(self), self._replayer(False))

    @property
    def columns(self) -> tuple[str, ...]:
        """The path of every array, in the order recorded."""
        return self._stored.columns

    @property
    def final_observation(self) -> Any:
        """The observation that the last action led to, or None if the recorder never saw it."""
        return self._stored.final_observation()

    @property
    def info(self) -> dict[str, Any]:
        """What the caller passed as `EpisodeEnd.info`."""
        return self._stored.info

    @property
    def origin(self) -> dict[str, Any] | None:
        """Where `recorder copy` first took it from: the `run`, its `run_id`, and its `id` there."""
        return self._stored.origin

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> Any:
        """`episode[name][start:stop]`, decoding only the chunks that it needs."""
        return self._stored.read(name, start, stop)

    def restore(
        self, step: int = 0, *, render_mode: str | None = None, allow_import: bool = False
    ) -> tuple[AnyEnv, Any]:
        """A new env that has played the first `step` actions, and the observation of row `step`.

        It works by replay, and raises ValueError if the episode cannot be replayed or a step on
        the way differs. Close the env when you are done. `allow_import` imports the modules that
        the run names for its env, which runs their code.
        """
        return self._replayer(allow_import).restore(self._stored, step, render_mode)

    def frames(
        self,
        *,
        view: View = "auto",
        camera: str | None = None,
        channels: Channels = "auto",
        start: int = 0,
        stop: int | None = None,
        allow_import: bool = False,
    ) -> Array:
        """The episode as `[frames, height, width, 3]` bytes, or as its screens if it has only text.

        The options are those of `recorder video`. `start` and `stop` work as in a slice.
        """
        options = VideoOptions(view=view, camera=camera, channels=channels, start=start, stop=stop)
        frames = options.frames(self._stored, self._replayer(allow_import))
        _say_source(frames.view, frames.source, frames.note)
        items = frames.read(start, stop)
        if frames.is_text:
            return np.array(list(items), str)
        first = next(items)
        return np.fromiter(itertools.chain([first], items), (np.uint8, first.shape))

    def video(
        self,
        path: str | os.PathLike[str],
        *,
        view: View = "auto",
        camera: str | None = None,
        curves: str | Sequence[str] = (),
        fps: float | None = None,
        channels: Channels = "auto",
        start: int = 0,
        stop: int | None = None,
        allow_import: bool = False,
    ) -> Path:
        """Write an .mp4, or a .cast of text, as `recorder video` does. Return the file's path."""
        names = [curves] if isinstance(curves, str) else curves
        options = VideoOptions(
            view=view,
            camera=camera,
            curves=names,
            fps=fps,
            channels=channels,
            start=start,
            stop=stop,
        )
        clip = options.write(self._stored, Path(path).expanduser(), self._replayer(allow_import))
        _say_source(clip.view, clip.source, clip.note)
        return clip.path

    def _replayer(self, allow_import: bool) -> Replayer:
        return Replayer(allow_import=allow_import, make_env=self._make_env)


def _say_source(view: str, source: str, note: str | None) -> None:
    logger.info("The frames are from %s.", source)
    if note:
        logger.warning("%s. %s", showing(view), note)
