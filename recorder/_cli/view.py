"""`recorder view`."""

import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._viewer.server import serving


@dataclass(frozen=True, kw_only=True)
class Command:
    """Serve finished or live runs to a browser, at a secret local address, until Ctrl-C."""

    run: Positional[Path]
    """A run folder, one rank's file, or a folder of runs. In a terminal, it may not exist yet."""
    port: int = 8642
    """0 picks a free one."""
    allow_import: bool = False
    """Import the modules that the run names for its env. That runs their code."""
    env: str | None = None
    """module:function. Replay in the env that this function of yours makes."""

    def __call__(self) -> None:
        if not self.run.exists() and not sys.stdout.isatty():  # a script would wait for ever
            raise FileNotFoundError(f"{self.run}: no such run folder or file.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the videos are removed
        with serving(self.run, self.port, allow_import=self.allow_import, env=self.env) as server:
            print(server.address, flush=True)
            with suppress(KeyboardInterrupt):
                server.serve_forever()
