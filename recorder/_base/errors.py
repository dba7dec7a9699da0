"""The errors that the user, not a bug of ours, has to mend.

Commands, the viewer and the trainer report these in one line. Any other exception is a bug, and
keeps its traceback.
"""

import os
import traceback

from gymnasium.error import DependencyNotInstalled

TRACEBACK_VARIABLE = "RECORDER_TRACEBACK"


class FormatError(Exception):
    """A file is damaged, is not one of ours, or comes from a newer release.

    >>> from recorder import open_run
    >>> try:
    ...     open_run(__file__)
    ... except FormatError:
    ...     print("not a run")
    not a run
    """

    __module__ = "recorder"


class InputError(ValueError):
    """An argument, a setting or a file's contents cannot be used. The message says why."""


class NotFound(KeyError):
    """A run has no such episode or column."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


class MissingExtra(ModuleNotFoundError):
    """An optional package is not installed. The message has the command that installs it."""


USER_ERRORS = (InputError, NotFound, FormatError, OSError, ImportError, DependencyNotInstalled)


def explain(error: BaseException) -> str:
    """The message of a user's error, followed by its traceback if the environment asks for that."""
    if os.environ.get(TRACEBACK_VARIABLE, "0") in ("", "0"):
        return str(error)
    return f"{error}\n{''.join(traceback.format_exception(error))}"
