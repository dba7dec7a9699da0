"""The folders of gym's Monitor: a manifest and a stats file for each monitor, in and out."""

import functools
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from recorder._analysis.scores import weights_of
from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger
from recorder._base.secrets import without_paths, without_secrets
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


def logs_of(run: RunIndex, rank: int, rows: Array) -> list[MonitorLog]:
    """One rank's among some `rows` of a run's table, as a monitor for each env would have them.

    A monitor knows no weights, so a summary is listed as often as it counts in a mean.
    """
    file, table, weights = run.files[rank], run.table, weights_of(run)
    rows = rows[(table.columns["rank"][rows] == rank) & table.whole[rows]]
    imported = file.header.metadata.get("imported_from") == "monitor"
    kind, env_ids = "e" if run.is_evaluation else "t", _env_ids(run, rank)
    episodes: dict[str | None, list[tuple[Any, ...]]] = {}
    for row, each in zip(rows.tolist(), table.summaries(rows), strict=True):
        own_kind = run.episode(each.id).info["type"] if imported and each.id else kind
        entry = (each.end_time, each.length, each.score, own_kind)
        episodes.setdefault(env_ids[row], []).extend([entry] * weights[row])
    if weights[rows].max(initial=0) > 1:
        logger.warning("%s has a sample of its summaries: each is listed for several.", file.path)
    version = file.header.versions.get("gymnasium")
    return [
        MonitorLog(
            manifest=file.path,
            env_info=file.header.metadata["env_info"]
            if imported
            else {"gym_version": version, "env_id": env_id},
            started=file.header.start_time,
            episodes=sorted(listed, key=lambda episode: episode[0]),
        )
        for env_id, listed in (episodes or {run.env_id(rank): []}).items()
    ]


def _env_ids(run: RunIndex, rank: int) -> dict[int, str | None]:
    """By row of the run's table, the id of the env that played an episode of this rank.

    A file says from which kept episode on an env played. So the env of a dropped episode is
    unknown if it changed between the kept ones around it.
    """
    header, columns = run.files[rank].header, run.table.columns
    rows = np.flatnonzero(columns["rank"] == rank)
    numbers = columns["number"][rows]
    before = np.maximum.accumulate(numbers)
    after = np.minimum.accumulate(np.where(numbers < 0, sys.maxsize, numbers)[::-1])[::-1]

    @functools.cache
    def env_id(env: int, before: int, after: int) -> str | None:
        ids = {recipe.get("id") for recipe in header.recipes_between(env, before, after)}
        return str(name) if len(ids) == 1 and (name := ids.pop()) else None

    found = map(env_id, columns["env"][rows].tolist(), before.tolist(), after.tolist())
    return dict(zip(rows.tolist(), found, strict=True))


def write_folder(
    folder: Path, run: RunIndex, rows: Array, filmed: Iterable[StoredEpisode], replayer: Replayer
) -> int:
    """Write the monitors of each rank, and videos of `filmed`. Return their episodes' count."""
    folder.mkdir()
    logs = {rank: logs_of(run, rank, rows) for rank in run.files}
    videos: dict[tuple[int, int], list[Path]] = {}
    for episode in filmed:
        rank = episode.summary.rank
        stem = f"openaigym.video.{rank}.recorder.video{episode.number:06}"
        clip = VideoOptions().write(episode, folder / f"{stem}.mp4", replayer)
        path = clip.path.rename(folder / f"{stem}.json") if clip.is_text else clip.path
        is_own = [log.env_info.get("env_id") == episode.recipe.get("id") for log in logs[rank]]
        videos.setdefault((rank, int(np.argmax(is_own))), []).append(path)
    for rank, own in logs.items():
        for at, log in enumerate(own):
            _write_log(folder, f"{rank}-{at}" if at else str(rank), log, videos.get((rank, at), ()))
    return sum(len(log.episodes) for own in logs.values() for log in own)


def _write_log(folder: Path, prefix: str, log: MonitorLog, videos: Sequence[Path]) -> None:
    """Write one monitor's manifest and stats file, and the metadata of its `videos`."""
    lists = {name: [row[i] for row in log.episodes] for i, name in enumerate(STATS_LISTS)}
    stats = f"openaigym.episode_batch.{prefix}.recorder.stats.json"
    pairs = [[video.name, video.with_suffix(".meta.json").name] for video in videos]
    files = {
        stats: {"initial_reset_timestamp": log.started, **lists},
        f"{MANIFEST_PREFIX}{prefix}.recorder.manifest.json": {
            "stats": stats,
            "videos": pairs,
            "env_info": without_paths(without_secrets(log.env_info)),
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
