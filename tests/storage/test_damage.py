"""Damage is noticed, and `recorder copy --salvage` rescues what it has spared."""

import errno
import os
import shutil
import threading
from dataclasses import replace
from unittest import mock

import h5py
import numpy as np
import pytest

from recorder import FormatError, Recorder, open_run
from recorder._storage.journal import file as journal
from recorder._storage.journal import pace
from support import (
    ROOT,
    add_episode,
    contents,
    count_numbered,
    episode_digests,
    keep_all,
    numbered,
    one_episode,
    python,
    write_numbered,
)

FILE, JOURNAL = "episodes_0.hdf5", "episodes_0.hdf5.journal"
GOLDEN = ROOT / "tests" / "golden" / "format-1"


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 4
    path.write_bytes(data)


def test_a_changed_summary_is_noticed_at_open(tmp_path):
    with Recorder(tmp_path, 100) as recorder:
        recorder.record_step({"rewards": np.full(100, 3.0)}, ends=np.ones(100))
    flip(tmp_path / FILE, (tmp_path / FILE).read_bytes().index(np.full(100, 3.0).tobytes()))
    with pytest.raises(FormatError, match="summaries/score does not match"):
        open_run(tmp_path)


def test_a_changed_info_or_metadata_is_noticed_however_long(tmp_path):
    with Recorder(tmp_path, 1, metadata={"text": "m" * 5000}) as recorder:
        add_episode(recorder, {"x": [0]}, info={"text": "i" * 100_000})
    flip(tmp_path / FILE, (tmp_path / FILE).read_bytes().index(b"i" * 100))
    with pytest.raises(FormatError, match="info does not match"):
        _ = open_run(tmp_path)[0].info
    flip(tmp_path / FILE, (tmp_path / FILE).read_bytes().index(b"m" * 100))
    with pytest.raises(FormatError, match="metadata does not match"):
        open_run(tmp_path)


@pytest.mark.parametrize("kind", ["gzip", "zstd", "format 1's zstd"])
def test_a_partial_read_never_returns_a_flipped_bit(tmp_path, kind):
    path, name = tmp_path / FILE, "x"
    if kind == "format 1's zstd":
        shutil.copy(GOLDEN / "library" / "episodes_1.hdf5", path)
        name = "observations/image"
    else:
        with Recorder(tmp_path, 1, compression=kind) as recorder:
            add_episode(recorder, {"x": np.random.default_rng(0).random((100, 8))})
    right, noticed = open_run(path)[0].read(name, 1, 30), 0
    with h5py.File(path) as file:
        _, chunk = file["episode0"][name].id.read_direct_chunk((0,) * right.ndim)
    start = path.read_bytes().index(chunk)
    for offset in [*range(12), *np.linspace(12, len(chunk) - 1, 30, dtype=int)]:
        flip(path, start + offset)
        try:
            assert np.array_equal(open_run(path)[0].read(name, 1, 30), right)
        except FormatError:
            noticed += 1
        flip(path, start + offset)
    assert noticed > 30


@pytest.fixture
def long_journal(tmp_path, monkeypatch):
    """Ten episodes, all of them still in the journal."""
    monkeypatch.setattr(journal, "_CLOSE_WAIT_SECONDS", 0)
    write_numbered(tmp_path / "run", 0)
    with h5py.File(tmp_path / "run" / FILE):
        write_numbered(tmp_path / "run", 10, resume=True)
    return tmp_path / "run"


