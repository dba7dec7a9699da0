"""Files that the older recorders themselves wrote, against the answers that come with them."""

import json
from collections import Counter

import numpy as np
import pytest

from recorder import compat, open_run
from recorder._replay.replay import Replayer, play
from support import LEGACY, contents, decode, needs_samples, sha256

pytestmark = needs_samples


def answers(folder):
    return json.loads((LEGACY / folder / "expected.json").read_text())


def described(array):
    array = np.asarray(array)
    return {"dtype": str(array.dtype), "shape": list(array.shape), "sha256": sha256(array)}


def plain(value):
    if isinstance(value, np.random.RandomState):
        _, key, position, *_ = value.get_state()
        return {"key_sha256": sha256(key), "pos": position, "next_uniform": value.uniform()}
    return sorted(value) if isinstance(value, set) else value


@pytest.fixture
def imported(tmp_path, cli):
    def call(folder):
        before = contents(LEGACY / folder)
        result = cli("import", LEGACY / folder, "--out", tmp_path / "run")
        assert contents(LEGACY / folder) == before
        cli("verify", tmp_path / "run")
        return open_run(tmp_path / "run"), result

    return call


@pytest.mark.parametrize("folder", ["rnd_pickle", "rnd_hdf5", "curiosity_pickle"])
def test_episodes_of_the_training_recorders(imported, folder):
    (run, result), expected = imported(folder), answers(folder)
    files = {file["path"]: file for file in expected["files"]}
    for episode, old in zip(run, expected["episodes"], strict=True):
        summary, file = episode.summary, files[old["file"]]
        assert (summary.rank, summary.length, summary.score) == (
            file["rank"],
            old["length"],
            old["return"],
        )
        assert summary.env == old["info"].get("env_id", file.get("env"))
        assert summary.rooms == set(old["info"].get("places", ()))
        assert {name: described(episode[name]) for name in episode.columns} == old["arrays"]
        assert {key: plain(value) for key, value in episode.info.items()} == old["info"]
    offsets = [file["intact_bytes"] for file in files.values() if file.get("cut_off")]
    assert len(result.err.splitlines()) == len(offsets)
    assert all(f"offset {offset}" in result.err for offset in offsets)
    assert ("Skipped 2 episodes that never finished" in result.out) == (folder == "rnd_hdf5")


@pytest.mark.parametrize("rank", [0, 3, 4])
def test_old_rnd_episodes_replay_from_their_generator(tmp_path, cli, rank):
    expected, out = answers("rnd_pickle"), tmp_path / "run"
    file = expected["files"][rank]
    cli("import", LEGACY / "rnd_pickle" / file["path"], "--out", out, "--env", file["env_id"])
    olds = [old for old in expected["episodes"] if old["file"] == file["path"]]
    replayer = Replayer()
    for episode, old in zip(open_run(out), olds, strict=True):
        with replayer.env_for(episode._stored) as env:
            *_, last = (env.render() for _ in play(episode._stored, env))
        assert described(last) == old["replay"]["last_frame"]
    cli("video", out, f"{rank}:0", "--out", tmp_path / "a.mp4")
    assert len(decode(tmp_path / "a.mp4")) == olds[0]["length"] + 1


def test_traces_through_import_and_through_the_reader(imported):
    (run, result), olds = imported("gym_recording"), answers("gym_recording")["episodes"]
    assert "Skipped 1 episode with no steps" in result.out
    for episode, old in zip(run, [old for old in olds if old["length"]], strict=True):
        arrays = {name: episode[name] for name in episode.columns}
        arrays["observations"] = [*arrays["observations"], episode.final_observation]
        assert {name: described(array) for name, array in arrays.items()} == old["arrays"]
        assert episode.summary.score == pytest.approx(old["return"])
    scanned = []
    compat.scan_recorded_traces(
        LEGACY / "gym_recording", lambda *a: scanned.append([*map(described, a)])
    )
    names = ("observations", "actions", "rewards")
    assert scanned == [[old["arrays"][name] for name in names] for old in olds]


def test_rollouts_through_import_and_through_the_class(imported):
    (run, result), olds = imported("rollout"), answers("rollout")["episodes"]
    for episode, rollout, old in zip(
        run, compat.load_rollouts(LEGACY / "rollout"), olds, strict=True
    ):
        assert (episode.info["agent"], rollout.agent_name) == (old["agent"],) * 2
        assert episode.summary.score == old["return"]
        assert (
            described(episode["actions"]) == described(rollout.actions) == old["arrays"]["actions"]
        )
        assert described(rollout.rewards) == old["arrays"]["rewards"]
        missing = len(episode) - len(rollout.rewards)
        assert episode["rewards"].tolist() == rollout.rewards + [0] * missing
        assert (old["file"] in result.err) == bool(missing)
        assert np.array_equal(episode["frames"], rollout.frames[:])
        np.testing.assert_allclose(
            episode["frames"].mean(axis=(1, 2, 3)), old["frame_means"], atol=1
        )


@pytest.mark.parametrize("folder", ["gym_monitor", "gym_monitor/text"])
def test_monitor_folders(imported, folder):
    (run, _), expected = imported(folder), answers(folder)
    olds = expected["episodes"]
    found = sorted((e.summary.end_time, len(e), e.summary.score, e.info["type"]) for e in run)
    assert found == [(old["timestamp"], old["length"], old["return"], old["type"]) for old in olds]
    assert sorted(Counter(s.rank for s in run.summaries).values()) == sorted(
        Counter(old["file"] for old in olds).values()
    )
    true = expected["load_results"] | {"episode_types": [old["type"] for old in olds]}
    text = json.dumps(compat.load_results(LEGACY / folder))
    assert json.loads(text.replace(f"{LEGACY / folder}/", "")) == true
    assert compat.load_results(run._index.path) | {"manifests": 0, "videos": 0} == true | {
        "manifests": 0,
        "videos": 0,
    }
