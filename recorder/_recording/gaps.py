"""Keep count of what a recorder misses, so that a gap never passes for a quiet stretch."""

import traceback
from collections.abc import Collection

from recorder._base.errors import logger
from recorder._base.secrets import without_secrets
from recorder._storage.header import Gap

MISSED = "steps were not recorded"
_CAUSE_LETTERS = 400


class Gaps:
    """The gaps of one recorder that are not yet in its header. Each cause is logged once."""

    def __init__(self, *, is_evaluation: bool = False) -> None:
        self._whose = "Evaluation: " * is_evaluation
        self.has_news = False
        """Whether a gap has opened or closed that the file does not know of at all."""
        self.last_cause = ""
        self._waiting: list[Gap] = []
        self._standing: Collection[tuple[str, str]] = []
        self._withdrawn: set[tuple[str, str]] = set()
        self._causes: dict[object, str] = {}
        self._known: set[tuple[str, str]] = set()

    def note(self, what: str, cause: str, number: int, step: int) -> None:
        """Count `number` of `what`, such as "steps were not recorded", at this step of the job."""
        self._waiting = Gap.merged([*self._waiting, Gap(what, cause, number, step, step)])
        if (what, cause) not in self._known:
            self._known.add((what, cause))
            self.has_news = True
            if cause not in self._causes.values():
                said = "%sFrom step %s on, some %s: %s"
                logger.warning(said, self._whose, f"{step:,}", what, cause)

    def note_standing(self, gaps: Collection[tuple[str, str]], step: int) -> None:
        """Say which of the gaps that may yet close are open. One that closes has missed nothing."""
        if gaps != self._standing:
            for what, cause in (gap for gap in gaps if gap not in self._standing):
                self.note(what, cause, 1, step)
            self._withdrawn.update(gap for gap in self._standing if gap not in gaps)
            self._standing, self.has_news = gaps, True

    def cause_of(self, error: Exception, *, logs: bool) -> str:
        """An error in one line. Errors of one origin, or one subject, share the first's text."""
        frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        is_system = isinstance(error, OSError) and error.errno
        origin = tuple(frames[-1:]) or str(error).partition(",")[0]
        key = type(error), error.args[:2] if is_system else origin
        if key not in self._causes:
            text = traceback.format_exception_only(error)[0].removeprefix("recorder._base.errors.")
            text = str(error.args[1]) if is_system else " ".join(text.split())
            self._causes[key] = without_secrets(text)[:_CAUSE_LETTERS].rstrip(".") + "."
            if logs:
                place = f" ({frames[-1][0].co_filename}, line {frames[-1][1]})" if frames else ""
                said = str(error) if is_system else text + place
                logger.warning("Recording met an error, and training goes on. %s", said)
        self.last_cause = self._causes[key]
        return self.last_cause

    def added_to(self, stored: list[Gap]) -> list[Gap]:
        """The gaps of a header, with those that waited. It is the same list if none did."""
        if not (self._waiting or self.has_news):
            return stored
        gaps = Gap.merged(gap for gap in stored + self._waiting if gap[:2] not in self._withdrawn)
        self._waiting, self._withdrawn, self.has_news = [], set(), False
        return gaps
