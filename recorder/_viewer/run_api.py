"""What the page asks about a run, as JSON of a size that does not grow with the run."""

from dataclasses import replace
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._episodes.summary import EpisodeSummary
from recorder._playback.curves import end_steps, marked_rows, trend
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import Selection
from recorder._storage.summaries import ending, summary_json
from recorder._viewer.discoveries import first_entries
from recorder._viewer.numbers import json_number, json_numbers

PAGE_ROWS = 25
_MAX_MARKS = 2000
_MAX_ALARMS = 400


def overview(run: RunIndex) -> dict[str, Any]:
    """Totals, the score curve with its marks, and the discoveries."""
    table = run.table
    scores, steps = table.columns["score"], end_steps(table)
    marks = marked_rows(table, _MAX_MARKS)
    return {
        "env": run.env_id(),
        "ranks": list(run.files),
        "seen": len(table),
        "kept": run.num_kept,
        "steps": int(table.columns["length"].sum()),
        "last_step": int(steps.max(initial=0)),
        "best": best_score(scores),
        "trend": {
            name: json_numbers(part) for name, part in trend(table, scores)._asdict().items()
        },
        "marks": {
            "id": table.table(marks)["id"].tolist(),
            "step": steps[marks].tolist(),
            "score": scores[marks].tolist(),
        },
        "not_finite": _not_finite("score", scores, steps),
        "rooms": len(table.discoveries),
        "discoveries": first_entries(run),
    }


def best_score(scores: Array) -> float | str | None:
    """The highest of `scores`, which is NaN only if all are."""
    return json_number(float(np.fmax.reduce(scores))) if len(scores) else None


def _not_finite(name: str, values: Array, steps: Array) -> list[dict[str, Any]]:
    """For NaN, inf and -inf, if `values` has them: how often, and at which steps."""
    found = []
    kinds = {"NaN": np.isnan(values), "inf": values == np.inf, "-inf": values == -np.inf}
    for kind, is_kind in kinds.items():
        at = np.sort(steps[is_kind])
        if len(at):
            spread = at[np.unique(np.linspace(0, len(at) - 1, _MAX_ALARMS).astype(int))]
            found.append({"name": name, "kind": kind, "count": len(at), "steps": spread.tolist()})
    return found


def listing(run: RunIndex, selection: Selection, offset: int) -> dict[str, Any]:
    """One page of the kept episodes that pass the filters."""
    total = len(replace(selection, sort="id").rows(run.table))
    offset = max(0, min(offset, (total - 1) // PAGE_ROWS * PAGE_ROWS))
    rows = replace(selection, limit=offset + PAGE_ROWS).rows(run.table)[offset:]
    episodes = [summary_row(summary) for summary in run.table.summaries(rows)]
    return {"total": total, "offset": offset, "page": PAGE_ROWS, "episodes": episodes}


def summary_row(summary: EpisodeSummary) -> dict[str, Any]:
    """A summary as JSON in which no number loses anything."""
    return {
        **summary_json(summary),
        "score": json_number(summary.score),
        "seed": None if summary.seed is None else str(summary.seed),
        "rooms": [str(room) for room in sorted(summary.rooms)],
        "ending": ending(summary),
    }
