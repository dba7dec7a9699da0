"""The trainer. Its interface is `launch.train`, `launch.evaluate` and `load_policy`.

Its other modules are private. This file imports nothing heavy, since the commands must set up
their process before numpy loads.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recorder import Run

__all__ = ["load_policy"]


def load_policy(
    run: "str | os.PathLike[str] | Run", *, seed: int | None = None, allow_import: bool = False
) -> Callable[[Any], Any]:
    """The policy of a run's checkpoint, as a function from `[envs, ...]` observations to actions.

    It takes observations as the run stores them, and samples actions as in training. It runs on
    the CPU, and leaves the global random generators alone.

    For example, to let it carry on from row 10 of a stored episode:

        run = open_run("runs/demo")
        env, observation = run[0].restore(10)
        env.step(load_policy(run)(observation[None])[0])

    Args:
        run: A run of `launch.train`, its folder, or one of its checkpoint files.
        seed: For the sampling of actions.
        allow_import: Import the module of an env that the run names as `module:id`.
    """
    from launch.saved_policy import load_saved_policy

    return load_saved_policy(run, seed, allow_import)
