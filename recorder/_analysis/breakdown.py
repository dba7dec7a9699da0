"""Where does it fail? The episodes of a run, split by one stat."""

from typing import NamedTuple

import numpy as np

from recorder._analysis.scores import (
    Scores,
    check_stat,
    outcomes_of,
    quantile,
    scores_of,
    weights_of,
)
from recorder._base.arrays import Array
from recorder._data.names import IS
from recorder._storage.run_index import RunIndex

UNKNOWN = "(none)"
_MOST_VALUES, _MOST_WHOLE_VALUES = 16, 64


class Part(NamedTuple):
    """The whole episodes that have one value of a stat, or a range of them."""

    label: str
    episodes: int
    summaries: int
    """How many summaries stand for them. They are fewer once the run has only a sample."""
    score: float | None
    """Their mean score; None if none has one."""
    late_score: float | None
    """The same for those that ended in the run's last tenth."""
    outcomes: dict[str, float | None]
    """The mean of each outcome."""
    example: str | None
    """The id of the latest one that is kept."""


def breakdown(run: RunIndex, stat: str) -> list[Part]:
    """A part for each value of a stat, or for each quarter if it has many.

    The name of a text, such as `final.cause`, stands for all its flags, such as `final.cause=fell`.
    """
    table, scores = run.table, scores_of(run)
    texts = [name for name in table.stats if name.startswith(stat + IS)]
    parts = {name.removeprefix(stat + IS): table.stats[name] == 1 for name in sorted(texts)}
    if stat in table.stats or not texts:
        check_stat(stat, [run])
        parts |= _by_value(scores_of(run, stat))
    parts[UNKNOWN] = ~np.any([np.zeros(len(table), bool), *parts.values()], axis=0)
    outcomes = {
        name: scores_of(run, name) for name in outcomes_of(run) if name not in (stat, *texts)
    }
    weights, late = weights_of(run) * table.whole, scores.in_last_tenth()
    return [
        Part(
            label,
            int(weights[inside].sum()),
            int(np.count_nonzero(weights[inside])),
            _mean(scores, inside[scores.rows]),
            _mean(scores, inside[scores.rows] & late),
            {name: _mean(each, inside[each.rows]) for name, each in outcomes.items()},
            _latest_kept(run, inside & table.whole),
        )
        for label, inside in parts.items()
        if weights[inside].any()
    ]


def _by_value(scores: Scores) -> dict[str, Array]:
    """By label, which rows of the table are in each part."""
    values = np.full(len(scores.run.table), np.nan)
    values[scores.rows] = scores.values
    is_nan = np.zeros(len(values), bool)
    is_nan[scores.rows] = np.isnan(scores.values)
    distinct = np.unique(values[~np.isnan(values)])
    is_whole = bool((distinct == distinct.round()).all())
    if len(distinct) <= (_MOST_WHOLE_VALUES if is_whole else _MOST_VALUES):
        parts = {_text(value, distinct): values == value for value in distinct.tolist()}
    else:
        known = ~np.isnan(scores.values)
        numbers = scores.values[known], scores.weights[known]
        edges = [quantile(*numbers, share)[0] for share in (0.25, 0.5, 0.75)]
        quarters = np.where(np.isnan(values), -1, np.searchsorted(edges, values))
        insides = [inside for at in range(4) if (inside := quarters == at).any()]
        bounds = np.array([(values[inside].min(), values[inside].max()) for inside in insides])
        labels = [" to ".join(dict.fromkeys(_text(x, bounds) for x in pair)) for pair in bounds]
        parts = dict(zip(labels, insides, strict=True))
    return parts | {"NaN": is_nan}


def _text(value: float, among: Array) -> str:
    """A number in the few digits that tell it from the others."""
    distinct = np.unique(among).tolist()
    if value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    digits = next(n for n in range(4, 18) if len({f"{x:.{n}g}" for x in distinct}) == len(distinct))
    return f"{value:.{digits}g}"


def _mean(scores: Scores, chosen: Array) -> float | None:
    return scores.mean(chosen) if scores.weights[chosen].any() else None


def _latest_kept(run: RunIndex, inside: Array) -> str | None:
    rows = run.table.kept[inside[run.table.kept]]
    return run.table.summary(rows[run.table.job_steps[rows].argmax()]).id if len(rows) else None
