"""`wrap` under the real Stable-Baselines3, against its own Monitor."""

from functools import partial

import gymnasium
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from hooks.strict import strict_wrap
from recorder import open_run

pytestmark = pytest.mark.slow


def train(envs, policy, steps, **options):
    """Learn twice. Returns the weights, and each env's finished episodes as Monitor counts them."""
    model = PPO(policy, envs, n_epochs=1, seed=0, device="cpu", **options)
    for _ in range(2):
        model.learn(steps)
    lengths, scores = (envs.env_method(f"get_episode_{what}") for what in ("lengths", "rewards"))
    envs.close()
    monitored = sorted(list(zip(*pair, strict=True)) for pair in zip(lengths, scores, strict=True))
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()), monitored


def finished(folder):
    """The same from a run. Monitor omits those that a second `learn` or a close cuts short."""
    summaries = [s for s in open_run(folder).summaries if s.terminated]
    ranks = {s.rank for s in summaries}
    return sorted([(s.length, s.score) for s in summaries if s.rank == rank] for rank in ranks)


def assert_all_replay(folder, cli):
    count = len(open_run(folder))
    assert cli("replay", folder).out == f"{count} of {count} episodes replayed exactly.\n"


def test_ppo_with_normalisation_in_subprocesses_on_mujoco(tmp_path, cli):
    def job(**options):
        workers = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
        envs = make_vec_env("Hopper-v4", 2, seed=0, **workers, **options)
        return train(VecNormalize(envs), "MlpPolicy", 512, n_steps=128)

    weights, monitored = job(wrapper_class=strict_wrap, wrapper_kwargs={"directory": tmp_path})
    assert torch.equal(weights, job()[0])
    for ours, theirs in zip(finished(tmp_path), monitored, strict=True):
        assert ours == [(length, pytest.approx(score, rel=1e-12)) for length, score in theirs]
    cut = [s.rank for s in open_run(tmp_path).summaries if s.cut_short]
    assert sorted(cut) == [0, 0, 1, 1]  # by the second `learn`, and by the close
    assert_all_replay(tmp_path, cli)


def test_make_atari_env_gives_whole_games_with_raw_scores(tmp_path, cli):
    def job(make):
        envs = VecFrameStack(make_atari_env(make, 1, seed=0, wrapper_kwargs={"screen_size": 36}), 2)
        return train(envs, "CnnPolicy", 320, n_steps=320)

    make = partial(gymnasium.make, "ale_py:BreakoutNoFrameskip-v4")
    weights, monitored = job(lambda: strict_wrap(make(), tmp_path))
    assert torch.equal(weights, job(make)[0])
    assert finished(tmp_path) == monitored
    assert len(monitored[0]) >= 2
    assert_all_replay(tmp_path, cli)


def test_values_from_a_hook_on_the_policy_line_up_with_their_rows(tmp_path):
    options = {"directory": tmp_path, "stats": {"peak": ("values", "max")}}
    envs = make_vec_env("CartPole-v1", 2, seed=0, wrapper_class=strict_wrap, wrapper_kwargs=options)
    model = PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, learning_rate=0, device="cpu")

    def note_values(policy, inputs, outputs):
        for index, value in enumerate(outputs[1]):
            envs.env_method("annotate", values=value.item(), indices=index)

    model.policy.register_forward_hook(note_values)
    model.learn(128)
    episode = open_run(tmp_path)[0]
    values = model.policy.predict_values(torch.from_numpy(episode["observations"]))
    assert episode["values"].tolist() == pytest.approx(values.ravel().tolist(), abs=1e-5)
