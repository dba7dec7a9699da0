"""The episode ends of one block, as columns: thousands may come in one call."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import Array
from recorder._episodes.nesting import Flat


class Details(NamedTuple):
    """What is stored of an end only if its episode is kept."""

    final: Flat | None = None
    """The final observation."""
    info: Mapping[str, Any] | None = None
    reset: str | None = None
    """JSON that says how the episode began, beyond its seed."""


def _no_details(index: int) -> Details:
    return Details()


class Ends(NamedTuple):
    """Ends env by env, each env's in time order. A field that is None is unknown for all."""

    envs: Array
    """Counted within the block."""
    stops: Array | None = None
    """The row after each episode's last. None if all end with the block, no env twice."""
    terminated: Sequence[bool | None] | None = None
    truncated: Sequence[bool | None] | None = None
    seeds: Sequence[int | None] | None = None
    scores: Sequence[float | None] | None = None
    """These override the sum of the rewards."""
    last_rooms: Sequence[tuple[int, ...]] | None = None
    """Rooms that count from the last row, unless the `room` column has them earlier."""
    reset_rooms: Sequence[int | None] | None = None
    """The room in which each episode began."""
    details: Callable[[int], Details] = _no_details
    """Takes the index of an end. It is called only for the episodes that are kept."""


NO_ENDS = Ends(np.zeros(0, np.intp))
