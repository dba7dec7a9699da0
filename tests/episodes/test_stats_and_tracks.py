"""Stats, first visits and counts, against a computation that goes row by row."""

import math
import tempfile
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorder import Recorder, open_run
from recorder._data import places
from recorder._storage import backlog
from support import add_episode, keep_all

HOWS = {
    "sum": lambda x: np.cumsum(x)[-1],
    "mean": lambda x: np.cumsum(x)[-1] / len(x),
    "min": np.min,
    "max": np.max,
    "first": lambda x: x[0],
    "last": lambda x: x[-1],
}
STATS = {how: ("value", how) for how in HOWS} | {"sparse": ("bonus", "max")}
TRACKED = ("cell", "events/door", "events/word")


def make_stream(random, shape):
    value = random.normal(size=(*shape, 2)).astype(np.float32)
    value[random.random(value.shape) < 0.02] = np.nan
    return {
        "value": value,
        "bonus": random.integers(0, 9, shape),
        "_bonus": random.random(shape) < 0.3,
        "cell": random.integers(-1, 2, (*shape, 2)).astype(np.float32),
        "events/door": random.random(shape) < 0.2,
        "events/word": random.choice(["", "é", "a\nb"], shape),
        "events/_word": random.random(shape) < 0.7,
    }


def nested(flat):
    events = {path[7:]: flat[path] for path in flat if path.startswith("events/")}
    return {path: flat[path] for path in flat if "/" not in path} | {"events": events}


def naive_summary(stream, env, rows, start_step, counts):
    """An episode's stats, the values that no ended one had, and all its values. `counts` grows."""
    values = stream["value"][rows, env].ravel().astype(float)
    stats = {how: reduce(values) for how, reduce in HOWS.items()}
    if bonuses := [stream["bonus"][t, env] for t in rows if stream["_bonus"][t, env]]:
        stats["sparse"] = max(bonuses)
    firsts, everything = {}, {}
    for path in TRACKED:
        reached = everything[path] = {}
        for step, t in enumerate(rows, start_step):
            value = stream[path][t, env].tolist()
            if path != "events/word" or stream["events/_word"][t, env]:
                reached.setdefault(tuple(value) if path == "cell" else value, step)
        if new := {value: step for value, step in reached.items() if value not in counts[path]}:
            firsts[path] = new
        counts[path].update(reached.keys())
    return stats, firsts, everything


@given(
    seed=st.integers(0, 2**32),
    envs=st.integers(1, 4),
    sessions=st.lists(
        st.lists(st.sampled_from([1, 1, 1, 2, 9]), max_size=9), min_size=1, max_size=2
    ),
    masked=st.booleans(),
    rate=st.sampled_from([0.1, 0.5]),
)
def test_stats_firsts_and_counts_equal_a_naive_computation(seed, envs, sessions, masked, rate):
    random = np.random.default_rng(seed)
    expected, counts = [], {path: Counter() for path in TRACKED}
    finished_steps = [0] * envs
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(backlog, "_BATCH_SUMMARIES", 3):
        for blocks in sessions:
            shape = (sum(blocks), envs)
            stream, done = make_stream(random, shape), random.random(shape) < rate
            done[-1:] = True  # so that the close cuts nothing short
            mask = random.random(shape) < (0.8 if masked else 2)
            running, start, seen = [[] for _ in range(envs)], 0, []
            options = {"stats": STATS, "track": ["cell", "events"], "resume": True}
            with Recorder(folder, envs, keep=seen.append, **options) as recorder:
                for size in blocks:
                    cut = random.integers(envs)  # the lumps differ from call to call
                    for low, high in [(0, cut), (cut, envs)][not cut :]:
                        part = np.s_[start : start + size, low:high]
                        recorder.record(
                            nested({path: column[part] for path, column in stream.items()}),
                            layout="time_major",
                            ends=done[part],
                            mask=mask[part] if masked else None,
                            first_env=low,
                        )
                    for env, t in np.ndindex(envs, size):
                        rows = running[env]
                        rows += [start + t] * int(mask[start + t, env])
                        if done[start + t, env] and rows:
                            step = finished_steps[env]
                            expected.append(naive_summary(stream, env, rows, step, counts))
                            finished_steps[env], running[env] = step + len(rows), []
                    start += size
        run = open_run(folder)
        for summaries in (run.summaries, seen):
            for summary, (stats, new, reached) in zip(summaries, expected, strict=True):
                np.testing.assert_equal(summary.stats, stats)
                for path in TRACKED:  # one that ends later may have been there sooner
                    firsts = summary.firsts.get(path, {}).items()
                    assert new.get(path, {}).items() <= firsts <= reached[path].items()
        for path in filter(counts.get, TRACKED):
            visits = run.visits(path)
            assert dict(zip(visits["value"], visits["episodes"], strict=True)) == counts[path]
            assert list(visits["step"]) == sorted(visits["step"])
            for value, step in zip(visits["value"], visits["step"], strict=True):
                assert run.first(path, value).firsts[path][value] == step


