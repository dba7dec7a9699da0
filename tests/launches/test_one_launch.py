"""The refusal never meets a process of the same launch, with the real libraries."""

import json
import multiprocessing
import sys
import time

import gymnasium
import pytest

import support
from launching import Program, as_rank, launch
from recorder import open_run, wrap
from recorder._storage.run_index import open_index
from scripted import Scripted, checked, numbers, play

pytestmark = pytest.mark.slow

PROGRAM = """
import functools, multiprocessing, os, sys
import gymnasium, recorder
from scripted import Scripted, play

def make(folder, first, **options):
    return recorder.wrap(Scripted(first), folder, metadata={"lr": 0.1}, **options)

def rollout(folder, first, **options):
    with make(folder, first, **options) as env:
        play(env, 2)

def in_worker(*arguments, **options):
    worker = context.Process(target=rollout, args=arguments, kwargs=options)
    worker.start()
    worker.join()
    assert worker.exitcode == 0

if __name__ == "__main__":
    folder, method = sys.argv[1:]
    context, first = multiprocessing.get_context(method), 1000 * int(os.getenv("PMI_RANK", 0))
    context.set_forkserver_preload(["recorder", "scripted"])
    envs = gymnasium.vector.AsyncVectorEnv([functools.partial(make, folder, first)], context=method)
    envs.reset()
    for _ in range(6):  # two episodes, with a reset between them
        envs.step([1])
    envs.close()
    rollout(folder, first, evaluation=True)
    in_worker(folder, first + 2)  # a late worker, after every env was closed
    rollout(folder, first + 4)  # an env for each rollout
    rollout(folder, first + 6)
    in_worker(folder, first + 2, evaluation=True)
"""


def start(tmp_path, code, *arguments, ranks=1):
    (tmp_path / "train.py").write_text(code)
    command = support.job_command(*arguments, ranks=ranks, program=[tmp_path / "train.py"])
    return support.run(command, env={"PYTHONPATH": ":".join(sys.path)})


@pytest.mark.parametrize(
    ("method", "ranks"), [("fork", 1), ("spawn", 1), ("forkserver", 1), ("forkserver", 2)]
)
def test_late_workers_rollouts_and_evaluations_are_one_launch(tmp_path, method, ranks):
    folder = tmp_path / "run"
    done = start(tmp_path, PROGRAM, folder, method, ranks=ranks)
    assert done.returncode == 0, done.stderr
    for each, count in ((folder, 8), (folder / "evaluation", 4)):
        expected = [1000 * rank + n for rank in range(ranks) for n in range(count)]
        assert sorted(numbers(checked(each))) == expected
    run = open_index(folder)
    assert len(run.launches) == 1
    assert [each.id for each in run.evaluation.launches] == [run.launches[0].id]
    if ranks > 1:
        again = start(tmp_path, PROGRAM, folder, method, ranks=ranks)
        assert again.returncode
        assert "holds the episodes of an earlier launch" in again.stderr
        assert len(open_run(folder).summaries) == len(run.table)


@pytest.mark.parametrize("episodes", [0, 3])
def test_a_ranks_worker_may_start_with_its_own_seed_while_another_rank_waits(tmp_path, episodes):
    def early():
        env = wrap(Scripted(), tmp_path, metadata={"seed": 0})
        play(env, episodes) if episodes else env.reset()
        yield
        env.close()

    def work():
        with wrap(Scripted(episodes), tmp_path, metadata={"seed": 1}) as env:
            play(env, 3)

    def late():
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        return worker.exitcode

    first, second = Program(early, variables=as_rank(0)), Program(late, variables=as_rank(1))
    time.sleep(0.03), next(first), time.sleep(0.03)
    assert second.finish() == 0
    first.finish()
    assert numbers(checked(tmp_path)) == list(range(episodes + 3))


def test_only_the_first_env_of_a_relaunch_must_say_resume(tmp_path):
    def work(first, **options):
        with wrap(Scripted(first), tmp_path, **options) as env:
            play(env, 2)

    def relaunch():
        wrap(Scripted(), tmp_path, resume=True).close()  # a probe
        worker = multiprocessing.get_context("fork").Process(target=work, args=[2])
        worker.start()
        worker.join()
        work(0, evaluation=True)

    launch(lambda: (work(0), work(100, evaluation=True)))
    launch(relaunch)
    assert numbers(checked(tmp_path)) == [0, 1, 2, 3]
    assert numbers(checked(tmp_path / "evaluation")) == [100, 101, 0, 1]
    assert len(open_index(tmp_path).launches) == 2


def test_a_second_learn_and_new_evaluation_envs_of_stable_baselines(tmp_path):
    a2c = pytest.importorskip("stable_baselines3").A2C
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    def make(seed, **options):
        env = gymnasium.make("CartPole-v1", max_episode_steps=10)
        return lambda: wrap(env, tmp_path, metadata={"seed": seed}, **options)

    model = None
    for _ in range(2):
        envs = SubprocVecEnv([make(0), make(1)], "fork")
        model = model or a2c("MlpPolicy", envs, device="cpu", seed=0)
        model.set_env(envs)
        model.learn(40).learn(40, reset_num_timesteps=False)
        envs.close()
        tests = DummyVecEnv([make(7, evaluation=True)])
        evaluate_policy(model, tests, 2, warn=False)
        tests.close()
    run = open_index(tmp_path)
    assert (len(run.launches), run.num_steps) == (1, 160)
    assert run.evaluation.table.job_steps.tolist() == [80, 80, 160, 160]


TORCHRL = """
import json, sys
import gymnasium, recorder
from torchrl.envs import GymWrapper, ParallelEnv, check_env_specs

def make():
    return GymWrapper(recorder.wrap(gymnasium.make("CartPole-v1"), sys.argv[1], metadata={"lr": 1}))

if __name__ == "__main__":
    check_env_specs(probe := make())  # it takes steps
    probe.close()
    ends = 0
    for _ in range(2):
        envs = ParallelEnv(1, make, mp_start_method=sys.argv[2])
        ends += int(envs.rollout(100, break_when_any_done=False)["next", "done"].sum())
        envs.close()
    print(json.dumps(ends))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_torchrls_probes_and_workers_are_one_launch(tmp_path, method):
    pytest.importorskip("torchrl")
    done = start(tmp_path, TORCHRL, tmp_path / "run", method)
    assert done.returncode == 0, done.stderr
    run = open_index(tmp_path / "run")
    assert len(run.launches) == 1
    assert run.table.whole.sum() == json.loads(done.stdout.splitlines()[-1]) > 3
