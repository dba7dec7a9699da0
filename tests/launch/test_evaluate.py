"""`launch.evaluate` and `launch.load_policy`."""

import re
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from launch import load_policy
from launch._evaluate_job import run_evaluation
from launch.checkpoint import read_checkpoint
from launch.collectives import JobError, World
from recorder import open_run
from support import ROOT, contents, episode_digests, python, train

OLD = ROOT / "tests" / "golden" / "format-1" / "trainer"


def evaluate(*flags, signal_name=None):
    stop = SimpleNamespace(signal_name=signal_name)
    return run_evaluation(World(), stop, [str(flag) for flag in flags])


def saved_as(folder, point):
    folder.mkdir()
    (folder / "checkpoint.npz").write_bytes(point.to_bytes())
    return folder


@pytest.fixture
def balancer(tmp_path):
    """A CartPole checkpoint whose weights push the cart the way that the pole is falling."""
    point = read_checkpoint(OLD)
    arrays = {name: np.zeros_like(array) for name, array in point.arrays.items()}
    arrays["model.policy.actor.0.weight"][0] = [0, 0, 1, 1]
    arrays["model.policy.actor.2.weight"][0, 0] = 1
    arrays["model.policy.action_head.weight"][1, 0] = 1e6
    config = replace(point.config, max_episode_steps=100)
    return saved_as(tmp_path / "balancer", replace(point, config=config, arrays=arrays))


def test_the_saved_weights_play_and_every_episode_is_recorded(tmp_path, balancer, cli, capsys):
    before, out = contents(balancer), tmp_path / "out"
    assert evaluate(balancer, "--episodes", 7, "--out", out) == 0
    assert "7 episodes: mean score 100, standard error 0," in capsys.readouterr().out
    run = open_run(out)
    assert [len(episode) for episode in run] == [100] * 7
    assert run.metadata["evaluation"] == {"run": str(balancer), "steps": 256, "seed": 0}
    assert run.metadata["run_id"] != open_run(OLD).metadata["run_id"]
    assert contents(balancer) == before
    cli("replay", out)


def test_the_seed_decides_the_episodes_which_training_never_saw(tmp_path):
    for name, seed in {"a": 0, "b": 0, "c": 1}.items():
        evaluate(OLD, "--episodes", 3, "--seed", seed, "--out", tmp_path / name)
    assert episode_digests(tmp_path / "a") == episode_digests(tmp_path / "b")
    runs = (tmp_path / "a", tmp_path / "c", OLD)
    seeds = [summary.seed for run in runs for summary in open_run(run).summaries]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize(
    "flags", ["--env Pendulum-v1", "--no-record-observations", "--env Acrobot-v1 --policy random"]
)
def test_other_kinds_of_run_evaluate_into_a_new_folder(tmp_path, job, cli, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    job(*flags.split(), "--max-episode-steps", 9, "--total-steps", 1, "--out", "run")
    evaluate("run/checkpoint.previous.npz", "--episodes", 2)
    (out,) = (tmp_path / "runs").iterdir()
    assert [len(episode) for episode in open_run(out)] == [9, 9]
    assert open_run(out).metadata["evaluation"]["steps"] == 0
    cli("replay", out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("nowhere", "neither a run's folder nor a checkpoint"),
        (".", "has no checkpoint.npz"),
        ("run --episodes 0", "--episodes: got 0, expected 1 to"),
        ("run --seed x", "--seed: got 'x', expected a number"),
        ("--epsodes 3 run", "did you mean --episodes"),
        ("--seed 1", "RUN"),
        ("run --out run/inner", "lies in the run"),
        ("run --out .", "exists already"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(OLD, "run")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(JobError, match=message):
        evaluate(*flags.split())
    assert sorted(tmp_path.rglob("*")) == before


def test_a_signal_stops_it(tmp_path):
    assert evaluate(OLD, "--out", tmp_path, signal_name="SIGINT") == 75
    assert not open_run(tmp_path).summaries


def test_a_module_that_a_checkpoint_names_is_imported_only_when_asked(tmp_path, monkeypatch):
    (tmp_path / "my_poles.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', gymnasium.spec('CartPole-v1').entry_point)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    point = read_checkpoint(OLD)
    config = replace(point.config, env="my_poles:Mine-v0")
    run = saved_as(tmp_path / "run", replace(point, config=config))
    with pytest.raises(ValueError, match="allow_import=True"):
        load_policy(run)
    with pytest.raises(JobError, match="--allow-import"):
        evaluate(run, "--out", tmp_path / "out")
    assert "my_poles" not in sys.modules
    assert evaluate(run, "--episodes", 1, "--allow-import", "--out", tmp_path / "out") == 0
    assert load_policy(run)(np.zeros((2, 4))).shape == (2,)  # its id is registered by now


def test_a_loaded_policy_maps_observations_to_actions(balancer):
    state = torch.get_rng_state()
    policy = load_policy(balancer)
    assert policy([[0, 0, 0.1, 0], [0, 0, -0.1, 0], [0, 0, 0.1, -0.5]]).tolist() == [1, 0, 0]
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(ValueError, match=r"\(4,\), expected \(envs, 4\). For one env"):
        policy(np.zeros(4))


def test_a_seed_repeats_the_sampled_actions():
    first, again, other = (load_policy(OLD, seed=s)(np.zeros((50, 4))).tolist() for s in (1, 1, 2))
    assert first == again != other
    assert load_policy(open_run(OLD), seed=1)(np.zeros((50, 4))).tolist() == first


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    """It is run here, because beside the other examples this folder would hide `launch`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(OLD, "runs/demo")
    (code,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "trainer.md").read_text(), re.S)
    names = {}
    exec(code, names)
    assert names["reward"] == 1


@pytest.mark.slow
def test_an_atari_policy_takes_stored_frames(montezuma):
    observations = open_run(montezuma)[0]["observations"]
    actions = load_policy(montezuma, seed=0)(observations)
    assert actions.shape == (50,)
    assert 5 < len(set(actions.tolist()) & set(range(18))) == len(set(actions.tolist()))


@pytest.mark.slow
def test_ranks_share_the_episodes(tmp_path, multiroom):
    program = ("-m", "launch.evaluate")
    result = train(multiroom, "--episodes", 3, "--out", tmp_path, ranks=2, program=program)
    assert result.stdout.count("3 episodes: mean score") == 1
    assert [episode.summary.id for episode in open_run(tmp_path)] == ["0:0", "0:1", "1:0"]


@pytest.mark.slow
def test_importing_launch_loads_nothing_heavy():
    code = "import sys, launch, launch.train, launch.evaluate; print(*sys.modules)"
    assert not set(python(code).stdout.split()) & {"numpy", "torch", "mpi4py", "recorder"}
