"""Under `wrap`, no fault of recording reaches the loop, and the run tells what it missed."""

import errno
import itertools
import os
import shutil
from unittest import mock

import h5py
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from recorder import Recorder, open_run, wrap
from recorder._data import places, spill
from recorder._recording import commits, memory_limit, run_recorder
from recorder._storage.journal import pace
from recorder._storage.run_index import open_index
from scripted import Scripted, checked, length_of, numbers
from support import Toy, add_episode, keep_all

FULL = OSError(errno.ENOSPC, "No space left on device")
KINDS = ["single", AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    """A fault is tried again at once, so that no test depends on the clock."""
    monkeypatch.setattr(run_recorder, "SHARE", np.inf)
    monkeypatch.setattr(run_recorder, "RETRY_SECONDS", 0)


class Loop:
    """A training loop over one env, single or as a vector env."""

    def __init__(self, kind, folder, noise=0, **options):
        self.inner, self.is_single = Scripted(noise=noise), kind == "single"
        env = (
            self.inner
            if self.is_single
            else SyncVectorEnv([lambda: self.inner], autoreset_mode=kind)
        )
        self.env, self.is_over = wrap(env, folder, **{"keep": keep_all} | options), True

    def play(self, episodes):
        goal = len(self.inner.ended) + episodes
        while len(self.inner.ended) < goal:
            if self.is_over:
                self.env.reset()
            self.is_over = self.env.step(1 if self.is_single else [1])[2] and self.is_single


def gaps(folder):
    return "\n".join(open_index(folder).gaps())


def cells(observation, info):
    return {"cell": info["cell"]}


@pytest.mark.parametrize("kind", KINDS)
def test_an_env_that_closes_before_it_could_open_a_file_leaves_a_gap(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(run_recorder, "RETRY_SECONDS", 1000)
    loop = Loop(kind, tmp_path)
    with mock.patch("os.pwrite", side_effect=FULL):
        loop.play(1)
    loop.play(1)
    loop.env.close()
    steps = length_of(0) + length_of(1) + (kind == AutoresetMode.NEXT_STEP)
    assert f"{steps} steps were not recorded: No space" in gaps(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_episodes_wait_out_a_full_disk_and_a_notebook(tmp_path, caplog, kind):
    loop = Loop(kind, tmp_path, fsync=True)
    loop.play(2)
    with mock.patch("os.pwrite", side_effect=FULL):
        loop.play(3)
    loop.play(1)
    with h5py.File(tmp_path / "episodes_0.hdf5", "a"):
        loop.play(3)
    loop.env.close()
    assert (caplog.text.count("No space"), caplog.text.count("another program")) == (1, 1)
    assert len(checked(tmp_path)) == 9
    assert all("job_step may lag" in gap for gap in gaps(tmp_path).splitlines())


@pytest.mark.parametrize("kind", KINDS)
def test_a_disk_that_is_full_from_the_start_leaves_a_gap(tmp_path, kind):
    loop = Loop(kind, tmp_path)
    with mock.patch("os.pwrite", side_effect=FULL):
        loop.play(3)
    loop.play(4)
    loop.env.close()
    run = checked(tmp_path)
    assert numbers(run)[-3:] == [4, 5, 6]
    assert "steps were not recorded: No space" in gaps(tmp_path)
    if kind == "single":
        assert gaps(tmp_path).startswith("From step 1 to 9, 9 steps")
        assert run.summaries[-1].job_step == loop.inner.steps


@pytest.mark.parametrize("kind", KINDS)
def test_recording_follows_a_moved_folder_and_starts_anew_in_a_deleted_one(tmp_path, kind):
    loop = Loop(kind, tmp_path / "a")
    loop.play(2)
    (tmp_path / "a").rename(tmp_path / "b")
    loop.play(2)
    assert (numbers(checked(tmp_path / "b")), os.listdir(tmp_path)) == ([0, 1, 2, 3], ["b"])
    shutil.rmtree(tmp_path / "b")
    loop.play(4)
    loop.env.close()
    run = checked(tmp_path / "a")
    assert (numbers(run)[-2:], run.summaries[-1].job_step) == ([6, 7], loop.inner.steps)
    assert "episodes were in a file that was lost" in gaps(tmp_path / "a")


@pytest.mark.parametrize("kind", KINDS)
def test_the_users_faults_cost_only_their_own_values(tmp_path, caplog, kind):
    def columns(observation, info):
        number = np.ravel(info["number"])[0]
        if number == 1:
            raise KeyError(f"no cell at {observation}")
        return {"cell": info["cell"], "place": np.array(info["cell"]) + (number == 2) / 2}

    loop = Loop(kind, tmp_path, columns=columns, track=["place"], keep=lambda s: 1 / (s.length - 5))
    loop.env.annotate(rewards=1)
    loop.play(5)
    loop.env.close()
    assert [caplog.text.count(each) for each in ("KeyError", "whole numbers", "ZeroDiv")] == [1] * 3
    run = checked(tmp_path)
    assert ["cell" in e and ("_cell" not in e or e["_cell"].all()) for e in run] == [
        True,
        False,
        True,
        True,
        True,
    ]
    assert run[3].summary.reason == "the keep rule raised ZeroDivisionError"
    assert run.visits("place")["episodes"][0] == 3
    for text in (
        "3 steps lack the values of `columns`: KeyError",
        "4 steps are not counted",
        "annotate",
    ):
        assert text in gaps(tmp_path)


@pytest.mark.parametrize(
    "options",
    [{"track": ["typo"]}, {"track": ["observations"]}, {"stats": {"n": ("infos/text", "max")}}],
)
def test_a_stat_or_a_tracked_column_that_cannot_work_costs_no_episode(tmp_path, options):
    loop = Loop("single", tmp_path, noise=20, **options)
    loop.play(3)
    loop.env.close()
    assert (len(checked(tmp_path)), gaps(tmp_path).count("\n")) == (3, 0)
    assert "1 " in gaps(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_that_cannot_be_stored_costs_the_rest_of_its_episode(tmp_path, kind):
    loop = Loop(kind, tmp_path)
    loop.play(4)
    real = loop.env._recording._columns.observations.copy
    calls = itertools.count()
    loop.env._recording._columns.observations.copy = lambda x: (
        1 / 0 if next(calls) == 3 else real(x)
    )
    loop.play(3)
    loop.env.close()
    run = checked(tmp_path)
    missed = loop.inner.steps - sum(s.length for s in run.summaries)
    assert numbers(run) == [0, 1, 2, 3, 5, 6]
    assert f", {missed} steps were not recorded: ZeroDivisionError" in gaps(tmp_path)


def test_raise_lets_the_fault_through(tmp_path):
    loop = Loop("single", tmp_path, on_error="raise")
    loop.play(1)
    with mock.patch("os.pwrite", side_effect=FULL), pytest.raises(OSError, match="No space"):
        loop.play(1)
    loop.env.close()
    assert numbers(checked(tmp_path)) == [0, 1]


IO_CALLS = [
    "pwrite",
    "preadv",
    "fsync",
    "ftruncate",
    "lseek",
    "fstat",
    "stat",
    "open",
    "rename",
    "listdir",
    "scandir",
    "unlink",
]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), RuntimeError("odd")])
def test_no_exception_at_any_call_reaches_the_loop_or_stores_a_wrong_value(
    tmp_path, monkeypatch, kind, error
):
    """FAULT_STRIDE=1 tries every call."""
    monkeypatch.setattr(pace.SyncPace, "is_due", lambda self: True)
    monkeypatch.setattr(os, "fsync", lambda fd: None)

    def faulty(real):
        def call(*arguments, **keywords):
            if next(calls) == n:
                raise type(error)(*error.args)
            return real(*arguments, **keywords)

        return call

    stride = int(os.environ.get("FAULT_STRIDE", 13))
    for n in itertools.count(isinstance(error, OSError) * (stride // 2), stride):
        folder, calls = tmp_path / str(n), itertools.count()
        keep = faulty(lambda summary: summary.length == 3)
        loop = Loop(kind, folder, columns=faulty(cells), track=["cell"], keep=keep)
        with mock.patch.multiple(os, **{name: faulty(getattr(os, name)) for name in IO_CALLS}):
            loop.play(4)
            loop.env.close()
        run = checked(folder)
        assert numbers(run) == [0, 1, 2, 3] or gaps(folder), n
        assert run.visits("cell")["episodes"].max() <= len(run.summaries), n
        if next(calls) <= n:
            break
    assert n > 100


def test_memory_is_bounded_while_the_disk_stays_full(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_limit, "WAITING_BYTES", 200_000)
    loop = Loop("single", tmp_path, noise=5000)
    loop.play(1)
    with mock.patch("os.pwrite", side_effect=FULL):
        loop.play(39)
    loop.play(2)
    loop.env.close()
    run = checked(tmp_path)
    assert (2 < len(run) < 15, numbers(run)[-1]) == (True, 41)
    assert f"{42 - len(run.summaries)} episodes were not recorded: No space" in gaps(tmp_path)
    assert f"{len(run.summaries) - len(run)} episodes have only their summary" in gaps(tmp_path)


def test_a_running_episode_with_no_room_anywhere_keeps_only_its_summary(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BUDGET", 0)
    monkeypatch.setattr(spill, "_GRACE_BYTES", 0)
    loop = Loop("single", tmp_path)
    loop.play(1)
    with mock.patch.object(spill, "write_at", side_effect=FULL):
        loop.play(1)
    loop.play(1)
    loop.env.close()
    assert [s.id for s in checked(tmp_path).summaries] == ["0:0", None, "0:1"]
    assert "1 episodes have only their summary" in gaps(tmp_path)


@pytest.mark.parametrize("hook", ["wrap", "Recorder"])
def test_tracking_stops_within_one_long_episode(tmp_path, monkeypatch, hook):
    monkeypatch.setattr(places, "MAX_VALUES", 100)
    if hook == "wrap":
        counter = itertools.count()
        options = {"columns": lambda observation, info: {"x": next(counter)}, "track": ["x"]}
        with wrap(Scripted(), tmp_path, **options) as env:
            env.reset()
            env.unwrapped.t = 10
            for _ in range(3000):
                env.step(1)
            assert not env._recording._buffer._reached["x"]
    else:
        with Recorder(tmp_path, 1, track=["x"]) as recorder:
            for start in range(0, 3000, 100):
                recorder.record({"x": np.arange(start, start + 100)[None]}, layout="env_major")
            add_episode(recorder, {"x": [0]})
    assert "tracked column was given up" in gaps(tmp_path)
    assert len(open_run(tmp_path).visits("x")["value"]) == 0


def test_a_run_that_is_full_counts_every_episode_and_stays_within_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(commits, "SUMMARY_SECONDS", 0)
    for _ in range(2):
        with Recorder(tmp_path, 500, keep=[], max_size=1e6, resume=True) as recorder:
            for call in range(40):
                recorder.record_step({"rewards": np.full(500, call)}, ends=np.ones(500))
                assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1e6
    run = open_index(tmp_path)
    assert (run.num_episodes, run.missed, len(run.table) < 20_000) == (40_000, [], True)


@pytest.mark.parametrize("odd", [np.array([1, None]), np.zeros(0), 2**70])
def test_one_odd_value_of_columns_costs_one_value(tmp_path, odd):
    options = {"stats": {"sum": ("rewards", "sum")}}
    options["columns"] = lambda seen, info: {"place": odd if seen[0] == 5 else np.array([1, 2])}
    with wrap(Toy(3000), tmp_path, **options) as env:
        env.reset()
        for _ in range(3000):
            env.step(0)
    (episode,) = open_run(tmp_path)
    assert (len(episode), episode.summary.stats) == (3000, {"sum": 3000})
    assert np.flatnonzero(~episode["_place"]).tolist() == [4]


@pytest.mark.parametrize("on_error", ["warn", "raise"])
@pytest.mark.parametrize("is_moved", [False, True])
def test_a_cell_that_clears_its_folder_and_runs_again_begins_a_new_run(
    tmp_path, is_moved, on_error
):
    envs, run = [], tmp_path / "run"  # nobody closes them, and a model would keep them alive
    for cell, options in enumerate([{}, {}, {"outcomes": False}]):
        if cell:
            run.rename(tmp_path / str(cell)) if is_moved else shutil.rmtree(run)
        for evaluation in (False, True):
            envs.append(wrap(Toy(1), run, on_error=on_error, evaluation=evaluation, **options))
            for _ in range(3):
                envs[-1].reset(), envs[-1].step(0)
        assert [summary.job_step for summary in open_run(run).summaries] == [1, 2, 3]
        assert [s.job_step for s in open_run(run / "evaluation").summaries] == [3, 3, 3]
    for env in envs:
        env.close()
    assert (len(open_run(run).summaries), gaps(run)) == (3, "")
    assert not is_moved or len(open_run(tmp_path / "1").summaries) == 3


def test_only_a_column_that_never_comes_leaves_a_gap(tmp_path):
    stats = {"loss": ("loss", "mean"), "typo": ("los", "mean")}
    envs = [wrap(Toy(), tmp_path, stats=stats) for _ in range(2)]
    for env in envs:
        env.reset(), env.step(0), env.annotate(loss=2.0), env.step(0), env.step(0)
    for env in envs:
        env.close()
    assert [summary.stats for summary in open_run(tmp_path).summaries] == [{"loss": 2}] * 2
    assert ("names 'los'," in gaps(tmp_path), "names 'loss'" in gaps(tmp_path)) == (True, False)


def test_recording_goes_on_while_a_reader_makes_the_journal_fill_max_size(tmp_path, monkeypatch):
    monkeypatch.setattr(commits, "SUMMARY_SECONDS", 0)
    loop = Loop("single", tmp_path, max_size="1MB", keep=[])
    loop.play(1)
    with h5py.File(tmp_path / "episodes_0.hdf5"):
        loop.play(200)
    loop.play(10)
    loop.env.close()
    assert numbers(checked(tmp_path)) == loop.inner.ended


def test_an_env_can_be_wrapped_while_the_disk_is_full(tmp_path):
    with mock.patch("os.mkdir", side_effect=FULL):
        loop = Loop("single", tmp_path, evaluation=True)
        loop.play(2)
        with pytest.raises(OSError, match="No space"):
            wrap(Toy(), tmp_path / "strict", on_error="raise")
    loop.play(2)
    loop.env.close()
    assert numbers(checked(tmp_path / "evaluation")) == [2, 3]
    assert "5 steps were not recorded: No space" in gaps(tmp_path / "evaluation")


def test_the_log_says_that_a_gap_is_the_evaluations(tmp_path, caplog):
    with wrap(Toy(1), tmp_path, evaluation=True) as env:
        env.reset(), env.step(0), env.step(0)
    assert "Evaluation: From step 0 on, some steps were not recorded" in caplog.text
