"""Stable-Baselines3: one argument gives true scores and replay, beneath any normalisation.

python examples/sb3_style.py runs/sb3
"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from recorder import open_run, wrap

folder = sys.argv[1]
envs = make_vec_env("CartPole-v1", 4, wrapper_class=lambda env: wrap(env, folder))
model = PPO("MlpPolicy", VecNormalize(envs), n_steps=128, n_epochs=2, seed=1)


def note_values(policy, inputs, outputs):
    """Optional: PPO calls its policy just before each step. A callback would come one step late."""
    for index, value in enumerate(outputs[1]):
        envs.env_method("annotate", values=value.item(), indices=index)


model.policy.register_forward_hook(note_values)
model.learn(2048)
envs.close()

print(open_run(folder))
