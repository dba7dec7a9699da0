"""Which summaries count in a mean, and what it means if one lacks a stat."""

from collections.abc import Mapping

import numpy as np

from recorder._base.arrays import Array
from recorder._data.names import ANY, OUTCOME, START, TERM
from recorder._storage.summaries.datasets import is_unknown

_FEWEST_IN_A_ROW = 5
"""An env checker resets after the same few steps up to four times running."""


def outer_time_limits(columns: Mapping[str, Array], was_reset: Array) -> Array:
    """The lengths at which a time limit above the recorder has ended episodes, by a reset.

    Such a length recurs, and no episode outlasts it: in the whole run, or, since a limit may be
    changed and envs may differ in it, while one env runs into it again and again.
    """
    if not was_reset.any():
        return np.zeros(0, np.int64)
    longest = columns["length"].max()
    limits = [longest] * int(np.count_nonzero(columns["length"][was_reset] == longest) > 1)
    order = np.lexsort((columns["env"], columns["rank"]))
    lengths, env, rank = (columns[name][order] for name in ("length", "env", "rank"))
    at = np.flatnonzero(was_reset[order])
    is_repeated = np.maximum.reduceat(lengths, at)[:-1] == lengths[at[:-1]]
    for values in (lengths, env, rank):
        is_repeated &= values[at[:-1]] == values[at[1:]]
    streaks = np.cumsum(np.concatenate([[0], ~is_repeated]))
    in_long_streak = np.bincount(streaks)[streaks] >= _FEWEST_IN_A_ROW
    return np.array(sorted({*limits, *lengths[at[in_long_streak]].tolist()}), np.int64)


def is_only_true(name: str, values: Array) -> bool:
    """Whether a stat is a flag from the infos that the env has never reported as false."""
    return name.startswith((OUTCOME, START, ANY)) and bool(
        ((values == 1) | is_unknown(values)).all()
    )


def with_zeros(name: str, values: Array) -> Array:
    """A stat with 0 where its absence says so: a flag that is only ever true, or a reward term."""
    unknown = is_unknown(values)
    if unknown.any() and (name.startswith(TERM) or is_only_true(name, values)):
        return np.where(unknown, 0.0, values)
    return values
