"""`recorder plot`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._base.errors import InputError
from recorder._playback.plots import plot_episode, plot_run
from recorder._storage.run_index import open_index


@dataclass(frozen=True, kw_only=True)
class Command:
    """Draw a run's score and rooms over steps, or one episode's columns."""

    run: Positional[Path]
    """A run folder, or one rank's file."""
    id: Positional[str | None] = None
    """An episode, such as 3:12."""
    out: Path
    """A .png, .svg, .pdf or .jpg file."""
    curves: tuple[str, ...] = ()
    """The episode's columns to draw. The default is all that are numbers."""

    def __call__(self) -> None:
        run = open_index(self.run, skip_damaged=True)
        if self.id is not None:
            plot_episode(run.episode(self.id), self.out, self.curves)
        elif self.curves:
            raise InputError("--curves needs an episode id, such as 3:12.")
        else:
            plot_run(run, self.out)
        print(f"Wrote {self.out}.")
