import json

import h5py
import minari
import numpy as np
import pytest

from recorder import Recorder, compat, open_run
from support import add_episode, contents, decode, keep_all, record_env


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


@pytest.fixture
def small(tmp_path):
    """Three episodes. The last has no final observation."""
    with Recorder(tmp_path / "run", 1, keep=keep_all) as recorder:
        for first, end in (
            (0, {"final_observation": 3, "terminated": True, "truncated": True}),
            (10, {"final_observation": 13, "terminated": False, "truncated": True}),
            (20, {"terminated": True}),
        ):
            rows = np.arange(first, first + 3)
            add_episode(recorder, {"obs": rows, "acs": -rows, "rews_ext": rows / 2}, **end)
    return tmp_path / "run"


@pytest.mark.parametrize("name", ["montezuma", "multiroom"])
def test_the_real_minari_reads_every_pixel_back(request, tmp_path, cli, name):
    folder = request.getfixturevalue(name)
    result = cli("export", folder, "--format", "minari", "--out", tmp_path / "ours" / "demo-v0")
    assert "biased sample" in result.err
    dataset, run = minari.load_dataset("ours/demo-v0"), open_run(folder)
    assert dataset.total_steps == sum(map(len, run))
    with dataset.recover_environment() as env:
        first, _ = env.reset(seed=run[0].summary.seed)
        assert np.array_equal(first, run[0]["observations"][0])
        assert env.action_space == dataset.action_space
    for theirs, ours in zip(dataset, run, strict=True):
        frames = np.array([*ours["observations"], ours.final_observation])
        np.testing.assert_array_equal(theirs.observations, frames, strict=True)
        np.testing.assert_equal(
            (theirs.actions, theirs.rewards), (ours["actions"], ours["rewards"])
        )
        ending = [ours.summary.terminated, ours.summary.truncated or ours.summary.cut_short]
        flags = np.transpose([theirs.terminations, theirs.truncations]).tolist()
        assert flags == [[False, False]] * (len(ours) - 1) + [ending]


def test_minari_gets_dict_observations_and_can_make_the_env_again(tmp_path, cli):
    run = record_env(
        tmp_path / "run", "minigrid:MiniGrid-Empty-5x5-v0", keep=keep_all, max_episode_steps=20
    )
    assert not cli(
        "export", tmp_path / "run", "--format", "minari", "--out", tmp_path / "grid-v0"
    ).err
    dataset = minari.load_dataset("grid-v0")
    assert np.array_equal(dataset[1].observations["image"][:-1], run[1]["observations/image"])
    assert dataset[1].observations["mission"][-1] == "get to the green goal square"
    assert dataset.recover_environment().spec.max_episode_steps == 20


def test_a_missing_final_observation_is_never_invented(small, tmp_path, cli):
    command = ["export", small, "--format", "minari", "--out", tmp_path / "demo-v0"]
    assert "--drop-last-step" in cli(*command, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    cli(*command, "--drop-last-step")
    last = minari.load_dataset("demo-v0")[2]
    assert (last.observations.tolist(), last.actions.tolist()) == ([20, 21, 22], [-20, -21])


def test_transitions_never_cross_an_episode(small, tmp_path, cli):
    cli("export", small, "--format", "transitions", "--out", tmp_path / "a.h5", "--drop-last-step")
    with h5py.File(tmp_path / "a.h5") as file:
        assert {name: file[name][:].tolist() for name in file} == {
            "observations": [0, 1, 2, 10, 11, 12, 20, 21],
            "next_observations": [1, 2, 3, 11, 12, 13, 21, 22],
            "actions": [0, -1, -2, -10, -11, -12, -20, -21],
            "rewards": [0, 0.5, 1, 5, 5.5, 6, 10, 10.5],
            "terminals": [0, 0, 1, 0, 0, 0, 0, 0],
            "timeouts": [0, 0, 0, 0, 0, 1, 0, 1],
        }


def test_nothing_is_overwritten_unasked_and_a_run_never(small, tmp_path, cli):
    command = ["export", small, "--format", "monitor", "--out"]
    cli(*command, tmp_path / "out")
    first, run = contents(tmp_path / "out"), contents(small)
    assert "--overwrite" in cli(*command, tmp_path / "out", "--limit", 1, status=2).err
    assert contents(tmp_path / "out") == first
    cli(*command, tmp_path / "out", "--min-score", 10, "--overwrite")
    assert compat.load_results(tmp_path / "out")["episode_rewards"] == [16.5, 31.5]
    cli(*command, small, "--overwrite", status=2)
    flat = ["--format", "transitions", "--overwrite", "--drop-last-step"]
    cli("export", small, *flat, "--out", small / "episodes_0.hdf5", status=2)
    assert contents(small) == run


def test_rollout_pairs(montezuma, tmp_path, cli):
    cli("export", montezuma, "--format", "rollout", "--out", tmp_path, "--rank", 1, "--limit", 1)
    (rollout,), episode = compat.load_rollouts(tmp_path), open_run(montezuma)["1:0"]
    assert (rollout.agent_name, rollout.frames.shape) == ("rnd", (50, 210, 160, 3))
    np.testing.assert_equal(
        (rollout.actions, rollout.rewards), (episode["actions"], episode["rewards"])
    )


def test_a_monitor_folder_can_be_moved(montezuma, tmp_path, cli):
    cli("export", montezuma, "--format", "monitor", "--out", tmp_path / "a", "--videos")
    moved, run = (tmp_path / "a").rename(tmp_path / "b"), open_run(montezuma)
    results, direct = compat.load_results(moved), compat.load_results(montezuma)
    assert results["env_info"]["env_id"] == "ALE/MontezumaRevenge-v5"
    assert results["timestamps"] == sorted(s.end_time for s in run.summaries if not s.cut_short)
    assert len(results["manifests"]) == 2
    assert len(results["videos"]) == len(run)
    video, meta = results["videos"][0]
    assert len(decode(video)) == 51
    assert json.loads((moved / meta).read_text())["content_type"] == "video/mp4"
    assert {key for key in results if results[key] != direct[key]} == {"manifests", "videos"}
