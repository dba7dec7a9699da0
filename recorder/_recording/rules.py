"""The keep rules: the rare, the best, the first visits, the broken and a fair sample."""

import heapq
import math
import operator
from collections.abc import Hashable, Iterable
from fractions import Fraction

from recorder._base.errors import InputError, whole_number
from recorder._data.names import OUTCOME
from recorder._data.summary import NON_FINITE, EpisodeSummary, Reason, Vital, format_rooms

_NAMED_VALUES = 3
_DIGITS = 15
_MANY_SCORES = (
    "Most scores have a bucket to themselves. Widen the buckets, as in "
    "keep=Novelty(score_multiple=10), or keep the best with keep=Best(20)."
)
_MANY_ROOMS = (
    "Most episodes enter a set of rooms of their own. If those are cells of a grid, "
    "give the column another name and pass track=[that name], which keeps first visits."
)
_MANY_VALUES = (
    "Most episodes reach a value of a tracked column that none had before. Track coarser cells."
)


class Novelty:
    """Keeps the 1st, 2nd, 5th, 10th, 17th... episode of each score bucket and each set of rooms.

    Those are the episodes whose count of earlier ones is a perfect square, so n alike cost about
    sqrt(n). A bucket is the score cut toward zero to a multiple of `score_multiple`; None keeps
    nothing at all. With `score_digits`, a bucket is instead the score cut to so many significant
    digits, which suits any scale. Any episode that enters one of `always_rooms` is kept too.
    The partial score of an episode that a close has cut short counts only while none has ended.

    >>> keep = Novelty()
    >>> [n for n in range(1, 20) if keep(EpisodeSummary(score=0.0))]
    [1, 2, 5, 10, 17]
    >>> keep(EpisodeSummary(score=0.0, rooms=frozenset({1, 0})))
    'rooms {0, 1}, visit 1'
    >>> Novelty(score_digits=1)(EpisodeSummary(score=-371.5))
    'score bucket -300, visit 1; rooms {}, visit 1'
    """

    _has_ended = False

    def __init__(
        self,
        *,
        score_multiple: float | None = 1,
        always_rooms: Iterable[int] = (),
        score_digits: int | None = None,
    ) -> None:
        if score_multiple is not None and not 0 < score_multiple < math.inf:
            raise InputError(
                f"score_multiple is {score_multiple!r}, expected a positive number: "
                "the width of a score bucket."
            )
        if score_digits is not None:
            if not 1 <= whole_number(score_digits, "score_digits") <= _DIGITS:
                raise InputError(f"score_digits is {score_digits}, expected 1 to {_DIGITS}.")
            if score_multiple != 1:
                raise InputError("Novelty has score_multiple and score_digits: give only one.")
        self._width, self._digits = score_multiple, score_digits
        self._always = frozenset(map(operator.index, always_rooms))
        self._seen: dict[Hashable, int] = {}

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        if self._width is None:
            return False
        score, rooms, seen = summary.score, frozenset(summary.rooms), self._seen
        bucket = _leading(score, self._digits) if self._digits else _bucket(score, self._width)
        same_score, same_rooms = seen.get(bucket, 0), seen.get(rooms, 0)
        is_unfinished = summary.cut_short and _is_unfinished(summary)
        self._has_ended |= not is_unfinished
        counts = not (is_unfinished and self._has_ended)
        seen[bucket], seen[rooms] = same_score + counts, same_rooms + 1
        score_visit = counts and is_square(same_score) and same_score + 1
        rooms_visit = is_square(same_rooms) and same_rooms + 1
        always = self._always & rooms if self._always else None
        if not (score_visit or rooms_visit or always):
            return False
        reasons: list[tuple[str, str | None]] = []
        if score_visit:
            label = bucket if isinstance(bucket, str) else f"{bucket:.10g}"
            reasons.append((f"score bucket {label}, visit {score_visit}", _MANY_SCORES))
        if rooms_visit:
            reasons.append((f"rooms {format_rooms(rooms)}, visit {rooms_visit}", _MANY_ROOMS))
        if always:
            reasons.append((f"always kept: rooms {format_rooms(always)}", None))
        return Reason.of(reasons)


