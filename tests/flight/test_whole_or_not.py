"""A rewrite under kills, power loss, a full disk and signals leaves the old file or the new."""

import errno
import os
import signal
from contextlib import ExitStack, contextmanager
from unittest import mock

import h5py
import numpy as np
import pytest

from flying import FILE, MB, NEW, Flight, add_next, added, flown, fly, small_recorder
from recorder import FormatError, open_run, wrap
from recorder._storage.file_format import PLAN
from support import keep_all, python

CALLS = ("pwrite", "ftruncate", "fsync", "replace", "unlink")
SECTOR = 512


@pytest.fixture(scope="module")
def full_at(tmp_path_factory):
    """So many episodes fit. The next brings the first rewrite."""
    folder = tmp_path_factory.mktemp("probe")
    with small_recorder(folder) as recorder:
        while len(open_run(folder)) == recorder.total_episodes:
            add_next(recorder)
        return recorder.total_episodes - 1


@contextmanager
def after_each(names, look):
    """Call `look` with the name and the first argument after each of these calls of `os`."""

    def noting(name, real):
        def call(*arguments, **options):
            result = real(*arguments, **options)
            look(name, arguments[0])
            return result

        return call

    with mock.patch.multiple(os, **{name: noting(name, getattr(os, name)) for name in names}):
        yield


def is_new(fd):
    return os.readlink(f"/proc/self/fd/{fd}").endswith(NEW)


