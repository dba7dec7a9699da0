"""Which file an env takes, when others have or had one."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from functools import partial
from unittest import mock

import pytest

from recorder import RecordEnv, Recorder, open_run, wrap
from recorder._storage.rank_file import RankFile
from scripted import Scripted, in_processes, length_of, play
from support import add_episode, keep_all, python

resuming = partial(RecordEnv, resume=True)


def launch(hook, folder, envs, episodes):
    recorded = [hook(Scripted(), folder) for _ in range(envs)]
    for env in recorded:
        env.reset()
        env.unwrapped.number = -1
    for env in recorded:
        play(env, episodes)
    for env in recorded:
        env.close()


@pytest.mark.parametrize("hook", [resuming, wrap])
@pytest.mark.parametrize("earlier", [0, 5])
def test_a_kill_while_a_file_is_claimed_costs_no_rank(tmp_path, hook, earlier):
    def die(event, arguments):
        if event == "open" and str(arguments[0]).endswith(".journal"):
            os.kill(os.getpid(), signal.SIGKILL)

    launch(hook, tmp_path, 1, earlier)
    assert in_processes(lambda *_: (sys.addaudithook(die), launch(hook, tmp_path, 1, 1)), 1) == [-9]
    launch(hook, tmp_path, 1, 1)
    run = open_run(tmp_path)
    assert (run.num_envs, {summary.rank for summary in run.summaries}) == (1, {0})
    assert run.summaries[-1].job_step == sum(map(length_of, [*range(earlier), 0]))


def test_envs_that_resume_get_a_file_each_where_flock_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "No flock")))
    launch(resuming, tmp_path, 3, 2)
    assert [summary.rank for summary in open_run(tmp_path).summaries] == [0, 0, 1, 1, 2, 2]


def test_an_env_that_resumes_does_not_read_the_files_that_are_taken(tmp_path):
    with mock.patch.object(RankFile, "of", wraps=RankFile.of) as reads:
        launch(resuming, tmp_path, 12, 1)
    assert 12 <= reads.call_count < 24  # its own, and the first to see whether it is late


def test_a_resume_with_more_envs_warns_that_the_steps_move(tmp_path, caplog):
    launch(resuming, tmp_path, 2, 3)
    assert not caplog.text
    launch(resuming, tmp_path, 3, 1)
    assert "wrap" in caplog.text


def test_too_many_open_files_come_with_the_ways_out(tmp_path):
    code = """
import gymnasium, recorder, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
envs = [recorder.RecordEnv(gymnasium.make("CartPole-v1"), sys.argv[1]) for _ in range(30)]
try:
    for env in envs:
        env.reset()
except OSError as error:
    print(error)
for env in envs:
    env.close()
"""
    assert "Raise ulimit -n, or use recorder.wrap" in python(code, tmp_path).stdout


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
