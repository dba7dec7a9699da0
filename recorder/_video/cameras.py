"""Cameras: the columns of an episode that can be shown as frames, and how to paint their rows."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._base.cached import cached
from recorder._base.errors import InputError, logger
from recorder._data.names import as_final, find_column, under
from recorder._data.schema import ColumnType, is_image
from recorder._envs.recipe import read_recipe
from recorder._storage.stored_episode import StoredEpisode
from recorder._video import images

_SAMPLE_ROWS = 32
_RANGE_BYTES = 128 * 2**20
"""A column's range is that of all its rows up to this size, and of evenly spread ones past it."""
_TERMINALS = ("tty_chars", "chars")
"""NetHack's screens of character codes, the best to show first."""


class NoFrames(InputError):
    """An episode has nothing to show in the view that was asked for."""


def camera_names(types: Mapping[str, ColumnType]) -> list[str]:
    """The columns that hold pictures, the best to show first; or else the observations' text.

    >>> rgb, depth = ColumnType(np.dtype("u1"), (9, 9, 3)), ColumnType(np.dtype("f4"), (9, 9))
    >>> camera_names({"attention": depth, "obs/depth": depth, "obs/rgb": rgb})
    ['obs/rgb', 'obs/depth', 'attention']
    """
    observed = under(types, find_column("observations", types) or "")

    def rank(path: str) -> tuple[bool, ...]:
        (dtype, shape), name = types[path], path.rpartition("/")[2]
        is_grey = images.channel_count(shape) != 3
        return path not in observed, is_grey, *(name != x for x in _TERMINALS), dtype != np.uint8

    pictures = sorted((path for path in types if is_image(*types[path])), key=rank)
    texts = [path for path in observed if types[path].dtype.kind == "U" and not types[path].shape]
    return pictures if set(pictures) & set(observed) else texts + pictures


def is_text(path: str, row: ColumnType) -> bool:
    """Whether a camera has screens of text, and not pictures."""
    is_grid = row.dtype == np.uint8 and len(row.shape) == 2
    return row.dtype.kind == "U" or (is_grid and path.rpartition("/")[2] in _TERMINALS)


def as_text(row: Any) -> str:
    """A row of a camera that `is_text`."""
    if np.ndim(row) < 2:
        return str(row)
    return "\n".join(line.clip(32).tobytes().decode("cp437") for line in row)


def choose_camera(episode: StoredEpisode, names: Sequence[str], wanted: str | None) -> str:
    """The best of `names` that `wanted` names, in whole or by some of its levels."""
    if wanted in names:
        return str(wanted)
    for name in names:
        if wanted is None or f"/{wanted}/" in f"/{name}/":
            return name
    if names:
        only = ", ".join(names)
        raise InputError(f"Episode {episode.summary.id} has no camera {wanted!r}, only {only}.")
    raise NoFrames(f"Episode {episode.summary.id} has no observations that are pictures or text.")


def observation_painter(
    episode: StoredEpisode, name: str, sample: Array, span: images.Levels, channels: images.Channels
) -> images.Painter:
    """How to paint the camera `name`, whose rows are like `sample` and hold values in `span`."""
    is_grid_env = str(read_recipe(episode.recipe).id).startswith(("MiniGrid", "BabyAI"))
    if is_grid_env and sample.shape[3:] == (3,) and sample[0].max() <= 10:
        return images.paint_grid
    if sample.dtype == np.uint8:
        return images.painter(sample, channels)
    levels = images.levels_for(*span, is_depth="depth" in name.lower())
    return images.painter(sample, channels, levels)


class Frames(ABC):
    """One view of an episode: RGB arrays, or screens of text."""

    view: Literal["film", "game", "scene", "agent"] = "agent"
    source = "the stored observations"
    is_text = False
    camera: str | None = None
    cameras: Sequence[str] = ()
    """All columns, or cameras of the scene, that could be shown. `camera` is the one that is."""
    note: str | None = None
    """What whoever watches should know, such as why `auto` had to settle for this view."""

    @property
    def caption(self) -> str:
        """Where the frames come from, with the note."""
        view = "This is the agent's view, from" if self.view == "agent" else "From"
        return f"{view} {self.source}. {self.note or ''}".strip()

    @abstractmethod
    def __len__(self) -> int:
        """T + 1, or T if the frame after the last action is unknown."""

    @abstractmethod
    def read(self, start: int = 0, stop: int | None = None, stride: int = 1) -> Iterator[Any]:
        """The frames that the slice `[start:stop:stride]` has, in bounded memory."""

    def span(self, start: int, stop: int | None, stride: int = 1) -> range:
        """The steps that the slice `[start:stop:stride]` has."""
        return range(len(self))[start:stop:stride]


