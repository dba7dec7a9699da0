"""What a caller says about the end of an episode, and what we say about the whole of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

UNFINISHED = "unfinished"
"""The `reason` of a running episode that `keep_unfinished` stored."""


@dataclass(frozen=True, kw_only=True, slots=True)
class EpisodeEnd:
    """One episode boundary, with whatever the caller knows about the episode that it ends."""

    env: int
    """Counted from the call's `first_env`."""
    stop: int | None = None
    """Exclusive row of the block: 0 is just before it, None is with its last row."""
    terminated: bool | None = None
    truncated: bool | None = None
    final_observation: Any = None
    """The observation that the last action led to."""
    score: float | None = None
    """Overrides the sum of the `rewards` column."""
    rooms: Iterable[int] = ()
    """Joins the values of the `room` column. A room named only here counts from the last row."""
    seed: int | None = None
    info: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class EpisodeSummary:
    """The facts about one finished episode, kept or not. None means unknown."""

    id: str | None = None
    """`"rank:number"` once kept; None for a dropped episode, and while the keep rule judges."""
    rank: int = 0
    env: int = 0
    length: int = 0
    score: float = 0.0
    rooms: frozenset[int] = frozenset()
    start_step: int = 0
    """Rows that this env had recorded before the episode."""
    end_time: float = 0.0
    """Unix time of the call that ended the episode."""
    terminated: bool | None = None
    truncated: bool | None = None
    seed: int | None = None
    reason: str | None = None
    """The text that the keep rule returned."""
    room_steps: Mapping[int, int] = field(default_factory=dict, compare=False, repr=False)
    """For each room, the step of the env at which the episode first stood in it."""


KeepRule = Callable[[EpisodeSummary], bool | str | None]
