"""What the job asks of an agent, and the one that acts at random."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from launch.rollout import Fault, Rollout
from recorder._base.arrays import Array


class Update(NamedTuple):
    """What came of learning from one rollout."""

    columns: dict[str, Array]
    """`[steps, envs]` numbers to record."""
    metrics: dict[str, float]
    """Numbers to plot."""
    fault: Fault | None = None
    """Set on every rank if the update was given up, because a loss or gradient was not finite."""


class Agent(ABC):
    """What chooses actions and learns from them. By default it learns nothing.

    Every method but `act` may communicate, so all ranks must call it at the same point.
    """

    device = "cpu"
    """Where it runs, such as "cuda:0"."""
    row_bytes = 0.0
    """The least memory of the host that `learn` takes for each row of a rollout."""

    @abstractmethod
    def act(self, observations: Array) -> Array:
        """One action for each env of this rank."""

    def warm_up(self, rollout: Rollout) -> None:  # noqa: B027
        """See random play, before any learning."""

    def learn(self, rollout: Rollout) -> Update:
        """Learn from a rollout in which `act` chose the actions."""
        return Update({}, {})

    def state(self) -> dict[str, Array]:
        """All that a checkpoint needs."""
        return {}

    def start(self, state: dict[str, Array]) -> None:  # noqa: B027
        """Begin from a checkpoint's `state`, or from rank 0's parameters if it is empty."""


class RandomAgent(Agent):
    """An agent that samples the action space."""

    def __init__(self, space: spaces.Space[Any], stream: int | Sequence[int] | None) -> None:
        self._space = copy.deepcopy(space)
        self._space.seed(int(np.random.default_rng(stream).integers(2**63)))

    def act(self, observations: Array) -> Array:
        return np.array([self._space.sample() for _ in observations])
