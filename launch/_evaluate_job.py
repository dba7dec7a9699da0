"""The work of `launch.evaluate`: whole episodes of a saved policy, in a run of their own."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tyro.conf import FlagCreatePairsOff, Positional

from launch.checkpoint import Checkpoint
from launch.collectives import World
from launch.flags import parse_flags, print_flags
from launch.folder import is_taken, new_folder
from launch.program import EXIT_STOPPED, StopRequest
from launch.progress import next_steps
from launch.recording import Recording, run_metadata
from launch.rollout import Lumps, Use, stream
from launch.saved_policy import SavedPolicy, checkpoint_of, trusted_env
from recorder import open_run
from recorder._base.errors import InputError
from recorder._storage.file_format import rank_path

_PROG = "python -m launch.evaluate"


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Play the policy of a run's checkpoint, and record every episode."""

    run: Positional[Path]
    """A run's folder, or a checkpoint file."""
    episodes: int = 100
    """How many to play, over all ranks."""
    seed: int = 0
    """With the rank count, it decides every episode."""
    out: Path | None = None
    """The folder for the episodes. Without it, a new one under runs/."""
    allow_import: FlagCreatePairsOff[bool] = False
    """Import the module of an env that the run names as module:id."""

    def __post_init__(self) -> None:
        for flag, number, low in (("--episodes", self.episodes, 1), ("--seed", self.seed, 0)):
            if not low <= number < 2**63:
                raise InputError(f"{flag}: got {number}, expected {low} to 2**63 - 1.")


def run_evaluation(world: World, stop: StopRequest, argv: Sequence[str]) -> int:
    """Play this rank's share, and return the exit status."""
    if {"-h", "--help"}.intersection(argv):
        if world.rank == 0:
            print_flags(Arguments, _PROG)
        return 0
    arguments, point, out = _plan(world, argv)
    share = len(range(world.rank, arguments.episodes, world.size))
    with ExitStack() as cleanup:
        with world.fail_together():
            player = cleanup.enter_context(closing(_Player(arguments, point, world)))
        if world.rank == 0:
            config = point.config
            print(
                f"{config.policy} after {point.steps:,} steps on {config.env} -> {out}", flush=True
            )
        with world.fail_together(status=1):
            scores = player.play(share, out, stop)
    scores = [score for of_rank in world.gather(scores) for score in of_rank]
    is_whole = len(scores) == arguments.episodes
    if world.rank == 0:
        ending = next_steps(out, world.size, None) if is_whole else "Stopped by a signal."
        with suppress(BrokenPipeError):  # as under `| head`
            print(f"{_describe(scores)}\n{ending}", flush=True)
    return 0 if is_whole else EXIT_STOPPED


class _Player:
    """One env and the policy, which play one episode after another.

    With several envs, the last to be counted would be the short episodes, which biases the score.
    """

    def __init__(self, arguments: Arguments, point: Checkpoint, world: World) -> None:
        self._world, rank = world, world.rank
        seed = arguments.seed
        with trusted_env(point, arguments.allow_import) as env:
            self._policy = SavedPolicy(point, env, stream(Use.EVALUATED_AGENT, seed, rank))
            self._metadata = run_metadata(point, env)
        facts = {"run": str(arguments.run), "steps": point.steps, "seed": seed}
        self._metadata["evaluation"] = facts
        self._config = replace(
            point.config,
            env=point.config.env.rpartition(":")[2],  # its module is loaded, or not needed
            policy="ppo",  # no bonus is worked out
            num_envs=1,
            num_lumps=1,
            rollout_steps=1,
            keep="all",
        )
        self._env = Lumps(self._config, stream(Use.EVALUATED_ENVS, seed, rank))

    def play(self, episodes: int, out: Path, stop: StopRequest) -> list[float]:
        """Record `episodes`, or those that end before a signal. Return their scores."""
        recording = Recording(out, self._config, self._world, self._metadata)
        with closing(recording):
            while recording.recorder.total_episodes < episodes and not stop.signal_name:
                recording.record(self._env.collect(self._policy), {})
        with open_run(rank_path(out, self._world.rank)) as run:
            return [summary.score for summary in run.summaries if not summary.cut_short]

    def close(self) -> None:
        self._env.close()


def _plan(world: World, argv: Sequence[str]) -> tuple[Arguments, Checkpoint, Path]:
    """The arguments, the checkpoint under the id of a new run, and that run's folder."""
    data, out = b"", None
    with world.fail_together():
        arguments = parse_flags(Arguments, _PROG, argv)
        if world.rank == 0:
            point = checkpoint_of(arguments.run)
            data = replace(point, run_id=uuid.uuid4().hex).to_bytes()
            out = arguments.out or new_folder(f"{point.config.env}-evaluation")
    out = Path(world.gather(str(out))[0])
    with world.fail_together():
        if out.resolve().is_relative_to(arguments.run.resolve()):
            raise InputError(
                f"{out} lies in the run, which must stay as it is: pass another --out."
            )
        if is_taken(out):
            raise FileExistsError(f"{out} exists already: choose another --out.")
    return arguments, Checkpoint.from_bytes(world.broadcast_bytes(data), arguments.run), out


def _describe(scores: list[float]) -> str:
    if len(scores) < 2:
        return f"1 episode: score {scores[0]:.6g}" if scores else "No episode has ended."
    error = np.std(scores, ddof=1) / np.sqrt(len(scores))
    return (
        f"{len(scores):,} episodes: mean score {np.mean(scores):.6g}, standard error {error:.3g}, "
        f"lowest {np.min(scores):.6g}, highest {np.max(scores):.6g}"
    )
