"""Recover EnvPool's raw rewards, and whole games where it or ALE reports a lost life."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger
from recorder._data.names import OUTCOME, START, TERM
from recorder._envs.describe import comes_from

Outcome = tuple[Array, Array]


class Dialect:
    """Reads the steps of a vector env that means what it says. Its subclasses correct others."""

    paused: Array | None = None
    """The envs for which the last step was no transition, though their episode goes on."""
    in_doubt: Array | None = None
    """The envs that have reported an end which `read` has held back."""
    ended_before: Array | None = None
    """The envs whose episode turns out to have terminated with the step before the last."""
    bookkeeping: tuple[str, ...] = ()
    """How the names of the stats begin that say nothing about an episode."""

    def read(self, rewards: Array, terminated: Array, truncated: Array, info: Any) -> Outcome:
        """The real rewards and terminations of a step."""
        return rewards, terminated

    def reset(self, envs: Array, info: Mapping[str, Any]) -> None:
        """Note that the caller has reset the flagged envs."""


class EnvPool(Dialect):
    """EnvPool's infos have its own counters, and all keys of a step also at a reset."""

    bookkeeping = (
        *(
            kind + key
            for kind in (START, OUTCOME)
            for key in ("env_id", "players.", "elapsed_step")
        ),
        START + "reward",
    )


class EnvPoolAtari(EnvPool):
    """EnvPool may clip rewards and end lives, but its info has the game's own reward and end."""

    bookkeeping = (
        *EnvPool.bookkeeping,
        *(kind + key for kind in (START, OUTCOME, TERM) for key in ("reward", "terminated")),
    )

    def __init__(self, num_envs: int) -> None:
        self._lost_life = np.zeros(num_envs, bool)

    def read(self, rewards: Array, terminated: Array, truncated: Array, info: Any) -> Outcome:
        is_over = info["terminated"] != 0
        self.paused, self._lost_life = self._lost_life, terminated & ~is_over & ~truncated
        return info["reward"], terminated & is_over

    def reset(self, envs: Array, info: Mapping[str, Any]) -> None:
        self._lost_life = self._lost_life & ~envs


class NativeAtari(Dialect):
    """ale-py's `AtariVectorEnv`, which does not tell its options unless `make_vec` made it.

    With `life_loss_info` it reports an end at each lost life, and plays on. Only its frame
    counter shows that, and under next-step autoreset only a step later.
    """

    def __init__(self, base: Any, *, is_same_step: bool) -> None:
        self._is_same_step = is_same_step
        self._frames = self._lives = np.zeros(base.num_envs, np.int64)
        self._may_play_on = True
        if base.spec is None or base.spec.kwargs.get("reward_clipping", True):
            raise InputError(
                f"This AtariVectorEnv {'clips' if base.spec else 'may clip'} its rewards, so the "
                "game's scores would be unknown. Make it with gymnasium.make_vec(id, n, "
                "reward_clipping=False), and clip above the recorder: "
                "gymnasium.wrappers.vector.ClipReward(recorder.wrap(envs, folder), -1, 1)."
            )
        if base.spec.kwargs.get("episodic_life"):
            logger.warning(
                "AtariVectorEnv has episodic_life=True, so each recorded episode is one life, and "
                "the scores are not the game's own. With life_loss_info=True in its place, whole "
                "games are recorded."
            )

    def read(self, rewards: Array, terminated: Array, truncated: Array, info: Any) -> Outcome:
        frames, lives = np.array(info["episode_frame_number"]), np.array(info["lives"])
        plays_on = frames > self._frames
        lost_life = (lives > 0) & (lives < self._lives) & ~truncated
        self._frames, self._lives = frames, lives
        if self._is_same_step:
            return rewards, terminated & ~(plays_on & lost_life)
        self.ended_before = None if self.in_doubt is None else self.in_doubt & ~plays_on
        if self.ended_before is not None and self.ended_before.any():
            self._may_play_on = False
        self.in_doubt = terminated & lost_life & self._may_play_on
        return rewards, terminated & ~self.in_doubt

    def reset(self, envs: Array, info: Mapping[str, Any]) -> None:
        self._frames, self._lives = np.array(info["episode_frame_number"]), np.array(info["lives"])
        if self.in_doubt is not None:
            self.in_doubt = self.in_doubt & ~envs


def dialect_of(env: Any, *, is_same_step: bool) -> Dialect:
    """How to read the steps of `env`. Raises if it steps only some of its envs at a time."""
    base = env.unwrapped
    is_envpool = comes_from(env, "envpool")
    options = base.config if is_envpool else vars(base)
    if options.get("batch_size", 0) not in (0, env.num_envs):
        raise InputError("The env steps only some of its envs at a time: set batch_size=num_envs.")
    if is_envpool and "episodic_life" in options:
        return EnvPoolAtari(env.num_envs)
    if any(cls.__name__ == "AtariVectorEnv" for cls in type(base).__mro__):
        return NativeAtari(base, is_same_step=is_same_step)
    return EnvPool() if is_envpool else Dialect()
