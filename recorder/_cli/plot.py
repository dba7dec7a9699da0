"""`recorder plot`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._analysis.episode_plots import plot_episode
from recorder._analysis.run_plots import plot_map, plot_run
from recorder._analysis.scores import warn_of_caveats
from recorder._base.errors import InputError
from recorder._storage.run_index import open_index


@dataclass(frozen=True, kw_only=True)
class Command:
    """Draw a run's score and coverage over steps, its map, or one episode's columns."""

    run: Positional[Path]
    """A run folder, or one rank's file."""
    id: Positional[str | None] = None
    """An episode, such as 3:12."""
    out: Path
    """A .png, .svg, .pdf or .jpg file."""
    curves: tuple[str, ...] = ()
    """The episode's columns to draw. The default is all that are numbers."""
    map: str | None = None
    """Draw where the agent went, from this tracked column of pairs."""
    stat: str | None = None
    """Draw this stat or outcome, such as final.is_success, in the place of the score."""

    def __call__(self) -> None:
        run = open_index(self.run, skip_damaged=True)
        if self.stat is not None and (self.id is not None or self.map is not None):
            raise InputError("--stat draws the run's curve: leave out the id and --map.")
        if self.map is not None:
            if self.id is not None or self.curves:
                raise InputError("--map draws the whole run: leave out the id and --curves.")
            plot_map(run, self.map, self.out)
        elif self.id is not None:
            plot_episode(run.episode(self.id), self.out, self.curves)
        elif self.curves:
            raise InputError("--curves needs an episode id, such as 3:12.")
        else:
            plot_run(run, self.out, self.stat)
            warn_of_caveats(run, self.stat)
        print(f"Wrote {self.out}.")
