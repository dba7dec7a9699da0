"""What the job asks of an agent, and the one that acts at random."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from launch.collectives import World
from launch.config import Config
from launch.divergence import Fault
from launch.rollout import Rollout
from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.extras import require
from recorder._envs.catalog import AnyEnv


class Update(NamedTuple):
    """What came of learning from one rollout."""

    columns: dict[str, Array]
    """`[steps, envs]` numbers to record."""
    metrics: dict[str, float]
    """Numbers to plot."""
    fault: Fault | None = None
    """Set on every rank if the update was given up, because a loss or gradient was not finite."""


class Agent(Protocol):
    """What chooses actions and learns from them.

    Every method but `act` may communicate, so all ranks must call it at the same point.
    """

    device: str
    """Where it runs, such as "cpu" or "cuda:0"."""
    row_bytes: float
    """The least memory of the host that `learn` takes for each row of a rollout."""

    def act(self, observations: Array) -> Array:
        """One action for each env of this rank."""

    def warm_up(self, rollout: Rollout) -> None:
        """See random play, before any learning."""

    def learn(self, rollout: Rollout) -> Update:
        """Learn from a rollout in which `act` chose the actions."""

    def state(self) -> dict[str, Array]:
        """All that a checkpoint needs."""

    def start(self, state: dict[str, Array]) -> None:
        """Begin from a checkpoint's `state`, or from rank 0's parameters if it is empty."""


class RandomAgent:
    """An agent that samples the action space, and learns nothing."""

    device = "cpu"
    row_bytes = 0.0

    def __init__(self, space: spaces.Space[Any], stream: int | Sequence[int] | None) -> None:
        self._space = copy.deepcopy(space)
        self._space.seed(int(np.random.default_rng(stream).integers(2**63)))

    def act(self, observations: Array) -> Array:
        return np.array([self._space.sample() for _ in observations])

    def warm_up(self, rollout: Rollout) -> None:
        """It has no statistics."""

    def learn(self, rollout: Rollout) -> Update:
        return Update({}, {})

    def state(self) -> dict[str, Array]:
        return {}

    def start(self, state: dict[str, Array]) -> None:
        """It has no state."""


def make_agent(
    config: Config, env: AnyEnv, world: World, stream: Sequence[int], networks: int
) -> Agent:
    """The agent for `config.policy` on envs like `env`. This does not communicate."""
    observations, actions = env.observation_space, env.action_space
    can_observe = isinstance(observations, spaces.Box)
    can_act = isinstance(actions, spaces.Box | spaces.Discrete)
    if not (can_observe and can_act):
        raise InputError(
            f"env {config.env} has {type(observations).__name__} observations and "
            f"{type(actions).__name__} actions, expected Box, and Discrete or Box. "
            "To record it, wrap it in RecordEpisodes in a loop of your own."
        )
    if config.policy == "random":
        return RandomAgent(actions, stream)
    require("torch", "train")
    from launch.ppo import PPO

    return PPO(config, env, world, stream, networks)
