"""What one step of a vector env led to, also where a same-step autoreset has replaced that."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder._base.arrays import Array, snapshot, to_array
from recorder._base.errors import WarnOnce
from recorder._envs.spaces import SpaceColumns
from recorder._recording.columns import WrapperColumns, row_of
from recorder._recording.infos import FINAL_OBSERVATION_KEYS, Sparse, batched, merge
from recorder._recording.vector.vector_buffer import Finals

_OF_THE_END = {
    prefix + key for key in (*FINAL_OBSERVATION_KEYS, "final_info") for prefix in ("", "_")
}
_REUSED_INFO = (
    "The env seems to reuse its info dict, which same-step autoreset overwrites, so last rows "
    "lack the info's values, and episodes their outcomes. Record each single env, with wrap or "
    "RecordEnv, to get them."
)


class SameStepFinals:
    """Finds the last observation and info of an episode, unless the reset has overwritten them.

    Gymnasium resets an env before it copies those. So an env that reuses its array or its dict
    delivers the next episode's values there, and we store none rather than the wrong ones.
    """

    def __init__(self, base: Any, space: SpaceColumns) -> None:
        self._base, self._space = base, space
        # A worker sends copies, so all that shows reuse is that two values have never differed.
        self._doubts_observations = self._doubts_infos = isinstance(base, AsyncVectorEnv)
        self._warn = WarnOnce()

    def observation(
        self, info: Mapping[str, Any], index: int, firsts: dict[str, Array]
    ) -> dict[str, Array]:
        """One env's final observation by column, if known. `firsts` is the step's own batch."""
        leaves = self._find(info, index)
        if leaves is None:
            self._warn(
                "none",
                "The env resets within its step and gives no final observation, so none is "
                "stored. The last row of each episode has no info either. In Isaac Lab, set "
                "cfg.compute_final_obs = True.",
            )
            return {}
        if self._is_overwritten(leaves, index, firsts):
            self._warn(
                "array",
                "The env seems to reuse its observation array, which same-step autoreset "
                "overwrites, so final observations are not stored. Return a copy from step().",
            )
            return {}
        for path, leaf in leaves.items():
            if leaf.dtype.kind != "U":
                leaves[path] = leaf.astype(firsts[path].dtype).reshape(firsts[path].shape[1:])
        return leaves

    def info(
        self, info: Mapping[str, Any], ended: list[int], *, is_used: bool
    ) -> Mapping[str, Any]:
        """The batched last infos of the envs that have `ended`; empty if they are unknown."""
        if "final_info" not in info and not _OF_THE_END.isdisjoint(info):
            if getattr(self._base, "is_vector_env", False):  # Isaac Lab keeps the step's info
                return info
            if is_used and not _OF_THE_END.issuperset(info):
                self._warn(
                    "last",
                    "The env resets within its step and gives no final_info, so the last row of "
                    "each episode lacks the values of info_keys and columns. Outcomes are lost.",
                )
        final = batched(info.get("final_info", {}))
        if self._doubts_infos and final:
            first = {key: value for key, value in info.items() if key not in _OF_THE_END}
            if all(_is_same(final, first, index) for index in ended):
                if is_used:
                    self._warn("dict", _REUSED_INFO)
                return {}
            self._doubts_infos = False
        return final

    def _find(self, info: Mapping[str, Any], index: int) -> dict[str, Array] | None:
        key = next((key for key in FINAL_OBSERVATION_KEYS if key in info), None)
        if key is None or not (f"_{key}" not in info or info[f"_{key}"][index]):
            return None
        finals = info[key]
        if isinstance(finals, list) or (isinstance(finals, np.ndarray) and finals.dtype == object):
            return None if finals[index] is None else self._space.split(finals[index])
        return self._space.split(finals, index)

    def _is_overwritten(
        self, leaves: dict[str, Array], index: int, firsts: dict[str, Array]
    ) -> bool:
        if isinstance(self._base, SyncVectorEnv):
            first = self._space.split(self._base._env_obs[index])  # noqa: SLF001
            return any(np.may_share_memory(leaf, first[path]) for path, leaf in leaves.items())
        if self._doubts_observations and any(leaf.ndim for leaf in leaves.values()):
            self._doubts_observations = all(
                np.array_equal(leaf.astype(firsts[path].dtype), firsts[path][index])
                for path, leaf in leaves.items()
            )
            return self._doubts_observations
        return False


def _is_same(one: Mapping[str, Any], other: Mapping[str, Any], index: int) -> bool:
    """Whether two batched infos say the same for one env."""
    return repr(_of_env(one, index)) == repr(_of_env(other, index))


def _of_env(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    given = sorted(key for key in info if f"_{key}" in info and info[f"_{key}"][index])
    return {
        key: _of_env(info[key], index) if isinstance(info[key], Mapping) else info[key][index]
        for key in given
    }


def lacks_last_info(info: Mapping[str, Any], last_info: Mapping[str, Any]) -> bool:
    """True if the autoreset may have overwritten the last step's info."""
    if "final_info" in info:
        return len(info["final_info"]) > 0 and not last_info
    return not (last_info or _OF_THE_END.issuperset(info))


