"""The table of export formats, and how each one is written."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._formats import minari, monitor, rollouts, transitions
from recorder._formats.steps import CommonForm, Steps, column_for, steps_of
from recorder._playback.clips import VideoOptions
from recorder._playback.frames import Frames, with_frames
from recorder._playback.replay import Replayer
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode

Format = Literal["minari", "transitions", "rollout", "monitor"]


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
    """Patterns for all that the export's folder holds; None if the export is one file."""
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

    def write(frames: Frames) -> None:
        if frames.is_text:
            raise InputError(
                f"Episode {episode.summary.id} has text, but a rollout needs pictures."
            )
        pictures = (frame for step, frame in enumerate(frames.items) if step < len(episode))
        rollouts.write_pair(path, pictures, actions, rewards, agent or "unknown")

    with_frames(episode, write, replayer)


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
    for rank in run.files:
        monitor.write_log(
            folder, rank, monitor.log_of(run, rank, rows[ranks == rank]), videos[rank]
        )
    return len(rows)


EXPORTERS: dict[Format, Exporter] = {
    "minari": Exporter(write=_write_minari, contents=("data",)),
    "transitions": Exporter(write=_write_transitions, contents=None),
    "rollout": Exporter(write=_write_rollouts, contents=("episode_*.json", "episode_*.mp4")),
    "monitor": Exporter(write=_write_monitor, contents=("openaigym.*",), takes_dropped=True),
}
