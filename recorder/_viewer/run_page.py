"""What the page asks about a run, as JSON of a size that does not grow with the run."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from recorder._analysis.discoveries import Discovery, label_of
from recorder._analysis.milestones import milestones_of
from recorder._analysis.scores import (
    check_stat,
    curve_stats,
    evaluation_notes,
    evaluation_of,
    outcomes_of,
    scores_of,
    stat_families,
    typical_between,
    with_stat,
)
from recorder._analysis.series import marked_rows, spread
from recorder._base.errors import InputError
from recorder._data.names import OUTCOME, ROOM
from recorder._data.summary import EpisodeSummary
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import Selection
from recorder._storage.summaries.table import ending, summary_json
from recorder._video.filmed import among_filmed, only_filmed
from recorder._viewer.maps import map_names
from recorder._viewer.moments import (
    alarms,
    cause_of_end,
    discovery_moment,
    last_rows,
    reason_of,
    shown_discoveries,
)
from recorder._viewer.series import json_number, json_numbers

PAGE_ROWS = 25
MAX_LISTED = 500
_MAX_MARKS = 2000
_MAX_ALARMS = 400
_STRETCHES = 8
_LATEST, _MAX_LAST = 4, 16
_MAX_CELL_TEXT = 200


@functools.lru_cache(maxsize=2)
def overview(run: RunIndex) -> dict[str, Any]:
    """Totals, warnings and discoveries. Steps are the job's, or without `has_steps` an order."""
    return {
        **totals(run),
        "has_steps": run.table.has_steps,
        "last_step": int(run.table.job_steps.max(initial=0)),
        "not_finite": not_finite(run),
        "stats": _listed_stats(run),
        "curves": curve_names(run),
        "milestones": [each._asdict() for each in milestones_of(run)],
        "families": _families(run),
        **_ending(run),
        "discoveries": [_group(run, *each) for each in shown_discoveries(run).items()],
        "maps": map_names(run),
    }


def _listed_stats(run: RunIndex) -> list[str]:
    """Those for the table's columns. The reward terms of a last step would only mislead."""
    outcomes = outcomes_of(run)
    return [name for name in curve_stats(run) if name in outcomes or not name.startswith(OUTCOME)]


def curve_names(run: RunIndex) -> list[str]:
    """The stats that have a curve, in the run or in its evaluation."""
    return list(
        dict.fromkeys(curve_stats(run) + (curve_stats(run.evaluation) if run.evaluation else []))
    )


def _families(run: RunIndex) -> list[dict[str, Any]]:
    """The mean of each reward term, and of each agent's score and wins, along the run."""

    def line(stat: str) -> dict[str, Any]:
        step, mean, *_ = scores_of(run, stat).trend()
        return {"label": stat, "step": json_numbers(step), "mean": json_numbers(mean)}

    families = stat_families(run).items()
    return [{"title": title, "lines": list(map(line, stats))} for title, stats in families]


def _ending(run: RunIndex) -> dict[str, Any]:
    """The last moments, and the latest kept episodes unless the table shows all at a glance."""
    moments, latest = last_rows(run, _LATEST * (run.num_kept > _STRETCHES))
    names = ("id", "length", "job_step", "score", "ending")

    def tile(summary: EpisodeSummary, why: str = "") -> dict[str, Any]:
        row = summary_row(summary)
        return {name: row[name] for name in names} | {"why": shortened(why)}

    episodes = run.episodes(moments[:_MAX_LAST])
    return {
        "last_moments": [tile(each.summary, cause_of_end(each)) for each in episodes],
        "num_last_moments": len(moments),
        "latest": [tile(each) for each in run.table.summaries(latest)],
    }


@functools.lru_cache(maxsize=4)
def curves(run: RunIndex, stat: str | None) -> dict[str, Any]:
    """The score or a stat in a run and in its evaluation, or else why there is no such curve."""
    evaluation = evaluation_of(run, stat)
    training = with_stat(run, stat, [evaluation] if evaluation else [])
    answer = {**_chart(training, stat), "stat": stat, "notes": [], "problem": None}
    if evaluation:
        notes = evaluation_notes(run, stat)
        return answer | {"evaluation": _chart(evaluation, stat), "notes": notes}
    try:
        check_stat(stat, [run]) if stat else None
    except InputError as error:
        answer["problem"] = shortened(str(error), 2000)
    return answer


