"""Which frame of an episode shows the moment at which a column first had a value."""

import functools
from contextlib import suppress

from recorder._base.errors import FormatError
from recorder._envs.recipe import read_recipe
from recorder._episodes.names import ROOM, find_column
from recorder._storage.stored_episode import StoredEpisode
from recorder._viewer.stills import EpisodeKey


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
