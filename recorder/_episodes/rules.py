"""Keep rules beside `Novelty`: the best, the first visits, the broken, and several at once."""

import heapq
import math
from collections.abc import Sequence
from typing import Any

from recorder._base.errors import InputError
from recorder._base.undo import on_failure
from recorder._episodes.block import whole_number
from recorder._episodes.novelty import is_square
from recorder._episodes.summary import EpisodeSummary, KeepRule

_NAMED_VALUES = 3


class Best:
    """Keeps an episode that is among the `count` best so far, so the true best are always kept.

    `by` is "score", "length" or the name of a stat. With `lowest`, less is better.
    A tie keeps the earlier episode, and NaN is never among the best.

    >>> keep = Best(2)
    >>> [score for score in (3, 1, 1, 2, 0, 5) if keep(EpisodeSummary(score=score))]
    [3, 1, 2, 5]
    """

    def __init__(self, count: int = 1, *, by: str = "score", lowest: bool = False) -> None:
        self._count = whole_number(count, "count")
        if self._count < 1:
            raise InputError(f"count is {count}, expected 1 or more.")
        if not isinstance(by, str):
            raise TypeError(f"by is {by!r}, expected 'score', 'length' or the name of a stat.")
        self.by = by
        self._sign = -1 if lowest else 1
        self._best: list[float] = []
        """A heap, with the worst of the best at its top."""

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        by, best = self.by, self._best
        value = getattr(summary, by) if by in ("score", "length") else summary.stats.get(by)
        if value is None or math.isnan(value):
            return False
        merit, is_full = self._sign * float(value), len(best) == self._count
        if is_full and merit <= best[0]:
            return False
        on_failure(self._take_back, merit, best[:1] if is_full else [])
        (heapq.heapreplace if is_full else heapq.heappush)(best, merit)
        word = "highest" if self._sign > 0 else "lowest"
        place = f"among the {self._count} {word}" if self._count > 1 else word
        return f"{by} {value:.6g}, {place} so far"

    def _take_back(self, merit: float, ousted: list[float]) -> None:
        """`merit` is an object of its own, so it is in the heap only if it was pushed."""
        others = [other for other in self._best if other is not merit]
        if len(others) < len(self._best):
            self._best = sorted(others + ousted)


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
        return f"first visit to {named}" + (f" and {more} more" if more > 0 else "")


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
        on_failure(setattr, self, "_seen", earlier)
        self._seen += 1
        if not is_square(earlier):
            return False
        numbers = {"score": summary.score, **summary.stats}
        broken = [
            f"{name} is {value}" for name, value in numbers.items() if not math.isfinite(value)
        ]
        return f"{', '.join(broken)}, non-finite episode {self._seen}"


def any_of(rules: Sequence[KeepRule]) -> KeepRule:
    """One rule that shows each episode to all of `rules`, and joins their reasons."""
    if len(rules) == 1:
        return rules[0]

    def keep(summary: EpisodeSummary) -> Any:
        answers = [answer for rule in rules if (answer := rule(summary))]
        return bool(answers) and ("; ".join(a for a in answers if isinstance(a, str)) or True)

    return keep
