"""Note a request to stop, so that the ranks can act on it together."""

import signal
from collections.abc import Callable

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
