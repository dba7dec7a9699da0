"""The rivals: the real Minari, and a baseline that works as RND's recorder does."""

import os
import pickle
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium
import minari
import numpy as np
from gymnasium import spaces

from benchmarks.play import Block, Play

DATASET = "bench-v0"


def copy_and_pickle(
    folder: Path, envs: int, blocks: Iterable[Block], layout: str, *, keep: bool
) -> None:
    """Copy each env's slice of each column; join and pickle those of an episode that is kept."""
    pieces = [defaultdict(list) for _ in range(envs)]
    for buffers, ends in blocks:
        if layout == "time_major":
            buffers = {name: buffer.swapaxes(0, 1) for name, buffer in buffers.items()}
        starts = [0] * envs
        for end in ends:
            episode, start = pieces[end.env], starts[end.env]
            for name, buffer in buffers.items():
                episode[name].append(buffer[end.env, start : end.stop].copy())
            if keep:
                with (folder / "episodes.pk").open("ab") as file:
                    whole = {name: np.concatenate(parts) for name, parts in episode.items()}
                    pickle.dump(whole, file, pickle.HIGHEST_PROTOCOL)
            episode.clear()
            starts[end.env] = end.stop
        for env, start in enumerate(starts):
            for name, buffer in buffers.items():
                pieces[env][name].append(buffer[env, start:].copy())


class Rerun(gymnasium.Env[Any, Any]):
    """Gives Minari the stored play as an env, so that it does not pay for emulation."""

    def __init__(self, play: Play) -> None:
        frames = play.columns["observations"]
        low, high = (0, 255) if frames.dtype == np.uint8 else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, frames.shape[2:], frames.dtype)
        self.action_space = spaces.Discrete(18)
        self._episodes = play.episodes()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        columns, final = next(self._episodes)
        first, *later = columns["observations"]
        last = np.arange(len(later) + 1) == len(later)
        self._steps = zip([*later, final], columns["rewards"].tolist(), last.tolist(), strict=True)
        return first, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return *next(self._steps), False, {}


def collect_with_minari(folder: Path, play: Play) -> None:
    """`DataCollector`, lossless."""
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    with warnings.catch_warnings(action="ignore"):  # it asks for an author, a licence and so on
        env = minari.DataCollector(Rerun(play), jpeg_encoding=False)
        for columns, _ in play.episodes():
            env.reset()
            for action in columns["actions"]:
                env.step(action)
        env.create_dataset(DATASET)
        env.close()


def read_with_minari(folder: Path) -> int:
    dataset = minari.MinariDataset(folder / DATASET / "data")
    return sum(len(episode.actions) for episode in dataset)
