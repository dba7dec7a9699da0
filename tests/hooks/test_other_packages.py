"""Real envs and trainers from other packages. They come with `make test-heavy`."""

import json
import re
import sys
from unittest import mock

import gymnasium
import numpy as np
import pytest

import support
from recorder import Recorder, open_run, wrap
from support import decode, keep_all

pytestmark = pytest.mark.slow


def whole_scores(folder):
    return sorted(each.score for each in open_run(folder).summaries if not each.cut_short)


def test_crafter_from_one_line_to_a_video_of_each_first_achievement(tmp_path, cli):
    crafter, shimmy = pytest.importorskip("crafter"), pytest.importorskip("shimmy")
    with pytest.raises(TypeError, match="Shimmy"):
        wrap(crafter.Env(), tmp_path / "run")

    game = shimmy.GymV21CompatibilityV0(env=crafter.Env(seed=0))
    env = wrap(game, tmp_path / "run", info_keys=["achievements"], track=["infos/achievements"])
    env.action_space.seed(0)
    pictures, firsts = [], {}
    while len(firsts) < 3:  # Crafter does not repeat from a seed
        pictures.append([env.reset()[0]])
        is_over = False
        while not is_over:
            picture, _, terminated, truncated, info = env.step(env.action_space.sample())
            pictures[-1].append(picture)
            for name in filter(info["achievements"].get, info["achievements"]):
                firsts.setdefault(name, (len(pictures) - 1, len(pictures[-1]) - 1))
            is_over = terminated or truncated
    env.close()

    run, shown = open_run(tmp_path / "run"), cli("show", tmp_path / "run").out
    for name, (number, frame) in firsts.items():
        column = f"infos/achievements/{name}"
        summary = run.first(column, 1)
        assert summary == run.summaries[number]
        assert summary.stats[f"final.achievements.{name}"] >= 1
        assert f"{name}: 1" in shown
        episode = run[summary.id]
        assert np.flatnonzero(episode[column])[0] == frame - 1
        clip = {"start": max(frame - 10, 0), "stop": frame + 1, "view": "agent"}
        seen = pictures[number][clip["start"] : clip["stop"]]
        np.testing.assert_array_equal(list(episode.frames(**clip)), seen)
        episode.video(tmp_path / f"{name}.mp4", **clip)
        assert len(decode(tmp_path / f"{name}.mp4")) == len(seen)
    cli("video", tmp_path / "run", summary.id, "--out", tmp_path / "whole.mp4")
    assert len(decode(tmp_path / "whole.mp4")) == len(pictures[number])


TORCHRL = """
import json, sys
import gymnasium, recorder
from torchrl.collectors import Collector
from torchrl.envs import GymWrapper, ParallelEnv, RewardSum

if __name__ == "__main__":
    folder = sys.argv[1]
    envs = ParallelEnv(2, lambda: GymWrapper(recorder.wrap(gymnasium.make("CartPole-v1"), folder)))
    envs = envs.append_transform(RewardSum())
    collector = Collector(envs, frames_per_batch=100, total_frames=400)
    scores = []
    for batch in collector:
        scores += batch["next", "episode_reward"][batch["next", "done"]].tolist()
    collector.shutdown()
    print(json.dumps(scores))
"""


def test_torchrl_gives_the_trainers_scores_and_its_spare_env_does_not_count(tmp_path):
    pytest.importorskip("torchrl")
    (tmp_path / "train.py").write_text(TORCHRL)
    done = support.run([sys.executable, tmp_path / "train.py", tmp_path / "run"])
    assert done.returncode == 0, done.stderr
    scores, run = json.loads(done.stdout.splitlines()[-1]), open_run(tmp_path / "run")
    assert len(scores) > 5
    assert whole_scores(tmp_path / "run") == sorted(scores)
    assert run.num_envs == 2


@pytest.mark.parametrize("kind", ["DummyVectorEnv", "SubprocVectorEnv"])
def test_tianshou_gives_its_collectors_scores(tmp_path, kind):
    pytest.importorskip("tianshou")
    from tianshou import data, env
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.utils.net.common import Net

    make = lambda: wrap(gymnasium.make("CartPole-v1", max_episode_steps=30), tmp_path)  # noqa: E731
    envs = getattr(env, kind)([make] * 3)
    model, space = Net(state_shape=4, action_shape=2), gymnasium.spaces.Discrete(2)
    policy = DiscreteQLearningPolicy(model=model, action_space=space)
    collector = data.Collector(policy, envs, data.VectorReplayBuffer(1000, 3))
    scores = collector.collect(n_step=300, reset_before_collect=True).returns
    envs.close()
    assert len(scores) > 3
    assert whole_scores(tmp_path) == sorted(scores)


