"""A bad call names its cause and changes nothing."""

from contextlib import closing

import h5py
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from recorder import EpisodeEnd, Novelty, Recorder, open_run, wrap
from support import Toy, keep_all

A = np.arange(6).reshape(2, 3)
GOOD = {"obs": A, "b": A * 1.0}
LAST = np.array([[0, 0, 1], [0, 0, 1]], bool)


def end(**fields):
    return {"ends": [EpisodeEnd(env=0, stop=1), EpisodeEnd(**{"env": 1, **fields})]}


BAD_ANYWHERE = [
    ({"obs": A.T, "b": A.T * 1.0}, {}, r"\(3, 2\), expected \(2, 3\).*swapped"),
    ({"obs": A, "b": A.T * 1.0}, {}, "swapped"),
    ({"obs": A[:1, :2], "b": A[:1, :2] * 1.0}, {}, "swapped.*first_env=0"),
    ({"obs": A, "b": A[:, :2] * 1.0}, {}, r"\(2, 2\), expected \(2, 3\)"),
    ({"obs": A, "b": A[0]}, {}, "record_step"),
    ({**GOOD, "b/c": A}, {}, "'b/c', which clashes"),
    ({**GOOD, "c/d": A, "c": {"d": A}}, {}, "clashes"),
    ({**GOOD, "c/": A}, {}, "rename"),
    (GOOD, {"starts": LAST}, "mask=dones == 0.*mask=True"),
    ({**GOOD, "": A}, {}, "rename"),
    ({**GOOD, ".": A}, {}, "rename"),
    ({**GOOD, "a\0": A}, {}, "rename"),
    ({**GOOD, 3: A}, {}, "expected a string"),
    ({**GOOD, "final_observation": A}, {}, "final_observation"),
    ({"obs": A, "b": A.astype(object)}, {}, "dtype object"),
    ({"obs": A, "b": [[1], [1, 2]]}, {}, "rectangular"),
    ({"obs": A, "b": np.zeros((2, 3, 0))}, {}, r"shape \(0,\)"),
    ({}, {}, "empty"),
    (GOOD, {"layout": "envs"}, "'env_major'"),
    (GOOD, {"first_env": 1}, "first_env=1"),
    (GOOD, {"first_env": -1}, "expected 0 to 1"),
    (GOOD, {"ends": LAST.T}, "swapped"),
    (GOOD, {"ends": A}, "expected booleans"),
    (GOOD, {"ends": LAST, "starts": LAST}, "Both"),
    (GOOD, {"mask": LAST[0]}, r"\(3,\), expected \(2, 3\)"),
    (GOOD, end(env=2), "env is 2, expected 0 to 1"),
    (GOOD, end(stop=4), "stop is 4, expected 0 to 3"),
    (GOOD, end(stop=-1), "stop is -1"),
    (GOOD, end(score="high"), "one number"),
    (GOOD, end(rooms=["hall"]), "ints"),
    (GOOD, end(seed=-1), "seed is -1"),
    (GOOD, end(final_observation=np.zeros(2)), r"\(2,\), expected \(\)"),
    (GOOD, end(final_observation=object()), "dtype object"),
]
BAD_LATER = [
    ({"obs": A, "b": A.astype("f4")}, {}, "float32, expected float64.*astype"),
    ({"obs": A, "b": A[..., None] * 1.0}, {}, r"\(1,\), expected \(\)"),
    ({"obs": A}, {}, "same columns"),
]


@pytest.mark.parametrize(
    ("earlier", "buffers", "options", "message"),
    [(n, *case) for n in (0, 1) for case in BAD_ANYWHERE] + [(1, *case) for case in BAD_LATER],
)
def test_a_bad_call_changes_nothing(tmp_path, earlier, buffers, options, message):
    with Recorder(tmp_path, 2, keep=keep_all) as recorder:
        for _ in range(earlier):
            recorder.record(GOOD, layout="env_major")
        with pytest.raises((ValueError, TypeError), match=message):
            recorder.record(buffers, **{"layout": "env_major", **options})
        recorder.record(GOOD, layout="env_major", ends=LAST)
    found = [episode["obs"].tolist() for episode in open_run(tmp_path)]
    assert found == [[0, 1, 2] * (earlier + 1), [3, 4, 5] * (earlier + 1)]


