"""The networks, PPO's losses, and what the bonus does to the policy."""

import json
import math
import shutil

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical

from launch.checkpoint import NETWORKS
from launch.config import Config
from launch.learner.networks import ARCHITECTURES, Inputs, Policy, rnd_networks
from launch.learner.ppo import Batch, ppo_losses
from recorder import open_run
from support import ROOT


def kernels(network):
    return [layer.kernel_size[0] for layer in network.modules() if hasattr(layer, "kernel_size")]


def slopes(network):
    return {layer.negative_slope for layer in network if hasattr(layer, "negative_slope")}


@pytest.mark.parametrize(("version", "kernel", "slope"), [(NETWORKS, 4, 0.2), (1, 3, 0.01)])
def test_new_networks_are_the_published_ones_and_old_ones_stay(version, kernel, slope):
    inputs = Inputs("pixels", (4, 84, 84), is_bytes=True)
    assert kernels(Policy(inputs, spaces.Discrete(18), ARCHITECTURES[version])) == [8, 4, kernel]
    for network in rnd_networks((1, 84, 84), ARCHITECTURES[version]):
        assert (kernels(network), slopes(network)) == ([8, 4, 3], {slope})


@pytest.mark.parametrize("side", [36, 43, 44])
def test_small_images_work_with_their_channels_first_or_last(side):
    first, last = (
        Policy(Inputs("pixels", shape, is_bytes=True), spaces.Discrete(2), ARCHITECTURES[NETWORKS])
        for shape in [(3, side, 60), (side, 60, 3)]
    )
    last.load_state_dict(first.state_dict())
    images = torch.randint(256, (2, 3, side, 60), dtype=torch.uint8)
    torch.testing.assert_close(first(images)[1], last(images.permute(0, 2, 3, 1))[1])


def test_ppos_losses_equal_values_worked_out_by_hand():
    # Action 0 had the probability 0.5, and now has 0.75, 0.75, 0.25 and 0.25.
    now = Categorical(torch.tensor([[0.75, 0.25], [0.75, 0.25], [0.25, 0.75], [0.25, 0.75]]))
    batch = Batch(
        observations=torch.zeros(4),
        actions=torch.zeros(4, dtype=torch.long),
        log_probs=torch.full((4,), math.log(0.5)),
        advantages=torch.tensor([1.0, -2.0, 4.0, -8.0]),
        returns=torch.tensor([[1.0, 2.0], [3.0, 0.0], [1.0, 0.0], [1.0, -4.0]]),
    )
    values = torch.tensor([[1.0, 0.0]] * 4)
    config = Config(clip_range=0.2, entropy_weight=0.1)
    by_row = ppo_losses(now, values, batch, config)
    losses = {name: loss.mean().item() for name, loss in by_row.items()}
    assert losses == pytest.approx(
        {
            # The ratios count as 1.2, 1.5, 0.5 and 0.8, so the gains are 1.2, -3, 2 and -6.4.
            "policy_loss": 1.55,
            # The mean squared errors of the two heads are 1 and 5.
            "value_loss": 3.0,
            # The entropy of (0.75, 0.25) is 0.562335.
            "entropy_loss": -0.0562335,
        },
        rel=1e-5,
    )
    without_bonus = batch._replace(returns=batch.returns[:, :1])
    assert ppo_losses(now, values, without_bonus, config)["value_loss"].mean().item() == 0.5


class Television(gymnasium.Env):
    """Action 1 shows a new picture, and action 0 a blank one. Nothing gives a reward."""

    observation_space = spaces.Box(-np.inf, np.inf, (16,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(16, np.float32), {}

    def step(self, action):
        return action * self.np_random.standard_normal(16, np.float32), 0.0, False, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("weight", "low", "high"), [(1, 0.9, 1), (0, 0.25, 0.75)])
def test_the_bonus_moves_the_policy_by_its_weight(tmp_path, job, register, weight, low, high):
    flags = "--total-steps 2560 --max-episode-steps 32 --keep all "
    flags += "--intrinsic-discount 0 --no-normalize-advantages"
    env = register(Television)
    job("--env", env, *flags.split(), "--intrinsic-weight", weight, "--out", tmp_path)
    watching = np.mean([episode["actions"] for episode in open_run(tmp_path)[-8:]])
    assert low <= watching <= high


@pytest.mark.slow
def test_a_run_of_the_first_release_keeps_its_networks(tmp_path, job):
    run = shutil.copytree(ROOT / "tests" / "golden" / "format-1" / "trainer", tmp_path / "run")
    earlier = len(open_run(run))
    job("--out", run, "--resume", "--total-steps", 512)
    # What that release gives for the first step after this resume.
    assert open_run(run)[earlier]["intrinsic_rewards"][0] == pytest.approx(0.034239, rel=1e-4)
    with np.load(run / "checkpoint.npz") as saved:
        header = json.loads(str(saved["header"]))
    assert (header["version"], header["networks"]) == (2, 1)
