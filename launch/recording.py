"""Hand each rollout to the recorder, through its public API."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from launch.checkpoint import Checkpoint
from launch.collectives import World
from launch.config import Config
from launch.rollout import Fault, Rollout
from recorder import Best, EpisodeEnd, EpisodeSummary, NonFinite, Novelty, Recorder, open_run
from recorder._base.arrays import Array
from recorder._data.codecs import observation_digest
from recorder._data.names import FINAL_DIGEST, OBSERVATION_DIGEST
from recorder._data.summary import KeepRule, Vital
from recorder._envs.catalog import AnyEnv
from recorder._envs.recipe import TrainerRecipe
from recorder._storage.file_format import rank_path

BONUS_STATS = {
    "bonus_sum": ("intrinsic_rewards", "sum"),
    "bonus_peak": ("intrinsic_rewards", "max"),
}


class Recording:
    """This rank's recorder, with the columns and keep rules that the config asks for."""

    def __init__(
        self, folder: Path, config: Config, world: World, metadata: dict[str, Any]
    ) -> None:
        self._config = config
        self._faulty_seeds: set[int] = set()
        self._no_rows: dict[str, Array] = {}
        self._running: list[EpisodeEnd] = []
        """How a close would end the running episodes, so that those replay too."""
        self.recorder = Recorder(
            folder,
            config.num_envs,
            keep=[*_rules(config), self._keep_faulty],
            rank=world.rank,
            num_ranks=world.size,
            metadata=metadata,
            resume=True,  # the caller has refused a folder that must not be appended to
            compression=None if config.compression == "none" else config.compression,
            fsync=config.fsync,
            max_size=config.max_size or None,
            stats=BONUS_STATS if config.policy == "rnd" else None,
        )
        self._path = rank_path(folder, world.rank)

    def record(self, rollout: Rollout, learned: dict[str, Array]) -> None:
        """Record a rollout, with the per-step numbers that the learner made of it."""
        observations = rollout.observations[:-1]
        if self._config.record_observations:
            buffers = {"observations": observations}
        else:
            buffers = {OBSERVATION_DIGEST: _checksums(observations)}
        buffers |= {"actions": rollout.actions, "rewards": rollout.rewards}
        if rollout.rooms is not None:
            buffers["room"] = rollout.rooms
        buffers |= learned
        self._no_rows, self._running = {name: rows[:0] for name, rows in buffers.items()}, []
        self._record(buffers, rollout.ends)
        self._running = rollout.running_ends()

    def close(self) -> None:
        """Judge the running episodes, and close the file."""
        running, self._running = self._running, []
        with self.recorder:
            if running:
                self._record(self._no_rows, running)

    def record_fault(self, rollout: Rollout, learned: dict[str, Array], fault: Fault) -> str:
        """Record the job's last rollout, and keep the episodes with `fault`, running or not.

        Return a message that says where the fault is.
        """
        self._faulty_seeds = set(rollout.seeds[fault.rows].tolist())
        cuts = [end for end in rollout.running_ends() if end.seed in self._faulty_seeds]
        self.record(replace(rollout, ends=rollout.ends + cuts), learned)
        seeds = rollout.seeds[:, fault.env]
        with open_run(self._path) as run:
            summaries = (episode.summary for episode in reversed(run))
            summary = next((each for each in summaries if each.seed == seeds[fault.step]), None)
        if summary is None:
            return (
                f"{fault.what} is not finite in env {fault.env}. max_size had no room to keep it."
            )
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

    def _record(self, buffers: dict[str, Array], ends: list[EpisodeEnd]) -> None:
        if not self._config.record_observations:
            ends = [_with_checksum(end) for end in ends]
        self.recorder.record(buffers, layout="time_major", ends=ends)

    def _keep_faulty(self, summary: EpisodeSummary) -> str | bool:
        return summary.seed in self._faulty_seeds and Vital("the job diverged here")


def run_metadata(point: Checkpoint, env: AnyEnv) -> dict[str, Any]:
    """What the rank files say about a job that plays on envs like `env`."""
    recipe = TrainerRecipe.of(point.config.env_choice(), env)
    return {
        "run_id": point.run_id,
        "config": asdict(point.config),
        "env_recipe": recipe.as_stored(),
    }


def _rules(config: Config) -> list[KeepRule]:
    novelty = Novelty(score_multiple=config.score_multiple, always_rooms=config.always_rooms)
    rules: list[KeepRule] = [novelty, NonFinite()]
    if config.keep_best:
        rules.append(Best(config.keep_best))
    if config.keep == "all":
        rules.append(lambda summary: True)
    return rules


def _checksums(observations: Array) -> Array:
    """The checksum of each of `[steps, envs, ...]` observations."""
    digests = [[observation_digest({"": each}) for each in step] for step in observations]
    return np.array(digests, np.uint32)


def _with_checksum(end: EpisodeEnd) -> EpisodeEnd:
    """`end` with a CRC-32 in place of its final observation."""
    checksum = observation_digest({"": end.final_observation})
    return replace(end, final_observation=None, info={FINAL_DIGEST: checksum})