def _is_for_all_envs(last_info: Mapping[str, Any]) -> bool:
    """ManiSkill's `final_info` has no masks. It is the step's info, and `info` is the reset's."""
    return bool(last_info) and not any(f"_{key}" in last_info for key in last_info)


def with_finals(batch: Any, finals: Any, ended: Array) -> Any:
    """A batched info, with the values of `finals` for the envs that have `ended`."""
    if isinstance(batch, Mapping) or isinstance(finals, Mapping):
        batch, finals = (each if isinstance(each, Mapping) else {} for each in (batch, finals))
        keys = [key for key in {**batch, **finals} if key not in _OF_THE_END]
        return {key: with_finals(batch.get(key), finals.get(key), ended) for key in keys}
    if finals is None:  # only the reset gave it, or only other envs did
        if not isinstance(batch, np.ndarray):
            return batch
        finals = np.zeros_like(batch)
    last = to_array(finals)
    if batch is None or last.shape[:1] != ended.shape or np.shape(batch) != last.shape:
        return last
    return np.where(ended.reshape(-1, *(1,) * (last.ndim - 1)), last, batch)


class StepResults:
    """Under same-step autoreset, an env that has ended returns the next episode's values.

    This puts those of the episode that has ended in their place.
    """

    def __init__(self, env: Any, columns: WrapperColumns, *, is_same_step: bool) -> None:
        self._columns, self._num_envs = columns, env.num_envs
        self._finals = SameStepFinals(env.unwrapped, columns.observations) if is_same_step else None
        self._warn = WarnOnce()
        self.has_outcomes = False
        self.last_info: Mapping[str, Any] = {}
        """The batched infos with which the episodes of the last step have ended."""

    def read(
        self,
        raw: Any,
        batches: dict[str, Array],
        info: Mapping[str, Any],
        idle: list[int],
        ended: list[int],
    ) -> tuple[Sparse, Finals]:
        """The step's columns from infos and from `columns=`, and its final observations.

        `raw` is what the env returned as observations, and `batches` is our copy of that.
        """
        columns, self.last_info = self._columns, info
        sparse: Sparse = {}
        finals = functools.partial(row_of, batches)
        if self._finals and ended:
            finals = functools.partial(self._finals.observation, info, firsts=batches)
        if not (info or columns.maker or columns.annotations):
            return sparse, finals
        valid = np.ones(self._num_envs, bool)
        valid[idle] = False
        annotations, columns.annotations = columns.annotations, {}
        given = {path: (values, valid) for path, values in annotations.items()}
        if self._finals is None or not ended:
            columns.infos.pick(info, valid, sparse)
            if columns.maker and valid.any():
                self._add_own(raw, batches, snapshot(info), valid, sparse)
            return sparse | given, finals

        has_ended = np.zeros(len(valid), bool)
        has_ended[ended] = True
        is_used = self.has_outcomes or columns.maker or any(k in info for k in columns.infos.paths)
        self.last_info = last_info = self._finals.info(info, ended, is_used=bool(is_used))
        is_lacking = lacks_last_info(info, last_info)
        if _is_for_all_envs(last_info):
            info = last_info
        columns.infos.pick(info, valid & ~has_ended, sparse)
        columns.infos.pick(last_info, valid & has_ended, sparse)
        if columns.maker:
            batches, is_known = _with_final_observations(batches, finals, ended)
            if columns.observations.left_out or is_lacking:
                is_known = ~has_ended
            merged = with_finals(snapshot(info), last_info, has_ended)
            self._add_own(raw, batches, merged, valid & is_known, sparse)
        return sparse | given, finals

    def _add_own(
        self, raw: Any, batches: dict[str, Array], info: Any, given: Array, sparse: Sparse
    ) -> None:
        space, maker = self._columns.observations, self._columns.maker
        if maker and given.any():
            observations = raw if space.left_out else snapshot(space.nest(batches))
            for path, values in self._columns.made(observations, info, len(given)).items():
                sparse.pop(path, None)  # a room from here counts, and not the info's
                merge(sparse, path, values, given, self._warn)


def _with_final_observations(
    batches: dict[str, Array], finals: Finals, ended: list[int]
) -> tuple[dict[str, Array], Array]:
    """`batches` with the final observations of the `ended` envs, and flags where all is known."""
    rows = {path: list(batch) for path, batch in batches.items()}
    is_known = np.ones(len(next(iter(rows.values()), ())), bool)
    for env in ended if rows else ():
        final = finals(env)
        is_known[env] = bool(final)
        for path, leaf in final.items():
            rows[path][env] = leaf
    return {path: np.array(items) for path, items in rows.items()}, is_known
