"""What the viewer was started on: one run, or a folder of runs."""

from pathlib import Path

from recorder._base.errors import NotFound
from recorder._viewer.live import LiveRun


class RunFolder:
    """Finds runs by name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._own = LiveRun(path)

    def run(self, name: str) -> LiveRun:
        """The run of this name; the viewer's own path has the empty name."""
        if name:
            raise NotFound(f"{self.path} has no run {name!r}.")
        return self._own
