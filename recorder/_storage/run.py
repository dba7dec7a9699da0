"""A run: the files of all ranks, read as one sequence of kept episodes."""

import logging
import operator
import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, overload

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import FormatError
from recorder._episodes.summary import EpisodeSummary
from recorder._storage.episode import Episode
from recorder._storage.file_format import rank_files
from recorder._storage.reader import RankFile
from recorder._storage.summaries import SummaryTable
from recorder._storage.values import exact_json

logger = logging.getLogger("recorder")

_EPISODE_ID = re.compile(r"\s*(\d{1,9}):(\d{1,18})\s*")


def open_run(path: str | os.PathLike[str], *, skip_damaged: bool = False) -> "Run":
    """Open a run folder, or one rank's file, as of now. It may be live, or have crashed.

    With `skip_damaged`, a file that cannot be read is a logged warning, not a FormatError.
    """
    path = Path(path).expanduser()
    files, errors = read_files(path)
    if errors and not (skip_damaged and files):
        raise errors[0]
    run = Run(path, files)
    for error in errors:
        logger.warning("Skipped %s", error)
    for note in run._notes():
        logger.warning("%s", note)
    return run


def read_files(path: Path) -> tuple[list[RankFile], list[Exception]]:
    """The rank files of a run that can be read, and an error for each of the others."""
    files: list[RankFile] = []
    errors: list[Exception] = []
    for file in rank_files(path):
        try:
            files.append(RankFile.read(file))
        except (FormatError, OSError) as error:
            errors.append(error)
    return files, errors


class Run(Sequence[Episode]):
    """The kept episodes by rank, then number. `run["3:12"]` is rank 3's episode 12.

    Make one with `open_run`. It holds no file open, so closing it is optional.
    """

    def __init__(self, path: Path, files: Sequence[RankFile]) -> None:
        self._path = path
        self._files = {file.header.rank: file for file in sorted(files, key=_rank_of)}
        _check_one_run(files)
        self._table = SummaryTable.join([file.table for file in self._files.values()])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Nothing is open between reads, so there is nothing to release."""

    def __len__(self) -> int:
        return len(self._table.kept)

    def __iter__(self) -> Iterator[Episode]:
        return self._episodes(self._table.kept)

    @overload
    def __getitem__(self, key: int | str) -> Episode: ...
    @overload
    def __getitem__(self, key: slice) -> list[Episode]: ...
    def __getitem__(self, key: int | str | slice) -> Episode | list[Episode]:
        if isinstance(key, slice):
            return list(self._episodes(self._table.kept[key]))
        if isinstance(key, str):
            return self._by_id(key)
        if key is None:
            raise KeyError("The id is None: that episode was dropped, and only its summary exists.")
        if not -len(self) <= operator.index(key) < len(self):
            raise IndexError(f"{self._path} has {len(self)} kept episodes, so no index {key}.")
        return next(self._episodes(self._table.kept[[key]]))

    def __repr__(self) -> str:
        kept = f"{len(self)} of {len(self._table)} episodes kept"
        return f"<Run {str(self._path)!r}: {kept}, {len(self._files)} ranks>"

    @property
    def metadata(self) -> dict[str, Any]:
        """What the lowest rank's recorder was given as `metadata`."""
        return next(iter(self._files.values())).header.metadata

    @cached_property
    def summaries(self) -> list[EpisodeSummary]:
        """Every finished episode, kept or not, by rank and then in the order judged."""
        return list(self._table.summaries())

    def table(self) -> dict[str, Array]:
        """`summaries` as numpy columns: `pandas.DataFrame(run.table())`."""
        return self._table.table(np.arange(len(self._table)))

    def first_in_room(self, room: int) -> EpisodeSummary | None:
        """The episode that entered `room` at the earliest step of its env: `room_steps[room]`."""
        row = self._table.discoveries.get(room)
        return None if row is None else self._table.summary(row)

    def _episodes(self, rows: Array) -> Iterator[Episode]:
        numbers = self._table.columns["number"][rows].tolist()
        for number, summary in zip(numbers, self._table.summaries(rows), strict=True):
            yield Episode(self._files[summary.rank], number, summary)

    def _by_id(self, text: str) -> Episode:
        match = _EPISODE_ID.fullmatch(text)
        if not match:
            raise KeyError(f"{text!r} is no episode id: expected rank:number, such as 3:12.")
        file, number = self._files.get(int(match[1])), int(match[2])
        if file is None:
            raise KeyError(f"{self._path} has no episode {text}: it has no file of that rank.")
        if number >= len(file.table.kept):
            raise KeyError(
                f"{self._path} has no episode {text}: that rank kept {len(file.table.kept)}."
            )
        return Episode(file, number, file.table.summary(file.table.kept[number]))

    def _env_id(self) -> str | None:
        """The id of the first env that the run describes."""
        header = next(iter(self._files.values())).header
        env = header.lumps[0]["first_env"] if header.lumps else 0
        name = header.recipe(env, len(self)).get("id")
        return None if name is None else str(name)

    def _missing_ranks(self) -> list[int]:
        """Ranks of the job for which the folder has no file, damaged or whole."""
        if not self._path.is_dir():
            return []
        size = max(file.header.num_ranks for file in self._files.values())
        if not size and len(self._files) > 1 and "imported_from" not in self.metadata:
            size = max(self._files)
        present = {path.name for path in rank_files(self._path)}
        absent = (rank for rank in range(size) if rank not in self._files)
        return [rank for rank in absent if f"episodes_{rank}.hdf5" not in present]

    def _notes(self) -> list[str]:
        """What a reader should know before trusting that this is one whole run."""
        notes = []
        if missing := self._missing_ranks():
            notes.append(f"{self._path} is missing rank {', '.join(map(str, missing))}.")
        headers = [file.header for file in self._files.values()]
        if "run_id" not in self.metadata and (
            len({exact_json(header.metadata) for header in headers}) > 1
        ):
            notes.append(
                f"{self._path}: the ranks' metadata differ, so the files may be of different "
                "runs. Give all ranks of a run the same metadata['run_id'] to settle that."
            )
        return notes


def _rank_of(file: RankFile) -> int:
    return file.header.rank


def _check_one_run(files: Sequence[RankFile]) -> None:
    first, by_rank = files[0], dict[int, RankFile]()
    for file in files:
        twin = by_rank.setdefault(file.header.rank, file)
        ids = [str(each.header.metadata.get("run_id")) for each in (first, file)]
        sizes = [each.header.num_ranks for each in (first, file)]
        if twin is not file:
            other, difference = twin, f"both are rank {file.header.rank}"
        elif ids[0] != ids[1]:
            other, difference = first, f"run_id {ids[0]} and {ids[1]}"
        elif all(sizes) and sizes[0] != sizes[1]:
            other, difference = first, f"jobs of {sizes[0]} and {sizes[1]} ranks"
        else:
            continue
        raise ValueError(
            f"{other.path} and {file.path.name} are of different runs ({difference}): "
            "give each run its own folder."
        )
