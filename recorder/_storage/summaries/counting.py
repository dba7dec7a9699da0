"""Which summaries count in a mean, and what it means if one lacks a stat."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from recorder._base.arrays import Array
from recorder._data.names import ANY, OUTCOME, START, TERM
from recorder._storage.summaries.datasets import is_unknown

_FEWEST_IN_ONE_ENV = 5
"""An env checker resets after the same few steps up to four times."""


def env_keys(columns: Mapping[str, Array]) -> Array:
    """For each row, a number that tells its env from all others of the run."""
    return np.asarray(columns["rank"].astype(np.int64) << 32 | columns["env"])


def outer_time_limits(columns: Mapping[str, Array], was_reset: Array) -> Array:
    """The lengths at which a time limit above the recorder has ended episodes, by a reset.

    Such a length recurs, and no episode of the run outlasts it. Since envs may differ in their
    limits, and a limit may be changed, there is another way: one env runs into it again and again,
    and no episode outlasts it in that env, or in the whole run as long as it keeps recurring.
    """
    if not was_reset.any():
        return np.zeros(0, np.int64)
    lengths, times, envs = columns["length"], columns["end_time"], env_keys(columns)
    limits = {int(lengths.max())} if (lengths[was_reset] == lengths.max()).sum() > 1 else set()
    pairs = Counter(zip(envs[was_reset].tolist(), lengths[was_reset].tolist(), strict=True))
    repeated = [pair for pair, count in pairs.items() if count >= _FEWEST_IN_ONE_ENV]
    for length in {length for _, length in repeated} - limits:
        own, is_longer = times[was_reset & (lengths == length)], lengths > length
        is_meanwhile = (own.min() < times) & (times < own.max())
        never_longer = {env for env, at in repeated if at == length} - {*envs[is_longer].tolist()}
        if never_longer or not (is_longer & is_meanwhile).any():
            limits.add(length)
    return np.array(sorted(limits), np.int64)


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
