"""Random network distillation: a bonus for observations that a predictor has not learned yet."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from launch.collectives import World
from launch.config import Config
from launch.learner.networks import BATCH, Architecture, Inputs, rnd_networks
from launch.learner.statistics import PooledMoments, discounted_sums
from launch.rollout import Rollout
from recorder._base.arrays import Array


class RND(nn.Module):
    """A fixed random network, a predictor of it, and the statistics that scale them.

    The bonus of a step is the predictor's mean squared error on the observation after it.
    """

    def __init__(
        self,
        config: Config,
        inputs: Inputs,
        architecture: Architecture,
        world: World,
        device: torch.device,
    ) -> None:
        super().__init__()
        self._inputs, self._world, self._device = inputs, world, device
        self._discount = config.intrinsic_discount
        shape = inputs.for_rnd(np.zeros((1, *inputs.shape))).shape[1:]
        self.target, self.predictor = rnd_networks(shape, architecture)
        self._observations, self._returns = PooledMoments(shape), PooledMoments()
        self._running_return = np.zeros(config.num_envs)
        self.row_bytes = 8 * math.prod(shape)  # the statistics take each input as float64

    def observe(self, rollout: Rollout) -> None:
        """Add a rollout to the observation statistics of all ranks."""
        self._observations.update(self._views(rollout), self._world)

    def bonus(self, rollout: Rollout) -> tuple[Array, Array]:
        """`[steps, envs]` bonuses: raw, and divided by the spread of their discounted sum."""
        with torch.no_grad():
            errors = [self.error(part) for part in self.standardised(rollout).split(BATCH)]
        raw = torch.cat(errors).cpu().numpy().reshape(rollout.rewards.shape)
        sums = discounted_sums(raw, self._running_return, self._discount)
        # One env's NaN must not reach what is recorded for the others.
        self._returns.update(sums[np.isfinite(sums)], self._world)
        spread = self._returns.std if self._returns.variance else 1.0  # 0 after a single sample
        return raw, (raw / spread).astype(np.float32)

    def standardised(self, rollout: Rollout) -> Tensor:
        """The next observation of each step, as the two networks see it."""
        mean = self._observations.mean.astype(np.float32)
        std = self._observations.std.astype(np.float32)
        scaled = (self._views(rollout).astype(np.float32) - mean) / std
        return torch.as_tensor(scaled, device=self._device).clamp_(-5, 5)

    def error(self, standardised: Tensor) -> Tensor:
        """The predictor's error on each input."""
        gap: Tensor = self.predictor(standardised) - self.target(standardised)
        return gap.square().mean(dim=1)

    def statistics(self) -> dict[str, Array]:
        """The statistics of all ranks, for a checkpoint."""
        running = np.zeros((self._world.size, len(self._running_return)))
        running[self._world.rank] = self._running_return
        return {
            "statistics.observations": self._observations.state(),
            "statistics.returns": self._returns.state(),
            "statistics.running_return": self._world.sum(running),
        }

    def load_statistics(self, state: dict[str, Array]) -> None:
        """Undo `statistics`."""
        self._observations.load(state["statistics.observations"])
        self._returns.load(state["statistics.returns"])
        self._running_return[:] = state["statistics.running_return"][self._world.rank]

    def _views(self, rollout: Rollout) -> Array:
        return self._inputs.for_rnd(rollout.observations[1:].reshape(-1, *self._inputs.shape))
