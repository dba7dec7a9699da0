"""The job from start to finish: collect, learn, record, report, checkpoint."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gymnasium import spaces

from launch.agents import Agent, RandomAgent, Update
from launch.arguments import plan_job, print_help
from launch.checkpoint import LAST, Checkpoint, CheckpointWriter
from launch.collectives import JobError, World
from launch.config import Config
from launch.config_file import to_toml
from launch.folder import RunFolder
from launch.memory import check_memory, explaining_memory
from launch.program import EXIT_STOPPED, StopRequest
from launch.progress import Counts, Reporter, next_steps
from launch.recording import Recording, run_metadata
from launch.rollout import Lumps, Rollout, Use, env_fault, stream
from recorder._base.errors import InputError, require
from recorder._data.codecs import codec_named
from recorder._envs.catalog import AnyEnv

_LEARNER_HINT = " Look for huge rewards or observations there, or lower the learning rates."


def run_job(world: World, stop: StopRequest, argv: Sequence[str]) -> int:
    """Run this rank's share, and return the exit status."""
    if {"-h", "--help"}.intersection(argv):
        if world.rank == 0:
            print_help()
        return 0
    folder, start = plan_job(world, argv)
    with ExitStack() as cleanup, explaining_memory(start.config):
        job = Job(world, stop, folder, start, cleanup)
        signal_name = job.train()
        with world.fail_together(status=1):
            job.recording.close()
    if world.rank == 0:
        print(next_steps(folder, world.size, signal_name), flush=True)
    return EXIT_STOPPED if signal_name else 0


