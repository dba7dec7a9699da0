"""Step this rank's lumps of envs, and gather what happened into time-major buffers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from launch.config import Config
from recorder import EpisodeEnd, SeedEachEpisode
from recorder._base.arrays import Array
from recorder._envs.catalog import AnyEnv


@dataclass(frozen=True)
class Rollout:
    """`[steps, envs, ...]` arrays. `observations` has one more step: where the next begins."""

    observations: Array
    actions: Array
    rewards: Array
    dones: Array
    rooms: Array | None
    """The room in which each observation was made, for envs that have rooms."""
    ends: list[EpisodeEnd]


class Lumps:
    """Same-step autoreset makes every row a transition, so the learner needs no mask."""

    def __init__(self, config: Config, stream: Sequence[int]) -> None:
        """Each env draws its episodes' seeds from `stream` and its own number."""

        def make(index: int) -> AnyEnv:
            return SeedEachEpisode(config.env_choice().make(), seed=[*stream, index])

        size = config.num_envs // config.num_lumps
        self._lumps: dict[int, Any] = {
            first: SyncVectorEnv(
                [partial(make, first + index) for index in range(size)],
                copy=False,
                autoreset_mode=AutoresetMode.SAME_STEP,
            )
            for first in range(0, config.num_envs, size)
        }
        lump, shape = self._lumps[0], (config.rollout_steps, config.num_envs)
        space, moves = lump.single_observation_space, lump.single_action_space
        self._observations = np.zeros((shape[0] + 1, shape[1], *space.shape), space.dtype)
        self._actions = np.zeros((*shape, *moves.shape), moves.dtype)
        self._rewards, self._dones = np.zeros(shape), np.zeros(shape, bool)
        self._rooms = np.zeros((shape[0] + 1, shape[1]), np.int64)
        self._seeds = [0] * config.num_envs
        self._has_rooms = False
        self.reset()

    def reset(self) -> None:
        """Begin a new episode in every env."""
        for first, lump in self._lumps.items():
            envs = slice(first, first + lump.num_envs)
            self._observations[-1, envs], info = lump.reset()
            self._seeds[envs] = info["seed"].tolist()
            self._has_rooms = "room" in info
            self._rooms[-1, envs] = info.get("room", 0)

    def collect(self, act: Callable[[Array], Array]) -> Rollout:
        """Play one rollout. Its arrays are reused by the next."""
        observations, rooms, ends = self._observations, self._rooms, []
        observations[0], rooms[0] = observations[-1], rooms[-1]
        for t, actions in enumerate(self._actions):
            actions[...] = act(observations[t])
            for first, lump in self._lumps.items():
                envs = slice(first, first + lump.num_envs)
                seen, rewards, terminated, truncated, info = lump.step(actions[envs].copy())
                observations[t + 1, envs], self._rewards[t, envs] = seen, rewards
                self._dones[t, envs] = done = terminated | truncated
                rooms[t + 1, envs] = _rooms(info, rooms[t, envs])
                for index in done.nonzero()[0].tolist():
                    last_room = _rooms(info["final_info"], rooms[t, envs])[index]
                    end = EpisodeEnd(
                        env=first + index,
                        stop=t + 1,
                        terminated=terminated[index],
                        truncated=truncated[index],
                        final_observation=np.array(info["final_obs"][index], observations.dtype),
                        rooms=[last_room] if self._has_rooms else [],
                        seed=self._seeds[first + index],
                    )
                    ends.append(end)
                    self._seeds[first + index] = int(info["seed"][index])
        known_rooms = rooms[:-1] if self._has_rooms else None
        return Rollout(observations, self._actions, self._rewards, self._dones, known_rooms, ends)

    def close(self) -> None:
        """Close the envs."""
        for lump in self._lumps.values():
            lump.close()


def _rooms(info: Mapping[str, Any], before: Array) -> Array:
    """An env that names no room has stayed where it was."""
    return np.where(info["_room"], info["room"], before) if "room" in info else before
