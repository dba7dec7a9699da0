"""One kept episode in its file, read on demand."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from h5py import h5a, h5d, h5g

from recorder._base.arrays import Array
from recorder._base.cached import cached
from recorder._base.errors import EpisodeGone, InputError, NotFound
from recorder._data.codecs import EMPTY_CHECKSUM
from recorder._data.footage import FILM, FILM_BYTES, SCENE, SCENES
from recorder._data.names import FINAL_OBSERVATION, given_rows, mask_path, under, unflatten
from recorder._data.packing import rows_that_fit
from recorder._data.schema import ColumnType
from recorder._data.summary import EpisodeSummary
from recorder._storage import json_values
from recorder._storage.columns import FetchedRows, column_type, fetch_rows
from recorder._storage.episode_group import Contents, read_contents
from recorder._storage.file_format import group_name
from recorder._storage.hdf5 import optional_attribute, read_attribute
from recorder._storage.header import Header
from recorder._storage.journal.sessions import ReadSession, as_damage, read_file

T = TypeVar("T")
MAX_SCENE_BYTES = 2**30

ORIGIN = "origin"
"""The attribute of a copied episode that says where it came from."""

_BLOCK_BYTES = 8 * 2**20


class StoredEpisode:
    """A kept episode as the commands, the viewer and the exports see it.

    `Episode` is its public face. It pickles as its path, number and summary alone.
    """

    def __init__(
        self, path: Path, number: int, summary: EpisodeSummary, header: Header | None = None
    ) -> None:
        """Without the file's `header`, that is read when it is needed."""
        self.path, self.number, self.summary = path, number, summary
        self._header = header
        self._contents: Contents | None = None
        self._verified: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredEpisode, (self.path, self.number, self.summary)

    def __len__(self) -> int:
        return self.summary.length

    def __contains__(self, name: object) -> bool:
        return bool(_below(self.columns, name))

    def __getitem__(self, name: str) -> Any:
        return self.read(name)

    @property
    def header(self) -> Header:
        """The header of the episode's file."""
        if self._header is None:
            self._header = read_file(self.path, lambda s: Header.read(s.file, self.path))
        return self._header

    @property
    def recipe(self) -> dict[str, Any]:
        """The stored description of the episode's env; empty if there is none."""
        return self.header.recipe(self.summary.env, self.number)

    @property
    def contents(self) -> Contents:
        """The checksum of each dataset, and the levels that were tuples."""
        return self._contents or self.with_group(self.contents_of)

    @property
    def columns(self) -> tuple[str, ...]:
        """The path of every array that has a row for each step, in the order recorded."""
        return self.contents.columns

    @cached
    def final_paths(self) -> list[str]:
        """The paths of the final observation's arrays; none if it is unknown."""
        return under(self.contents.checksums, FINAL_OBSERVATION)

    @cached
    def types(self) -> dict[str, ColumnType]:
        """The dtype and row shape of each of `columns`."""
        paths = self.columns
        return self.with_group(lambda group: {path: column_type(group, path) for path in paths})

    @cached
    def info(self) -> dict[str, Any]:
        """What the caller passed as `EpisodeEnd.info`."""
        return self.with_group(lambda group: dict(json_values.loads(read_attribute(group, "info"))))

    @cached
    def reset(self) -> dict[str, Any]:
        """How the episode began, beyond its seed; empty if a wrapper noted nothing."""
        return self._json("reset")

    @cached
    def after_action(self) -> dict[str, bool]:
        """True for each column that a wrapper's `columns` made, and False for its annotations."""
        return self._json("after_action")

    @cached
    def origin(self) -> dict[str, Any] | None:
        """For a copy, the `run`, `run_id` and `id` under which the episode was recorded."""
        return self._json(ORIGIN) or None

    @cached
    def scene(self) -> dict[str, Any]:
        """The `name` of the episode's scene, and what else it takes to draw it. Empty for none."""
        return self._json(SCENE)

    @property
    def has_film(self) -> bool:
        """Whether the episode was filmed."""
        return FILM_BYTES in self.contents.checksums

    def __eq__(self, other: object) -> bool:
        """Whether both are the same episode of the same file, by whatever path it was opened."""
        return (
            isinstance(other, StoredEpisode)
            and (self.number, self.summary.end_time) == (other.number, other.summary.end_time)
            and self.path.resolve() == other.path.resolve()
        )

    def __hash__(self) -> int:
        return hash((self.number, self.summary.end_time))

    def paths(self, name: str) -> list[str]:
        """The arrays at or below `name`, or a KeyError that lists the columns."""
        paths = _below(self.columns, name)
        if not paths:
            raise NotFound(
                f"Episode {self.summary.id} has no column {name!r}, only {', '.join(self.columns)}."
            )
        return paths

    def nest(self, leaves: dict[str, Any], name: str) -> Any:
        """The `leaves` below `name`, in the dicts and tuples in which they were recorded."""
        return unflatten(leaves, self.contents.tuples, name)

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> Any:
        """`episode[name][start:stop]`, decoding only the chunks that it needs."""
        start, stop, _ = slice(start, stop).indices(len(self))
        return self.nest(self.read_leaves({name: (start, max(start, stop))}), name)

    def given(self, path: str, start: int | None = None, stop: int | None = None) -> Array:
        """For each of these rows, whether the column has a value there, as its mask says."""
        mask = mask_path(path)
        flags = given_rows(self.read(mask, start, stop)) if mask in self.columns else None
        return np.ones(len(range(len(self))[start:stop]), bool) if flags is None else flags

    def read_leaves(
        self, wanted: Mapping[str, tuple[int, int]], room: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """By path, the arrays below several names, each from its own start to its stop.

        All come in one visit to the file, which costs more than decoding a small column.
        `room` offers memory to decode into, by path.
        """

        def fetch(group: Any) -> dict[str, FetchedRows]:
            contents = self.contents_of(group)
            return {
                path: fetch_rows(group, path, *span)
                for name, span in wanted.items()
                for path in _below(contents.columns, name)
            }

        fetched = self.with_group(fetch)
        for name in wanted:
            self.paths(name)  # raises if there was no such column
        whole = [path for path, rows in fetched.items() if rows.stop - rows.start == len(self)]
        return self._decode(fetched, dict.fromkeys(whole, EMPTY_CHECKSUM), room)

    def blocks(
        self, name: str, start: int = 0, stop: int | None = None, *, check: bool = True
    ) -> Iterator[dict[str, Array]]:
        """The arrays below `name` by path, in pieces of bounded size.

        With `check`, the last piece of a whole column compares its checksums.
        """
        paths, rows = self.paths(name), range(len(self))[start:stop]
        size = rows_that_fit(_BLOCK_BYTES, sum(self.types[p].nbytes for p in paths), _BLOCK_BYTES)
        running = dict.fromkeys(paths, EMPTY_CHECKSUM) if check and len(rows) == len(self) else {}
        for first in rows[::size]:
            yield self._decode(self._fetch(paths, first, min(first + size, rows.stop)), running)

    def stored_blocks(self, path: str, size: int) -> Iterator[FetchedRows]:
        """One array as it lies in the file, `size` rows at a time, checked as `blocks` checks."""
        running = {path: EMPTY_CHECKSUM}
        for start in range(0, len(self), size):
            fetched = self._fetch([path], start, start + size)
            self._decode(fetched, running)
            yield fetched[path]

    def rows(self, name: str | None, *, check: bool = True) -> Iterator[Any]:
        """A column row by row, in bounded memory; None for each row if the episode lacks it."""
        if name is None or name not in self:
            yield from [None] * len(self)
            return
        for block in self.blocks(name, check=check):
            for row in zip(*block.values(), strict=True):
                leaves = (str(leaf) if isinstance(leaf, np.str_) else leaf for leaf in row)
                yield self.nest(dict(zip(block, leaves, strict=True)), name)

    def final_leaves(self, *, check: bool = True) -> dict[str, Array]:
        """The arrays of the final observation by path; none if it is unknown."""
        leaves = {}
        for path, fetched in self._fetch(self.final_paths, 0, None).items():
            with as_damage(self.path, self._part):
                leaves[path], found = fetched.decode(EMPTY_CHECKSUM)
                if check:
                    self._compare(path, found)
        return leaves

    def final_observation(self, *, check: bool = True) -> Any:
        """The observation that the last action led to, or None if it is unknown."""
        leaves = self.final_leaves(check=check)
        return self.nest(leaves, FINAL_OBSERVATION) if leaves else None

    def film_part(self, path: str, start: int = 0, stop: int | None = None) -> Array:
        """A stretch of one of the `FILM` datasets."""
        rows = self._fetch([path], start, stop)[path]
        with as_damage(self.path, self._part):
            values, found = rows.decode(EMPTY_CHECKSUM)
            if len(values) == rows.shape[0]:
                self._compare(path, found)
        return values

    def scene_file(self, most_bytes: int = MAX_SCENE_BYTES) -> bytes:
        """The zip file of the episode's scene."""
        name = str(self.scene.get("name"))
        path = f"/{SCENES}/{name}"
        size = self.with_group(lambda group: np.prod(h5d.open(group, path.encode()).shape))
        if size > most_bytes:
            raise InputError(f"The scene has {size:,} bytes, expected at most {most_bytes:,}.")
        rows = self._fetch([path], 0, None)[path]
        with as_damage(self.path, f"the scene of {self._part}"):
            data = rows.decode(EMPTY_CHECKSUM)[0].tobytes()
            if hashlib.sha256(data).hexdigest() != name:
                raise ValueError("it does not match its checksum")
        return data

    def verify(self, name: str | None = None) -> None:
        """Raise FormatError unless one column, or else the whole episode, is as it was stored."""
        for path in self.columns if name is None else [name]:
            deque(self.blocks(path), maxlen=0)
        if name is None:
            _ = self.final_leaves(), self.info, [self.film_part(x) for x in FILM if self.has_film]

    def with_group(self, read: Callable[[Any], T]) -> T:
        """Call `read` on the low-level group: h5py's own would cost as much as a short episode."""

        is_gone = False

        def open_and_read(session: ReadSession) -> T | None:
            nonlocal is_gone
            if is_gone := _is_given_up(session.file.id, self.number):
                return None
            group = h5g.open(session.file.id, group_name(self.number).encode())
            if read_attribute(group, "end_time") != self.summary.end_time:
                raise ValueError("it differs from its summary; was the file replaced?")
            return read(group)

        result = read_file(self.path, open_and_read, self._part)
        if is_gone:
            raise EpisodeGone(
                f"Episode {self.summary.id} was given up to stay within max_size, after "
                f"{self.path.parent} had been opened: open the run again."
            )
        return cast(T, result)

    @property
    def _part(self) -> str:
        return f"episode {self.summary.id}"

    def _json(self, name: str) -> dict[str, Any]:
        return self.with_group(lambda g: dict(json_values.loads(optional_attribute(g, name, "{}"))))

    def _fetch(self, paths: Sequence[str], start: int, stop: int | None) -> dict[str, FetchedRows]:
        if not paths:
            return {}
        return self.with_group(lambda group: {p: fetch_rows(group, p, start, stop) for p in paths})

    def contents_of(self, group: Any) -> Contents:
        self._contents = self._contents or read_contents(group)
        return self._contents

    def _decode(
        self,
        fetched: dict[str, FetchedRows],
        running: dict[str, int],
        room: Mapping[str, Array] | None = None,
    ) -> dict[str, Array]:
        """Decode rows, carrying on the checksums of the paths that are in `running`."""
        leaves = {}
        for path, rows in fetched.items():
            if path not in running and path not in self._verified and rows.lacks_checksums:
                self.verify(path)
                self._verified.add(path)
            with as_damage(self.path, self._part):
                if rows.shape[0] != len(self):
                    raise ValueError(f"{path} has {rows.shape[0]} rows, expected {len(self)}")
                leaves[path], found = rows.decode(running.get(path, 0), (room or {}).get(path))
                if path in running:
                    running[path] = found
                    if rows.stop == len(self):
                        self._compare(path, found)
        return leaves

    def _compare(self, path: str, checksum: int) -> None:
        if checksum != self.contents.checksums[path]:
            raise ValueError(f"{path} does not match its checksum")


def _is_given_up(file: Any, number: int) -> bool:
    """Whether a rewrite has left an episode out of this open file."""
    return not file.links.exists(group_name(number).encode()) and h5a.exists(file, b"thinned")


def _below(columns: Sequence[str], name: object) -> list[str]:
    """The columns at or below `name`; none if that is no text."""
    return under(columns, name) if isinstance(name, str) else []
