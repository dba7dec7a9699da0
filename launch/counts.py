"""What one rank has seen so far, for the progress reports."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from launch.rollout import Rollout


class Counts:
    """The rooms that this rank's envs have found, and the scores since the last report."""

    def __init__(self, num_envs: int, earlier_rooms: Iterable[int] = ()) -> None:
        self._rooms = set(earlier_rooms)
        self._running_scores = np.zeros(num_envs)
        self._scores: list[float] = []

    def add(self, rollout: Rollout) -> None:
        """Count the rooms of a rollout, and the episodes that end in it."""
        for rewards, dones in zip(rollout.rewards, rollout.dones, strict=True):
            self._running_scores += rewards
            self._scores += self._running_scores[dones].tolist()
            self._running_scores[dones] = 0
        if rollout.rooms is not None:
            self._rooms.update(np.unique(rollout.rooms).tolist())
        for end in rollout.ends:
            self._rooms.update(map(int, end.rooms))

    def take_report(self) -> dict[str, Any]:
        """The counts as JSON values. The scores then start again."""
        scores, self._scores = self._scores, []
        return {"score_sum": sum(scores), "count": len(scores), "rooms": sorted(self._rooms)}
