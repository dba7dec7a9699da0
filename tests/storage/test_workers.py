"""Runs and episodes in other processes and threads, and as values."""

import pickle
import signal
from unittest import mock

import h5py
import numpy as np
import pytest

from recorder import Recorder, open_run
from support import count_numbered, python, write_numbered


def test_workers_that_are_forked_while_a_thread_reads_and_spawned_ones(tmp_path):
    write_numbered(tmp_path, 5)
    code = """
import multiprocessing, operator, sys, threading
from recorder import open_run
run, stop = open_run(sys.argv[1]), threading.Event()
def prefetch():
    while not stop.is_set():
        run[0]["observations"], open_run(sys.argv[1]).summaries
thread = threading.Thread(target=prefetch)
thread.start()
try:
    for method in ["fork"] * 10 + ["spawn"]:
        with multiprocessing.get_context(method).Pool(1) as pool:
            found = pool.map_async(operator.itemgetter("actions"), run).get(60)
            assert [actions[0] for actions in found] == list(range(5))
            assert pool.apply_async(operator.itemgetter(3), [run]).get(60) == run[3]
finally:
    stop.set()
"""
    python(code, tmp_path)


def test_an_episode_pickles_small_whatever_the_size_of_its_run(tmp_path):
    with Recorder(tmp_path, 5000, metadata={"notes": "x" * 100_000}) as recorder:
        recorder.record_step({"x": np.arange(5000)}, ends=np.ones(5000))
    run = open_run(tmp_path)
    run[1]["x"]
    data = pickle.dumps(run[1])
    assert len(data) < 2000
    assert pickle.loads(data)["x"].tolist() == [1]


def test_equal_episodes_compare_equal(tmp_path, monkeypatch):
    for name in "ab":
        with Recorder(tmp_path / name, 2) as recorder:
            recorder.record_step({"rewards": [np.nan, np.nan]}, ends=[True, True])
    monkeypatch.chdir(tmp_path)
    run = open_run(tmp_path / "a")
    assert run[0] in run
    assert run.index(open_run("b/../a")[1]) == 1
    assert len({*run, *run}) == 2
    assert open_run("b")[0] not in run
    assert run[0] != "0:0"


def test_many_reads_open_hdf5_once_and_leave_ctrl_c_and_the_writer_alone(tmp_path):
    write_numbered(tmp_path, 5)
    with mock.patch.object(h5py, "File", wraps=h5py.File) as opening:
        run = open_run(tmp_path)
        assert count_numbered(run) == 5
    assert opening.call_count == 1
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    write_numbered(tmp_path, 1, resume=True)
    with h5py.File(tmp_path / "episodes_0.hdf5") as file:
        assert "episode5" in file
    assert count_numbered(run) == 5


def test_reading_in_an_exit_handler_does_not_crash(tmp_path):
    write_numbered(tmp_path, 1)
    code = """
import atexit, sys
atexit.register(lambda: print(len(open_run(sys.argv[1])[0]["actions"])))
from recorder import open_run
"""
    assert python(code, tmp_path).stdout == "2\n"
