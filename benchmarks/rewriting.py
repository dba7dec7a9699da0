"""A rewrite beside copying the bytes that it leaves, and `recorder copy` beside HDF5's own copy."""

import contextlib
import io
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from benchmarks.measure import Row, best_cpu
from recorder import Recorder, open_run
from recorder._cli import main

FILE, TRIES = "episodes_0.hdf5", 3
RUNS = {"4 KB": (600, 4000), "1 MB": (120, 10**6)}
"""How many episodes a run has, and the bytes of each."""


def rows() -> Iterator[Row]:
    """A rewrite's time includes choosing what stays. Unlike HDF5, `copy` checks every value."""
    for name, (count, size) in RUNS.items():
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch)
            _record(run, count, size)
            tries = np.array([_rewrite(run) for _ in range(TRIES)])
            ours, plain, left = tries.min(axis=0)
            work = f"A rewrite that leaves {left:.0f} episodes of {name}, against copying its bytes"
            beyond = 1e3 * (ours - 2 * plain) / left
            form = "twice that and {:.2f} ms an episode"
            yield Row(work, 1e3 * ours, 1e3 * plain, "ms", beyond, form, at_most=1)
            rivals = {"ours": partial(_copy, run), "HDF5": partial(_copy_with_hdf5, run)}
            ours, plain = best_cpu(rivals, TRIES).values()
            work = f"`copy` of {count} episodes of {name}, against HDF5's own copy"
            yield Row(work, 1e3 * ours, 1e3 * plain, "ms", ours / plain, "{:.1f}x the CPU")


def _record(run: Path, count: int, size: int) -> None:
    random, ends = np.random.default_rng(0), np.arange(10)[None].repeat(20, axis=0) == 9
    with Recorder(run, 20, keep=lambda summary: True) as recorder:
        for _ in range(count // 20):
            observations = random.integers(0, 256, (20, 10, size // 10), np.uint8)
            buffers = {"observations": observations, "rewards": random.random((20, 10))}
            recorder.record(buffers | {"actions": ends}, layout="env_major", ends=ends)


def _rewrite(run: Path) -> tuple[float, float, int]:
    """The CPU seconds of the call that rewrites and of a plain copy, and the episodes left."""
    logging.disable()  # the note that the run has been thinned
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copy(run / FILE, folder))
        with Recorder(folder, 20, resume=True, max_size=path.stat().st_size * 3 // 2) as recorder:
            started = time.process_time()
            recorder.record_step({"rewards": np.zeros(20)})
            rewritten = time.process_time()
            with path.open("rb") as old, Path(folder, "plain").open("wb") as new:
                shutil.copyfileobj(old, new, 2**20)
                os.fsync(new.fileno())
            plain, left = time.process_time() - rewritten, len(open_run(folder))
    logging.disable(logging.NOTSET)
    return rewritten - started, plain, left


def _copy(run: Path, folder: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if main(["copy", str(run), "--out", str(folder / "copy")]):
            raise RuntimeError("The copy has failed.")


def _copy_with_hdf5(run: Path, folder: Path) -> None:
    with h5py.File(run / FILE) as old, h5py.File(folder / FILE, "w") as new:
        for name in old:
            old.copy(name, new)
