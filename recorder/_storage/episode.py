"""One kept episode, read on demand."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from h5py import check_string_dtype, h5a, h5d, h5g

from recorder._base.arrays import Array
from recorder._episodes.codecs import EMPTY_CHECKSUM, text_form
from recorder._episodes.names import FINAL_OBSERVATION
from recorder._episodes.nesting import under, unflatten
from recorder._episodes.schema import ColumnType
from recorder._episodes.summary import EpisodeSummary
from recorder._storage import values
from recorder._storage.file_format import group_name
from recorder._storage.journal.snapshot import snapshot
from recorder._storage.reader import RankFile, read_attribute, read_rows

_BLOCK_BYTES = 8 * 2**20


class _Contents(NamedTuple):
    checksums: dict[str, int]
    tuples: list[str]


class Episode:
    """The columns of a kept episode. Each read opens the file and closes it again.

    `episode["actions"]` is a `[T, ...]` array, or a dict or tuple of them if it was recorded so.
    A path such as `"observations/image"` picks one part.
    """

    def __init__(self, file: RankFile, number: int, summary: EpisodeSummary) -> None:
        self._file, self._number = file, number
        self.summary = summary

    def __len__(self) -> int:
        return self.summary.length

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(under(self.columns, name))

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __getitem__(self, name: str) -> Any:
        return self.read(name)

    def __repr__(self) -> str:
        shapes = (f"{p}: {c.dtype}{[len(self), *c.shape]}" for p, c in self._types.items())
        return f"<Episode {self.summary.id}, score {self.summary.score:g}; {', '.join(shapes)}>"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The path of every array, in the order recorded."""
        final = under(self._contents.checksums, FINAL_OBSERVATION)
        return tuple(path for path in self._contents.checksums if path not in final)

    @property
    def final_observation(self) -> Any:
        """The observation that the last action led to, or None if the recorder never saw it."""
        return self._final(check=True)

    @cached_property
    def info(self) -> dict[str, Any]:
        """What the caller passed as `EpisodeEnd.info`."""
        with self._group() as group:
            return dict(values.loads(read_attribute(group, "info")))

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> Any:
        """`episode[name][start:stop]`, decoding only the chunks that it needs."""
        start, stop, _ = slice(start, stop).indices(len(self))
        paths = self._paths(name)
        whole = stop - start == len(self)
        leaves = self._load(
            paths, start, max(start, stop), dict.fromkeys(paths, EMPTY_CHECKSUM) if whole else None
        )
        return unflatten(leaves, self._contents.tuples, name)

    def _blocks(self, name: str, *, check: bool = True) -> Iterator[Any]:
        """`episode[name]` in pieces of bounded size. The last piece checks the checksums."""
        paths = self._paths(name)
        fit = _BLOCK_BYTES // sum(self._types[path].nbytes for path in paths)
        size = 1 << max(fit.bit_length() - 1, 0)
        running = dict.fromkeys(paths, EMPTY_CHECKSUM) if check else None
        for start in range(0, len(self), size):
            leaves = self._load(paths, start, min(start + size, len(self)), running)
            yield unflatten(leaves, self._contents.tuples, name)

    def _final(self, *, check: bool) -> Any:
        leaves = self._final_leaves(check=check)
        return unflatten(leaves, self._contents.tuples, FINAL_OBSERVATION) if leaves else None

    def _final_leaves(self, *, check: bool = True) -> dict[str, Array]:
        """The arrays of the final observation by path; none if it is unknown."""
        paths = under(self._contents.checksums, FINAL_OBSERVATION)
        if not paths:
            return {}
        leaves = {}
        with self._group() as group:
            for path in paths:
                stored, found = read_rows(h5d.open(group, path.encode()), 0, None, EMPTY_CHECKSUM)
                if check:
                    self._check(path, found)
                leaves[path] = _given_form(stored)
        return leaves

    @property
    def _recipe(self) -> dict[str, Any]:
        return self._file.header.recipe(self.summary.env, self._number)

    @cached_property
    def _contents(self) -> _Contents:
        with self._group() as group:
            checksums = dict(json.loads(read_attribute(group, "adler32")))
            tuples = read_attribute(group, "tuples") if h5a.exists(group, b"tuples") else "[]"
            return _Contents(checksums, list(json.loads(tuples)))

    @cached_property
    def _types(self) -> dict[str, ColumnType]:
        paths = self.columns
        with self._group() as group:
            datasets = {path: h5d.open(group, path.encode()) for path in paths}
            return {p: ColumnType(_given_dtype(d.dtype), d.shape[1:]) for p, d in datasets.items()}

    def _paths(self, name: str) -> list[str]:
        paths = under(self.columns, name) if isinstance(name, str) else []
        if not paths:
            raise KeyError(
                f"Episode {self.summary.id} has no column {name!r}, only {', '.join(self.columns)}."
            )
        return paths

    def _load(
        self, paths: list[str], start: int, stop: int, running: dict[str, int] | None
    ) -> dict[str, Array]:
        """Read rows, carrying on the `running` checksums if there are any."""
        leaves = {}
        with self._group() as group:
            for path in paths:
                dataset = h5d.open(group, path.encode())
                if (length := dataset.shape[0]) != len(self):
                    raise ValueError(f"{path} has {length} rows, expected {len(self)}")
                stored, found = read_rows(dataset, start, stop, running[path] if running else 0)
                if running:
                    running[path] = found
                    if stop == len(self):
                        self._check(path, found)
                leaves[path] = _given_form(stored)
        return leaves

    def _check(self, path: str, found: int) -> None:
        if found != self._contents.checksums[path]:
            raise ValueError(f"{path} does not match its checksum")

    @contextmanager
    def _group(self) -> Iterator[Any]:
        """The low-level group: h5py's objects would cost as much as decoding a short episode."""
        with snapshot(self._file.path, f"episode {self.summary.id}") as file:
            group = h5g.open(file.id, group_name(self._number).encode())
            if read_attribute(group, "end_time") != self.summary.end_time:
                raise ValueError("it differs from its summary; was the file replaced?")
            yield group


def _given_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    text = check_string_dtype(stored)
    return np.dtype(f"U{text.length // 4}") if text and text.encoding == "utf-8" else stored


def _given_form(stored: Array) -> Array:
    return text_form(stored) if _given_dtype(stored.dtype).kind == "U" else stored
