"""`Run`: the files of all ranks, as one sequence of kept episodes."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from recorder._analysis.scores import typical
from recorder._base.arrays import Array
from recorder._base.cached import cached
from recorder._base.errors import InputError, NotFound, logger
from recorder._data.names import ROOM
from recorder._data.summary import EpisodeSummary
from recorder._envs.recipe import read_recipe
from recorder._envs.spaces import AnySpace, build_space
from recorder._reading.batches import shuffled_batches
from recorder._reading.episode import Episode
from recorder._replay.own_env import MakeEnv, checked_maker
from recorder._storage.journal.sessions import close_session
from recorder._storage.marks import Mark
from recorder._storage.run_index import RunIndex, open_index
from recorder._storage.selection import Selection
from recorder._video.notebook import run_html


def open_run(
    path: str | os.PathLike[str], *, skip_damaged: bool = False, make_env: MakeEnv | None = None
) -> "Run":
    """Open a run folder, or one rank's file, as of now. It may be live, or have crashed.

    With `skip_damaged`, a file that cannot be read is a logged warning, not a FormatError.
    `make_env` makes the env for each replay, in the place of the one that the run describes. It
    gets `render_mode` and the episode's `summary`, if it has parameters of those names.
    """
    return Run(open_index(path, skip_damaged=skip_damaged), None, checked_maker(make_env))


class Run(Sequence[Episode]):
    """The kept episodes of a run, by rank and then by number. Make one with `open_run`.

    It holds no lock and no file descriptor between reads, so closing it is optional.

    >>> from recorder import Recorder
    >>> with Recorder("runs/walk", num_envs=3, keep=lambda summary: summary.env < 2) as recorder:
    ...     recorder.record_step({"rewards": [1.0, 1.0, 1.0]}, ends=[True, True, True])
    >>> run = open_run("runs/walk")
    >>> run
    <Run 'runs/walk': 2 of 3 episodes kept, 1 ranks>
    >>> run[1] == run["0:1"]  # rank 0's episode 1
    True
    >>> run.table()["id"].tolist()
    ['0:0', '0:1', None]
    """

    def __init__(
        self, index: RunIndex, selected: Array | None = None, make_env: MakeEnv | None = None
    ) -> None:
        self._index, self._selected, self._make_env = index, selected, make_env
        self._kept = index.table.kept if selected is None else selected

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the memory that speeds up repeated reads. The run can still be read afterwards."""
        for file in self._index.files.values():
            close_session(file.path)

    def __len__(self) -> int:
        return len(self._kept)

    def __iter__(self) -> Iterator[Episode]:
        return self._episodes(self._kept)

    @overload
    def __getitem__(self, key: int | str) -> Episode: ...
    @overload
    def __getitem__(self, key: slice) -> list[Episode]: ...
    def __getitem__(self, key: int | str | slice) -> Episode | list[Episode]:
        index, rows = self._index, self._kept
        if isinstance(key, slice):
            return list(self._episodes(rows[key]))
        if isinstance(key, str) or key is None:
            return next(self._episodes(self._rows_of([key])))
        if not -len(self) <= operator.index(key) < len(self):
            raise IndexError(f"{index.path} has {len(self)} kept episodes, so no index {key}.")
        return next(self._episodes(rows[[key]]))

    def __repr__(self) -> str:
        index = self._index
        kept = f"{len(self)} of {index.num_episodes} episodes kept"
        if self._selected is not None:
            kept = f"{len(self)} of {index.num_kept} kept episodes selected"
        return f"<Run {str(index.path)!r}: {kept}, {len(index.files)} ranks>"

    def _repr_html_(self) -> str:
        """A notebook cell shows the kept episodes as a table."""
        return run_html(self._index.table, self._kept, repr(self))

    @property
    def path(self) -> Path:
        """The folder or file that was opened."""
        return self._index.path

    @property
    def marks(self) -> list[Mark]:
        """The `job_step`, `time` and `text` of each call of `recorder.mark`, by step."""
        return list(self._index.marks)

    @property
    def metadata(self) -> dict[str, Any]:
        """What the lowest rank's recorder was given as `metadata`."""
        return self._index.metadata

    @property
    def num_envs(self) -> int | None:
        """How many envs the whole job had; None if a rank is absent or the run was imported."""
        return self._index.num_envs

    @cached
    def observation_space(self) -> AnySpace | None:
        """That of one env; None if the run does not know it, or if its envs differ in it."""
        return _common([read_recipe(each).observation_space for each in self._index.recipes()])

    @cached
    def action_space(self) -> AnySpace | None:
        """That of one env; None if the run does not know it, or if its envs differ in it."""
        return _common([read_recipe(each).action_space for each in self._index.recipes()])

    def select(
        self,
        *,
        where: Callable[[EpisodeSummary], object] | None = None,
        ids: Iterable[str] | None = None,
        rank: int | None = None,
        room: int | None = None,
        min_score: float | None = None,
        max_score: float | None = None,
        min_step: float | None = None,
        max_step: float | None = None,
        sort: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> "Run":
        """The kept episodes that pass every filter, as a run. It reads only summaries.

        `where` is a function of a summary, and the rest are the filters of `recorder ls`. Without
        `sort`, the order is that of `ids`, or else of this run. The episodes keep their ids, and
        `first` and `visits` still answer for the whole job.
        """
        table = self._index.table
        rows = self._kept if ids is None else self._rows_of([ids] if isinstance(ids, str) else ids)
        filters = Selection(
            rank=rank,
            room=room,
            min_score=min_score,
            max_score=max_score,
            min_step=min_step,
            max_step=max_step,
        )
        rows = filters.among(table, np.sort(rows) if sort and sort.lower() == "id" else rows)
        if where is not None:
            rows = rows[[bool(where(summary)) for summary in table.summaries(rows)]]
        order = Selection(sort=sort or "id", reverse=reverse, limit=limit)
        return Run(self._index, order.among(table, rows), self._make_env)

    def typical(self, step: float | None = None) -> Episode:
        """The kept episode near a step of the job whose score is closest to the median there.

        The median is that of all episodes, dropped ones too, that ended within a twentieth of the
        run from `step`, by default its end. A warning says if no kept episode comes close.
        """
        found = typical(self._index, step, self._kept)
        if found is None:
            raise InputError(f"{self!r} has no whole kept episode to choose from.")
        if found.caveat:
            logger.warning("%s", found.caveat)
        return next(self._episodes(np.array([found.row])))

    def batches(
        self,
        columns: Sequence[str],
        batch_size: int,
        *,
        window: int | None = None,
        seed: int | None = None,
        shard: tuple[int, int] = (0, 1),
    ) -> Iterator[dict[str, Any]]:
        """One shuffled pass over the rows of the kept episodes, as dicts of `[batch, ...]` arrays.

        Every row comes once, and the last batch may be short. Memory stays bounded. An episode
        that a live run gives up meanwhile is left out, with a warning.

        Args:
            columns: Names or paths. `next_observations`, `terminated` and `truncated` count too.
            batch_size: The rows, or windows, in a batch.
            window: Give every run of this many rows inside an episode, as `[batch, window, ...]`.
            seed: Makes the order repeatable.
            shard: `(i, n)` gives part i of n. The parts never overlap, whatever their seeds.
        """
        options: dict[str, Any] = {"window": window, "seed": seed, "shard": shard}
        return shuffled_batches(self._index, self._kept, columns, batch_size, **options)

    @cached
    def summaries(self) -> list[EpisodeSummary]:
        """Every finished episode, kept or not, by rank and then in the order judged.

        A selection has only its own episodes, in its own order.
        """
        return list(self._index.table.summaries(self._selected))

    def table(self) -> dict[str, Array]:
        """`summaries` as numpy columns, with `job_step` and the stats. pandas takes it as it is.

        An episode that was cut short has NaN for its score and its stats. Means go by `weight`.
        """
        table = self._index.table
        return table.table(np.arange(len(table)) if self._selected is None else self._selected)

    def first_in_room(self, room: int) -> EpisodeSummary | None:
        """The episode that entered `room` at the earliest step of its env: `room_steps[room]`."""
        return self.first(ROOM, room)

    def first(self, column: str, value: Any) -> EpisodeSummary | None:
        """The episode that first reached `value` in `room` or a tracked column, if any did.

        Its step there is `firsts[column][value]`, or for a room `room_steps[value]`.
        """
        row = self._index.first_visits(column).row_of(value)
        return None if row is None else self._index.table.summary(row)

    def visits(self, column: str) -> dict[str, Array]:
        """The values of `room` or a tracked column, by first step, as numpy columns.

        They are `value`, the count of `episodes` that reached it, and the `id` of the first one
        and the `step` of its env. The id is None if that episode was dropped. A run of `wrap` also
        has `job_step`, and is in the order of that.
        """
        return self._index.first_visits(column).as_columns(self._index.table)

    def _episodes(self, rows: Array) -> Iterator[Episode]:
        return (Episode(stored, self._make_env) for stored in self._index.episodes(rows))

    def _rows_of(self, ids: Iterable[str]) -> Array:
        """The rows of these episodes, which must be in this run."""
        rows = self._index.rows_of(ids)
        if self._selected is not None and len(absent := rows[~np.isin(rows, self._selected)]):
            episode_id = self._index.table.summary(absent[0]).id
            raise NotFound(f"Episode {episode_id} is in {self.path}, but not in this selection.")
        return rows


def _common(descriptions: list[dict[str, Any] | None]) -> AnySpace | None:
    """The space that all of these describe, if they agree."""
    first = descriptions[0]
    return build_space(first) if first and all(each == first for each in descriptions) else None
