"""The status file, the news and the bookmark, after a kill at any write and after power loss."""

import os
import shutil
import signal
from contextlib import closing

import numpy as np
import pytest

from launching import Program, always_look, fill_disk, launch
from recorder import Best, EpisodeSummary, Novelty, open_run, wrap
from recorder._base.errors import InputError
from recorder._base.folder import OpenFolder
from recorder._recording import commits, launches
from recorder._storage.earlier import Earlier
from recorder._storage.news import NewsFile
from recorder._storage.run_index import open_index
from scripted import Scripted, checked, numbers, play

STATUS, NEWS = "episodes.status", "episodes.news"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """The rules' counts are stored every few episodes, and no test waits for the disk."""
    monkeypatch.setattr(commits, "_UNMARKED", 1)
    monkeypatch.setattr(launches, "_WAIT_SECONDS", 0.2)
    monkeypatch.setattr(os, "fsync", lambda fd: None)


def rules():
    return [Novelty(score_multiple=10**6), Best(1)]


def train(folder, first, count, resume=True):
    with wrap(Scripted(first), folder, keep=rules(), resume=resume) as env:
        play(env, count)


def assert_one_filter(folder):
    """The run has kept what one filter would of the episodes that it has, on a rising clock."""
    summaries, one = sorted(checked(folder).summaries, key=lambda each: each.end_time), rules()
    answers = [[rule(EpisodeSummary(score=each.score)) for rule in one] for each in summaries]
    assert [s.reason for s in summaries] == ["; ".join(filter(None, a)) or None for a in answers]
    lengths = [each.length for each in summaries]
    assert (np.diff([each.job_step for each in summaries], prepend=0) >= lengths).all()


def die_at(count, folder):
    """Die in the middle of the write with this number. Without one, return the names written to."""
    names = []

    def patch(real):
        def write(fd, data, *offset):
            name = os.path.basename(os.readlink(f"/proc/self/fd/{fd}"))
            if "episodes" in name:
                if len(names) == count:
                    real(fd, bytes(data)[: len(data) // 2], *offset)
                    os.kill(os.getpid(), signal.SIGKILL)
                names.append(name)
            return real(fd, data, *offset)

        return write

    os.pwrite, os.write = patch(os.pwrite), patch(os.write)
    train(folder, 10, 20)
    return names


@pytest.mark.slow
def test_after_a_kill_in_any_write_a_relaunch_counts_on_exactly(tmp_path):
    launch(train, first := tmp_path / "first", 0, 10)
    names = launch(die_at, None, whole := shutil.copytree(first, tmp_path / "whole"))
    assert Earlier.read(whole / "episodes_0.hdf5", [r.name for r in rules()], 0).num_untallied < 20
    points = []
    for name in dict.fromkeys(names):  # the first, the last and some between, of each file
        writes = [at for at, each in enumerate(names) if each == name]
        points += {writes[at] for at in np.linspace(0, len(writes) - 1, 5, dtype=int)}
    assert {STATUS, NEWS, "episodes_0.hdf5.journal"} < set(names)
    for point in points:
        folder = shutil.copytree(first, tmp_path / str(point))
        with pytest.raises(EOFError):
            launch(die_at, point, folder)
        stored = len(open_run(folder).summaries)
        with pytest.raises(InputError, match="earlier launch"):
            launch(train, folder, 0, 0, False)
        launch(train, folder, stored, 40 - stored)
        assert numbers(checked(folder)) == list(range(40))
        assert_one_filter(folder)
        assert not {NEWS, f".{STATUS}.taking"} & set(os.listdir(folder))


DAMAGE = {
    "empty": lambda old, new: b"",
    "zeros": lambda old, new: bytes(len(new)),
    "old": lambda old, new: old,
    "torn": lambda old, new: new[:-40] + old[-40:],
    "short": lambda old, new: new[:-40],
    "noise": lambda old, new: np.random.default_rng(0).bytes(len(new)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_after_power_loss_the_files_speak_for_the_status_and_the_news(tmp_path, damage):
    """Neither is ever synced, so either may be in any earlier state."""

    def work(first):
        always_look()
        env = wrap(Scripted(first), tmp_path, keep=Best(3), fsync=True)
        yield env.reset()
        yield play(env, 10)

    def relaunch(resume):
        with wrap(Scripted(1000), tmp_path, keep=Best(3), resume=resume) as env:
            play(env, 10)

    workers = [Program(work, 100 * n) for n in range(2)]
    [next(each) for each in workers]
    old = (tmp_path / STATUS).read_bytes()
    [next(each) for each in workers], [each.kill() for each in workers]
    for path in (tmp_path / STATUS, tmp_path / NEWS):
        path.write_bytes(DAMAGE[damage](old, path.read_bytes()))
    assert len(checked(tmp_path).summaries) == 20
    with pytest.raises(InputError, match="earlier launch"):
        launch(relaunch, False)
    launch(relaunch, True)
    summaries, one = sorted(checked(tmp_path).summaries, key=lambda s: s.end_time), Best(3)
    assert [bool(each.id) for each in summaries] == [bool(one(each)) for each in summaries]
    assert [s.job_step for s in summaries] == np.cumsum([s.length for s in summaries]).tolist()
    assert open_index(tmp_path).notes() == []


def test_the_clock_does_not_fall_when_a_file_and_its_slot_are_lost_twice(tmp_path):
    def pair(first):
        def work(first):
            always_look()
            env = wrap(Scripted(first), tmp_path, resume=True)
            yield play(env, 10)
            play(env, 5)
            env.close()

        one, other = Program(work, first), Program(work, first + 50)
        next(one), next(other), other.finish(), one.finish()
        (tmp_path / "episodes_1.hdf5").unlink()
        os.truncate(tmp_path / STATUS, (tmp_path / STATUS).stat().st_size * 2 // 3)

    pair(0), pair(100), pair(200)
    steps = [each.job_step for each in open_run(tmp_path).summaries]
    assert steps == sorted(steps)
    assert steps[-1] == 90 * 4


@pytest.mark.parametrize("recovers", [False, True])
def test_the_bookmark_counts_no_episode_that_a_full_disk_has_cost(tmp_path, recovers):
    def work():
        env = wrap(Scripted(), tmp_path, keep=rules())
        play(env, 20)
        make_room = fill_disk()
        play(env, 60)
        if recovers:
            make_room()
        env.close()

    launch(work)
    assert (len(open_run(tmp_path).summaries) == 80) == recovers
    launch(train, tmp_path, 80, 60)
    assert_one_filter(tmp_path)


def test_news_that_is_torn_or_emptied_costs_only_itself(tmp_path):
    with closing(OpenFolder(tmp_path)) as folder:
        teller, hearer = NewsFile(folder, 0), NewsFile(folder, 1)
        teller.tell(["whole"], 1000), teller.tell(["torn"], 1000)
        os.truncate(tmp_path / NEWS, (tmp_path / NEWS).stat().st_size - 4)
        assert hearer.hear() == ["whole"]
        teller.tell(["next"], 1000), hearer.tell(["own"], 1000)
        assert hearer.hear() == ["next"]
        teller.tell(["after the file was emptied" * 9], 10)
        assert hearer.hear() == ["after the file was emptied" * 9]
        assert hearer.hear() == []
