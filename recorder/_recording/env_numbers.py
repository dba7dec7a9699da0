"""Give each env of a process its number in the file."""

from collections.abc import Iterable, Sequence

import numpy as np

from recorder._base.arrays import Array
from recorder._data.summary import EpisodeSummary


class EnvNumbers:
    """The numbers that open envs have, and the rows that have been recorded under each number."""

    def __init__(self, steps: Iterable[int], job_step: int) -> None:
        """`steps` has the rows of each env that the file had before, up to `job_step`."""
        self.job_step, self.most_open = job_step, 0
        self._steps, self._taken = dict(enumerate(steps)), bytearray()

    def take(self, count: int) -> tuple[range, Array]:
        """The lowest free numbers for so many envs, and the rows recorded under each."""
        first = (self._taken + bytes(count)).find(bytes(count))
        self._taken[first : first + count] = b"\1" * count
        envs = range(first, first + count)
        self.most_open = max(self.most_open, envs.stop)
        return envs, np.array([self._steps.get(env, 0) for env in envs], np.int64)

    def give_back(self, envs: range) -> None:
        """These envs are closed."""
        self._taken[envs.start : envs.stop] = bytes(len(envs))

    def are_all_free(self) -> bool:
        """Whether every env is closed."""
        return 1 not in self._taken

    def count_rows(self, summaries: Sequence[EpisodeSummary]) -> None:
        """Note how far the envs of these episodes have come."""
        self._steps.update([(each.env, each.start_step + each.length) for each in summaries])
        self.job_step = max([self.job_step, *[each.job_step or 0 for each in summaries]])

    def rows(self) -> list[int]:
        """The rows that each env has in finished episodes."""
        return [self._steps.get(env, 0) for env in range(max(self._steps, default=-1) + 1)]
