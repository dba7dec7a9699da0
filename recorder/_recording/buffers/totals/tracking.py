"""Tracked columns: which episode first reached each value, and how many have."""

import functools
import math
import operator
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger
from recorder._data import places
from recorder._data.names import mask_path, under
from recorder._data.places import (
    MAX_COMPONENTS,
    Fault,
    Firsts,
    Reached,
    Visits,
    as_places,
    as_python,
    refuse,
)
from recorder._data.schema import ColumnType
from recorder._data.summary import EpisodeSummary, job_step_at
from recorder._recording.buffers.blocks.segments import Segments
from recorder._recording.buffers.totals.value_ids import ValueIds, VisitLog


def parse_track(given: Any) -> list[str]:
    """The `track` argument, checked."""
    if isinstance(given, str):
        raise TypeError(f"track is the text {given!r}, expected a list: pass [{given!r}].")
    names: list[Any] = list(given) if isinstance(given, Iterable) else [None]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"track is {given!r}, expected a list of column names.")
    return list(dict.fromkeys(name.rstrip("/") for name in names))


class Tracker:
    """The values that the finished episodes of one file have reached in its tracked columns."""

    def __init__(
        self, names: list[str], seen: Mapping[str, Iterable[Any]], fault: Fault = refuse
    ) -> None:
        self.names, self._fault, self._unfit = names, fault, set[str]()
        self.overflows: list[str] = []
        """For each column of which running episodes held too many values, a sentence."""
        self.ids = defaultdict(lambda: ValueIds(()), {p: ValueIds(v) for p, v in seen.items()})
        self.stopped = {
            path for path, ids in self.ids.items() if len(ids.values) >= places.MAX_VALUES
        }
        """The columns that have had too many values, and are not tracked any further."""
        self._job_steps = defaultdict[str, Reached](dict)
        """For the values that this launch has found, the job's step of the earliest visit."""
        self._settled = defaultdict[str, Reached](dict)
        """The same for the episodes of the current call."""

    def paths(self, types: Mapping[str, ColumnType]) -> list[str]:
        """The tracked columns among `types`. It is a fault if one cannot hold places."""
        masks = set(map(mask_path, types))
        covered = dict.fromkeys(path for name in self.names for path in under(types, name))
        paths = [path for path in covered if path not in masks]
        for path in paths:
            dtype, shape = types[path]
            if path not in self._unfit and (dtype.kind == "c" or math.prod(shape) > MAX_COMPONENTS):
                error = InputError(
                    f"track names {path!r}, which has {dtype} rows of shape {shape}, expected up "
                    f"to {MAX_COMPONENTS} whole numbers or texts: track a coarser column."
                )
                self._fault(error, "tracked column was given up", 1)
                self._unfit.add(path)
        return [path for path in paths if path not in self._unfit]

    def visits_of(
        self, reached: Mapping[str, Reached], paths: list[str], job_start: int
    ) -> tuple[Firsts, Visits]:
        """What may be the first visits of a single episode, and its visits."""
        firsts, visits = {}, {}
        for path in paths:
            if (steps := reached.get(path)) and path not in self.stopped:
                known, found = self.ids[path].numbers, self._job_steps[path]
                visits[path] = dict.fromkeys(steps, 1)
                open_ones = (v for v in steps if v not in known or found.get(v, -1) > job_start)
                if new := {value: steps[value] for value in open_ones}:
                    firsts[path] = new
        return firsts, visits

    def settle(self, summary: EpisodeSummary) -> EpisodeSummary:
        """A summary with only those of its `firsts` that no finished episode had reached sooner."""
        firsts = defaultdict[str, Reached](dict)
        for path, values in summary.firsts.items():
            known, found, settled = (
                self.ids[path].numbers,
                self._job_steps[path],
                self._settled[path],
            )
            for value, step in values.items():
                earliest = settled.get(value, found.get(value, -1 if value in known else math.inf))
                if (job_step := job_step_at(summary, step)) < earliest:
                    firsts[path][value], settled[value] = step, job_step
        return replace(summary, firsts=dict(firsts))

    def conclude(self, *, is_stored: bool) -> None:
        """Count the first visits that `settle` has left, if their summaries are to be stored."""
        if not self._settled:
            return
        settled, self._settled = self._settled, defaultdict(dict)
        for path, values in settled.items() if is_stored else ():
            self._job_steps[path].update(values)
            self.ids[path].add([value for value in values if value not in self.ids[path].numbers])
            if len(self.ids[path].values) >= places.MAX_VALUES and path not in self.stopped:
                self.stopped.add(path)
                logger.warning(
                    "The column %r has had %s distinct values, so it is not tracked any further. "
                    "Recording goes on. Next time, track coarser cells.",
                    path,
                    f"{places.MAX_VALUES:,}",
                )

    def check_running(self, path: str, longest: int, total: int) -> None:
        """Stop tracking a column if running episodes hold too many values: one of them, or all."""
        if (
            longest >= places.MAX_VALUES or total >= 4 * places.MAX_VALUES
        ) and path not in self.stopped:
            self.stopped.add(path)
            cause = (
                f"running episodes held {total:,} distinct values of {path!r}. Track coarser cells."
            )
            self.overflows.append(cause)


class Moves(NamedTuple):
    """What one block means for one column of rooms or tracked values."""

    reached: dict[int, Reached]
    """By the index of each end, what its episode reached: of tracked values, those then new."""
    visits: dict[Any, int]
    """For each tracked value, how many of the ended episodes reached it."""
    apply: Callable[[], None] | None
    """Notes the block for the running episodes. None if that would change nothing."""


