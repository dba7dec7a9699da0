"""An env whose every value follows from its episode's number, so a stored one can be checked."""

import multiprocessing

import gymnasium
import numpy as np
from gymnasium import spaces

from recorder import open_run


def length_of(number):
    return 2 + number % 5


def score_of(number):
    return float(number * 7919 % 10007)


def cell_of(number, t):
    return int(score_of(number)) % 40 if t == 2 else t


class Scripted(gymnasium.Env):
    """It plays the episodes `first`, `first + 1`... An observation is `[number, t, noise...]`."""

    action_space = spaces.Discrete(3)

    def __init__(self, first=0, noise=0):
        self.observation_space = spaces.Box(-(2**31), 2**31 - 1, (2 + noise,), np.int32)
        self.number, self.t, self.noise, self.steps, self.ended = first - 1, 0, noise, 0, []

    def observe(self):
        row = np.empty(2 + self.noise, np.int32)
        row[:2] = self.number, self.t
        if self.noise:
            row[2:] = np.random.default_rng(self.number).integers(0, 2**31, self.noise)
        return row

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, self.t = self.number + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        is_over = self.t == length_of(self.number)
        self.ended += [self.number] * is_over
        info = {"cell": cell_of(self.number, self.t), "number": self.number}
        return self.observe(), score_of(self.number) * is_over, is_over, False, info


def play(env, episodes):
    for _ in range(episodes):
        env.reset()
        while not env.step(1)[2]:
            pass


def numbers(run):
    """The number of each whole episode, dropped ones too, in the order of the clock."""
    summaries = sorted(run.summaries, key=lambda summary: summary.job_step)
    return [int(s.stats["final.number"]) for s in summaries if not s.cut_short]


def checked(folder):
    """The run, after a check that all it has is what the env gave."""
    run = open_run(folder)
    for summary in run.summaries:
        if not summary.cut_short:
            number = int(summary.stats["final.number"])
            assert (summary.length, summary.score) == (length_of(number), score_of(number))
    for episode in run:
        rows, length = episode["observations"], len(episode)
        number = int(rows[0, 0])
        assert rows[:, :2].tolist() == [[number, t] for t in range(length)]
        assert episode["actions"].tolist() == [1] * length
        assert episode["rewards"].sum() == episode.summary.score
        assert episode.summary.stats.get("final.number", number) == number
        if episode.final_observation is not None:
            assert episode.final_observation[:2].tolist() == [number, length]
        if "cell" in episode.columns:
            given = episode["_cell"] if "_cell" in episode else slice(None)
            assert (episode["cell"] == [cell_of(number, t + 1) for t in range(length)])[given].all()
    return run


def in_processes(work, count):
    """Call `work(index, barrier)` in so many forked processes, and return their exit codes."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(count, timeout=60)
    workers = [context.Process(target=work, args=(index, barrier)) for index in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
        worker.kill()
    return [worker.exitcode for worker in workers]