class Blank(NamedTuple):
    """In the place of a frame that could not be drawn."""

    reason: str


class DrawnFrames(Frames):
    """Frames that take time to make, so that the viewer makes them in the background."""

    @abstractmethod
    def steps(self) -> Generator[Callable[[], Any]]:
        """Yields one callback a step that gives its frame or a `Blank`. Callers may skip it."""

    def read(self, start: int = 0, stop: int | None = None, stride: int = 1) -> Iterator[Any]:
        span, good, blanks = self.span(start, stop), None, list[Blank]()
        with closing(self.steps()) as steps:
            for draw in itertools.islice(steps, span.start, span.stop, stride):
                if isinstance(frame := draw(), Blank):
                    blanks.append(frame)
                    if good is not None:
                        yield self._black(good)
                    continue
                if good is None:  # only now is the size of the first ones known
                    yield from (self._black(frame) for _ in blanks)
                yield (good := frame)
        if blanks and good is None:
            raise NoFrames(blanks[0].reason)
        if blanks:
            logger.warning("%s That frame is blank, as is any other like it.", blanks[0].reason)

    def _black(self, like: Any) -> Any:
        return "" if self.is_text else np.zeros_like(like)


class SideBySide(Frames):
    """Several stored cameras of pictures in one grid."""

    def __init__(self, parts: Sequence[Frames]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return min(map(len, self._parts))

    def read(self, start: int = 0, stop: int | None = None, stride: int = 1) -> Iterator[Any]:
        span = self.span(start, stop)
        rows = zip(*(x.read(span.start, span.stop, stride) for x in self._parts), strict=True)
        return map(images.grid, rows)


class StoredFrames(Frames):
    """The frames of one stored column."""

    def __init__(
        self, episode: StoredEpisode, camera: str | None, channels: images.Channels = "auto"
    ) -> None:
        self.cameras = camera_names(episode.types)
        self.camera = self._name = name = choose_camera(episode, self.cameras, camera)
        self.is_text = is_text(name, episode.types[name])
        self._episode, self._channels = episode, channels
        is_observed = name.partition("/")[0] == find_column("observations", episode.columns)
        self._has_final = is_observed and as_final(name) in episode.final_paths

    def __len__(self) -> int:
        return len(self._episode) + self._has_final

    def read(self, start: int = 0, stop: int | None = None, stride: int = 1) -> Iterator[Any]:
        episode, steps = self._episode, self.span(start, stop)
        blocks = episode.blocks(self._name, steps.start, steps.stop)
        rows = itertools.chain.from_iterable(block[self._name] for block in blocks)
        if len(episode) in steps:
            rows = itertools.chain(rows, [episode.final_leaves()[as_final(self._name)]])
        return map(
            as_text if self.is_text else self._paint, itertools.islice(rows, 0, None, stride)
        )

    @cached
    def _paint(self) -> images.Painter:
        sample = self._episode.read(self._name, 0, _SAMPLE_ROWS)
        span = (0, 255) if sample.dtype == np.uint8 else images.finite_range(self._spread_rows())
        return observation_painter(self._episode, self._name, sample, span, self._channels)

    def _spread_rows(self) -> Iterator[Array]:
        episode = self._episode
        block_bytes = _SAMPLE_ROWS * episode.types[self._name].nbytes
        starts = range(0, len(episode), _SAMPLE_ROWS)
        stride = 1 + len(starts) * block_bytes // _RANGE_BYTES
        for start in starts[::stride]:
            yield episode.read(self._name, start, start + _SAMPLE_ROWS)
        if self._has_final:
            yield episode.final_leaves()[as_final(self._name)]
