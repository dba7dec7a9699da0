"""How our keep rules count over several launches and processes."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, cast

from recorder._data.summary import EpisodeSummary

_LUCK = 4
"""How many times its share of a key's kept visits a process may get by chance."""


class Rule:
    """One of our rules. It can store what it has counted, and hear of other processes' episodes."""

    name: str
    """Its class and its arguments. Rules of one name share their counts."""

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        """Count the episode; return why it is worth keeping, or False."""
        raise NotImplementedError

    def tally(self) -> Any:
        """What it has counted of its own file's episodes, as JSON values."""

    def add_tally(self, tally: Any, *, is_own: bool) -> None:
        """Count the earlier episodes of its own file, or of another."""

    def hear(self, news: Any) -> None:
        """Take in an item of the `news` of another process's reason."""

    def scale(self, factor: float) -> None:
        """The run now has `factor` episodes for each that this rule sees."""


@dataclass(slots=True)
class _Count:
    """The visits to one key."""

    before: int = 0
    """Those of all files before this process began."""
    own_before: int = 0
    own: int = 0
    kept: int = 0
    """By all, at any time."""
    own_kept: int = 0
    heard: int = 0
    """Kept by other processes since this one began."""

    def visit(self, factor: float) -> int:
        """As in `Squares`, if the run has `factor` episodes for each of this process."""
        factor = min(factor, 1 + _LUCK * self.heard / (self.own_kept or 1))
        earlier = self.before + self.own * factor
        self.own += 1
        if earlier < self.kept**2:
            return 0
        self.kept += 1
        self.own_kept += 1
        return int(earlier) + 1

    def add_earlier(self, visits: int, *, is_own: bool) -> None:
        """Count visits from before this process began."""
        self.before += visits
        self.own_before += visits * is_own
        self.kept = max(self.kept, math.isqrt(self.own + self.before - 1) + 1)

    def hear(self) -> None:
        """Another process has kept a visit."""
        self.kept += 1
        self.heard += 1


class Squares:
    """Counts the visits to each key, and wants those whose count of earlier ones is a square.

    Of other processes it hears only the kept visits. It takes their visits to be like its own,
    unless they keep far too few for that.
    """

    def __init__(self) -> None:
        self._factor = 1.0
        self._counts = defaultdict[Hashable, _Count](_Count)

    def visit(self, key: Hashable) -> int:
        """Count a visit. If it is to be kept, return its number from 1 on, and else 0."""
        return self._counts[key].visit(self._factor)

    def tally(self) -> list[tuple[Any, int]]:
        """Each key as JSON, with the visits of this file."""
        own = ((key, count.own + count.own_before) for key, count in self._counts.items())
        return [(as_json(key), visits) for key, visits in own if visits]

    def add_tally(self, tally: list[tuple[Any, int]], *, is_own: bool) -> None:
        """Count visits from before the start, as if one process had judged them all."""
        for key, visits in tally:
            self._counts[_as_key(key)].add_earlier(visits, is_own=is_own)

    def hear(self, key: Any) -> None:
        """Another process has kept a visit."""
        self._counts[_as_key(key)].hear()

    def scale(self, factor: float) -> None:
        """As in `Rule`."""
        self._factor = factor


def as_json(key: Hashable) -> Any:
    """A score bucket or a set of rooms as a JSON value."""
    return sorted(key) if isinstance(key, frozenset) else key


def _as_key(value: Any) -> Hashable:
    return frozenset(value) if isinstance(value, list) else cast(Hashable, value)
