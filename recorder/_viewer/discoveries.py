"""First visits, and the frames that show them."""

from contextlib import suppress
from typing import Any

import numpy as np

from recorder._base.errors import FormatError
from recorder._envs.recipe import read_recipe
from recorder._episodes.names import ROOM
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode

MAX_LISTED = 500


def first_entries(run: RunIndex) -> list[dict[str, Any]]:
    """The first entry into each room, in order."""
    return [_discovery(run, room) for room in list(run.table.discoveries)[:MAX_LISTED]]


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
        "value": str(room),
        "step": first.room_steps[room],
        "rank": first.rank,
        "dropped": first.id is None,
        "id": shown.id,
        "frame": entry_frame(run, run.episode(shown.id), room) if shown.id else None,
    }


def room_entries(run: RunIndex, episode: StoredEpisode) -> list[tuple[str, int | None]]:
    """The first rooms that an episode entered, in order, each with its first frame."""
    steps = episode.summary.room_steps
    rooms = sorted(steps, key=steps.__getitem__)[:MAX_LISTED]
    return [(str(room), entry_frame(run, episode, room)) for room in rooms]


def entry_frame(run: RunIndex, episode: StoredEpisode, room: int) -> int | None:
    """The first frame that shows `room`, or None if the run does not know when it was entered."""
    summary = episode.summary
    row = summary.room_steps[room] - summary.start_step
    with suppress(FormatError):
        if "imported_from" in run.metadata or ROOM not in episode.types:
            return None
        is_in_row = episode.read(ROOM, row, row + 1).item() == room
        if not read_recipe(episode.recipe).room_follows_action:
            return row if is_in_row else row + 1  # the last action led there
        # A wrapper's row has the room after its action. The room of the reset shares row 0.
        shares_row = list(summary.room_steps.values()).count(summary.start_step) > 1
        return row + 1 if row or (is_in_row and shares_row) else 0
    return None
