"""The work of `launch.evaluate`: whole episodes of a saved policy, in a run of their own."""

import argparse
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from launch.arguments import Parser, expanded_path
from launch.checkpoint import Checkpoint
from launch.collectives import World
from launch.config_file import convert
from launch.folder import is_taken, new_folder
from launch.program import EXIT_STOPPED, StopRequest
from launch.progress import next_steps
from launch.recording import Recording, run_metadata
from launch.rollout import Lumps, Use, stream
from launch.saved_policy import SavedPolicy, checkpoint_of, trusted_env
from recorder import open_run
from recorder._base.errors import InputError
from recorder._storage.file_format import rank_path


def run_evaluation(world: World, stop: StopRequest, argv: Sequence[str]) -> int:
    """Play this rank's share, and return the exit status."""
    if {"-h", "--help"}.intersection(argv):
        if world.rank == 0:
            _make_parser().print_help()
        return 0
    arguments, point, out = _plan(world, argv)
    share = len(range(world.rank, arguments.episodes, world.size))
    with ExitStack() as cleanup:
        with world.fail_together():
            player = cleanup.enter_context(closing(_Player(arguments, point, world.rank)))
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

    def __init__(self, arguments: argparse.Namespace, point: Checkpoint, rank: int) -> None:
        self._rank = rank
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
        recording = Recording(out, self._config, self._rank, self._metadata)
        with recording.recorder as recorder:
            while recorder.total_episodes < episodes and not stop.signal_name:
                recording.record(self._env.collect(self._policy), {})
        with open_run(rank_path(out, self._rank)) as run:
            return [summary.score for summary in run.summaries]

    def close(self) -> None:
        self._env.close()


def _plan(world: World, argv: Sequence[str]) -> tuple[argparse.Namespace, Checkpoint, Path]:
    """The arguments, the checkpoint under the id of a new run, and that run's folder."""
    data, out = b"", None
    with world.fail_together():
        arguments = _make_parser().parse_args(argv)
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


def _make_parser() -> Parser:
    parser = Parser(
        prog="python -m launch.evaluate",
        description="Play the policy of a run's checkpoint, and record every episode.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "run", type=expanded_path, metavar="RUN", help="A run's folder, or a checkpoint file."
    )
    parser.add_argument(
        "--episodes",
        type=lambda text: _whole_number(text, low=1),
        default=100,
        metavar="N",
        help="How many to play, over all ranks. (default: 100)",
    )
    parser.add_argument(
        "--seed",
        type=lambda text: _whole_number(text, low=0),
        default=0,
        metavar="S",
        help="With the rank count, it decides every episode. (default: 0)",
    )
    parser.add_argument(
        "--out",
        type=expanded_path,
        metavar="DIR",
        help="The folder for the episodes. The default is a new one under runs/.",
    )
    parser.add_argument(
        "--allow-import",
        action="store_true",
        help="Import the module of an env that the run names as module:id.",
    )
    return parser


def _whole_number(text: str, low: int) -> int:
    """A flag's value, spelled as for the trainer: `1e3` is 1000."""
    try:
        number: int = convert(text, int)
    except InputError as error:
        raise argparse.ArgumentTypeError(f"got {text!r}, {str(error).rstrip('.')}") from None
    if not low <= number < 2**63:
        raise argparse.ArgumentTypeError(f"got {text}, expected {low} to 2**63 - 1")
    return number


def _describe(scores: list[float]) -> str:
    if len(scores) < 2:
        return f"1 episode: score {scores[0]:.6g}" if scores else "No episode has ended."
    error = np.std(scores, ddof=1) / np.sqrt(len(scores))
    return (
        f"{len(scores):,} episodes: mean score {np.mean(scores):.6g}, standard error {error:.3g}, "
        f"lowest {np.min(scores):.6g}, highest {np.max(scores):.6g}"
    )
