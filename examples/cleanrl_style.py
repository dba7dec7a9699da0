"""A CleanRL-style loop, which preprocesses inside each env: `wrap` goes beneath all that.

python examples/cleanrl_style.py runs/cleanrl
"""

import sys

import gymnasium as gym
import numpy as np

from recorder import open_run, wrap

NUM_ENVS, NUM_STEPS = 4, 1024
folder = sys.argv[1]
recorded = []


def make_env():
    env = wrap(gym.make("CartPole-v1"), folder, stats={"peak_value": ("values", "max")})
    recorded.append(env)
    return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(env))


envs = gym.vector.SyncVectorEnv([make_env] * NUM_ENVS)
observations, _ = envs.reset(seed=1)
for _ in range(NUM_STEPS):
    actions, values = envs.action_space.sample(), -np.abs(observations[:, 2])  # your agent
    for env, value in zip(recorded, values, strict=True):
        env.annotate(values=value)  # optional: the learner's curves, beside the game
    observations, rewards, terminated, truncated, _ = envs.step(actions)
envs.close()

print(open_run(folder))
