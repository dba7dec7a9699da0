"""The log that has the newest summaries until a commit takes them."""

import os
import shutil
from unittest import mock

import h5py
import numpy as np
import pytest

from recorder import EpisodeEnd, Recorder, open_run
from recorder._recording import commits
from support import python

LOG = "episodes_0.hdf5.log"
OPTIONS = {"stats": {"top": ("x", "max")}, "track": ["cell", "word"], "rank": 0}


@pytest.fixture(autouse=True)
def no_commit_by_the_clock(monkeypatch):
    monkeypatch.setattr(commits, "SUMMARY_SECONDS", 1000)


def play(recorder, calls, seed=0, end_rate=0.4):
    random = np.random.default_rng(seed)
    for _ in range(calls):
        row = {
            "x": random.choice([np.nan, 1.5, -np.inf], 3),
            "rewards": random.normal(size=3),
            "cell": random.integers(0, 4, (3, 2)),
            "word": random.choice(["né", "a\nb"], 3),
            "room": random.integers(-2, 3, 3),
        }
        envs = np.flatnonzero(random.random(3) < end_rate)
        recorder.record_step(row, ends=[EpisodeEnd(env=env, seed=2**64 - 1) for env in envs])


def facts(folder):
    run = open_run(folder)
    more = [(s.job_step, sorted(s.room_steps.items()), s.stats, s.firsts) for s in run.summaries]
    visits = [{k: v.tolist() for k, v in run.visits(c).items()} for c in ("cell", "word", "room")]
    return run.summaries, repr(more), visits


def test_a_killed_recorder_reads_recovers_and_resumes_like_a_closed_one(tmp_path, cli):
    live = tmp_path / "live"
    with Recorder(live, 3, keep=lambda summary: summary.start_step < 2, **OPTIONS) as recorder:
        play(recorder, 40)
        play(recorder, 1, end_rate=1)  # so that the close cuts nothing short
        killed = [shutil.copytree(live, tmp_path / name) for name in "ab"]
    expected = facts(live)
    assert os.listdir(live) == ["episodes_0.hdf5"]
    assert facts(killed[0]) == expected
    cli("recover", killed[0])
    seen = []
    Recorder(killed[1], 3, keep=seen.append, resume=True, **OPTIONS).close()
    assert len(seen) == len(expected[0]) > 30
    for folder in killed:
        assert (os.listdir(folder), facts(folder)) == (["episodes_0.hdf5"], expected)
        with h5py.File(folder / "episodes_0.hdf5") as file:
            assert len(file["summaries/score"]) == len(seen)


def test_a_torn_or_damaged_log_gives_only_true_summaries(tmp_path):
    with Recorder(tmp_path / "live", 3, keep=lambda summary: False, **OPTIONS) as recorder:
        play(recorder, 8)
        folder = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    whole, log = open_run(folder).summaries, (folder / LOG).read_bytes()
    counts = set()
    for at in range(0, len(log), 67):
        for data in (log[:at], log[:at] + bytes([log[at] ^ 4]) + log[at + 1 :]):
            (folder / LOG).write_bytes(data)
            found = open_run(folder).summaries
            assert found == whole[: len(found)] != whole
            counts.add(len(found))
    assert len(counts) > 3


def test_the_log_of_an_earlier_file_is_void(tmp_path):
    with Recorder(tmp_path, 3, keep=lambda summary: False) as recorder:
        play(recorder, 8)
        log = (tmp_path / LOG).read_bytes()
    (tmp_path / "episodes_0.hdf5").unlink()
    Recorder(tmp_path, 3).close()
    (tmp_path / LOG).write_bytes(log)
    assert open_run(tmp_path).summaries == []


def test_a_log_that_cannot_be_written_is_replaced_by_commits(tmp_path):
    with Recorder(tmp_path, 1, keep=lambda summary: False) as recorder:
        for fails in (False, True, False):
            broken = mock.patch("recorder._storage.summaries.log.write_at", side_effect=OSError)
            with broken if fails else mock.MagicMock():
                recorder.record_step({"rewards": [1.0]}, ends=[True])
            assert len(open_run(tmp_path).summaries) == recorder.total_episodes


def test_a_worker_that_nobody_closes_loses_no_summary(tmp_path):
    code = """
import os, sys, gymnasium, recorder
env = recorder.wrap(gymnasium.make("CartPole-v1"), sys.argv[1], on_error="raise")
for _ in range(60):
    env.reset(seed=0)
    while not env.step(0)[2]:
        pass
os.kill(os.getpid(), 9)
"""
    python(code, tmp_path, status=-9)
    assert [s.length for s in open_run(tmp_path).summaries] == [11] * 60
