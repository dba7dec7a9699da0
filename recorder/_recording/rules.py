"""The keep rules: the rare, the best, the first visits, the broken and a fair sample."""

import heapq
import math
import operator
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, TypeGuard

import numpy as np

from recorder._base.errors import InputError, whole_number
from recorder._data.names import ANY, BROKEN, OUTCOME, ROOM
from recorder._data.summary import (
    FIRST,
    NON_FINITE,
    EpisodeSummary,
    Reason,
    Vital,
    format_rooms,
    job_step_at,
)
from recorder._recording.counting import Rule, Squares, as_json
from recorder._storage.summaries.datasets import is_unknown

_NAMED_VALUES = 3
_DIGITS = 15
_GOLDEN_RATIO, _ROOT_OF_TWO = (math.sqrt(5) - 1) / 2, math.sqrt(2)
"""The multiples of these spread evenly between whole numbers, however many are taken."""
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


class Novelty(Rule):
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
    'score bucket -300, visit 1; episode 1'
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
        self._visits = Squares()
        self.name = f"Novelty({score_multiple}, {score_digits}, {sorted(self._always)})"

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        if self._width is None:
            return False
        score, rooms, visits = summary.score, frozenset(summary.rooms), self._visits
        bucket = _leading(score, self._digits) if self._digits else _bucket(score, self._width)
        is_unfinished = summary.cut_short and _is_unfinished(summary)
        self._has_ended |= not is_unfinished
        score_visit = 0 if is_unfinished and self._has_ended else visits.visit(bucket)
        rooms_visit = visits.visit(rooms)
        always = self._always & rooms if self._always else None
        if not (score_visit or rooms_visit or always):
            return False
        texts, advice, news = [], [], list[Any]()
        if score_visit:
            label = bucket if isinstance(bucket, str) else f"{bucket:.10g}"
            texts, advice, news = (
                [f"score bucket {label}, visit {score_visit}"],
                [_MANY_SCORES],
                [bucket],
            )
        if rooms_visit:
            texts.append(
                f"rooms {format_rooms(rooms)}, visit {rooms_visit}"
                if rooms
                else f"episode {rooms_visit}"
            )
            advice, news = [*advice, _MANY_ROOMS], [*news, as_json(rooms)]
        if always:
            texts.append(f"always kept: rooms {format_rooms(always)}")
        return Reason("; ".join(texts), advice, news)

    def tally(self) -> Any:
        return self._has_ended, self._visits.tally()

    def add_tally(self, tally: Any, *, is_own: bool) -> None:
        self._has_ended |= tally[0]
        self._visits.add_tally(tally[1], is_own=is_own)

    def hear(self, news: Any) -> None:
        self._visits.hear(news)

    def scale(self, factor: float) -> None:
        self._visits.scale(factor)


class Best(Rule):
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
        self.count = _positive(count)
        if not isinstance(by, str):
            raise TypeError(f"by is {by!r}, expected 'score', 'length' or the name of a stat.")
        self.by = by
        self.sign = -1 if lowest else 1
        self.name = f"Best({self.count}, {by!r}, {self.sign})"
        self._heaps: list[list[tuple[float, float]]] = [[], []]
        """By `cut_short`, the merit and the end time of the run's best, with the worst on top."""
        self._own: list[list[tuple[float, float]]] = [[], []]
        """The same for those of its own file."""

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        by, is_cut = self.by, bool(summary.cut_short)
        value = getattr(summary, by) if by in ("score", "length") else summary.stats.get(by)
        if value is None or math.isnan(value):
            return False
        merit, best, whole = self.sign * float(value), self._heaps[is_cut], self._heaps[False]
        if len(best) == self.count and merit <= best[0][0]:
            return False
        if _is_unfinished(summary) and whole and merit <= max(whole[0][0], 0):
            return False
        for heaps in (self._heaps, self._own):
            self._add(heaps[is_cut], (merit, summary.end_time))
        word = "highest" if self.sign > 0 else "lowest"
        place = f"among the {self.count} {word}" if self.count > 1 else word
        among = " of those cut short" if is_cut else ""
        return Vital(
            f"{by} {value:.6g}, {place} so far{among}", (), [(is_cut, merit, summary.end_time)]
        )

    def tally(self) -> Any:
        return [list(heap) for heap in self._own]

    def add_tally(self, tally: Any, *, is_own: bool) -> None:
        for heaps in (self._heaps, self._own)[: 1 + is_own]:
            for heap, entries in zip(heaps, tally, strict=True):
                for merit, time in entries:
                    self._add(heap, (merit, time))

    def hear(self, news: Any) -> None:
        is_cut, merit, time = news
        if (merit, time) not in self._heaps[is_cut]:  # a file that was read may have had it
            self._add(self._heaps[is_cut], (merit, time))

    def _add(self, heap: list[tuple[float, float]], entry: tuple[float, float]) -> None:
        (heapq.heappush if len(heap) < self.count else heapq.heappushpop)(heap, entry)


