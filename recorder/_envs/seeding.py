"""A seed for every episode, because autoreset passes none and replay rests on it."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np


class SeedEachEpisode(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Draws a 63-bit seed from its own `stream` at each reset, and reports it as `seed`."""

    def __init__(self, env: gymnasium.Env[Any, Any], stream: Sequence[int]) -> None:
        super().__init__(env)
        self._seeds = np.random.default_rng(stream)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        seed = int(self._seeds.integers(2**63)) if seed is None else seed
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "seed": seed}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:  # the reset that follows may reuse the env's array
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info
