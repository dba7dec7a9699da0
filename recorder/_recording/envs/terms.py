"""Stats over all infos of an episode: sums such as `sum.reward_ctrl`, and `any.success`."""

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from recorder._base.arrays import Array, to_array
from recorder._data.names import AGENT_SCORE, ANY, IS, TERM
from recorder._recording.envs.outcomes import MAX_DEPTH, Found, as_number, name_of

_SUCCESS = ("success", "is_success")
_FLOATS = frozenset({float, np.float64, np.float32})
_SCALARS = _FLOATS | {bool, int, str, type(None), np.bool_, np.int32, np.int64}
_MAX_WAITING = 128
_MAX_TERMS = 256
"""An env whose keys never repeat must not fill the memory."""


class Terms:
    """The totals of one env's running episode.

    >>> terms = Terms()
    >>> terms.add({"reward_run": 1.5, "rewards": {"ctrl": -1}, "success": True, "x": 7})
    >>> _ = terms.add({"reward_run": 2.0, "success": False})
    >>> terms.totals
    {'sum.reward_run': 3.5, 'sum.rewards.ctrl': -1.0, 'any.success': 1.0}
    """

    def __init__(self) -> None:
        self._totals: dict[str, float] = {}
        self._waiting: list[dict[Any, Any]] = []
        """Copies of the last infos. Right after a step, the CPU's caches make any work slow."""

    @property
    def totals(self) -> dict[str, float]:
        """By name, the stats so far."""
        if self._waiting:
            self._add_waiting()
        return self._totals

    def add(self, info: Mapping[Any, Any]) -> dict[Any, Any] | None:
        """Take in the info of one step. If it has only scalars, return our copy of it."""
        if type(info) is dict and _SCALARS.issuperset(map(type, info.values())):
            self._waiting.append(copy := info.copy())
            if len(self._waiting) >= _MAX_WAITING:
                self._add_waiting()
            return copy
        if self._waiting:
            self._add_waiting()
        for key, name, _ in _wanted(tuple(info)):
            self._add(name, info[key], 1)
        return None

    def add_rewards(self, parts: Mapping[str, float]) -> None:
        """Take in the parts of a reward that is a dict."""
        for name, reward in parts.items():
            self._add(AGENT_SCORE + name.replace(IS, ":"), reward, 1)

    def _add_waiting(self) -> None:
        waiting, self._waiting, totals = self._waiting, [], self._totals
        for keys, group in itertools.groupby(waiting, tuple):
            infos = list(group)
            for key, name, is_sum in _wanted(keys):
                first, *values = map(operator.itemgetter(key), infos)
                self._add(name, first, 1)
                if is_sum and name in totals and _FLOATS.issuperset(map(type, values)):
                    totals[name] = functools.reduce(operator.add, map(float, values), totals[name])
                else:
                    for value in values:
                        self._add(name, value, 1)

    def _add(self, name: str, value: Any, depth: int) -> None:
        totals = self._totals
        if isinstance(value, Mapping):
            for key, inner in _inner_names(name, value, depth):
                self._add(inner, value[key], depth + 1)
        elif (number := as_number(value)) is not None and (
            name in totals or len(totals) < _MAX_TERMS
        ):
            total = totals.get(name, 0.0)
            totals[name] = float(total or number > 0) if name.startswith(ANY) else total + number


class BatchedTerms:
    """The totals of the running episodes of a vector env, from its batched infos."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._totals: dict[str, tuple[Array, Array]] = {}
        """By name, each env's total, and whether its episode has had a value."""

    def add(self, info: Mapping[Any, Any], counts: Array) -> None:
        """Take in the info of one step, for the flagged envs."""
        for key, name, _ in _wanted(tuple(info)):
            self._add(name, info, key, counts, 1)

    def of(self, envs: list[int]) -> Iterator[Found]:
        """The totals of these envs."""
        for name, (totals, has) in self._totals.items():
            for at, total, is_known in zip(
                range(len(envs)), totals[envs].tolist(), has[envs].tolist(), strict=True
            ):
                if is_known:
                    yield name, at, total

    def clear(self, envs: list[int]) -> None:
        """These envs begin an episode."""
        for totals, has in self._totals.values():
            totals[envs], has[envs] = 0.0, False

    def _add(self, name: str, level: Any, key: Any, counts: Array, depth: int) -> None:
        value, mask = level[key], level.get(f"_{key}")
        with suppress(TypeError, ValueError):
            counts = counts if mask is None else counts & (to_array(mask) != 0)
            if isinstance(value, Mapping):
                for inner_key, inner in _inner_names(name, value, depth):
                    if not (str(inner_key).startswith("_") and inner_key[1:] in value):
                        self._add(inner, value, inner_key, counts, depth + 1)
            elif (batch := to_array(value)).shape == counts.shape:
                self._add_batch(name, batch, counts)

    def _add_batch(self, name: str, batch: Array, counts: Array) -> None:
        if batch.dtype.hasobject:
            numbers = list(map(as_number, batch))
            counts = counts & [number is not None for number in numbers]
            batch = np.array([number or 0.0 for number in numbers])
        if batch.dtype.kind not in "biuf":
            return
        if name not in self._totals and len(self._totals) < _MAX_TERMS:
            self._totals[name] = np.zeros(self._size), np.zeros(self._size, bool)
        if name in self._totals:
            totals, has = self._totals[name]
            has |= counts
            if name.startswith(ANY):
                totals[counts & (batch > 0)] = 1.0
            else:
                with np.errstate(invalid="ignore", over="ignore"):
                    np.add(totals, batch, out=totals, where=counts)


def has_terms(info: Mapping[Any, Any]) -> bool:
    """Whether an info has a key that is added up."""
    return bool(_wanted(tuple(info)))


@functools.lru_cache(maxsize=256)
def _wanted(keys: tuple[Any, ...]) -> list[tuple[Any, str, bool]]:
    """Those of an info's keys that are added up: each with its stat, and whether that is a sum."""
    wanted = []
    for key in keys:
        is_sum = isinstance(key, str) and key.startswith("reward")
        if (is_sum or key in _SUCCESS) and (name := name_of(TERM if is_sum else ANY, key)):
            wanted.append((key, name, is_sum))
    return wanted


def _inner_names(name: str, level: Mapping[Any, Any], depth: int) -> list[tuple[Any, str]]:
    names = ((key, name_of(f"{name}.", key)) for key in level if depth < MAX_DEPTH)
    return [(key, inner) for key, inner in names if inner]
