"""Settle what the job will do, on all ranks alike, before anything is written or started."""

import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from launch.arguments import parse_arguments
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
            out = arguments.out
            earlier = _read_checkpoint(out) if out and arguments.resume else None
            if earlier and not arguments.config:
                base = earlier.config
            else:
                base = load_config(arguments.config or "multiroom")
            config = replace(base, **overrides)
            config.check()
            if earlier:
                earlier.check_fits(config, world.size)
            fresh = Checkpoint(config=config, run_id=uuid.uuid4().hex, num_ranks=world.size)
            data = replace(earlier or fresh, config=config).to_bytes()
            out = out or _new_folder(config)
    folder = Path(world.gather(str(out))[0])
    start = Checkpoint.from_bytes(world.broadcast_bytes(data), folder / FILE_NAME)
    with world.fail_together():
        own_file = rank_path(folder, world.rank)
        if not arguments.resume and folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise FileExistsError(
                f"{folder} exists already: add --resume to carry on, or choose another --out."
            )
        if start.attempt and not own_file.exists():
            raise FileNotFoundError(
                f"{own_file} is missing on the host of rank {world.rank}, and a new one would "
                "reuse episode ids: copy it there first."
            )
    return folder, start


def _read_checkpoint(folder: Path) -> Checkpoint:
    path = folder / FILE_NAME
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing, so there is nothing to resume: drop --resume.")
    return Checkpoint.from_bytes(path.read_bytes(), path)


def _new_folder(config: Config) -> Path:
    """The random part keeps apart the jobs of a sweep that start in the same second."""
    name = re.sub(r"\W+", "-", config.env.rpartition("/")[2]).lower()
    return Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
