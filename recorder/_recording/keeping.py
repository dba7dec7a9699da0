"""Put a recorder's keep rule together, and notice when it has stopped filtering."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from recorder._base.errors import InputError
from recorder._data.packing import Judged
from recorder._data.summary import KeepRule
from recorder._recording.rules import Best, FirstVisit, NonFinite, Novelty

logger = logging.getLogger("recorder")

WINDOW = 400
_CAUSES = {
    "score bucket ": "Most scores have a bucket to themselves. Widen the buckets, as in "
    "keep=Novelty(score_multiple=10), or keep the best with keep=Best(20).",
    "rooms {": "Most episodes enter a set of rooms of their own. If those are cells of a grid, "
    "give the column another name and pass track=[that name], which keeps first visits.",
    "first visit to ": "Most episodes reach a value of a tracked column that none had before. "
    "Track coarser cells.",
}
"""By the words with which a reason begins."""


def rules_for(keep: Any, stats: Collection[str], track: Collection[str]) -> list[KeepRule]:
    """The rules that the arguments of a recorder ask for."""
    if keep is None:
        default: list[KeepRule] = [Novelty()]
        return default + [FirstVisit()] * bool(track) + [NonFinite()] * bool(stats)
    rules = list(keep) if isinstance(keep, list | tuple) else [keep]
    for rule in rules:
        if isinstance(rule, type) or not callable(rule):
            raise TypeError(f"keep has {rule!r}, expected a function or an instance: Novelty().")
        if isinstance(rule, Best) and rule.by not in ("score", "length", *stats):
            raise InputError(
                f"keep has Best(by={rule.by!r}), expected 'score', 'length' or a stat: "
                f"pass stats={{{rule.by!r}: (column, 'sum')}}, for example."
            )
        if isinstance(rule, FirstVisit) and not track:
            raise InputError("keep has FirstVisit(), but no column is tracked: pass track=[name].")
    return rules


class FilterWatch:
    """Warns once if our own rules keep more than half of `WINDOW` episodes in a row."""

    def __init__(self) -> None:
        self._seen = self._kept = 0
        self._causes = Counter[str]()
        self._has_warned = False

    def count(self, judged: Sequence[Judged]) -> None:
        """Count the episodes of one call."""
        if self._has_warned:
            return
        self._seen += len(judged)
        for reason in [summary.reason for summary, _ in judged if summary.reason]:
            parts = reason.split("; ")
            causes = [cause for cause in _CAUSES if any(part.startswith(cause) for part in parts)]
            self._causes.update(causes)
            self._kept += bool(causes)
        if self._seen < WINDOW:
            return
        if 2 * self._kept > self._seen:
            self._has_warned = True
            logger.warning(
                "The keep rule has stopped filtering: it kept %d of the last %d episodes. %s",
                self._kept,
                self._seen,
                _CAUSES[self._causes.most_common(1)[0][0]],
            )
        self._seen = self._kept = 0
        self._causes.clear()
