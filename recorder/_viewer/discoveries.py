"""What a run found: first visits of rooms and tracked values, and how their number grew."""

import functools
from contextlib import suppress
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import FormatError
from recorder._data.names import ROOM, find_column
from recorder._data.nesting import under
from recorder._envs.recipe import read_recipe
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.summaries.visits import FirstVisits
from recorder._viewer.frame_encoding import EpisodeKey

MAX_LISTED = 500
_MAX_POINTS = 500


def discoveries(run: RunIndex) -> list[dict[str, Any]]:
    """One group for the rooms, and one for each column or prefix that `track` named."""
    names = [name for file in run.files.values() for name in file.header.track]
    groups: dict[str, list[str]] = {}
    for column in run.visited_columns():
        name = next((name for name in names if under([column], name)), column)
        groups.setdefault(name, []).append(column)
    found = (_group(run, name, columns) for name, columns in groups.items())
    return [group for group in found if group["total"]]


def first_job_steps(run: RunIndex, visits: FirstVisits) -> Array:
    """The step of the job at which each value was first reached."""
    return np.asarray(visits.steps * run.table.columns["job_envs"][visits.rows])


def episode_in(run: RunIndex, row: int) -> StoredEpisode | None:
    """The episode in a row of the run's table, or None if it was dropped."""
    rows = np.array([row])
    return next(run.episodes(rows[run.table.is_kept(rows)]), None)


def room_entries(episode: StoredEpisode) -> list[tuple[str, int | None]]:
    """The first rooms that an episode entered, in order, each with its first frame."""
    steps = episode.summary.room_steps
    rooms = sorted(steps, key=steps.__getitem__)[:MAX_LISTED]
    return [(str(room), entry_frame(episode, room)) for room in rooms]


def _group(run: RunIndex, name: str, columns: list[str]) -> dict[str, Any]:
    """The coverage of `columns`, and their latest first visits in order.

    Under a prefix, such as a list of achievements, a zero or False is no discovery.
    """
    all_steps, latest = [], []
    for column in columns:
        visits = run.first_visits(column)
        steps, counted = first_job_steps(run, visits), np.arange(len(visits.values))
        if column != name:
            counted = np.flatnonzero([value != 0 for value in visits.values])
        all_steps.append(steps[counted])
        latest += [(int(steps[at]), column, at) for at in counted[-MAX_LISTED:].tolist()]
    latest = sorted(latest, key=lambda each: each[0])[-MAX_LISTED:]
    listed = [{"step": step, **_visit(run, name, column, at)} for step, column, at in latest]
    steps = np.sort(np.concatenate(all_steps))
    return {"name": name, "total": len(steps), "coverage": _coverage(steps), "visits": listed}


def _coverage(steps: Array) -> dict[str, list[int]]:
    """How many values had been reached by some of these sorted `steps`."""
    sampled = np.unique(np.append(steps[:: 1 + len(steps) // _MAX_POINTS], steps[-1:]))
    return {"step": sampled.tolist(), "count": steps.searchsorted(sampled, "right").tolist()}


def _visit(run: RunIndex, name: str, column: str, index: int) -> dict[str, Any]:
    """If the first episode into a room was dropped, the link goes to the first kept one."""
    visits = run.first_visits(column)
    value, first = visits.values[index], episode_in(run, visits.rows[index])
    part = column.removeprefix(name).lstrip("/")
    shown, frame = first, None
    if column == ROOM:
        shown = _first_kept_in(run, value) if first is None else first
        frame = None if shown is None else entry_frame(shown, value)
    elif first is not None:
        row = int(visits.steps[index]) - first.summary.start_step
        frame = row + follows_action(first, column)
    return {
        "label": f"room {value}" if column == ROOM else _label(part, value),
        "episodes": int(visits.episodes[index]),
        "dropped": first is None,
        "id": None if shown is None else shown.summary.id,
        "frame": frame,
    }


def _first_kept_in(run: RunIndex, room: int) -> StoredEpisode | None:
    table = run.table
    entries = np.flatnonzero(table.entries[:, 0] == room)
    entries = entries[table.is_kept(table.entry_rows[entries])]
    if not len(entries):
        return None
    return episode_in(run, table.entry_rows[entries[table.entries[entries, 1].argmin()]])


def _label(part: str, value: Any) -> str:
    """A value, after the name of its column below the tracked prefix if it has one.

    >>> _label("", (3, 4)), _label("wood", 2), _label("has_key", True)
    ('(3, 4)', 'wood: 2', 'has_key')
    """
    if not part:
        return str(value)[:200]
    return part if value is True else f"{part}: {value}"[:200]


def follows_action(episode: StoredEpisode, column: str) -> bool:
    """Whether a row of `column` says what its action led to, which the next frame shows."""
    is_before = any(find_column(role, [column]) for role in ("observations", "actions"))
    return read_recipe(episode.recipe).room_follows_action and not is_before


def entry_frame(episode: StoredEpisode, room: int) -> int | None:
    """The first frame that shows `room`, or None if the run does not know when it was entered."""
    return _entry_frame(EpisodeKey(episode), room)


@functools.lru_cache(maxsize=4096)  # a live run asks again after every commit
def _entry_frame(key: EpisodeKey, room: int) -> int | None:
    episode, summary = key.episode, key.episode.summary
    row = summary.room_steps[room] - summary.start_step
    with suppress(FormatError):
        if "imported_from" in episode.header.metadata or ROOM not in episode.types:
            return None
        is_in_row = episode.read(ROOM, row, row + 1).item() == room
        if not follows_action(episode, ROOM):
            return row if is_in_row else row + 1  # the last action led there
        if row > 0:
            return row + 1
        # The room of the reset and that after the first action both count from row 0.
        is_shared = list(summary.room_steps.values()).count(summary.start_step) > 1
        return int(is_in_row and is_shared)
    return None
