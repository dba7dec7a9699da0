"""Adam for a model of which every rank holds an identical copy."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from launch.collectives import World
from recorder._base.arrays import Array


class _Part(NamedTuple):
    """The stretch of each flat buffer that has one learning rate."""

    values: Tensor
    gradient: Tensor
    means: Tensor
    squares: Tensor
    step: Tensor
    rate: float


class SharedAdam:
    """Adam that follows the mean gradient of all ranks.

    Parameters and gradients are views of flat buffers, so a step needs a single Allreduce.
    This calls torch's functional Adam: the class imports the compiler, seconds on every rank.
    """

    def __init__(self, model: nn.Module, rates: Mapping[nn.Module, float], world: World) -> None:
        """`rates` has the learning rate of each part of `model` that learns."""
        self._world = world
        trained = [parameter for part in rates for parameter in part.parameters()]
        values, self._gradient = _flatten(trained)
        means, squares = torch.zeros_like(values), torch.zeros_like(values)
        steps = values.new_zeros(len(rates))
        self._state = {"adam.means": means, "adam.squares": squares, "adam.steps": steps}
        self._state |= {f"model.{name}": value for name, value in model.state_dict().items()}
        self._parts = []
        start = 0
        for (part, rate), step in zip(rates.items(), steps, strict=True):
            stop = start + sum(parameter.numel() for parameter in part.parameters())
            own = slice(start, stop)
            self._parts.append(
                _Part(values[own], self._gradient[own], means[own], squares[own], step, rate)
            )
            start = stop

    def broadcast_parameters(self) -> None:
        """Give every rank the parameters of rank 0, the frozen ones too."""
        self.load({name: self._world.broadcast(array) for name, array in self.state().items()})

    def step(self, loss: Any) -> bool:
        """Follow the gradient of the mean of all ranks' losses.

        If that or any rank's loss is not finite, change nothing, and return False on all ranks.
        """
        self._gradient.zero_()
        (loss / self._world.size).backward()
        on_host = self._gradient.cpu()  # the buffer itself, unless it is on a GPU
        if not math.isfinite(loss.item()):
            on_host.fill_(math.nan)  # the sum tells the other ranks
        self._world.sum(on_host.numpy())
        if not math.isfinite(on_host.dot(on_host)):  # Adam needs its square to be finite too
            return False
        self._gradient.copy_(on_host)
        for part in self._parts:
            adam(
                params=[part.values],
                grads=[part.gradient],
                exp_avgs=[part.means],
                exp_avg_sqs=[part.squares],
                max_exp_avg_sqs=[],
                state_steps=[part.step],
                lr=part.rate,
                **_ADAM,
            )
        return True

    def state(self) -> dict[str, Array]:
        """The parameters and Adam's moments."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self._state.items()}

    def load(self, state: Mapping[str, Array]) -> None:
        """Undo `state`."""
        for name, tensor in self._state.items():
            tensor.copy_(torch.from_numpy(state[name]))


def _flatten(parameters: list[nn.Parameter]) -> tuple[Tensor, Tensor]:
    """One flat buffer of values and one of gradients, of which `parameters` become views."""
    values = nn.utils.parameters_to_vector(parameters).detach()
    nn.utils.vector_to_parameters(values, parameters)
    gradient = torch.zeros_like(values)
    views = gradient.split([parameter.numel() for parameter in parameters])
    for parameter, view in zip(parameters, views, strict=True):
        parameter.grad = view.view_as(parameter)
    return values, gradient


_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}
