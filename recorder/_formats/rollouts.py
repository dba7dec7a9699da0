"""The Rollout class's pairs of `{name}.mp4` and `{name}.json`, in and out."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import FormatError, InputError, logger
from recorder._base.files import write_atomically
from recorder._base.secrets import without_paths, without_secrets
from recorder._formats.sources import NO_STEPS, OldEpisode, Source, load_json, natural_order
from recorder._formats.steps import column_for
from recorder._replay.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.clips import VideoOptions
from recorder._video.encode import read_mp4, write_mp4

FPS = 30


def json_files(files: Iterable[Path]) -> list[Path]:
    """The JSON halves of the pairs among `files`. Other JSON is no rollout, and is ignored."""
    found = []
    for path in natural_order(files):
        if path.suffix == ".json" and path.with_suffix(".mp4").is_file():
            try:
                data = load_json(path)
            except FormatError as error:
                logger.warning("Skipped %s", error)
                continue
            if isinstance(data, dict) and {"actions", "rewards"} <= data.keys():
                found.append(path)
    return found


def find(files: list[Path]) -> list[Source]:
    """All pairs become one rank."""
    halves = {path.with_suffix(".json") for path in files if path.suffix in (".json", ".mp4")}
    return [Source(path=p, rank=0, read=read) for p in json_files(filter(Path.is_file, halves))]


def read(path: Path) -> Iterator[OldEpisode | str]:
    """Frame k goes with action k, so there is no final observation."""
    data = load_json(path)
    actions, rewards = np.asarray(data["actions"]), np.asarray(data["rewards"])
    if not len(actions):
        yield NO_STEPS
        return
    score = float(rewards.sum(dtype=float))
    info = {"agent": data.get("agent"), "name": path.stem}
    if (missing := len(actions) - len(rewards)) > 0:
        logger.warning("%s lacks the last %d of its rewards; they become zeros.", path, missing)
        rewards = np.concatenate([rewards, np.zeros((missing, *rewards.shape[1:]), rewards.dtype)])
    elif missing:
        logger.warning("%s has more rewards than actions; see info['extra_rewards'].", path)
        rewards, info["extra_rewards"] = rewards[: len(actions)], rewards[len(actions) :]
    frames = (frame[None] for frame in read_mp4(path.with_suffix(".mp4")))
    columns: dict[str, Any] = {"frames": frames, "actions": [actions], "rewards": [rewards]}
    yield OldEpisode(length=len(actions), score=score, columns=columns, info=info)


def write_episode(folder: Path, episode: StoredEpisode, replayer: Replayer) -> None:
    """Write a kept episode as a pair."""
    actions, rewards = (list(episode.rows(column_for(r, episode))) for r in ("actions", "rewards"))
    config = episode.header.metadata.get("config")
    policy = config.get("policy") if isinstance(config, dict) else None
    frames = VideoOptions().frames(episode, replayer)
    if frames.is_text:
        raise InputError(f"Episode {episode.summary.id} has text, but a rollout needs pictures.")
    path = folder / f"episode_{episode.summary.rank}_{episode.number}.json"
    agent = without_paths(without_secrets(episode.info.get("agent") or policy or "unknown"))
    write_pair(path, frames.read(0, len(episode)), actions, rewards, agent)


def write_pair(path: Path, frames: Iterable[Array], actions: Any, rewards: Any, agent: Any) -> None:
    """Write `path`, which ends in .json, and its video. The JSON comes last, and whole."""
    text = json.dumps({"actions": actions, "rewards": rewards, "agent": agent}, default=_plain)
    write_mp4(path.with_suffix(".mp4"), frames, FPS, lossless=True)
    write_atomically(path, text.encode())


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"A rollout holds {value!r:.40}, expected numbers, lists or arrays.")
    return value.tolist()