class RunningPlaces:
    """The values of one column that each env's running episode has reached.

    Values that finished episodes have reached too go to a `VisitLog`. Only the others cost any
    Python, since the step of a first visit matters only for them.
    """

    def __init__(self, path: str, num_envs: int, ids: ValueIds | None, fault: Fault) -> None:
        """Without `ids`, as for rooms, every value counts as new."""
        self._path, self._ids, self._log = path, ids, VisitLog(num_envs)
        self._fault = fault
        self._new: dict[int, Reached] = {}
        self.longest = self.total = 0
        """How many new values a running episode has held at most, and how many all hold now."""
        self._last: Array | None = None
        """Each env's value in its last single step, which the next one often repeats."""
        self._has_last = np.zeros(num_envs, bool)

    def moves(self, segments: Segments, before: Array) -> Moves:
        """Look at a block, and change nothing. `before` has the rows that each env had recorded."""
        rows, given = as_places(self._path, *segments.column(self._path), self._fault)
        rows = rows if self._ids else rows.astype(np.int64, copy=False)  # a room may be a bool
        chosen = self._changes(segments, rows, given)
        if not (len(chosen) or len(segments.ended)):
            return Moves({}, {}, None)
        rows, labels = rows.take(chosen, axis=0), segments.of_rows.take(chosen)
        ids = self._ids.look_up(rows) if self._ids else np.full(len(rows), -1)
        news = defaultdict[int, Reached](dict)
        if len(unknown := np.flatnonzero(ids < 0)):
            steps = segments.steps_of_rows(before).take(chosen[unknown]).tolist()
            owners = map(news.__getitem__, labels[unknown].tolist())
            deque(map(dict.setdefault, owners, as_python(rows[unknown]), steps), maxlen=0)
        first_env, envs, end_numbers = segments.span.start, segments.envs, segments.end_numbers

        reached = {}
        for at, label in enumerate(segments.ended.tolist() if news or self._new else ()):
            earlier = self._new.get(first_env + label, {}) if label < segments.block.envs else {}
            if values := earlier | news.pop(label, {}) | earlier:
                reached[at] = values
        visits = {}
        ends = end_numbers.take(labels)
        if self._ids and len(segments.ended):
            is_counted = (ends >= 0) & (ids >= 0)
            visits = self._count(self._ids, segments, reached, ends[is_counted], ids[is_counted])

        def apply() -> None:
            ended, runs_on = segments.ends.envs + first_env, ends < 0
            for env in ended.tolist() if self._new else ():
                self.total -= len(self._new.pop(env, ()))
            for label, values in news.items():
                running = self._new.setdefault(envs.item(label), {})
                self.total -= len(running)
                deque(map(running.setdefault, values, values.values()), maxlen=0)
                self.total, self.longest = (
                    self.total + len(running),
                    max(self.longest, len(running)),
                )
            if self._ids:
                is_logged = runs_on & (ids >= 0)
                self._log.advance(ended, envs.take(labels[is_logged]), ids[is_logged])
            self._remember_last(segments, envs.take(labels), rows)

        return Moves(reached, visits, apply)

    def _changes(self, segments: Segments, rows: Array, given: Array | None) -> Array:
        """The indices of the given rows, without those known to repeat the row before."""
        if segments.block.steps == 1 and segments.ends.stops is None:
            envs = segments.envs.take(segments.of_rows)
            is_new = np.ones(len(rows), bool)
            if self._last is not None and self._last.dtype == rows.dtype:
                is_new = _differ(rows, self._last.take(envs, axis=0)) | ~self._has_last.take(envs)
            return np.flatnonzero(is_new if given is None else is_new & given)
        chosen = np.arange(len(rows)) if given is None else np.flatnonzero(given)
        rows, labels = rows.take(chosen, axis=0), segments.of_rows.take(chosen)
        is_new = np.ones(len(rows), bool)
        is_new[1:] = (labels[1:] != labels[:-1]) | _differ(rows[1:], rows[:-1])
        return chosen[is_new]

    def _remember_last(self, segments: Segments, envs: Array, rows: Array) -> None:
        if len(rows):
            if self._last is None or self._last.dtype != rows.dtype:
                self._last = np.zeros((len(self._has_last), *rows.shape[1:]), rows.dtype)
                self._has_last[:] = False
            self._last[envs], self._has_last[envs] = rows, True
        self._has_last[segments.ends.envs + segments.span.start] = False

    def _count(
        self,
        known: ValueIds,
        segments: Segments,
        reached: dict[int, Reached],
        ends: Array,
        ids: Array,
    ) -> dict[Any, int]:
        """Count the visitors of each value."""
        carried = np.flatnonzero(segments.ended < segments.block.envs)
        logged, logged_ids = self._log.of(segments.ended.take(carried) + segments.span.start)
        pairs = [ids << 32 | ends, logged_ids.astype(np.int64) << 32 | carried.take(logged)]
        new = Counter[Any]()
        for at, values in reached.items():
            found = [known.numbers[value] for value in values if value in known.numbers]
            pairs.append(np.array(found, np.int64) << 32 | at)
            new.update(value for value in values if value not in known.numbers)
        visited = np.sort(np.concatenate(pairs))
        visited = visited[np.diff(visited, prepend=-1) != 0] >> 32
        starts = np.flatnonzero(np.diff(visited, prepend=-1))
        keys = map(known.values.__getitem__, visited.take(starts).tolist())
        return dict(zip(keys, np.diff(starts, append=len(visited)).tolist(), strict=True)) | new


def _differ(rows: Array, others: Array) -> Array:
    """Flags for the rows that differ. numpy's `any` is slow along a short axis."""
    differs = rows != others
    return np.asarray(differs if rows.ndim == 1 else functools.reduce(operator.or_, differs.T))
