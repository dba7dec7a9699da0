"""Read a few neighbouring rows of several columns, among them those that `batches` derives."""

import numpy as np

from recorder._base.arrays import Array, fitted
from recorder._base.errors import InputError
from recorder._data.names import as_final, find_column, unflatten
from recorder._formats.endings import flags_of
from recorder._storage.stored_episode import StoredEpisode

NEXT = "next_observations"
_FLAGS = ("terminated", "truncated")
_SMALL_ROW_BYTES = 64
_SHELF_BYTES = 32 * 2**20
_ENTRY_BYTES = 1024
"""About what Python itself needs for one episode on the shelf."""


class _Shelf:
    """Small columns of long episodes, such as actions, held whole for as long as there is room.

    Finding a few rows of one in the file costs a good part of what inflating their frames does.
    """

    def __init__(self, paths: list[str], row_bytes: int) -> None:
        self._paths, self._row_bytes, self._room = paths, row_bytes, _SHELF_BYTES
        self._held: dict[str | None, dict[str, Array]] = {}

    def columns_of(self, episode: StoredEpisode) -> dict[str, Array]:
        """An episode's small columns, or none if they do not fit any more."""
        key, size = episode.summary.id, len(episode) * self._row_bytes + _ENTRY_BYTES
        if key not in self._held and self._paths and size <= self._room:
            self._held[key] = episode.read_leaves(dict.fromkeys(self._paths, (0, len(episode))))
            self._room -= size
        return self._held.get(key, {})


class PieceReader:
    """Reads the same columns from any episode. The first episode says which arrays they have."""

    def __init__(self, names: list[str], first: StoredEpisode) -> None:
        self._names = names
        self._tuples = set(first.contents.tuples)
        self._stored: list[str] = []
        self._flags: list[str] = []
        self._following: dict[str, str] = {}
        """For each array of the next observations, its path among the observations."""
        self._parts: dict[str, list[str]] = {}
        """For each column that is read, the arrays below it."""
        for name in names:
            if name in _FLAGS and name not in first:
                self._flags.append(name)
                _ending(first)
            elif name.partition("/")[0] == NEXT and name not in first:
                self._add_following(name, first)
            else:
                self._stored += self._parts.setdefault(name, first.paths(name))
        self._first_id = first.summary.id
        self._paths = list(dict.fromkeys([*self._stored, *self._following.values()]))
        self.stored_bytes = sum(first.types[path].nbytes for path in self._paths)
        """How much one row of the stored arrays takes."""
        small = [path for path in self._paths if first.types[path].nbytes <= _SMALL_ROW_BYTES]
        self._shelf = _Shelf(small, sum(first.types[path].nbytes for path in small))

    @property
    def looks_ahead(self) -> bool:
        """Whether a row needs the one that follows it."""
        return bool(self._following)

    def read(
        self, episode: StoredEpisode, start: int, stop: int, room: dict[str, Array]
    ) -> dict[str, Array]:
        """The arrays of these rows. Those that next observations come from have one row more.

        They may lie at the start of the arrays in `room`.
        """
        for name, paths in self._parts.items():
            if odd := sorted(set(episode.paths(name)).symmetric_difference(paths)):
                raise InputError(
                    f"Only one of the episodes {self._first_id} and {episode.summary.id} has "
                    f"{odd[0]}: name the parts of {name} that all have, or select one kind."
                )
        followed = set(self._following.values())
        spans = {path: (start, stop + (path in followed)) for path in self._paths}
        held = self._shelf.columns_of(episode) if stop - start < len(episode) else {}
        leaves = {path: rows[slice(*spans.pop(path))] for path, rows in held.items()}
        if spans:
            leaves |= episode.read_leaves(spans, room)
        if stop == len(episode):
            leaves |= {path: _with_final_row(episode, path, leaves[path]) for path in followed}
        for flag in self._flags:
            leaves[flag] = np.zeros(stop - start, bool)
            leaves[flag][-1] = stop == len(episode) and _ending(episode)[flag]
        return leaves

    def gather(self, pool: dict[str, Array], rows: Array) -> dict[str, Array]:
        """By path, these rows of what `read` gave, with the next observations among them."""
        leaves = {path: pool[path][rows] for path in (*self._stored, *self._flags)}
        leaves |= {path: pool[source][rows + 1] for path, source in self._following.items()}
        return {p: np.array(x.tolist()) if x.dtype.hasobject else x for p, x in leaves.items()}

    def nest(self, leaves: dict[str, Array]) -> dict[str, Array]:
        """What `gather` gave, under the names that were asked for."""
        return {name: unflatten(leaves, self._tuples, name) for name in self._names}

    def _add_following(self, name: str, first: StoredEpisode) -> None:
        column = find_column("observations", first.columns) or "observations"
        source = column + name.removeprefix(NEXT)
        for path in self._parts.setdefault(source, first.paths(source)):
            self._following[NEXT + path.removeprefix(column)] = path
        levels = [path for path in first.contents.tuples if path.partition("/")[0] == column]
        self._tuples |= {NEXT + path.removeprefix(column) for path in levels}


def _with_final_row(episode: StoredEpisode, path: str, rows: Array) -> Array:
    final = episode.final_leaves().get(as_final(path))
    if final is None:
        raise InputError(
            f"Episode {episode.summary.id} has no final observation, so its last row has no "
            f"{NEXT}: ask for observations with window=2, or select other episodes."
        )
    return np.concatenate([rows, fitted(final[None], rows.dtype)])


def _ending(episode: StoredEpisode) -> dict[str, bool]:
    if (flags := flags_of(episode.summary)) is None:
        raise InputError(
            f"Episode {episode.summary.id} was recorded without saying how it ended, so it has no "
            "`terminated` or `truncated`: leave those out, or record with terminated=."
        )
    return dict(zip(_FLAGS, flags, strict=True))
