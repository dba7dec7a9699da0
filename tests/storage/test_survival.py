"""Real kills, full disks, signals, readers and second writers."""

import errno
import os
import shutil
import signal
import threading
from unittest import mock

import h5py
import pytest

from recorder import Recorder, open_run
from recorder._recording import commits
from recorder._storage.journal import file as journal
from support import (
    ROOT,
    add_episode,
    contents,
    count_numbered,
    keep_all,
    numbered,
    python,
    write_numbered,
)

FILE = "episodes_0.hdf5"
PRELUDE = """
import os, sys, signal, resource
from support import *
recorder = Recorder(sys.argv[1], 1, keep=keep_all)
for number in range(5):
    add_episode(recorder, numbered(number))
"""


def plain_count(folder):
    with h5py.File(folder / FILE) as file:
        return count_numbered(file[f"episode{n}"] for n in range(len(file["summaries/number"])))


@pytest.mark.parametrize("writes", [1, 5])
def test_a_kill_while_the_sixth_is_written(tmp_path, cli, writes):
    code = f"""
left, real = iter(range({writes})), os.pwrite
os.pwrite = lambda *a: real(*a) if next(left, None) is not None else os.kill(os.getpid(), 9)
add_episode(recorder, numbered(5))
"""
    python(PRELUDE + code, tmp_path / "run", status=-signal.SIGKILL)
    before = contents(tmp_path / "run")
    found = count_numbered(open_run(tmp_path / "run"))
    assert found == (5 if writes == 1 else 6)
    assert contents(tmp_path / "run") == before
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    assert "recovered" in cli("recover", tmp_path / "copy").out
    assert plain_count(tmp_path / "copy") == found
    write_numbered(tmp_path / "run", 2, resume=True)
    assert plain_count(tmp_path / "run") == found + 2
    assert list(contents(tmp_path / "run")) == list(contents(tmp_path / "copy")) == [FILE]


def test_an_exception_in_the_loop_without_close(tmp_path):
    code = "recorder.record_step({k: v[:1] for k, v in numbered(5).items()}); 1 / 0"
    python(PRELUDE + code, tmp_path, status=1)
    *whole, running = open_run(tmp_path)
    assert (count_numbered(whole), len(running), running.summary.cut_short) == (5, 1, True)
    assert list(contents(tmp_path)) == [FILE]


def test_a_full_disk_raises_and_the_same_recorder_carries_on(tmp_path):
    code = """
size = os.path.getsize(sys.argv[1] + "/episodes_0.hdf5")
resource.setrlimit(resource.RLIMIT_FSIZE, (size + 700, -1))
try:
    add_episode(recorder, numbered(5))
except OSError as error:
    print(error.errno, error.filename, count_numbered(open_run(sys.argv[1])))
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
add_episode(recorder, numbered(6))
"""
    assert python(PRELUDE + code, tmp_path).stdout == f"{errno.EFBIG} {tmp_path / FILE} 5\n"
    assert plain_count(tmp_path) == 7


@pytest.mark.parametrize(
    ("fault", "count"),
    [("kills", 20), ("workers", 15), ("limits", 10), ("interrupts", 10), ("rewrites", 3)],
)
def test_the_crash_benchmark_loses_nothing(tmp_path, fault, count):
    counts = dict.fromkeys(["kills", "workers", "limits", "interrupts", "rewrites"], 0)
    flags = [f"--{name}={number}" for name, number in (counts | {fault: count}).items()]
    result = python(
        "from benchmarks.crashes import main; main()", *flags, "--dir", tmp_path, cwd=ROOT
    )
    assert result.stdout.startswith(f"{count} {fault}: 0 lost")


def test_ctrl_c_waits_for_the_commit(tmp_path):
    real = os.pwrite

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    with Recorder(tmp_path, 1) as recorder:
        with mock.patch("os.pwrite", interrupted), pytest.raises(KeyboardInterrupt):
            add_episode(recorder, numbered(0))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert count_numbered(open_run(tmp_path)) == 1


def test_a_notebook_may_hold_the_file_through_a_run_and_a_restart(
    tmp_path, cli, caplog, monkeypatch
):
    monkeypatch.setattr(journal, "_COMPACT_SLACK", 0)
    monkeypatch.setattr(journal, "_CLOSE_WAIT_SECONDS", 0)
    write_numbered(tmp_path, 2)
    with h5py.File(tmp_path / FILE) as notebook:
        write_numbered(tmp_path, 40, resume=True)
        write_numbered(tmp_path, 40, resume=True)
        assert count_numbered(notebook[name] for name in notebook if "episode" in name) == 2
        assert count_numbered(open_run(tmp_path)) == 82
        assert (tmp_path / f"{FILE}.journal").stat().st_size < 150_000  # 80 records take 1 MB
        assert "open in a reader" in cli("recover", tmp_path, status=2).err
    assert "recorder recover" in caplog.text
    cli("recover", tmp_path)
    assert plain_count(tmp_path) == 82