class Best:
    """Keeps an episode that is among the `count` best so far, so the true best are always kept.

    `by` is "score", "length" or the name of a stat. With `lowest`, less is better.
    A tie keeps the earlier episode, and NaN is never among the best. Episodes that were cut
    short are ranked apart, so that they never push out a whole one. One that a close has cut
    short must be ahead of a whole one of the best, and of the zero at which it began.

    >>> keep = Best(2)
    >>> [score for score in (3, 1, 1, 2, 0, 5) if keep(EpisodeSummary(score=score))]
    [3, 1, 2, 5]
    """

    def __init__(self, count: int = 1, *, by: str = "score", lowest: bool = False) -> None:
        self._count = _positive(count)
        if not isinstance(by, str):
            raise TypeError(f"by is {by!r}, expected 'score', 'length' or the name of a stat.")
        self.by = by
        self._sign = -1 if lowest else 1
        self._heaps: dict[bool, list[float]] = {False: [], True: []}
        """By `cut_short`, a heap with the worst of the best at its top."""

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        by, best = self.by, self._heaps[bool(summary.cut_short)]
        value = getattr(summary, by) if by in ("score", "length") else summary.stats.get(by)
        if value is None or math.isnan(value):
            return False
        merit, is_full = self._sign * float(value), len(best) == self._count
        if is_full and merit <= best[0]:
            return False
        if _is_unfinished(summary) and (whole := self._heaps[False]) and merit <= max(whole[0], 0):
            return False
        (heapq.heapreplace if is_full else heapq.heappush)(best, merit)
        word = "highest" if self._sign > 0 else "lowest"
        place = f"among the {self._count} {word}" if self._count > 1 else word
        among = " of those cut short" if summary.cut_short else ""
        return Vital(f"{by} {value:.6g}, {place} so far{among}")


class FirstVisit:
    """Keeps an episode that is the first of its rank to reach some value of a tracked column.

    >>> FirstVisit()(EpisodeSummary(firsts={"cell": {(3, 4): 1207}}))
    'first visit to cell (3, 4)'
    """

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Return why the episode is worth keeping, or False."""
        if not summary.firsts:
            return False
        places = [(path, value) for path, values in summary.firsts.items() for value in values]
        named = ", ".join(f"{path} {value!r:.40}" for path, value in places[:_NAMED_VALUES])
        more = len(places) - _NAMED_VALUES
        text = f"first visit to {named}" + (f" and {more} more" if more > 0 else "")
        return Vital.of([(text, _MANY_VALUES)])


class FirstOutcome:
    """Keeps the first episode in which each outcome is above zero, such as the first success.

    >>> keep = FirstOutcome()
    >>> [keep(EpisodeSummary(stats={"final.won": won})) for won in (0, 1, 1)]
    [False, 'first with final.won', False]
    """

    def __init__(self) -> None:
        self._seen: set[tuple[str, bool | None]] = set()
        """The names, each with `cut_short`: such an episode does not stand in for a whole one."""

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        if not summary.stats or _is_unfinished(summary):
            return False
        names = (n for n, value in summary.stats.items() if value > 0 and n.startswith(OUTCOME))
        if not (new := {(name, summary.cut_short) for name in names} - self._seen):
            return False
        self._seen |= new
        return Vital(f"first with {', '.join(sorted(name for name, _ in new)):.200}")


class NonFinite:
    """Keeps the 1st, 2nd, 5th, 10th... episode whose score or any stat is NaN or infinite.

    >>> NonFinite()(EpisodeSummary(stats={"value": float("nan")}))
    'value is nan, non-finite episode 1'
    """

    def __init__(self) -> None:
        self._seen = 0

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        if math.isfinite(summary.score) and all(map(math.isfinite, summary.stats.values())):
            return False
        earlier = self._seen
        self._seen += 1
        if not is_square(earlier):
            return False
        numbers = {"score": summary.score, **summary.stats}
        broken = [
            f"{name} is {value}" for name, value in numbers.items() if not math.isfinite(value)
        ]
        return Vital(f"{', '.join(broken)}, {NON_FINITE} {self._seen}")


class Every:
    """Keeps each `count`-th episode, whatever happened in it, which gives a fair sample.

    >>> keep = Every(3)
    >>> [n for n in range(1, 10) if keep(EpisodeSummary())]
    [3, 6, 9]
    """

    def __init__(self, count: int) -> None:
        self._count, self._seen = _positive(count), 0

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        self._seen += 1
        return self._seen % self._count == 0 and f"one in every {self._count}"


OUR_RULES = (Novelty, Best, FirstVisit, FirstOutcome, NonFinite, Every)


def _is_unfinished(summary: EpisodeSummary) -> bool:
    return bool(summary.cut_short) and summary.truncated is False


def _positive(count: int) -> int:
    if whole_number(count, "count") < 1:
        raise InputError(f"count is {count}, expected 1 or more.")
    return int(count)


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


def _leading(score: float, digits: int) -> float | str:
    """The score cut toward zero to so many significant digits, as it would be written."""
    if not math.isfinite(score):
        return str(score)
    mantissa, exponent = f"{score + 0.0:+.{_DIGITS - 1}e}".split("e")
    return float(f"{mantissa[: 2 + digits]}e{exponent}")
