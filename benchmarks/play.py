"""Real random play, made once and then fed to every rival alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from recorder import EpisodeEnd, Recorder
from recorder._envs.catalog import EnvChoice

BLOCK = 128
Block = tuple[dict[str, np.ndarray], list[EpisodeEnd]]


@dataclass(frozen=True)
class Play:
    """`[envs, steps, ...]` columns. The last row of each env ends an episode."""

    columns: dict[str, np.ndarray]
    ends: list[EpisodeEnd]

    @classmethod
    def of(cls, env_id: str, envs: int, steps: int) -> "Play":
        rows, ends = [], []
        with EnvChoice(id=env_id).make() as env:
            env.action_space.seed(0)
            observation, _ = env.reset(seed=0)
            for index, t in np.ndindex(envs, steps):
                action = env.action_space.sample()
                following, reward, terminated, truncated, _ = env.step(action)
                rows.append((observation, action, reward))
                observation = following
                if terminated or truncated or t == steps - 1:
                    ends.append(EpisodeEnd(env=index, stop=t + 1, final_observation=following))
                    observation, _ = env.reset()
        arrays = (np.array(column) for column in zip(*rows, strict=True))
        shaped = (array.reshape(envs, steps, *array.shape[1:]) for array in arrays)
        return cls(dict(zip(("observations", "actions", "rewards"), shaped, strict=True)), ends)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.columns["actions"].shape

    @property
    def steps(self) -> int:
        return self.columns["actions"].size

    def stacked_last(self) -> "Play":
        """The same frames as (84, 84, 4)."""

        def moved(frames: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(np.moveaxis(frames, -3, -1))

        ends = [replace(end, final_observation=moved(end.final_observation)) for end in self.ends]
        return Play({**self.columns, "observations": moved(self.columns["observations"])}, ends)

    def blocks(self, layout: str) -> list[Block]:
        """Buffers of 128 steps, contiguous in `layout` as a trainer's would be."""
        blocks = []
        for start in range(0, self.shape[1], BLOCK):
            parts = {
                name: column[:, start : start + BLOCK] for name, column in self.columns.items()
            }
            if layout == "time_major":
                parts = {name: part.swapaxes(0, 1) for name, part in parts.items()}
            ends = [
                replace(e, stop=e.stop - start) for e in self.ends if 0 < e.stop - start <= BLOCK
            ]
            blocks.append(({name: part.copy() for name, part in parts.items()}, ends))
        return blocks

    def episodes(self) -> Iterator[tuple[dict[str, np.ndarray], np.ndarray]]:
        """Each episode's columns and final observation."""
        start = 0
        for end in self.ends:
            columns = {name: rows[end.env, start : end.stop] for name, rows in self.columns.items()}
            yield columns, end.final_observation
            start = end.stop % self.shape[1]


def record_all(folder: Path, envs: int, blocks: list[Block], layout: Any, **options: Any) -> None:
    """Our way, keeping every episode."""
    with Recorder(folder, envs, keep=lambda summary: True, **options) as recorder:
        for buffers, ends in blocks:
            recorder.record(buffers, ends=ends, layout=layout)
