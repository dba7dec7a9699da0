"""Marks: the user's notes on a run's clock, one line of JSON each in `marks.jsonl`."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from recorder._base.errors import logger
from recorder._base.secrets import without_paths

MARKS = "marks.jsonl"


class Mark(NamedTuple):
    """What `recorder.mark` has noted."""

    job_step: int
    time: float
    """Unix time."""
    text: str


def append_marks(folder: Path, marks: Iterable[Mark]) -> None:
    """Add to a run's marks in one write, so that other processes may do the same."""
    data = "".join(json.dumps(mark._asdict()) + "\n" for mark in marks).encode()
    if not data:
        return
    with (folder / MARKS).open("a+b") as file:
        size = file.seek(0, os.SEEK_END)
        is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"  # as by a full disk
        file.write(b"\n" + data if is_torn else data)


def copy_marks(marks: Iterable[Mark], folder: Path) -> None:
    """Give a copy these marks, without this machine's paths."""
    append_marks(folder, (mark._replace(text=without_paths(mark.text)) for mark in marks))


def read_marks(folder: Path) -> list[Mark]:
    """A run's marks, by step. A damaged line costs only its own."""
    path, marks = folder / MARKS, []
    try:
        *lines, _unfinished = path.read_bytes().split(b"\n")
    except FileNotFoundError:
        return []
    except OSError as error:
        logger.warning("Skipped the marks: %s", error)
        return []
    for line in (lines := list(filter(None, lines))):
        with suppress(ValueError, TypeError, KeyError, RecursionError, OverflowError):
            fields = json.loads(line)
            step, time, text = int(fields["job_step"]), float(fields["time"]), fields["text"]
            if 0 <= step < 2**63 and abs(time) < 2**63 and isinstance(text, str):
                marks.append(Mark(step, time, text.encode(errors="replace").decode()))
    if len(marks) < len(lines):
        logger.warning("%s: skipped %d damaged marks.", path, len(lines) - len(marks))
    return sorted(marks)
