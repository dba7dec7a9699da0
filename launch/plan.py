"""Settle what the job will do, on all ranks alike, before anything is written or started."""

import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from launch.arguments import Arguments, parse_arguments
from launch.checkpoint import FILE_NAME, Checkpoint
from launch.collectives import World
from launch.config import Config
from launch.config_file import load_config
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
            out = arguments.out or new_folder(start.config)
    folder = Path(world.gather(str(out))[0])
    start = Checkpoint.from_bytes(world.broadcast_bytes(data), folder / FILE_NAME)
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
        earlier = _read_checkpoint(arguments.out)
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


def _read_checkpoint(folder: Path) -> Checkpoint:
    path = folder / FILE_NAME
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing, so there is nothing to resume: drop --resume.")
    return Checkpoint.from_bytes(path.read_bytes(), path)


def is_taken(folder: Path) -> bool:
    """Whether `folder` is a file, or has something in it."""
    return folder.is_file() or (folder.is_dir() and any(folder.iterdir()))


def new_folder(config: Config) -> Path:
    """A name under `runs/` for a new run.

    Its random part keeps apart the jobs of a sweep that start in the same second.
    """
    name = re.sub(r"\W+", "-", config.env.rpartition("/")[2]).lower()
    return Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
