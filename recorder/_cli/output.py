"""How commands print: aligned columns, JSON, sizes and progress bars."""

import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import track

from recorder._analysis.figures import printable
from recorder._data.summary import format_rooms

T = TypeVar("T")
_NUMBER = re.compile(r"-?[\d.]+(e[-+]?\d+)?")


def cell(value: Any) -> str:
    """A value for a terminal. Control characters from a file are shown, not obeyed."""
    if value is None:
        return "-"
    if isinstance(value, frozenset):
        return format_rooms(value)
    text = f"{value:.6g}" if isinstance(value, float) and math.fabs(value) < 1e6 else str(value)
    return printable(text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns. The first thousand rows set the widths, so a long table streams."""
    lines = ([cell(value) for value in row] for row in rows)
    first = [list(map(cell, header)), *(line for _, line in zip(range(1000), lines, strict=False))]
    widths = [max(map(len, column)) for column in zip(*first, strict=True)]
    for batch in (first, lines):
        for line in batch:
            if line != [""] * len(line):
                print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_facts(facts: dict[str, Any]) -> None:
    """Print one name and value a line."""
    print_table(["", ""], facts.items())


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """`items`, with a bar on standard error if that is a terminal."""
    if sys.stderr.isatty():
        items = track(items, label, total, console=Console(stderr=True))
    yield from items


def counted(count: int, noun: str) -> str:
    """Such as `1 episode` or `1,200 episodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def finite(value: Any) -> Any:
    """A value for strict JSON, which has null in the place of NaN and infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_text(value: Any) -> Any:
    """A cell of CSV. A spreadsheet would run `=...` as a formula, and read 3:12 as a time."""
    if not isinstance(value, str) or not value or value[0].isalpha() or _NUMBER.fullmatch(value):
        return value
    return f"'{value}"
