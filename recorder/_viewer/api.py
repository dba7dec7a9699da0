"""What the page asks about a run, as JSON of a size that does not grow with the run."""

import math
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import FormatError
from recorder._episodes.names import ROOM
from recorder._episodes.summary import EpisodeSummary
from recorder._playback.curves import end_steps, episode_series, extremes, marked_rows, trend
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import Selection
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.summaries import ending, summary_json

PAGE_ROWS = 25
_MAX_MARKS = 2000
_MAX_ROOMS = 500
_MAX_POINTS = 6000
_MAX_INFO_TEXT = 2000


def overview(run: RunIndex) -> dict[str, Any]:
    """Totals, the score curve with its marks, and the discoveries."""
    table = run.table
    scores, marks = table.columns["score"], marked_rows(table, _MAX_MARKS)
    finite = scores[np.isfinite(scores)]
    return {
        "env": run.env_id(),
        "ranks": list(run.files),
        "seen": len(table),
        "kept": run.num_kept,
        "steps": int(table.columns["length"].sum()),
        "best": float(finite.max()) if len(finite) else None,
        "trend": {
            name: _numbers(values) for name, values in trend(table, scores)._asdict().items()
        },
        "marks": {
            "id": table.table(marks)["id"].tolist(),
            "step": end_steps(table)[marks].tolist(),
            "score": scores[marks].tolist(),
        },
        "rooms": len(table.discoveries),
        "discoveries": [_discovery(run, room) for room in list(table.discoveries)[:_MAX_ROOMS]],
    }


def _discovery(run: RunIndex, room: int) -> dict[str, Any]:
    """If the first episode into a room was dropped, the link goes to the first kept one."""
    table = run.table
    first = shown = table.summary(table.discoveries[room])
    if first.id is None:
        entries = np.flatnonzero(table.entries[:, 0] == room)
        entries = entries[table.is_kept(table.entry_rows[entries])]
        if len(entries):
            shown = table.summary(table.entry_rows[entries[table.entries[entries, 1].argmin()]])
    return {
        "room": str(room),
        "step": first.room_steps[room],
        "rank": first.rank,
        "dropped": first.id is None,
        "id": shown.id,
        "frame": _entry_frame(run, shown, room) if shown.id else None,
    }


def _entry_frame(run: RunIndex, summary: EpisodeSummary, room: int) -> int:
    """The first frame that shows `room`. A wrapper's row has the room after its action."""
    row = summary.room_steps[room] - summary.start_step
    episode = run.episode(str(summary.id))
    if episode.recipe.get("room_follows_action"):
        return row + 1 if row else 0
    if row == len(episode) - 1:  # a room that the column lacks was entered by the last action
        with suppress(KeyError, FormatError):
            return row + int(episode.read(ROOM, row).item() != room)
    return row


def listing(run: RunIndex, selection: Selection, offset: int) -> dict[str, Any]:
    """One page of the kept episodes that pass the filters."""
    total = len(replace(selection, sort="id").rows(run.table))
    offset = max(0, min(offset, (total - 1) // PAGE_ROWS * PAGE_ROWS))
    rows = replace(selection, limit=offset + PAGE_ROWS).rows(run.table)[offset:]
    episodes = [_summary(summary) for summary in run.table.summaries(rows)]
    return {"total": total, "offset": offset, "page": PAGE_ROWS, "episodes": episodes}


def details(run: RunIndex, episode: StoredEpisode) -> dict[str, Any]:
    """An episode's summary, info and curves, and the id of the one after it."""
    summary, columns, kept = episode.summary, run.table.columns, run.table.kept
    index = int(np.searchsorted(columns["rank"][kept], summary.rank)) + episode.number
    rooms = sorted(summary.rooms, key=summary.room_steps.__getitem__)[:_MAX_ROOMS]
    return {
        **_summary(summary),
        "ended": f"{datetime.fromtimestamp(summary.end_time).astimezone():%F %T %Z}",
        "next": run.table.summary(kept[(index + 1) % len(kept)]).id,
        "entries": [[str(room), _entry_frame(run, summary, room)] for room in rooms],
        "info": [[str(key), str(value)[:_MAX_INFO_TEXT]] for key, value in episode.info.items()],
        "curves": [_curve(name, values) for name, values in episode_series(episode).items()],
    }


def _summary(summary: EpisodeSummary) -> dict[str, Any]:
    """JavaScript would round a seed, and JSON has no NaN, so those go as text."""
    return {
        **summary_json(summary),
        "score": summary.score if math.isfinite(summary.score) else str(summary.score),
        "seed": None if summary.seed is None else str(summary.seed),
        "ending": ending(summary),
    }


def _curve(name: str, values: Array) -> dict[str, Any]:
    steps = np.arange(len(values))
    if len(values) > _MAX_POINTS:
        most = _MAX_POINTS // values.shape[1]
        steps = np.unique(np.concatenate([[0], *(extremes(each, most) for each in values.T)]))
    return {"name": name, "steps": steps.tolist(), "values": [*map(_numbers, values[steps].T)]}


def _numbers(values: Array) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]
