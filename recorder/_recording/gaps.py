"""Keep count of what a recorder misses, so that a gap never passes for a quiet stretch."""

import traceback
from collections.abc import Callable

from recorder._base.errors import logger
from recorder._storage.header import Gap
from recorder._storage.journal.interrupts import is_from_handler

_CAUSE_LETTERS = 400


class Gaps:
    """The gaps of one recorder that are not yet in its header. Each cause is logged once."""

    def __init__(self, *, forgives: bool = False, is_evaluation: bool = False) -> None:
        """If it `forgives`, a fault becomes a gap. Otherwise the fault is raised."""
        self.forgives, self._whose = forgives, "Evaluation: " * is_evaluation
        self.clock: Callable[[], int] = int
        """Gives the step of the job."""
        self.has_news = False
        """Whether a gap has opened that the file does not know of at all."""
        self.last_cause = ""
        self._waiting: list[Gap] = []
        self._withdrawn: set[str] = set()
        self._causes: dict[object, str] = {}
        self._known: set[tuple[str, str]] = set()

    def note(self, what: str, cause: str, number: int = 1) -> None:
        """Count `number` of `what`, such as "steps were not recorded"."""
        step = self.clock()
        self._waiting = Gap.merged([*self._waiting, Gap(what, cause, number, step, step)])
        if (what, cause) not in self._known:
            self._known.add((what, cause))
            self.has_news = True
            if cause not in self._causes.values():
                said = "%sFrom step %s on, some %s: %s"
                logger.warning(said, self._whose, f"{step:,}", what, cause)

    def withdraw(self, cause: str) -> None:
        """Take back the gap that has this cause, if there is one, since nothing was missed."""
        if cause:
            self._withdrawn.add(cause)
            self.has_news = True

    def fault(self, error: Exception, what: str = "", number: int = 1) -> None:
        """Raise `error`, or forgive it and count `what` it has cost."""
        if not self.forgives:
            raise error
        cause = self.cause_of(error)
        if what:
            self.note(what, cause, number)

    def cause_of(self, error: Exception) -> str:
        """An error in one line. Errors of one origin share the text of the first.

        What the program's own signal handler has raised is no fault, so it is raised again.
        """
        if is_from_handler(error):
            raise error
        frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        is_system = isinstance(error, OSError) and error.errno
        key = type(error), error.args[:2] if is_system else tuple(frames[-1:])
        if key not in self._causes:
            text = traceback.format_exception_only(error)[0].removeprefix("recorder._base.errors.")
            text = str(error.args[1]) if is_system else " ".join(text.split())
            self._causes[key] = text[:_CAUSE_LETTERS].rstrip(".") + "."
            if self.forgives:
                place = f" ({frames[-1][0].co_filename}, line {frames[-1][1]})" if frames else ""
                said = str(error) if is_system else text + place
                logger.warning("Recording met an error, and training goes on. %s", said)
        self.last_cause = self._causes[key]
        return self.last_cause

    def added_to(self, stored: list[Gap]) -> list[Gap]:
        """The gaps of a header, with those that waited. It is the same list if none did."""
        if not (self._waiting or self.has_news):
            return stored
        gaps = Gap.merged(gap for gap in stored + self._waiting if gap.cause not in self._withdrawn)
        self._waiting, self._withdrawn, self.has_news = [], set(), False
        return gaps
