"""What recording adds to a real training: Stable-Baselines3's PPO, with its defaults, on CartPole.

Two trainings differ by more than that on a shared machine. So there is one training, and a copy of
its envs under each recorder takes the same actions, right after its own envs do.
"""

import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import minari
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from benchmarks.measure import Row
from recorder import wrap

ENVS, STEPS = 64, 200_000


class SideBySide(VecEnvWrapper):
    """Steps the training's envs and each of `others`, and counts the CPU seconds of each."""

    def __init__(self, envs: VecEnv, others: list[VecEnv]) -> None:
        super().__init__(envs)
        self.all, self.seconds = [envs, *others], [0.0] * (1 + len(others))

    def each(self, call: Callable[[VecEnv], Any]) -> list[Any]:
        results = []
        for index, envs in enumerate(self.all):
            started = _cpu_with_children()
            results.append(call(envs))
            self.seconds[index] += _cpu_with_children() - started
        return results

    def reset(self) -> Any:
        return self.each(lambda envs: envs.reset())[0]

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        ours, *others = self.each(lambda envs: envs.step(self._actions))
        if any((ours[0] != other[0]).any() for other in others):
            raise RuntimeError("A recorder has changed the episodes.")
        return ours


class NoReseeding(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Minari's collector reseeds each reset unless it is told not to."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed, options={"minari_autoseed": False})


def _cpu_with_children() -> float:
    """`RecordVideo` encodes in a process of its own."""
    return time.process_time() + sum(os.times()[2:4])


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        os.environ |= {"MINARI_DATASETS_PATH": f"{folder}/minari", "SDL_VIDEODRIVER": "dummy"}
        videos = [f"{folder}/videos"]

        def film_the_first(env: Any) -> Any:
            return gymnasium.wrappers.RecordVideo(env, videos.pop()) if videos else env

        hooks = {
            "`wrap`": lambda env: wrap(env, f"{folder}/wrap"),
            "Gymnasium's `RecordVideo`, which films a few episodes of one env": film_the_first,
            "Minari's `DataCollector`, which keeps every episode": lambda env: NoReseeding(
                minari.DataCollector(env)
            ),
        }
        drawn = {"render_mode": "rgb_array"}
        bare, *others = (
            make_vec_env("CartPole-v1", ENVS, 0, wrapper_class=hook, env_kwargs=drawn)
            for hook in (None, *hooks.values())
        )
        envs, started = SideBySide(bare, others), _cpu_with_children()
        PPO("MlpPolicy", envs, seed=0, device="cpu").learn(STEPS)
        envs.each(lambda each: each.close())
        own, *with_hooks = envs.seconds
        training = _cpu_with_children() - started - sum(with_hooks)
    for name, seconds in zip(hooks, with_hooks, strict=True):
        added, goal = seconds - own, 5 if name == "`wrap`" else None
        work = f"SB3's PPO on {ENVS} CartPoles under {name}"
        yield Row(work, added, training, "s", 100 * added / training, "adds {:.1f}%", at_most=goal)
