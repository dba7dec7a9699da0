"""Memory and time as episodes get long, files get full, and runs get large."""

import contextlib
import io
import logging
import multiprocessing
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import Row, best_cpu
from benchmarks.play import BLOCK, Play
from benchmarks.workloads import resident
from recorder import EpisodeEnd, Recorder, open_run
from recorder._cli import main


def rows() -> Iterator[Row]:
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        extra = fresh.apply(_hold_open)
    work = "128 Atari episodes held open for 4,500 steps, against their raw Riverraid frames"
    raw = 128 * 4500 * 4 * 84 * 84 / 1e6
    yield Row(work, extra / 1e6, raw, "MB", extra / 1e6, "{:.0f} MB extra", at_most=800)
    yield _many_episodes()
    yield from _large_runs()


def _hold_open() -> int:
    """The growth of the peak resident set, in bytes."""

    blocks = [buffers for buffers, _ in Play.of("ALE/Riverraid-v5", 8, 512).blocks("time_major")]
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = resident("VmRSS")
    with tempfile.TemporaryDirectory() as folder, Recorder(folder, 128) as recorder:
        for number, start in enumerate(range(0, 4500, BLOCK)):
            buffers = {name: rows[: 4500 - start] for name, rows in blocks[number % 4].items()}
            for first_env in range(0, 128, 8):
                recorder.record(buffers, layout="time_major", first_env=first_env)
        extra = resident("VmHWM") - before
        logging.disable()  # the warning that no episode ended
        return extra


def _many_episodes() -> Row:
    """Both files take their last 500 episodes in turns, each in a commit of its own."""
    columns, final = next(Play.of("CartPole-v1", 1, 22).episodes())
    buffers = {name: rows[None] for name, rows in columns.items()}

    def add(recorder: Recorder) -> float:
        started = time.process_time()
        recorder.record(
            buffers, layout="env_major", ends=[EpisodeEnd(env=0, final_observation=final)]
        )
        return time.process_time() - started

    with tempfile.TemporaryDirectory() as folder:
        pair = [Recorder(folder, 1, rank=rank, keep=lambda summary: True) for rank in range(2)]
        for recorder, count in zip(pair, (750, 19_750), strict=True):
            while recorder.kept_episodes < count:
                add(recorder)
        early, late = 1e3 * np.mean([[*map(add, pair)] for _ in range(500)], axis=0)
        for recorder in pair:
            recorder.close()
    work = "The 20,000th kept episode, against the 1,000th"
    return Row(work, late, early, "ms", late / early, "{:.2f}x", at_most=1.5)


def _large_runs() -> Iterator[Row]:
    def ls(folder: Path) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            main(["ls", str(folder), "--all", "--sort", "score", "--limit", "20"])

    works = {
        "`open_run`": open_run,
        "`table()`": lambda run: open_run(run).table(),
        "`ls --limit`": ls,
    }
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large"), Path(folder, "small")
        _write_summaries(large, 64, 1_000_000)
        _write_summaries(small, 6, 100_000)
        for name, work in works.items():
            rivals = {run.name: lambda _, run=run, work=work: work(run) for run in (large, small)}
            slow, quick = best_cpu(rivals).values()
            big, little = (_peak(work, run) for run in (large, small))
            label = f"{name}, a million summaries on 64 ranks against 100,000 on 6"
            yield Row(label, slow, quick, "s", slow / quick, "{:.1f}x", at_most=12)
            yield Row("The same in memory", big, little, "MB", big / little, "{:.1f}x", at_most=12)


def _write_summaries(folder: Path, ranks: int, total: int) -> None:
    """One-step episodes, of which one in a hundred is kept."""
    random, envs = np.random.default_rng(0), total // ranks
    for rank in range(ranks):
        with Recorder(folder, envs, rank=rank, keep=lambda s: s.env % 100 == 0) as recorder:
            row = {"rewards": random.random(envs), "room": random.integers(24, size=envs)}
            recorder.record_step(row, ends=np.ones(envs, bool))


def _peak(work: Callable[[Path], object], run: Path) -> float:
    tracemalloc.start()
    work(run)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6
