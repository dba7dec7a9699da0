import os
import pickle
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest

import old_files
from recorder import open_run
from support import contents


@pytest.fixture
def source(tmp_path):
    (tmp_path / "vieux é").mkdir()
    return tmp_path / "vieux é"


@pytest.fixture
def refused(source, tmp_path, cli):
    def call():
        (line,) = cli("import", source, "--out", tmp_path / "run", status=2).err.splitlines()
        assert not {"run"}.intersection(os.listdir(tmp_path))
        assert not list(tmp_path.glob(".*"))
        return line

    return call


@pytest.mark.parametrize("write", old_files.WRITERS)
def test_each_format_becomes_an_ordinary_run(source, tmp_path, cli, write):
    write(source)
    for name, text in {"notes.json": '{"a": 1}', "broken.json": "{", "log.txt": "x"}.items():
        (source / name).write_text(text)
    out = tmp_path / "run"
    assert "Imported 2 episodes" in cli("import", f"{source}/", "--out", out).out
    for episode in open_run(out):
        assert (len(episode), episode.summary.score) == (3, 7)
        actions = [episode[name].tolist() for name in ("acs", "actions") if name in episode]
        assert actions == ([] if write is old_files.monitor else [[3, 1, 2]])
    for command in (["ls"], ["show"], ["show", episode.summary.id], ["verify"], ["recover"]):
        cli(command[0], out, *command[1:])
    before = contents(out)
    assert "exists already" in cli("import", source, "--out", out, status=2).err
    assert contents(out) == before


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_pickle_cut_anywhere_gives_the_records_before_the_cut(source, tmp_path, cli, protocol):
    old_files.rnd(source, protocol)
    data = (source / "videos_3.pk").read_bytes()
    half = len(data) // 2
    for size in [half + 1, *range(half + 2, len(data), 301), len(data) - 1]:
        (source / "videos_3.pk").write_bytes(data[:size])
        assert f"offset {half}" in cli("import", source, "--out", tmp_path / str(size)).err
        (episode,) = open_run(tmp_path / str(size))
        assert (episode.summary.id, episode.summary.env, episode.summary.rooms) == (
            "3:0",
            2,
            {1, 4},
        )
        assert episode.info["rng"].uniform() == np.random.RandomState(5).uniform()


def test_a_pickle_is_never_run(source, tmp_path, refused):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    old_files.rnd(source)
    with (source / "videos_3.pk").open("ab") as file:
        pickle.dump({"info": Call()}, file)
    assert "'posix.mkdir'" in refused()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"npyfile": "../secret.bin"}, "outside its folder"),
        ({"npyoff": 40}, "past the end"),
        ({"shape": [10**12]}, "past the end"),
        ({"dtype": "object"}, "dtype object"),
    ],
)
def test_a_trace_may_point_only_at_its_own_data(source, tmp_path, refused, changes, message):
    (tmp_path / "secret.bin").write_bytes(bytes(100))
    old_files.gym_recording(source, **changes)
    assert message in refused()


def test_a_monitor_or_an_hdf5_file_may_not_point_outside(source, tmp_path, refused):
    old_files.monitor(source, stats="../stats0.json")
    assert "outside its folder" in refused()
    old_files.monitor(source)
    old_files.rnd_hdf5(source)
    assert "choose one with --format" in refused()
    next(source.glob("openaigym*")).unlink()
    with h5py.File(source / "videos_3.hdf5", "r+") as file:
        file["episode1/obs"] = h5py.ExternalLink(str(tmp_path / "other.hdf5"), "x")
    assert "outside the file" in refused()


def test_a_folder_of_something_else_is_refused(refused):
    assert "has no older recording" in refused()


@pytest.mark.parametrize("write", old_files.WRITERS)
def test_cut_and_altered_files_get_an_answer_or_a_clear_error(source, tmp_path, cli, write):
    write(source)
    files, random, out = contents(source), np.random.default_rng(0), tmp_path / "run"
    statuses = set()
    tracemalloc.start()
    try:
        for trial in range(40):
            name = random.choice(sorted(files))
            data = bytearray(files[name])
            if trial % 4:
                for at in random.integers(min(len(data), 2000), size=trial % 4):
                    data[at] = random.choice([random.integers(256), *b"\xff09-"])
            else:
                del data[random.integers(len(data)) :]
            (source / name).write_bytes(data)
            result = cli("import", source, "--out", out, status=None)
            statuses.add(result.status)
            if result.status:
                assert str(source) in result.err.splitlines()[-1]
                assert os.listdir(tmp_path) == [source.name]
            else:
                cli("verify", out)
                shutil.rmtree(out)
            (source / name).write_bytes(files[name])
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert {2} <= statuses <= {0, 2}
