"""Work that has no peer to compare with: many envs, small calls, and a resume."""

import logging
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.measure import TRIES, Row
from recorder import EpisodeEnd, Recorder, wrap

FAST_ENVS, FAST_STEPS = 4096, 300


def rows() -> Iterator[Row]:
    seconds = _least(default_rule)
    work = "`wrap` on 4,096 native CartPoles, 300 steps, the default rule"
    yield Row(work, seconds, None, "s", 1e6 * seconds / FAST_ENVS / FAST_STEPS, "{:.2f} µs a step")
    for workload, work in (
        (short_episode, "A call that keeps one short episode"),
        (scalar_columns, "A call with 11 scalar columns, episodes of random length"),
    ):
        milliseconds = 1e3 * _least(workload)
        yield Row(work, milliseconds, None, "ms", milliseconds, "{:.2f} ms a call")
    seconds = _least(resume, tries=1)
    yield Row("Resuming a million summaries", seconds, None, "s", seconds, "{:.1f} s")
    size = _least(many_envs, tries=1) / 2**20
    work = "16,384 envs with 244-byte rows, 300 steps"
    yield Row(work, size, None, "MiB", size, "{:.0f} MiB extra", at_most=832)


def _least(workload: Callable[[Path], float], tries: int = TRIES) -> float:
    """Each try has a fresh process, so that no earlier peak of memory counts."""
    figures = []
    for _ in range(tries):
        with (
            tempfile.TemporaryDirectory() as folder,
            multiprocessing.get_context("spawn").Pool(1) as pool,
        ):
            figures.append(pool.apply(workload, (Path(folder),)))
    return min(figures)


def step_fast_envs(envs: gymnasium.vector.VectorEnv) -> None:
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(2, size=(FAST_STEPS, FAST_ENVS)):
        envs.step(actions)
    envs.close()


def default_rule(folder: Path) -> float:
    """CPU seconds for 4,096 native CartPoles."""
    started = time.process_time()
    step_fast_envs(wrap(gymnasium.make_vec("CartPole-v1", FAST_ENVS), folder))
    return time.process_time() - started


def short_episode(folder: Path) -> float:
    """CPU seconds for a call that keeps one CartPole episode."""
    buffers = {
        "observations": np.random.default_rng(0).random((1, 22, 4), np.float32),
        "actions": np.zeros((1, 22), np.int64),
        "rewards": np.ones((1, 22)),
    }
    ends = [EpisodeEnd(env=0, terminated=True, final_observation=buffers["observations"][0, 0])]
    with Recorder(folder, 1, keep=lambda summary: True) as recorder:
        started = time.process_time()
        for _ in range(1000):
            recorder.record(buffers, layout="env_major", ends=ends)
        return (time.process_time() - started) / 1000


def scalar_columns(folder: Path) -> float:
    """CPU seconds for a call with 11 columns of 128 x 128, and episodes of random length."""
    random = np.random.default_rng(0)
    buffers = {f"column{n}": random.random((128, 128), np.float32) for n in range(9)}
    buffers |= {"actions": random.integers(18, size=(128, 128)), "rewards": buffers["column0"]}
    flags = random.random((400, 128, 128)) < 1 / 2000
    with Recorder(folder, 128, keep=lambda summary: False) as recorder:
        started = time.process_time()
        for ends in flags:
            recorder.record(buffers, layout="env_major", ends=ends)
        return (time.process_time() - started) / len(flags)


def resume(folder: Path) -> float:
    """CPU seconds to resume a million summaries under the default rule."""
    random, envs = np.random.default_rng(0), 10_000
    with Recorder(folder, envs, keep=lambda summary: False) as recorder:
        for _ in range(100):
            row = {
                "rewards": random.integers(50, size=envs),
                "room": random.integers(24, size=envs),
            }
            recorder.record_step(row, ends=np.ones(envs, bool))
    started = time.process_time()
    Recorder(folder, envs, resume=True).close()
    return time.process_time() - started


def many_envs(folder: Path) -> float:
    """Bytes of extra memory for 16,384 envs with 244-byte rows, after 300 steps with no end."""
    random, envs = np.random.default_rng(0), 16_384
    row = {"actions": np.zeros((envs, 12), np.float32), "rewards": np.zeros(envs, np.float32)}
    logging.disable()  # the warning that no episode ended
    with Recorder(folder, envs, keep=[]) as recorder:
        before = resident("VmRSS")
        for _ in range(300):
            recorder.record_step({"observations": random.random((envs, 48), np.float32), **row})
        return resident("VmHWM") - before


def resident(field: str) -> int:
    """A size from Linux's status of this process, in bytes."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
