"""Settings that do not fit in memory."""

import os

import pytest

from support import patched_trainer, train


@pytest.fixture
def small_host(monkeypatch):
    """A host with 1 GiB."""
    sizes = {"SC_PHYS_PAGES": 2**18, "SC_PAGE_SIZE": 4096}
    monkeypatch.setattr(os, "sysconf", lambda name, real=os.sysconf: sizes.get(name) or real(name))


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (
            "--config cartpole --policy random --num-envs 1e5 --rollout-steps 1e6",
            "Lower num_envs (100,000) or rollout_steps (1,000,000).",
        ),
        # The buffers fit in each of these, but not with the bonus or the minibatch.
        ("--rollout-steps 1e5 --minibatches 100", "rollout_steps (100,000)"),
        ("--policy ppo --rollout-steps 1e5 --minibatches 1", "or raise minibatches (1)."),
    ],
)
def test_settings_that_cannot_fit_are_refused_by_name(tmp_path, job, small_host, flags, advice):
    error = job(*flags.split(), "--out", tmp_path / "run", status=2).error
    assert error.startswith("This host has 1.0 GiB of memory, and the job needs at least")
    assert advice in error
    assert not list(tmp_path.iterdir())


def test_many_envs_that_fit_are_not_refused(tmp_path, job, small_host):
    flags = "--config cartpole --policy random --num-envs 300 --rollout-steps 2 --total-steps 1"
    assert "Done." in job(*flags.split(), "--out", tmp_path).out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "ranks", "start"), [("torch", 1, "error: "), ("numpy", 2, "Rank 1 failed:\n")]
)
def test_memory_that_runs_out_in_an_update_names_the_settings(tmp_path, module, ranks, start):
    code = f"""
import os, launch.agents, {module}
if os.environ.get("PMI_RANK") != "0":
    launch.agents.RandomAgent.learn = lambda *_: {module}.empty(2**55)
"""
    flags = ["--config", "cartpole", "--policy", "random", "--out", tmp_path]
    shown = train(*flags, ranks=ranks, program=patched_trainer(code), status=1).stderr
    assert shown.startswith(f"{start}Memory ran out (")
    assert "Lower num_envs (8) or rollout_steps (32)." in shown
    assert "Traceback" not in shown
