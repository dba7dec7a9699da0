"""The stats that the episodes of a vector env get from their infos."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder._base.arrays import snapshot
from recorder._envs.start import Start
from recorder._recording.buffers.measures import Measures
from recorder._recording.envs.finals import Returned, StepResults
from recorder._recording.envs.outcomes import Found, copy_of, outcomes_in, settings_in
from recorder._recording.envs.tap import Note
from recorder._recording.envs.terms import BatchedTerms, has_terms

Outcomes = list[dict[str, float]] | None


class VectorStats:
    """Takes them from the taps, whose values are exact, and else from the batched infos."""

    def __init__(self, env: Any, bookkeeping: tuple[str, ...], *, is_on: bool) -> None:
        """No stat is made whose name begins with one of `bookkeeping`."""
        self._is_on, self._bookkeeping, self._size = is_on, bookkeeping, int(env.num_envs)
        self._has_taps = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._reads_batches = is_on and not (self._has_taps and env is env.unwrapped)
        """A vector wrapper may add keys that no tap sees."""
        self._terms = BatchedTerms(self._size)
        self._info: Mapping[str, Any] = {}
        """The last step's info, for the envs that went on."""
        self._final: Mapping[str, Any] | None = {}
        """The same for the envs that it ended, or None if that is lost."""
        self._measures: Measures | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_info": {}, "_final": {}, "_measures": None}

    def measure_with(self, measures: Measures) -> None:
        """Take the names that a new file has room for."""
        self._measures = measures

    def begin(self, starts: dict[int, Start], info: Mapping[str, Any]) -> dict[int, Start]:
        """The starts of some envs' new episodes, with the stats of their resets' info."""
        if not self._reads_batches:
            return starts
        self._terms.clear(envs := list(starts))
        if self._has_taps or not info:
            return starts
        stats: list[dict[str, float]] = [{} for _ in envs]
        for name, at, value in settings_in(info, envs):
            stats[at][name] = value
        return {env: starts[env]._replace(stats=stats[at]) for at, env in enumerate(envs)}

    def add(self, step: Returned, results: StepResults) -> None:
        """Take in the infos of one step."""
        if not self._reads_batches:
            return
        info, final = results.step_infos(step) if step.info else (step.info, step.info)
        self._info, self._final = info and copy_of(info), final
        if not ((info and has_terms(info)) or (final and has_terms(final))):
            return
        counts = np.ones(self._size, bool)
        counts[step.idle] = False
        if final is not info:
            has_ended = np.bincount(step.ended, minlength=self._size) > 0
            self._terms.add(final or {}, counts & has_ended)
            counts &= ~has_ended
        self._terms.add(info, counts)

    def before_reset(self) -> None:
        """The env is about to be reset, and may write into the arrays of its last info."""
        self._info = snapshot(self._info)

    def of_ended(self, step: Returned, starts: Sequence[Start]) -> Outcomes:
        """The stats of the episodes that the step has ended. `starts` has one for every env."""
        return self._of(step.ended, self._final, step.notes, starts)

    def of_running(
        self, envs: list[int], notes: Mapping[int, Note] | None, starts: Sequence[Start]
    ) -> Outcomes:
        """The same for episodes that end between two steps. Without `notes`, only their starts'."""
        return self._of(envs, None if notes is None else self._info, notes or {}, starts)

    def _of(
        self,
        envs: list[int],
        last: Mapping[str, Any] | None,
        notes: Mapping[int, Note],
        starts: Sequence[Start],
    ) -> Outcomes:
        if not (self._is_on and self._measures):
            return None
        found: list[Found] = []
        if last is not None and self._reads_batches:  # else the sums may lack a step
            found += outcomes_in(last, envs)
            found += self._terms.of(envs)
            if self._has_taps:  # the batch may have cast what only a tap knows exactly
                found = [each for each in found if envs[each[1]] in notes]
        has_more = notes or any(starts[env].stats for env in envs)
        for at, env in enumerate(envs) if has_more else ():
            for stats in (notes[env].stats if env in notes else None, starts[env].stats):
                if stats:
                    found += ((name, at, value) for name, value in stats.items())
        if self._bookkeeping:
            found = [each for each in found if not each[0].startswith(self._bookkeeping)]
        return self._measures.outcomes(found, len(envs)) if found else None