@pytest.mark.parametrize("place", [0, 0.0005, 0.5, 0.99])
def test_damage_in_a_journal_is_noticed_and_the_journal_stays(long_journal, tmp_path, cli, place):
    flip(long_journal / JOURNAL, int(place * (long_journal / JOURNAL).stat().st_size))
    before = contents(long_journal)
    for attempt in (open_run, lambda folder: Recorder(folder, 1, resume=True)):
        with pytest.raises(FormatError, match=r"journal is damaged.*--salvage"):
            attempt(long_journal)
    assert "journal is damaged" in cli("verify", long_journal, status=1).out
    assert "journal is damaged" in cli("recover", long_journal, status=2).err
    assert contents(long_journal) == before
    assert (
        "journal is not whole"
        in cli("copy", long_journal, "--salvage", "--out", tmp_path / "new").out
    )
    assert len(checked_numbers(tmp_path / "new")) >= 8


def test_damage_in_a_journal_of_version_1_is_noticed(tmp_path, cli):
    run = shutil.copytree(GOLDEN / "library", tmp_path / "run")
    flip(run / "episodes_2.hdf5.journal", 1000)
    assert "its journal" in cli("verify", run, status=1).out


def test_a_gap_in_unsynced_commits_is_a_warning_and_recover_keeps_the_journal(
    tmp_path, cli, monkeypatch, caplog
):
    monkeypatch.setattr(pace.SyncPace, "is_due", lambda self: False)
    with Recorder(tmp_path / "live", 1, keep=keep_all) as recorder:
        for number in range(9):
            add_episode(recorder, numbered(number))
        run = shutil.copytree(tmp_path / "live", tmp_path / "run")
    flip(run / JOURNAL, (run / JOURNAL).stat().st_size // 2)
    damaged = (run / JOURNAL).read_bytes()
    assert 0 < count_numbered(open_run(run)) < 9
    assert "commits that are not whole" in caplog.text
    cli("verify", run, status=1)
    assert "It is kept as" in cli("recover", run).err
    assert [path.read_bytes() for path in run.glob("*.unapplied-*")] == [damaged]
    cli("verify", run)


def checked_numbers(folder):
    """Which of the `numbered` episodes a run has, after checking each."""
    numbers = []
    for episode in open_run(folder):
        numbers.append(int(episode["actions"][0]))
        for name, expected in numbered(numbers[-1]).items():
            np.testing.assert_array_equal(episode[name], expected, strict=True)
    return numbers


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The bytes of a file with 20 episodes, and its size after each."""
    folder, sizes = tmp_path_factory.mktemp("whole"), []
    with Recorder(folder, 1, keep=keep_all, metadata={"lr": 0.1}) as recorder:
        for number in range(20):
            add_episode(recorder, numbered(number), rooms=[number], seed=number)
            sizes.append((folder / FILE).stat().st_size)
    return (folder / FILE).read_bytes(), sizes, open_run(folder).summaries


def salvaged(cli, folder, data):
    (folder / FILE).write_bytes(data)
    shutil.rmtree(folder / "new", ignore_errors=True)
    said = cli("copy", folder / FILE, "--salvage", "--out", folder / "new").out
    assert (folder / FILE).read_bytes() == data
    return checked_numbers(folder / "new"), said


@pytest.mark.parametrize("whole_episodes", [1, 9, 19])
def test_salvage_of_a_file_that_was_cut_short(whole, tmp_path, cli, whole_episodes):
    data, sizes, summaries = whole
    numbers, said = salvaged(cli, tmp_path, data[: sizes[whole_episodes - 1] + 600])
    assert numbers == list(range(whole_episodes))
    assert "Not whole" in said or "summaries are lost" in said
    for episode, summary in zip(open_run(tmp_path / "new"), summaries, strict=False):
        assert (episode.summary, episode.summary.room_steps) == (summary, summary.room_steps)
    assert "Add --salvage" in cli("copy", tmp_path / FILE, "--out", tmp_path / "x", status=2).err
    assert not (tmp_path / "x").exists()


@pytest.mark.slow
def test_a_zeroed_block_costs_only_the_episodes_in_it(whole, tmp_path, cli):
    data, sizes, _ = whole
    starts = range(0, len(data), 4096)
    for start in starts:
        numbers, said = salvaged(cli, tmp_path, data[:start] + bytes(4096) + data[start + 4096 :])
        lost = set(range(20)) - set(numbers)
        # A commit begins in the last page of the one before, or in small gaps further back.
        spared = {
            n for n in range(20) if sizes[n] <= start or (n > 1 and sizes[n - 2] > start + 4096)
        }
        assert not lost & spared
        assert len(lost) <= 3
        assert not lost or "Not whole" in said or "summaries are lost" in said
    print(f"{len(starts)} blocks")


def test_salvage_reads_around_a_bad_block(whole, tmp_path, cli):
    data, sizes, _ = whole
    bad, real = (sizes[9] + sizes[10]) // 2, os.preadv
    (tmp_path / FILE).write_bytes(data)

    def preadv(fd, views, offset):
        is_source = os.path.samestat(os.fstat(fd), (tmp_path / FILE).stat())
        if is_source and offset <= bad < offset + len(views[0]):
            raise OSError(errno.EIO, "Input/output error")
        return real(fd, views, offset)

    with mock.patch("os.preadv", preadv):
        said = cli("copy", tmp_path, "--salvage", "--out", tmp_path / "new").out
    assert "Not whole: 0:10." in said
    assert checked_numbers(tmp_path / "new") == [*range(10), *range(11, 20)]
    new = open_run(tmp_path / "new")
    assert (new.metadata, len(new.summaries), new.summaries[10].id) == ({"lr": 0.1}, 20, None)


@pytest.mark.parametrize("name", ["trainer", "wrapper", "library"])
def test_salvage_of_format_1_without_its_first_block(tmp_path, cli, name):
    run = shutil.copytree(GOLDEN / name, tmp_path / "run")
    with (run / FILE).open("r+b") as file:
        file.write(bytes(1024))
    assert "header is lost" in cli("copy", run, "--salvage", "--out", tmp_path / "new").out

    def facts(folder):
        return [
            (
                replace(e.summary, score=str(e.summary.score)),
                e.summary.room_steps,
                repr(e),
                e["rewards"].tolist(),
            )
            for e in open_run(folder)
        ]

    assert facts(tmp_path / "new") == facts(GOLDEN / name)


def test_salvage_refuses_a_file_that_was_never_a_run(tmp_path, cli):
    (tmp_path / FILE).write_text("hello")
    assert (
        "nothing of a run"
        in cli("copy", tmp_path, "--salvage", "--out", tmp_path / "new", status=2).err
    )


@pytest.mark.parametrize("flags", [[], ["--salvage"]])
def test_a_copy_has_everything_and_replays(multiroom, tmp_path, cli, flags):
    cli("copy", multiroom, *flags, "--out", tmp_path / "new")
    old, new = open_run(multiroom), open_run(tmp_path / "new")
    assert (new.summaries, new.metadata) == (old.summaries, old.metadata)
    assert episode_digests(tmp_path / "new") == episode_digests(multiroom)
    assert contents(tmp_path / "new").keys() == contents(multiroom).keys()
    cli("replay", tmp_path / "new", "1:0")


def test_a_copy_of_a_live_run_is_sound(tmp_path, cli):
    write_numbered(tmp_path / "run", 1)
    code = "import sys, support; support.write_numbered(sys.argv[1], 300, resume=True)"
    writer = threading.Thread(target=python, args=(code, tmp_path / "run"))
    writer.start()
    counts = []
    while writer.is_alive():
        out = tmp_path / str(len(counts))
        cli("copy", tmp_path / "run", "--out", out)
        assert list(contents(out)) == [FILE]
        counts.append(count_numbered(open_run(out)))
    assert any(1 < count < 301 for count in counts)


def test_running_out_of_memory_is_not_damage(tmp_path):
    episode = one_episode(tmp_path, {"x": [1, 2]})
    with mock.patch("numpy.frombuffer", side_effect=MemoryError), pytest.raises(MemoryError):
        episode["x"]
