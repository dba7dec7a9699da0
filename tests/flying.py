"""Episodes that can be checked from their number alone, for runs that outgrow their `max_size`."""

import os
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from recorder import Recorder, open_run
from support import add_episode, keep_all

MB = 10**6
FILE, NEW = "episodes_0.hdf5", ".episodes_0.hdf5.new"
NOWHERE = -1


def noise(number, size):
    """The three observations of an episode, which take `size` bytes however they are stored."""
    return np.random.default_rng(number).integers(0, 256, (3, size // 3), np.uint8)


def luck(number):
    return float(np.random.default_rng([1, number]).random())


class Flight(gymnasium.Env):
    """Plays the episodes of these `numbers`, of two steps each. Every action is their number."""

    action_space = spaces.Discrete(10**9)

    def __init__(self, numbers, size=30_000, score=luck, cell=lambda number: NOWHERE):
        self.numbers, self.size, self.score, self.cell = iter(numbers), size, score, cell
        self.observation_space = spaces.Box(0, 255, (size // 3,), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.number, self.t = next(self.numbers), 0
        self.rows = noise(self.number, self.size)
        return self.rows[0], {}

    def step(self, action):
        self.t += 1
        is_over = self.t == 2
        info = {"number": self.number, "cell": self.cell(self.number)}
        return self.rows[self.t], self.score(self.number) * is_over, is_over, False, info


def fly(env, episodes=1):
    for _ in range(episodes):
        env.reset()
        while not env.step(env.unwrapped.number)[2]:
            pass


def flown(run, size=30_000, score=luck):
    """The numbers of a run's kept `Flight` episodes, after checking every value."""
    numbers = []
    for episode in run:
        numbers.append(number := int(episode.summary.stats["final.number"]))
        rows = noise(number, size)
        np.testing.assert_array_equal(episode["observations"], rows[:2], strict=True)
        np.testing.assert_array_equal(episode.final_observation, rows[2], strict=True)
        assert episode["actions"].tolist() == [number, number]
        assert episode["rewards"].tolist() == [0, episode.summary.score] == [0, score(number)]
    return numbers


def small_recorder(folder, **options):
    """It is full, and so rewrites its file, at about the twentieth of `add_next`'s episodes."""
    return Recorder(folder, 1, **{"keep": keep_all, "max_size": MB} | options)


def add_next(recorder, count=1):
    for _ in range(count):
        number = recorder.total_episodes
        add_episode(recorder, {"observations": noise(number, 30_000)}, score=luck(number))


def number_of(episode):
    """That of an episode of `add_next`, after checking it. Its id must have stayed."""
    number = int(episode.summary.id.partition(":")[2])
    assert (episode.summary.start_step, episode.summary.score) == (3 * number, luck(number))
    np.testing.assert_array_equal(episode["observations"], noise(number, 30_000), strict=True)
    return number


def added(folder):
    """The numbers of the kept episodes of `add_next`, and how many it has added."""
    with open_run(folder) as run:
        assert [s.score for s in run.summaries] == [luck(s.start_step // 3) for s in run.summaries]
        return [number_of(episode) for episode in run], len(run.summaries)


def size_now(folder):
    """The bytes of all files below a folder, of which some may vanish meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


def watch_size(folder, monkeypatch):
    """A list that gets the folder's size before each rename, when old and new are both there."""
    sizes, replace = [], os.replace

    def look(*names, **options):
        sizes.append(size_now(folder))
        replace(*names, **options)

    monkeypatch.setattr(os, "replace", look)
    return sizes
