"""Step this rank's envs, gather time-major buffers, and find the rows that are not finite."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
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
    """What one rank's envs did between two updates, as `[steps, envs, ...]` arrays."""

    observations: Array
    """This has one more step than the others: where the next rollout begins."""
    actions: Array
    rewards: Array
    dones: Array
    rooms: Array | None
    """The room in which each observation was made, for envs that have rooms."""
    last_rooms: Array
    """Those of the last observations."""
    ends: list[EpisodeEnd]
    seeds: Array
    """The seed of each row's episode, which no other episode of the run has."""

    def running_ends(self) -> list[EpisodeEnd]:
        """An end for each running episode, with the last row of a block. It shares no memory."""
        finals = self.observations[-1].copy()
        return [
            EpisodeEnd(
                env=env,
                terminated=False,
                truncated=False,
                cut_short=True,
                final_observation=finals[env],
                rooms=[] if self.rooms is None else [self.last_rooms[env].item()],
                seed=seed,
            )
            for env, seed in enumerate(self.seeds[-1].tolist())
            if not self.dones[-1, env]
        ]


class Lumps:
    """This rank's envs, as `num_lumps` vector envs of equal size.

    They reset in the step that ends an episode, so every row is a transition, and the learner
    needs no mask.
    """

    def __init__(self, config: Config, stream: Sequence[int]) -> None:
        """Each env draws its episodes' seeds from `stream` and its own number."""

        def make(index: int) -> AnyEnv:
            return SeedEachEpisode(config.env_choice().make(), seed=[*stream, index])

        steps, envs = config.rollout_steps, config.num_envs
        size = envs // config.num_lumps
        self._lumps: dict[int, Any] = {}  # by the number of their first env
        for first in range(0, envs, size):
            makers = [partial(make, index) for index in range(first, first + size)]
            lump = SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)
            self._lumps[first] = lump
        self._observations = _buffer(steps + 1, envs, lump.single_observation_space)
        self._actions = _buffer(steps, envs, lump.single_action_space)
        self._rewards = np.zeros((steps, envs))
        self._dones = np.zeros((steps, envs), bool)
        self._rooms = np.zeros((steps + 1, envs), np.int64)
        self._seeds = np.zeros((steps, envs), np.int64)
        self._running_seeds = [0] * envs
        self._has_rooms = False
        self.reset()

    def reset(self) -> None:
        """Begin a new episode in every env."""
        for first, lump in self._lumps.items():
            envs = slice(first, first + lump.num_envs)
            self._observations[-1, envs], info = lump.reset()
            self._running_seeds[envs] = info["seed"].tolist()
            self._has_rooms = "room" in info
            self._rooms[-1, envs] = info.get("room", 0)

    def collect(self, act: Callable[[Array], Array]) -> Rollout:
        """Play one rollout. Its arrays are reused by the next."""
        self._observations[0] = self._observations[-1]
        self._rooms[0] = self._rooms[-1]
        ends = []
        for t in range(len(self._actions)):
            self._seeds[t] = self._running_seeds
            self._actions[t] = act(self._observations[t])
            for first in self._lumps:
                ends += self._step(first, t)
        return Rollout(
            observations=self._observations,
            actions=self._actions,
            rewards=self._rewards,
            dones=self._dones,
            rooms=self._rooms[:-1] if self._has_rooms else None,
            last_rooms=self._rooms[-1],
            ends=ends,
            seeds=self._seeds,
        )

    def close(self) -> None:
        """Close the envs."""
        for lump in self._lumps.values():
            lump.close()

    def _step(self, first: int, t: int) -> list[EpisodeEnd]:
        """Fill row `t` for the lump that begins at env `first`. Return the episodes that end."""
        lump = self._lumps[first]
        envs = slice(first, first + lump.num_envs)
        actions = self._actions[t, envs].copy()  # an env may change them
        observations, rewards, terminated, truncated, info = lump.step(actions)
        dones = terminated | truncated
        self._observations[t + 1, envs] = observations
        self._rewards[t, envs] = rewards
        self._dones[t, envs] = dones
        self._rooms[t + 1, envs] = _rooms(info, self._rooms[t, envs])
        ends = []
        for index in dones.nonzero()[0].tolist():
            last_room = _rooms(info["final_info"], self._rooms[t, envs])[index]
            end = EpisodeEnd(
                env=first + index,
                stop=t + 1,
                terminated=terminated[index],
                truncated=truncated[index],
                final_observation=np.array(info["final_obs"][index], self._observations.dtype),
                rooms=[last_room] if self._has_rooms else [],
                seed=self._running_seeds[first + index],
            )
            ends.append(end)
            self._running_seeds[first + index] = int(info["seed"][index])
        return ends


