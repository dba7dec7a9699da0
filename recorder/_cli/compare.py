"""`recorder compare`."""

import csv
import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from tyro.conf import Positional

from recorder._analysis.compare_runs import GroupResult, Groups, compare, overview, plot_groups
from recorder._analysis.run_groups import group_runs, open_runs
from recorder._base.errors import InputError
from recorder._cli.output import as_text, cell, finite, print_table

_SCORES = ("final_score", "lowest_final", "highest_final", "best_score")
_TOTALS = ("least_steps", "most_steps", *_SCORES)


@dataclass(frozen=True, kw_only=True)
class Command:
    """Put runs side by side: their scores, and how soon they reached each room or tracked value."""

    run: Positional[tuple[Path, ...]]
    """Runs, or folders of runs."""
    group: tuple[str, ...] = ()
    """Gather the runs that agree in these keys of their config or metadata."""
    stat: str | None = None
    """Take this stat or outcome, such as final.is_success, in the place of the score."""
    out: Path | None = None
    """Also draw the scores into this .pdf, .svg, .png or .jpg file."""
    json: bool = False
    """Print a JSON list of the groups."""
    csv: bool = False
    """Print CSV for a spreadsheet: a line for each group and event."""

    def __call__(self) -> None:
        if self.json and self.csv:
            raise InputError("--json and --csv are both given: choose one.")
        groups = group_runs(open_runs(self.run, self.stat), self.group)
        if self.out:
            plot_groups(groups, self.group, self.out, self.stat)
            print(f"Wrote {self.out}.", file=sys.stderr)
        if self.json:
            _print_json(compare(groups, self.stat))
        elif self.csv:
            _print_csv(compare(groups, self.stat))
        else:
            _print_plain(groups, self.stat, ", ".join(self.group))


def _print_plain(groups: Groups, stat: str | None, keys: str) -> None:
    results, firsts, events = overview(groups, stat)
    extras = _extras(results)
    rows = ([r.group, len(r.runs), *(getattr(r, n) for n in (*_TOTALS, *extras))] for r in results)
    print_table([keys or "run", "runs", *_TOTALS, *extras], rows)
    if "interval_low" in extras:
        print("The interval is that of the final score at 95%, by Student's t over the runs.")
    if stat is not None:
        print(f"The score here is the stat {cell(stat)}.")
    if keys:
        print()
        finals = ([r.group, *each] for r in results for each in r.finals.items())
        print_table([keys, "run", "final_score"], finals)
    if not events:
        return
    print("\nSteps of the job until the first visit: the median, and how many runs got there.")
    if events > len(firsts):
        print(f"These are {len(firsts)} of {events:,}; --json and --csv have all.")
    print_table(["event", *(result.group for result in results)], firsts)


def _extras(results: list[GroupResult]) -> list[str]:
    """The columns that are shown only if some group has something in them."""
    has_interval = any(each.interval_low is not None for each in results)
    has = {
        "interval_low": has_interval,
        "interval_high": has_interval,
        "final_evaluation": any(each.final_evaluation is not None for each in results),
        "cut_short": any(each.cut_short for each in results),
    }
    return [name for name in has if has[name]]


def _print_json(results: list[GroupResult]) -> None:
    """Strict JSON: a score that is NaN or infinite becomes null."""
    unused = {"final_evaluation", "cut_short"}.difference(_extras(results))
    groups = [{k: finite(v) for k, v in asdict(r).items() if k not in unused} for r in results]
    for group in groups:
        group["finals"] = {name: finite(value) for name, value in group["finals"].items()}
    print(json.dumps(groups, indent=1))


def _print_csv(results: list[GroupResult]) -> None:
    names = ["column", "value", "runs", "reached", "first_step", "median_step"]
    writer, extras = csv.writer(sys.stdout), _extras(results)
    headings = ["tracked_by" if name == "runs" else name for name in names]
    writer.writerow(["group", "runs", *_TOTALS, *headings, *extras])
    for result in results:
        totals = [result.group, len(result.runs), *(getattr(result, name) for name in _TOTALS)]
        events = [[getattr(event, name) for name in names] for event in result.events]
        for event in events or [[None] * len(names)]:
            writer.writerow(map(as_text, [*totals, *event, *(getattr(result, n) for n in extras)]))
