"""The appended pickles of random-network-distillation and of large-scale-curiosity."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recorder._formats.safe_pickle import read_pickles
from recorder._formats.sources import NO_STEPS, OldEpisode, Source, sources_by_name

_RND = re.compile(r"videos_(\d+)\.pk")
_CURIOSITY = re.compile(r"env(\d+)_(\d+)\.pk")


def find_rnd(files: list[Path]) -> list[Source]:
    """`videos_{rank}.pk`."""
    return sources_by_name(files, _RND, read)


def find_curiosity(files: list[Path]) -> list[Source]:
    """`env{rank}_{i}.pk`."""
    return sources_by_name(files, _CURIOSITY, read)


def read(path: Path) -> Iterator[OldEpisode | str]:
    """The two tools differ in their info: `r`, `places` and `env_id`, or only `ret`."""
    named = _CURIOSITY.fullmatch(path.name)
    for record in read_pickles(path):
        if not isinstance(record, dict) or not isinstance(record.get("info"), dict):
            raise ValueError("a record is no dict of arrays with an `info`")
        info = record.pop("info")
        columns = {name: _stacked(name, rows) for name, rows in record.items()}
        length = max(map(len, columns.values()), default=0)
        if not length:
            yield NO_STEPS
            continue
        yield OldEpisode(
            length=length,
            score=info["ret" if "ret" in info and "r" not in info else "r"],
            columns={name: [rows] for name, rows in columns.items()},
            env=info.get("env_id", int(named[2]) if named else 0),
            rooms=info.get("places", ()),
            info=info,
        )


def _stacked(name: str, rows: Any) -> Any:
    # A pickle can share one list many times over, and so describe an array of any size.
    if isinstance(rows, list) and any(isinstance(row, list | tuple) for row in rows):
        raise ValueError(f"{name} is a list of lists, expected numbers or arrays")
    return np.asarray(rows)
