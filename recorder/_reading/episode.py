"""`Episode`: one kept episode, as users see it."""

from collections.abc import Iterator
from typing import Any

from recorder._storage.stored_episode import StoredEpisode


class Episode:
    """The columns of a kept episode, which are read from its file when you ask for them.

    `episode["actions"]` is a `[T, ...]` array, or a dict or tuple of them if it was recorded so.
    A path such as `"observations/image"` picks one part.

    >>> from recorder import Recorder, open_run
    >>> with Recorder("runs/walk", num_envs=1) as recorder:
    ...     recorder.record({"actions": [[7, 8, 9]]}, layout="env_major", ends=[[0, 0, 1]])
    >>> episode = open_run("runs/walk")[0]
    >>> episode
    <Episode 0:0, score 0; actions: int64[3]>
    >>> episode["actions"], episode.read("actions", 1)
    (array([7, 8, 9]), array([8, 9]))
    """

    def __init__(self, stored: StoredEpisode) -> None:
        self._stored = stored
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
        return self._stored.is_same(other._stored)

    def __hash__(self) -> int:
        return hash((self.summary.id, self.summary.end_time))

    def __repr__(self) -> str:
        types = self._stored.types.items()
        shapes = ", ".join(f"{path}: {row.dtype}{[len(self), *row.shape]}" for path, row in types)
        return f"<Episode {self.summary.id}, score {self.summary.score:g}; {shapes}>"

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

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> Any:
        """`episode[name][start:stop]`, decoding only the chunks that it needs."""
        return self._stored.read(name, start, stop)
