"""What the viewer was started on: one run, or a folder of runs."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from recorder._base.errors import NotFound
from recorder._playback.groups import find_runs
from recorder._storage.file_format import rank_files
from recorder._viewer.live import REST, LiveRun


class RunFolder:
    """Knows each run below a path by its name, and notices those that start later."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._own = LiveRun(path)
        self._lock = threading.Lock()
        self._runs: dict[str, LiveRun] = {}
        self._due = 0.0

    def runs(self) -> dict[str, LiveRun]:
        """The runs below the path. There are none if it is a run itself."""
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
        with suppress(FileNotFoundError):
            rank_files(self.path)
            return {}
        with suppress(FileNotFoundError):
            root = self.path.resolve()
            return {run.relative_to(root).as_posix(): run for run in find_runs([root]).values()}
        return {}
