"""What must work with Gymnasium 0.29.1, numpy 1.26 and ale-py 0.10: see `make test-oldest-core`."""

import shutil

import ale_py  # noqa: F401 (it registers the games)
import gymnasium
import numpy as np
import pytest

from recorder import open_run, wrap
from recorder._envs.spaces import build_space
from support import ROOT


def test_wrap_in_a_vector_env_and_the_reading_commands(tmp_path, cli):
    run = tmp_path / "run"

    def make():
        env = wrap(
            gymnasium.make("CartPole-v1"),
            run,
            on_error="raise",
            columns=lambda observation, info: {"cell": observation[::2] // 0.1},
            track=["cell"],
            stats={"pushes": ("actions", "sum")},
        )
        return gymnasium.wrappers.NormalizeReward(gymnasium.wrappers.RecordEpisodeStatistics(env))

    envs = gymnasium.vector.SyncVectorEnv([make] * 2)
    envs.reset(seed=0)
    ends = sum(envs.step(np.ones(2, int))[2].sum() for _ in range(100))
    scores = sorted(
        score.item() for env in envs.envs for score in map(np.array, env.env.return_queue)
    )
    envs.close()
    table = open_run(run).table()
    is_whole = ~table["cut_short"]
    assert sorted(table["score"][is_whole]) == sorted(table["pushes"][is_whole]) == scores
    assert len(scores) == ends > 10
    count = len(open_run(run))
    assert cli("replay", run).out == f"{count} of {count} episodes replayed exactly.\n"
    assert sum(len(batch["actions"]) for batch in open_run(run).batches(["actions"], 8)) > count
    for command in ("ls", "show", "verify"):
        cli(command, run)
    cli("plot", run, "--out", tmp_path / "run.png")
    cli("video", run, "0:0", "--out", tmp_path / "0.mp4")
    cli("copy", run, "--out", tmp_path / "copy")
    cli("export", run, "--format", "transitions", "--out", tmp_path / "run.hdf5")


def test_atari_episodes_without_a_seed_are_stored_and_restore(tmp_path):
    inner, memories = gymnasium.make("ALE/Pong-v5", max_episode_steps=20), []
    with wrap(inner, tmp_path, on_error="raise", keep=lambda summary: True) as env:
        for seed in (0, None):
            env.reset(seed=seed)
            for step in range(20):
                env.step(step % 6)
            memories.append(inner.unwrapped.ale.getRAM())
    run = open_run(tmp_path)
    assert [episode.summary.seed for episode in run] == [0, None]
    with run[1].restore(20)[0] as restored:
        np.testing.assert_array_equal(restored.unwrapped.ale.getRAM(), memories[1])


@pytest.mark.parametrize("name", ["library", "trainer", "wrapper"])
def test_the_golden_runs_read(tmp_path, cli, name):
    run = shutil.copytree(ROOT / "tests" / "golden" / "format-1" / name, tmp_path / name)
    cli("verify", run)
    assert len(cli("ls", run).out.splitlines()) == 1 + len(open_run(run))


def test_a_space_that_a_newer_gymnasium_described_is_built():
    space = build_space({"type": "Discrete", "n": 3, "start": 1, "dtype": "uint8"})
    assert (space.n, space.start) == (3, 1)


def test_a_vector_env_is_told_what_it_needs(tmp_path, monkeypatch):
    envs = gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make("CartPole-v1")])
    monkeypatch.delattr(gymnasium.vector, "AutoresetMode", raising=False)
    with pytest.raises(ImportError, match=r"1\.2.*each single env"):
        wrap(envs, tmp_path)
