"""A reward may be a dict, with a part for each agent or each objective. The score is their sum."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

from recorder._base.arrays import to_array
from recorder._base.errors import InputError
from recorder._data.names import check_name

REWARD_OF = "reward_of/"
"""How the columns begin in which `wrap` stores the parts. `rewards` has their sum."""


def part_name(key: object) -> str:
    """The key of an agent or an objective, as one level of a column's name."""
    name = str(key).replace("/", ".")
    check_name(name, "The env")
    return name


def reward_parts(reward: Mapping[Any, Any], envs: int | None = None) -> dict[str, Any]:
    """By name, one float for each part; or else a batch of floats, for so many `envs`.

    >>> reward_parts({"red": 1, 7: [0.5, 0.25], "team": {"a": 2}})
    {'red': 1.0, '7': 0.75, 'team.a': 2.0}
    """
    parts: dict[str, Any] = {}
    for key, value in reward.items():
        name = part_name(key)
        if isinstance(value, Mapping):
            parts |= {f"{name}.{k}": part for k, part in reward_parts(value, envs).items()}
        elif envs is None and isinstance(value, float | int):
            parts[name] = float(value)
        elif (array := to_array(value)).dtype.kind not in "biuf":
            raise InputError(f"rewards[{key!r}] is {value!r:.60}, expected numbers.")
        elif envs is None:
            parts[name] = float(array.sum(dtype=float))
        else:
            parts[name] = array.reshape(envs, -1).sum(axis=1, dtype=float)
    return parts


def total_of(parts: Mapping[str, Any]) -> Any:
    """The sum of the parts, which is the same in any order of the keys."""
    return functools.reduce(operator.add, (parts[name] for name in sorted(parts)), 0.0)
