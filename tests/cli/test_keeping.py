"""Stats and first visits in the commands, and in plain h5py."""

import csv
import json
import math

import h5py
import numpy as np
import pytest

from recorder import FormatError, Recorder, open_run
from support import add_episode, chunk_place


@pytest.fixture
def run(tmp_path):
    options = {"stats": {"=peak": ("v", "max")}, "track": ["cell"]}
    with Recorder(tmp_path / "run", 1, keep=lambda s: s.score < 9, **options) as recorder:
        for reward, v, cell in [(1, 5, 0), (2, math.nan, 0), (9, 1, 1), (3, 7, 2)]:
            add_episode(recorder, {"rewards": [reward], "v": [float(v)], "cell": [[cell, 4]]})
    return tmp_path / "run"


def test_ls_lists_and_sorts_stats_in_each_form(run, cli):
    lines = cli("ls", run, "--sort", "=peak", "--reverse").out.splitlines()
    assert [line.split()[-1] for line in lines] == ["=peak", "7", "5", "nan"]
    listed = json.loads(cli("ls", run, "--json", "--all").out)
    assert [list(row.items())[-2:] for row in listed[:2]] == [
        [("job_step", 1), ("=peak", 5)],
        [("job_step", 2), ("=peak", None)],
    ]
    rows = list(csv.reader(cli("ls", run, "--csv").out.splitlines()))
    assert [row[-1] for row in rows] == ["'=peak", "5.0", "nan", "7.0"]
    assert "job_step, =peak" in cli("ls", run, "--sort", "peek", status=None).err


def test_show_lists_first_visits_and_the_fate_of_the_best(run, cli):
    lines = [" ".join(line.split()) for line in cli("show", run).out.splitlines()]
    assert "best episode dropped; keep=Best() would have kept it" in lines
    assert lines[-3:] == [
        "(0, 4) 0:0 0 0 0 0 1 2",
        "(1, 4) dropped 0 0 2 0 9 1",
        "(2, 4) 0:2 0 0 3 0 3 1",
    ]
    assert "first to cell (2, 4)" in " ".join(cli("show", run, "0:2").out.split())


def test_plain_h5py_reads_stats_and_tracks(run):
    with h5py.File(run / "episodes_0.hdf5") as file:
        np.testing.assert_equal(file["stats/=peak"][()], [5, np.nan, 1, 7])
        assert file["tracks/0"].attrs["column"] == b"cell"
        assert file["tracks/0/values"][()].tobytes() == b"[0,4]\n[1,4]\n[2,4]\n"
        assert file["tracks/0/firsts"][()].tolist() == [[0, 0], [2, 2], [3, 3]]
        assert file["tracks/0/episodes"][()].tolist() == [2, 1, 1]


def test_a_copy_has_the_same_stats_and_counts(run, cli, tmp_path):
    cli("copy", run, "--out", tmp_path / "copy")
    old, new = open_run(run), open_run(tmp_path / "copy")
    np.testing.assert_equal(new.table(), old.table())
    np.testing.assert_equal(new.visits("cell"), old.visits("cell"))


@pytest.mark.parametrize(
    "path", ["stats/=peak", "tracks/0/values", "tracks/0/firsts", "tracks/0/episodes"]
)
def test_damage_is_noticed_and_the_groups_are_salvaged(run, cli, tmp_path, path):
    with h5py.File(run / "episodes_0.hdf5") as file:
        offset = chunk_place(file[path])
    data = bytearray((run / "episodes_0.hdf5").read_bytes())
    data[offset + 1] ^= 1
    (run / "episodes_0.hdf5").write_bytes(data)
    with pytest.raises(FormatError, match="checksum"):
        open_run(run)
    cli("copy", run, "--salvage", "--out", tmp_path / "saved")
    last = open_run(tmp_path / "saved").first("cell", (2, 4))
    assert (last.id, last.stats, last.firsts) == ("0:2", {"=peak": 7}, {"cell": {(2, 4): 3}})


def test_a_count_is_discovered_when_it_is_first_above_zero(tmp_path, cli):
    counts = {f"locked{n}": [[0] * 4] * 2 for n in range(7)} | {"wood": [[0, 0, 2, 3]] * 2}
    with Recorder(tmp_path / "run", 2, track=["feats"]) as recorder:
        buffers = {"feats": counts, "rewards": [[0] * 4] * 2}
        recorder.record(buffers, layout="env_major", ends=[[0, 0, 0, 1]] * 2)
    (group,) = json.loads(cli("compare", tmp_path / "run", "--json").out)
    assert [(e["column"], e["first_step"]) for e in group["events"]] == [("feats/wood", 4)]
    last = cli("show", tmp_path / "run").out.splitlines()[-1].split()
    assert (last[0], last[-1]) == ("wood:", "4")
    assert not cli("plot", tmp_path / "run", "--out", tmp_path / "run.svg").err
    assert "wood" in (tmp_path / "run.svg").read_text()


def test_a_mask_of_integers_counts_in_a_copy_as_in_its_source(tmp_path, cli):
    with Recorder(tmp_path / "run", 1, track=["cell"]) as recorder:
        add_episode(recorder, {"cell": [7, 8, 9, 5], "_cell": np.uint8([0, 0, 1, 1])})
    cli("copy", tmp_path / "run", "--out", tmp_path / "copy", "--limit", 1)
    assert open_run(tmp_path / "copy").visits("cell")["value"].tolist() == [9, 5]
