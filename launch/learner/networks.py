"""The policy with its two value heads, and RND's pair of networks, for three kinds of input."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from recorder._base.arrays import Array
from recorder._envs.catalog import AnyEnv, is_grid

BATCH = 512  # observations in one forward pass outside training
_SMALLEST_IMAGE = 36  # what the three convolutions need
_GRID_CODES = (11, 6, 3)  # MiniGrid's objects, colours and states


@dataclass(frozen=True)
class Architecture:
    """What differs between the versions of the networks. A checkpoint names its version."""

    leaky_slope: float
    """Of the activations in RND's target and predictor."""
    policy_kernel: int
    """The side of the kernel in the policy's third convolution."""


ARCHITECTURES = {
    1: Architecture(leaky_slope=0.01, policy_kernel=3),
    2: Architecture(leaky_slope=0.2, policy_kernel=4),  # as in RND's own code
}


@dataclass(frozen=True)
class Inputs:
    """How observations of one env reach the networks."""

    kind: Literal["pixels", "grid", "vector"]
    shape: tuple[int, ...]
    is_bytes: bool

    @classmethod
    def of(cls, env: AnyEnv) -> "Inputs":
        """The inputs for the observations of `env`."""
        shape = env.observation_space.shape or ()
        is_bytes = env.observation_space.dtype == np.uint8
        if is_grid(env):
            return cls("grid", shape, is_bytes)
        if is_bytes and _is_image(shape):
            return cls("pixels", shape, is_bytes)
        return cls("vector", shape, is_bytes)

    @property
    def channels_last(self) -> bool:
        """Whether pixels come as `[height, width, channels]`."""
        return self.kind == "pixels" and self.shape[2] < self.shape[0]

    def for_policy(self, observations: Tensor) -> Tensor:
        """`[n, ...]` observations as floats: one-hot for a grid, and bytes scaled to 0..1."""
        if self.kind == "grid":
            objects, colours, _ = _GRID_CODES
            codes = observations.long()
            codes = codes + codes.new_tensor([0, objects, objects + colours])
            hot = torch.zeros(*codes.shape[:-1], sum(_GRID_CODES), device=codes.device)
            return hot.scatter_(-1, codes, 1.0).flatten(1)
        floats = observations.float() / 255 if self.is_bytes else observations.float()
        if self.kind == "vector":
            return floats.reshape(len(floats), -1)
        return floats.permute(0, 3, 1, 2) if self.channels_last else floats

    def for_rnd(self, observations: Array) -> Array:
        """The part of `[n, ...]` observations that the bonus is about: a stack's newest frame."""
        if self.kind != "pixels":
            return observations.reshape(len(observations), -1)
        images = np.moveaxis(observations, 3, 1) if self.channels_last else observations
        return images if images.shape[1] == 3 else images[:, -1:]


