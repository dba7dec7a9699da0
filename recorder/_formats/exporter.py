"""Write chosen episodes of a run in another format. The result appears whole, or not at all."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger
from recorder._base.files import replacing
from recorder._formats import minari, monitor, rollouts, transitions
from recorder._formats.steps import CommonForm, Steps, column_for, steps_of
from recorder._replay.replay import Replayer
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import Selection
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.clips import VideoOptions, frames_of

Format = Literal["minari", "transitions", "rollout", "monitor"]
Track = Callable[[Iterable[StoredEpisode], int], Iterable[StoredEpisode]]


@dataclass(frozen=True, kw_only=True)
class ExportJob:
    """What an exporter is asked to write."""

    run: RunIndex
    rows: Array
    """The chosen rows of the run's table."""
    episodes: Iterable[StoredEpisode]
    """The kept episodes among them."""
    out: Path
    """Where the export will lie once it is whole."""
    replayer: Replayer
    drop_last_step: bool
    videos: bool

    def steps(self) -> Iterator[Steps]:
        """The episodes as offline RL sees them."""
        form = CommonForm(self.run.episodes(self.rows))
        return steps_of(self.episodes, form, self.replayer, drop_last_step=self.drop_last_step)


@dataclass(frozen=True, kw_only=True)
class Exporter:
    """One export format."""

    write: Callable[[Path, ExportJob], int]
    """Makes the file or folder at the given path, and returns how many episodes it holds."""
    contents: tuple[str, ...] | None
    """Patterns for the files in the export's folder; None if the export is one file."""
    takes_dropped: bool = False
    """Whether it needs only summaries, and so lists the dropped episodes too."""


def _write_minari(path: Path, job: ExportJob) -> int:
    name = minari.dataset_id(job.out)
    return minari.write_minari(path, name, job.steps(), allow_import=job.replayer.allow_import)


def _write_transitions(path: Path, job: ExportJob) -> int:
    return transitions.write_transitions(path, job.steps())


def _write_rollouts(folder: Path, job: ExportJob) -> int:
    folder.mkdir()
    for episode in job.episodes:
        _write_rollout(folder, episode, job.replayer)
    return len(job.rows)


def _write_rollout(folder: Path, episode: StoredEpisode, replayer: Replayer) -> None:
    actions, rewards = (list(episode.rows(column_for(r, episode))) for r in ("actions", "rewards"))
    config: Any = episode.header.metadata.get("config")
    agent = episode.info.get("agent") or (
        config.get("policy") if isinstance(config, dict) else None
    )
    path = folder / f"episode_{episode.summary.rank}_{episode.number}.json"
    frames = frames_of(episode, replayer)
    if frames.is_text:
        raise InputError(f"Episode {episode.summary.id} has text, but a rollout needs pictures.")
    rollouts.write_pair(path, frames.read(0, len(episode)), actions, rewards, agent or "unknown")


def _write_monitor(folder: Path, job: ExportJob) -> int:
    folder.mkdir()
    run, rows = job.run, job.rows
    videos: dict[int, list[Path]] = {rank: [] for rank in run.files}
    for episode in job.episodes if job.videos else ():
        stem = monitor.video_name(episode.summary.rank, episode.number)
        clip = VideoOptions().write(episode, folder / f"{stem}.mp4", job.replayer)
        path = clip.path.rename(folder / f"{stem}.json") if clip.is_text else clip.path
        videos[episode.summary.rank].append(path)
    ranks = run.table.columns["rank"][rows]
    logs = {rank: monitor.log_of(run, rank, rows[ranks == rank]) for rank in run.files}
    for rank, log in logs.items():
        monitor.write_log(folder, rank, log, videos[rank])
    return sum(len(log.episodes) for log in logs.values())


EXPORTERS: dict[Format, Exporter] = {
    "minari": Exporter(write=_write_minari, contents=("data/main_data.hdf5", "data/metadata.json")),
    "transitions": Exporter(write=_write_transitions, contents=None),
    "rollout": Exporter(write=_write_rollouts, contents=("episode_*.json", "episode_*.mp4")),
    "monitor": Exporter(
        write=_write_monitor, contents=("openaigym.*.recorder.*",), takes_dropped=True
    ),
}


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
            count = exporter.write(new, job)
            self._check_target(out, exporter.contents)  # something may have come there meanwhile
        return count

    def _check_target(self, out: Path, contents: tuple[str, ...] | None) -> None:
        """Refuse to replace anything but an empty folder or an earlier export."""
        if re.fullmatch(r"episodes_\d+\.hdf5(\.journal|\.log)?", out.name):
            raise InputError(f"--out is {self.out}, the name of a run's file: choose another.")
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


def _holds_just(folder: Path, patterns: tuple[str, ...]) -> bool:
    """Whether each pattern matches a file below the folder, and no other file is there."""
    matches = [set(folder.glob(pattern)) for pattern in patterns]
    files = {path for path in folder.rglob("*") if not path.is_dir()}
    return all(matches) and files == set().union(*matches)
