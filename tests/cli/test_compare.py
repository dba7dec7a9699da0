import csv
import io
import json
import os
from xml.etree import ElementTree

import numpy as np
import pytest

from recorder import Recorder
from recorder._analysis import compare_runs
from recorder._analysis.run_groups import group_curve
from recorder._storage.run_index import open_index
from support import add_episode


def write(folder, *, score, steps, room_at, key_at=None, ranks=1, config=None, track=("key",)):
    """Two envs a rank, in episodes of ten steps. The last rank's env 0 makes the discoveries."""
    for rank in range(ranks):
        rows = {"rewards": np.full((steps, 2), score / 10), "room": np.zeros((steps, 2), int)}
        rows["key"] = np.zeros((steps, 2), bool)
        rows["rewards"][: steps // 2] = 0
        for name, at in (("room", room_at), ("key", key_at)):
            if at is not None and rank == ranks - 1:
                rows[name][at, 0] = 1
        ends = np.zeros((steps, 2), bool)
        ends[9::10] = True
        with Recorder(folder, 2, rank=rank, track=track, metadata={"config": config}) as recorder:
            recorder.record(rows, layout="time_major", ends=ends, first_env=0)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    slow, fast = {"learning_rate": 2, "name": "=1+1"}, {"learning_rate": 10, "name": "-"}
    write(root / "a" / "0", score=10, steps=100, room_at=30, key_at=5, config=slow)
    write(root / "a" / "1", score=20, steps=100, room_at=40, ranks=2, config=slow)
    write(root / "a" / "2", score=60, steps=200, room_at=None, config=slow)
    write(root / "b", score=-10, steps=100, room_at=None, config=fast, track=())
    return root


def test_groups_get_their_scores_and_count_the_runs_that_never_arrived(sweep, cli):
    slow, fast = json.loads(cli("compare", sweep, "--group", "learning-rate", "--json").out)
    _, room, key = slow.pop("events")
    assert slow == {
        "group": "2",
        "runs": ["a/0", "a/1", "a/2"],
        "least_steps": 200,
        "most_steps": 400,
        "final_score": 30,
        "lowest_final": 10,
        "highest_final": 60,
        "interval_low": pytest.approx(30 - 4.302653 * (700 / 3) ** 0.5),
        "interval_high": pytest.approx(30 + 4.302653 * (700 / 3) ** 0.5),
        "finals": {"a/0": 10, "a/1": 20, "a/2": 60},
        "best_score": 60,
    }
    assert list(room["steps"].values()) == [60, 160, None]
    assert (room["value"], room["reached"], room["runs"], room["median_step"]) == (1, 2, 3, 160)
    assert (key["value"], key["reached"], key["first_step"], key["median_step"]) == (
        True,
        1,
        10,
        None,
    )
    assert (fast["group"], fast["final_score"], fast["best_score"]) == ("10", -10, 0)
    lines = cli("compare", sweep, "--group", "learning_rate").out.splitlines()
    assert [" ".join(line.split()) for line in lines[-2:]] == [
        "room 1 160 (2 of 3) never (0 of 1)",
        "key never (1 of 3) not tracked",
    ]


def test_without_a_key_each_run_stands_alone_and_only_once(sweep, cli):
    found = json.loads(cli("compare", sweep / "a", sweep / "b", sweep / "a" / "1", "--json").out)
    assert [group["group"] for group in found] == ["a/0", "a/1", "a/2", "b"]


def test_csv_keeps_a_users_text_inert(sweep, cli):
    rows = list(csv.DictReader(io.StringIO(cli("compare", sweep, "--group", "name", "--csv").out)))
    assert [row["group"] for row in rows] == ["'-"] * 3 + ["'=1+1"] * 3
    assert (rows[0]["final_score"], rows[4]["median_step"]) == ("-10.0", "160")


def test_a_curve_is_of_the_runs_that_lasted_until_each_step(sweep):
    curve = group_curve([open_index(sweep / "a" / name) for name in "02"])
    early, late = (np.abs(curve.step - step).argmin() for step in (160, 350))
    assert np.array(curve)[1:, early].tolist() == [5, 0, 10, 2]
    assert np.array(curve)[1:, late].tolist() == [60, 60, 60, 1]


def test_the_figure_names_its_groups(sweep, cli, tmp_path):
    cli("compare", sweep, "--group", "name", "--out", tmp_path / "a.svg")
    assert "=1+1 (n = 3)" in (tmp_path / "a.svg").read_text()
    assert json.loads(cli("compare", sweep, "--json", "--out", tmp_path / "a.pdf").out)
    assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()


def test_a_run_that_diverged_or_has_not_begun_is_not_hidden(tmp_path, cli):
    write(tmp_path / "nan", score=np.nan, steps=20, room_at=None)
    Recorder(tmp_path / "empty", 1).close()
    result = cli("compare", tmp_path, "--json")
    (group,) = json.loads(result.out)
    assert (group["final_score"], group["best_score"]) == (None, 0)
    assert "empty, which has no finished episode" in result.err


def test_bad_input_is_named(sweep, tmp_path, cli):
    for flags, message in (
        ([sweep, "--group", "lr"], "They have: learning_rate, name."),
        ([tmp_path], "has no run in it"),
        ([tmp_path / "absent"], "does not exist"),
        ([sweep, "--json", "--csv"], "choose one"),
        ([], "No run is given"),
    ):
        assert message in cli("compare", *flags, status=2).err


def test_a_damaged_run_and_one_without_the_stat_hide_no_other(tmp_path, cli):
    for name in ("damaged", "plain"):
        write(tmp_path / name, score=1, steps=20, room_at=None)
    os.truncate(tmp_path / "damaged" / "episodes_0.hdf5", 20_000)
    with Recorder(tmp_path / "good", 1, stats={"peak": ("x", "max")}) as recorder:
        recorder.record_step({"x": [7]}, ends=[True])
    result = cli("compare", tmp_path, "--stat", "peak", "--json")
    assert [(each["group"], each["final_score"]) for each in json.loads(result.out)] == [
        ("good", 7)
    ]
    assert "Skipped the run damaged" in result.err
    assert "plain, which has no stat 'peak'" in result.err
    assert "damaged" in cli("compare", tmp_path / "damaged", status=2).err


def test_a_selection_says_that_its_means_are_not_the_runs(sweep, tmp_path, cli):
    cli("copy", sweep / "a" / "1", "--sort", "score", "--limit", 3, "--out", tmp_path / "few")
    assert "37 episodes are left out: this copy is a selection" in cli("compare", tmp_path).err
    shown = cli("show", tmp_path / "few")
    assert (shown.out + shown.err).count("37 episodes are left out") == 1


def test_the_table_works_out_only_the_events_that_it_shows(tmp_path, cli, monkeypatch):
    for seed in range(2):
        with Recorder(tmp_path / str(seed), 1, track=["level"]) as recorder:
            add_episode(recorder, {"level": np.arange(100) + 100 * seed})
    made, real = [], compare_runs.Reaching
    monkeypatch.setattr(compare_runs, "Reaching", lambda **f: made.append(f) or real(**f))
    assert "These are 50 of 200" in cli("compare", tmp_path).out
    assert len(made) == 2 * 50


def test_odd_text_is_spelled_out_in_figures(tmp_path, cli):
    folder, odd = tmp_path / os.fsdecode(b"caf\xe9"), "\x1b[31m"
    with Recorder(folder, 1, track=["message"], metadata={odd: odd}) as recorder:
        add_episode(recorder, {"message": [f"{odd}You die"], "rewards": [1.0]})
    for words, expected in (
        (["plot", folder], r"\x1b[31mYou die"),
        (["compare", folder], r"caf\udce9"),
        (["compare", folder, "--group", odd], r"\x1b[31m (n = 1)"),
    ):
        assert "\x1b" not in cli(*words, "--out", tmp_path / "a.svg").err
        ElementTree.parse(tmp_path / "a.svg")
        assert expected in (tmp_path / "a.svg").read_text()
