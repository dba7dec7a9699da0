"""PPO with an extrinsic and an intrinsic value head, its gradients averaged over all ranks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from launch.agents import Agent, Update
from launch.collectives import World
from launch.config import Config
from launch.learner.devices import working_device
from launch.learner.networks import ARCHITECTURES, BATCH, Inputs, Policy, env_actions
from launch.learner.optimizer import SharedAdam
from launch.learner.rnd import RND
from launch.learner.statistics import PooledMoments, advantages
from launch.rollout import Rollout, learner_fault
from recorder._base.arrays import Array
from recorder._envs.atari import Atari
from recorder._envs.catalog import AnyEnv


class Batch(NamedTuple):
    """The rows that PPO learns from. Row `step * num_envs + env` is that step of that env."""

    observations: Tensor
    actions: Tensor
    log_probs: Tensor
    """Of each action, when it was taken."""
    advantages: Tensor
    returns: Tensor
    """`[rows, heads]`: extrinsic, then intrinsic if there is a bonus."""

    def take(self, rows: Tensor) -> "Batch":
        """The batch of only these rows."""
        return Batch(*(part[rows] for part in self))


class PPO(Agent):
    """The agent that learns, by proximal policy optimisation.

    With `policy = "ppo"` there is no bonus, and the intrinsic value head lies idle.
    """

    def __init__(
        self, config: Config, env: AnyEnv, world: World, stream: Sequence[int], networks: int
    ) -> None:
        """`networks` is the version of the networks to make."""
        self._config, self._world = config, world
        self._space: Any = env.action_space
        self._sign_rewards = isinstance(env.unwrapped, Atari)
        self._device = working_device(config.device, world.local_rank)
        self.device = str(self._device)
        self._random = np.random.default_rng(stream)
        torch.set_num_threads(1)
        torch.manual_seed(int(self._random.integers(2**63)))
        inputs = Inputs.of(env)
        architecture = ARCHITECTURES[networks]
        self._policy = Policy(inputs, self._space, architecture)
        self._rnd = None
        if config.policy == "rnd":
            self._rnd = RND(config, inputs, architecture, world, self._device)
        model = nn.ModuleDict({"policy": self._policy})
        rates: dict[nn.Module, float] = {self._policy: config.learning_rate}
        self._weights = {"extrinsic": config.extrinsic_weight}  # of each value head in use
        if self._rnd:
            self._weights["intrinsic"] = config.intrinsic_weight
            model["rnd"] = self._rnd
            rates[self._rnd.predictor] = config.predictor_learning_rate
        self._optimizer = SharedAdam(model.to(self._device), rates, world)
        self._samples: list[Array] = []
        self.row_bytes = float(self._rnd.row_bytes if self._rnd else 0)
        if self.device == "cpu":
            self.row_bytes = max(self.row_bytes, self._policy.row_bytes / config.minibatches)

    def act(self, observations: Array) -> Array:
        with torch.inference_mode():
            actions = self._policy.sample(self._tensor(observations), self._random)
        self._samples.append(actions)
        return env_actions(actions, self._space)  # PPO learns from the sample, not from these

    @np.errstate(all="ignore")  # the job itself reports numbers that are not finite
    def warm_up(self, rollout: Rollout) -> None:
        if self._rnd:
            self._rnd.observe(rollout)

    @np.errstate(all="ignore")
    def learn(self, rollout: Rollout) -> Update:
        actions = np.stack(self._samples)
        self._samples = []
        log_probs, entropy, values = self._evaluate(rollout.observations, actions)
        columns = {"entropy": entropy}
        if self._rnd:
            raw, bonus = self._rnd.bonus(rollout)
            self._rnd.observe(rollout)
            columns |= {"intrinsic_rewards": raw, "intrinsic_rewards_normalized": bonus}
        columns |= self._estimates(rollout, values, columns.get("intrinsic_rewards_normalized"))

        advantage = self._combined_advantage(columns)
        returns = np.stack([columns[f"returns_{head}"] for head in self._weights], axis=-1)
        arrays = (rollout.observations[:-1], actions, log_probs, advantage, returns)
        batch = Batch(*(self._tensor(array).flatten(0, 1) for array in arrays))
        views = self._rnd.standardised(rollout) if self._rnd else None
        losses = self._train(batch, views)
        if losses is None:
            by_row = self._row_losses(batch, views).reshape(rollout.rewards.shape)
            return Update(columns, {}, learner_fault(by_row))
        means = {name: float(column.mean()) for name, column in columns.items()}
        return Update(columns, losses | means)

    def state(self) -> dict[str, Array]:
        return self._optimizer.state() | (self._rnd.statistics() if self._rnd else {})

    def start(self, state: dict[str, Array]) -> None:
        if not state:
            self._optimizer.broadcast_parameters()
            return
        self._optimizer.load(state)
        if self._rnd:
            self._rnd.load_statistics(state)

    @torch.no_grad()
    def _evaluate(self, observations: Array, actions: Array) -> tuple[Array, Array, Array]:
        """The log-probability and entropy of each step, and the values of every observation."""
        padded = np.concatenate([actions, actions[-1:]])  # the last observation has no action yet
        all_seen = self._tensor(observations).flatten(0, 1)
        all_taken = self._tensor(padded).flatten(0, 1)
        log_probs, entropies, values = [], [], []
        for seen, taken in zip(all_seen.split(BATCH), all_taken.split(BATCH), strict=True):
            distribution, value = self._policy(seen)
            log_probs.append(distribution.log_prob(taken))
            entropies.append(distribution.entropy())
            values.append(value)

        def by_step(parts: list[Tensor]) -> Array:
            return np.asarray(torch.cat(parts).unflatten(0, observations.shape[:2]).cpu())

        return by_step(log_probs)[:-1], by_step(entropies)[:-1], by_step(values)

    def _estimates(self, rollout: Rollout, values: Array, bonus: Array | None) -> dict[str, Array]:
        """The values, advantages and returns of each head, as columns."""
        config = self._config
        columns = {}

        def add(head: str, rewards: Array, value: Array, dones: Any, discount: float) -> None:
            advantage = advantages(rewards, value, dones, discount, config.gae_lambda)
            columns[f"values_{head}"] = value[:-1]
            columns[f"advantages_{head}"] = advantage
            columns[f"returns_{head}"] = advantage + value[:-1]

        rewards = np.sign(rollout.rewards) if self._sign_rewards else rollout.rewards
        add("extrinsic", rewards, values[..., 0], rollout.dones, config.extrinsic_discount)
        if bonus is not None:
            add("intrinsic", bonus, values[..., 1], None, config.intrinsic_discount)
        return columns

    def _combined_advantage(self, columns: dict[str, Array]) -> Array:
        """The weighted sum of the heads' advantages, which the policy follows."""
        total = np.zeros_like(columns["advantages_extrinsic"])
        for head, weight in self._weights.items():
            total += weight * columns[f"advantages_{head}"]
        if not self._config.normalize_advantages:
            return total
        moments = PooledMoments()
        moments.update(total.ravel(), self._world)
        return np.asarray((total - moments.mean) / moments.std, np.float32)

    def _train(self, batch: Batch, views: Tensor | None) -> dict[str, float] | None:
        """Run the epochs. Return the losses of the last minibatch, or None on divergence."""
        config = self._config
        for _ in range(config.epochs):
            order = self._tensor(self._random.permutation(len(batch.actions)))
            for rows in order.tensor_split(config.minibatches):
                losses = self._losses(batch, views, rows)
                if not self._optimizer.step(_total(losses)):
                    return None
        return {name: loss.item() for name, loss in losses.items()}

    def _losses(self, batch: Batch, views: Tensor | None, rows: Tensor) -> dict[str, Tensor]:
        """The losses of the policy and of RND's predictor, on some rows of `batch`."""
        minibatch = batch.take(rows)
        distribution, values = self._policy(minibatch.observations)
        by_row = ppo_losses(distribution, values, minibatch, self._config)
        losses = {name: loss.mean() for name, loss in by_row.items()}
        if self._rnd and views is not None:
            # The rows are in random order, so the first few are a random share.
            share = rows[: math.ceil(self._config.predictor_proportion * len(rows))]
            losses["predictor_loss"] = self._rnd.error(views[share]).mean()
        return losses

    @torch.no_grad()
    def _row_losses(self, batch: Batch, views: Tensor | None) -> Array:
        """The total loss of each row, to find the one that made an update fail."""
        # Once the advantages are standardised, one row's NaN is in all of them.
        batch = batch._replace(advantages=batch.advantages.nan_to_num(0))
        totals = []
        for rows in self._tensor(np.arange(len(batch.actions))).split(BATCH):
            part = batch.take(rows)
            distribution, values = self._policy(part.observations)
            losses = ppo_losses(distribution, values, part, self._config)
            if self._rnd and views is not None:
                losses["predictor_loss"] = self._rnd.error(views[rows])
            totals.append(_total(losses))
        return np.asarray(torch.cat(totals).cpu())

    def _tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self._device)


def ppo_losses(
    distribution: Distribution, values: Tensor, batch: Batch, config: Config
) -> dict[str, Tensor]:
    """PPO's three losses for each row, given what the policy now makes of its observation."""
    ratio = (distribution.log_prob(batch.actions) - batch.log_probs).exp()
    clipped = ratio.clamp(1 - config.clip_range, 1 + config.clip_range)
    gains = torch.minimum(ratio * batch.advantages, clipped * batch.advantages)
    heads = batch.returns.shape[1]
    errors = values[:, :heads] - batch.returns
    return {
        "policy_loss": -gains,
        "value_loss": 0.5 * errors.square().sum(dim=1),
        "entropy_loss": -config.entropy_weight * distribution.entropy(),
    }


def _total(losses: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(losses.values())).sum(dim=0)
