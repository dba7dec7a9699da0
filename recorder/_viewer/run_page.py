"""What the page asks about a run, as JSON of a size that does not grow with the run."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from recorder._analysis.discoveries import Discovery, discoveries_of, label_of, moment_of
from recorder._analysis.series import marked_rows, non_finite_episodes, spread, trend
from recorder._data.names import ROOM
from recorder._data.summary import EpisodeSummary
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import Selection
from recorder._storage.summaries.table import ending, summary_json
from recorder._viewer.maps import map_names
from recorder._viewer.series import json_number, json_numbers

PAGE_ROWS = 25
MAX_LISTED = 500
_MAX_MARKS = 2000
_MAX_ALARMS = 400
_MAX_CELL_TEXT = 200


@functools.lru_cache(maxsize=2)
def overview(run: RunIndex) -> dict[str, Any]:
    """Totals, the score curve with its marks, and the discoveries. Steps are those of the job."""
    table = run.table
    scores, marks = table.columns["score"], marked_rows(table, _MAX_MARKS)
    line = trend(table.job_steps, scores)
    return {
        **totals(run),
        "last_step": int(table.job_steps.max(initial=0)),
        "trend": {name: json_numbers(part) for name, part in line._asdict().items()},
        "marks": {
            "id": table.table(marks)["id"].tolist(),
            "step": table.job_steps[marks].tolist(),
            "score": scores[marks].tolist(),
        },
        "not_finite": not_finite(run),
        "stats": list(table.stats),
        "discoveries": [_group(run, *each) for each in discoveries_of(run).items()],
        "maps": map_names(run),
    }


def _group(run: RunIndex, name: str, found: list[Discovery]) -> dict[str, Any]:
    """How the number of discoveries grew, and the latest of them in order."""
    steps = np.array([each.job_step for each in found])
    sampled = np.unique(steps[spread(len(steps), MAX_LISTED)])
    coverage = {"step": sampled.tolist(), "count": steps.searchsorted(sampled, "right").tolist()}
    visits = [_visit(run, name, each) for each in found[-MAX_LISTED:]]
    return {"name": name, "total": len(found), "coverage": coverage, "visits": visits}


def _visit(run: RunIndex, group: str, found: Discovery) -> dict[str, Any]:
    episode, frame = moment_of(run, found)
    is_bare = found.column == group != ROOM
    label = str(found.value) if is_bare else label_of(found.column, found.value, group)
    return {
        "step": found.job_step,
        "label": shortened(label),
        "episodes": found.episodes,
        "dropped": run.episode_in(found.row) is None,
        "id": None if episode is None else episode.summary.id,
        "frame": frame,
    }


def totals(run: RunIndex) -> dict[str, Any]:
    """The few numbers that sum up a run. Its best score is NaN only if all are."""
    table = run.table
    scores = table.columns["score"]
    return {
        "env": run.env_id(),
        "ranks": list(run.files),
        "seen": len(table),
        "kept": run.num_kept,
        "steps": int(table.columns["length"].sum()),
        "best": json_number(float(np.fmax.reduce(scores))) if len(scores) else None,
        "rooms": len(run.first_visits(ROOM).values),
    }


def not_finite(run: RunIndex) -> list[dict[str, Any]]:
    """Where the score or a stat is NaN, inf or -inf: how often, when, and the first kept."""
    found = []
    for (name, kind), rows in non_finite_episodes(run.table).items():
        rows = rows[np.argsort(run.table.job_steps[rows])]
        steps = run.table.job_steps[rows[spread(len(rows), _MAX_ALARMS)]].tolist()
        first = next(
            (each.id for each in run.table.summaries(rows[run.table.is_kept(rows)][:1])), None
        )
        found.append({"name": name, "kind": kind, "count": len(rows), "steps": steps, "id": first})
    return found


def listing(run: RunIndex, selection: Selection, offset: int) -> dict[str, Any]:
    """One page of the kept episodes that pass the filters."""
    total = len(replace(selection, sort="id").rows(run.table))
    offset = max(0, min(offset, (total - 1) // PAGE_ROWS * PAGE_ROWS))
    rows = replace(selection, limit=offset + PAGE_ROWS).rows(run.table)[offset:]
    episodes = [summary_row(summary) for summary in run.table.summaries(rows)]
    top = next(run.table.summaries(replace(selection, limit=1).rows(run.table, dropped=True)), None)
    dropped = summary_row(top) if top and top.id is None else None
    return {"total": total, "offset": offset, "episodes": episodes, "dropped_top": dropped}


def shortened(text: str, most: int = _MAX_CELL_TEXT) -> str:
    """The text, cut after `most` characters."""
    return text if len(text) <= most else f"{text[:most]}…"


def summary_row(summary: EpisodeSummary, most_text: int = _MAX_CELL_TEXT) -> dict[str, Any]:
    """A summary as JSON in which no number loses anything."""
    return {
        **summary_json(summary),
        "score": json_number(summary.score),
        "seed": None if summary.seed is None else str(summary.seed),
        "rooms": [str(room) for room in sorted(summary.rooms)],
        "job_step": summary.job_step,
        "stats": {name: json_number(value) for name, value in summary.stats.items()},
        "reason": summary.reason and shortened(summary.reason, most_text),
        "ending": ending(summary),
    }
