"""What one step of a vector env led to: final observations, and the columns that may be absent."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.warning import WarnOnce
from recorder._hooks.columns import WrapperColumns, own_columns
from recorder._hooks.finals import SameStepFinals, lacks_last_info, with_finals
from recorder._hooks.infos import Sparse, merge, snapshot
from recorder._hooks.lump import Finals, rows_of


class StepResults:
    """Under same-step autoreset, an env that has ended returns the next episode's values.

    This puts those of the episode that has ended in their place.
    """

    def __init__(self, base: Any, columns: WrapperColumns, *, is_same_step: bool) -> None:
        self._columns = columns
        self._finals = SameStepFinals(base, columns.observations) if is_same_step else None
        self._warn = WarnOnce()

    def read(
        self,
        raw: Any,
        batches: dict[str, Array],
        info: Mapping[str, Any],
        valid: Array,
        ended: Array,
    ) -> tuple[Sparse, Finals]:
        """The step's columns from infos and from `columns=`, and its final observations.

        `raw` is what the env returned as observations, and `batches` is our copy of that.
        """
        columns = self._columns
        sparse: Sparse = {}
        if self._finals is None or not len(ended):
            columns.infos.pick(info, valid, sparse)
            if columns.maker and valid.any():
                self._add_own(raw, batches, snapshot(info), valid, sparse)
            return sparse, rows_of(batches)

        has_ended = np.zeros(len(valid), bool)
        has_ended[ended] = True
        is_used = columns.maker or any(key in info for key in columns.infos.paths)
        last_info = self._finals.info(info, ended.tolist(), is_used=bool(is_used))
        columns.infos.pick(info, valid & ~has_ended, sparse)
        columns.infos.pick(last_info, valid & has_ended, sparse)
        finals = functools.partial(self._finals.observation, info, firsts=batches)
        if columns.maker:
            batches, is_known = _with_final_observations(batches, finals, ended)
            if columns.observations.left_out or lacks_last_info(info, last_info):
                is_known = ~has_ended
            merged = with_finals(snapshot(info), last_info, has_ended)
            self._add_own(raw, batches, merged, valid & is_known, sparse)
        return sparse, finals

    def _add_own(
        self, raw: Any, batches: dict[str, Array], info: Any, given: Array, sparse: Sparse
    ) -> None:
        space, maker = self._columns.observations, self._columns.maker
        if maker and given.any():
            observations = raw if space.left_out else snapshot(space.nest(batches))
            for path, values in own_columns(
                maker(observations, info), "columns", len(given)
            ).items():
                sparse.pop(path, None)  # a room from here counts, and not the info's
                merge(sparse, path, values, given, self._warn)


def _with_final_observations(
    batches: dict[str, Array], finals: Finals, ended: Array
) -> tuple[dict[str, Array], Array]:
    """`batches` with the final observations of the `ended` envs, and flags where all is known."""
    rows = {path: list(batch) for path, batch in batches.items()}
    is_known = np.ones(len(next(iter(rows.values()), ())), bool)
    for env in ended.tolist() if rows else ():
        final = finals(env)
        is_known[env] = bool(final)
        for path, leaf in final.items():
            rows[path][env] = leaf
    return {path: np.array(items) for path, items in rows.items()}, is_known
