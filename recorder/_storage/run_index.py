"""The index of a run: the headers and summaries of all its ranks' files."""

import copy
import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.cached import cached
from recorder._base.errors import EpisodeGone, FormatError, InputError, NotFound, logger
from recorder._data import places
from recorder._data.names import ROOM, under
from recorder._data.summary import CRASHED, LAST_MOMENTS
from recorder._storage.file_format import EVALUATION, files_in, rank_files, rank_path
from recorder._storage.header import NOT_RECORDED, TRAINING_CLOCK, Gap, Header, Launch
from recorder._storage.journal.pending import Leftover
from recorder._storage.json_values import exact_json
from recorder._storage.marks import Mark, read_marks
from recorder._storage.rank_file import RankFile, read_header
from recorder._storage.status import Slot, slots_at
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.summaries.table import SummaryTable
from recorder._storage.summaries.visits import FirstVisits

_IF_A_SWEEP = " If each task records a run of its own, give its recorder rank=0, num_ranks=1."
THINNED = (
    "It has been thinned to stay within max_size. The best, the firsts, the broken, the latest and "
    "an even spread of the other episodes stay."
)
_EPISODE_ID = re.compile(r"\s*(\d{1,9}):(\d{1,18})\s*")


class RunIndex:
    """A run as the commands, the viewer and the exports see it. `Run` is its public face."""

    def __init__(self, path: Path, files: Sequence[RankFile]) -> None:
        _check_one_run(files)
        self.path = path
        in_order = sorted(files, key=lambda file: file.header.rank)
        self.files = {file.header.rank: file for file in in_order}
        headers = [file.header for file in in_order]
        self.has_clock = any(header.clock for header in headers)
        """Whether `wrap` has recorded here, and so has counted the steps of all processes."""
        headers = [header for header in headers if not header.clock] or headers
        unread = max(max(header.num_ranks for header in headers) - len(headers), 0)
        self.job_envs = sum(h.num_envs for h in headers) + unread * headers[0].num_envs
        """The envs of all ranks. One whose file is not read counts like the lowest."""
        self.implied_envs = sum(h.implied_envs for h in headers) + unread * headers[0].implied_envs
        """Those by which an episode that has no stored `job_step` gets one."""
        self._num_ranks = len(headers)
        tables = [self.table_of(file) for file in in_order]
        self.table = SummaryTable.join(tables)
        """Every finished episode, kept or not, by rank and then in the order judged."""
        self._first_visits: dict[str, FirstVisits] = {}

    def table_of(self, file: RankFile) -> SummaryTable:
        """The summaries of one of the files, by the steps of the whole job.

        A `Recorder` that was not told the number of ranks has stored only its own steps.
        """
        header = file.header
        table = file.table.in_job_of(header.job_envs or self.implied_envs)
        is_settled = header.clock or header.num_ranks or header.job_envs or self._num_ranks == 1
        return table if is_settled else table.times(self._num_ranks)

    @property
    def num_kept(self) -> int:
        """How many episodes are stored whole."""
        return len(self.table.kept)

    @property
    def num_episodes(self) -> int:
        """How many episodes have finished, those whose summary another stands for included."""
        return int(self.table.weights.sum())

    @property
    def num_steps(self) -> int:
        """The lengths of all those episodes together."""
        thinned = sum(file.header.thinned.steps for file in self.files.values())
        return int(self.table.columns["length"].sum()) + thinned

    @cached
    def launches(self) -> list[Launch]:
        """Each start of the program that has recorded here, in order. Older formats have none."""
        parts: dict[str, list[Launch]] = {}
        for file in self.files.values():
            for launch in file.header.launches:
                parts.setdefault(launch.id, []).append(launch)
        return sorted(map(Launch.joined, parts.values()), key=lambda launch: launch.time)

    @cached
    def marks(self) -> list[Mark]:
        """What `recorder.mark` has noted, by step. An evaluation run has those of its training."""
        folder = self.path.parent if self.path.is_file() else self.path
        is_inside = self.is_evaluation and folder.resolve().name == EVALUATION
        return read_marks(folder.resolve().parent if is_inside else folder)

    def mark_before(self, job_step: int) -> Mark | None:
        """The last mark at or before a step, such as the `job_start` of an episode."""
        return next((mark for mark in reversed(self.marks) if mark.job_step <= job_step), None)

    def all_metadata(self) -> list[dict[str, Any]]:
        """Dicts that between them have every value that any launch or env gave for a key.

        A key with several values is no setting of the whole run.
        """
        files = self.files.values()
        unlisted = (
            f for f in files if not f.header.launches and (len(f.table) or not self.launches)
        )
        found = [file.header.metadata for file in unlisted]
        for launch in self.launches:
            found += [launch.metadata, *({k: v} for k, vs in launch.others.items() for v in vs)]
        return found

    def last_moments(self) -> Array:
        """The rows of the kept episodes that an env's error or the process's end cut short.

        They are those of the last launch, the latest first.
        """
        table = self.table
        rows = table.kept_for(CRASHED, LAST_MOMENTS)
        since = self.launches[-1].time if self.launches else 0
        rows = rows[table.columns["end_time"][rows] >= since]
        return np.asarray(rows[np.argsort(-table.columns["end_time"][rows], kind="stable")])

    @property
    def first_header(self) -> Header:
        """The header of the lowest rank."""
        return next(iter(self.files.values())).header

    @property
    def metadata(self) -> dict[str, Any]:
        """What the lowest rank's recorder was given as `metadata`."""
        return self.first_header.metadata

    @property
    def num_envs(self) -> int | None:
        """How many envs the whole job had, or None if that is unknown."""
        headers = [file.header for file in self.files.values()]
        if any("imported_from" in header.metadata for header in headers):
            return None
        if copied := {header.job_envs for header in headers} - {0}:
            return copied.pop() if len(copied) == 1 else None
        if self.has_clock:
            return self._count_busy_envs()
        size = max(max(header.num_ranks, header.rank + 1) for header in headers)
        return self.job_envs if size == len(headers) else None

    def _count_busy_envs(self) -> int | None:
        """The envs of the last launch that have a whole episode, and so were not only probed."""
        if any(file.header.thinned.summaries for file in self.files.values()):
            return self.launches[-1].envs if self.launches else None
        columns = self.table.columns
        envs = columns["rank"].astype(np.int64) << 32 | columns["env"]
        for since in [*(launch.time for launch in reversed(self.launches)), 0]:
            if len(busy := envs[(columns["cut_short"] != 1) & (columns["end_time"] >= since)]):
                return len(set(busy.tolist()))
        return None

    def recipes(self) -> list[dict[str, Any]]:
        """The stored descriptions of the run's envs. One is empty for a rank that has none."""
        recipes = []
        for file in self.files.values():
            recipes += [lump["recipe"] for lump in file.header.lumps] or [file.header.recipe(0, 0)]
        return recipes

    def episodes(self, rows: Array | None = None) -> Iterator[StoredEpisode]:
        """The kept episodes in these rows of `table`, or all."""
        rows = self.table.kept if rows is None else rows
        numbers = self.table.columns["number"][rows].tolist()
        for number, summary in zip(numbers, self.table.summaries(rows), strict=True):
            file = self.files[summary.rank]
            yield StoredEpisode(file.path, number, summary, file.header)

    def episode(self, episode_id: str) -> StoredEpisode:
        """The episode with an id such as `"3:12"`."""
        return next(self.episodes(self.rows_of([episode_id])))

    def rows_of(self, ids: Iterable[str]) -> Array:
        """The rows of `table` that have these ids, each once, in the order given."""
        sizes = (len(file.table) for file in self.files.values())
        offsets = dict(zip(self.files, itertools.accumulate(sizes, initial=0), strict=False))
        rows = (offsets[rank] + row for rank, row in map(self._place_of, ids))
        return np.fromiter(dict.fromkeys(rows), np.int64)

    def _place_of(self, episode_id: str | None) -> tuple[int, int]:
        """The rank of an episode, and its row in that rank's table."""
        if episode_id is None:
            raise NotFound("The id is None: that episode was dropped, and only its summary exists.")
        match = _EPISODE_ID.fullmatch(str(episode_id))
        if not match:
            raise NotFound(f"{episode_id!r} is no episode id: expected rank:number, such as 3:12.")
        file, number = self.files.get(int(match[1])), int(match[2])
        absent = f"{self.path} has no episode {episode_id}"
        if file is None:
            raise NotFound(f"{absent}: it has no file of that rank.")
        numbers = file.table.kept_numbers
        at = int(numbers.searchsorted(number))
        if number not in numbers[at : at + 1]:
            if number < len(numbers) + file.header.thinned.given_up:
                raise EpisodeGone(f"{absent} any more: it was given up to stay within max_size.")
            raise NotFound(f"{absent}: that rank kept {len(numbers)}.")
        return file.header.rank, int(file.table.kept[at])

    def visited_columns(self) -> list[str]:
        """The columns that have first visits: `room` if any episode had one, and those tracked."""
        rooms = [ROOM] if len(self.table.entries) else []
        return rooms + [column for column in self.table.tracks if column != ROOM]

    @property
    def tracked_names(self) -> list[str]:
        """The columns, or groups of columns, that any rank was to track."""
        return list(dict.fromkeys(n for file in self.files.values() for n in file.header.track))

    def first_visits(self, column: str) -> FirstVisits:
        """Who first reached each value of `room`, or of a tracked column."""
        tracks = self.table.tracks
        is_to_come = column in self.tracked_names and not under(tracks, column)
        if not (column == ROOM or column in tracks or is_to_come):
            known = ", ".join(self.visited_columns())
            fix = f"It has {known}." if known else f"Record with track=[{column!r}]."
            raise NotFound(f"{self.path} has no tracked column {column!r}. {fix}")
        if column not in self._first_visits:
            unlisted = Counter[int]()
            for file in self.files.values():
                unlisted.update(dict(file.header.thinned.rooms))
            self._first_visits[column] = FirstVisits.of(self.table, column, unlisted)
        return self._first_visits[column]

    def episode_in(self, row: int) -> StoredEpisode | None:
        """The episode in a row of `table`, or None if it was dropped."""
        rows = np.array([row])
        return next(self.episodes(rows[self.table.is_kept(rows)]), None)

    def env_id(self, rank: int | None = None) -> str | None:
        """The id of the first env that the run, or one of its ranks, describes."""
        header = self.first_header if rank is None else self.files[rank].header
        env = header.lumps[0]["first_env"] if header.lumps else 0
        name = header.recipe(env, sys.maxsize).get("id")
        return None if name is None else str(name)

    def missing_ranks(self) -> list[int]:
        """The ranks of the job for which the folder has no file, damaged or whole."""
        if not self.path.is_dir():
            return []
        size = max(file.header.num_ranks for file in self.files.values())
        may_skip_ranks = self.has_clock or "imported_from" in self.metadata
        if not size and len(self.files) > 1 and not may_skip_ranks:
            size = max(self.files)
        present = set(rank_files(self.path))
        unread = set(range(size)) - self.files.keys()
        unread |= {rank for rank, slot in self._slots.items() if slot.episodes} - self.files.keys()
        return [rank for rank in sorted(unread) if rank_path(self.path, rank) not in present]

    @property
    def is_evaluation(self) -> bool:
        """Whether `wrap(..., evaluation=True)` recorded the run."""
        return self.first_header.clock == TRAINING_CLOCK

    @cached
    def evaluation(self) -> "RunIndex | None":
        """The run that `wrap(..., evaluation=True)` recorded beside this one, if it can be read."""
        try:
            folder = evaluation_folder(self.path)
            return open_index(folder, skip_damaged=True) if folder else None
        except (FormatError, InputError, OSError) as error:
            logger.warning("Skipped the evaluation run: %s", error)
            return None

    def beside(self, evaluation: "RunIndex | None") -> "RunIndex":
        """This run with an evaluation that has been read already. It is a copy if that is new."""
        if vars(self).get("evaluation", self) is evaluation:
            return self
        run = copy.copy(self)
        run.evaluation = evaluation
        return run

    @cached
    def missed(self) -> list[Gap]:
        """What the run misses, by a fault or to stay within its size."""
        gaps = [gap for file in self.files.values() for gap in file.header.gaps]
        for rank, file in self.files.items():
            stored = len(file.table) + file.header.thinned.summaries
            gaps += filter(None, [self._slots[rank].gap(stored)] if rank in self._slots else [])
        return Gap.merged(gaps)

    @cached
    def _slots(self) -> dict[int, Slot]:
        """What the writers under `wrap` have said of themselves."""
        return slots_at(next(iter(self.files.values())).path.parent) if self.has_clock else {}

    def unrecorded(self) -> list[Gap]:
        """Those of `missed` in which episodes left no summary, so that curves lack them."""
        return [gap for gap in self.missed if gap.what == NOT_RECORDED]

    def gaps(self) -> list[str]:
        """A sentence for each of `missed`."""
        return [f"{'Evaluation: ' * self.is_evaluation}{gap}" for gap in self.missed]

    def notes(self) -> list[str]:
        """What a reader should know before trusting that this is one whole run."""
        notes = [
            file.leftover.message(file.path)
            for file in self.files.values()
            if file.leftover is not Leftover.NOTHING
        ]
        if missing := self.missing_ranks():
            hint = _IF_A_SWEEP if len(self.files) == 1 and not self.has_clock else ""
            notes.append(f"{self.path} is missing rank {', '.join(map(str, missing))}.{hint}")
        for file in self.files.values():
            for column, track in file.table.tracks.items():
                if len(track.rows) >= places.MAX_VALUES:
                    notes.append(
                        f"{file.path}: {column!r} had too many distinct values, "
                        "so the later episodes are not counted in it."
                    )
        ids = dict.fromkeys(str(each["id"]) for each in self.recipes() if each.get("id"))
        if self.has_clock and len(ids) > 1:
            notes.append(f"{self.path} has the episodes of several envs: {', '.join(ids):.300}.")
        if "run_id" not in self.metadata and not (self.has_clock and self.launches):
            distinct = {exact_json(file.header.metadata) for file in self.files.values()}
            if len(distinct) > 1:
                notes.append(
                    f"{self.path}: the ranks' metadata differ, so the files may be of different "
                    "runs. Give all ranks of a run the same metadata['run_id'] to settle that."
                )
        thinned = [file.header.thinned for file in self.files.values()]
        if any(map(any, thinned)):
            is_sample = any(each.summaries for each in thinned)
            notes.append(f"{self.path}: {THINNED}{_of_sample(self.table) if is_sample else ''}")
        return notes + self.gaps()