class FirstVisit(Rule):
    """Keeps an episode that is the first to reach some value of a tracked column.

    >>> FirstVisit()(EpisodeSummary(firsts={"cell": {(3, 4): 1207}}))
    'first visit to cell (3, 4)'
    """

    name = "FirstVisit()"

    def __init__(self) -> None:
        self._steps: dict[tuple[str, Any], int] = {}
        """By column and value, the job's step of the earliest visit that it has heard of."""

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Return why the episode is worth keeping, or False."""
        if not summary.firsts:
            return False
        visits = [
            (path, value, step)
            for path, values in summary.firsts.items()
            for value, at in values.items()
            if (step := job_step_at(summary, at)) < self._steps.get((path, value), math.inf)
        ]
        named = ", ".join(f"{path} {value!r:.40}" for path, value, _ in visits[:_NAMED_VALUES])
        more = len(visits) - _NAMED_VALUES
        text = f"first visit to {named}" + (f" and {more} more" if more > 0 else "")
        return bool(visits) and Vital(text, [_MANY_VALUES], visits)

    def hear(self, news: Any) -> None:
        path, value, step = news
        key = path, tuple(value) if isinstance(value, list) else value
        self._steps[key] = min(self._steps.get(key, step), step)


class FirstInRoom(Rule):
    """Keeps the episode that entered a room first, also if others that entered it ended sooner.

    >>> keep = FirstInRoom()
    >>> [keep(EpisodeSummary(room_steps={3: step})) for step in (900, 950, 5)]
    ['first visit to room 3', False, 'first visit to room 3']
    """

    name = "FirstInRoom()"

    def __init__(self) -> None:
        self._steps: dict[int, int] = {}

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        if not summary.room_steps:
            return False
        entries = ((room, job_step_at(summary, at)) for room, at in summary.room_steps.items())
        firsts = {room: step for room, step in entries if step < self._steps.get(room, math.inf)}
        self._steps |= firsts
        text = f"first visit to {ROOM} {', '.join(map(str, sorted(firsts))):.100}"
        return bool(firsts) and Vital(text, (), list(firsts.items()))

    def tally(self) -> Any:
        return list(self._steps.items())

    def add_tally(self, tally: Any, *, is_own: bool) -> None:
        for entry in tally:
            self.hear(entry)

    def hear(self, news: Any) -> None:
        room, step = news
        self._steps[room] = min(self._steps.get(room, step), step)


class FirstOutcome(Rule):
    """Keeps the first episode in which each outcome is above zero, such as the first success.

    >>> keep = FirstOutcome()
    >>> [keep(EpisodeSummary(stats={"final.won": won})) for won in (0, 1, 1)]
    [False, 'first with final.won', False]
    """

    name = "FirstOutcome()"

    def __init__(self) -> None:
        self._seen: set[tuple[str, bool]] = set()
        """The names, each with `cut_short`: such an episode does not stand in for a whole one."""

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        if not summary.stats:
            return False
        kinds, is_cut = ANY if _is_unfinished(summary) else (OUTCOME, ANY), bool(summary.cut_short)
        names = (n for n, value in summary.stats.items() if value > 0 and n.startswith(kinds))
        if not (new := sorted({(name, is_cut) for name in names} - self._seen)):
            return False
        self._seen.update(new)
        return Vital(f"{FIRST} {', '.join(name for name, _ in new):.200}", (), new)

    def tally(self) -> Any:
        return sorted(self._seen)

    def add_tally(self, tally: Any, *, is_own: bool) -> None:
        for entry in tally:
            self.hear(entry)

    def hear(self, news: Any) -> None:
        self._seen.add(tuple(news))


class NonFinite(Rule):
    """Keeps the 1st, 2nd, 5th, 10th... episode that is broken by a NaN or an infinity.

    That may be in its score, a stat or an action. In an observation, only a NaN counts.

    >>> NonFinite()(EpisodeSummary(stats={"value": float("nan")}))
    'value is nan, non-finite episode 1'
    """

    name = "NonFinite()"

    def __init__(self) -> None:
        self._visits = Squares()

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        if math.isfinite(summary.score) and all(map(math.isfinite, summary.stats.values())):
            return False
        numbers = {"score": summary.score, **summary.stats}
        broken = {n: x for n, x in numbers.items() if not (math.isfinite(x) or _is_unknown(x))}
        if not broken:
            return False
        # Each kind counts apart, or an env that always has one would hide the first of another.
        kind = ",".join(sorted({name if name.startswith(BROKEN) else "" for name in broken}))
        if not (visit := self._visits.visit(kind)):
            return False
        texts = (
            f"{name.removeprefix(BROKEN)} {'have' if name.startswith(BROKEN) else 'is'} {value}"
            for name, value in broken.items()
        )
        return Vital(f"{', '.join(texts)}, {NON_FINITE} {visit}", (), [kind])

    def tally(self) -> Any:
        return self._visits.tally()

    def add_tally(self, tally: Any, *, is_own: bool) -> None:
        self._visits.add_tally(tally, is_own=is_own)

    def hear(self, news: Any) -> None:
        self._visits.hear(news)

    def scale(self, factor: float) -> None:
        self._visits.scale(factor)


class Every(Rule):
    """Keeps each `count`-th episode of each env, whatever happened in it: a fair sample.

    The envs take turns, since each begins its count at another place.

    >>> keep = Every(3)
    >>> [n for n in range(1, 10) if keep(EpisodeSummary())]
    [3, 6, 9]
    """

    def __init__(self, count: int) -> None:
        self._count, self._seen = _positive(count), Counter[int]()
        self.name = f"Every({self._count})"

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        self._seen[summary.env] += 1
        lead = int((summary.env * _GOLDEN_RATIO + summary.rank * _ROOT_OF_TWO) % 1 * self._count)
        return (self._seen[summary.env] + lead) % self._count == 0 and f"one in every {self._count}"

    def tally(self) -> Any:
        return list(self._seen.items())

    def add_tally(self, tally: Any, *, is_own: bool) -> None:
        self._seen.update(dict(tally) if is_own else {})


def is_ours(rule: object) -> TypeGuard[Rule]:
    """Whether a keep rule is one of ours. A user's subclass may count in a way of its own."""
    return type(rule) in (Novelty, Best, FirstVisit, FirstInRoom, FirstOutcome, NonFinite, Every)


