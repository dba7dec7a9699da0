"""Write chosen episodes of a run in another format. The result appears whole, or not at all."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from recorder._base.arrays import Array
from recorder._base.errors import EpisodeGone, InputError, logger
from recorder._base.files import replacing
from recorder._formats import minari, monitor, rollouts, transitions
from recorder._formats.steps import CommonForm, Ending, steps_of
from recorder._replay.replay import Replayer
from recorder._storage.copy.write import check_not_current
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import Selection
from recorder._storage.stored_episode import StoredEpisode

Format = Literal["minari", "transitions", "rollout", "monitor"]
Track = Callable[[Iterable[StoredEpisode], int], Iterable[StoredEpisode]]


_CONTENTS = {
    "minari": ("data/main_data.hdf5", "data/metadata.json"),
    "rollout": ("episode_*.json", "episode_*.mp4"),
    "monitor": ("openaigym.*.recorder.*",),
}
"""For each format that is a folder, patterns for the files in it."""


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
    unknown_ending: Ending | None = None
    """minari, transitions: how the episodes ended whose recorder was not told."""
    videos: bool = False
    """monitor: also write a video of each kept episode."""
    allow_import: bool = False
    """Import the modules that the run names for its env. That runs their code."""
    env: str | None = None
    """module:function. Replay in the env that this function of yours makes."""

    def write(self, run: RunIndex, filters: Selection, track: Track) -> int:
        """Return how many episodes were written. Monitor's stats take the dropped ones too."""
        out, table, takes_dropped = self.out.resolve(), run.table, self.format == "monitor"
        self._check_target(out)
        rows = filters.rows(table, dropped=takes_dropped)
        if not len(rows):
            raise InputError(f"No episode of {run.path} passes the filters.")
        kept = rows[table.is_kept(rows)]
        if not takes_dropped and run.num_kept < run.num_episodes:
            logger.warning(
                "This is a biased sample: the keep rule chose %d of %d episodes.",
                run.num_kept,
                run.num_episodes,
            )
        while True:
            try:
                with replacing(out) as new:
                    episodes = track(run.episodes(kept), len(kept))
                    count = self._write(new, run, rows if takes_dropped else kept, episodes)
                    self._check_target(out)  # something may have come there meanwhile
                return count
            except EpisodeGone:
                left = kept[[_is_there(episode) for episode in run.episodes(kept)]]
                if len(left) == len(kept) or not (len(left) or takes_dropped):
                    raise
                logger.warning(
                    "The export begins again without %d episodes, which the run has given up "
                    "meanwhile to stay within max_size.",
                    len(kept) - len(left),
                )
                kept = left

    def _write(self, new: Path, run: RunIndex, rows: Array, kept: Iterable[StoredEpisode]) -> int:
        replayer = Replayer(allow_import=self.allow_import, make_env=self.env)
        if self.format == "monitor":
            return monitor.write_folder(new, run, rows, kept if self.videos else (), replayer)
        if self.format == "rollout":
            for episode in kept:
                rollouts.write_episode(new, episode, replayer)
            return len(rows)
        name = minari.dataset_id(self.out.resolve()) if self.format == "minari" else ""
        form = CommonForm(run.episodes(rows))
        steps = steps_of(
            kept,
            form,
            replayer,
            drop_last_step=self.drop_last_step,
            unknown_ending=self.unknown_ending,
        )
        if self.format == "transitions":
            return transitions.write_transitions(new, steps)
        return minari.write_minari(new, name, steps, allow_import=self.allow_import)

    def _check_target(self, out: Path) -> None:
        """Refuse to replace anything but an empty folder or an earlier export."""
        contents = _CONTENTS.get(self.format)
        if re.fullmatch(r"episodes_\d+\.hdf5(\.journal|\.log)?", out.name):
            raise InputError(f"--out is {self.out}, the name of a run's file: choose another.")
        check_not_current(out)
        is_empty_folder = out.is_dir() and not any(out.iterdir())
        if not out.exists() or (contents and is_empty_folder):
            return
        if not self.overwrite:
            raise FileExistsError(f"{self.out} exists already: add --overwrite, or choose another.")
        if contents is None:
            is_export = out.is_file() and transitions.is_export(out)
        else:
            is_export = out.is_dir() and _holds_just(out, contents)
        if not is_export:
            raise FileExistsError(
                f"{self.out} holds more than an earlier {self.format} export, so --overwrite "
                "leaves it alone: choose another --out."
            )


def _is_there(episode: StoredEpisode) -> bool:
    try:
        return episode.with_group(lambda _: True)
    except EpisodeGone:
        return False


def _holds_just(folder: Path, patterns: tuple[str, ...]) -> bool:
    """Whether each pattern matches a file below the folder, and no other file is there."""
    matches = [set(folder.glob(pattern)) for pattern in patterns]
    files = {path for path in folder.rglob("*") if not path.is_dir()}
    return all(matches) and files == set().union(*matches)
