"""Which columns make the score of buffers, and how they may be named."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete

from recorder import EpisodeEnd, Recorder, open_run, wrap
from support import Toy


def recorded(folder, buffers, block=6):
    """One episode of six steps, from `[steps, ...]` columns."""

    def rows(value, start):
        if isinstance(value, dict):
            return {name: rows(part, start) for name, part in value.items()}
        return np.asarray(value)[None, start : start + block]

    with Recorder(folder, 1) as recorder:
        for start in range(0, 6, block):
            ends = rows(np.arange(6) == 5, start)
            recorder.record(rows(buffers, start), layout="env_major", ends=ends)
    return open_run(folder)[0]


@pytest.mark.parametrize("name", ["rewards", "reward", "rew", "rews"])
def test_the_usual_names_of_the_rewards_give_the_score(tmp_path, name):
    assert recorded(tmp_path, {name: np.arange(6.0)}).summary.score == 15


@pytest.mark.parametrize("block", [1, 2, 6])
def test_a_dict_of_rewards_is_summed_without_its_masks(tmp_path, block):
    blue, is_there = [1, 1, np.nan, np.nan, 1, 1], [True, True, False, False, True, True]
    rewards = {"red": np.ones((6, 2), int), "blue": blue, "_blue": is_there}
    assert recorded(tmp_path, {"rewards": rewards}, block).summary.score == 16


def test_a_slash_in_a_name_groups_columns(tmp_path):
    metrics = {"reward/up": np.ones(6), "speed": np.zeros(6), "reward/ctrl/arm": np.full(6, 2)}
    episode = recorded(tmp_path, {"rewards": np.ones(6), "metrics": metrics})
    assert episode["metrics"]["reward"]["up"].sum() == 6
    assert episode["metrics/reward/ctrl/arm"].sum() == 12


class Walker(Toy):
    observation_space = Dict({"walker/x": Toy.observation_space, "walker/arm/y": Discrete(9)})

    def observe(self):
        return {"walker/x": super().observe(), "walker/arm/y": self.t}


@pytest.mark.parametrize("observations", [True, False])
def test_a_slash_in_a_key_of_the_observations_does_too(tmp_path, observations):
    with wrap(Walker(), tmp_path, observations=observations, on_error="raise") as env:
        env.reset()
        while not env.step(0)[2]:
            pass
    (episode,) = open_run(tmp_path, make_env=Walker)
    episode.restore(3)
    if observations:
        assert episode["observations"]["walker"]["arm"]["y"].tolist() == [0, 1, 2]


class Shared(Toy):
    """Pays two agents. The second gets nothing after the first step."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, {"red": 1, **({"blue": 0.5} if self.t == 1 else {})}, *rest


def test_a_wrapped_env_may_give_a_dict_of_rewards(tmp_path):
    with wrap(Shared(), tmp_path, on_error="raise") as env:
        env.reset()
        assert [env.step(0)[1] for _ in range(3)] == [{"red": 1, "blue": 0.5}, *[{"red": 1}] * 2]
    (episode,) = open_run(tmp_path)
    assert (episode.summary.score, episode["rewards"].tolist()) == (3.5, [1.5, 1, 1])
    assert episode.summary.stats == {"score.red": 3, "score.blue": 0.5}
    assert episode["reward_of/_blue"].tolist() == [True, False, False]


@pytest.mark.skipif(gymnasium.__version__ < "1.1", reason="vector envs need Gymnasium 1.1")
def test_so_may_a_vector_env(tmp_path):
    class Split(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            observations, rewards, *rest = self.env.step(actions)
            return observations, {"red": rewards, "blue": rewards * [2, 4]}, *rest

    envs = wrap(Split(gymnasium.vector.SyncVectorEnv([Toy] * 2)), tmp_path, on_error="raise")
    envs.reset()
    for _ in range(3):
        envs.step([0, 0])
    envs.close()
    found = [(e.summary.score, e["reward_of/blue"].sum()) for e in open_run(tmp_path)]
    assert found == [(9, 6), (15, 12)]


def test_without_rewards_the_score_is_unknown_and_nothing_is_broken(tmp_path, cli):
    with Recorder(tmp_path, 1) as recorder:
        for _ in range(20):
            recorder.record_step({"actions": [0], "r": [1.0]}, ends=[True])
        recorder.record_step({"actions": [0], "r": [1.0]}, ends=[EpisodeEnd(env=0, score=7)])
    run = open_run(tmp_path)
    np.testing.assert_equal(run.table()["score"], [*[np.nan] * 20, 7])
    assert [episode.summary.start_step for episode in run] == [0, 1, 4, 9, 16, 20]
    assert not any("non-finite" in episode.summary.reason for episode in run)
    assert "nan" not in cli("show", tmp_path).out.lower().partition("episode  ")[0]
