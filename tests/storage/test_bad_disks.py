"""Errors that come late, as on NFS, and a disk that stays full."""

import errno
import os
from unittest import mock

import numpy as np
import pytest

from recorder import Recorder, open_run
from recorder._data import spill
from recorder._storage import writer
from recorder._storage.journal import pace
from support import add_episode, count_numbered, keep_all, numbered


class Quota:
    """While `is_full`, new bytes turn to zeros, and only the next sync of that file says so."""

    def __init__(self, monkeypatch):
        self.is_full, failed, real = False, set(), os.pwrite

        def pwrite(fd, data, offset):
            if self.is_full and offset >= os.fstat(fd).st_size:
                failed.add(fd)
                data = bytes(len(data))
            return real(fd, data, offset)

        def fsync(fd):
            if fd in failed:
                failed.remove(fd)
                raise OSError(errno.EDQUOT, "Disk quota exceeded")

        monkeypatch.setattr(os, "pwrite", pwrite)
        monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("unsynced", [0, 3])
@pytest.mark.parametrize("room_comes_back", [False, True])
def test_a_late_error_is_raised_and_costs_nothing_synced(
    tmp_path, monkeypatch, unsynced, room_comes_back
):
    quota, recorder = Quota(monkeypatch), Recorder(tmp_path, 1, keep=keep_all)
    monkeypatch.setattr(pace.SyncPace, "is_due", lambda self: not 2 <= number < 2 + unsynced)
    with pytest.raises(OSError, match="quota") as error:
        for number in range(3 + unsynced):
            quota.is_full = number >= 2
            add_episode(recorder, numbered(number))
    assert (number, error.value.filename) == (2 + unsynced, str(tmp_path / "episodes_0.hdf5"))
    assert count_numbered(open_run(tmp_path)) == 2
    quota.is_full = not room_comes_back
    if room_comes_back:
        recorder.close()
    else:
        with pytest.raises(OSError, match="quota"):
            recorder.close()
    assert count_numbered(open_run(tmp_path)) == (3 + unsynced if room_comes_back else 2)


def test_a_late_error_loses_no_spilled_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BUDGET", 0)
    rows, quota = (
        np.random.default_rng(0).integers(0, 256, (4, 2**20), np.uint8),
        Quota(monkeypatch),
    )
    with Recorder(tmp_path, 1) as recorder:
        quota.is_full = True
        with pytest.raises(OSError, match="quota"):
            recorder.record({"x": rows[None, :2]}, layout="env_major")
        quota.is_full = False
        add_episode(recorder, {"x": rows[2:]})
    assert np.array_equal(open_run(tmp_path)[0]["x"], rows)


def test_a_disk_that_stays_full_costs_each_call_the_same(tmp_path):
    full, work = OSError(errno.ENOSPC, "No space left on device"), []
    with (
        Recorder(tmp_path, 1, keep=keep_all) as recorder,
        mock.patch("os.pwrite", side_effect=full),
        mock.patch.object(writer, "write_group", wraps=writer.write_group) as write_group,
    ):
        for number in range(20):
            write_group.reset_mock()
            with pytest.raises(OSError, match="No space"):
                add_episode(recorder, numbered(number))
            work.append(write_group.call_count)
    assert work == [1] * 20
    assert count_numbered(open_run(tmp_path)) == 20


def test_a_full_disk_keeps_the_commits_that_were_not_yet_synced(tmp_path, monkeypatch):
    monkeypatch.setattr(pace.SyncPace, "is_due", lambda self: False)
    recorder, real = Recorder(tmp_path, 1, keep=keep_all), os.pwrite
    add_episode(recorder, numbered(0))

    def pwrite(fd, data, offset):
        if offset + len(data) > os.fstat(fd).st_size:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(fd, data, offset)

    with mock.patch("os.pwrite", pwrite):
        for call in (lambda: add_episode(recorder, numbered(1)), recorder.close):
            with pytest.raises(OSError, match="No space"):
                call()
    assert [path.name for path in tmp_path.iterdir()] == ["episodes_0.hdf5"]
    assert count_numbered(open_run(tmp_path)) == 1
