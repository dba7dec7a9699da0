"""A keep rule of your own: the best episode so far, and every 100th.

python examples/own_keep_rule.py runs/best
"""

import math
import sys

import gymnasium as gym

from recorder import EpisodeSummary, open_run, wrap


class BestAndEvery100th:
    """It sees every episode once. The text that it returns is stored as the reason."""

    def __init__(self) -> None:
        self.best, self.count = -math.inf, 0

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        self.count += 1
        if summary.score > self.best:
            self.best = summary.score
            return "best so far"
        return self.count % 100 == 0 and "every 100th"


envs = wrap(gym.make_vec("CartPole-v1", 8), sys.argv[1], keep=BestAndEvery100th())
envs.reset(seed=1)
for _ in range(1000):
    envs.step(envs.action_space.sample())  # your policy
envs.close()

run = open_run(sys.argv[1])
print(f"kept {len(run)} of {len(run.summaries)}")
