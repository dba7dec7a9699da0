"""Write chosen episodes of a run in another format. The result appears whole, or not at all."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.files import replacing
from recorder._formats import minari, monitor, rollouts, transitions
from recorder._formats.steps import Steps, column_for, same_form, steps_of
from recorder._playback.clips import VideoOptions
from recorder._playback.frames import Frames, with_frames
from recorder._playback.replay import Replayer
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import Selection
from recorder._storage.stored_episode import StoredEpisode

logger = logging.getLogger("recorder")

Track = Callable[[Iterable[StoredEpisode], int], Iterable[StoredEpisode]]
_FOLDER_CONTENTS = {
    "minari": ("data",),
    "rollout": ("episode_*.json", "episode_*.mp4"),
    "monitor": ("openaigym.*",),
}


@dataclass(frozen=True, kw_only=True)
class Export:
    """What to write."""

    format: Literal["minari", "transitions", "rollout", "monitor"]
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
    """Import the modules that the run names for its env, to replay it. That runs their code."""

    def write(self, run: RunIndex, filters: Selection, track: Track) -> int:
        """Return how many episodes were written. Monitor's stats take the dropped ones too."""
        out = self.out.resolve()
        self._check_target(out)
        table = run.table
        rows = filters.rows(table, dropped=self.format == "monitor")
        if not len(rows):
            raise InputError(f"No episode of {run.path} passes the filters.")
        kept = rows[table.is_kept(rows)]
        if self.format != "monitor" and run.num_kept < len(table):
            logger.warning(
                "This is a biased sample: the keep rule chose %d of %d episodes.",
                run.num_kept,
                len(table),
            )
        episodes = track(run.episodes(kept), len(kept))
        with replacing(out) as new:
            if self.format in ("minari", "transitions"):
                return self._write_steps(new, out, episodes)
            new.mkdir()
            replayer = Replayer(allow_import=self.allow_import)
            if self.format == "monitor":
                _write_monitor(new, run, rows, episodes if self.videos else (), replayer)
            else:
                for episode in episodes:
                    _write_rollout(new, episode, replayer)
        return len(rows)

    def _check_target(self, out: Path) -> None:
        if not out.exists() or (
            out.is_dir() and self.format != "transitions" and not any(out.iterdir())
        ):
            return
        if not self.overwrite:
            raise FileExistsError(f"{self.out} exists already: add --overwrite, or choose another.")
        if self.format == "transitions":
            is_export = out.is_file() and not out.match("episodes_*.hdf5")
        else:
            patterns = _FOLDER_CONTENTS[self.format]
            is_export = out.is_dir() and all(any(map(p.match, patterns)) for p in out.iterdir())
        if not is_export:
            raise FileExistsError(
                f"{self.out} holds more than an earlier {self.format} export, so --overwrite "
                "leaves it alone: choose another --out."
            )

    def _write_steps(self, new: Path, out: Path, episodes: Iterable[StoredEpisode]) -> int:
        name = minari.dataset_id(out) if self.format == "minari" else ""
        rest = steps_of(episodes, drop_last_step=self.drop_last_step)
        first = next(rest, None)
        if first is None:
            raise InputError("No step is left after dropping the last one of each episode.")
        count = 0

        def checked() -> Iterator[Steps]:
            nonlocal count
            for steps in itertools.chain([first], rest):
                same_form(first, steps)
                count += 1
                yield steps

        if self.format == "minari":
            minari.write_minari(new, name, checked())
        else:
            transitions.write_transitions(new, checked())
        return count


def _write_rollout(folder: Path, episode: StoredEpisode, replayer: Replayer) -> None:
    actions, rewards = (list(episode.rows(column_for(r, episode))) for r in ("actions", "rewards"))
    config: Any = episode.header.metadata.get("config")
    agent = episode.info.get("agent") or (
        config.get("policy") if isinstance(config, dict) else None
    )
    path = folder / f"episode_{episode.summary.rank}_{episode.number}.json"

    def write(frames: Frames) -> None:
        if frames.is_text:
            raise InputError(
                f"Episode {episode.summary.id} has text, but a rollout needs pictures."
            )
        pictures = (frame for step, frame in enumerate(frames.items) if step < len(episode))
        rollouts.write_pair(path, pictures, actions, rewards, agent or "unknown")

    with_frames(episode, write, replayer)


def _write_monitor(
    folder: Path, run: RunIndex, rows: Array, filmed: Iterable[StoredEpisode], replayer: Replayer
) -> None:
    videos: dict[int, list[Path]] = {rank: [] for rank in run.files}
    for episode in filmed:
        stem = monitor.video_name(episode.summary.rank, episode.number)
        clip = VideoOptions().write(episode, folder / f"{stem}.mp4", replayer)
        path = clip.path.rename(folder / f"{stem}.json") if clip.is_text else clip.path
        videos[episode.summary.rank].append(path)
    ranks = run.table.columns["rank"][rows]
    for rank in run.files:
        monitor.write_log(
            folder, rank, monitor.log_of(run, rank, rows[ranks == rank]), videos[rank]
        )
