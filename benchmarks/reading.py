"""Read one small column of each of many short episodes, beside plain h5py."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py

from benchmarks.measure import Row, best_cpu
from benchmarks.play import Play, record_all
from recorder import open_run

ENVS, STEPS = 32, 768


def rows() -> Iterator[Row]:
    """h5py holds the file open and checks nothing. We lock it and check each column."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch)
        record_all(run, ENVS, Play.of("CartPole-v1", ENVS, STEPS).blocks("env_major"), "env_major")
        count = len(open_run(run))
        rivals = {"ours": partial(_ours, run), "h5py": partial(_with_h5py, run, count)}
        ours, plain = (1e6 * seconds / count for seconds in best_cpu(rivals).values())
    work = f"One small column of each of {count:,} episodes, against h5py held open"
    yield Row(work, ours, plain, "µs an episode", ours / plain, "{:.1f}x the CPU", at_most=1)


def _ours(run: Path, _: Path) -> None:
    with open_run(run) as opened:
        for episode in opened:
            episode["rewards"]


def _with_h5py(run: Path, count: int, _: Path) -> None:
    with h5py.File(run / "episodes_0.hdf5") as file:
        for number in range(count):
            file[f"episode{number}/rewards"][:]