def _chart(run: RunIndex | None, stat: str | None) -> dict[str, Any]:
    """One run's curve, and its dots for kept episodes. Without a run, both are empty."""
    if run is None:
        trend = {name: list[float]() for name in ("step", "mean", "low", "high")}
        return {"among": "", "trend": trend, "marks": {"id": [], "step": [], "score": []}}
    table, scores = run.table, scores_of(run, stat)
    marks = marked_rows(table, _MAX_MARKS, stat)
    return {
        "cut_short": scores.cut_short,
        "among": scores.among,
        "last_tenth": json_number(scores.last_tenth()) if scores.in_last_tenth().any() else None,
        "highest": json_number(scores.best()) if len(scores.rows) else None,
        "trend": {name: json_numbers(part) for name, part in scores.trend()._asdict().items()},
        "marks": {
            "id": table.table(marks)["id"].tolist(),
            "step": table.job_steps[marks].tolist(),
            "score": table.scores(stat)[marks].tolist(),
        },
    }


@functools.lru_cache(maxsize=2)
def typical_episodes(
    run: RunIndex, start: float | None, stop: float | None
) -> list[dict[str, Any]]:
    """A typical episode for each stretch of these steps, unless the table shows all at a glance."""
    if not run.table.has_steps or (run.num_kept <= _STRETCHES and start is stop is None):
        return []
    among = Selection(min_step=start, max_step=stop).rows(run.table)
    if (filmed := only_filmed(run)) is not None:
        among = np.intersect1d(among, filmed)
    if not len(among):
        return []
    end = int(run.table.job_steps.max())
    start, stop = max(start or 0, 0), end if stop is None else min(stop, end)
    # A width that grows in jumps lets a live run keep its earlier examples, and their pictures.
    width = 1.25 ** math.ceil(math.log(max(stop - start, 1) / _STRETCHES, 1.25))
    lows = np.arange(start, stop, width).tolist()
    found = {low: typical_between(run, low, min(low + width, stop), among) for low in lows}
    steps = run.table.job_steps
    # A stretch without a kept episode borrows one, which belongs to the nearest of its borrowers.
    away = {each: abs(low + width / 2 - steps[each.row]) for low, each in found.items() if each}
    tiles = {each.row: each for each in sorted(away, key=away.__getitem__, reverse=True)}
    return [
        summary_row(run.table.summary(row))
        | {"median": json_number(x.median)}
        | {"caveat": x.caveat if filmed is None else among_filmed(x.caveat)}
        for row, x in sorted(tiles.items(), key=lambda tile: steps[tile[0]])
    ]


def _group(run: RunIndex, name: str, found: list[Discovery]) -> dict[str, Any]:
    """How the number of discoveries grew, and the latest of them in order."""
    steps = np.array([each.job_step for each in found])
    sampled = np.unique(steps[spread(len(steps), MAX_LISTED)])
    coverage = {"step": sampled.tolist(), "count": steps.searchsorted(sampled, "right").tolist()}
    visits = [_visit(run, name, each) for each in found[-MAX_LISTED:]]
    return {"name": name, "total": len(found), "coverage": coverage, "visits": visits}


def _visit(run: RunIndex, group: str, found: Discovery) -> dict[str, Any]:
    episode, frame, problem = discovery_moment(run, found)
    is_bare = found.column == group != ROOM
    label = str(found.value) if is_bare else label_of(found.column, found.value, group)
    return {
        "step": found.job_step if run.table.has_steps else None,
        "label": shortened(label),
        "episodes": found.episodes,
        "is_least": found.is_least,
        "dropped": run.episode_in(found.row) is None,
        "id": None if episode is None else episode.summary.id,
        "frame": frame,
        "problem": problem,
    }


def totals(run: RunIndex) -> dict[str, Any]:
    """The few numbers that sum up a run."""
    return {
        "env": run.env_id(),
        "ranks": list(run.files),
        "seen": run.num_episodes,
        "kept": run.num_kept,
        "steps": run.num_steps,
        "rooms": len(run.first_visits(ROOM).values),
    }


def not_finite(run: RunIndex) -> list[dict[str, Any]]:
    """Where the score or a stat is NaN, inf or -inf: how often, when, and the first kept."""
    return [
        {
            "subject": each.subject,
            "kind": each.kind,
            "count": each.episodes,
            "steps": each.steps[spread(len(each.steps), _MAX_ALARMS)].tolist(),
            "id": each.moment.episode and each.moment.episode.summary.id,
            "frame": each.moment.frame,
        }
        for each in alarms(run)
    ]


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
        "reason": shortened(reason_of(summary) or "", most_text) or None,
        "ending": "cut short" if summary.cut_short else ending(summary),
    }
