"""Where each env of a vector env stands: in an episode, between two, or out of our sight."""

from collections.abc import Mapping

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._envs.start import Start
from recorder._recording.envs.autoreset import NEXT_STEP, SAME_STEP


class Positions:
    """Follows the ends and resets of the envs of one vector env."""

    def __init__(self, size: int, mode: str) -> None:
        self._size, self._mode = size, mode
        self.observations: dict[str, Array] = {}
        """Our copy of what the envs last returned. It is empty while that is in doubt."""
        self.starts = [Start()] * size
        """How the running episode of each env began."""
        self._between: list[int] = []
        """The envs whose episode has ended and whose next has not begun."""
        self._skipped = set(range(size))
        """The envs whose running episode has lost a step, and is not recorded any further."""
        self.is_under_way = False
        """This stays true if an error or Ctrl-C comes before a call of the env is recorded."""
        self.was_reset, self.calls = False, 0

    def leave(self) -> None:
        """The env is about to be called, or has been without us."""
        self.is_under_way = True

    def arrive(self, observations: dict[str, Array], starts: Mapping[int, Start]) -> None:
        """Note what the envs have returned, and that some have begun an episode."""
        for env, start in starts.items():
            self.starts[env] = start
        self._skipped.difference_update(starts)
        self.observations, self.is_under_way = observations, False

    def take_observations(self) -> dict[str, Array]:
        """The observations that a step began with. They are in doubt until `arrive`."""
        before, self.observations = self.observations, {}
        return before

    def skip_all(self, *, knows_ends: bool) -> None:
        """Record no env until its next episode begins."""
        self._skipped, self.is_under_way = set(range(self._size)), False
        if not knows_ends:
            self._between = []

    def running(self) -> list[int]:
        """The envs that are in a recorded episode."""
        return sorted(set(range(self._size)) - self._skipped - set(self._between))

    def count_steps(self, paused: Array | None) -> tuple[int, int]:
        """How many envs make a transition in this call, and how many of those are not recorded."""
        self.calls += 1
        idle = {*self._between, *([] if paused is None else paused.nonzero()[0].tolist())}
        return self._size - len(idle), len(self._skipped - idle)

    def really_reset(self, chosen: Array, observations: dict[str, Array]) -> Array:
        """The envs that a reset was meant for, and those whose observations it has changed.

        Where only the first envs' are known, the others are taken to have fared like those.
        """
        for path, last in self.observations.items():
            changed, meant = np.zeros(self._size, bool), chosen[: len(last)]
            if len(last) < self._size and meant.all() and not chosen.all():
                raise InputError(
                    "A reset_mask named all of the first rows_from envs, so it is unknown whether "
                    "the env has reset the others too: raise rows_from."
                )
            changed[: len(last)] = (last != observations[path]).reshape(len(last), -1).any(axis=1)
            changed[len(last) :] = (changed & ~chosen).any()
            chosen = chosen | changed
        return chosen

    def note_reset(self, chosen: Array, *, resets_again: bool) -> None:
        """The caller has reset the flagged envs."""
        self.was_reset = True
        if not resets_again:
            self._between = [env for env in self._between if not chosen[env]]

    def note_late_ends(self, envs: list[int]) -> None:
        """The episodes of these envs turn out to have ended with the step before."""
        self._between = [*self._between, *envs]

    def note_step(self, done: Array, paused: Array | None) -> tuple[list[int], ...]:
        """The envs that a step does not record, those that it ends, and those that it resets."""
        idle = between = self._between
        ended = done.nonzero()[0].tolist()
        if between and not set(between).isdisjoint(ended):
            ended = sorted(set(ended) - set(between))
        if self._skipped or paused is not None:
            waiting = () if paused is None else np.flatnonzero(paused).tolist()
            idle = list(self._skipped.union(between, waiting))
        if self._mode == SAME_STEP:
            return idle, ended, ended
        self._between = ended if self._mode == NEXT_STEP else between + ended
        return idle, ended, between if self._mode == NEXT_STEP else []
