"""The two checkpoints of a run, and a folder that moves under the job."""

import itertools
import os
import shutil
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import launch.checkpoint
from launch.checkpoint import Checkpoint
from launch.folder import RunFolder
from launch.job import Job
from launch.recording import Recording
from launch.rollout import Lumps
from recorder import open_run

RANDOM = ["--config", "cartpole", "--policy", "random", "--checkpoint-seconds", 0]


def read(path):
    return Checkpoint.from_bytes(path.read_bytes(), path)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def add_a_nan(path):
    path.write_bytes(replace(read(path), arrays={"adam.means": np.array([np.nan])}).to_bytes())


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: os.truncate(path, 500), "it is damaged"),
        (lambda path: os.truncate(path, 0), "it is damaged"),
        (flip_a_bit, "it is damaged"),
        (os.unlink, "it cannot be read"),
        (add_a_nan, "adam.means is not finite"),
    ],
)
def test_a_bad_checkpoint_falls_back_to_the_one_before(tmp_path, job, harm, cause):
    job(*RANDOM, "--total-steps", 1024, "--out", tmp_path)
    assert read(tmp_path / "checkpoint.npz").steps == 1024
    harm(tmp_path / "checkpoint.npz")
    (note,) = job("--out", tmp_path, "--resume").err.splitlines()
    assert f"checkpoint.npz: {cause}" in note
    assert note.endswith("Using checkpoint.previous.npz, from step 768.")
    assert read(tmp_path / "checkpoint.npz").steps == 1024


def test_falling_back_again_and_again_uses_no_seed_twice(tmp_path, job):
    job(*RANDOM, "--total-steps", 256, "--out", tmp_path)
    for _ in range(3):
        (tmp_path / "checkpoint.npz").write_bytes(b"")
        job("--out", tmp_path, "--resume")
    seeds = [summary.seed for summary in open_run(tmp_path).summaries]
    assert len(set(seeds)) == len(seeds) > 20


def test_two_bad_checkpoints_are_both_named(tmp_path, job):
    job(*RANDOM, "--total-steps", 256, "--out", tmp_path)
    for path in tmp_path.glob("*.npz"):
        flip_a_bit(path)
    error = job("--out", tmp_path, "--resume", status=2).error
    assert "checkpoint.npz: it is damaged" in error
    assert "checkpoint.previous.npz: it is damaged" in error


def test_a_newer_checkpoint_is_not_passed_over(tmp_path, job, monkeypatch):
    job(*RANDOM, "--total-steps", 256, "--out", tmp_path)
    path = tmp_path / "checkpoint.npz"
    with monkeypatch.context() as later_release:
        later_release.setattr(launch.checkpoint, "VERSION", 99)
        path.write_bytes(read(path).to_bytes())
    assert "Upgrade recorder" in job("--out", tmp_path, "--resume", status=2).error


class Sized(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, size):
        self.observation_space = spaces.Box(0, 1, (size,))

    def reset(self, *, seed=None, options=None):
        return self.observation_space.low, {}

    def step(self, action):
        return self.observation_space.low, 0.0, False, False, {}


@pytest.mark.slow
def test_a_checkpoint_of_an_env_that_has_changed_is_refused(tmp_path, job, register):
    job("--env", register(Sized, size=3), "--total-steps", 1, "--out", tmp_path)
    register(Sized, size=4)
    assert "does not fit Trial-v0" in job("--out", tmp_path, "--resume", status=2).error


def test_a_kill_during_the_first_write_does_not_block_the_folder(tmp_path, job):
    (tmp_path / ".partial-0-config.toml").write_bytes(b"PK")
    job(*RANDOM, "--total-steps", 256, "--out", tmp_path)
    assert not list(tmp_path.glob(".*"))


def before_third_call(monkeypatch, cls, name, action):
    real, calls = getattr(cls, name), itertools.count(1)

    def method(*arguments):
        if next(calls) == 3:
            action()
        return real(*arguments)

    monkeypatch.setattr(cls, name, method)


@pytest.mark.parametrize("name_is_reused", [False, True])
@pytest.mark.parametrize("moment", [(Lumps, "collect"), (Recording, "record"), (Job, "_save")])
def test_a_folder_that_moves_stops_the_job_and_stays_whole(
    tmp_path, job, monkeypatch, moment, name_is_reused
):
    run, moved = tmp_path / "run", tmp_path / "moved"

    def move():
        run.rename(moved)
        if name_is_reused:
            run.mkdir()

    before_third_call(monkeypatch, *moment, move)
    error = job(*RANDOM, "--total-steps", 2048, "--out", run, status=1).error
    assert "moved" in error.replace(str(tmp_path), "")
    assert run.exists() == name_is_reused
    assert not list(run.glob("*"))
    job("--out", moved, "--resume")
    assert read(moved / "checkpoint.npz").steps == 2048


def test_a_folder_that_is_deleted_is_not_made_again(tmp_path, job, monkeypatch):
    run = tmp_path / "run"
    before_third_call(monkeypatch, Job, "_save", lambda: shutil.rmtree(run))
    assert "was moved or deleted" in job(*RANDOM, "--out", run, status=1).error
    assert not run.exists()


def test_a_file_is_synced_and_then_its_new_name(tmp_path, monkeypatch):
    folder, synced = RunFolder(tmp_path, 0), []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))
    folder.write("checkpoint.npz", b"data")
    folder.close()
    assert synced == [path.stat().st_ino for path in (tmp_path / "checkpoint.npz", tmp_path)]
