"""The manual's lines for MJX, Brax and RLlib, whose packages come with `make test-heavy`."""

import re
import sys
from importlib.machinery import PathFinder

import numpy as np
import pytest

from drawing_envs import needs_osmesa
from recorder import open_run
from support import ROOT, decode, run

pytestmark = pytest.mark.slow

COMMON = "from pathlib import Path\nimport numpy as np\nfrom recorder import Recorder, wrap\n"
MJX = """
import jax, jax.numpy as jnp, mujoco
from mujoco import mjx
xml = str(Path(mjx.__file__).parent / "test_data/barkour_v0/assets/barkour_v0_mjx.xml")
actions = np.float32(np.sin(np.arange(60) / 9)[:, None, None] * np.ones((4, 12)))
ends = np.arange(60)[:, None] == np.full(4, 59)
"""
BRAX = """
import brax.envs, jax
actions = np.random.default_rng(0).uniform(-1, 1, (40, 4, 8)).astype(np.float32)
"""
RLLIB = """
import gymnasium, ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.tune import register_env
ray.init = None  # the runner works in this process, and no cluster may start
"""
SAMPLE = """
runner = SingleAgentEnvRunner(config=config.env_runners(num_envs_per_env_runner=2))
runner.sample(num_episodes=4, random_actions=True)
runner.stop()
"""


def follow_manual(title, module, folder, before, after=""):
    """Run the block of docs/video.md that begins with this comment."""
    spec = None
    for part in module.split("."):  # importing it here would take seconds
        if not (spec := PathFinder.find_spec(part, spec and list(spec.submodule_search_locations))):
            pytest.skip(f"needs {module}")
    text = (ROOT / "docs/video.md").read_text()
    (block,) = re.findall(rf"^```py\n(# {title}\b.*?)^```", text, re.MULTILINE | re.DOTALL)
    result = run([sys.executable, "-c", COMMON + before + block + after], cwd=folder, timeout=500)
    assert result.returncode == 0, result.stderr


@needs_osmesa
@pytest.mark.parametrize(
    ("title", "module", "setup", "length"),
    [("MJX", "mujoco.mjx", MJX, 60), ("Brax", "brax", BRAX, 20)],
    ids=["mjx", "brax"],
)
def test_a_rollout_from_scan_gives_video(tmp_path, title, module, setup, length):
    follow_manual(title, module, tmp_path, setup)
    folder, out = tmp_path / "runs" / title.lower(), tmp_path / "a.mp4"
    episode = open_run(folder).select(sort="length")[-1].summary.id
    command = [sys.executable, "-m", "recorder", "video", folder, episode, "--out", out]
    said = run(command, env={"MUJOCO_GL": "osmesa"})
    assert f"{length + 1} frames of the scene view" in said.stdout, said.stderr
    frames = np.array(decode(out), int)
    assert (np.abs(frames[-1] - frames[0]).max(axis=2) > 30).mean() > 0.005


def test_rllib_keeps_the_envs_own_id_replay_and_film(tmp_path, cli):
    follow_manual("RLlib", "ray", tmp_path, RLLIB, SAMPLE)
    folder = tmp_path / "runs/rllib"
    assert "CartPole-v1" in cli("show", folder).out
    assert "replayed exactly" in cli("replay", folder).out
    filmed = next(each for each in open_run(folder) if "filmed" in each.summary.reason)
    np.testing.assert_array_equal(filmed.frames(view="film"), filmed.frames(view="game"))
