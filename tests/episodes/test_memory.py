import tracemalloc

import numpy as np
import pytest

from recorder import Recorder, open_run
from recorder._data import spill
from support import add_episode


@pytest.fixture
def traced():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def test_dropped_episodes_leave_no_memory_behind(tmp_path, traced):
    half = np.random.default_rng(0).integers(0, 2, (1, 1, 2**19), np.uint8).repeat(2, axis=1)
    half = np.sort(half)
    with Recorder(tmp_path, 1, keep=lambda summary: False) as recorder:
        for number in range(2000):
            recorder.record({"x": half}, layout="env_major")
            recorder.record({"x": half[:, :1]}, layout="env_major", ends=[[True]])
            if number == 100:
                after_100 = traced()
        assert traced() - after_100 < 2**20


def test_an_endless_episode_spills_to_disk_and_comes_back(tmp_path, traced, monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BUDGET", 2**21)

    def noise(number):
        return np.random.default_rng(number).integers(0, 256, (10, 100_000), np.uint8)

    with Recorder(tmp_path, 1, keep=lambda summary: summary.start_step > 0) as recorder:
        for _ in range(2):  # the first is dropped, so the second reuses its slots
            for number in range(30):
                recorder.record({"x": noise(number)[None]}, layout="env_major")
            assert traced() < 6 * 2**20
            add_episode(recorder, {"x": noise(30)})
        assert recorder._writer.store._num_slots * 2**14 < 35 * 2**20
    assert np.array_equal(open_run(tmp_path)[0]["x"], np.concatenate([*map(noise, range(31))]))
    assert [path.name for path in tmp_path.iterdir()] == ["episodes_0.hdf5"]
