"""Time-major buffers, in which `dones` marks an episode's first row.

python examples/buffers_with_dones.py runs/buffers
"""

import sys

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from recorder import Recorder

NUM_ENVS, NUM_STEPS, NUM_UPDATES = 4, 128, 8

# With same-step autoreset every row is a transition. With next-step, pass mask=dones == 0.
envs = gym.make_vec("CartPole-v1", NUM_ENVS, "sync", {"autoreset_mode": AutoresetMode.SAME_STEP})
obs = np.zeros((NUM_STEPS, NUM_ENVS, 4), np.float32)
actions = np.zeros((NUM_STEPS, NUM_ENVS), np.int64)
rewards, dones = np.zeros((2, NUM_STEPS, NUM_ENVS), np.float32)
next_obs, _ = envs.reset(seed=1)
next_done = np.zeros(NUM_ENVS)

with Recorder(sys.argv[1], NUM_ENVS) as recorder:
    for _ in range(NUM_UPDATES):
        for step in range(NUM_STEPS):
            obs[step], dones[step] = next_obs, next_done
            actions[step] = envs.action_space.sample()  # your policy
            next_obs, rewards[step], terminated, truncated, _ = envs.step(actions[step])
            next_done = terminated | truncated
        buffers = {"observations": obs, "actions": actions, "rewards": rewards}
        recorder.record(buffers, starts=dones, mask=True, layout="time_major")

print(f"kept {recorder.kept_episodes} of {recorder.total_episodes}")
