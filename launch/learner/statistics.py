"""The arithmetic of the learner that needs no torch: advantages and pooled moments."""

import numpy as np

from launch.collectives import World
from recorder._base.arrays import Array


def advantages(
    rewards: Array, values: Array, dones: Array | None, discount: float, gae_lambda: float
) -> Array:
    """Generalised advantage estimates for `[steps, envs]`; `values` has one more step.

    `dones` is true on an episode's last row. With None, the return runs on across episodes.
    """
    result = np.zeros(rewards.shape, np.float32)
    ahead = np.zeros(rewards.shape[1:])
    for t in reversed(range(len(rewards))):
        following = values[t + 1].astype(np.float64)
        if dones is not None:  # a factor of 0 would let a NaN into the episode before
            following[dones[t]] = ahead[dones[t]] = 0
        ahead = rewards[t] + discount * following - values[t] + discount * gae_lambda * ahead
        result[t] = ahead
    return result


class PooledMoments:
    """The mean and variance of all that any rank has shown it. They are the same on every rank."""

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.count = 0.0
        self.mean: Array = np.zeros(shape)
        self.variance: Array = np.ones(shape)

    @property
    def std(self) -> Array:
        """The standard deviation, kept away from zero."""
        return np.asarray(np.sqrt(self.variance + 1e-16))

    def update(self, samples: Array, world: World) -> None:
        """Add `[n, ...]` samples. Every rank calls this at once, each with its own."""
        # Sums of distances from the mean so far keep their precision, and need one Allreduce.
        offsets = samples.reshape(len(samples), self.mean.size) - self.mean.ravel()
        squares = np.einsum("ni,ni->i", offsets, offsets)
        pooled = world.sum(np.concatenate([[len(samples)], offsets.sum(axis=0), squares]))
        sums, squares = pooled[1:].reshape(2, *self.mean.shape)
        count = self.count + float(pooled[0])
        shift = sums / count
        second_moment = (self.variance * self.count + squares) / count
        self.count, self.mean = count, np.asarray(self.mean + shift)
        self.variance = np.asarray(np.maximum(second_moment - shift**2, 0))

    def state(self) -> Array:
        """Count, mean and variance, stacked."""
        return np.stack([np.full(self.mean.shape, self.count), self.mean, self.variance])

    def load(self, state: Array) -> None:
        """Undo `state`."""
        self.count = float(state[0].flat[0])
        self.mean, self.variance = np.array(state[1]), np.array(state[2])


def discounted_sums(rewards: Array, running: Array, discount: float) -> Array:
    """Each env's discounted sum of past `[steps, envs]` rewards. `running` carries it on."""
    sums = np.empty(rewards.shape)
    for t, reward in enumerate(rewards):
        sums[t] = running * discount + reward
        running[...] = sums[t]
    return sums
