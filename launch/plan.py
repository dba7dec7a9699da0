"""Settle what the job will do, on all ranks alike, before anything is written or started."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from launch.arguments import Arguments, parse_arguments
from launch.checkpoint import Checkpoint
from launch.checkpoint_files import LAST, has_checkpoint, read_checkpoint
from launch.collectives import World
from launch.config_file import load_config
from launch.folder import is_taken, new_folder
from recorder._storage.file_format import rank_path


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
