"""A seed for every episode, because autoreset passes none and replay rests on it."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from recorder._base.arrays import snapshot
from recorder._base.errors import InputError


class SeedEachEpisode(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Resets a single env with a new seed every time, and reports it as `seed` in the info.

    The seeds come from a generator of its own. It starts from `seed`, and again from any seed
    that `reset` is given, so a seeded run stays reproducible. With `bits=32` they also suit envs
    that seed a `RandomState`, as those of dm_control do.

    >>> env = SeedEachEpisode(gymnasium.make("CartPole-v1"), seed=0, bits=32)
    >>> first, second = (env.reset()[1]["seed"] for _ in range(2))
    >>> first != second and max(first, second) < 2**32
    True
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        *,
        seed: int | Sequence[int] | None = None,
        bits: int = 63,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise TypeError(
                f"env is a {type(env).__name__}, expected a single env: "
                'use make_vec(..., vectorization_mode="sync", wrappers=[SeedEachEpisode]).'
            )
        if bits not in range(1, 64):
            raise InputError(f"bits is {bits!r}, expected a whole number from 1 to 63.")
        super().__init__(env)
        self._num_seeds = 2 ** int(bits)
        self._seeds = np.random.default_rng(seed)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            seed = int(self._seeds.integers(self._num_seeds))
        else:
            self._seeds = np.random.default_rng(seed)
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "seed": seed}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:  # the reset that follows may reuse the env's array and dict
            observation, info = copy.deepcopy(observation), snapshot(info, as_numpy=False)
        return observation, reward, terminated, truncated, info
