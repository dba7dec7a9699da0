"""The learner's arithmetic, against values worked out by hand."""

import json

import numpy as np
import pytest
import torch

from launch.collectives import World
from launch.learner.devices import choose_device, working_device
from launch.learner.optimizer import SharedAdam
from launch.learner.statistics import advantages, discounted_sums
from support import train

REWARDS, VALUES = np.array([[1.0], [0.0], [2.0]]), np.array([[0.5], [1.0], [2.0], [4.0]])


def test_gae_stops_at_the_end_of_an_episode():
    # The errors are 1 + 0.5 - 0.5 = 1, then 0 - 1 = -1 at the end, then 2 + 2 - 2 = 2.
    dones = np.array([[False], [True], [False]])
    assert advantages(REWARDS, VALUES, dones, 0.5, 0.5).ravel().tolist() == [0.75, -1, 2]


def test_the_intrinsic_return_runs_on_across_episodes():
    # The errors are 1, 0 and 2, and each step back weighs a quarter.
    assert advantages(REWARDS, VALUES, None, 0.5, 0.5).ravel().tolist() == [1.125, 0.5, 2]


def test_discounted_sums_carry_on_between_rollouts():
    running = np.array([2.0])
    assert discounted_sums(REWARDS, running, 0.5).ravel().tolist() == [2, 1, 2.5]
    assert running.tolist() == [2.5]


@pytest.mark.slow
def test_moments_are_pooled_over_ranks_and_updates():
    code = """
import json, numpy as np
from launch.collectives import join_world
from launch.learner.statistics import PooledMoments
world, moments = join_world(), PooledMoments((2,))
for values in ([[2], [4, 4, 4]][world.rank], [[5, 5, 7], [9]][world.rank]):
    moments.update(np.add.outer(values, [0, 1000.0]), world)
states = world.gather(moments.state().tolist())
if world.rank == 0:
    print(json.dumps(states))
"""
    first, second = json.loads(train(ranks=2, program=["-c", code]).stdout)
    assert first == second
    np.testing.assert_allclose(first, [[8, 8], [5, 1005], [4, 4]])


def test_the_flat_optimizer_is_torchs_adam():
    torch.manual_seed(0)
    ours, theirs, inputs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2), torch.randn(5, 3)
    theirs.load_state_dict(ours.state_dict())
    shared, stock = (
        SharedAdam(ours, {ours: 0.1}, World()),
        torch.optim.Adam(theirs.parameters(), 0.1),
    )
    for _ in range(5):
        shared.step(ours(inputs).square().mean())
        stock.zero_grad()
        theirs(inputs).square().mean().backward()
        stock.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_ranks_of_a_host_take_its_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [choose_device("auto", rank).index for rank in range(4)] == [0, 1, 0, 1]
    with pytest.raises(ValueError, match="torch sees 2 GPUs"):
        choose_device("cuda:2", 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert choose_device("auto", 3).type == "cpu"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch whose GPUs do not run")
def test_a_gpu_that_is_counted_but_does_not_run_is_not_used(tmp_path, job, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    flags = ["--config", "cartpole", "--total-steps", 1, "--out", tmp_path]
    assert "but cuda:0 on" in job(*flags, "--device", "cuda", status=2).error
    result = job(*flags)
    (note,) = result.err.splitlines()
    assert note.startswith("note: cuda:0 on")
    assert note.endswith("so local rank 0 uses the CPU.")
    assert "(cpu)" in result.out


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch whose GPUs do not run")
def test_each_rank_that_falls_back_to_the_cpu_says_so(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert working_device("auto", 5).type == "cpu"
    assert capsys.readouterr().err.endswith("so local rank 5 uses the CPU.\n")


def test_a_device_that_passes_the_trial_is_used(monkeypatch):
    monkeypatch.setattr("launch.learner.devices.choose_device", lambda *_: torch.device("cpu", 1))
    assert working_device("auto", 0) == torch.device("cpu", 1)
