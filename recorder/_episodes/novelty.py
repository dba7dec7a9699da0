"""The default keep rule: an episode is worth keeping while its score or its rooms are rare."""

import math
import operator
from collections.abc import Hashable, Iterable
from fractions import Fraction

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
        self._seen: dict[Hashable, int] = {}

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        if self._width is None:
            return False
        bucket, rooms = _bucket(summary.score, self._width), frozenset(summary.rooms)
        seen = self._seen
        same_score, same_rooms = seen.get(bucket, 0), seen.get(rooms, 0)
        on_failure(seen.update, ((bucket, same_score), (rooms, same_rooms)))
        seen[bucket], seen[rooms] = same_score + 1, same_rooms + 1
        score_visit = is_square(same_score) and same_score + 1
        rooms_visit = is_square(same_rooms) and same_rooms + 1
        always = self._always & rooms if self._always else None
        if not (score_visit or rooms_visit or always):
            return False
        reasons = []
        if score_visit:
            label = bucket if isinstance(bucket, str) else f"{bucket:.10g}"
            reasons.append(f"score bucket {label}, visit {score_visit}")
        if rooms_visit:
            reasons.append(f"rooms {format_rooms(rooms)}, visit {rooms_visit}")
        if always:
            reasons.append(f"always kept: rooms {format_rooms(always)}")
        return "; ".join(reasons)


def is_square(count: int) -> bool:
    """Whether `count` is 0, 1, 4, 9..."""
    root = math.isqrt(count)
    return root * root == count


def _bucket(score: float, width: float) -> float | str:
    """The score cut toward zero to a multiple of `width`.

    NaN equals nothing, so the three non-finite buckets go by their names.
    """
    widths = score / width
    if not math.isfinite(widths):
        return str(widths)
    whole = math.trunc(widths)
    if abs(widths - whole) > 0.999:  # 0.3 / 0.1 is 2.999..., so divide the numbers as written
        whole = int(Fraction(str(score)) / Fraction(str(width)))
    return whole * width


def format_rooms(rooms: Iterable[int]) -> str:
    """Rooms as a sorted set, such as `{0, 1}`."""
    return "{" + ", ".join(map(str, sorted(rooms))) + "}"
