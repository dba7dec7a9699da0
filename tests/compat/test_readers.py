import json

import numpy as np
import pytest

import old_files
from recorder import compat
from support import record_env


def test_the_trace_reader_maps_its_arrays(tmp_path):
    old_files.gym_recording(tmp_path)
    reader = compat.TraceRecordingReader(str(tmp_path))
    (batch,) = reader.get_recorded_batches()
    first, _ = reader.get_recorded_episodes(batch)
    reader.close()
    assert isinstance(first["observations"], np.memmap)
    assert first["observations"].tolist() == [0, 1, 2, 3]


def test_the_scan_works_on_a_run_and_stops_at_max_episodes(tmp_path):
    run, seen = record_env(tmp_path, "CartPole-v1"), []
    compat.scan_recorded_traces(tmp_path, lambda *arrays: seen.append(arrays), max_episodes=2)
    np.testing.assert_equal(
        seen,
        [([*e["observations"], e.final_observation], e["actions"], e["rewards"]) for e in run[:2]],
    )


def test_a_rollout_comes_back_exactly(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (4, 9, 11, 3), np.uint8)
    rollout, reused = compat.Rollout("lr0.1", "me", tmp_path / "new"), np.zeros(2)
    for step, frame in enumerate(frames):
        reused[:] = step
        rollout.add_state_action_pair(frame, reused)
        rollout.add_reward(np.int64(step))
    rollout.save_to_file()
    (tmp_path / "new" / "stray.json").write_text("[]")
    (loaded,) = compat.load_rollouts(tmp_path / "new")
    assert (loaded.name, loaded.rewards) == ("lr0.1", [0, 1, 2, 3])
    np.testing.assert_equal(
        list(loaded.get_state_action_pairs()), [(frames[t], [t, t]) for t in range(4)]
    )
    short = compat.Rollout.from_saved_path(tmp_path / "new" / "lr0.1.json", tmp_path / "new", 2)
    assert (len(short.frames), len(short.actions)) == (2, 2)
    with pytest.raises(FileExistsError):
        short.save_to_file()


def test_monitors_are_merged_by_time_with_their_true_types(tmp_path):
    assert compat.load_results(tmp_path) is None
    for number in range(2):
        old_files.monitor(tmp_path, number)
    results = compat.load_results(tmp_path)
    assert results["timestamps"] == [10, 11, 20, 21]
    assert results["data_sources"] == [0, 1, 0, 1]
    assert results["episode_types"] == ["t", "t", "e", "e"]
    assert results["initial_reset_timestamp"] == 1


def test_monitors_of_an_early_gym_and_of_different_envs(tmp_path):
    old_files.monitor(tmp_path, stats=str(tmp_path / "stats0.json"))
    stats = json.loads((tmp_path / "stats0.json").read_text())
    del stats["episode_types"]
    (tmp_path / "stats0.json").write_text(json.dumps(stats))
    assert compat.load_results(tmp_path)["episode_types"] is None
    old_files.monitor(tmp_path, 1, env_info={"env_id": "Other-v0", "gym_version": "0.9.0"})
    with pytest.raises(ValueError, match="Other-v0"):
        compat.load_results(tmp_path)
