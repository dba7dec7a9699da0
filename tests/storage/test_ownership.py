"""A writer never writes into what is not its own, on file systems whose locks may not work."""

import errno
import fcntl
import os
import shutil
import threading
from contextlib import suppress
from unittest import mock

import h5py
import pytest

from recorder import Recorder, open_run
from recorder._storage.journal import pace
from support import (
    add_episode,
    contents,
    count_numbered,
    keep_all,
    numbered,
    python,
    write_numbered,
)

FILE, JOURNAL = "episodes_0.hdf5", "episodes_0.hdf5.journal"


def add(recorder):
    add_episode(recorder, numbered(recorder.kept_episodes))


@pytest.fixture(params=["quick disk", "slow disk"])
def recorder(request, tmp_path, monkeypatch):
    """It has two episodes. On a slow disk they are still in the journal."""
    monkeypatch.setattr(pace.SyncPace, "is_due", lambda self: request.param == "quick disk")
    recorder = Recorder(tmp_path / "run", 1, keep=keep_all)
    add(recorder)
    add(recorder)
    yield recorder
    with suppress(OSError):
        recorder.close()


@pytest.fixture
def local_locks(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda fd, operation: None)


def test_a_forked_child_is_refused_and_harms_no_other_file(tmp_path):
    code = """
import os, sys
from support import *
recorder = Recorder("run", 1, keep=keep_all)
add_episode(recorder, numbered(0))
if not os.fork():
    files = [open(f"{n}.txt", "w") for n in range(3)]  # these take the writer's descriptors
    for file in files:
        print("precious", file=file, flush=True)
    with pytest.raises(RuntimeError, match="forked child"):
        add_episode(recorder, numbered(1))
    recorder.close()
    sys.exit()
assert os.wait()[1] == 0
add_episode(recorder, numbered(1))
"""
    python(code, cwd=tmp_path)
    assert set(contents(tmp_path).values()) == {b"precious\n"}
    assert count_numbered(open_run(tmp_path / "run")) == 2


@pytest.mark.parametrize("first_to_write", [0, 1])
def test_of_two_writers_past_the_lock_only_one_goes_on(
    local_locks, recorder, tmp_path, first_to_write
):
    writers = [recorder, Recorder(tmp_path / "run", 1, keep=keep_all, resume=True)]
    winner, loser = writers[first_to_write], writers[1 - first_to_write]
    for _ in range(2):
        add(winner)
        before = contents(tmp_path / "run")
        with pytest.raises(BlockingIOError, match="changed by another recorder"):
            add(loser)
        assert contents(tmp_path / "run") == before
    with pytest.raises(BlockingIOError):
        loser.close()
    add(winner)
    winner.close()
    assert count_numbered(open_run(tmp_path / "run")) == 5


@pytest.mark.parametrize("write_number", [0, 1])
def test_a_second_writer_in_the_middle_of_a_commit(local_locks, recorder, tmp_path, write_number):
    other, real = Recorder(tmp_path / "run", 1, keep=keep_all, resume=True), os.pwrite
    turns = iter(range(1000))

    def pwrite(*arguments):
        if next(turns) == write_number:
            add(other)
        return real(*arguments)

    with mock.patch("os.pwrite", pwrite), pytest.raises(BlockingIOError, match="another recorder"):
        add_episode(recorder, numbered(7))
    assert count_numbered(open_run(tmp_path / "run")) == 3
    with suppress(BlockingIOError):
        other.close()
    assert count_numbered(open_run(tmp_path / "run")) == 3


def test_a_deleted_journal_is_written_again(recorder, tmp_path, caplog):
    (tmp_path / "run" / JOURNAL).unlink()
    add(recorder)
    assert count_numbered(open_run(tmp_path / "run")) == 3
    assert "was deleted while recording" in caplog.text
    with pytest.raises(BlockingIOError, match="another recorder"):
        Recorder(tmp_path / "run", 1, resume=True)


def test_a_deleted_journal_lets_in_a_second_writer_that_costs_nothing(recorder, tmp_path):
    (tmp_path / "run" / JOURNAL).unlink()
    with (
        pytest.raises(BlockingIOError, match="another recorder"),
        Recorder(tmp_path / "run", 1, keep=keep_all, resume=True) as other,
    ):
        assert other.kept_episodes == 2
        add(recorder)
    with suppress(BlockingIOError):
        recorder.close()
    assert count_numbered(open_run(tmp_path / "run")) == 2


@pytest.mark.parametrize("locking", [True, False])
def test_h5py_in_mode_a_costs_no_episode(recorder, tmp_path, locking):
    try:
        notebook = h5py.File(tmp_path / "run" / FILE, "a", locking=locking)
    except BlockingIOError:  # commits wait, whose bytes it would cut off
        add(recorder)
    else:
        with notebook, pytest.raises(BlockingIOError, match="open for writing in another program"):
            notebook.attrs["note"] = "mine"
            add(recorder)
    add(recorder)
    recorder.close()
    assert count_numbered(open_run(tmp_path / "run")) == 4


def test_a_moved_folder_is_no_event(recorder, tmp_path):
    (tmp_path / "run").rename(tmp_path / "moved")
    add(recorder)
    recorder.close()
    assert count_numbered(open_run(tmp_path / "moved")) == 3
    assert (os.listdir(tmp_path), os.listdir(tmp_path / "moved")) == (["moved"], [FILE])


def test_a_deleted_folder_is_an_error_and_its_successor_is_left_alone(recorder, tmp_path):
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(FileNotFoundError, match="was deleted"):
        add(recorder)
    with Recorder(tmp_path / "run", 1):
        before = contents(tmp_path / "run")
        with pytest.raises(FileNotFoundError, match="was deleted"):
            recorder.close()
        assert contents(tmp_path / "run") == before


@pytest.mark.parametrize("number", [524, errno.EIO, errno.EINVAL, errno.EPERM])
def test_flock_may_fail_in_any_way(tmp_path, number):
    with mock.patch("fcntl.flock", side_effect=OSError(number, "no")):
        for resume in (False, True):
            with Recorder(tmp_path, 1, keep=keep_all, resume=resume) as recorder:
                add(recorder)
        assert count_numbered(open_run(tmp_path)) == 2


def test_a_writer_opens_each_file_once_as_smb_demands(recorder, tmp_path, monkeypatch):
    recorder.close()
    opened, real = [], os.open
    monkeypatch.setattr(
        os, "open", lambda path, *rest, **at: opened.append(str(path)) or real(path, *rest, **at)
    )
    with Recorder(tmp_path / "run", 1, keep=keep_all, resume=True) as resumed:
        add(resumed)
    assert sorted(os.path.basename(path) for path in opened) == [".", FILE, JOURNAL, "run"]


def test_a_live_reader_needs_no_locks(tmp_path, local_locks):
    code = """
import fcntl, sys, support
fcntl.flock = lambda fd, operation: None
support.write_numbered(sys.argv[1], 200, resume=True)
"""
    write_numbered(tmp_path, 1)
    writer = threading.Thread(target=python, args=(code, tmp_path))
    writer.start()
    while writer.is_alive():
        run = open_run(tmp_path)
        assert (run[-1]["observations"] == numbered(len(run) - 1)["observations"]).all()
    assert count_numbered(open_run(tmp_path)) == 201
