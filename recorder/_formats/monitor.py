"""The folders of gym's Monitor: a manifest and a stats file for each monitor, in and out."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._data.summary import UNFINISHED
from recorder._formats.sources import (
    NO_STEPS,
    OldEpisode,
    Source,
    beside,
    load_json,
    natural_order,
    reading,
)
from recorder._replay.replay import Replayer
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.clips import VideoOptions

MANIFEST_PREFIX = "openaigym.manifest."
STATS_LISTS = ("timestamps", "episode_lengths", "episode_rewards", "episode_types")


@dataclass(frozen=True, kw_only=True)
class MonitorLog:
    """One monitor. `episodes` has a row of `STATS_LISTS` each; an unknown type is None."""

    manifest: Path
    env_info: dict[str, Any]
    started: float | None
    episodes: list[tuple[Any, ...]]
    videos: list[tuple[Path, Path]] = field(default_factory=list)


def manifests_among(files: Iterable[Path]) -> list[Path]:
    """The manifests, by name. Gym's atomic writes can leave a copy that ends in `~`."""
    return natural_order(
        path for path in files if path.name.startswith(MANIFEST_PREFIX) and path.suffix == ".json"
    )


def load_log(manifest: Path) -> MonitorLog:
    """Read a manifest and its stats file."""
    with reading(manifest):
        contents = load_json(manifest)
        stats_path, env_info = beside(manifest, contents["stats"]), dict(contents["env_info"])
        videos = [(beside(manifest, a), beside(manifest, b)) for a, b in contents.get("videos", ())]
    with reading(stats_path):
        stats = load_json(stats_path)
        lists = [list(stats[name]) for name in STATS_LISTS[:3]]
        count = len(lists[0])
        if any(len(each) != count for each in lists):
            raise InputError(f"its {', '.join(STATS_LISTS[:3])} differ in length")
        if not all(map(math.isfinite, lists[0])):
            raise InputError("a timestamp is not finite")
        # Types are noted at reset, so the last may belong to an episode that never finished.
        types = [*(stats.get("episode_types") or ()), *[None] * count][:count]
        started = stats.get("initial_reset_timestamp")
        return MonitorLog(
            manifest=manifest,
            env_info=env_info,
            started=None if started is None else float(started),
            episodes=list(zip(*lists, types, strict=True)),
            videos=videos,
        )


def find(files: list[Path]) -> list[Source]:
    """Each monitor becomes one rank."""
    logs = map(load_log, manifests_among(files))
    return [
        Source(
            path=log.manifest,
            rank=rank,
            read=read,
            start_time=log.started,
            metadata={"env_info": log.env_info},
        )
        for rank, log in enumerate(logs)
    ]


def read(manifest: Path) -> Iterator[OldEpisode | str]:
    """Monitor stores no steps, so its episodes have a summary and a type, but no columns."""
    for timestamp, length, score, kind in load_log(manifest).episodes:
        episode = OldEpisode(length=length, score=score, end_time=timestamp, info={"type": kind})
        yield episode if length else NO_STEPS


def log_of(run: RunIndex, rank: int, rows: Array) -> MonitorLog:
    """One rank's among some `rows` of a run's table, as a monitor would have logged them."""
    file, rows = run.files[rank], rows[run.table.columns["rank"][rows] == rank]
    header = file.header
    imported = header.metadata.get("imported_from") == "monitor"
    ours = {"gym_version": header.versions.get("gymnasium"), "env_id": run.env_id(rank)}
    kind = "e" if run.is_evaluation else "t"
    episodes = []
    for each in run.table.summaries(rows[run.table.whole[rows]]):
        if each.reason != UNFINISHED:
            own_kind = run.episode(each.id).info["type"] if imported and each.id else kind
            episodes.append((each.end_time, each.length, each.score, own_kind))
    return MonitorLog(
        manifest=file.path,
        env_info=header.metadata["env_info"] if imported else ours,
        started=header.start_time,
        episodes=sorted(episodes, key=lambda episode: episode[0]),
    )


def write_folder(
    folder: Path, run: RunIndex, rows: Array, filmed: Iterable[StoredEpisode], replayer: Replayer
) -> int:
    """Write a monitor for each rank, and videos of `filmed`. Return how many `rows` they list."""
    folder.mkdir()
    videos: dict[int, list[Path]] = {rank: [] for rank in run.files}
    for episode in filmed:
        stem = f"openaigym.video.{episode.summary.rank}.recorder.video{episode.number:06}"
        clip = VideoOptions().write(episode, folder / f"{stem}.mp4", replayer)
        path = clip.path.rename(folder / f"{stem}.json") if clip.is_text else clip.path
        videos[episode.summary.rank].append(path)
    logs = {rank: log_of(run, rank, rows) for rank in run.files}
    for rank, log in logs.items():
        _write_log(folder, rank, log, videos[rank])
    return sum(len(log.episodes) for log in logs.values())


def _write_log(folder: Path, rank: int, log: MonitorLog, videos: Sequence[Path]) -> None:
    """Write one rank's manifest and stats file, and the metadata of its `videos`."""
    lists = {name: [row[i] for row in log.episodes] for i, name in enumerate(STATS_LISTS)}
    stats = f"openaigym.episode_batch.{rank}.recorder.stats.json"
    pairs = [[video.name, video.with_suffix(".meta.json").name] for video in videos]
    files = {
        stats: {"initial_reset_timestamp": log.started, **lists},
        f"{MANIFEST_PREFIX}{rank}.recorder.manifest.json": {
            "stats": stats,
            "videos": pairs,
            "env_info": log.env_info,
        },
    }
    for video, meta in pairs:
        files[meta] = {
            "episode_id": int(Path(video).stem.rpartition("video")[2]),
            "content_type": "video/mp4" if video.endswith(".mp4") else "application/x-asciicast",
            "encoder_version": {"backend": "recorder"},
        }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents), encoding="ascii")