def _buffer(steps: int, envs: int, space: Any) -> Array:
    return np.zeros((steps, envs, *space.shape), space.dtype)


def _rooms(info: Mapping[str, Any], before: Array) -> Array:
    """The room of each env after a step. An env that names no room has stayed where it was."""
    return np.where(info["_room"], info["room"], before) if "room" in info else before


class Use(IntEnum):
    """What a stream is for. Evaluation has its own, so that it plays no episode of the training."""

    ENVS = 0
    AGENT = 1
    WARM_UP = 2
    EVALUATED_ENVS = 3
    EVALUATED_AGENT = 4


def stream(use: Use, seed: int, rank: int, attempt: int = 0) -> list[int]:
    """The seed of one random stream, which no other use, seed, rank or attempt shares."""
    # numpy runs a stream's 32-bit words together, so the seed always takes two of them.
    high, low = divmod(seed, 2**32)
    return [use.value, attempt, rank, high, low]


@dataclass(frozen=True, kw_only=True)
class Fault:
    """Where one rank's rollout has gone wrong."""

    what: str
    """Such as "the reward"."""
    step: int
    """The step of the rollout that a message names."""
    env: int
    rows: Array
    """`[steps, envs]` flags of the rows whose episodes must be stored."""
    is_from_env: bool
    loss: float = 0.0

    @property
    def blame(self) -> list[float]:
        """What ranks compare, since one's fault reaches the others through the gradient."""
        return [self.is_from_env, self.loss]


def env_fault(rollout: Rollout) -> Fault | None:
    """The earliest observation or reward that is not finite, if there is one."""
    observations = _not_finite(rollout.observations)
    # An observation that no row holds goes with the row that it follows.
    following = np.zeros_like(rollout.dones)
    following[-1] = observations[-1]
    for end in rollout.ends:
        if end.stop and not np.isfinite(end.final_observation).all():
            following[end.stop - 1, end.env] = True
    kinds = {
        "the observation": observations[:-1],
        "the reward": _not_finite(rollout.rewards),
        "the next observation": following,
    }
    rows = np.logical_or.reduce(list(kinds.values()))
    if not rows.any():
        return None
    step, env = np.argwhere(rows)[0].tolist()
    what = next(name for name, flags in kinds.items() if flags[step, env])
    return Fault(what=what, step=step, env=env, rows=rows, is_from_env=True)


def learner_fault(losses: Array) -> Fault:
    """The row that most likely ruined a gradient, given each row's `[steps, envs]` loss.

    Of several equally bad rows it is the latest, because returns carry a spike back in time.
    """
    sizes = np.where(np.isnan(losses), np.inf, np.abs(losses))
    worst = float(sizes.max())
    rows = sizes == worst
    step, env = np.argwhere(rows)[-1].tolist()
    what = "the loss" if math.isinf(worst) else "the gradient"
    return Fault(what=what, step=step, env=env, rows=rows, is_from_env=False, loss=worst)


def _not_finite(array: Array) -> Array:
    """`[steps, envs]` flags for a `[steps, envs, ...]` array."""
    if array.dtype.kind != "f":
        return np.zeros(array.shape[:2], bool)
    return np.asarray(~np.isfinite(array).reshape(*array.shape[:2], -1).all(axis=2))
