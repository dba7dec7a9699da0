"""Note a request to stop, so that the ranks can act on it together."""

import signal

EXIT_STOPPED = 75
"""EX_TEMPFAIL: the job is unfinished, and `--resume` carries on."""


class StopRequest:
    """A handler of SIGTERM, SIGUSR1 and Ctrl-C, which sets `signal_name` once one has arrived."""

    def __init__(self) -> None:
        self.signal_name: str | None = None
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT):
            signal.signal(number, self._note)

    def _note(self, number: int, frame: object) -> None:
        self.signal_name = signal.Signals(number).name
