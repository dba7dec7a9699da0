"""One flat HDF5 file with D4RL's names: row i of every dataset is one transition."""

import math
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from recorder._base.arrays import Array
from recorder._formats.steps import Steps

_CHUNK_BYTES = 2**18


def write_transitions(target: Path, episodes: Iterable[Steps]) -> int:
    """Write the file, and return how many episodes it has.

    A last step is `terminals` or `timeouts`, never both: d3rlpy refuses that.
    """
    count = 0
    with h5py.File(target, "w") as file:
        for steps in episodes:
            previous: dict[str, Array] = {}
            for block in steps.blocks("observations"):
                for path, rows in block.items():
                    if path in previous:
                        rows = np.concatenate([previous[path], rows])
                    _append(file, f"observations{path}", rows[:-1])
                    _append(file, f"next_observations{path}", rows[1:])
                    previous[path] = rows[-1:]
            for role in ("actions", "rewards"):
                for block in steps.blocks(role):
                    for path, rows in block.items():
                        _append(file, role + path, rows)
            last = np.arange(steps.count) == steps.count - 1
            _append(file, "terminals", last & steps.terminated)
            _append(file, "timeouts", last & (not steps.terminated))
            count += 1
    return count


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
