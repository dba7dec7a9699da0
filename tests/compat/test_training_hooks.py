import copy
import json

import numpy as np
import pytest

from recorder import open_run
from recorder.compat import LumpRecorder, RNDRecorder
from support import LEGACY, job_command, keep_all, needs_samples, run


@needs_samples
def test_rnd_recorder_saves_what_the_original_saved(tmp_path):
    sample = json.loads((LEGACY / "hook_buffers.json").read_text())
    recorder = RNDRecorder(sample["nenvs"], sample["score_multiple"], directory=tmp_path)
    for number, call in enumerate(sample["calls"]):
        bufs = {name: np.array(rows, sample["dtypes"][name]) for name, rows in call["bufs"].items()}
        infos = [
            {int(t): {**i, "places": set(i["places"])} for t, i in env.items()}
            for env in call["infos"]
        ]
        before = copy.deepcopy(infos)
        recorder.record(bufs, infos)
        assert infos == before
        assert recorder.worthy_episodes == sum(saved["call"] <= number for saved in sample["saved"])
    recorder.close()
    stored = open_run(tmp_path)
    assert recorder.total_episodes == sample["total_episodes"]
    assert [(s.env, bool(s.id)) for s in stored.summaries] == [
        (e["env_id"], e["kept"]) for e in sample["finished"]
    ]
    for episode, saved in zip(stored, sample["saved"], strict=True):
        assert episode.info == {**saved["info"], "places": set(saved["info"]["places"])}
        assert {name: episode[name].tolist() for name in episode.columns} == saved["arrays"]
        assert {name: episode[name].dtype.name for name in episode.columns} == sample["dtypes"]


@needs_samples
@pytest.mark.parametrize(("keep", "answer"), [(None, "saved"), (keep_all, "saved_all")])
def test_lump_recorder_saves_what_the_original_saved(tmp_path, keep, answer):
    sample = json.loads((LEGACY / "hook_steps.json").read_text())
    recorder = LumpRecorder(sample["nenvs"], sample["nlumps"], directory=tmp_path, keep=keep)
    for call in sample["calls"]:
        arrays = {k: np.array(call[k], dtype) for k, dtype in sample["dtypes"].items() if call[k]}
        recorder.record(**call | arrays)
    recorder.close()
    for episode, saved in zip(open_run(tmp_path), sample[answer], strict=True):
        assert (episode.summary.env, episode.info) == (saved["env"], saved["info"])
        found = [episode[name].tolist() for name in ("acs", "int_rew", "ext_rew")]
        assert found == [saved["acs"], saved["int_rew"], saved["unsaved_ext_rew"]]


def test_rnd_recorder_stores_any_buffer_and_the_generator(tmp_path):
    attention = np.random.default_rng(0).random((1, 4, 9, 9, 64), np.float32)
    info = {"r": 5.0, "places": {15}, "rng_at_episode_start": np.random.RandomState(3)}
    recorder = RNDRecorder(1, directory=tmp_path)
    for call in range(5):
        recorder.record({"attention": attention}, [{0: info} if call else {}])
    assert recorder.worthy_episodes == 4  # room 15 keeps the third and the fourth too
    episode = open_run(tmp_path)[3]
    assert np.array_equal(episode["attention"], attention[0])
    assert episode.info["rng_at_episode_start"].uniform() == np.random.RandomState(3).uniform()


def test_no_score_multiple_keeps_nothing(tmp_path):
    recorder = RNDRecorder(1, None, directory=tmp_path)
    recorder.record({"acs": [[1, 2]]}, [{1: {"r": 1, "places": {15}}}])
    assert (recorder.total_episodes, recorder.worthy_episodes) == (1, 0)
    with pytest.raises(ValueError, match="'places'"):
        recorder.record({"acs": [[1, 2]]}, [{1: {"r": 1}}])


def test_lump_recorder_copies_actions_and_honours_an_override(tmp_path):
    class Second(LumpRecorder):
        def episode_worth_saving(self, i):
            return i == 1

    recorder, actions = Second(2, 1, directory=tmp_path), np.zeros((2, 1))
    for t in range(3):
        actions[:] = t
        infos = [{"episode": {"r": 9.0, "l": 2}, "random_state": t}] * 2 if t else {}
        recorder.record(t, 0, actions, infos, [t, t], [-t, -t] if t else None, [t != 1] * 2)
    (episode,) = open_run(tmp_path)
    assert (episode["acs"].tolist(), episode["ext_rew"].tolist()) == ([[0], [1]], [-1, -2])
    assert (episode.summary.env, episode.info) == (1, {"random_state": 1, "ret": 9.0, "len": 2})
    with pytest.raises(ValueError, match="multiple of nlumps"):
        LumpRecorder(5, 2, directory=tmp_path / "other")


@pytest.mark.parametrize("logdir", ["", "logs"])
def test_nothing_is_missing_without_close_and_ranks_share_a_folder(tmp_path, logdir):
    code = """
from recorder.compat import RNDRecorder
recorder = RNDRecorder(1)
for _ in range(4):
    recorder.record({"acs": [[1, 2]]}, [{2: {"r": 0, "places": set()}}])
"""
    result = run(
        job_command(ranks=2, program=("-c", code)), cwd=tmp_path, env={"OPENAI_LOGDIR": logdir}
    )
    assert (result.returncode, result.stderr) == (0, "")
    (folder,) = tmp_path.glob(logdir or "runs/*")
    assert [s.id for s in open_run(folder).summaries] == [
        "0:0",
        "0:1",
        None,
        None,
        "1:0",
        "1:1",
        None,
        None,
    ]
    assert sorted(path.name for path in folder.iterdir()) == ["episodes_0.hdf5", "episodes_1.hdf5"]
