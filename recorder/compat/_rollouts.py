"""The Rollout class."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.codecs import codec_named, raw_bytes
from recorder._formats import rollouts
from recorder._formats.sources import load_json, reading
from recorder._video.encode import read_mp4
from recorder._video.images import painter

PathName = str | os.PathLike[str]


class _Frames(Sequence[Any]):
    """A list of frames that holds each one compressed. A slice is an array."""

    def __init__(self, frames: Iterable[Any] = ()) -> None:
        self._codec = codec_named("gzip")
        self._items: list[tuple[bytes, np.dtype[Any], tuple[int, ...], int]] = []
        for frame in frames:
            self.append(frame)

    def append(self, frame: Any) -> None:
        array = np.asarray(frame)
        data = self._codec.compress(raw_bytes(array))
        self._items.append((data, array.dtype, array.shape, array.nbytes))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._items[0][2]) if self._items else (0,)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return np.array([self[each] for each in range(len(self))[index]])
        data, dtype, shape, size = self._items[index]
        return np.frombuffer(self._codec.decompress(data, size), dtype).reshape(shape).copy()


class Rollout:
    """Frames, actions and rewards, saved as `{name}.mp4` (lossless H.264) and `{name}.json`."""

    def __init__(self, name: str, agent_name: str, basepath: PathName = "rollouts") -> None:
        self.name, self.agent_name = name, agent_name
        self.path = Path(basepath, name)
        self.frames = _Frames()
        self.actions: list[Any] = []
        self.rewards: list[Any] = []
        self._own_file: Path | None = None

    def add_state_action_pair(self, frame: Any, action: Any) -> None:
        """Add a frame, and the action taken on it. Both are copied."""
        self.frames.append(frame)
        self.actions.append(action.copy() if isinstance(action, np.ndarray) else action)

    def add_reward(self, reward: Any) -> None:
        """Add a reward."""
        self.rewards.append(reward)

    def get_state_action_pair(self, index: int) -> tuple[Array, Any]:
        """One frame and its action."""
        return self.frames[index], self.actions[index]

    def get_state_action_pairs(self) -> Iterator[tuple[Array, Any]]:
        """Each frame with its action."""
        return zip(self.frames, self.actions, strict=False)

    def save_to_file(self, *, overwrite: bool = False) -> None:
        """Write both files. Another rollout's of the same name stay, unless `overwrite`."""
        path = Path(f"{self.path}.json").resolve()
        if path.exists() and path != self._own_file and not overwrite:
            raise FileExistsError(f"{path} exists already: use another name, or overwrite=True.")
        if not len(self.frames):
            raise InputError(f"Rollout {self.name!r} has no frames: add some before saving it.")
        paint, shape = painter(np.asarray(self.frames[:1]), "auto"), np.shape(self.frames[0])

        def picture(frame: Array) -> Array:
            if frame.shape != shape:
                raise InputError(
                    f"A frame has shape {frame.shape}, expected {shape} like the first."
                )
            return paint(frame)

        pictures = map(picture, self.frames)
        rollouts.write_pair(path, pictures, self.actions, self.rewards, self.agent_name)
        self._own_file = path

    @classmethod
    def from_saved_path(cls, path: PathName, basepath: PathName, limit: int | None = None) -> Self:
        """Load the pair of the .json file `path`; at most `limit` frames, actions and rewards."""
        file = Path(path)
        with reading(file):
            data = load_json(file)
            rollout = cls(file.stem, data["agent"], basepath)
            rollout.actions, rollout.rewards = data["actions"][:limit], data["rewards"][:limit]
            rollout.frames = _Frames(itertools.islice(read_mp4(file.with_suffix(".mp4")), limit))
        rollout._own_file = file.resolve() if limit is None else None
        return rollout


def load_rollouts(dir_path: PathName) -> Iterator[Rollout]:
    """Each rollout of a folder, by name. Other JSON files are ignored."""
    for path in rollouts.json_files(Path(dir_path).iterdir()):
        yield Rollout.from_saved_path(path, dir_path)
