"""A run knows its writers, on any host, and its clock is true or says that it is not."""

import fcntl
import itertools
import os
import time

import numpy as np
import pytest

from launching import Program, always_look, as_rank, fill_disk, launch
from recorder import Every, open_run, wrap
from recorder._storage.run_index import open_index
from scripted import Scripted, checked, length_of, numbers, play


def worker(folder, first, options=None):
    always_look()
    with wrap(Scripted(first), folder, **options or {}) as env:
        yield play(env, 10)
        play(env, 10)


def whole(folder, first, options=None):
    list(worker(folder, first, options))


def of_job(rank):
    return {"variables": as_rank(rank, 3)}


def assert_true_clock(run):
    """For processes that took turns."""
    summaries = sorted(run.summaries, key=lambda each: each.end_time)
    assert [s.job_step for s in summaries] == np.cumsum([s.length for s in summaries]).tolist()


@pytest.mark.parametrize("silence", [0, 3600])
def test_where_locks_hold_on_one_host_no_process_takes_anothers_file(tmp_path, silence):
    def later():
        real = time.time
        time.time = lambda: real() + silence
        whole(tmp_path, 100, {"rank": 0})

    first = Program(worker, tmp_path, 0, host="a", **of_job(0))
    second = Program(worker, tmp_path, 200, host="b", **of_job(1))

    def with_a_late_worker():
        env = wrap(Scripted(), tmp_path)
        yield
        env.close()
        later()

    third = Program(with_a_late_worker, host="c", **of_job(2))
    next(third), next(first), next(second), third.finish(), first.finish(), second.finish()
    run = checked(tmp_path)
    assert sorted(numbers(run)) == [*range(20), *range(100, 120), *range(200, 220)]
    assert {each.rank for each in run.summaries} == {0, 1, 2}
    assert open_index(tmp_path).gaps() == []


def test_the_file_of_a_launch_that_died_long_ago_on_another_host_is_used_again(tmp_path):
    def relaunch():
        real = time.time
        time.time = lambda: real() + 3600
        whole(tmp_path, 10, {"resume": True})

    first = Program(worker, tmp_path, 0, host="a")
    next(first), first.kill()
    launch(relaunch, host="b")
    assert numbers(checked(tmp_path)) == list(range(30))
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "episodes.status",
        "episodes_0.hdf5",
    ]


@pytest.mark.parametrize("rank", [0, 2])
def test_verify_notices_a_missing_file_also_after_a_relaunch(tmp_path, cli, rank):
    workers = [Program(worker, tmp_path, 100 * n) for n in range(3)]
    [next(each) for each in workers], [each.finish() for each in workers]
    cli("verify", tmp_path)
    (tmp_path / f"episodes_{rank}.hdf5").unlink()
    assert f"missing rank {rank}" in cli("verify", tmp_path, status=1).out
    launch(whole, tmp_path, 1000, {"resume": True})
    assert f"missing rank {rank}" in cli("verify", tmp_path, status=1).out
    assert max(s.job_step for s in open_run(tmp_path).summaries) == 80 * 4


def test_a_mount_whose_fstat_lags_behind_a_rename_loses_nothing(tmp_path):
    """A mounted bucket gives the descriptors of a renamed file another inode for a while."""

    def work():
        replace, fstat, renamed = os.replace, os.fstat, set()

        def note(old, new, *, src_dir_fd=None, dst_dir_fd=None):
            replace(old, new, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
            renamed.add(os.stat(new, dir_fd=dst_dir_fd).st_ino)

        def stale(fd):
            found = fstat(fd)
            lag = 10**9 * (found.st_ino in renamed)
            return os.stat_result((found[0], found[1] + lag, *found[2:]), found.__reduce__()[1][1])

        os.replace, os.fstat = note, stale
        with wrap(Scripted(), tmp_path, on_error="raise") as env:
            play(env, 10)
            count = len(renamed)
            renamed.clear()
            play(env, 10)
        return count

    assert launch(work) > 0
    assert numbers(checked(tmp_path)) == list(range(20))
    assert open_index(tmp_path).gaps() == []


def test_the_clock_is_true_for_a_worker_that_starts_during_anothers_slow_sync(tmp_path):
    folder = tmp_path / "run"

    def busy():
        always_look()
        env, sync = wrap(Scripted(100), folder, keep=Every(1), fsync=True), os.fsync
        yield play(env, 10)

        def slow(fd):
            with (folder / "episodes_1.hdf5").open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:  # this is the sync that keeps readers out
                    (tmp_path / "syncing").touch()
                    while not (tmp_path / "started").exists():
                        time.sleep(0.01)
            sync(fd)

        os.fsync = slow
        play(env, 1)
        env.close()

    first, second = Program(worker, folder, 0, **of_job(0)), Program(busy, **of_job(1))
    third = Program(worker, folder, 200, **of_job(0))
    time.sleep(0.03)  # a process's start is known to a hundredth of a second
    next(first), next(second), first.finish(), second.go()
    deadline = time.monotonic() + 60
    while not (tmp_path / "syncing").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    next(third), (tmp_path / "started").touch(), second.answer(), third.finish()
    assert_true_clock(checked(folder))


def test_the_clock_is_true_through_a_full_disk(tmp_path):
    def work(first):
        always_look()
        env = wrap(Scripted(first), tmp_path)
        yield play(env, 5)
        make_room = fill_disk()
        for _ in range(4):
            yield play(env, 5)
        make_room()
        env.close()

    workers = [Program(work, 100 * n) for n in range(3)]
    [next(each) for each in workers * 6]
    run = checked(tmp_path)
    assert len(run.summaries) == 75
    assert_true_clock(run)
    assert all(each.id for each in sorted(run.summaries, key=lambda each: -each.score)[:10])
    assert open_index(tmp_path).unrecorded() == []


@pytest.mark.parametrize("closes", [False, True])
def test_a_death_on_a_full_disk_leaves_a_gap_and_a_true_clock(tmp_path, cli, closes):
    def work():
        env = wrap(Scripted(), tmp_path)
        play(env, 20)
        fill_disk()
        play(env, 200)
        if closes:
            env.close()

    launch(work)
    for relaunches in range(3):
        run = checked(tmp_path)
        stored = len(run.summaries) - 20 * relaunches
        (gap,) = open_index(tmp_path).unrecorded()
        assert (gap.number, gap.first_step, gap.last_step) == (
            220 - stored,
            STEPS[stored + 1],
            STEPS[220],
        )
        assert [each.job_step for each in run.summaries] == [STEPS[n + 1] for n in numbers(run)]
        launch(whole, tmp_path, 220 + 20 * relaunches, {"resume": True})
    assert f"{220 - stored} episodes were not recorded" in cli("show", tmp_path).out


STEPS = list(itertools.accumulate(map(length_of, range(300)), initial=0))
"""Those before each episode."""


def test_a_status_file_that_fails_is_named_as_a_gap_in_the_clock(tmp_path):
    def work():
        always_look()
        with wrap(Scripted(), tmp_path, on_error="raise") as env:
            play(env, 5)
            (tmp_path / "episodes.status").unlink()
            (tmp_path / "episodes.status").mkdir()
            play(env, 5)

    launch(work)
    (tmp_path / "episodes.status").rmdir()
    assert numbers(checked(tmp_path)) == list(range(10))
    (gap,) = open_index(tmp_path).gaps()
    assert "job_step may lag" in gap
