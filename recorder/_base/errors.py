"""Errors and warnings about what the user has to mend.

Commands, the viewer and the trainer report these errors in one line. Any other exception is a bug,
and keeps its traceback.
"""

import importlib
import logging
import math
import numbers
import operator
import os
import re
import traceback
from typing import Any

from gymnasium.error import DependencyNotInstalled

logger = logging.getLogger("recorder")

TRACEBACK_VARIABLE = "RECORDER_TRACEBACK"
_SIZE = re.compile(r"(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i)?)?b?")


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


class EpisodeGone(NotFound):
    """An episode was given up for `max_size` after its run had been opened."""


class MissingExtra(ModuleNotFoundError):
    """An optional package is not installed. The message has the command that installs it."""


USER_ERRORS = (InputError, NotFound, FormatError, OSError, ImportError, DependencyNotInstalled)


def explain(error: BaseException) -> str:
    """The message of a user's error, followed by its traceback if the environment asks for that."""
    if os.environ.get(TRACEBACK_VARIABLE, "0") in ("", "0"):
        return str(error)
    return f"{error}\n{''.join(traceback.format_exception(error))}"


def require(module: str, extra: str) -> Any:
    """The module, or a MissingExtra with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs {error.name}, which is not installed. "
            f'In the recorder checkout, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None


class WarnOnce:
    """A function that logs only the first warning about each topic."""

    def __init__(self) -> None:
        self._topics: set[str] = set()

    def __call__(self, topic: str, message: str) -> None:
        if topic not in self._topics:
            self._topics.add(topic)
            logger.warning("%s", message)


def whole_number(value: Any, name: str) -> int:
    """`value` as a Python int."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}, expected an int.") from None


def parse_size(value: Any, name: str) -> int:
    """A number of bytes, from a number or from a text with a unit.

    >>> parse_size("500MB", "max_size"), parse_size("2 GiB", "max_size"), parse_size(1e6, "size")
    (500000000, 2147483648, 1000000)
    """
    size = value
    if match := _SIZE.fullmatch(value.strip().lower()) if isinstance(value, str) else None:
        power = " kmgt".index(match[2] or " ")
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    if (
        isinstance(size, bool)
        or not isinstance(size, numbers.Real)
        or not 0 < float(size) < math.inf
    ):
        raise InputError(f'{name} is {value!r}, expected bytes, or a text such as "500MB".')
    return round(float(size))