class Disk:
    """The names and the bytes of a folder after each call: as they are, and as last synced."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.files, self.states = folder, stack, {}, []
        self.synced_names, self.synced = self.read()
        self.acknowledged, self.ignores = 0, lambda fd: False

    def read(self):
        names = {}
        for path in self.folder.glob("*episodes*"):
            names[path.name] = inode = path.stat().st_ino
            if inode not in self.files:  # while it is open, no other file gets its number
                self.files[inode] = self.stack.enter_context(path.open("rb"))
        return names, {n: os.pread(file.fileno(), MB, 0) for n, file in self.files.items()}

    def look(self, call, fd):
        names, data = self.read()
        if call == "fsync" and not self.ignores(fd):
            inode = os.fstat(fd).st_ino
            if inode in data:
                self.synced = self.synced | {inode: data[inode]}
            else:
                self.synced_names = names
        self.states.append((names, data, self.synced_names, self.synced, self.acknowledged))


def history(folder, full_at, has_reader, ignores=lambda fd: False):
    """The states from the call that rewrites until the next, and the episodes that it leaves."""
    with ExitStack() as stack, small_recorder(folder, fsync=True) as recorder:
        add_next(recorder, full_at - 1)
        if has_reader:  # it makes commits wait in the journal
            stack.enter_context(h5py.File(folder / FILE))
        add_next(recorder)
        disk, left = Disk(folder, stack), None
        disk.ignores = ignores
        with after_each(CALLS, disk.look):
            for disk.acknowledged in range(full_at, full_at + 2):
                add_next(recorder)
                left = left or added(folder)[0]
    assert 3 < len(left) < full_at / 2
    return disk.states, left


def check(folder, files, acknowledged, left, *, resumes):
    """Return whether the files are those from after the rewrite."""
    for path in folder.iterdir():
        path.unlink()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    numbers, total = added(folder)
    assert acknowledged <= total <= acknowledged + 1
    assert numbers in (list(range(total)), left + list(range(left[-1] + 1, total)))
    if resumes:
        with small_recorder(folder, resume=True, max_size=None) as recorder:
            add_next(recorder)
        assert added(folder) == ([*numbers, total], total + 1)
        assert NEW not in os.listdir(folder)
        with h5py.File(folder / FILE) as file:
            assert all(f"episode{number}" in file for number in numbers)
    return len(numbers) < total


@pytest.mark.slow
@pytest.mark.parametrize("has_reader", [False, True])
def test_a_kill_after_each_write_leaves_the_old_file_or_the_new(
    tmp_path, full_at, has_reader, caplog
):
    states, left = history(tmp_path, full_at, has_reader)
    verdicts, before, at_random = [], {}, np.random.default_rng(0)
    with mock.patch("os.fsync"):
        for names, data, _, _, acknowledged in states:
            files = {name: data[inode] for name, inode in names.items()}
            # Of the writes of the two commits, which other tests try one by one, some will do.
            if files != before and (NEW in files or NEW in before or at_random.random() < 0.1):
                resumes = NEW not in files or at_random.random() < 0.1
                verdicts.append(check(tmp_path, files, acknowledged, left, resumes=resumes))
            before = files
    assert sum(NEW in names for names, *_ in states) > 30
    assert "journal" not in caplog.text
    assert verdicts == sorted(verdicts) and not verdicts[0] and verdicts[-1]


def after_power_loss(states):
    """Each name is as synced or as it was last, and so is each file, or each of its sectors."""
    random = np.random.default_rng(0)
    renamed = max(at for at, state in enumerate(states) if NEW in state[0])
    for names, data, synced_names, synced, acknowledged in states[renamed - 2 : renamed + 14]:
        for _ in range(4):
            files = {}
            for name, inode in (names if random.random() < 0.5 else synced_names).items():
                old, new = synced.get(inode, b""), data[inode]
                image = bytearray(
                    old if random.random() < 0.5 else old.ljust(len(new), b"\0")[: len(new)]
                )
                share = random.choice([0, 0.5, 1])
                for at in range(0, min(len(image), len(new)), SECTOR):
                    if random.random() < share:
                        image[at : at + SECTOR] = new[at : at + SECTOR]
                files[name] = bytes(image)
            yield files, acknowledged


@pytest.mark.slow
@pytest.mark.parametrize("has_reader", [False, True])
def test_power_loss_leaves_the_old_file_or_the_new(tmp_path, full_at, has_reader):
    states, left = history(tmp_path, full_at, has_reader)
    with mock.patch("os.fsync"):
        images = enumerate(after_power_loss(states))
        verdicts = {check(tmp_path, *image, left, resumes=at % 4 == 0) for at, image in images}
    assert verdicts == {False, True}


def test_without_a_sync_of_the_new_file_that_check_fails(tmp_path, full_at):
    states, left = history(tmp_path, full_at, has_reader=False, ignores=is_new)
    with pytest.raises((FormatError, AssertionError)):
        for image in after_power_loss(states):
            check(tmp_path, *image, left, resumes=False)


@contextmanager
def disk_with_room(room):
    """A new file may take so many bytes."""
    real = os.pwrite

    def write(fd, data, offset):
        if is_new(fd) and offset + len(data) > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(fd, data, offset)

    with mock.patch("os.pwrite", write):
        yield


@pytest.mark.parametrize("room", [0, 5000, 100_000, 230_000])
def test_a_full_disk_leaves_the_old_file_and_the_rewrite_is_tried_again(tmp_path, full_at, room):
    with small_recorder(tmp_path) as recorder:
        add_next(recorder, full_at)
        with disk_with_room(room), pytest.raises(OSError, match=r"No space.*episodes_0"):
            add_next(recorder)
        assert added(tmp_path) == (list(range(full_at + 1)), full_at + 1)
        assert NEW not in os.listdir(tmp_path)
        add_next(recorder)
    numbers, total = added(tmp_path)
    assert (total, numbers[-1]) == (full_at + 2, full_at + 1) and len(numbers) < total / 2


def test_under_wrap_a_disk_too_full_for_a_rewrite_ends_neither_training_nor_recording(
    tmp_path, caplog
):
    with wrap(Flight(range(50)), tmp_path, keep=keep_all, max_size=MB) as env:
        with disk_with_room(100_000):
            fly(env, 40)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= MB
        fly(env, 10)
    run = open_run(tmp_path)
    assert (len(run.summaries), flown(run)[-3:]) == (50, [47, 48, 49])
    assert caplog.text.count("No space left") == 1


@pytest.mark.parametrize("call", ["fsync", "replace", "ftruncate"])
@pytest.mark.parametrize("nth", [0, 1])
def test_a_disk_that_fails_as_the_files_change_places_loses_nothing(tmp_path, full_at, call, nth):
    real, seen = getattr(os, call), []

    def fail(*arguments, **options):
        if seen or (tmp_path / NEW).exists():
            seen.append(call)
            if len(seen) == nth + 1:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real(*arguments, **options)

    with small_recorder(tmp_path) as recorder:
        add_next(recorder, full_at)
        with mock.patch(f"os.{call}", fail), pytest.raises(OSError, match="Input/output"):
            add_next(recorder, 40)
        add_next(recorder, 3)
    numbers, total = added(tmp_path)
    assert (total, numbers[-1]) == (recorder.total_episodes, total - 1) and len(numbers) < total
    assert os.listdir(tmp_path) == [FILE]


@pytest.mark.parametrize("after", [0, 3, 12, 25, "fsync", "replace"])
def test_ctrl_c_waits_for_one_episode_at_most_and_recording_goes_on(tmp_path, full_at, after):
    writes, at_signal = [], []

    def look(call, fd):
        if call == "replace" or is_new(fd):
            if not at_signal and after in (len(writes), call):
                at_signal.append(len(writes))
                signal.raise_signal(signal.SIGINT)
            writes.append(call)

    with small_recorder(tmp_path) as recorder:
        add_next(recorder, full_at)
        with after_each(CALLS[:4], look), mock.patch("h5py.h5o.copy", wraps=h5py.h5o.copy) as copy:
            copies = []
            copy.side_effect = lambda *_: copies.append(len(writes)) or mock.DEFAULT
            with pytest.raises(KeyboardInterrupt):
                add_next(recorder)
        assert sum(at > at_signal[0] for at in copies) == 0
        numbers, total = added(tmp_path)
        assert (total, len(numbers) < total) == (full_at + 1, after == "replace")
        assert NEW not in os.listdir(tmp_path)
        add_next(recorder, 2)
    numbers, total = added(tmp_path)
    assert (total, numbers[-2:]) == (full_at + 3, [total - 2, total - 1])
    assert len(numbers) < total


SIGTERM_IN_A_REWRITE = """
import signal, sys, h5py
from flying import add_next, small_recorder

def copy(*arguments, real=h5py.h5o.copy):
    signal.raise_signal(signal.SIGTERM)
    real(*arguments)

h5py.h5o.copy = copy
add_next(small_recorder(sys.argv[1]), 100)
"""


def test_sigterm_in_a_rewrite_leaves_only_the_old_file(tmp_path, full_at):
    python(SIGTERM_IN_A_REWRITE, tmp_path, status=-signal.SIGTERM)
    assert added(tmp_path) == (list(range(full_at + 1)), full_at + 1)
    assert set(os.listdir(tmp_path)) <= {FILE, PLAN}


def test_a_handler_that_closes_the_recorder_in_a_rewrite_ends_that_quietly(tmp_path, full_at):
    def copy(*arguments, real=h5py.h5o.copy):
        signal.raise_signal(signal.SIGUSR1)
        real(*arguments)

    recorder = small_recorder(tmp_path)
    add_next(recorder, full_at)
    earlier = signal.signal(signal.SIGUSR1, lambda number, frame: recorder.close())
    try:
        with mock.patch("h5py.h5o.copy", copy):
            add_next(recorder)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert added(tmp_path) == (list(range(full_at + 1)), full_at + 1)
    assert set(os.listdir(tmp_path)) <= {FILE, PLAN}
