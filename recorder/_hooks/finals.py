"""An episode's last observation and info under same-step autoreset, where the info brings them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder._base.arrays import Array, to_array
from recorder._base.warning import WarnOnce
from recorder._envs.space_columns import SpaceColumns
from recorder._hooks.infos import FINAL_OBSERVATION_KEYS, batched

_OF_THE_END = {
    prefix + key for key in (*FINAL_OBSERVATION_KEYS, "final_info") for prefix in ("", "_")
}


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
                "stored. The last row of each episode has no info either.",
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
        final = batched(info.get("final_info", {}))
        if self._doubts_infos and final and is_used:
            first = {key: value for key, value in info.items() if key not in _OF_THE_END}
            if all(_is_same(final, first, index) for index in ended):
                self._warn(
                    "dict",
                    "The env seems to reuse its info dict, which same-step autoreset overwrites, "
                    "so last rows lack the info's values. Record with RecordEnv to get them.",
                )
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
    """Whether an env that has ended may have had values in its info which we do not have."""
    if "final_info" in info:
        return len(info["final_info"]) > 0 and not last_info
    return not _OF_THE_END.issuperset(info)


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
