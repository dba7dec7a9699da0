"""`recorder ls`."""

import csv
import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._base.errors import InputError
from recorder._cli.output import print_table
from recorder._episodes.novelty import format_rooms
from recorder._episodes.summary import EpisodeSummary
from recorder._storage.run_index import open_index
from recorder._storage.selection import Selection
from recorder._storage.summaries import FIELDS, ending, summary_json

_SHOWN = ("id", "rank", "env", "start_step", "length", "score", "rooms")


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
        summaries = table.summaries(self.filters.rows(table, dropped=self.all))
        if self.json:
            _print_json(summaries)
        elif self.csv:
            _print_csv(summaries)
        else:
            rows = (
                [*(getattr(s, name) for name in _SHOWN), ending(s), s.reason] for s in summaries
            )
            print_table([*_SHOWN, "ending", "reason"], rows)


def _print_json(summaries: Iterable[EpisodeSummary]) -> None:
    print("[", end="")
    for index, summary in enumerate(summaries):
        print(",\n" if index else "\n", json.dumps(summary_json(summary)), end="")
    print("\n]")


def _print_csv(summaries: Iterable[EpisodeSummary]) -> None:
    writer = csv.DictWriter(sys.stdout, FIELDS)
    writer.writeheader()
    for summary in summaries:
        row = {name: getattr(summary, name) for name in FIELDS}
        # A spreadsheet would read 3:12 as a time, round a long seed, and run `=...` as a formula.
        if summary.id:
            row["id"] = f"'{summary.id}"
        if summary.seed and summary.seed >= 10**15:
            row["seed"] = f"'{summary.seed}"
        if summary.reason and not summary.reason[0].isalpha():
            row["reason"] = f"'{summary.reason}"
        writer.writerow({**row, "rooms": format_rooms(summary.rooms)})
