"""Runs that follow their files as training appends to them, and a folder of such runs."""

import re
import threading
import time
from pathlib import Path
from typing import NamedTuple

from recorder._base.errors import FormatError, InputError, NotFound
from recorder._storage.file_format import EVALUATION, rank_files, run_folders
from recorder._storage.marks import MARKS
from recorder._storage.rank_file import RankFile, change_stamp
from recorder._storage.run_index import RunIndex

REST = 5
"""After reading, rest this many times as long, so that a huge live run cannot hog the server."""


class Reading(NamedTuple):
    """A run as it was last read."""

    run: RunIndex | None
    """None while it has no readable file."""
    notes: list[str]
    """What is wrong with it, or with its evaluation."""
    is_damaged: bool = False
    """Whether any of its own files cannot be read."""
    has_evaluation: bool = False
    """Whether its folder has an evaluation run, readable or not."""


class LiveRun:
    """Reads a rank's file again only when it, or its log, has changed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._files: dict[Path, tuple[object, RankFile | Exception]] = {}
        self._marks: object = None
        self._own = self._reading = Reading(None, [])
        self._beside: LiveRun | None = None
        self._due = 0.0

    def current(self) -> Reading:
        """The run, with its evaluation beside it."""
        with self._lock:
            if (started := time.monotonic()) >= self._due:
                self._refresh()
                self._reading = self._with_evaluation()
                self._due = time.monotonic() + REST * (time.monotonic() - started)
            return self._reading

    def _with_evaluation(self) -> Reading:
        self._beside = self._beside or LiveRun(self.path / EVALUATION)
        beside = self._beside.current() if self._beside.path.is_dir() else Reading(None, [])
        if beside.run and not beside.run.is_evaluation:
            beside = Reading(None, [])
        run = self._own.run and self._own.run.beside(beside.run)
        self._own = self._own._replace(run=run)  # answers are remembered by this object
        notes = ["Evaluation: " + note.removeprefix("Evaluation: ") for note in beside.notes]
        has_evaluation = bool(beside.run or beside.is_damaged)
        return self._own._replace(notes=self._own.notes + notes, has_evaluation=has_evaluation)

    def _refresh(self) -> None:
        try:
            paths = rank_files(self.path)
        except FileNotFoundError:
            self._files, self._own = {}, Reading(None, [])
            return
        files = {path: self._read(path) for path in paths}
        marks = [change_stamp(folder / MARKS) for folder in (self.path, self.path.parent)]
        is_same = files.keys() == self._files.keys() and marks == self._marks
        if is_same and all(files[path] is self._files[path] for path in files):
            return
        self._files, self._marks = files, marks
        results = [result for _, result in files.values()]
        readable = [result for result in results if isinstance(result, RankFile)]
        skipped = [_skipped(result) for result in results if isinstance(result, Exception)]
        try:
            run = RunIndex(self.path, readable) if readable else None
            self._own = Reading(run, skipped + (run.notes() if run else []), bool(skipped))
        except InputError as error:
            self._own = Reading(None, [str(error)], is_damaged=True)

    def _read(self, path: Path) -> tuple[object, RankFile | Exception]:
        version = change_stamp(path)
        if path in self._files and self._files[path][0] == version:
            return self._files[path]
        try:
            return version, RankFile.read(path)
        except (FormatError, OSError) as error:
            return version, error


def _skipped(error: Exception) -> str:
    """The note on a file that cannot be read, with advice in the place of HDF5's own words."""
    advice = r"\1. `recorder verify` says more, and `recorder copy --salvage` rescues the rest."
    return "Skipped " + re.sub(r"(is damaged[\w ]*) \(.*", advice, str(error))


class RunFolder:
    """Knows each run below a path by its name, and notices those that start later."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._own = LiveRun(path)
        self._lock = threading.Lock()
        self._runs: dict[str, LiveRun] = {}
        self._listed: dict[str, LiveRun] = {}
        self._due = 0.0

    def runs(self) -> dict[str, LiveRun]:
        """The training runs at and below the path. There are none if it is the only one."""
        with self._lock:
            if (started := time.monotonic()) >= self._due:
                self._find()
                self._due = time.monotonic() + REST * (time.monotonic() - started)
            return {} if list(self._listed) == ["."] else self._listed

    def run(self, name: str) -> LiveRun:
        """The run of this name. The viewer's own path has the empty name."""
        if not name:
            return self._own
        if name not in self._runs:
            self.runs()
        if live := self._runs.get(name):
            return live
        raise NotFound(f"{self.path} has no run {name!r}.")

    def _find(self) -> None:
        """Names are paths from this folder, so that they stay the same as runs are added."""
        paths = {run.relative_to(self.path).as_posix(): run for run in run_folders(self.path)}
        known = {".": self._own, **self._runs}
        self._runs = runs = {name: known.get(name) or LiveRun(paths[name]) for name in paths}
        beside = {live.path / EVALUATION for live in runs.values() if live.current().has_evaluation}
        self._listed = {name: live for name, live in runs.items() if live.path not in beside}
