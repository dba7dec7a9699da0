"""An RND-style loop: env-major buffers, one call per update, one file per rank.

mpirun -n 4 python examples/rnd_style.py runs/rnd
"""

import sys

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from mpi4py import MPI

from recorder import EpisodeEnd, Recorder

NUM_ENVS, NUM_STEPS, NUM_UPDATES = 4, 128, 4

envs = gym.make_vec("FrozenLake-v1", NUM_ENVS, "sync", {"autoreset_mode": AutoresetMode.SAME_STEP})
observation, _ = envs.reset(seed=NUM_ENVS * MPI.COMM_WORLD.rank)
names = ("obs", "acs", "rews_ext", "rews_int", "room")
buffers = {
    name: np.zeros((NUM_ENVS, NUM_STEPS), float if "rews" in name else int) for name in names
}
visits = np.zeros(16)

with Recorder(sys.argv[1], NUM_ENVS) as recorder:
    for _ in range(NUM_UPDATES):
        ends = []
        for t in range(NUM_STEPS):
            buffers["obs"][:, t], buffers["room"][:, t] = observation, observation // 4
            buffers["acs"][:, t] = actions = envs.action_space.sample()  # your policy
            observation, buffers["rews_ext"][:, t], terminated, truncated, info = envs.step(actions)
            for env in np.flatnonzero(terminated | truncated):
                final = info["final_obs"][env]
                ends.append(
                    EpisodeEnd(env=env, stop=t + 1, final_observation=final, rooms=[final // 4])
                )
        visits += MPI.COMM_WORLD.allreduce(np.bincount(buffers["obs"].ravel(), minlength=16))
        buffers["rews_int"][:] = visits[buffers["obs"]] ** -0.5  # your bonus
        recorder.record(buffers, ends=ends, layout="env_major")

print(f"kept {recorder.kept_episodes} of {recorder.total_episodes}")
