"""The job from start to finish: collect, learn, record, report, checkpoint."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from launch.agents import RandomAgent, make_agent
from launch.arguments import print_help
from launch.checkpoint import FILE_NAME, Checkpoint
from launch.collectives import World
from launch.config_file import to_toml
from launch.plan import plan_job
from launch.progress import Reporter, next_steps
from launch.recording import Recording
from launch.rollout import Lumps
from launch.stopping import EXIT_STOPPED, StopRequest
from recorder._base.files import write_atomically
from recorder._episodes.codecs import codec_named

_ENVS, _AGENT, _WARM_UP = range(3)  # the random streams of one rank


def run_job(world: World, stop: StopRequest, argv: Sequence[str]) -> int:
    """Run this rank's share, and return the exit status."""
    if {"-h", "--help"}.intersection(argv):
        if world.rank == 0:
            print_help()
        return 0
    folder, start = plan_job(world, argv)
    with ExitStack() as cleanup:
        job = Job(world, stop, folder, start, cleanup)
        signal_name = job.train()
        with world.fail_together(status=1):
            job.recording.recorder.close()
    if world.rank == 0:
        print(next_steps(folder, world.size, signal_name), flush=True)
    return EXIT_STOPPED if signal_name else 0


class Job:
    """Nothing is written until every rank has its envs and its agent."""

    def __init__(
        self, world: World, stop: StopRequest, folder: Path, start: Checkpoint, cleanup: ExitStack
    ) -> None:
        self._world, self._stop, self._folder, self._cleanup = world, stop, folder, cleanup
        self._config = config = start.config
        self._point = replace(start, attempt=start.attempt + 1, arrays={})
        # numpy runs a stream's 32-bit words together, so the seed always takes two of them.
        streams = [[use, self._point.attempt, world.rank] for use in (_ENVS, _AGENT, _WARM_UP)]
        streams = [[*stream, *divmod(config.seed, 2**32)] for stream in streams]
        with world.fail_together():
            if config.compression == "zstd":
                codec_named("zstd")
            choice = config.env_choice()
            with choice.make() as sample:
                self.agent = make_agent(config, sample, world, streams[_AGENT])
                recipe = choice.recipe(sample)
                self._explorer = RandomAgent(sample.action_space, streams[_WARM_UP])
            self._lumps = Lumps(config, streams[_ENVS])
            cleanup.callback(self._lumps.close)
        self.agent.start(start.arrays)
        if not start.attempt:
            self._save(start)  # from here on, a killed job can be resumed
        with world.fail_together():
            self.recording = Recording(folder, start, world.rank, recipe)
            cleanup.callback(self._close_quietly)
        with world.fail_together(status=1):
            write_atomically(folder / "config.toml", to_toml(config).encode())
        self._save(self._point)

    def train(self) -> str | None:
        """Work until the last step or a signal; return that signal's name."""
        world, config, steps = self._world, self._config, self._point.steps
        signal_name = self._warm_up() if steps == 0 and config.policy == "rnd" else None
        reporter = None
        if world.rank == 0:
            envs = world.size * config.num_envs
            print(f"{config.policy} on {envs} x {config.env} -> {self._folder}", flush=True)
            reporter = Reporter(self._folder, steps, config.total_steps)
            self._cleanup.callback(reporter.close)
        while steps < config.total_steps and not signal_name:
            rollout = self._lumps.collect(self.agent.act)
            columns, metrics = self.agent.learn(rollout)
            steps += world.size * rollout.rewards.size
            with world.fail_together(status=1):
                self.recording.record(rollout, columns)
            due = time.monotonic() - self._saved_at >= config.checkpoint_seconds
            mine = {**self.recording.take_report(), "signal": self._stop.signal_name, "due": due}
            reports = world.gather(mine)
            signal_name = next(filter(None, (report["signal"] for report in reports)), None)
            if reports[0]["due"] or signal_name or steps >= config.total_steps:
                self._save(replace(self._point, steps=steps))
            with world.fail_together(status=1):
                if reporter:
                    reporter.report(steps, reports, metrics)
        return signal_name if steps < config.total_steps else None

    def _warm_up(self) -> str | None:
        for _ in range(0, self._config.warmup_steps, self._config.rollout_steps):
            self.agent.warm_up(self._lumps.collect(self._explorer.act))
            for signal_name in filter(None, self._world.gather(self._stop.signal_name)):
                return str(signal_name)
        self._lumps.reset()  # so that every recorded episode is whole
        return None

    def _save(self, point: Checkpoint) -> None:
        arrays = self.agent.state()
        with self._world.fail_together(status=1):
            if self._world.rank == 0:
                write_atomically(self._folder / FILE_NAME, replace(point, arrays=arrays).to_bytes())
        self._saved_at = time.monotonic()

    def _close_quietly(self) -> None:
        """After a failure: a disk that is still full must not hide the first message."""
        with suppress(OSError):
            self.recording.recorder.close()