def _is_unknown(score: float) -> bool:
    """Whether this is the NaN of an episode that had no rewards."""
    return bool(is_unknown(np.array(score, float)))


def _is_unfinished(summary: EpisodeSummary) -> bool:
    return bool(summary.cut_short) and summary.truncated is False


def _positive(count: int) -> int:
    if whole_number(count, "count") < 1:
        raise InputError(f"count is {count}, expected 1 or more.")
    return int(count)


def _bucket(score: float, width: float) -> float | str:
    """The score cut toward zero to a multiple of `width`.

    NaN equals nothing, so the three non-finite buckets go by their names.
    """
    widths = score / width
    if not math.isfinite(widths):
        return "unknown" if _is_unknown(score) else str(widths)
    whole = math.trunc(widths)
    if abs(widths - whole) > 0.999:  # 0.3 / 0.1 is 2.999..., so divide the numbers as written
        whole = int(Fraction(str(score)) / Fraction(str(width)))
    return float(whole * width)


def _leading(score: float, digits: int) -> float | str:
    """The score cut toward zero to so many significant digits, as it would be written."""
    if not math.isfinite(score):
        return "unknown" if _is_unknown(score) else str(score)
    mantissa, exponent = f"{score + 0.0:+.{_DIGITS - 1}e}".split("e")
    return float(f"{mantissa[: 2 + digits]}e{exponent}")
