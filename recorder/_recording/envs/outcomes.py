"""Outcomes: the numbers and booleans of an episode's last info, as stats such as `final.won`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from recorder._base.arrays import is_tensor, to_array
from recorder._data.names import MAX_NAME_BYTES, OUTCOME

_MAX_DEPTH = 4
_MAX_COPIED = 100
TRAINERS_KEYS = ("episode", "TimeLimit.truncated", "terminal_observation")
"""What trainers write into an info. In a dict that the env reuses, these are of an earlier step."""
_NO_OUTCOMES = ("final.episode.l", "final.episode.t")
"""A Monitor's length and clock time, which summaries have. Its score may be another than ours."""


def outcomes_in(info: Any, envs: list[int] | None) -> Iterator[tuple[str, int, float]]:
    """Each outcome's name, the index of its env among `envs`, and its value.

    `envs` is None for the info of a single env.

    >>> [*outcomes_in({"won": True, "items": {"wood": 2, "axe": "old"}}, None)]
    [('final.won', 0, 1.0), ('final.items.wood', 0, 2.0)]
    """
    return _walk(info, OUTCOME, envs, None) if isinstance(info, Mapping) else iter(())


def copy_of(info: Any, depth: int = _MAX_DEPTH) -> Any:
    """A copy of an info's small dicts, since the wrappers above ours may write into those."""
    if not (depth and isinstance(info, dict) and len(info) <= _MAX_COPIED):
        return info
    return {k: copy_of(v, depth - 1) if isinstance(v, dict) else v for k, v in info.items()}


def _walk(
    level: Mapping[Any, Any], prefix: str, envs: list[int] | None, outer_mask: Any
) -> Iterator[tuple[str, int, float]]:
    masks = set() if envs is None else {f"_{key}" for key in level}
    for key, value in level.items():
        name, mask = prefix + str(key).replace("/", "."), level.get(f"_{key}", outer_mask)
        is_storable = name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES
        if key in masks or name in _NO_OUTCOMES or not is_storable:
            continue
        if isinstance(value, Mapping):
            if prefix.count(".") < _MAX_DEPTH:
                yield from _walk(value, f"{name}.", envs, mask)
            continue
        for at, item in enumerate([value] if envs is None else _of_envs(value, mask, envs)):
            if (number := _as_number(item)) is not None:
                yield name, at, number


def _of_envs(batch: Any, mask: Any, envs: list[int]) -> list[Any]:
    """The values of `envs` in a batch, with None for those that gave none."""
    with suppress(IndexError, TypeError, ValueError):
        if (values := to_array(batch)).ndim == 1:
            given = True if mask is None else to_array(mask)[envs]
            return list(np.where(given, values[envs].astype(object), np.array(None)))
    return []


def _as_number(value: Any) -> float | None:
    """A scalar as a float, unless it is no real number or a float would round it."""
    if (isinstance(value, np.generic | np.ndarray) or is_tensor(value)) and not value.shape:
        value = to_array(value).item()
    is_exact = isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53)
    return float(value) if is_exact else None
