"""What one step of a vector env led to, also where a same-step autoreset has replaced that."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from recorder._base.arrays import Array, fitted, snapshot, to_array
from recorder._base.errors import WarnOnce
from recorder._data.places import Fault
from recorder._envs.describe import layers
from recorder._recording.breaks import may_break
from recorder._recording.buffers.vector_buffer import Sparse
from recorder._recording.envs.autoreset import SAME_STEP
from recorder._recording.envs.columns import WrapperColumns, row_of
from recorder._recording.envs.infos import FINAL_OBSERVATION_KEYS, batched, merge, stacked
from recorder._recording.envs.tap import Note

Finals = Callable[[int], dict[str, Array]]
"""From an env to its final observation by column, which is empty if it is unknown."""

_OF_THE_END = {
    prefix + key for key in (*FINAL_OBSERVATION_KEYS, "final_info") for prefix in ("", "_")
}


class Returned(NamedTuple):
    """What one step of a vector env has returned."""

    raw: Any
    """The observations, as the env gave them."""
    batches: dict[str, Array]
    """Our copy of those."""
    info: Mapping[str, Any]
    idle: list[int]
    """The envs for which the step is no transition, or is not recorded."""
    ended: list[int]
    notes: dict[int, Note]


class StepResults:
    """Under same-step autoreset, an env that has ended returns the next episode's values.

    This puts those of the episode that has ended in their place: a tap's, or else the info's.
    """

    def __init__(self, env: Any, columns: WrapperColumns, mode: str) -> None:
        self._columns, self._size = columns, env.num_envs
        self._is_same_step, self._warn = mode == SAME_STEP, WarnOnce()
        self._keeps_last_info = bool(getattr(env.unwrapped, "is_vector_env", False))  # Isaac Lab
        between = list(layers(env))[:-1]
        changes = gymnasium.vector.VectorObservationWrapper
        self._changes_observations = any(isinstance(layer, changes) for layer in between)

    def finals(self, step: Returned) -> Finals:
        """The final observations of the envs that have ended."""
        if self._is_same_step:
            return functools.partial(self._final_observation, step)
        return functools.partial(row_of, step.batches)

    def may_end_broken(self, step: Returned) -> bool:
        """False if no final observation of a same-step env can have a NaN. That is soon seen."""
        if not any(batch.dtype.kind == "f" for batch in step.batches.values()):
            return False
        key = next((key for key in FINAL_OBSERVATION_KEYS if key in step.info), None)
        finals = step.info[key] if key else None
        is_dense = isinstance(finals, np.ndarray) and not finals.dtype.hasobject
        return may_break(finals) if is_dense else key is not None

    def step_infos(self, step: Returned) -> tuple[Mapping[str, Any], Mapping[str, Any] | None]:
        """The batched infos of the step: for the envs that go on, and for those that have ended.

        The second is None if it is lost, or if only the taps have it.
        """
        if not (self._is_same_step and step.ended):
            return step.info, step.info
        if self._tapped_infos(step) is not None:
            return step.info, None
        last = self._delivered_info(step)
        is_lost = not last and "final_info" not in step.info
        return last if _is_for_all_envs(last) else step.info, None if is_lost else last

    def first_infos(self, step: Returned) -> Mapping[str, Any]:
        """The batched info of the envs that the step has reset, if it is surely the reset's."""
        return {} if self._is_same_step and "final_info" not in step.info else step.info

    def of_resets(self, step: Returned) -> Mapping[str, Any]:
        """The info of the envs that the step has reset."""
        info = step.info
        if not (self._is_same_step and "final_info" not in info):
            return info
        # These may be the last step's values, so they do not count as the reset's.
        return {key: info[key] for key in info.keys() - self._columns.infos.keys}

    def columns(self, step: Returned, fault: Fault) -> Sparse:
        """The step's columns from infos, from `columns=` and from `annotate`."""
        columns, info, sparse = self._columns, step.info, Sparse()
        if not (info or columns.maker or columns.annotations):
            return sparse
        exact = self._tapped_infos(step)
        lasts = exact.values() if exact else [batched(info.get("final_info", {}))]
        infos = filter(None, (info, *lasts))
        is_wanted = any(key in each for each in infos for key in columns.infos.paths)
        if not (is_wanted or columns.maker or columns.annotations):
            return sparse
        valid = np.ones(self._size, bool)
        valid[step.idle] = False
        given = {path: (values, valid) for path, values in columns.take_annotations().items()}
        if not (step.ended and (exact or self._is_same_step)):
            columns.infos.pick(info, valid, sparse)
            if columns.maker:
                self._add_own(step.raw, step.batches, snapshot(info), valid, sparse, fault)
            return sparse | given

        has_ended = np.zeros(self._size, bool)
        has_ended[step.ended] = True
        last_info: Mapping[str, Any]
        if exact:
            last_info = stacked([exact.get(env) for env in range(self._size)])
            last_info = last_info if self._is_same_step else {**info, **last_info}
        else:
            last_info = self._delivered_info(step)
        is_lacking = not ("final_info" in info or last_info or _OF_THE_END.issuperset(info))
        if not exact and _is_for_all_envs(last_info):
            info = last_info
        columns.infos.pick(info, valid & ~has_ended, sparse)
        columns.infos.pick(last_info, valid & has_ended, sparse)
        if columns.maker:
            batches, is_known = step.batches, valid
            if self._is_same_step:
                batches, is_known = _with_final_observations(batches, self.finals(step), step.ended)
                if columns.observations.left_out or is_lacking:
                    is_known = ~has_ended
            merged = with_finals(snapshot(info), last_info, has_ended)
            self._add_own(step.raw, batches, merged, valid & is_known, sparse, fault)
        return sparse | given

    def _tapped_infos(self, step: Returned) -> dict[int, Any] | None:
        """By env, the last infos as the envs gave them, if the taps have them all."""
        if not (step.notes and step.ended):
            return None
        lasts = {env: step.notes[env].last if env in step.notes else None for env in step.ended}
        infos = {env: last[1] for env, last in lasts.items() if last}
        return infos if len(infos) == len(lasts) else None

    def _delivered_info(self, step: Returned) -> Mapping[str, Any]:
        """The batched last infos of the envs that have ended, as the vector env has them."""
        info = step.info
        if not self._is_same_step:
            return info
        if "final_info" not in info and not _OF_THE_END.isdisjoint(info):
            if self._keeps_last_info:
                return info
            if not _OF_THE_END.issuperset(info):
                self._warn(
                    "last",
                    "The env resets within its step and gives no final_info, so the last row of "
                    "each episode lacks the values of info_keys and columns. Outcomes are lost.",
                )
        return batched(info.get("final_info", {}))

    def _final_observation(self, step: Returned, env: int) -> dict[str, Array]:
        last = step.notes[env].last if env in step.notes else None
        is_tapped = last and not self._changes_observations
        given, place = (last[0], None) if last and is_tapped else _find_final(step.info, env)
        if given is None:
            self._warn(
                "none",
                "The env resets within its step and gives no final observation, so none is "
                "stored. The last row of each episode has no info either. In Isaac Lab, set "
                "cfg.compute_final_obs = True.",
            )
            return {}
        leaves, firsts = self._columns.observations.split(given, place), step.batches
        for path, leaf in leaves.items():
            leaves[path] = fitted(leaf, firsts[path].dtype).reshape(firsts[path].shape[1:])
        return leaves

    def _add_own(
        self,
        raw: Any,
        batches: dict[str, Array],
        info: Any,
        given: Array,
        sparse: Sparse,
        fault: Fault,
    ) -> None:
        if given.any():
            space = self._columns.observations
            observations = raw if space.left_out else snapshot(space.nest(batches))
            for path, values in self._columns.made(observations, info, fault, len(given)).items():
                sparse.pop(path, None)  # a room from here counts, and not the info's
                merge(sparse, path, values, given, self._warn)


def _find_final(info: Mapping[str, Any], env: int) -> tuple[Any, int | None]:
    """An env's final observation; or else a batch of them, with the env's place in it."""
    key = next((key for key in FINAL_OBSERVATION_KEYS if key in info), None)
    if key is None or not (f"_{key}" not in info or info[f"_{key}"][env]):
        return None, None
    finals = info[key]
    if isinstance(finals, list) or (isinstance(finals, np.ndarray) and finals.dtype == object):
        return finals[env], None
    return finals, env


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
