"""Every setting of the trainer. Each is a key in a config file, and a flag."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from recorder._base.errors import InputError
from recorder._envs.catalog import EnvChoice
from recorder._recording.size_limit import parse_max_size


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of one job. The defaults are the `multiroom` preset."""

    env: str = "MiniGrid-MultiRoom-N4-S5-v1"
    """A Gymnasium id, or module:id to import the module that registers it."""
    policy: Literal["rnd", "ppo", "random"] = "rnd"
    """PPO with the RND bonus, PPO alone, or random actions (which need no torch)."""
    total_steps: int = 450_000
    """Env steps over all ranks, rounded up to whole rollouts."""
    seed: int = 0
    """With the config and the rank count, it decides every episode."""
    device: str = "auto"
    """auto (a GPU by local rank if it runs, else the CPU), cpu, cuda or cuda:N."""

    num_envs: int = 8
    """Envs on each rank, not in the whole job."""
    num_lumps: int = 2
    """Vector envs that share those envs equally."""
    rollout_steps: int = 32
    """Steps of each env between two updates."""
    max_episode_steps: int = 0
    """Truncate an episode at this length. 0 keeps the env's own limit (4,500 for Atari)."""
    max_episode_seconds: float = 0.0
    """Truncate an episode this long after its reset, by the wall clock. 0 is no limit."""
    sticky_actions: float = 0.25
    """Atari only: the chance that a frame repeats the previous action."""

    learning_rate: float = 1e-3
    """Adam's, for the policy and both value heads."""
    epochs: int = 4
    """Passes over each rollout."""
    minibatches: int = 4
    """Gradient steps in each pass."""
    clip_range: float = 0.2
    """How far PPO lets the probability ratio move."""
    entropy_weight: float = 0.01
    """The weight of the entropy bonus."""
    gae_lambda: float = 0.95
    """The lambda of both advantage estimates."""
    extrinsic_discount: float = 0.99
    """The discount of the env's rewards."""
    intrinsic_discount: float = 0.99
    """The discount of the bonus, whose return runs on across episodes."""
    extrinsic_weight: float = 2.0
    """The weight of the extrinsic advantage."""
    intrinsic_weight: float = 1.0
    """The weight of the intrinsic advantage."""
    normalize_advantages: bool = True
    """Standardise the combined advantage over each rollout of all ranks."""

    predictor_learning_rate: float = 3e-4
    """Adam's, for RND's predictor."""
    predictor_proportion: float = 0.25
    """The share of each minibatch that trains the predictor."""
    warmup_steps: int = 64
    """Random steps of each env that start the observation statistics. They are not recorded."""

    record_observations: bool = True
    """Without them a checksum of each is stored, and replay brings them back."""
    keep: Literal["novel", "all"] = "novel"
    """Which episodes are stored whole. Every episode leaves a summary."""
    keep_best: int = 20
    """Also keep each episode that is among this many best of its rank so far. 0 turns that off."""
    score_multiple: float = 0.1
    """The width of a score bucket for the novelty rule."""
    always_rooms: tuple[int, ...] = ()
    """Keep every episode that enters one of these rooms."""
    compression: Literal["gzip", "zstd", "none"] = "gzip"
    """zstd is smaller, but readers other than ours need hdf5plugin."""
    fsync: bool = False
    """Wait for the disk at every commit. Without it, power loss costs at most ten seconds."""
    max_size: str = ""
    """The most that the rank files may take together, such as 500MB. Empty is no limit."""
    checkpoint_seconds: float = 30.0
    """The time between two checkpoints."""

    def env_choice(self) -> EnvChoice:
        """The settings that shape one env."""
        return EnvChoice(
            id=self.env,
            sticky_actions=self.sticky_actions,
            max_episode_steps=self.max_episode_steps,
            max_episode_seconds=self.max_episode_seconds,
        )

    def check(self) -> None:
        """Refuse an impossible value, naming its key."""
        for (low, high, words), keys in _RANGES.items():
            for key in keys:
                if not low <= (value := getattr(self, key)) <= high:
                    raise InputError(f"{key} is {value}, expected {words}.")
        if self.num_envs % self.num_lumps:
            divisors = [n for n in range(1, self.num_envs + 1) if self.num_envs % n == 0]
            nearest = min(divisors, key=lambda n: abs(n - self.num_lumps))
            raise InputError(
                f"num_lumps is {self.num_lumps}, expected a divisor of num_envs "
                f"({self.num_envs}). The nearest is {nearest}."
            )
        samples = self.num_envs * self.rollout_steps
        if self.minibatches > samples and self.policy != "random":
            raise InputError(
                f"minibatches is {self.minibatches}, expected at most {samples}, "
                "which is num_envs times rollout_steps."
            )
        parse_max_size(self.max_size or None)
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InputError(f"device is {self.device!r}, expected auto, cpu, cuda or cuda:N.")


_WEIGHTS = ("entropy_weight", "extrinsic_weight", "intrinsic_weight")
_LIMITS = ("max_episode_steps", "max_episode_seconds", "checkpoint_seconds")
_RATES = ("learning_rate", "predictor_learning_rate")
_RANGES = {
    (1, 1e18, "1 to 1e18"): ("total_steps", "epochs", "minibatches"),
    (1, 2**20, "1 to 1,048,576"): ("num_envs", "num_lumps", "rollout_steps"),
    (0, 2**63 - 1, "0 to 2**63 - 1"): ("seed",),
    (0, 1e18, "0 to 1e18"): ("keep_best", "warmup_steps", *_LIMITS, *_WEIGHTS),
    (math.ulp(0), 1e18, "a number above 0"): ("clip_range", "score_multiple", *_RATES),
    (0, 1, "0 to 1"): ("sticky_actions", "gae_lambda", "extrinsic_discount", "intrinsic_discount"),
    (math.ulp(0), 1, "above 0 and at most 1"): ("predictor_proportion",),
}
"""For each range, with its words in a message, the keys whose values must lie in it."""

MAY_CHANGE_ON_RESUME = (
    "total_steps",
    "device",
    "keep_best",
    "compression",
    "fsync",
    "max_size",
    "checkpoint_seconds",
)
