"""Stats from one info, such as `final.won`, `final.cause=fell` and `start.level`."""

import enum
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from recorder._base.arrays import is_tensor, to_array
from recorder._base.secrets import is_secret, without_paths, without_secrets
from recorder._data.names import IS, MAX_NAME_BYTES, OUTCOME, START

Found = tuple[str, int, float]
"""A stat's name, the index of its episode among some, and its value."""

MAX_DEPTH = 4
_MAX_COPIED = 100
_MAX_TEXT = 40
TRAINERS_KEYS = ("episode", "TimeLimit.truncated", "terminal_observation")
"""What trainers write into an info. In a dict that the env reuses, these are of an earlier step."""
_NO_STATS = ("final.episode.l", "final.episode.t", "start.episode.l", "start.episode.t")
"""A Monitor's length and clock time, which summaries have. Its score may be another than ours."""
_NO_SETTINGS = ("start.episode.r", "start.TimeLimit.truncated", "start.final_", "start.terminal_")
"""What an info may still have of the episode before."""


def outcomes_in(info: Any, envs: list[int] | None) -> Iterator[Found]:
    """The stats of the last info of each of `envs`, which is None for a single env.

    >>> [*outcomes_in({"won": True, "items": {"wood": 2, "axe": "old"}}, None)]
    [('final.won', 0, 1.0), ('final.items.wood', 0, 2.0), ('final.items.axe=old', 0, 1.0)]
    """
    return _walk(info, OUTCOME, envs, None) if isinstance(info, Mapping) else iter(())


def settings_in(info: Any, envs: list[int] | None) -> Iterator[Found]:
    """The same for the info of a reset. A NaN or an infinity there only says "not yet"."""
    found = _walk(info, START, envs, None) if isinstance(info, Mapping) else ()
    return (x for x in found if math.isfinite(x[2]) and not x[0].startswith(_NO_SETTINGS))


def by_name(found: Iterator[Found]) -> dict[str, float]:
    """The stats that were found for one episode."""
    return {name: value for name, _, value in found}


def copy_of(info: Any, depth: int = MAX_DEPTH) -> Any:
    """A copy of an info's small dicts, since the wrappers above ours may write into those."""
    if not (depth and isinstance(info, dict) and len(info) <= _MAX_COPIED):
        return info
    return {k: copy_of(v, depth - 1) if isinstance(v, dict) else v for k, v in info.items()}


def name_of(prefix: str, key: object) -> str | None:
    """The name of a key's stat, unless a file cannot have it."""
    name = prefix + str(key).replace("/", ".").replace(IS, ":")
    return name if name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES else None


def as_number(value: Any) -> float | None:
    """A scalar as a float, unless it is no real number or a float would round it."""
    if (isinstance(value, np.generic | np.ndarray) or is_tensor(value)) and not value.shape:
        value = to_array(value).item()
    is_exact = isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53)
    return float(value) if is_exact else None


def _walk(
    level: Mapping[Any, Any], prefix: str, envs: list[int] | None, outer_mask: Any
) -> Iterator[Found]:
    masks = set() if envs is None else {f"_{key}" for key in level}
    for key, value in level.items():
        name, mask = name_of(prefix, key), level.get(f"_{key}", outer_mask)
        if name is None or key in masks or name in _NO_STATS:
            continue
        if isinstance(value, Mapping):
            if prefix.count(".") < MAX_DEPTH and not is_secret(key, value):
                yield from _walk(value, f"{name}.", envs, mask)
            continue
        for at, item in enumerate([value] if envs is None else _of_envs(value, mask, envs)):
            if is_secret(key, item):
                continue
            if (number := as_number(item)) is not None:
                yield name, at, number
            elif (text := _as_text(item)) and (flag := name_of(name + IS, text)):
                yield flag, at, 1.0


def _of_envs(batch: Any, mask: Any, envs: list[int]) -> list[Any]:
    """The values of `envs` in a batch, with None for those that gave none."""
    with suppress(IndexError, TypeError, ValueError):
        if (values := to_array(batch)).ndim == 1:
            given = True if mask is None else to_array(mask)[envs]
            return list(np.where(given, values[envs].astype(object), np.array(None)))
    return []


def _as_text(value: Any) -> str | None:
    """A short text, or the name of an enum's member."""
    if isinstance(value, enum.Enum):
        value = value.value if isinstance(value, str) else value.name
    if not (isinstance(value, str) and len(value) <= MAX_NAME_BYTES):
        return None
    text = str(without_paths(without_secrets(str(value))))
    return text if len(text) <= _MAX_TEXT else None
