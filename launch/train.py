"""Train PPO with RND on every rank, and record the novel episodes.

mpirun -n 8 python -m launch.train [--config NAME_OR_PATH] [--out DIR] [--resume] [...]
"""

import os
import sys
from collections.abc import Sequence

from launch.stopping import StopRequest


def main(argv: Sequence[str] | None = None) -> int:
    """Run this rank's share of the job, and return the exit status."""
    # Both come before the slow imports: a signal that one rank does not handle kills them all,
    # and the numeric libraries size their thread pools as they load.
    stop = StopRequest()
    for pool in ("OMP", "OPENBLAS", "MKL"):
        os.environ.setdefault(f"{pool}_NUM_THREADS", "1")

    from launch.collectives import JobError, join_world
    from launch.job import run_job
    from recorder._base.launcher import launcher_place

    world = None
    try:
        world = join_world()
        return run_job(world, stop, sys.argv[1:] if argv is None else argv)
    except JobError as error:
        if (world.rank if world else launcher_place().rank) == 0:
            print(f"error: {error}", file=sys.stderr, flush=True)
        return error.status
    except Exception:
        if world is None or world.size == 1:
            raise
        world.abort()


if __name__ == "__main__":
    sys.exit(main())
