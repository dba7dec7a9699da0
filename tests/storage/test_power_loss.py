"""A run after power loss: any subset of the writes since each file's last sync is gone."""

import itertools
import os
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import h5py
import numpy as np
import pytest

from recorder import Every, FormatError, Recorder, open_run, wrap
from recorder._storage.journal import file as journal
from recorder._storage.journal import pace
from recorder._storage.writer import RankWriter, recover
from scripted import Scripted, cell_of, checked, length_of, numbers, play
from support import add_episode, count_numbered, keep_all, numbered, write_numbered

FILE, JOURNAL, LOG = "episodes_0.hdf5", "episodes_0.hdf5.journal", "episodes_0.hdf5.log"
SECTOR = 512
SYNC_AFTER = {0, 1, 4, 6, 7, 10}


@contextmanager
def noting_writes(log, now):
    """Append (name, what, offset, data, `now.safe`) to `log` for each write, cut and sync."""
    real_write, real_truncate = os.pwrite, os.ftruncate

    def note(fd, what, offset, data):
        name = os.path.basename(os.readlink(f"/proc/self/fd/{fd}"))
        if (name, offset) == (LOG, 0):  # it was emptied as it was opened
            log.append((name, "cut", 0, None, now.safe))
        log.append((name, what, offset, data, now.safe))

    def write(fd, data, offset):
        note(fd, "write", offset, bytes(data))
        return real_write(fd, data, offset)

    def truncate(fd, size):
        note(fd, "cut", size, None)
        real_truncate(fd, size)

    with (
        mock.patch.multiple(
            os, pwrite=write, ftruncate=truncate, fsync=lambda fd: note(fd, "sync", 0, None)
        ),
        mock.patch.object(pace.SyncPace, "is_due", lambda self: now.number in SYNC_AFTER),
    ):
        yield


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The first bytes, and then (name, what, offset, data, episodes that must survive)."""
    folder, log, now = tmp_path_factory.mktemp("run"), [], SimpleNamespace(safe=0)
    recorder = Recorder(folder, 1, keep=keep_all)
    first = (folder / FILE).read_bytes()
    with noting_writes(log, now):
        for now.number in range(13):
            if now.number == 5:  # a reader makes synced commits wait in the journal
                notebook = h5py.File(folder / FILE)
            elif now.number == 9:
                notebook.close()
            add_episode(recorder, numbered(now.number))
            now.safe = now.number + 1 if now.number in SYNC_AFTER else now.safe
        recorder.close()
    log.append((FILE, "end", 0, None, 13))
    return first, log


def apply(data, what, offset, written):
    if what == "cut":
        del data[offset:]
    else:
        data.extend(bytes(max(offset - len(data), 0)))
        data[offset : offset + len(written)] = written


def sectors(offset, data):
    edges = [offset, *range(offset - offset % SECTOR + SECTOR, offset + len(data), SECTOR)]
    for low, high in itertools.pairwise([*edges, offset + len(data)]):
        yield "write", low, data[low - offset : high - offset]


def images(history, each, *, syncs_work=True):
    first, log = history
    random = np.random.default_rng(0)
    names = (FILE, JOURNAL, LOG, *(entry[0] for entry in log))
    synced = {name: bytearray(first if name == FILE else b"") for name in names}
    unsynced = {name: [] for name in synced}
    for name, what, offset, data, safe in log:
        # A write in the middle of applying is much like the next, so take only some of those.
        for _ in range(each if what != "write" or len(data) != SECTOR else random.random() < 0.2):
            image = {}
            for file, events in unsynced.items():
                image[file], share = bytearray(synced[file]), random.choice([0, 0.5, 0.97, 1])
                for event in events:
                    if random.random() < share:
                        apply(image[file], *event)
            yield image, safe
        if what == "sync" and syncs_work:
            for event in unsynced[name]:
                apply(synced[name], *event)
            unsynced[name] = []
        elif what in ("write", "cut"):
            unsynced[name] += [(what, offset, None)] if what == "cut" else sectors(offset, data)


def check(folder, image, safe):
    for name, data in image.items():
        (folder / name).write_bytes(data)
    found = count_numbered(open_run(folder))
    assert found >= safe
    recover(folder / FILE)
    write_numbered(folder, 1, resume=True)
    with h5py.File(folder / FILE) as file:
        assert len(file["summaries/number"]) == found + 1
        assert count_numbered(file[f"episode{n}"] for n in range(found + 1)) == found + 1


@pytest.mark.slow
def test_power_loss_never_costs_a_synced_episode(history, tmp_path):
    with mock.patch("os.fsync"):
        count = sum(check(tmp_path, *each) is None for each in images(history, each=7))
    print(f"{count} images")
    assert count > 400


@pytest.mark.slow
def test_power_loss_under_wrap_leaves_true_summaries_counts_and_steps(tmp_path, monkeypatch):
    """Two episodes in three have only a summary, which waits in a log that is never synced."""
    monkeypatch.setattr(RankWriter, "log_bytes", 1000)
    options = {"columns": lambda observation, info: {"cell": info["cell"]}, "track": ["cell"]}
    live, log, now = tmp_path / "live", [], SimpleNamespace(safe=0)
    with wrap(Scripted(), live, keep=Every(3), **options) as env:
        env.reset()
        env.unwrapped.number, first = -1, (live / FILE).read_bytes()
        with noting_writes(log, now):
            for now.number in range(8):
                play(env, 3)
                now.safe = now.number + 1 if now.number in SYNC_AFTER else now.safe
    counts = set()
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    for index, (image, safe) in enumerate(itertools.islice(images((first, log), 1), 0, None, 2)):
        (folder := tmp_path / str(index)).mkdir()
        for name, data in image.items():
            (folder / name).write_bytes(data)
        played = numbers(found := checked(folder))
        assert (played, len(found) >= safe) == (list(range(len(played))), True)
        with wrap(Scripted(len(played)), folder, resume=True, on_error="raise", **options) as env:
            play(env, 1)
        played, found = range(len(played) + 1), checked(folder)
        *earlier, last = np.cumsum([*map(length_of, played)]).tolist()
        steps = [summary.job_step for summary in found.summaries]
        assert (numbers(found), steps[:-1], steps[-1] >= last) == ([*played], earlier, True)
        cells = Counter(c for n in played for c in {cell_of(n, t + 1) for t in range(length_of(n))})
        visits = found.visits("cell")
        assert dict(zip(visits["value"], visits["episodes"], strict=True)) == cells
        counts.add(len(played))
    assert len(counts) > 10


def test_a_log_that_outlives_the_commit_before_it_is_void(tmp_path):
    live, left = tmp_path / "live", tmp_path / "left"
    left.mkdir()
    with wrap(Scripted(), live, keep=[]) as env:
        env.reset()
        env.unwrapped.number = -1
        (left / FILE).write_bytes((live / FILE).read_bytes())
        play(env, 2)
        (log,) = live.glob("*.log")
        (left / log.name).write_bytes(log.read_bytes())
    assert numbers(checked(left)) == []
    with wrap(Scripted(2), left, keep=[], resume=True) as env:
        play(env, 1)
    assert numbers(checked(left)) == [2]


def test_on_a_disk_that_ignores_syncs_that_check_fails(history, tmp_path):
    with mock.patch("os.fsync"), pytest.raises((FormatError, AssertionError)):
        for image, _ in images(history, each=2, syncs_work=False):
            check(tmp_path, image, 0)


class Disk:
    """A clock that only we move, and a sync that takes so long by it."""

    def __init__(self, monkeypatch, sync_seconds):
        self.now = self.waited = 0.0

        def fsync(fd):
            self.now += sync_seconds
            self.waited += sync_seconds

        monkeypatch.setattr(os, "fsync", fsync)
        for module in (pace, journal):
            monkeypatch.setattr(module, "time", mock.Mock(monotonic=lambda: self.now))


def seen_by_h5py(folder):
    with h5py.File(folder / FILE) as file:
        return len(file["summaries/number"])


@pytest.mark.parametrize(
    ("sync_seconds", "pause"), [(1e-4, 0.01), (0.5, 40)], ids=["cheap", "rare"]
)
def test_plain_h5py_sees_each_episode_at_once(tmp_path, monkeypatch, sync_seconds, pause):
    disk = Disk(monkeypatch, sync_seconds)
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        for number in range(30):
            add_episode(recorder, {"x": [0]})
            assert seen_by_h5py(tmp_path) == number + 1
            disk.now += pause


def test_on_a_slow_disk_syncing_takes_a_twentieth_of_the_time(tmp_path, monkeypatch):
    disk = Disk(monkeypatch, 0.03)
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        disk.waited = 0
        for _ in range(150):
            add_episode(recorder, {"x": [0]})
            disk.now += 0.3
        assert 0.04 < disk.waited / disk.now < 0.06
        assert len(open_run(tmp_path)) == 150


def test_however_slow_the_disk_any_call_syncs_within_ten_seconds(tmp_path, monkeypatch):
    disk = Disk(monkeypatch, 5)
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        for _ in range(2):
            add_episode(recorder, {"x": [0]})
        assert seen_by_h5py(tmp_path) == 1
        disk.now += 10
        recorder.record_step({"x": [0]})
        assert seen_by_h5py(tmp_path) == 2
        add_episode(recorder, {"x": [0]})
    assert seen_by_h5py(tmp_path) == 3


def test_new_names_are_synced(tmp_path, monkeypatch, cli):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))

    def inodes(*paths):
        return {(tmp_path / path).stat().st_ino for path in paths}

    write_numbered(tmp_path / "a/b", 0)
    assert inodes(".", "a", "a/b", f"a/b/{FILE}") <= set(synced)
    synced.clear()
    with Recorder(tmp_path / "a/b", 1, resume=True):
        assert inodes("a/b") <= set(synced)  # the journal's name
    cli("copy", tmp_path / "a/b", "--out", tmp_path / "c")
    assert inodes(f"c/{FILE}", "c") <= set(synced)
    assert {synced[-1]} == inodes(".")