class Job:
    """One rank's part of a training job: its envs, agent, recorder and checkpoints.

    Nothing is written until every rank has its envs and its agent.
    """

    def __init__(
        self, world: World, stop: StopRequest, folder: Path, start: Checkpoint, cleanup: ExitStack
    ) -> None:
        self._world = world
        self._stop = stop
        self._folder = folder
        self._cleanup = cleanup
        self._config = start.config
        self._point = replace(start, attempt=start.attempt + 1, arrays={})
        with world.fail_together(), explaining_memory(self._config):
            self._make_envs_and_agent()
        self._start_agent(start)
        self._open_files(start)
        stop.before_kill = self._checkpoints.save_held
        cleanup.callback(setattr, stop, "before_kill", lambda: None)

    def train(self) -> str | None:
        """Work until the last step or a signal; return that signal's name."""
        world, config = self._world, self._config
        steps = self._point.steps
        signal_name = None
        if steps == 0 and config.policy == "rnd":
            signal_name = self._warm_up()
        reporter = self._start_reporter() if world.rank == 0 else None
        while steps < config.total_steps and not signal_name:
            rollout = self._lumps.collect(self.agent.act)
            update = self.agent.learn(rollout)
            self._record(rollout, update)
            steps += world.size * rollout.rewards.size
            self._counts.add(rollout)
            reports = world.gather(self._report())
            signal_name = _first_signal(report["signal"] for report in reports)
            is_due = reports[0]["checkpoint_is_due"]  # rank 0's clock decides for all
            if is_due or signal_name or steps >= config.total_steps:
                self._save(replace(self._point, steps=steps))
            else:
                self._hold(replace(self._point, steps=steps))
            with world.fail_together(status=1):
                self._files.check()
                if reporter:
                    reporter.report(steps, reports, update.metrics)
        return signal_name if steps < config.total_steps else None

    def _make_envs_and_agent(self) -> None:
        """All that may find a setting impossible. This neither communicates nor writes."""
        world, config = self._world, self._config
        if config.compression == "zstd":
            codec_named("zstd")  # to name a missing extra before anything is written
        with config.env_choice().make() as sample:
            networks = self._point.networks
            self.agent = _make_agent(config, sample, world, self._stream(Use.AGENT), networks)
            check_memory(config, sample, self.agent.row_bytes, world.local_size)
            self._metadata = run_metadata(self._point, sample)
            self._explorer = RandomAgent(sample.action_space, self._stream(Use.WARM_UP))
        self._lumps = Lumps(config, self._stream(Use.ENVS))
        self._cleanup.callback(self._lumps.close)

    def _start_agent(self, start: Checkpoint) -> None:
        expected = self.agent.state()
        with self._world.fail_together():
            if start.arrays:
                start.check_arrays(expected)
        self.agent.start(start.arrays)

    def _open_files(self, start: Checkpoint) -> None:
        """Open the folder and the recorder, and save the config and this attempt's checkpoint."""
        world, config = self._world, self._config
        arrays = self.agent.state()
        with world.fail_together(status=1):
            self._files = RunFolder(self._folder, world.rank)
            self._cleanup.callback(self._files.close)
            self._checkpoints = CheckpointWriter(self._files)
            if world.rank == 0 and not start.attempt:
                # From here on, a killed job can be resumed.
                self._files.write(LAST, replace(start, arrays=arrays).to_bytes())
        with world.fail_together():
            self._files.check()  # the recorder would make the folder again
            self.recording = Recording(self._folder, config, world, self._metadata)
            self._cleanup.callback(self._close_quietly)
            self._counts = Counts(config.num_envs, self.recording.rooms_found())
        with world.fail_together(status=1):
            self._files.write("config.toml", to_toml(config).encode())
        self._save(self._point)

    def _record(self, rollout: Rollout, update: Update) -> None:
        """Record a rollout. If any rank has a number that is not finite, stop them all."""
        fault = env_fault(rollout) or update.fault
        worst = max(self._world.gather(fault.blame if fault else []))
        saved_steps = self._world.gather(self._checkpoints.saved_steps)[0] if worst else None
        with self._world.fail_together(status=1):
            self._files.check()
            if fault and fault.blame == worst:
                where = self.recording.record_fault(rollout, update.columns, fault)
                hint = "" if fault.is_from_env else _LEARNER_HINT
                raise JobError(
                    f"Training stopped: {where}{hint} "
                    f"The last good checkpoint, from the job's step {saved_steps:,}, stays."
                )
            self.recording.record(rollout, update.columns)

    def _stream(self, use: Use) -> list[int]:
        return stream(use, self._config.seed, self._world.rank, self._point.attempt)

    def _warm_up(self) -> str | None:
        """Show the agent random play. Return the name of a signal that cut that short."""
        for first_step in range(0, self._config.warmup_steps, self._config.rollout_steps):
            rollout = self._lumps.collect(self._explorer.act)
            with self._world.fail_together(status=1):
                if fault := env_fault(rollout):
                    raise JobError(
                        f"Training stopped: {fault.what} is not finite on rank {self._world.rank}, "
                        f"env {fault.env}, step {first_step + fault.step} of the warm-up. That is "
                        "not recorded: to store such an episode, start with --warmup-steps 0."
                    )
            self.agent.warm_up(rollout)
            signal_name = _first_signal(self._world.gather(self._stop.signal_name))
            if signal_name:
                return signal_name
        self._lumps.reset()  # so that every recorded episode is whole
        return None

    def _start_reporter(self) -> Reporter:
        config = self._config
        envs = self._world.size * config.num_envs
        work = f"{config.policy} on {envs} x {config.env} ({self.agent.device})"
        print(f"{work} -> {self._folder}", flush=True)
        reporter = Reporter(self._folder, self._point.steps, config.total_steps)
        self._cleanup.callback(reporter.close)
        return reporter

    def _report(self) -> dict[str, Any]:
        """What this rank tells the others after an update."""
        unsaved_seconds = time.monotonic() - self._saved_at
        return {
            **self._counts.take_report(),
            "seen": self.recording.recorder.total_episodes,
            "kept": self.recording.recorder.kept_episodes,
            "signal": self._stop.signal_name,
            "checkpoint_is_due": unsaved_seconds >= self._config.checkpoint_seconds,
        }

    def _save(self, point: Checkpoint) -> None:
        arrays = self.agent.state()
        with self._world.fail_together(status=1):
            if self._world.rank == 0:
                self._checkpoints.save(replace(point, arrays=arrays))
        self._saved_at = time.monotonic()

    def _hold(self, point: Checkpoint) -> None:
        """Have a checkpoint ready, which rank 0 can save alone and in the middle of an update."""
        arrays = self.agent.state()
        if self._world.rank == 0:
            self._checkpoints.hold(replace(point, arrays=arrays))

    def _close_quietly(self) -> None:
        """Close the recorder after a failure, whose message a full disk must not hide."""
        with suppress(OSError):
            self.recording.close()


def _first_signal(names: Iterable[str | None]) -> str | None:
    return next((name for name in names if name), None)


def _make_agent(
    config: Config, env: AnyEnv, world: World, stream: Sequence[int], networks: int
) -> Agent:
    """The agent for `config.policy` on envs like `env`. This does not communicate."""
    observations, actions = env.observation_space, env.action_space
    can_observe = isinstance(observations, spaces.Box)
    can_act = isinstance(actions, spaces.Box | spaces.Discrete)
    if not (can_observe and can_act):
        raise InputError(
            f"env {config.env} has {type(observations).__name__} observations and "
            f"{type(actions).__name__} actions, expected Box, and Discrete or Box. "
            "To record it, use recorder.wrap in a loop of your own."
        )
    if config.policy == "random":
        return RandomAgent(actions, stream)
    require("torch", "train")
    from launch.learner.ppo import PPO

    return PPO(config, env, world, stream, networks)
