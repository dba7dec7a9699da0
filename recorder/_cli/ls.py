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
from recorder._cli.output import as_text, finite, print_table
from recorder._data.summary import FIELDS, UNFINISHED, EpisodeSummary, format_rooms
from recorder._storage.file_format import WEIGHT
from recorder._storage.run_index import open_index
from recorder._storage.selection import Selection
from recorder._storage.summaries.datasets import is_unknown
from recorder._storage.summaries.table import JOB_STEP, SummaryTable, ending, summary_json

_SHOWN = ("id", "rank", "env", "start_step", "length")

Listed = Iterator[tuple[EpisodeSummary, float | None, str | None, dict[str, Any]]]
"""Summaries, each with its score, its ending, and the columns that follow `FIELDS`."""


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
        names = list(dict.fromkeys([WEIGHT] * table.is_sample + list(table.stats)))
        listed = _with_extras(table, self.filters.rows(table, dropped=self.all))
        if self.json:
            _print_json(listed)
        elif self.csv:
            _print_csv(listed, [JOB_STEP, *names])
        else:
            _print_plain(listed, [JOB_STEP] * table.has_steps + names)


def _with_extras(table: SummaryTable, rows: Array) -> Listed:
    """As in `Run.table`, an episode that was cut short has no score and no stats."""
    columns = {name: table.scores(name) for name in table.stats}
    known = {name: ~is_unknown(values) & table.whole for name, values in columns.items()}
    has_score = ~is_unknown(table.scores()) & table.whole
    for row, summary in zip(rows.tolist(), table.summaries(rows), strict=True):
        stats = {name: x[row].item() if known[name][row] else None for name, x in columns.items()}
        score = summary.score if has_score[row] else None
        end = ending(summary) if table.whole[row] else UNFINISHED
        weight = {WEIGHT: summary.weight} if table.is_sample else {}
        yield summary, score, end, {JOB_STEP: summary.job_step, **weight, **stats}


def _print_plain(listed: Listed, names: list[str]) -> None:
    rows = (
        [
            *(getattr(s, name) for name in _SHOWN),
            score,
            s.rooms,
            end,
            s.reason,
            *map(extras.get, names),
        ]
        for s, score, end, extras in listed
    )
    print_table([*_SHOWN, "score", "rooms", "ending", "reason", *names], rows)


def _print_json(listed: Listed) -> None:
    """Strict JSON: a number that is NaN or infinite becomes null."""
    print("[", end="")
    for index, (summary, score, _, extras) in enumerate(listed):
        row = summary_json(summary) | {"score": score} | extras
        row = {name: finite(value) for name, value in row.items()}
        print(",\n" if index else "\n", json.dumps(row), end="")
    print("\n]")


def _print_csv(listed: Listed, extra_names: list[str]) -> None:
    """A long seed goes as text, which a spreadsheet does not round."""
    writer = csv.writer(sys.stdout)
    writer.writerow(map(as_text, [*FIELDS, *extra_names]))
    for summary, score, _, extras in listed:
        row = {name: getattr(summary, name) for name in FIELDS} | {"score": score}
        row["id"], row["reason"] = as_text(summary.id), as_text(summary.reason)
        row["rooms"] = format_rooms(summary.rooms)
        if summary.seed and summary.seed >= 10**15:
            row["seed"] = f"'{summary.seed}"
        writer.writerow([*row.values(), *extras.values()])
