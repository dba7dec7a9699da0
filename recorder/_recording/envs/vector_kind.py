"""What a recording must know about the kind of its vector env."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder._base.arrays import Array, to_array
from recorder._envs.start import Start, note_options
from recorder._recording.envs.atari_quirks import dialect_of
from recorder._recording.envs.autoreset import NEXT_STEP, SAME_STEP, autoreset_of
from recorder._recording.envs.camera import CameraPlan
from recorder._recording.envs.tap import Taps

_NAME_ENVS = ("reset_mask", "env_idx")
"""The options with which Gymnasium and ManiSkill reset only some envs."""


class ResetPlan(NamedTuple):
    """What the options of a reset ask for."""

    chosen: Array
    """Flags for the envs that it is meant for."""
    may_ignore_mask: bool
    """Whether the others may be reset too."""
    start: Start
    """What is known of their new episodes, if no tap tells more."""


class VectorKind:
    """How a vector env resets, and what its steps mean. Raises if it cannot be recorded."""

    def __init__(self, env: Any, autoreset_mode: Any) -> None:
        base, self.size = env.unwrapped, int(env.num_envs)
        self.mode = autoreset_of(env, autoreset_mode)
        self.dialect = dialect_of(env, is_same_step=self.mode == SAME_STEP)
        self.has_single_envs = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self.takes_one_action = self.size == 1 and not self.has_single_envs
        """Whether an action may come without the axis of the envs, as under ManiSkill."""
        lacks_shared_memory = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        self.resets_again = lacks_shared_memory and self.mode == NEXT_STEP
        """Whether a worker still resets at its next step, as if the caller had not."""
        self.taps = Taps(None, is_same_step=False)

    def tap(self, env: Any, plan: CameraPlan) -> bool:
        """Tap the single envs, if there are any. False if one of them takes no tap."""
        self.taps = Taps(env.unwrapped, plan, is_same_step=self.mode == SAME_STEP)
        return not self.taps.has_failed

    def plan_reset(self, options: Mapping[str, Any] | None) -> ResetPlan:
        """Read the options of a reset before the env does, since it removes the mask."""
        options, chosen = options or {}, np.ones(self.size, bool)
        if key := next((key for key in _NAME_ENVS if options.get(key) is not None), None):
            named, chosen = to_array(options[key]), np.zeros(self.size, bool)
            chosen[named != 0 if key == "reset_mask" else named] = True
        noted = note_options({k: v for k, v in options.items() if k not in _NAME_ENVS})
        may_ignore_mask = not self.has_single_envs and "reset_mask" in options
        return ResetPlan(chosen, may_ignore_mask, Start(options=noted))
