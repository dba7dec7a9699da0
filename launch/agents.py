"""What the job asks of an agent, and the one that acts at random."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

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
