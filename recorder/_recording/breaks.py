"""Notice a NaN in an observation, and a NaN or an infinity in an action.

An episode that had one gets the stat `broken.observations` or `broken.actions`, which `NonFinite`
sees. An infinite observation is no fault, since sensors report "out of range" so.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._data.names import BROKEN
from recorder._recording.buffers.finished import Finished
from recorder._recording.buffers.measures import Measures

OBSERVATIONS, ACTIONS = "observations", "actions"
FEW_VALUES = 48
"""Python adds up so many sooner than numpy looks at them."""


def may_break(array: Any) -> bool:
    """False if all values are finite. Most arrays are done with here, so this is quick."""
    if array.dtype.kind != "f" or not array.size:
        return False
    if array.ndim == 1 and array.size <= FEW_VALUES:
        return not math.isfinite(sum(array.tolist()))
    return not np.isfinite(array).all()


class Breaks:
    """What is broken in the running episodes of some envs."""

    def __init__(self) -> None:
        self._found: dict[int, list[tuple[int | None, str, float]]] = {}
        """By env: the step of the env if episodes may end before it, the stat, and its value."""

    def note_row(
        self, kind: str, leaves: Mapping[str, Any], env: int = 0, step: int | None = None
    ) -> None:
        """Look at one env's observation or action."""
        for array in leaves.values():
            if may_break(array):
                self._note(kind, np.asarray(array)[None], [env], [step])

    def note_batch(
        self, kind: str, batches: Mapping[str, Array], only: Callable[[int], bool]
    ) -> None:
        """Look at a vector env's observations or actions, of the envs for which `only` is true."""
        for batch in batches.values():
            if may_break(batch):
                envs = [env for env in range(len(batch)) if only(env)]
                self._note(kind, batch[envs], envs, [None] * len(envs))

    def note_block(
        self, kind: str, column: Array, valid: Array | None, first_env: int, steps: Array
    ) -> None:
        """Look at `[steps, envs, ...]` rows, before which the envs had recorded so many `steps`."""
        if may_break(column):
            valid = np.ones(column.shape[:2], bool) if valid is None else valid
            places = (steps + valid.cumsum(axis=0) - 1)[valid].tolist()
            self._note(kind, column[valid], (valid.nonzero()[1] + first_env).tolist(), places)

    def clear(self) -> None:
        """Forget what was noted for an episode that never began."""
        self._found.clear()

    def attach(self, finished: Finished, first_env: int, measures: Measures) -> Finished:
        """These episodes, with a stat for what was broken in each."""
        if not self._found:
            return finished
        summaries = list(finished.summaries)
        for at, summary in enumerate(summaries):
            if found := self._found.pop(env := summary.env - first_env, None):
                stop = summary.start_step + summary.length
                if later := [each for each in found if each[0] is not None and each[0] >= stop]:
                    self._found[env] = later
                own = [(name, 0, x) for step, name, x in found if step is None or step < stop]
                stats = {**summary.stats, **measures.outcomes(own[::-1], 1)[0]}
                summaries[at] = replace(summary, stats=stats)
        return finished._replace(summaries=summaries)

    def _note(self, kind: str, rows: Array, envs: list[int], steps: list[Any]) -> None:
        rows, name = rows.reshape(len(rows), math.prod(rows.shape[1:])), BROKEN + kind
        is_broken = np.isnan(rows) if kind == OBSERVATIONS else ~np.isfinite(rows)
        for at in np.flatnonzero(is_broken.any(axis=1)).tolist():
            found = self._found.setdefault(envs[at], [])
            if steps[at] is not None or all(each[1] != name for each in found):
                found.append((steps[at], name, float(rows[at][is_broken[at]][0])))

    def compact(self) -> None:
        """After a block all that is left is of running episodes, so one of each kind will do."""
        for env, found in self._found.items():
            self._found[env] = list({n: (None, n, x) for _, n, x in reversed(found)}.values())
