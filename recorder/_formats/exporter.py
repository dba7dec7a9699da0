"""Write chosen episodes of a run in another format. The result appears whole, or not at all."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from recorder._base.errors import InputError
from recorder._base.files import replacing
from recorder._formats.export_table import EXPORTERS, ExportJob, Format
from recorder._playback.replay import Replayer
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import Selection
from recorder._storage.stored_episode import StoredEpisode

logger = logging.getLogger("recorder")

Track = Callable[[Iterable[StoredEpisode], int], Iterable[StoredEpisode]]


@dataclass(frozen=True, kw_only=True)
class Export:
    """What to write."""

    format: Format
    """A Minari dataset, one flat HDF5 file, mp4 and json pairs, or a gym Monitor folder."""
    out: Path
    """A file for transitions, else a folder. Minari's must be called NAME-vN."""
    overwrite: bool = False
    """Replace an earlier export at --out."""
    drop_last_step: bool = False
    """minari, transitions: leave out the last step of episodes with no final observation."""
    videos: bool = False
    """monitor: also write a video of each kept episode."""
    allow_import: bool = False
    """Import the modules that the run names for its env. That runs their code."""

    def write(self, run: RunIndex, filters: Selection, track: Track) -> int:
        """Return how many episodes were written. Monitor's stats take the dropped ones too."""
        exporter, out, table = EXPORTERS[self.format], self.out.resolve(), run.table
        self._check_target(out, exporter.contents)
        rows = filters.rows(table, dropped=exporter.takes_dropped)
        if not len(rows):
            raise InputError(f"No episode of {run.path} passes the filters.")
        kept = rows[table.is_kept(rows)]
        if not exporter.takes_dropped and run.num_kept < len(table):
            logger.warning(
                "This is a biased sample: the keep rule chose %d of %d episodes.",
                run.num_kept,
                len(table),
            )
        job = ExportJob(
            run=run,
            rows=rows,
            episodes=track(run.episodes(kept), len(kept)),
            out=out,
            replayer=Replayer(allow_import=self.allow_import),
            drop_last_step=self.drop_last_step,
            videos=self.videos,
        )
        with replacing(out) as new:
            return exporter.write(new, job)

    def _check_target(self, out: Path, contents: tuple[str, ...] | None) -> None:
        """Refuse to replace anything but an empty folder or an earlier export."""
        is_empty_folder = out.is_dir() and not any(out.iterdir())
        if not out.exists() or (contents and is_empty_folder):
            return
        if not self.overwrite:
            raise FileExistsError(f"{self.out} exists already: add --overwrite, or choose another.")
        if contents is None:
            is_export = out.is_file() and not out.match("episodes_*.hdf5")
        else:
            is_export = out.is_dir() and all(any(map(p.match, contents)) for p in out.iterdir())
        if not is_export:
            raise FileExistsError(
                f"{self.out} holds more than an earlier {self.format} export, so --overwrite "
                "leaves it alone: choose another --out."
            )
