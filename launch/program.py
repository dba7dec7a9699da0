"""What every command of `launch` does around its work: signals, MPI, and one message."""

import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from launch.stopping import StopRequest

if TYPE_CHECKING:
    from launch.collectives import World


class Program:
    """One rank's process.

    Make it before the slow imports: a signal that one rank does not handle kills them all, and
    the numeric libraries size their thread pools as they load.
    """

    def __init__(self) -> None:
        self._stop = StopRequest()
        for pool in ("OMP", "OPENBLAS", "MKL"):
            os.environ.setdefault(f"{pool}_NUM_THREADS", "1")

    def run(
        self, work: Callable[["World", StopRequest, Sequence[str]], int], argv: Sequence[str]
    ) -> int:
        """Join the other ranks, do `work`, and return the exit status."""
        from launch.collectives import JobError, join_world
        from launch.memory import OutOfMemory
        from recorder._base.launcher import launcher_place

        world = None
        try:
            world = join_world()
            return work(world, self._stop, argv)
        except JobError as error:
            if (world.rank if world else launcher_place().rank) == 0:
                print(f"error: {error}", file=sys.stderr, flush=True)
            return error.status
        except OutOfMemory as error:  # which the other ranks do not know of
            if world and world.size > 1:
                world.abort(str(error))
            print(f"error: {error}", file=sys.stderr, flush=True)
            return 1
        except Exception:
            if world and world.size > 1:
                world.abort(traceback.format_exc())
            raise
