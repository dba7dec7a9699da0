"""Find the rows of a rollout at which a number is NaN or infinite."""

import math
from dataclasses import dataclass

import numpy as np

from launch.rollout import Rollout
from recorder._base.arrays import Array


@dataclass(frozen=True, kw_only=True)
class Fault:
    """Where one rank's rollout has gone wrong."""

    what: str
    """Such as "the reward"."""
    step: int
    """The step of the rollout that a message names."""
    env: int
    rows: Array
    """`[steps, envs]` flags of the rows whose episodes must be stored."""
    is_from_env: bool
    loss: float = 0.0

    @property
    def blame(self) -> list[float]:
        """What ranks compare, since one's fault reaches the others through the gradient."""
        return [self.is_from_env, self.loss]


def env_fault(rollout: Rollout) -> Fault | None:
    """The earliest observation or reward that is not finite, if there is one."""
    observations = _not_finite(rollout.observations)
    # An observation that no row holds goes with the row that it follows.
    following = np.zeros_like(rollout.dones)
    following[-1] = observations[-1]
    for end in rollout.ends:
        if end.stop and not np.isfinite(end.final_observation).all():
            following[end.stop - 1, end.env] = True
    kinds = {
        "the observation": observations[:-1],
        "the reward": _not_finite(rollout.rewards),
        "the next observation": following,
    }
    rows = np.logical_or.reduce(list(kinds.values()))
    if not rows.any():
        return None
    step, env = np.argwhere(rows)[0].tolist()
    what = next(name for name, flags in kinds.items() if flags[step, env])
    return Fault(what=what, step=step, env=env, rows=rows, is_from_env=True)


def learner_fault(losses: Array) -> Fault:
    """The row that most likely ruined a gradient, given each row's `[steps, envs]` loss.

    Of several equally bad rows it is the latest, because returns carry a spike back in time.
    """
    sizes = np.where(np.isnan(losses), np.inf, np.abs(losses))
    worst = float(sizes.max())
    rows = sizes == worst
    step, env = np.argwhere(rows)[-1].tolist()
    what = "the loss" if math.isinf(worst) else "the gradient"
    return Fault(what=what, step=step, env=env, rows=rows, is_from_env=False, loss=worst)


def _not_finite(array: Array) -> Array:
    """`[steps, envs]` flags for a `[steps, envs, ...]` array."""
    if array.dtype.kind != "f":
        return np.zeros(array.shape[:2], bool)
    return np.asarray(~np.isfinite(array).reshape(*array.shape[:2], -1).all(axis=2))
