import json
import shutil
import zlib

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorder import FormatError, Recorder, open_run
from support import (
    add_episode,
    contents,
    count_numbered,
    keep_all,
    one_episode,
    python,
    write_numbered,
)


def test_plain_h5py_reads_everything_without_our_code(tmp_path):
    frames = np.arange(100 * 84 * 84 * 4, dtype=np.uint32).astype(np.uint8).reshape(100, 4, 84, 84)
    columns = {"observations": frames, "word": ["né"] * 100, "room": [2] * 100}
    one_episode(tmp_path, columns, final_observation=frames[0], info={"lives": 3}, seed=5)
    code = """
import sys, json, zlib, h5py
with h5py.File(sys.argv[1]) as file:
    def read(name, item):
        dict(item.attrs), isinstance(item, h5py.Dataset) and item[()]
    file.visititems(read)
    group = file["episode0"]
    frames = group["observations"]
    checksums = json.loads(group.attrs["adler32"])
    print(json.dumps([zlib.adler32(frames[()]), checksums["observations"],
        frames.maxshape, frames.compression, group["word"].asstr()[0],
        json.loads(group.attrs["info"]), int(group.attrs["seed"]),
        file["summaries/length"][()].tolist(), "hdf5plugin" in sys.modules]))
"""
    found = json.loads(python(code, tmp_path / "episodes_0.hdf5").stdout)
    checksum = zlib.adler32(frames)
    assert found == [checksum] * 2 + [
        [None, 4, 84, 84],
        "gzip",
        "né",
        {"lives": 3},
        5,
        [100],
        False,
    ]


def test_zstd_reads_with_the_standard_plugin(tmp_path):
    write_numbered(tmp_path, 1, compression="zstd")
    code = "import sys, h5py, hdf5plugin, support\n"
    code += "print(support.count_numbered([h5py.File(sys.argv[1])['episode0']]))"
    assert python(code, tmp_path / "episodes_0.hdf5").stdout == "1\n"


@pytest.fixture
def two_ranks(tmp_path):
    for rank, rooms in [(10, [[0, 0, 3], [0, 5]]), (2, [[0, 0], [0, 3], [1]])]:
        with Recorder(
            tmp_path, 1, rank=rank, keep=lambda s: 5 not in s.rooms and "why"
        ) as recorder:
            for visited in rooms:
                add_episode(recorder, {"room": visited}, seed=2**60 + 1 if rank == 2 else None)
    return open_run(tmp_path)


def test_a_run_is_a_sequence_by_rank_and_number(two_ranks):
    assert [episode.summary.id for episode in two_ranks] == ["2:0", "2:1", "2:2", "10:0"]
    assert two_ranks["2:1"].summary == two_ranks[1].summary == two_ranks[-3:][0].summary
    for key, error in [("2:3", KeyError), ("7:0", KeyError), ("x", KeyError), (4, IndexError)]:
        with pytest.raises(error, match=str(key)):
            two_ranks[key]
    with pytest.raises(KeyError, match="only room"):
        two_ranks[0]["rooms"]


def test_first_in_room_goes_by_the_step_of_entry(two_ranks):
    first = two_ranks.first_in_room(3)
    assert (first.id, first.rank, first.room_steps[3]) == ("10:0", 10, 2)
    assert two_ranks.first_in_room(5).id is None
    assert two_ranks.first_in_room(9) is None


def test_the_table_equals_the_summaries(two_ranks):
    rows = pd.DataFrame(two_ranks.table()).astype(object)
    rows = rows.where(rows.notna(), None).to_dict("records")
    facts = [{name: getattr(s, name) for name in rows[0]} for s in two_ranks.summaries]
    assert rows == [{k: None if v != v else v for k, v in each.items()} for each in facts]
    assert rows[0]["seed"] == 2**60 + 1


def test_a_partial_read_decodes_only_its_chunks(tmp_path):
    frames = np.random.default_rng(0).integers(0, 9, (100, 4, 84, 84), np.uint8)
    episode = one_episode(tmp_path, {"obs": frames})
    with h5py.File(tmp_path / "episodes_0.hdf5", "r+") as file:
        for start in (0, 64, 96):
            file["episode0/obs"].id.write_direct_chunk((start, 0, 0, 0), b"junk")
    assert np.array_equal(episode.read("obs", 32, -36), frames[32:64])
    assert episode.read("obs", 5, 2).shape == (0, 4, 84, 84)
    with pytest.raises(FormatError, match="episode 0:0 is damaged"):
        episode["obs"]


def test_listing_reads_no_column(tmp_path, cli, monkeypatch):
    write_numbered(tmp_path, 3)
    monkeypatch.delattr("recorder._storage.stored_episode.fetch_rows")
    assert len(cli("ls", tmp_path).out.splitlines()) == 4
    assert "observations" in cli("show", tmp_path, "0:1").out


