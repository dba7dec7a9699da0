"""Adam for a model of which every rank holds an identical copy."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.optim.adam import adam

from launch.collectives import World
from recorder._base.arrays import Array


class SharedAdam:
    """Parameters and gradients are views of flat buffers, so a step needs a single Allreduce.

    This calls torch's functional Adam: the class imports the compiler, seconds on every rank.
    """

    def __init__(self, model: nn.Module, rates: Mapping[nn.Module, float], world: World) -> None:
        """`rates` has the learning rate of each part of `model` that learns."""
        self._world, self._rates = world, list(rates.values())
        trained = [parameter for part in rates for parameter in part.parameters()]
        values = nn.utils.parameters_to_vector(trained).detach()
        nn.utils.vector_to_parameters(values, trained)
        self._gradient = torch.zeros_like(values)
        views = self._gradient.split([parameter.numel() for parameter in trained])
        for parameter, view in zip(trained, views, strict=True):
            parameter.grad = view.view_as(parameter)
        means, squares = torch.zeros_like(values), torch.zeros_like(values)
        steps = values.new_zeros(len(rates))
        self._state = {"adam.means": means, "adam.squares": squares, "adam.steps": steps}
        self._state |= {f"model.{name}": value for name, value in model.state_dict().items()}
        sizes = [sum(parameter.numel() for parameter in part.parameters()) for part in rates]
        buffers = (flat.split(sizes) for flat in (values, self._gradient, means, squares))
        self._parts = list(zip(*buffers, steps, strict=True))

    def broadcast_parameters(self) -> None:
        """Give every rank the parameters of rank 0, the frozen ones too."""
        self.load({name: self._world.broadcast(array) for name, array in self.state().items()})

    def step(self, loss: Any) -> None:
        """Follow the gradient of the mean of all ranks' losses."""
        self._gradient.zero_()
        (loss / self._world.size).backward()
        on_host = self._gradient.cpu()  # the buffer itself, unless it is on a GPU
        self._world.sum(on_host.numpy())
        self._gradient.copy_(on_host)
        for (*buffers, step), rate in zip(self._parts, self._rates, strict=True):
            values, gradient, means, squares = ([buffer] for buffer in buffers)
            adam(values, gradient, means, squares, [], [step], lr=rate, **_ADAM)

    def state(self) -> dict[str, Array]:
        """The parameters and Adam's moments."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self._state.items()}

    def load(self, state: Mapping[str, Array]) -> None:
        """Undo `state`."""
        for name, tensor in self._state.items():
            tensor.copy_(torch.from_numpy(state[name]))


_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}