def test_skrl_gives_the_scores_that_its_agent_saw(tmp_path):
    pytest.importorskip("skrl")
    from skrl.agents.torch.q_learning import Q_LEARNING
    from skrl.envs.wrappers.torch import wrap_env
    from skrl.trainers.torch import SequentialTrainer
    from skrl.utils.model_instantiators.torch import tabular_model

    env = wrap_env(wrap(gymnasium.make("Taxi-v4", max_episode_steps=20), tmp_path / "run"))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    policy = tabular_model(**spaces, variant="epsilon-greedy", variant_kwargs={"epsilon": 0.5})
    quiet = {"experiment": {"directory": str(tmp_path), "write_interval": 0}}
    agent = Q_LEARNING(models={"policy": policy}, cfg=quiet, **spaces)
    with mock.patch.object(agent, "record_transition", wraps=agent.record_transition) as seen:
        SequentialTrainer(env=env, agents=agent, cfg={"timesteps": 200, "headless": True}).train()
    rewards = np.array([call.kwargs["rewards"].item() for call in seen.call_args_list])
    assert whole_scores(tmp_path / "run") == sorted(rewards.reshape(10, 20).sum(axis=1))


def test_the_manuals_line_for_the_rl_zoo_records_its_training_alone(tmp_path):
    pytest.importorskip("rl_zoo3")
    page = (support.ROOT / "docs" / "own-loop.md").read_text()
    (code,) = (x for x in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "results_wr" in x)
    (tmp_path / "flight.py").write_text(code)
    words = "-m rl_zoo3.train --algo ppo --env CartPole-v1 -n 512 --eval-freq 256 --hyperparams"
    more = ["n_envs:2", "n_epochs:1", "env_wrapper:'flight.record'"]
    done = support.run([sys.executable, *words.split(), *more], cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    folder = tmp_path / "logs" / "ppo" / "CartPole-v1_1"
    assert np.load(folder / "evaluations.npz")["results"].size == 10
    logs = (np.loadtxt(x, delimiter=",", skiprows=2)[:, 0] for x in folder.glob("*.monitor.csv"))
    assert whole_scores(folder / "episodes") == sorted(np.concatenate(list(logs)))
    assert sum(each.length for each in open_run(folder / "episodes").summaries) == 512


def test_a_jax_rollout_goes_in_as_scan_returns_it(tmp_path):
    jax = pytest.importorskip("jax")

    def step(place, _):
        is_over = place == np.array([2, 4])
        row = {"observations": place, "rewards": place / 2}
        return jax.numpy.where(is_over, 0, place + 1), (row, is_over)

    _, (rollout, ends) = jax.jit(lambda: jax.lax.scan(step, np.zeros(2, "i4"), length=6))()
    with Recorder(tmp_path, 2, keep=keep_all) as recorder:
        recorder.record(rollout, layout="time_major", ends=ends)
    whole = [episode for episode in open_run(tmp_path) if not episode.summary.cut_short]
    found = [(e["observations"].tolist(), e.summary.score) for e in whole]
    assert found == [([0, 1, 2], 1.5)] * 2 + [([0, 1, 2, 3, 4], 5)]


def test_supersuit_gives_an_episode_for_each_agent(tmp_path):
    pettingzoo, supersuit = pytest.importorskip("pettingzoo"), pytest.importorskip("supersuit")

    class Race(pettingzoo.ParallelEnv):
        """The hare runs 3 a step and the tortoise 1, for two steps."""

        metadata, render_mode = {"name": "race"}, None
        possible_agents = ["hare", "tortoise"]  # noqa: RUF012

        def observation_space(self, agent):
            return gymnasium.spaces.Box(0, 9, (1,))

        def action_space(self, agent):
            return gymnasium.spaces.Discrete(4)

        def reset(self, seed=None, options=None):
            self.agents, self.t = self.possible_agents.copy(), 0
            return self.places(), {agent: {} for agent in self.agents}

        def places(self):
            return {"hare": np.float32([3 * self.t]), "tortoise": np.float32([self.t])}

        def step(self, actions):
            self.t += 1
            flags = [dict.fromkeys(actions, flag) for flag in (self.t == 2, False)]
            return self.places(), actions, *flags, {agent: {} for agent in actions}

    envs = wrap(supersuit.pettingzoo_env_to_vec_env_v1(Race()), tmp_path, keep=keep_all)
    envs.reset(seed=0)
    for _ in range(4):
        envs.step(np.array([3, 1]))
    envs.close()
    found = [
        (*e["observations"].ravel(), e.final_observation.item(), e.summary.score)
        for e in open_run(tmp_path)
    ]
    assert found == [(0, 3, 6, 6), (0, 1, 2, 2)] * 2
