"""The slicer, through the public API."""

import tempfile
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorder import EpisodeEnd, Recorder, open_run
from recorder._data import packing
from recorder._recording.buffers.blocks import step_buffer
from support import add_episode, keep_all, one_episode


def naive(stream, done, mask, env):
    """One row at a time: the rows of each finished episode of `env`."""
    episodes, rows = [], []
    for t in range(len(done)):
        if mask[t, env]:
            rows.append(t)
        if done[t, env] and rows:
            episodes.append({name: column[rows, env] for name, column in stream.items()})
            rows = []
    return episodes


@given(
    seed=st.integers(0, 2**32),
    envs=st.integers(1, 4),
    blocks=st.lists(st.integers(1, 12), min_size=1, max_size=8),
    layout=st.sampled_from(["env_major", "time_major"]),
    way=st.sampled_from(["ends", "starts", "list", "list at 0"]),
    masked=st.booleans(),
    rate=st.sampled_from([0.05, 0.3, 0.9]),
    buffer_steps=st.sampled_from([1, 7, 20, 4096]),
)
def test_the_slicer_equals_a_naive_one(seed, envs, blocks, layout, way, masked, rate, buffer_steps):
    random = np.random.default_rng(seed)
    shape = (sum(blocks) + 1, envs)
    stream = {
        "pixels": random.integers(0, 255, (*shape, 1100), np.uint8),
        "rewards": random.normal(size=shape).astype(np.float32) * 1e3,
        "room": random.integers(-1, 4, shape),
    }
    done = random.random(shape) < rate
    done[-1] = False  # one more row, in which `starts` can report the last real one's end
    mask = random.random(shape) < (0.8 if masked else 2)
    first = np.roll(done, 1, axis=0)

    def arranged(array):
        return array.swapaxes(0, 1).copy() if layout == "env_major" else array.copy()

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.multiple(step_buffer, MAX_STEPS=buffer_steps, _FIRST_STEPS=1),
        mock.patch.object(packing, "MAX_CHUNK_ROWS", 4),
    ):
        with Recorder(folder, envs, keep=lambda s: s.length % 3 != 0) as recorder:
            start = 0
            for size in [*blocks, 1]:
                cut = random.integers(envs)  # the lumps differ from call to call
                for low, high in [(0, cut), (cut, envs)][not cut :]:
                    rows = np.s_[start : start + size, low:high]
                    if way.startswith("list"):
                        flags, offset = (done, 1) if way == "list" else (first, 0)
                        found = random.permutation(np.argwhere(flags[rows]))
                        ends = {"ends": [EpisodeEnd(env=e, stop=t + offset) for t, e in found]}
                    else:
                        ends = {way: arranged((done if way == "ends" else first)[rows])}
                    buffers = {name: arranged(column[rows]) for name, column in stream.items()}
                    valid = arranged(mask[rows]) if masked else True
                    recorder.record(buffers, layout=layout, first_env=low, mask=valid, **ends)
                    for buffer in buffers.values():
                        buffer[...] = 99
                start += size
        run = open_run(folder)
        for env in range(envs):
            summaries, steps = [s for s in run.summaries if s.env == env and not s.cut_short], 0
            for summary, rows in zip(summaries, naive(stream, done, mask, env), strict=True):
                rooms = rows["room"].tolist()
                assert (summary.length, summary.start_step) == (len(rooms), steps)
                assert summary.score == np.cumsum(rows["rewards"], dtype=float)[-1]
                assert summary.room_steps == {room: steps + rooms.index(room) for room in rooms}
                assert (summary.id is not None) == (len(rooms) % 3 != 0)
                for name in rows if summary.id else ():
                    np.testing.assert_array_equal(run[summary.id][name], rows[name], strict=True)
                steps += len(rooms)


