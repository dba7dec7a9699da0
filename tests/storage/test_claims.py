"""Which file an env takes, when others have or had one."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from unittest import mock

import pytest

from recorder import Recorder, open_run, wrap
from scripted import Scripted, in_processes, length_of, play
from support import add_episode, keep_all


def launch(folder, envs, episodes):
    recorded = [wrap(Scripted(), folder, resume=True, on_error="raise") for _ in range(envs)]
    for env in recorded:
        env.reset()
        env.unwrapped.number = -1
    for env in recorded:
        play(env, episodes)
    for env in recorded:
        env.close()


@pytest.mark.parametrize("earlier", [0, 5])
def test_a_kill_while_a_file_is_claimed_costs_no_rank(tmp_path, earlier):
    def die(event, arguments):
        if event == "open" and str(arguments[0]).endswith(".journal"):
            os.kill(os.getpid(), signal.SIGKILL)

    launch(tmp_path, 1, earlier)
    assert in_processes(lambda *_: (sys.addaudithook(die), launch(tmp_path, 1, 1)), 1) == [-9]
    launch(tmp_path, 1, 1)
    run = open_run(tmp_path)
    assert (run.num_envs, {summary.rank for summary in run.summaries}) == (1, {0})
    assert run.summaries[-1].job_step == sum(map(length_of, [*range(earlier), 0]))


def test_a_file_that_is_open_is_not_taken_where_flock_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "No flock")))
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        launch(tmp_path, 3, 2)
        add_episode(recorder, {"x": [1]})
    assert sorted(summary.rank for summary in open_run(tmp_path).summaries) == [0] + [1] * 6


def test_a_file_that_another_program_writes_in_swmr_mode_is_refused(tmp_path):
    code = """
import h5py, sys
with h5py.File(sys.argv[1], "r+", libver="latest") as file:
    file.swmr_mode = True
    input("ready\\n")
"""
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        add_episode(recorder, {"x": [1]})
    command = [sys.executable, "-c", code, tmp_path / "episodes_0.hdf5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"ready\n"
        with pytest.raises(BlockingIOError, match="open for writing in another program"):
            Recorder(tmp_path, 1, resume=True)
        other.communicate(b"\n")
    assert open_run(tmp_path)[0]["x"].tolist() == [1]
