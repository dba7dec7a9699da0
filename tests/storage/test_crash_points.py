"""Rebuild the files as of every write of a run, and look for a lost or broken episode."""

import os
from unittest import mock

import h5py
import numpy as np
import pytest

from recorder import FormatError, Recorder, open_run
from recorder._storage.journal import pages
from recorder._storage.writer import recover
from support import add_episode, count_numbered, keep_all, numbered

pytestmark = pytest.mark.slow

FILE, JOURNAL = "episodes_0.hdf5", "episodes_0.hdf5.journal"
EPISODES = 10  # the ninth makes HDF5 rebuild the root group's index


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The first bytes, then each write as (name, offset, data or None for a cut, acknowledged)."""
    folder, log, acknowledged = tmp_path_factory.mktemp("run"), [], 0
    real_write, real_truncate = os.pwrite, os.ftruncate

    def name_of(fd):
        return FILE if os.path.samestat(os.fstat(fd), (folder / FILE).stat()) else JOURNAL

    def write(fd, data, offset):
        log.append((name_of(fd), offset, bytes(data), acknowledged))
        return real_write(fd, data, offset)

    def truncate(fd, size):
        log.append((name_of(fd), size, None, acknowledged))
        real_truncate(fd, size)

    with Recorder(folder, 1, keep=keep_all, fsync=True) as recorder:
        first = (folder / FILE).read_bytes()
        with (
            mock.patch.multiple(os, pwrite=write, ftruncate=truncate),
            mock.patch.object(pages, "_TAIL_BYTES", 1024),  # as if the episodes were large
        ):
            for number in range(EPISODES):
                if number == 6:  # a reader makes two commits wait in the journal
                    notebook = h5py.File(folder / FILE)
                elif number == 8:
                    notebook.close()
                add_episode(recorder, numbered(number))
                acknowledged += 1
    return first, log, (folder / FILE).read_bytes()


def crash_states(history):
    first, log, last = history
    random = np.random.default_rng(0)
    files = {FILE: bytearray(first), JOURNAL: bytearray()}
    for name, offset, data, acknowledged in log:
        if data is None:
            del files[name][offset:]
            yield files, acknowledged
            continue
        assert offset <= len(files[name]), "a hole would need disk space later"
        for size in (random.integers(len(data)), len(data)):  # torn, then whole
            files[name][offset : offset + size] = data[:size]
            yield files, acknowledged
    assert files == {FILE: last, JOURNAL: b""}, "the log has missed a write"


def check(folder, files, acknowledged, names):
    for name in names:
        (folder / name).write_bytes(files[name])
    run = open_run(folder)  # which checks the summaries' checksums
    assert acknowledged <= len(run) <= acknowledged + 1
    recover(folder / FILE)
    with h5py.File(folder / FILE) as file:
        groups = [
            file[f"episode{n}"] for n in range(sum(name.startswith("episode") for name in file))
        ]
        assert count_numbered(groups) == len(run)


def test_no_crash_point_loses_or_breaks_an_episode(history, tmp_path):
    points = 0
    with mock.patch("os.fsync"):
        for points, (files, acknowledged) in enumerate(crash_states(history), 1):
            check(tmp_path, files, acknowledged, [FILE, JOURNAL])
            if points % 10 == 0:  # and through the journal, without recovering
                for name, data in files.items():
                    (tmp_path / name).write_bytes(data)
                assert count_numbered(open_run(tmp_path)) >= acknowledged
                assert (tmp_path / FILE).read_bytes() == files[FILE]
    assert points > 400


def test_without_the_journal_that_check_fails(history, tmp_path):
    with pytest.raises((FormatError, AssertionError, KeyError)):
        for files, acknowledged in crash_states(history):
            if acknowledged < 6:  # before the reader, so that only torn commits can be the cause
                check(tmp_path, files, acknowledged, [FILE])
