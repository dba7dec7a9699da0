"""`videos_{rank}.hdf5`, of the fork of RND that wrote HDF5."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from recorder._base.arrays import Array
from recorder._formats.sources import NO_STEPS, OldEpisode, Source, sources_by_name

_NAME = re.compile(r"videos_(\d+)\.hdf5")
_GROUP = re.compile(r"episode(\d+)")
_BLOCK_BYTES = 16 * 2**20


def find(files: list[Path]) -> list[Source]:
    """The files of this format among `files`."""
    return sources_by_name(files, _NAME, read)


def read(path: Path) -> Iterator[OldEpisode | str]:
    """A group without attributes is the running episode. The rows count, whatever `l` says."""
    with h5py.File(path, "r", locking=False) as file:
        numbered = sorted((int(m[1]), name) for name in file if (m := _GROUP.fullmatch(name)))
        if not numbered:
            raise ValueError("it has no groups episode0, episode1, ...")
        for _, name in numbered:
            group = _member(file, name)
            if not len(group.attrs):
                yield "that never finished"
                continue
            datasets = {key: _checked(_member(group, key)) for key in group}
            length = max(map(len, datasets.values()), default=0)
            if not length:
                yield NO_STEPS
                continue
            info = dict(group.attrs)
            for key in {"places", "visited_rooms"}.intersection(info):
                info[key] = set(map(int, info[key]))
            yield OldEpisode(
                length=length,
                score=info["r"],
                columns={key: _blocks(dataset) for key, dataset in datasets.items()},
                env=info.get("env_id", 0),
                rooms=info.get("places", ()),
                info=info,
            )


def _member(group: h5py.Group, name: str) -> Any:
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{name} is a link that may point outside the file")
    return group[name]


def _checked(dataset: h5py.Dataset) -> h5py.Dataset:
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"{dataset.name} points outside the file")
    # Deflate gains at most about 1,000 to 1; the fork itself compresses nothing.
    stored = min(dataset.id.get_storage_size(), dataset.file.id.get_filesize())
    if dataset.nbytes > stored * (1100 if dataset.compression else 1):
        raise ValueError(f"{dataset.name} has shape {dataset.shape}, which goes past its data")
    return dataset


def _blocks(dataset: h5py.Dataset) -> Iterator[Array]:
    size = max(1, _BLOCK_BYTES * len(dataset) // max(dataset.nbytes, 1))
    for start in range(0, len(dataset), size):
        yield dataset[start : start + size]