def test_over_ranks_the_earliest_step_is_first_and_counts_add_up(tmp_path):
    for rank, cells in enumerate([[[0, 0], [0, 0], [1, 2]], [[1, 2], [0, 0], [5, 5]]]):
        with Recorder(tmp_path, 1, rank=rank, track=["cell"]) as recorder:
            for _ in range(3):
                add_episode(recorder, {"cell": cells, "room": [rank, 7, 7]})
    run = open_run(tmp_path)
    assert {name: list(column) for name, column in run.visits("cell").items()} == {
        "value": [(0, 0), (1, 2), (5, 5)],
        "episodes": [6, 6, 3],
        "id": ["0:0", "1:0", "1:0"],
        "step": [0, 0, 2],
        "job_step": [0, 0, 4],
    }
    assert run.first("cell", np.array([1.0, 2.0])).id == run.first("cell", [1, 2]).id == "1:0"
    assert run.first("cell", (9, 9)) is None
    assert run.first("room", 1) == run.first_in_room(1) == run["1:0"].summary
    rooms = run.visits("room")
    assert (rooms["value"].tolist(), rooms["episodes"].tolist()) == ([0, 1, 7], [3, 3, 6])
    assert run.table()["job_step"].tolist() == [6, 12, 18] * 2
    with pytest.raises(KeyError, match=r"no tracked column 'cel'.*room, cell"):
        run.visits("cel")


@pytest.mark.parametrize(
    ("options", "row", "message"),
    [
        ({"stats": {"b": ("bonu", "sum")}}, {"bonus": [1]}, "'bonu', but the columns are bonus"),
        ({"stats": {"b": ("x", "sum")}}, {"x": ["a"]}, "expected real numbers"),
        ({"stats": {"b": ("x", "sum")}}, {"x": {"y": [1]}}, "such as 'x/y'"),
        ({"track": ["cel"]}, {"cell": [1]}, "'cel', but the columns are cell"),
        ({"track": ["infos/key"]}, {"x": [1]}, r"info_keys=\['key'\]"),
        ({"track": ["x"]}, {"x": [[1, 0.5]]}, r"'x', which holds 0\.5.*// 0\.5"),
        ({"track": ["x"]}, {"x": np.zeros((1, 8, 8))}, "coarser"),
    ],
)
def test_an_unfit_column_is_named_and_changes_nothing(tmp_path, options, row, message):
    with Recorder(tmp_path, 1, **options) as recorder:
        with pytest.raises(ValueError, match=message):
            recorder.record_step(row, ends=[True])
        good = {"bonu": [2], "x": [3], "cel": [4], "infos": {"key": [5]}}
        recorder.record_step(good, ends=[True])
    assert [s.length for s in open_run(tmp_path).summaries] == [1]


def test_a_late_fraction_leaves_no_visit_behind(tmp_path):
    with Recorder(tmp_path, 1, track=["a", "b"], stats={"n": ("a", "sum")}) as recorder:
        recorder.record_step({"a": [1.0], "b": [1.0]})
        with pytest.raises(ValueError, match="'b'"):
            recorder.record_step({"a": [2.0], "b": [0.5]}, ends=[True])
        recorder.record_step({"a": [3.0], "b": [np.nan]})
        recorder.record_step({"a": [0.0], "b": [1e30]}, ends=[True])
    (summary,) = open_run(tmp_path).summaries
    assert (summary.firsts, summary.stats) == ({"a": {1: 0, 3: 1, 0: 2}, "b": {1: 0}}, {"n": 4})


@pytest.mark.parametrize(
    "options",
    [
        {"stats": ["x"]},
        {"stats": {"x": "sum"}},
        {"stats": {"x": ("x", "median")}},
        {"stats": {"score": ("x", "sum")}},
        {"stats": {"a/b": ("x", "sum")}},
        {"track": "cell"},
        {"track": [3]},
    ],
)
def test_bad_stats_and_tracks_make_no_folder(tmp_path, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        Recorder(tmp_path / "run", 1, **options)
    assert not (tmp_path / "run").exists()


def test_large_hashes_and_bytes_are_tracked_exactly(tmp_path):
    with Recorder(tmp_path, 1, track=["hash", "name"]) as recorder:
        add_episode(recorder, {"hash": np.uint64([2**64 - 1, 2**64 - 2]), "name": [b"a", b"a"]})
    run = open_run(tmp_path)
    assert run.visits("hash")["value"].tolist() == [2**64 - 1, 2**64 - 2]
    assert run.first("name", "a").id == "0:0"


def test_past_the_limit_tracking_stops_and_recording_goes_on(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(places, "MAX_VALUES", 3)
    for start in (0, 5):
        with Recorder(tmp_path, 1, track=["x", "y"], resume=True) as recorder:
            for x in range(start, start + 5):
                add_episode(recorder, {"x": [x], "y": [0]})
    assert caplog.text.count("not tracked any further") == 1
    run = open_run(tmp_path)
    assert "'x' had too many distinct values" in caplog.text
    assert run.visits("x")["value"].tolist() == [0, 1, 2]
    assert run.visits("y")["episodes"].tolist() == [10]


def test_stats_that_come_and_go_across_resumes_read_as_unknown(tmp_path):
    for stats in ({}, {"peak": ("x", "max")}, {}, {"peak": ("x", "max")}):
        with Recorder(tmp_path, 1, keep=keep_all, stats=stats, resume=True) as recorder:
            add_episode(recorder, {"x": [1.0, math.nan if recorder.total_episodes == 3 else 2.0]})
    run = open_run(tmp_path)
    assert str(run.table()["peak"].tolist()) == "[None, 2.0, None, nan]"
    assert [list(s.stats) for s in run.summaries] == [[], ["peak"], [], ["peak"]]
    with pytest.raises(ValueError, match=r"'peak' as \('x', 'max'\).*another name"):
        Recorder(tmp_path, 1, stats={"peak": ("x", "min")}, resume=True)