@pytest.mark.parametrize("dtype", ["f4", "longdouble", "i1", "?"])
def test_single_steps_give_the_summaries_of_one_block(tmp_path, dtype):
    random = np.random.default_rng(0)
    rewards = random.normal(size=(60, 3)).astype(dtype)
    ends, mask = random.random((2, 60, 3)) < [[[0.2]], [[0.8]]]
    found = [[], []]
    with Recorder(tmp_path / "block", 3, keep=found[0].append) as recorder:
        recorder.record({"rewards": rewards}, ends=ends, mask=mask, layout="time_major")
    with Recorder(tmp_path / "steps", 3, keep=found[1].append) as recorder:
        for t in range(60):
            for lump in (slice(0, 1), slice(1, 3)):
                flags = {"ends": ends[t, lump], "mask": mask[t, lump]}
                recorder.record_step({"rewards": rewards[t, lump]}, first_env=lump.start, **flags)
    block, steps = (
        sorted((s.env, s.start_step, s.length, s.score) for s in each) for each in found
    )
    assert steps == block
    assert len(block) > 20


def test_episodes_of_one_call_are_judged_env_by_env(tmp_path):
    seen = []
    with Recorder(tmp_path, 2, keep=seen.append) as recorder:
        ends = np.array([[0, 1], [1, 0], [0, 1], [1, 1]], np.float32)
        recorder.record({"x": np.zeros((4, 2))}, ends=ends, layout="time_major")
    assert [(s.env, s.length) for s in seen] == [(0, 2), (0, 2), (1, 1), (1, 2), (1, 1)]
    assert open_run(tmp_path).summaries == seen


@pytest.mark.parametrize("compression", ["gzip", "zstd", None])
def test_dtypes_shapes_and_bytes_come_back(tmp_path, compression):
    random = np.random.default_rng(0)
    dtypes = ["u1", "i2", ">i4", "u8", "f2", "f4", ">f8", "c8", "S3", "longdouble"]
    columns = {
        dtype: np.frombuffer(random.bytes(2100 * 6 * np.dtype(dtype).itemsize), dtype).reshape(
            -1, 2, 3
        )
        for dtype in dtypes
    }
    columns |= {"flag": random.random(2100) < 0.5, "né ok": np.array(["a", "né", "日本語"] * 700)}
    with Recorder(tmp_path, 1, compression=compression) as recorder:
        add_episode(recorder, columns)
    episode = open_run(tmp_path)[0]
    assert episode.columns == tuple(columns)
    for name, expected in columns.items():
        found = episode[name]
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()
        assert episode.read(name, 1000, 2050).tobytes() == expected[1000:2050].tobytes()


def test_nesting_comes_back(tmp_path):
    columns = {"observations": {"z": [1, 2], "a": ([3, 4], {"b": [5, 6]})}}
    episode = one_episode(tmp_path, columns, final_observation={"z": 7, "a": (8, {"b": "nine"})})
    np.testing.assert_equal(episode["observations"], columns["observations"])
    assert list(episode["observations"]) == ["z", "a"]
    assert isinstance(episode["observations/a"], tuple)
    assert episode.final_observation == {"z": 7, "a": (8, {"b": "nine"})}


def test_text_may_grow_and_shrink_within_an_episode(tmp_path):
    words = ["a", "né", "long" * 100, "b"]
    with Recorder(tmp_path, 1) as recorder:
        for word in words:
            recorder.record_step({"word": (word,)}, ends=[word == "b"])
    assert open_run(tmp_path)[0]["word"].tolist() == words


def test_cpu_tensors_are_accepted(tmp_path):
    import torch

    with Recorder(tmp_path, 2, keep=keep_all) as recorder:
        buffers = {"rewards": torch.tensor([[1.0, 2], [3, 4]]), "room": torch.ones(2, 2)}
        recorder.record(
            buffers, starts=torch.tensor([[1.0, 1], [0, 1]]), mask=True, layout="time_major"
        )
    (summary,) = [s for s in open_run(tmp_path).summaries if not s.cut_short]
    assert (summary.env, summary.score, summary.rooms) == (1, 2.0, {1})


def test_what_an_end_says_reaches_the_summary(tmp_path):
    columns = {"rews_ext": [1.0, 1.0], "room": [4, 4]}
    end = {
        "score": 400,
        "rooms": {7},
        "seed": 2**64 - 1,
        "terminated": np.True_,
        "truncated": False,
    }
    summary = one_episode(tmp_path, columns, **end).summary
    assert (summary.score, summary.rooms, summary.seed) == (400, {4, 7}, 2**64 - 1)
    assert (summary.terminated, summary.truncated, summary.room_steps) == (
        True,
        False,
        {4: 0, 7: 1},
    )
    assert one_episode(tmp_path / "sum", columns).summary.score == 2