def test_a_live_reader_never_sees_half_an_episode(tmp_path):
    write_numbered(tmp_path, 1)
    code = "import sys, support; support.write_numbered(sys.argv[1], 400, resume=True)"
    writer = threading.Thread(target=python, args=(code, tmp_path))
    writer.start()
    counts = []
    while writer.is_alive():
        run = open_run(tmp_path)
        counts.append(len(run))
        assert (run[-1]["observations"] == numbered(len(run) - 1)["observations"]).all()
    assert counts == sorted(counts)
    assert len(set(counts)) > 3
    assert len(open_run(tmp_path)) == 401


def test_an_open_run_holds_no_lock(tmp_path):
    write_numbered(tmp_path, 1)
    with open_run(tmp_path) as run:
        run[0]["actions"]
        write_numbered(tmp_path, 1, resume=True)
        assert list(contents(tmp_path)) == [FILE]
        assert count_numbered(run) == 1


def test_a_second_writer_and_recover_are_refused(tmp_path, cli):
    with Recorder(tmp_path, 1) as recorder:
        with pytest.raises(BlockingIOError, match="another recorder"):
            Recorder(tmp_path, 1, resume=True)
        assert "another recorder" in cli("recover", tmp_path, status=2).err
        add_episode(recorder, numbered(0))
    assert plain_count(tmp_path) == 1


def test_a_forked_worker_does_not_keep_a_killed_writers_lock(tmp_path):
    code = """
if (pid := os.fork()) == 0:
    os.close(1); os.close(2); signal.alarm(30); signal.pause()
print(pid, flush=True)
os.kill(os.getpid(), 9)
"""
    worker = int(python(PRELUDE + code, tmp_path, status=-signal.SIGKILL).stdout)
    try:
        write_numbered(tmp_path, 1, resume=True)
    finally:
        os.kill(worker, signal.SIGKILL)
    assert plain_count(tmp_path) == 6


def test_a_stale_journal_is_never_replayed(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_CLOSE_WAIT_SECONDS", 0)
    write_numbered(tmp_path, 1)
    with h5py.File(tmp_path / FILE):
        write_numbered(tmp_path, 1, resume=True)
    stale = (tmp_path / f"{FILE}.journal").read_bytes()
    write_numbered(tmp_path, 3, resume=True)
    write_numbered(tmp_path / "other", 5)
    for folder in (tmp_path, tmp_path / "other"):
        (folder / f"{FILE}.journal").write_bytes(stale)
        assert count_numbered(open_run(folder)) == 5
        write_numbered(folder, 1, resume=True)
        assert plain_count(folder) == 6


def test_a_file_system_without_locks_still_records(tmp_path):
    with mock.patch("fcntl.flock", side_effect=OSError(errno.ENOSYS, "no flock")):
        write_numbered(tmp_path, 2)
        assert count_numbered(open_run(tmp_path)) == 2


def test_fsync_comes_in_the_order_data_journal_data(tmp_path):
    with (
        Recorder(tmp_path, 1, keep=keep_all, fsync=True) as recorder,
        mock.patch("os.fsync") as fsync,
    ):
        add_episode(recorder, numbered(0))
        synced = [os.fstat(call.args[0]).st_ino for call in fsync.call_args_list]
        assert synced == [
            (tmp_path / name).stat().st_ino for name in (FILE, f"{FILE}.journal", FILE)
        ]


def test_dropped_summaries_are_logged_at_once_and_committed_within_seconds(tmp_path, monkeypatch):
    def committed():
        with h5py.File(tmp_path / "episodes_0.hdf5") as file:
            return len(file["summaries/score"])

    monkeypatch.setattr(commits, "SUMMARY_SECONDS", 1000)
    with Recorder(tmp_path, 1, keep=lambda summary: False, fsync=True) as recorder:
        for _ in range(2):  # the first is committed with its launch
            recorder.record_step({"x": [0]}, ends=[True])
        assert (len(open_run(tmp_path).summaries), committed()) == (2, 1)
        monkeypatch.setattr(commits, "SUMMARY_SECONDS", 0)
        recorder.record_step({"x": [0]})
        assert (len(open_run(tmp_path).summaries), committed()) == (2, 2)


def test_an_edit_with_h5py_between_two_commits_is_not_overwritten(tmp_path):
    """HDF5 stays open between our commits, and must not go on from what it remembers."""
    with Recorder(tmp_path, 1, keep=keep_all, fsync=True) as recorder:
        for number in range(4):
            add_episode(recorder, {"x": [number]})
            with h5py.File(tmp_path / FILE, "a") as file:
                file.attrs[f"note{number}"] = number
    assert [episode["x"].tolist() for episode in open_run(tmp_path)] == [[0], [1], [2], [3]]
    with h5py.File(tmp_path / FILE) as file:
        assert [file.attrs[f"note{number}"] for number in range(4)] == [0, 1, 2, 3]
