"""The default keep rule: an episode is worth keeping while its score or its rooms are rare."""

import math
import operator
from collections import Counter
from collections.abc import Hashable, Iterable

from recorder._base.errors import InputError
from recorder._base.undo import on_failure
from recorder._episodes.summary import EpisodeSummary


class Novelty:
    """Keeps the 1st, 2nd, 5th, 10th, 17th... episode of each score bucket and each set of rooms.

    Those are the episodes whose count of earlier ones is a perfect square, so n alike cost about
    sqrt(n). A bucket is the score cut toward zero to a multiple of `score_multiple`; None keeps
    nothing at all. Any episode that enters one of `always_rooms` is kept too.

    >>> keep = Novelty()
    >>> [n for n in range(1, 20) if keep(EpisodeSummary(score=0.0))]
    [1, 2, 5, 10, 17]
    >>> keep(EpisodeSummary(score=0.0, rooms=frozenset({1, 0})))
    'rooms {0, 1}, visit 1'
    """

    def __init__(
        self, *, score_multiple: float | None = 1, always_rooms: Iterable[int] = ()
    ) -> None:
        if score_multiple is not None and not 0 < score_multiple < math.inf:
            raise InputError(
                f"score_multiple is {score_multiple!r}, expected a positive number: "
                "the width of a score bucket."
            )
        self._width = score_multiple
        self._always = frozenset(map(operator.index, always_rooms))
        self._seen: Counter[Hashable] = Counter()

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        if self._width is None:
            return False
        widths = summary.score / self._width
        # NaN equals nothing, so the three non-finite buckets go by their names.
        bucket = math.trunc(widths) * self._width if math.isfinite(widths) else str(widths)
        reasons = []
        if visit := self._rare_visit(bucket):
            label = bucket if isinstance(bucket, str) else f"{bucket:.10g}"
            reasons.append(f"score bucket {label}, visit {visit}")
        if visit := self._rare_visit(frozenset(summary.rooms)):
            reasons.append(f"rooms {format_rooms(summary.rooms)}, visit {visit}")
        if always := self._always.intersection(summary.rooms):
            reasons.append(f"always kept: rooms {format_rooms(always)}")
        return "; ".join(reasons) or False

    def _rare_visit(self, key: Hashable) -> int:
        """Count one visit; return its number if the earlier ones make a square, else 0."""
        earlier = self._seen[key]
        on_failure(self._seen.__setitem__, key, earlier)
        self._seen[key] = earlier + 1
        return earlier + 1 if math.isqrt(earlier) ** 2 == earlier else 0


def format_rooms(rooms: Iterable[int]) -> str:
    """Rooms as a sorted set, such as `{0, 1}`."""
    return "{" + ", ".join(map(str, sorted(rooms))) + "}"
