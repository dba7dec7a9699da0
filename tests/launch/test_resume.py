"""Signals, kills and full disks in the middle of a job."""

import errno
import os
import signal
import subprocess

import numpy as np
import pytest

from launch.checkpoint import Checkpoint
from recorder import open_run
from support import contents, episode_digests, job_command, patched_trainer, train

RANDOM = ["--config", "cartpole", "--policy", "random"]


def signal_on_rank_1(name, update):
    return patched_trainer(f"""
import itertools, os, signal
from launch.recording import Recording
def record(*arguments, real=Recording.record, calls=itertools.count(1)):
    real(*arguments)
    if next(calls) == {update} and os.environ["PMI_RANK"] == "1":
        signal.raise_signal(signal.{name})
Recording.record = record
""")


def checkpoint(folder):
    return Checkpoint.from_bytes((folder / "checkpoint.npz").read_bytes(), folder)


def assert_carried_on(folder, before, cli):
    run, after = open_run(folder), episode_digests(folder)
    assert before.items() < after.items()
    assert len({s.seed for s in run.summaries}) == len(run.summaries)
    reasons = [(s.rank, part) for s in run.summaries if s.reason for part in s.reason.split("; ")]
    visits = [(rank, part) for rank, part in reasons if ", visit " in part]
    assert 0 < len(set(visits)) == len(visits)  # no visit is counted twice
    cli("verify", folder)
    cli("replay", folder)


@pytest.mark.slow
def test_a_signal_to_one_rank_stops_all_and_the_learner_carries_on(tmp_path, cli):
    flags = ["--config", "cartpole", "--policy", "rnd", "--total-steps", 5 * 512, "--out", tmp_path]
    result = train(*flags, ranks=2, program=signal_on_rank_1("SIGUSR1", 3), status=75)
    assert f"-m launch.train --out {tmp_path} --resume" in result.stdout
    assert not list(tmp_path.glob("*.journal"))
    stopped, before = checkpoint(tmp_path), episode_digests(tmp_path)
    assert stopped.steps == 3 * 512

    train("--out", tmp_path, "--resume", "--total-steps", 3 * 512, ranks=2)
    np.testing.assert_equal(checkpoint(tmp_path).arrays, stopped.arrays)

    train(*flags, "--resume", ranks=2)
    done = checkpoint(tmp_path)
    assert done.steps == done.arrays["statistics.returns"][0] == 5 * 512
    assert done.arrays["adam.steps"].tolist() == [5 * 16] * 2
    assert_carried_on(tmp_path, before, cli)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_to_mpirun(tmp_path, number):
    command = job_command(*RANDOM, "--total-steps", "1e6", "--out", tmp_path, ranks=2)
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as job:
        try:
            assert any(b"steps" in line for line in job.stdout)
            job.send_signal(number)
            output, _ = job.communicate(timeout=60)
        finally:
            job.kill()
    assert f"Stopped by {number.name}" in output.decode()
    assert job.returncode == 75
    assert 0 < checkpoint(tmp_path).steps < 10**6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGCONT", "SIGTERM"])
def test_a_kill_right_after_a_signal_still_leaves_the_last_update(tmp_path, name):
    """Open MPI sends these two and then SIGKILL, without waiting for the update in progress."""
    code = f"""
import itertools, signal
from launch.rollout import Lumps
def collect(*arguments, real=Lumps.collect, calls=itertools.count(1)):
    if next(calls) == 4:
        signal.raise_signal(signal.{name})
        signal.raise_signal(signal.SIGKILL)
    return real(*arguments)
Lumps.collect = collect
"""
    train(*RANDOM, "--out", tmp_path, program=patched_trainer(code), status=-9)
    assert checkpoint(tmp_path).steps == 3 * 256


@pytest.mark.slow
def test_a_killed_job_resumes_from_its_last_checkpoint(tmp_path, cli):
    flags = [*RANDOM, "--total-steps", 10 * 512, "--checkpoint-seconds", 0, "--out", tmp_path]
    train(*flags, ranks=2, program=signal_on_rank_1("SIGKILL", 4), status=9)
    assert checkpoint(tmp_path).steps == 3 * 512
    before = episode_digests(tmp_path)
    train("--out", tmp_path, "--resume", ranks=2)
    assert checkpoint(tmp_path).steps == 10 * 512
    assert_carried_on(tmp_path, before, cli)


@pytest.mark.slow
def test_a_full_disk_on_one_rank_ends_all_with_one_message(tmp_path, cli):
    code = """
import os, resource
from launch.job import Job
def train(job, real=Job.train):
    if os.environ["PMI_RANK"] == "1":
        resource.setrlimit(resource.RLIMIT_FSIZE, (120_000, -1))
    return real(job)
Job.train = train
"""
    flags = [*RANDOM, "--total-steps", 4000, "--keep", "all", "--out", tmp_path]
    (line,) = train(*flags, ranks=2, program=patched_trainer(code), status=1).stderr.splitlines()
    assert line.endswith(f"{os.strerror(errno.EFBIG)}: '{tmp_path / 'episodes_1.hdf5'}'")
    before = episode_digests(tmp_path)
    train(*flags, "--resume", ranks=2)
    assert_carried_on(tmp_path, before, cli)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "ranks", "message"),
    [
        ([], 1, "exists already: add --resume"),
        (["--resume"], 2, "it had 4 ranks and now has 2"),
        (["--resume", "--seed", "3"], 1, "seed was 0 and is now 3"),
    ],
)
def test_a_job_that_does_not_fit_leaves_the_run_untouched(multiroom, job, flags, ranks, message):
    before = contents(multiroom)
    if ranks == 1:
        assert message in job("--out", multiroom, *flags, status=2).error
    else:
        assert message in train("--out", multiroom, *flags, ranks=ranks, status=2).stderr
    assert contents(multiroom) == before


def test_a_lost_rank_file_or_checkpoint_is_named(tmp_path, job):
    job(*RANDOM, "--total-steps", 256, "--out", tmp_path)
    (tmp_path / "episodes_0.hdf5").unlink()
    assert "would reuse episode ids" in job("--out", tmp_path, "--resume", status=2).error
    (tmp_path / "checkpoint.npz").write_bytes(b"PK")
    assert "checkpoint.npz: it is damaged" in job("--out", tmp_path, "--resume", status=2).err
