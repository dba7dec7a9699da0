"""The HDF5 group of one kept episode: its columns, with its summary and checksums beside them."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from recorder._episodes.packing import PackedEpisode
from recorder._episodes.spill import Chunk
from recorder._episodes.summary import EpisodeSummary
from recorder._storage import hdf5
from recorder._storage.columns import write_column
from recorder._storage.file_format import group_name


class Contents(NamedTuple):
    """The list of a group's datasets."""

    checksums: dict[str, int]
    """By path, in the order recorded. The final observation's arrays are among them."""
    tuples: list[str]
    """The paths of the levels that were tuples."""


def write_group(
    file: Any,
    number: int,
    summary: EpisodeSummary,
    episode: PackedEpisode,
    load: Callable[[Chunk], bytes],
) -> None:
    """Write kept episode `number`. Its info must be JSON already."""
    group = hdf5.create_group(file, group_name(number))
    for path, column in episode.columns.items():
        write_column(group, path, column, load)
    checksums = {path: column.checksum for path, column in episode.columns.items()}
    attributes = {
        "env": summary.env,
        "length": summary.length,
        "score": summary.score,
        "rooms": np.array(sorted(summary.rooms), np.int64),
        "start_step": summary.start_step,
        "end_time": summary.end_time,
        "terminated": summary.terminated,
        "truncated": summary.truncated,
        "seed": None if summary.seed is None else np.uint64(summary.seed),
        "reason": summary.reason,
        "info": episode.info,
        "adler32": json.dumps(checksums, separators=(",", ":")),
        "tuples": json.dumps(episode.tuples) if episode.tuples else None,
    }
    for name, value in attributes.items():
        if value is not None:
            hdf5.write_attribute(group, name, value)


def read_contents(group: Any) -> Contents:
    """What an open group holds."""
    checksums = json.loads(hdf5.read_attribute(group, "adler32"))
    tuples = json.loads(hdf5.optional_attribute(group, "tuples", "[]"))
    return Contents(dict(checksums), list(tuples))
