"""Hand each rollout to the recorder, through its public API."""

import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from launch.checkpoint import Checkpoint
from launch.divergence import Fault
from launch.rollout import Rollout
from recorder import EpisodeEnd, EpisodeSummary, Novelty, Recorder, open_run
from recorder._base.arrays import Array
from recorder._episodes.names import FINAL_DIGEST, OBSERVATION_DIGEST
from recorder._storage.file_format import rank_path

DIVERGED = "the job diverged here"


class Recording:
    """This rank's recorder, with the columns and keep rules that the config asks for."""

    def __init__(self, folder: Path, start: Checkpoint, rank: int, recipe: dict[str, Any]) -> None:
        self._config = config = start.config
        self._novelty = Novelty(
            score_multiple=config.score_multiple, always_rooms=config.always_rooms
        )
        self._faulty_seeds: set[int] = set()
        self.recorder = Recorder(
            folder,
            config.num_envs,
            keep=self._keep,
            rank=rank,
            metadata={"run_id": start.run_id, "config": asdict(config), "env_recipe": recipe},
            resume=True,  # `plan_job` has refused a folder that must not be appended to
            compression=None if config.compression == "none" else config.compression,
            fsync=config.fsync,
        )
        self._path = rank_path(folder, rank)

    def record(self, rollout: Rollout, learned: dict[str, Array]) -> None:
        """Record a rollout, with the per-step numbers that the learner made of it."""
        observations, ends = rollout.observations[:-1], rollout.ends
        if self._config.record_observations:
            buffers = {"observations": observations}
        else:
            buffers = {OBSERVATION_DIGEST: _checksums(observations)}
            ends = [_with_checksum(end) for end in ends]
        buffers |= {"actions": rollout.actions, "rewards": rollout.rewards}
        if rollout.rooms is not None:
            buffers["room"] = rollout.rooms
        self.recorder.record(buffers | learned, layout="time_major", ends=ends)

    def record_fault(self, rollout: Rollout, learned: dict[str, Array], fault: Fault) -> str:
        """Record the job's last rollout, and keep the episodes with `fault`, running or not.

        Return a message that says where the fault is.
        """
        self._faulty_seeds = set(rollout.seeds[fault.rows].tolist())
        self.record(rollout.with_running_ended(self._faulty_seeds), learned)
        seeds = rollout.seeds[:, fault.env]
        with open_run(self._path) as run:
            summaries = (episode.summary for episode in reversed(run))
            summary = next(each for each in summaries if each.seed == seeds[fault.step])
        rows_left = np.count_nonzero(seeds[fault.step :] == summary.seed)
        row = summary.length - rows_left
        return (
            f"{fault.what} is not finite on rank {summary.rank}, env {summary.env}, "
            f"step {summary.start_step + row}. That is row {row} of the kept episode {summary.id}."
        )

    def rooms_found(self) -> set[int]:
        """The rooms of the episodes that are in this rank's file already."""
        with open_run(self._path) as run:
            return set().union(*run.table()["rooms"])

    def _keep(self, summary: EpisodeSummary) -> str | bool:
        reason = self._novelty(summary)
        if summary.seed in self._faulty_seeds:
            return f"{reason}; {DIVERGED}" if reason else DIVERGED
        return reason or self._config.keep == "all"


def _checksums(observations: Array) -> Array:
    """The CRC-32 of each of `[steps, envs, ...]` observations."""
    as_bytes = observations.reshape(*observations.shape[:2], -1).view(np.uint8)
    return np.array([[zlib.crc32(each) for each in step] for step in as_bytes], np.uint32)


def _with_checksum(end: EpisodeEnd) -> EpisodeEnd:
    """`end` with a CRC-32 in place of its final observation."""
    checksum = zlib.crc32(end.final_observation.tobytes())
    return replace(end, final_observation=None, info={FINAL_DIGEST: checksum})
