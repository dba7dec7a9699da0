"""What the commands say of a run whose summaries have become a sample, and of its workers."""

import csv
import json
from collections import Counter

import gymnasium
import numpy as np
import pytest

from recorder import open_run, wrap
from recorder._recording import sharing
from scripted import in_processes

pytestmark = pytest.mark.slow

WORKERS, EPISODES = 4, 1500


def played(number):
    """The level and the cause of an episode."""
    draw = np.random.default_rng(number).random(2)
    level = int(3 * draw[0])
    return level, "timeout" if draw[1] < 0.01 * level else "fell" if draw[1] < 0.1 else "goal"


class Levels(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1500,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, worker):
        self.number = worker - WORKERS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number += WORKERS
        return self.np_random.random(1500, np.float32), {"level": played(self.number)[0]}

    def step(self, action):
        info = {"cause": played(self.number)[1], "episode": {"r": 1.0}}
        return np.zeros(1500, np.float32), 1.0, True, False, info


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")

    def work(worker, barrier):
        sharing.NewsFile.hear = lambda self: []  # so that each keeps firsts of its own
        with wrap(Levels(worker), folder, max_size="1MB", on_error="raise") as env:
            for episode in range(EPISODES):
                env.reset()
                env.step(0)
                if episode % 100 == 0:
                    barrier.wait()

    assert in_processes(work, WORKERS) == [0] * WORKERS
    assert open_run(folder).table()["weight"].max() > 8
    return folder


@pytest.mark.parametrize(("stat", "at"), [("start.level", 0), ("final.cause", 1)])
def test_the_counts_of_levels_and_causes_stay_exact(run, cli, stat, at):
    shown = cli("show", run, "--by", stat)
    header, *rows = (line.split() for line in shown.out.splitlines())
    assert (header[1], header[-1]) == ("episodes", "summaries")
    counts = Counter(str(played(number)[at]) for number in range(WORKERS * EPISODES))
    assert {row[0]: int(row[1].replace(",", "")) for row in rows} == counts
    assert "means and counts are estimates" in shown.err


def test_the_first_episode_with_each_outcome_stays(run):
    table = open_run(run).table()
    for cause in ("goal", "fell", "timeout"):
        rows = np.flatnonzero(table[f"final.cause={cause}"] == 1)
        steps = table["job_step"][rows]
        assert any(table["id"][rows[steps == steps.min()]]), cause


def test_ls_gives_the_weights(run, cli):
    as_csv = csv.DictReader(cli("ls", run, "--all", "--csv").out.splitlines())
    for rows in (as_csv, json.loads(cli("ls", run, "--all", "--json").out)):
        assert sum(int(row["weight"]) for row in rows) == WORKERS * EPISODES


def test_compare_counts_all_steps_of_the_workers(run, cli):
    row = next(csv.DictReader(cli("compare", run, "--csv").out.splitlines()))
    assert int(row["most_steps"]) == WORKERS * EPISODES


def test_a_monitors_copy_of_the_score_is_no_outcome(run, cli):
    assert "final.episode.r" in open_run(run).table()
    assert "final.episode.r" not in cli("show", run).out.partition("mean outcome")[2]
