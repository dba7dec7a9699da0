"""Shuffled rows of Atari frames, as a learner reads them: speed, mixing and memory."""

import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import minari
import numpy as np

from benchmarks.measure import Row, best_cpu
from benchmarks.peers import DATASET, collect_with_minari
from benchmarks.play import Play, record_all
from recorder import open_run

ENVS, STEPS, BATCH = 32, 512, 256
COLUMNS = ("observations", "actions", "rewards")
REPEATS = 8
"""Our pass is over this many copies of the play, so that it outgrows the pool many times."""
PEER_ROWS = 1024
"""Plain h5py is too slow for a whole pass."""
_PEAK = """
import pathlib, re, sys, recorder
for batch in recorder.open_run(sys.argv[1]).batches(sys.argv[2:], 256):
    pass
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def rows() -> Iterator[Row]:
    """We shuffle through a pool. The peers do more: they draw each row from the whole run."""
    play = Play.of("ALE/MontezumaRevenge-v5", ENVS, STEPS)
    blocks = play.blocks("env_major")
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs, large = (Path(scratch, name) for name in ("ours", "minari", "large"))
        record_all(ours, ENVS, blocks, "env_major")
        record_all(large, ENVS, blocks * REPEATS, "env_major")
        collect_with_minari(theirs, play)
        places = _shuffled([len(episode) for episode in open_run(ours)])
        their_places = _shuffled([len(columns["actions"]) for columns, _ in play.episodes()])
        seconds = best_cpu(
            {
                "ours": partial(_with_batches, large, COLUMNS),
                "next": partial(_with_batches, large, (*COLUMNS, "next_observations")),
                "h5py": partial(_with_h5py, ours, places[:PEER_ROWS]),
                "minari": partial(_with_minari, theirs, their_places[:BATCH]),
            },
            tries=3,
        )
        command = [sys.executable, "-c", _PEAK, str(large), *COLUMNS, "next_observations"]
        peak = int(subprocess.check_output(command)) / 1024
    speed, unit = REPEATS * play.steps / seconds["ours"], "rows a CPU second"
    yield Row("Shuffled Atari rows", speed, None, unit, speed, "{:,.0f}", at_least=30_000)
    with_next = REPEATS * play.steps / seconds["next"]
    yield Row("The same with next observations", with_next, None, unit, with_next, "{:,.0f}")
    for name, peer, count in (("plain h5py", "h5py", PEER_ROWS), ("Minari", "minari", BATCH)):
        other = count / seconds[peer]
        work = f"Rows from our pool, against exactly uniform rows from {name}"
        yield Row(work, speed, other, unit, speed / other, "{:,.0f}x")
    size = REPEATS * play.columns["observations"].nbytes / 1e9
    work = f"Memory of the whole process, in a shuffled pass over {size:.1f} GB"
    yield Row(work, peak, None, "MB", peak, "{:.0f} MB", at_most=500)


def _shuffled(lengths: list[int]) -> list[list[int]]:
    """Every `[episode, row]`, in random order."""
    places = [(episode, row) for episode, length in enumerate(lengths) for row in range(length)]
    return np.random.default_rng(0).permutation(places).tolist()


def _with_batches(run: Path, columns: tuple[str, ...], _: Path) -> None:
    for _batch in open_run(run).batches(columns, BATCH, seed=0):
        pass


def _in_batches(places: list[list[int]]) -> Iterator[list[list[int]]]:
    return (places[start : start + BATCH] for start in range(0, len(places), BATCH))


def _with_h5py(run: Path, places: list[list[int]], _: Path) -> None:
    """Our file, held open with all its datasets, and read row by row."""
    with h5py.File(run / "episodes_0.hdf5") as file:
        keys = itertools.product({episode for episode, _ in places}, COLUMNS)
        datasets = {(episode, name): file[f"episode{episode}/{name}"] for episode, name in keys}
        for batch, name in itertools.product(_in_batches(places), COLUMNS):
            np.stack([datasets[episode, name][row] for episode, row in batch])


def _with_minari(folder: Path, places: list[list[int]], _: Path) -> None:
    """Minari gives whole episodes, so a batch reads each of its episodes once."""
    dataset = minari.MinariDataset(folder / DATASET / "data")
    for batch in _in_batches(places):
        taken = []
        for number, group in itertools.groupby(sorted(batch), key=lambda place: place[0]):
            episode, at = dataset[number], [row for _, row in group]
            taken.append([getattr(episode, name)[at] for name in COLUMNS])
        for column in zip(*taken, strict=True):
            np.concatenate(column)