class Policy(nn.Module):
    """The network that gives actions, and values for the extrinsic and the intrinsic return."""

    def __init__(
        self, inputs: Inputs, actions: spaces.Space[Any], architecture: Architecture
    ) -> None:
        super().__init__()
        self._inputs = inputs
        shape = inputs.for_policy(torch.zeros(1, *inputs.shape)).shape[1:]
        self.row_bytes = 4 * shape.numel()  # of one observation, as the first layer takes it
        if inputs.kind == "pixels":
            width = 448
            convolutions, flat = _convolutions(shape, nn.ReLU, architecture.policy_kernel)
            dense = [_dense(flat, 256), nn.ReLU(), _dense(256, width), nn.ReLU()]
            self.trunk: nn.Module = nn.Sequential(*convolutions, *dense)
            self.actor: nn.Module = _Residual(width)
            self.critic: nn.Module = _Residual(width)
        elif inputs.kind == "grid":
            width = 64
            self.trunk = _mlp(shape[0], width)
            self.actor, self.critic = nn.Identity(), nn.Identity()
        else:
            # Rewards may have any scale, and large value errors would swamp a shared body.
            width = 64
            self.trunk = nn.Identity()
            self.actor, self.critic = _mlp(shape[0], width), _mlp(shape[0], width)
        self._discrete = isinstance(actions, spaces.Discrete)
        outputs = spaces.flatdim(actions)
        self.action_head = _dense(width, outputs, gain=0.01)
        self.value_heads = _dense(width, 2, gain=0.01)
        if not self._discrete:
            self.log_std = nn.Parameter(torch.zeros(outputs))

    def sample(self, observations: Tensor, random: np.random.Generator) -> Array:
        """Draw actions. This runs at every step, where each torch call costs as much as an env."""
        features = self.trunk(self._inputs.for_policy(observations))
        outputs = self.action_head(self.actor(features)).cpu().numpy()
        if self._discrete:
            # With Gumbel noise added, the largest logit is a draw from their softmax.
            return np.asarray((outputs + random.gumbel(size=outputs.shape)).argmax(axis=1))
        noise = random.standard_normal(outputs.shape, np.float32)
        return np.asarray(outputs + noise * self.log_std.exp().cpu().numpy())

    def forward(self, observations: Tensor) -> tuple[Distribution, Tensor]:
        """The distribution of actions, and `[n, 2]` values: extrinsic, then intrinsic."""
        features = self.trunk(self._inputs.for_policy(observations))
        outputs = self.action_head(self.actor(features))
        values = self.value_heads(self.critic(features))
        if self._discrete:
            return Categorical(logits=outputs, validate_args=False), values
        normal = Normal(outputs, self.log_std.exp(), validate_args=False)
        return Independent(normal, 1, validate_args=False), values


def env_actions(samples: Array, space: Any) -> Array:
    """The policy's samples as the env gets them, and the file stores them: within `space`."""
    if isinstance(space, spaces.Discrete):
        return np.asarray(samples + space.start, space.dtype)
    # A NaN stops the job when the rollout is over, and must not crash a simulator till then.
    shaped = np.where(np.isfinite(samples), samples, 0).reshape(-1, *space.shape)
    return np.asarray(shaped.clip(space.low, space.high), space.dtype)


def rnd_networks(shape: tuple[int, ...], architecture: Architecture) -> tuple[nn.Module, nn.Module]:
    """A random target, and a predictor with more dense layers, for inputs of `shape`."""
    leaky = partial(nn.LeakyReLU, architecture.leaky_slope)

    def network(extra_layers: int) -> nn.Module:
        if len(shape) == 3:
            width = 512
            layers, flat = _convolutions(shape, leaky, last_kernel=3)
        else:
            width = flat = 64
            layers = [_dense(shape[0], flat), leaky()]
        layers.append(_dense(flat, width))
        for _ in range(extra_layers):
            layers += [nn.ReLU(), _dense(width, width)]
        return nn.Sequential(*layers)

    target = network(extra_layers=0).requires_grad_(False)
    predictor = network(extra_layers=2)
    return target, predictor


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = _dense(width, width, gain=0.1)

    def forward(self, features: Tensor) -> Tensor:
        return features + torch.relu(self.layer(features))


def _is_image(shape: tuple[int, ...]) -> bool:
    """Whether `shape` is a large enough image, with channels on its first or its last axis."""
    if len(shape) != 3:
        return False
    first, middle, last = shape
    return min(middle, max(first, last)) >= _SMALLEST_IMAGE


def _convolutions(
    shape: Any, activation: Callable[[], nn.Module], last_kernel: int
) -> tuple[list[nn.Module], int]:
    """The layers, and the size of their flat output."""
    layers: list[nn.Module] = []
    channels, height, width = shape
    for filters, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, last_kernel, 1)):
        kernel = min(kernel, height, width)  # an image under 44 pixels leaves the last only 3
        layers += [_initialised(nn.Conv2d(channels, filters, kernel, stride)), activation()]
        channels = filters
        height = (height - kernel) // stride + 1
        width = (width - kernel) // stride + 1
    return [*layers, nn.Flatten()], channels * height * width


def _mlp(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(_dense(inputs, width), nn.Tanh(), _dense(width, width), nn.Tanh())


def _dense(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Module:
    return _initialised(nn.Linear(inputs, outputs), gain)


def _initialised(layer: Any, gain: float = math.sqrt(2)) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    module: nn.Module = layer
    return module
