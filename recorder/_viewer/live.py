"""Runs that follow their files as training appends to them, and a folder of such runs."""

import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from recorder._base.errors import FormatError, InputError, NotFound
from recorder._storage.file_format import journal_path, rank_files, run_folders
from recorder._storage.journal.pages import PAGE
from recorder._storage.rank_file import RankFile
from recorder._storage.run_index import RunIndex

REST = 5
"""After reading, rest this many times as long, so that a huge live run cannot hog the server."""


class LiveRun:
    """Reads a rank's file again only when it has had a commit."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._files: dict[Path, tuple[object, RankFile | Exception]] = {}
        self._run: RunIndex | None = None
        self._notes: list[str] = []
        self._due = 0.0

    def current(self) -> tuple[RunIndex | None, list[str]]:
        """The run, or None while it has no readable file; and what is wrong with it."""
        with self._lock:
            if (started := time.monotonic()) >= self._due:
                self._refresh()
                self._due = time.monotonic() + REST * (time.monotonic() - started)
            return self._run, self._notes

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
        version = _version(path)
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


def _version(path: Path) -> object:
    """A commit changes the file's first page or, while a reader holds it back, the journal."""
    version: list[object] = []
    with suppress(OSError), path.open("rb") as file:
        version += [file.read(PAGE), path.stat().st_mtime_ns]
        version.append(journal_path(path).stat().st_size)
    return version


class RunFolder:
    """Knows each run below a path by its name, and notices those that start later."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._own = LiveRun(path)
        self._lock = threading.Lock()
        self._runs: dict[str, LiveRun] = {}
        self._due = 0.0

    def runs(self) -> dict[str, LiveRun]:
        """The runs at and below the path. There are none if it is the only one."""
        with self._lock:
            if (started := time.monotonic()) >= self._due:
                paths = self._find()
                self._runs = {name: self._runs.get(name) or LiveRun(paths[name]) for name in paths}
                self._due = time.monotonic() + REST * (time.monotonic() - started)
            return self._runs

    def run(self, name: str) -> LiveRun:
        """The run of this name. The viewer's own path has the empty name."""
        if not name:
            return self._own
        if live := self._runs.get(name) or self.runs().get(name):
            return live
        raise NotFound(f"{self.path} has no run {name!r}.")

    def _find(self) -> dict[str, Path]:
        """Names are paths from this folder, so that they stay the same as runs are added."""
        runs = {run.relative_to(self.path).as_posix(): run for run in run_folders(self.path)}
        return {} if list(runs) == ["."] else runs
