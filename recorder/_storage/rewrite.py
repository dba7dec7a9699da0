"""Write a rank's file anew, without some episodes and with fewer summaries.

Deleting groups in place would not shrink an HDF5 file. HDF5 copies the chunks of the others as
they are. Signal handlers wait for one episode at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import h5py
import numpy as np

from recorder._base.files import LateErrorFile, size_of, write_at
from recorder._data.footage import SCENES
from recorder._storage.earlier import Bookmark
from recorder._storage.episode_group import scene_path
from recorder._storage.file_format import (
    LIBVER,
    REASONS,
    ROOM_ENTRIES,
    STATS,
    SUMMARIES,
    TRACKS,
    VERSION,
    group_name,
    is_group_name,
)
from recorder._storage.hdf5 import limit_cache
from recorder._storage.header import Thinned
from recorder._storage.journal.interrupts import InsideHDF5
from recorder._storage.journal.pages import PAGE
from recorder._storage.json_values import ValueEncoder
from recorder._storage.rank_file import RankFile
from recorder._storage.summaries.datasets import (
    append_checked,
    append_summaries,
    create_stats,
    create_summaries,
)
from recorder._storage.summaries.sample import thinned
from recorder._storage.summaries.table import SummaryTable
from recorder._storage.summaries.tracks import TrackUpdate, update_track

_ROWS_AT_ONCE = 2**18
_WRITTEN_ANEW = (SUMMARIES, ROOM_ENTRIES, REASONS, STATS, TRACKS, SCENES)


class Cut(NamedTuple):
    """What a rewrite takes from one file."""

    given_up: Sequence[int] = ()
    """The numbers of the kept episodes that become dropped ones."""
    weight: int = 1
    """About so many dropped episodes are to share one summary."""


def write_smaller(
    source: h5py.File,
    old: RankFile,
    cut: Cut,
    fd: int,
    *,
    is_compact: bool = False,
    amend: Callable[[Any, int], None] | None = None,
) -> tuple[Thinned, Bookmark]:
    """Write the new file through the empty `fd`, all but its stamp. Return those two parts of it.

    Args:
        source: The old file, open.
        old: Its header and its summaries.
        cut: What to leave out.
        fd: The descriptor of the new file.
        is_compact: Compress the summaries, which would make a recorder's commits slow.
        amend: Gets each copied group, and its number.
    """
    given_up, header = np.array(cut.given_up, np.int64), old.header
    table, taken = thinned(old.table, header.thinned, given_up, cut.weight, header.older.summaries)
    with _new_file(fd) as (file, raise_error):
        with InsideHDF5():
            replace(header, version=VERSION, thinned=taken).write(file, ValueEncoder())
            bookmark = Bookmark.read(source).after(old.table, len(table))
            bookmark.write(file)
            others = [n for n in source if not (n in _WRITTEN_ANEW or is_group_name(n))]
            for name in others:
                source.copy(name, file)
            has_scenes = SCENES in source
        for number in table.kept_numbers.tolist():
            with InsideHDF5():
                name = group_name(number).encode()
                h5py.h5o.copy(source.id, name, file.id, name)
                scene = has_scenes and scene_path(h5py.h5g.open(file.id, name))
                if scene and scene not in file and scene in source:
                    source.copy(scene, file.require_group(SCENES))
                if amend:
                    amend(h5py.h5g.open(file.id, name), number)
            raise_error()
        _write_table(file, table, is_compact)
    size = size_of(fd)
    write_at(fd, bytes(-size % PAGE), size)
    return taken, bookmark


@contextmanager
def _new_file(fd: int) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """An HDF5 file, and a function that raises the error of a write that has failed."""
    with LateErrorFile(fd, "r+", closefd=False) as raw:
        file = None
        try:  # a signal that was held back while the file opened must find it closed too
            with InsideHDF5():
                file = h5py.File(raw, "w", libver=LIBVER, userblock_size=PAGE)
                limit_cache(file)
            yield file, raw.raise_error
            with InsideHDF5():
                file.close()
        except BaseException:
            with InsideHDF5(), suppress(Exception):
                if file is not None:
                    file.close()
            raise


def _write_table(file: h5py.File, table: SummaryTable, is_compact: bool) -> None:
    with InsideHDF5():
        create_summaries(file, len(table), is_compact=is_compact, like=table.columns)
        create_stats(file, table.stats, 0, len(table), is_compact=is_compact)
    for start in range(0, len(table), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        rows = {f"{SUMMARIES}/{n}": np.ascontiguousarray(c[part]) for n, c in table.columns.items()}
        # Nothing ties the rows of these two to the call that appends them.
        rows[ROOM_ENTRIES] = table.entries[: 0 if start else None]
        rows[REASONS] = table.reasons[: 0 if start else None]
        with InsideHDF5():
            append_summaries(file, rows, start)
            for name, values in table.stats.items():
                append_checked(file, f"{STATS}/{name}", values[part])
    for index, (column, track) in enumerate(table.tracks.items()):
        firsts = np.stack([track.rows, track.steps], axis=1).astype("<i8")
        update = TrackUpdate(track.text, firsts, np.arange(len(firsts)), track.episodes)
        with InsideHDF5():
            update_track(file, index, column, [update])
