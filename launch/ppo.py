"""PPO with an extrinsic and an intrinsic value head, its gradients averaged over all ranks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from launch.collectives import World
from launch.config import Config
from launch.networks import BATCH, Inputs, Policy
from launch.optimizer import SharedAdam
from launch.rnd import RND
from launch.rollout import Rollout
from launch.statistics import PooledMoments, advantages
from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._envs.atari import Atari
from recorder._envs.catalog import AnyEnv


class PPO:
    """With `policy = "ppo"` there is no bonus, and the intrinsic head lies idle."""

    def __init__(self, config: Config, env: AnyEnv, world: World, stream: Sequence[int]) -> None:
        self._config, self._world = config, world
        self._space: Any = env.action_space
        self._sign_rewards = isinstance(env.unwrapped, Atari)
        self._device = choose_device(config.device, world.local_rank)
        self._random = np.random.default_rng(stream)
        torch.set_num_threads(1)
        torch.manual_seed(int(self._random.integers(2**63)))
        inputs = Inputs.of(env)
        self._policy = Policy(inputs, self._space)
        self._rnd = RND(config, inputs, world, self._device) if config.policy == "rnd" else None
        model = nn.ModuleDict({"policy": self._policy})
        rates: dict[nn.Module, float] = {self._policy: config.learning_rate}
        if self._rnd:
            model["rnd"] = self._rnd
            rates[self._rnd.predictor] = config.predictor_learning_rate
        self._optimizer = SharedAdam(model.to(self._device), rates, world)
        self._samples: list[Array] = []

    def act(self, observations: Array) -> Array:
        with torch.inference_mode():
            actions = self._policy.sample(self._tensor(observations), self._random)
        self._samples.append(actions)
        if isinstance(self._space, spaces.Discrete):
            return np.asarray(actions + self._space.start)
        # The env gets, and the file stores, the clipped action; PPO learns from the sample.
        shaped = actions.reshape(-1, *self._space.shape)
        return np.asarray(shaped.clip(self._space.low, self._space.high))

    def warm_up(self, rollout: Rollout) -> None:
        if self._rnd:
            self._rnd.observe(rollout)

    def learn(self, rollout: Rollout) -> tuple[dict[str, Array], dict[str, float]]:
        config = self._config
        actions, self._samples = np.stack(self._samples), []
        log_probs, entropy, value = self._evaluate(rollout.observations, actions)

        columns = {"entropy": entropy}
        rewards = np.sign(rollout.rewards) if self._sign_rewards else rollout.rewards
        heads: dict[str, tuple[Array, Array | None, float, float]] = {
            "extrinsic": (
                rewards,
                rollout.dones,
                config.extrinsic_discount,
                config.extrinsic_weight,
            )
        }
        if self._rnd:
            raw, bonus = self._rnd.bonus(rollout)
            self._rnd.observe(rollout)
            columns |= {"intrinsic_rewards": raw, "intrinsic_rewards_normalized": bonus}
            heads["intrinsic"] = (bonus, None, config.intrinsic_discount, config.intrinsic_weight)
        advantage = np.zeros(rewards.shape, np.float32)
        for index, (name, (reward, dones, discount, weight)) in enumerate(heads.items()):
            estimate = advantages(reward, value[..., index], dones, discount, config.gae_lambda)
            columns[f"values_{name}"] = value[:-1, :, index]
            columns[f"advantages_{name}"] = estimate
            columns[f"returns_{name}"] = estimate + value[:-1, :, index]
            advantage += weight * estimate
        if config.normalize_advantages:
            moments = PooledMoments()
            moments.update(advantage.ravel(), self._world)
            advantage = ((advantage - moments.mean) / moments.std).astype(np.float32)

        returns = np.stack([columns[f"returns_{name}"] for name in heads], axis=-1)
        batch = (rollout.observations[:-1], actions, log_probs, advantage, returns)
        views = self._rnd.standardised(rollout) if self._rnd else None
        metrics = self._train([self._tensor(part).flatten(0, 1) for part in batch], views)
        return columns, metrics | {name: float(c.mean()) for name, c in columns.items()}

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
        padded = np.concatenate([actions, actions[-1:]])
        parts = []
        batches = (self._tensor(x).flatten(0, 1).split(BATCH) for x in (observations, padded))
        for seen, taken in zip(*batches, strict=True):
            distribution, values = self._policy(seen)
            parts.append((distribution.log_prob(taken), distribution.entropy(), values))
        log_probs, entropy, values = (
            torch.cat(part).unflatten(0, observations.shape[:2]).cpu().numpy()
            for part in zip(*parts, strict=True)
        )
        return log_probs[:-1], entropy[:-1], values

    def _train(self, batch: list[Tensor], views: Tensor | None) -> dict[str, float]:
        """Run the epochs; return the losses of the last minibatch."""
        config = self._config
        for _ in range(config.epochs):
            order = self._tensor(self._random.permutation(len(batch[0])))
            for rows in order.tensor_split(config.minibatches):
                losses = self._losses(*(part[rows] for part in batch))
                if self._rnd and views is not None:
                    # The rows are in random order, so the first few are a random share.
                    share = rows[: math.ceil(config.predictor_proportion * len(rows))]
                    losses["predictor_loss"] = self._rnd.error(views[share]).mean()
                self._optimizer.step(torch.stack(list(losses.values())).sum())
        return {name: loss.item() for name, loss in losses.items()}

    def _losses(
        self, observations: Tensor, actions: Tensor, old: Tensor, advantage: Tensor, returns: Tensor
    ) -> dict[str, Tensor]:
        distribution, values = self._policy(observations)
        ratio = (distribution.log_prob(actions) - old).exp()
        clipped = ratio.clamp(1 - self._config.clip_range, 1 + self._config.clip_range)
        errors = values[:, : returns.shape[1]] - returns
        return {
            "policy_loss": -torch.minimum(ratio * advantage, clipped * advantage).mean(),
            "value_loss": 0.5 * errors.square().mean(dim=0).sum(),
            "entropy_loss": -self._config.entropy_weight * distribution.entropy().mean(),
        }

    def _tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self._device)


def choose_device(name: str, local_rank: int) -> torch.device:
    """The ranks of a host take its GPUs in turn."""
    gpus = torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not gpus):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or local_rank % max(gpus, 1))
    if index >= gpus:
        raise InputError(f"device is {name!r}, but torch sees {gpus} GPUs here. Use auto or cpu.")
    torch.backends.cudnn.deterministic = True
    return torch.device("cuda", index)