def _of_sample(table: SummaryTable) -> str:
    """How far the figures of sampled summaries can be trusted."""
    weights = table.weights
    worth = float(weights.sum()) ** 2 / np.square(weights, dtype=float).sum()  # Kish's formula
    margin = min(0.98 / (worth / 10) ** 0.5, 1)  # it holds for any rate, 19 times in 20
    return (
        f" {len(weights):,} weighted summaries stand for {weights.sum():,} episodes, so means and "
        f"counts are estimates: a rate over a tenth of the episodes may be off by {margin:.2g}."
    )


def open_index(
    path: str | os.PathLike[str], *, skip_damaged: bool = False, log_gaps: bool = True
) -> RunIndex:
    """The index of a run folder, or of one rank's file. What is odd about it is logged."""
    path = Path(path).expanduser()
    files, errors = read_files(path)
    if errors and not (skip_damaged and files):
        raise errors[0]
    index = RunIndex(path, files)
    gaps = index.gaps()
    for error in errors:
        logger.warning("Skipped %s", error)
    for note in index.notes():
        if log_gaps or note not in gaps:
            logger.warning("%s", f"{path}: {note}" if note in gaps else note)
    return index


def with_evaluation(path: Path) -> list[Path]:
    """A run's path, and then the folder of its evaluation run if it has one."""
    folder = evaluation_folder(path)
    return [path, folder] if folder else [path]


def evaluation_folder(path: Path) -> Path | None:
    """The folder of a run's evaluation. One without a readable header counts, as it is damaged."""
    folder = path / EVALUATION
    files = files_in(folder)
    for file in files.values():
        with suppress(OSError, FormatError):
            return folder if read_header(file).clock == TRAINING_CLOCK else None
    return folder if files else None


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
        raise InputError(
            f"{other.path} and {file.path.name} are of different runs ({difference}): "
            "give each run its own folder."
        )
