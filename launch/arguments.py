"""The command line, and the plan that all ranks make of it before anything is written."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import tyro

from launch.checkpoint import LAST, Checkpoint, has_checkpoint, read_checkpoint
from launch.collectives import World
from launch.config import Config
from launch.config_file import SETTING_TYPES, load_config, presets
from launch.flags import field_names, parse_flags, print_flags
from launch.folder import is_taken, new_folder
from recorder._base.errors import InputError
from recorder._storage.file_format import rank_path

_PROG = "python -m launch.train"
_CONFIG_HELP = (
    f"A preset ({', '.join(presets())}) or a TOML file, which the other flags override. "
    "Without it, multiroom, or with --resume the run's own."
)


@dataclass(frozen=True, kw_only=True)
class Arguments(Config):
    """Train PPO with RND on every MPI rank, and record the novel episodes."""

    config: Annotated[str | None, tyro.conf.arg(metavar="NAME_OR_PATH", help=_CONFIG_HELP)] = None
    out: Path | None = None
    """The run folder. Without it, a new one under runs/."""
    resume: tyro.conf.FlagCreatePairsOff[bool] = False
    """Carry on from the checkpoint in --out."""


def print_help() -> None:
    """List every flag with its default."""
    print_flags(Arguments, _PROG)


def parse_arguments(argv: Sequence[str]) -> tuple[Arguments, dict[str, Any]]:
    """The command line, and the settings that it names: only those override a config."""
    arguments = parse_flags(Arguments, _PROG, argv)
    if arguments.resume and arguments.out is None:
        raise InputError("--resume needs --out, the folder of the run to carry on.")
    named = field_names(argv).values()
    return arguments, {key: getattr(arguments, key) for key in SETTING_TYPES if key in named}


def plan_job(world: World, argv: Sequence[str]) -> tuple[Path, Checkpoint]:
    """The run folder, and the point to start from, with this job's config in it.

    Only rank 0 reads the config and the checkpoint, so the ranks need no shared file system.
    """
    data, out = b"", None
    with world.fail_together():
        arguments, overrides = parse_arguments(argv)
        if world.rank == 0:
            start = _starting_point(arguments, overrides, world.size)
            data = start.to_bytes()
            out = arguments.out or new_folder(start.config.env)
    folder = Path(world.gather(str(out))[0])
    start = Checkpoint.from_bytes(world.broadcast_bytes(data), folder / LAST)
    with world.fail_together():
        if not arguments.resume and is_taken(folder):
            raise FileExistsError(
                f"{folder} exists already: add --resume to carry on, or choose another --out."
            )
        own_file = rank_path(folder, world.rank)
        if start.attempt and not own_file.exists():
            raise FileNotFoundError(
                f"{own_file} is missing on the host of rank {world.rank}, and a new one would "
                "reuse episode ids: copy it there first."
            )
    return folder, start


def _starting_point(arguments: Arguments, overrides: dict[str, Any], num_ranks: int) -> Checkpoint:
    """The checkpoint to resume, or an empty one for a new job."""
    earlier = None
    if arguments.resume and arguments.out:
        earlier = _checkpoint_to_resume(arguments.out)
    if earlier and not arguments.config:
        base = earlier.config
    else:
        base = load_config(arguments.config or "multiroom")
    config = replace(base, **overrides)
    config.check()
    if earlier is None:
        return Checkpoint(config=config, run_id=uuid.uuid4().hex, num_ranks=num_ranks)
    earlier.check_fits(config, num_ranks)
    return replace(earlier, config=config)


def _checkpoint_to_resume(folder: Path) -> Checkpoint:
    if not has_checkpoint(folder):
        raise FileNotFoundError(
            f"{folder / LAST} is missing, so there is nothing to resume: drop --resume."
        )
    return read_checkpoint(folder)