def test_a_keep_rule_that_raises_costs_no_episode(tmp_path):
    answers = iter([lambda: True, lambda: 1 / 0])
    with Recorder(tmp_path, 2, keep=lambda summary: next(answers)()) as recorder:
        with pytest.raises(ZeroDivisionError, match="do not repeat the call"):
            recorder.record(GOOD, layout="env_major", ends=LAST)
        assert [episode["obs"].tolist() for episode in open_run(tmp_path)] == A.tolist()


def test_a_room_must_be_whole(tmp_path):
    with Recorder(tmp_path, 1) as recorder, pytest.raises(ValueError, match=r"holds 0\.5"):
        recorder.record_step({"room": [0.5]})


def test_use_after_close(tmp_path):
    recorder = Recorder(tmp_path, 2)
    recorder.close()
    recorder.close()
    with pytest.raises(ValueError, match=r"closed.*resume=True"):
        recorder.record(GOOD, layout="env_major")


@pytest.mark.parametrize(
    "options",
    [{"num_envs": 0}, {"rank": -1}, {"compression": "lz4"}, {"keep": Novelty}, {"metadata": [1]}],
)
def test_bad_arguments_make_no_folder(tmp_path, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        Recorder(tmp_path / "run", **{"num_envs": 1, **options})
    assert not (tmp_path / "run").exists()


def test_mistakes_that_are_no_errors_get_one_warning_each(tmp_path, caplog):
    with Recorder(tmp_path / "a", 1) as recorder:
        for _ in range(2):
            recorder.record_step({"reward": [1.0], "dones": [True]})
    envs = SyncVectorEnv([lambda: Toy(1)])
    with closing(wrap(envs, tmp_path / "b", info_keys=["livs"], on_error="raise")) as envs:
        envs.reset()
        envs.step([0])
    second, third = caplog.messages
    assert "No episode ever ended" in second
    assert "'livs'" in third


def test_a_first_call_that_fails_fixes_no_columns_and_counts_no_visit(tmp_path):
    with Recorder(tmp_path, 2, keep=Novelty(), track=["other"]) as recorder:
        with pytest.raises(ValueError, match="expected whole numbers"):
            recorder.record(GOOD | {"other": A / 2}, layout="env_major", ends=LAST)
        recorder.record({"other": A}, layout="env_major", ends=LAST)
    run = open_run(tmp_path)
    assert [episode.columns for episode in run] == [("other",)] * 2
    assert run[0].summary.reason.startswith("score bucket unknown, visit 1;")


def test_an_info_that_cannot_be_read_costs_only_itself(tmp_path, caplog):
    np.savez(tmp_path / "level.npz", walls=np.ones(3))
    with np.load(tmp_path / "level.npz") as closed:
        pass
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        for info in ({"n": 0}, {"n": 1, "level": closed}, closed, {"n": 3}):
            recorder.record_step({"x": [0]}, ends=[EpisodeEnd(env=0, info=info)])
    infos = [episode.info for episode in open_run(tmp_path)]
    assert infos == [{"n": 0}, {"n": 1, "level": {}}, {}, {"n": 3}]
    assert "info['level']['walls'] is not stored" in caplog.text


def test_the_limit_of_an_info_counts_stored_bytes_and_warns_once(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("recorder._storage.json_values.MAX_BYTES", 1000)
    info = {"text": "日" * 200, "array": np.zeros(800, "u1"), **dict.fromkeys(range(500), 1)}
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        for _ in range(2):
            recorder.record_step({"x": [0]}, ends=[EpisodeEnd(env=0, info=info)])
    with h5py.File(tmp_path / "episodes_0.hdf5") as file:
        assert 990 < len(file["episode1"].attrs["info"]) <= 1000
    assert not {"text", "array"} & open_run(tmp_path)[1].info.keys()
    assert len(caplog.messages) == 1
