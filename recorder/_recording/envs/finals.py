"""What one step of a vector env led to, also where a same-step autoreset has replaced that."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder._base.arrays import Array, fitted, snapshot, to_array
from recorder._base.errors import WarnOnce
from recorder._data.names import under
from recorder._envs.spaces import SpaceColumns
from recorder._recording.buffers.vector_buffer import Finals
from recorder._recording.envs.columns import WrapperColumns, row_of
from recorder._recording.envs.infos import FINAL_OBSERVATION_KEYS, Sparse, batched, merge
from recorder._recording.envs.overwrites import Doubts, changeable_in

_OF_THE_END = {
    prefix + key for key in (*FINAL_OBSERVATION_KEYS, "final_info") for prefix in ("", "_")
}
_REUSED_OBSERVATION = (
    "The env seems to reuse an array or a dict of its observation, which same-step autoreset "
    "overwrites, so final observations are not stored. Return a copy from step()."
)
_REUSED_INFO = (
    "The env seems to reuse its info dict, or a part of it, which same-step autoreset overwrites. "
    "So last rows lack their values, and episodes their outcomes, for these keys: {:.200}. "
    "Record each single env, with wrap or RecordEnv, to get them."
)
_INFO = "info"


class _Returned(NamedTuple):
    """What one step of a vector env has returned."""

    batches: dict[str, Array]
    info: Mapping[str, Any]
    singles: list[Any]
    """The very objects that the single envs of a Sync env gave as their observations."""


class SameStepFinals:
    """Finds the last observation and info of an episode, unless the reset has overwritten them.

    Gymnasium resets an env before it copies those. So an env that reuses an array or a dict
    delivers the next episode's values there, and we store none rather than the wrong ones.
    """

    def __init__(self, base: Any, space: SpaceColumns) -> None:
        self._base, self._space = base, space
        self._observations, self._infos = Doubts(space.tuples), Doubts(())
        self._has_infos_apart = False
        """Whether a last info has once been anything but the reset's."""
        self._before = self._now = _Returned({}, {}, [])
        self._warn = WarnOnce()

    def note(self, batches: dict[str, Array], info: Mapping[str, Any]) -> None:
        """Note what a step has returned. The other methods are about that step."""
        singles = self._base._env_obs if isinstance(self._base, SyncVectorEnv) else []  # noqa: SLF001
        if isinstance(self._base, AsyncVectorEnv):
            info = snapshot(info)  # it is read again after the caller has had it
        self._before, self._now = self._now, _Returned(batches, info, list(singles))

    def observation(self, index: int) -> dict[str, Array]:
        """One env's final observation by column, if known."""
        given, place = self._find(index)
        if given is None:
            self._warn(
                "none",
                "The env resets within its step and gives no final observation, so none is "
                "stored. The last row of each episode has no info either. In Isaac Lab, set "
                "cfg.compute_final_obs = True.",
            )
            return {}
        leaves, firsts = self._space.split(given, place), self._now.batches
        for path, leaf in leaves.items():
            leaves[path] = fitted(leaf, firsts[path].dtype).reshape(firsts[path].shape[1:])
        if self._is_overwritten(given, leaves, index):
            self._warn("array", _REUSED_OBSERVATION)
            return {}
        return leaves

    def info(self, ended: list[int], *, is_used: bool) -> Mapping[str, Any]:
        """The batched last infos of the envs that have `ended`, as far as they are known."""
        info = self._now.info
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
        if not (final and isinstance(self._base, AsyncVectorEnv)):  # Sync copies before the reset
            return final
        for index in ended:
            before, last, first = (_of_env(i, index) for i in (self._before.info, final, info))
            self._infos.note(before, last, first)
            self._has_infos_apart = self._has_infos_apart or repr(last) != repr(first)
        suspects = self._infos.suspects() if self._has_infos_apart else {_INFO}
        keys = [key for key in final if f"_{key}" in final]
        lost = [key for key in keys if _INFO in suspects or under(suspects, _path(_INFO, key))]
        if lost and is_used:
            self._warn("dict", _REUSED_INFO.format(", ".join(map(str, lost))))
        gone = {*lost, *(f"_{key}" for key in lost)}
        return {key: value for key, value in final.items() if key not in gone}

    def _find(self, index: int) -> tuple[Any, int | None]:
        """An env's final observation; or else a batch of them, with the env's place in it."""
        info = self._now.info
        key = next((key for key in FINAL_OBSERVATION_KEYS if key in info), None)
        if key is None or not (f"_{key}" not in info or info[f"_{key}"][index]):
            return None, None
        finals = info[key]
        if isinstance(finals, list) or (isinstance(finals, np.ndarray) and finals.dtype == object):
            return finals[index], None
        return finals, index

    def _is_overwritten(self, given: Any, leaves: dict[str, Array], index: int) -> bool:
        """Whether the reset seems to have changed `given`, whose arrays are `leaves`."""
        doubts, before, now = self._observations, self._before, self._now
        if isinstance(self._base, SyncVectorEnv):
            last, first = self._space.split(given), self._space.split(now.singles[index])
            if any(np.may_share_memory(last[path], first[path]) for path in last):
                return True
            others = [now.singles[index], *before.singles[index : index + 1]]
            if changeable_in(given).isdisjoint(changeable_in(others)):
                return False
        elif not isinstance(self._base, AsyncVectorEnv):
            return False
        first = row_of(now.batches, index)
        last = {path: leaf.astype(first[path].dtype) for path, leaf in leaves.items()}
        doubts.note(row_of(before.batches, index), last, first)
        is_reusable = now.singles or any(leaf.ndim for leaf in leaves.values())
        return bool(doubts.suspects() or (is_reusable and not doubts.differed))


def _of_env(info: Mapping[str, Any], index: int, level: str = _INFO) -> dict[str, Any]:
    """By path, the values that a batched info has for one env."""
    values: dict[str, Any] = {}
    for key in sorted(info.keys() - _OF_THE_END, key=str):
        if f"_{key}" in info and info[f"_{key}"][index]:
            if isinstance(info[key], Mapping):
                values |= _of_env(info[key], index, _path(level, key))
            else:
                values[_path(level, key)] = info[key][index]
    return values


def _path(level: str, key: Any) -> str:
    return f"{level}/{str(key).replace('/', '.')}"


def lacks_last_info(info: Mapping[str, Any], last_info: Mapping[str, Any]) -> bool:
    """True if the autoreset may have overwritten any of the last step's info."""
    if "final_info" in info:
        return len(batched(info["final_info"])) > len(last_info)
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
        finals: Finals = functools.partial(row_of, batches)
        if self._finals:
            self._finals.note(batches, info)
            finals = self._finals.observation if ended else finals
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
        self.last_info = last_info = self._finals.info(ended, is_used=bool(is_used))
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
