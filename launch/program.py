"""What every command of `launch` does around its work: signals, MPI, and one error message."""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from launch.collectives import World

EXIT_STOPPED = 75
"""EX_TEMPFAIL: the job is unfinished, and `--resume` carries on."""


class StopRequest:
    """A handler of SIGTERM, SIGUSR1 and Ctrl-C, which sets `signal_name` once one has arrived.

    It also calls `before_kill` at once, since a kill may come before the ranks can agree. Open
    MPI turns Ctrl-C and SIGTERM into SIGCONT, SIGTERM and SIGKILL, a quarter of a second apart.
    """

    def __init__(self) -> None:
        self.signal_name: str | None = None
        self.before_kill: Callable[[], None] = lambda: None
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGCONT):
            signal.signal(number, self._note)

    def _note(self, number: int, frame: object) -> None:
        if number != signal.SIGCONT:  # which also wakes a suspended job
            self.signal_name = signal.Signals(number).name
        self.before_kill()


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
