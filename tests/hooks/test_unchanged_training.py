"""`wrap` under the real Stable-Baselines3, against its own Monitor."""

import resource
import signal

import gymnasium
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from recorder import open_run, wrap
from recorder._storage.run_index import open_index

pytestmark = pytest.mark.slow
torch.set_num_threads(1)

WORKERS = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}


def train(envs, callback=None, steps=1024):
    """The weights, and the scores that Monitor has counted."""
    model = PPO("MlpPolicy", envs, n_steps=128, n_epochs=1, seed=0, device="cpu")
    model.learn(steps, callback=callback)
    scores = [score for each in envs.env_method("get_episode_rewards") for score in each]
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()), sorted(scores)


def scores_of(folder):
    return sorted(s.score for s in open_run(folder).summaries if not s.cut_short)


@pytest.mark.parametrize("workers", [{}, WORKERS], ids=["DummyVecEnv", "SubprocVecEnv"])
def test_ppo_with_an_evaluation_env(tmp_path, cli, workers):
    def job(wrapper):
        envs = make_vec_env("CartPole-v1", 4, 0, wrapper_class=wrapper, **workers)
        other = make_vec_env(
            "CartPole-v1", 1, 9, wrapper_class=lambda e: wrapper(e, evaluation=True)
        )
        result = train(envs, EvalCallback(other, n_eval_episodes=2, eval_freq=128, verbose=0))
        for process in getattr(envs, "processes", ()):  # as at exit, where nobody closes them
            process.terminate()
            process.join()
        return *result, other.env_method("get_episode_rewards")[0]

    weights, scores, evaluated = job(lambda env, **options: wrap(env, tmp_path, **options))
    assert torch.equal(weights, job(lambda env, **options: env)[0])
    assert (scores_of(tmp_path), open_run(tmp_path).num_envs) == (scores, 4)
    summaries = open_run(tmp_path / "evaluation").summaries
    assert [s.score for s in summaries] == evaluated
    for summary, step in zip(summaries, [512, 512, 1024, 1024], strict=True):
        assert step - (400 if workers else 0) <= summary.job_step <= step
    cli("replay", tmp_path)


class Unlucky(gymnasium.Wrapper):
    """Its worker's disk fills, and the user's functions break, when the test says so."""

    is_broken = False

    def __init__(self, env, folder):
        def columns(observation, info):
            return {"side": int(observation[0] > 0) // (not self.is_broken)}

        super().__init__(
            wrap(env, folder, columns=columns, keep=lambda s: 1 // (not self.is_broken))
        )

    def break_functions(self, is_broken):
        self.is_broken = is_broken

    def fill_disk(self, is_full):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 if is_full else -1, -1))


def test_training_goes_through_every_fault_unchanged(tmp_path, cli):
    class Faults(BaseCallback):
        def _on_step(self):
            if self.n_calls in (100, 200):
                self.training_env.env_method("fill_disk", self.n_calls == 100)
            elif self.n_calls == 300:
                (tmp_path / "run").rename(tmp_path / "moved")
            elif self.n_calls in (400, 500):
                self.training_env.env_method("break_functions", self.n_calls == 400)
            return True

    options = {"wrapper_class": Unlucky, "wrapper_kwargs": {"folder": tmp_path / "run"}}
    envs = make_vec_env("CartPole-v1", 2, 0, **options, **WORKERS)
    weights, scores = train(envs, Faults(), 1280)
    envs.close()
    assert torch.equal(weights, train(make_vec_env("CartPole-v1", 2, 0), None, 1280)[0])
    run = open_run(tmp_path / "moved")
    assert (scores_of(run.path), len(run)) == (scores, len(run.summaries))
    (gap,) = (gap for gap in open_index(run.path).gaps() if "job_step may lag" not in gap)
    assert "200 steps lack the values of `columns`: ZeroDivisionError" in gap
    assert any(
        episode.summary.reason == "the keep rule raised ZeroDivisionError" for episode in run
    )
    cli("verify", run.path)
    cli("replay", run.path)
