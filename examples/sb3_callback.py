"""A Stable-Baselines3 callback, for any of its algorithms.

python examples/sb3_callback.py runs/sb3
"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from recorder import EpisodeEnd, Recorder


class RecordCallback(BaseCallback):
    """Records step by step: the rollout buffer adds a value estimate to a truncated reward."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def _on_step(self) -> bool:
        step = self.locals
        ends = [
            EpisodeEnd(
                env=env,
                terminated=not info["TimeLimit.truncated"],
                truncated=info["TimeLimit.truncated"],
                final_observation=info["terminal_observation"],
            )
            for env, info in enumerate(step["infos"])
            if step["dones"][env]
        ]
        row = {
            "observations": self.model._last_obs,
            "actions": step.get("clipped_actions", step["actions"]),
            "rewards": step["rewards"],
        }
        self.recorder.record_step(row, ends=ends)
        return True


model = PPO("MlpPolicy", make_vec_env("CartPole-v1", n_envs=4), n_steps=128, n_epochs=2, seed=1)
with Recorder(sys.argv[1], num_envs=4) as recorder:
    model.learn(2048, callback=RecordCallback(recorder))

print(f"kept {recorder.kept_episodes} of {recorder.total_episodes}")
