"""A checkpoint's policy, outside the job that trained it."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from launch.agents import RandomAgent
from launch.checkpoint import (
    LAST,
    Checkpoint,
    has_checkpoint,
    read_checkpoint,
    read_checkpoint_file,
)
from recorder import Run
from recorder._base.arrays import Array
from recorder._base.errors import InputError, require
from recorder._envs.catalog import AnyEnv
from recorder._envs.recipe import TrainerRecipe

Seed = int | Sequence[int] | None


class SavedPolicy:
    """A function from `[envs, ...]` observations to actions, sampled from a checkpoint's policy."""

    def __init__(self, point: Checkpoint, env: AnyEnv, seed: Seed) -> None:
        """`env` is one like those of the checkpoint's job."""
        self._shape = env.observation_space.shape or ()
        self._act: Callable[[Array], Array]
        if point.config.policy == "random":
            self._act = RandomAgent(env.action_space, seed).act
        else:
            self._act = _trained(point, env, seed)

    def __call__(self, observations: Any) -> Array:
        batch = np.array(observations)  # torch wants an array that it may write to
        if batch.shape[1:] != self._shape or not batch.ndim:
            expected = ", ".join(map(str, ("envs", *self._shape)))
            hint = " For one env, pass observation[None]." if batch.shape == self._shape else ""
            raise InputError(
                f"observations have the shape {batch.shape}, expected ({expected}).{hint}"
            )
        return self._act(batch)


def load_saved_policy(
    run: str | os.PathLike[str] | Run, seed: Seed, allow_import: bool
) -> SavedPolicy:
    """The work of `launch.load_policy`."""
    point = checkpoint_of(Path(run.path if isinstance(run, Run) else run).expanduser())
    with trusted_env(point, allow_import) as env:
        policy = SavedPolicy(point, env, seed)
    return policy


def checkpoint_of(path: Path) -> Checkpoint:
    """The checkpoint of a run, given its folder or one of its checkpoint files."""
    if path.suffix == ".npz" and path.is_file():
        return read_checkpoint_file(path)
    if not path.is_dir():
        raise FileNotFoundError(f"{path} is neither a run's folder nor a checkpoint.")
    if not has_checkpoint(path):
        raise FileNotFoundError(f"{path} has no {LAST}. Only launch.train saves a policy.")
    return read_checkpoint(path)


def trusted_env(point: Checkpoint, allow_import: bool) -> AnyEnv:
    """An env like the job's. A checkpoint is data, so the module that it names needs consent."""
    env_id = point.config.env
    module, _, name = env_id.rpartition(":")
    if module and not allow_import:
        if name not in gymnasium.registry:
            raise InputError(
                f"This run's env needs the module {module!r}, and a run is not trusted to name "
                "modules. If you trust this one, add --allow-import, or allow_import=True."
            )
        env_id = name
    return TrainerRecipe(id=env_id).make(allow_import=allow_import)


def _trained(point: Checkpoint, env: AnyEnv, seed: Seed) -> Callable[[Array], Array]:
    torch = require("torch", "train")
    from launch.learner.networks import ARCHITECTURES, Inputs, Policy, env_actions

    with torch.random.fork_rng(devices=[]):  # making a network draws its first weights
        network = Policy(Inputs.of(env), env.action_space, ARCHITECTURES[point.networks])
    weights = {f"model.policy.{name}": value for name, value in network.state_dict().items()}
    point.check_arrays({name: value.numpy() for name, value in weights.items()})
    for name, value in weights.items():
        value.copy_(torch.from_numpy(point.arrays[name]))
    random, space = np.random.default_rng(seed), env.action_space

    def act(observations: Array) -> Array:
        with torch.inference_mode():
            return env_actions(network.sample(torch.from_numpy(observations), random), space)

    return act
