"""Runs that follow their files as training appends to them, and a folder of such runs."""

import re
import threading
import time
from pathlib import Path

from recorder._base.errors import FormatError, InputError, NotFound
from recorder._storage.file_format import EVALUATION, rank_files, run_folders
from recorder._storage.rank_file import RankFile, change_stamp
from recorder._storage.run_index import RunIndex

REST = 5
"""After reading, rest this many times as long, so that a huge live run cannot hog the server."""


class LiveRun:
    """Reads a rank's file again only when it, or its log, has changed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._files: dict[Path, tuple[object, RankFile | Exception]] = {}
        self._run: RunIndex | None = None
        self._notes: list[str] = []
        self._beside: LiveRun | None = None
        self._due = 0.0

    def current(self) -> tuple[RunIndex | None, list[str]]:
        """The run, or None while it has no readable file; and what is wrong with it."""
        with self._lock:
            if (started := time.monotonic()) >= self._due:
                self._refresh()
                self._run = self._run and self._run.beside(self.evaluation())
                self._due = time.monotonic() + REST * (time.monotonic() - started)
            return self._run, self._notes

    def evaluation(self) -> RunIndex | None:
        """The evaluation run that `wrap` records beside this one, if there is one."""
        self._beside = self._beside or LiveRun(self.path / EVALUATION)
        run, _ = self._beside.current()
        return run if run and run.is_evaluation else None

    def _refresh(self) -> None:
        try:
            paths = rank_files(self.path)
        except FileNotFoundError:
            self._files, self._run, self._notes = {}, None, []
            return
        files = {path: self._read(path) for path in paths}
        if files.keys() == self._files.keys() and all(files[p] is self._files[p] for p in files):
            return
        self._files = files
        results = [result for _, result in files.values()]
        readable = [result for result in results if isinstance(result, RankFile)]
        self._notes = [_skipped(result) for result in results if isinstance(result, Exception)]
        try:
            self._run = RunIndex(self.path, readable) if readable else None
            self._notes += self._run.notes() if self._run is not None else []
        except InputError as error:
            self._run, self._notes = None, [str(error)]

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
        beside = {live.path / EVALUATION for live in runs.values() if live.evaluation()}
        self._listed = {name: live for name, live in runs.items() if live.path not in beside}
