"""One flat HDF5 file with D4RL's names: row i of every dataset is one transition."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

from recorder._base.arrays import Array
from recorder._base.files import LateErrorFile
from recorder._formats.steps import Steps
from recorder._storage.journal.interrupts import InsideHDF5

_CHUNK_BYTES = 2**18
_NAMES = {"observations", "next_observations", "actions", "rewards", "terminals", "timeouts"}


def is_export(path: Path) -> bool:
    """Whether a file is empty, or holds what `write_transitions` writes and nothing else."""
    with suppress(OSError), h5py.File(path, "r", locking=False) as file:
        return set(file) == _NAMES
    return path.stat().st_size == 0


def write_transitions(target: Path, episodes: Iterable[Steps]) -> int:
    """Write the file, and return how many episodes it has."""
    count = 0
    with LateErrorFile(target, "w+") as disk:
        with InsideHDF5():
            file = h5py.File(disk, "w")
        try:
            for steps in episodes:
                for name, rows in _blocks(steps):
                    with InsideHDF5():
                        _append(file, name, rows)
                    disk.raise_error()
                count += 1
        finally:
            with InsideHDF5():
                file.close()
    return count


def _blocks(steps: Steps) -> Iterator[tuple[str, Array]]:
    """The rows that an episode adds to each dataset.

    A last step is `terminals` or `timeouts`, never both: d3rlpy refuses that.
    """
    previous: dict[str, Array] = {}
    for block in steps.blocks("observations"):
        for path, rows in block.items():
            if path in previous:
                rows = np.concatenate([previous[path], rows])
            yield f"observations{path}", rows[:-1]
            yield f"next_observations{path}", rows[1:]
            previous[path] = rows[-1:]
    for role in ("actions", "rewards"):
        for block in steps.blocks(role):
            for path, rows in block.items():
                yield role + path, rows
    last = np.arange(steps.count) == steps.count - 1
    yield "terminals", last & steps.terminated
    yield "timeouts", last & (not steps.terminated)


def _append(file: h5py.File, name: str, rows: Array) -> None:
    if rows.dtype.kind == "U":
        rows = rows.astype(h5py.string_dtype())
    elif name == "rewards" and rows.dtype.kind != "f":
        rows = rows.astype(float)
    shape = rows.shape[1:]
    if name not in file:
        size = min(4096, max(1, _CHUNK_BYTES // (rows.itemsize * math.prod(shape))))
        options = {"chunks": (size, *shape), "compression": "gzip", "compression_opts": 1}
        file.create_dataset(name, (0, *shape), rows.dtype, maxshape=(None, *shape), **options)
    dataset = file[name]
    if len(rows):
        dataset.resize(len(dataset) + len(rows), axis=0)
        dataset[-len(rows) :] = rows
