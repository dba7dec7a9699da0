"""A number of all episodes as a curve along the job's steps."""

import math
from typing import NamedTuple

import numpy as np

from recorder._analysis.rounds import Lockstep
from recorder._base.arrays import Array

MOST_POINTS = 500
"""An evaluation of more rounds than this has several in a point."""


class Trend(NamedTuple):
    """The points of a curve. Where no value is finite, all but the step is NaN: the line breaks."""

    step: Array
    mean: Array
    low: Array
    high: Array


def trend(steps: Array, values: Array, weights: Array, rounds: Lockstep | None = None) -> Trend:
    """Up to 200 bins, of about ten episodes or more. Values that are not finite are left out.

    If there are several `rounds`, a bin spans whole ones, so that it has its share of time-outs.
    """
    bins = min(200, max(len(steps) // 10, min(len(steps), 20)))
    end, least = steps.max(initial=0), min(10, len(steps) // max(bins, 1))
    index = (steps / (end + 1) * bins).astype(int).clip(min=0)
    if rounds and 0 < 3 * rounds.period <= end and len(steps):
        width, until = rounds.period * math.ceil(end / bins / rounds.period), rounds.until
        count, least = until // width, rounds.envs
        in_rounds = np.maximum(count - 1 - (until - steps) // width, 0)
        index, bins = np.where(steps <= until, in_rounds, count + index), count + bins
    return _points(_merged(np.bincount(index, weights, bins), least)[index], steps, values, weights)


def trend_by_round(steps: Array, values: Array, weights: Array) -> Trend:
    """A point for each step at which episodes ended, as for the rounds of an evaluation."""
    rounds, index = np.unique(steps, return_inverse=True)
    return _points(index // max(math.ceil(len(rounds) / MOST_POINTS), 1), steps, values, weights)


def _points(index: Array, steps: Array, values: Array, weights: Array) -> Trend:
    """A point for each bin that `index` names."""
    totals, finite = np.bincount(index, weights), np.isfinite(values)
    used, bins = totals > 0, len(totals)
    step = np.bincount(index, steps * weights.astype(float))[used] / totals[used]
    index, values, weights = index[finite], values[finite].astype(float), weights[finite]
    low, high = np.full((2, bins), np.nan)
    np.fmin.at(low, index, values)
    np.fmax.at(high, index, values)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = np.bincount(index, values * weights, bins) / np.bincount(index, weights, bins)
    return Trend(step, mean[used], low[used], high[used])


def _merged(counts: Array, least: int) -> Array:
    """For each bin, its number once those with fewer than `least` have joined the next.

    Episodes that a time limit ends all fall into the same few bins. The rare early finishers
    between them would otherwise make spikes in the mean.
    """
    numbers, number, gathered = [], 0, 0
    for count in counts.tolist():
        numbers.append(number)
        gathered += count
        if gathered >= least:
            number, gathered = number + 1, 0
    return np.array(numbers, int)
