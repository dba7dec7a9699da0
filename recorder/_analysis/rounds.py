"""Episodes that come in rounds: those of an evaluation, and those of envs in lockstep."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._storage.summaries.counting import env_keys
from recorder._storage.summaries.table import SummaryTable

_MOST_ROUNDS = 50
"""In a stretch of more rounds than this, one time-out more or less for each env does not matter."""


def evaluation_weights(table: SummaryTable) -> Array:
    """The table's weights, with 0 for the episodes that an env played beyond its share of a round.

    A round is all that ended at one step of the training. While it waits for the slowest env, the
    others play on, and only their short episodes get to end. So each counts as many as the slowest.
    """
    rows = np.flatnonzero(table.whole)
    keys = [table.columns["env"][rows], table.columns["rank"][rows], table.job_steps[rows]]
    order, weights = np.lexsort(keys), table.weights.copy()
    if not len(order):
        return weights
    rows, changes = rows[order], [np.diff(key[order], prepend=-1) != 0 for key in keys]
    is_first = np.any(changes, axis=0)
    firsts, player = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    own = weights[rows]
    counts = np.add.reduceat(own, firsts)
    played = np.add.reduceat(own * table.columns["length"][rows], firsts)
    starts, rounds = np.flatnonzero(changes[-1][firsts]), np.cumsum(changes[-1][firsts]) - 1
    # An env that took far fewer steps, such as one for videos, did not hold up the round.
    kept_pace = 2 * played >= np.maximum.reduceat(played, starts)[rounds]
    shares = np.minimum.reduceat(np.where(kept_pace, counts, counts.max()), starts)
    before = np.cumsum(own) - own
    weights[rows] = np.clip(shares[rounds][player] - (before - before[firsts][player]), 0, own)
    return weights


def unfinished_rounds(table: SummaryTable) -> int:
    """How many rounds of an evaluation ended before each env had finished an episode."""
    players = list(
        zip(env_keys(table.columns).tolist(), table.columns["job_start"].tolist(), strict=True)
    )
    done = set(itertools.compress(players, table.whole))
    return len({step for _, step in set(players) - done} & {step for _, step in done})


class Lockstep(NamedTuple):
    """Envs that start together and often fail time out together, in round after round."""

    envs: int
    limit: int
    """The length of an episode that times out."""
    until: int
    """The step of the last time-out."""

    @property
    def period(self) -> int:
        """The job's steps in one round."""
        return self.envs * self.limit

    def rounds_in(self, steps: float) -> int:
        """The whole rounds that cover so many steps; 0 if they are too many to matter."""
        count = max(math.ceil(steps / self.period), 1)
        return count if count <= _MOST_ROUNDS else 0


def lockstep_of(table: SummaryTable) -> Lockstep | None:
    """The rounds of a run in which several first episodes ran into one time limit; else None."""
    lengths, is_first = table.columns["length"], (table.columns["start_step"] == 0) & table.whole
    limit, weights = lengths[is_first].max(initial=0), table.weights[is_first]
    timed_out = lengths[is_first] == limit
    if len(np.unique(env_keys(table.columns)[is_first][timed_out])) < 2:
        return None
    if 10 * weights[timed_out].sum() <= weights.sum():
        return None
    if limit < lengths.max() and 2 * weights[timed_out].sum() <= weights.sum():
        return None  # a tie by chance
    return Lockstep(int(weights.sum()), int(limit), int(table.job_steps[lengths == limit].max()))


def first_rounds(table: SummaryTable, lockstep: Lockstep, steps: float) -> Array | None:
    """For each row, whether it began in the first so many steps: the first to end are the short.

    The result is None if there is no need to go by rounds.
    """
    steps = min(steps, max(table.job_steps[table.whole].max() - lockstep.period, 0))
    inside = table.columns["start_step"] * lockstep.envs <= steps
    inside &= table.job_steps <= steps + 2 * lockstep.period
    return _if_mixed(table, inside) if lockstep.rounds_in(steps) else None


def last_rounds(table: SummaryTable, lockstep: Lockstep, steps: float) -> Array | None:
    """The same for the episodes that ended in the last whole rounds that cover so many steps.

    Each env goes by its own steps, so that no edge splits the time-outs of a round.
    """
    count, columns, ends = lockstep.rounds_in(steps), table.columns, table.job_steps
    end = ends[table.whole].max()
    if end < 2 * lockstep.period and lockstep.until > end - lockstep.period:
        return first_rounds(table, lockstep, end)
    rows = np.flatnonzero(table.whole & (ends > end - (count + 1) * lockstep.period))
    if not count or lockstep.until < ends[rows].min() or table.weights[rows].max() > 1:
        return None
    envs = np.unique(env_keys(columns)[rows], return_inverse=True)[1]
    own_ends = (columns["start_step"] + columns["length"])[rows]
    own_last, job_last = np.zeros((2, envs.max() + 1), np.int64)
    np.maximum.at(own_last, envs, own_ends)
    np.maximum.at(job_last, envs, ends[rows])
    own_now = own_last + np.minimum((end - job_last) // lockstep.envs, lockstep.limit - 1)
    inside = np.zeros(len(table), bool)
    inside[rows] = own_ends > own_now[envs] - count * lockstep.limit
    return _if_mixed(table, inside)


def _if_mixed(table: SummaryTable, inside: Array) -> Array | None:
    """Episodes of one length are a fair sample in any stretch."""
    lengths = table.columns["length"][inside & table.whole]
    return inside if len(lengths) and lengths.min() < lengths.max() else None