def test_an_info_may_hold_anything(tmp_path, caplog):
    cycle = []
    cycle += [cycle, cycle]
    plain = {
        "n": 2**100,
        "text": "né",
        "set": {1, 2},
        "pair": (1, b"\0"),
        "deep": {3: {"$set": None}},
    }
    info = {
        **plain,
        "array": np.float16([[1, np.nan]]),
        "state": np.random.RandomState(1),
        "generator": np.random.default_rng(2),
        "code": print,
        "cycle": cycle,
        "huge": np.zeros(2**25, np.uint8),
    }
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        for _ in range(2):
            add_episode(recorder, {"x": [0]}, info=info)
    found = open_run(tmp_path)[1].info
    np.testing.assert_array_equal(found.pop("array"), info["array"], strict=True)
    assert found.pop("state").uniform() == info["state"].uniform()
    assert found.pop("generator").random() == info["generator"].random()
    assert found == plain
    assert [record.args[0] for record in caplog.records] == [
        "info['code']",
        "info['cycle']",
        "info['huge']",
    ]


def test_the_folder_may_be_nested_and_have_accents(tmp_path):
    folder = tmp_path / "mes essais" / "été 1"
    write_numbered(f"{folder}/", 2, metadata={"lr": 0.1})
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [folder / "episodes_0.hdf5"]
    assert open_run(f"{folder}/").metadata == {"lr": 0.1}


def test_an_existing_file_is_refused_untouched(tmp_path):
    write_numbered(tmp_path, 1)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="resume=True"):
        Recorder(tmp_path, 1)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("keep_unfinished", [False, True])
def test_running_episodes_at_close(tmp_path, caplog, keep_unfinished):
    with Recorder(tmp_path, 3, keep=[], keep_unfinished=keep_unfinished) as recorder:
        recorder.record_step({"x": [1, 2, 3]}, mask=[True, True, False])
    found = [(s.env, s.terminated, s.truncated) for s in open_run(tmp_path).summaries]
    assert found == [(0, False, False), (1, False, False)]
    assert len(open_run(tmp_path)) == 2 * keep_unfinished
    assert "No episode ever ended" in caplog.text


def newer(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "no such"),
        (lambda path: path.write_text("hello"), "not a recorder file"),
        (lambda path: path.write_bytes(b""), "not a recorder file"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
        (lambda path: h5py.File(path, "w").close(), "not a recorder file"),
        (newer, "version 99 is newer"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_name(tmp_path, cli, spoil, message):
    write_numbered(tmp_path, 2)
    path = tmp_path / "episodes_0.hdf5"
    spoil(path)
    with pytest.raises((FormatError, FileNotFoundError), match=message):
        open_run(path)
    (line,) = cli("ls", path, status=2).err.splitlines()
    assert str(path) in line


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_numbered(folder, 3)
    return folder / "episodes_0.hdf5"


@given(seed=st.integers(0, 2**32))
def test_altered_bytes_never_give_wrong_columns(small_file, seed):
    random, data = np.random.default_rng(seed), bytearray(small_file.read_bytes())
    for at in random.integers(len(data), size=8):
        data[at] ^= 1 << random.integers(8)
    altered = small_file.with_name("altered.hdf5")
    altered.write_bytes(data)
    try:
        assert count_numbered(open_run(altered)) == 3
    except FormatError as error:
        assert str(altered) in str(error)


def test_files_of_different_runs_are_not_mixed(tmp_path, caplog):
    write_numbered(tmp_path / "a", 1, rank=0, metadata={"run_id": "a"})
    write_numbered(tmp_path / "a", 1, rank=1, metadata={"run_id": "b"})
    with pytest.raises(ValueError, match="different runs"):
        open_run(tmp_path / "a")
    write_numbered(tmp_path / "b", 1, rank=0, metadata={"lr": 1})
    write_numbered(tmp_path / "b", 1, rank=1, metadata={"lr": 2})
    assert len(open_run(tmp_path / "b")) == 2
    assert "may be of different runs" in caplog.text
    shutil.copy(tmp_path / "b/episodes_0.hdf5", tmp_path / "b/episodes_2.hdf5")
    with pytest.raises(ValueError, match="both are rank 0"):
        open_run(tmp_path / "b")


@pytest.mark.parametrize(("owner", "name"), [("summaries", "adler32"), ("/", "clock")])
def test_a_number_in_the_place_of_another_attribute_is_damage(tmp_path, owner, name):
    one_episode(tmp_path, {"rewards": [1.0]})
    with h5py.File(tmp_path / "episodes_0.hdf5", "r+") as file:
        file[owner].attrs[name] = 7
    with pytest.raises(FormatError, match="damaged"):
        open_run(tmp_path)


@pytest.mark.parametrize("filters", [{}, {"shuffle": True}, {"fletcher32": True}])
def test_summaries_that_claim_more_rows_than_the_file_holds_are_not_read(tmp_path, filters):
    one_episode(tmp_path, {"rewards": [1.0]})
    with h5py.File(tmp_path / "episodes_0.hdf5", "r+") as file:
        del file["summaries/score"]
        file.create_dataset("summaries/score", (1000,), "<f8", chunks=(10,), **filters)[0] = 1
    with pytest.raises(FormatError, match="score is not stored in full"):
        open_run(tmp_path)
