"""`recorder ls`."""

import csv
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._cli.output import as_text, cell, finite, print_table
from recorder._data.summary import FIELDS, EpisodeSummary, format_rooms
from recorder._storage.run_index import open_index
from recorder._storage.selection import Selection
from recorder._storage.summaries.table import JOB_STEP, SummaryTable, ending, summary_json

_SHOWN = ("id", "rank", "env", "start_step", "length", "score", "rooms")

Listed = Iterator[tuple[EpisodeSummary, dict[str, Any]]]
"""Summaries, each with the values of the columns that follow `FIELDS`."""


@dataclass(frozen=True, kw_only=True)
class Command:
    """List the kept episodes of a run. This reads only summaries."""

    run: Positional[Path]
    """A run folder, or one rank's file."""
    all: bool = False
    """List the dropped episodes too."""
    json: bool = False
    """Print a JSON list of summaries."""
    csv: bool = False
    """Print CSV for a spreadsheet."""
    filters: Selection

    def __call__(self) -> None:
        if self.json and self.csv:
            raise InputError("--json and --csv are both given: choose one.")
        table = open_index(self.run, skip_damaged=True).table
        listed = _with_extras(table, self.filters.rows(table, dropped=self.all))
        if self.json:
            _print_json(listed)
        elif self.csv:
            _print_csv(listed, [JOB_STEP, *table.stats])
        else:
            _print_plain(listed, [JOB_STEP] * table.has_steps + list(table.stats))


def _with_extras(table: SummaryTable, rows: Array) -> Listed:
    for summary in table.summaries(rows):
        stats = {name: summary.stats.get(name) for name in table.stats}
        yield summary, {JOB_STEP: summary.job_step, **stats}


def _print_plain(listed: Listed, names: list[str]) -> None:
    rows = (
        [*(getattr(s, name) for name in _SHOWN), ending(s), s.reason, *map(extras.get, names)]
        for s, extras in listed
    )
    print_table([*_SHOWN, "ending", "reason", *map(cell, names)], rows)


def _print_json(listed: Listed) -> None:
    """Strict JSON: a number that is NaN or infinite becomes null."""
    print("[", end="")
    for index, (summary, extras) in enumerate(listed):
        row = {name: finite(value) for name, value in (summary_json(summary) | extras).items()}
        print(",\n" if index else "\n", json.dumps(row), end="")
    print("\n]")


def _print_csv(listed: Listed, extra_names: list[str]) -> None:
    """A long seed goes as text, which a spreadsheet does not round."""
    writer = csv.writer(sys.stdout)
    writer.writerow(map(as_text, [*FIELDS, *extra_names]))
    for summary, extras in listed:
        row = {name: getattr(summary, name) for name in FIELDS}
        row["id"], row["reason"] = as_text(summary.id), as_text(summary.reason)
        row["rooms"] = format_rooms(summary.rooms)
        if summary.seed and summary.seed >= 10**15:
            row["seed"] = f"'{summary.seed}"
        writer.writerow([*row.values(), *extras.values()])
