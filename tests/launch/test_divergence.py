"""A number that is not finite stops the job, and leaves its episode and a good checkpoint."""

import re

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from launch.checkpoint import read_checkpoint
from launch.rollout import learner_fault
from recorder import open_run
from support import ROOT, train

SMALL = ["--num-envs", 2, "--rollout-steps", 8, "--warmup-steps", 0, "--checkpoint-seconds", 0]
SMALL += ["--epochs", 1, "--total-steps", 200, "--score-multiple", 1000]


class Blows(gymnasium.Env):
    """Episodes last 20 steps. After its step `at`, the env that is made `nth` gives `value`."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, made, *, part, at, value=np.nan, nth=3):
        made[0] += 1
        self.part, self.value = part, value
        self.at = at if made[0] == nth else None
        self.total = -1

    def give(self, part, sound):
        return sound * self.value if (part, self.total) == (self.part, self.at) else sound

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.give("reset", self.np_random.random(3)), {}

    def step(self, action):
        assert np.isfinite(action).all()
        self.t, self.total = self.t + 1, self.total + 1
        observation = self.give("observation", self.np_random.random(3))
        return observation, self.give("reward", 1.0), self.t == 20, False, {}


def blows(**options):
    """An entry point whose third env, which is the job's env 1, goes wrong."""
    made = [0]
    return lambda: Blows(made, **options)


def named_episode(folder, error):
    return open_run(folder)[re.search(r"kept episode (\d+:\d+)", error)[1]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("policy", ["random", "ppo", "rnd"])
@pytest.mark.parametrize(
    ("part", "at", "value", "what", "step", "length"),
    [
        ("observation", 49, np.nan, "the observation", 50, 16),
        ("observation", 49, np.inf, "the observation", 50, 16),
        ("reward", 49, -np.inf, "the reward", 49, 16),
        ("reward", 57, np.nan, "the reward", 57, 20),  # the episode ends within the rollout
        ("observation", 55, np.nan, "the next observation", 55, 16),  # the rollout's last
        ("observation", 59, np.nan, "the next observation", 59, 20),  # the episode's last
        ("reset", 59, np.nan, "the observation", 60, 4),
        ("reset", 79, np.nan, "the next observation", 79, 20),  # a reset ends the rollout
    ],
)
def test_an_envs_fault_is_named_and_stored(
    tmp_path, job, register, policy, part, at, value, what, step, length
):
    env = register(blows(part=part, at=at, value=value))
    result = job("--env", env, "--policy", policy, *SMALL, "--out", tmp_path, status=1)
    assert f"{what} is not finite on rank 0, env 1, step {step}. " in result.error
    assert f"row {step % 20} of" in result.error
    episode = named_episode(tmp_path, result.error)
    summary = episode.summary
    assert (summary.env, summary.start_step, summary.length) == (1, step // 20 * 20, length)
    assert (summary.terminated, summary.truncated) == (length == 20, False)
    stored = {
        "the observation": episode["observations"][step % 20],
        "the reward": episode["rewards"][step % 20],
        "the next observation": episode.final_observation,
    }
    if at != 79:  # there, the episode that holds it has no row yet
        np.testing.assert_array_equal(stored[what], value)
    saved = read_checkpoint(tmp_path)  # which refuses arrays that are not finite
    assert saved.steps == step // 8 * 16
    assert f"step {saved.steps}, stays" in result.error
    assert "Done" not in result.out


def test_one_envs_nan_does_not_reach_the_columns_of_another(tmp_path, job, register):
    env = register(blows(part="observation", at=57))
    job("--env", env, *SMALL, "--keep", "all", "--out", tmp_path, status=1)
    sound = [episode for episode in open_run(tmp_path) if episode.summary.env == 0]
    assert [episode.summary.cut_short for episode in sound] == [False, False, False, True]
    assert all(np.isfinite(episode[name]).all() for episode in sound for name in episode.columns)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [1e22, 1e300])
def test_a_huge_reward_overflows_the_loss(tmp_path, job, register, value):
    env = register(blows(part="reward", at=50, value=value))
    error = job("--env", env, *SMALL, "--out", tmp_path, status=1).error
    assert "the loss is not finite on rank 0, env 1, step 50. " in error
    assert named_episode(tmp_path, error)["rewards"][10] == value
    assert read_checkpoint(tmp_path).steps == 96


def test_a_gradient_that_alone_overflows_is_blamed_on_the_largest_loss():
    fault = learner_fault(np.array([[1.0, 2.0], [-1e30, 3.0], [4.0, 5.0]]))
    assert (fault.what, fault.step, fault.env, fault.rows.sum()) == ("the gradient", 1, 0, 1)


def test_a_wild_learning_rate_stops_the_job_and_its_episodes_replay(tmp_path, job, cli):
    flags = ["--env", "Pendulum-v1", "--learning-rate", 1e18, "--no-record-observations"]
    assert "lower the learning rates" in job(*flags, "--out", tmp_path, status=1).error
    assert read_checkpoint(tmp_path).steps == 0
    assert {len(episode) for episode in open_run(tmp_path)} == {32}
    cli("replay", tmp_path)


def test_a_fault_in_the_warm_up_is_named(tmp_path, job, register):
    env = register(blows(part="reward", at=40))
    error = job("--env", env, "--out", tmp_path, status=1).error
    assert "the reward is not finite on rank 0, env 1, step 40 of the warm-up" in error


@pytest.mark.slow
def test_one_ranks_nan_stops_all_with_one_message(tmp_path):
    (tmp_path / "blowing.py").write_text("""
import os, gymnasium
from test_divergence import blows
at = 49 if os.environ["PMI_RANK"] == "1" else None
gymnasium.register("Blows-v0", entry_point=blows(part="observation", at=at))
""")
    paths = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}:{ROOT / 'tests' / 'launch'}:{tmp_path}"}
    out = tmp_path / "run"
    result = train("--env", "blowing:Blows-v0", *SMALL, "--out", out, ranks=2, status=1, env=paths)
    (line,) = result.stderr.splitlines()
    assert "the observation is not finite on rank 1, env 1, step 50. " in line
    assert np.isnan(named_episode(out, line)["observations"][10]).all()
    assert [s.rank for s in open_run(out).summaries if "diverged" in (s.reason or "")] == [1]
    assert read_checkpoint(out).steps == 192
