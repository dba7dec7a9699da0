"""Thin the summaries of a file to a fair, weighted sample."""

from collections import Counter
from dataclasses import replace

import numpy as np

from recorder._base.arrays import Array
from recorder._data.names import ROOM
from recorder._storage.file_format import WEIGHT
from recorder._storage.header import Thinned
from recorder._storage.summaries.datasets import is_unknown
from recorder._storage.summaries.table import SummaryTable
from recorder._storage.summaries.visits import FirstVisits

_STRATA, _ROWS_OF_A_STRATUM = (16, 256), 4
"""The bounds on the strata of a sample, and the rows that it should have for each."""


def thinned(
    table: SummaryTable, before: Thinned, given_up: Array, weight: int, spared: int
) -> tuple[SummaryTable, Thinned]:
    """One file's table after a rewrite, and all that rewrites have then taken from it.

    Args:
        table: The summaries now.
        before: What earlier rewrites have taken.
        given_up: The numbers of the kept episodes that become dropped ones.
        weight: About so many dropped episodes are to share one summary.
        spared: So many summaries at the start stay as they are.
    """
    is_gone = np.isin(table.columns["number"], given_up)
    reason_bytes = table.columns["reason_bytes"]
    changed = {
        "number": np.where(is_gone, -1, table.columns["number"]),
        "reason_bytes": np.where(is_gone, 0, reason_bytes).astype(reason_bytes.dtype),
    }
    reasons = table.reasons[~is_gone.repeat(reason_bytes)]
    table = replace(table, columns=table.columns | changed, reasons=reasons)
    weights = _sampled_weights(table, weight, spared) if weight > 1 else table.weights
    stays = weights > 0
    rooms = Counter(dict(before.rooms))
    entered, counts = np.unique(table.entries[~stays[table.entry_rows], 0], return_counts=True)
    rooms.update(dict(zip(entered.tolist(), counts.tolist(), strict=True)))
    after = Thinned(
        given_up=before.given_up + int(is_gone.sum()),
        summaries=before.summaries + int((~stays).sum()),
        steps=before.steps + int(table.columns["length"][~stays].sum()),
        rooms=sorted(rooms.items()),
    )
    new_rows = stays.cumsum() - 1
    smaller = replace(
        table,
        columns={name: rows[stays] for name, rows in (table.columns | {WEIGHT: weights}).items()},
        entries=table.entries[stays[table.entry_rows]],
        stats={name: values[stays] for name, values in table.stats.items()},
        tracks={
            name: replace(each, rows=new_rows[each.rows]) for name, each in table.tracks.items()
        },
    )
    return smaller, after


def _sampled_weights(table: SummaryTable, weight: int, spared: int) -> Array:
    """Each row's weight in the sample, which is 0 for most.

    Neighbouring rows of one stratum form a group of about `weight` episodes. One of them is drawn
    by its weight, and takes that of all. So any weighted mean is unbiased, and the weights of each
    stratum add up as before.
    """
    weights, is_free = table.weights.copy(), np.ones(len(table), bool)
    is_free[:spared] = is_free[_landmarks(table)] = False
    random = np.random.default_rng([len(table), int(table.weights.sum())])
    free = np.flatnonzero(is_free)
    most = np.clip(weights[free].sum() // weight // _ROWS_OF_A_STRATUM, *_STRATA)
    strata = _strata(table, free, int(most))
    order = np.argsort(strata, kind="stable")
    for rows in np.split(free[order], np.flatnonzero(np.diff(strata[order])) + 1):
        if len(rows):
            stops = weights[rows].cumsum()
            starts = stops - weights[rows]
            edges = np.append(starts[np.diff(starts // weight, prepend=-1) != 0], stops[-1])
            drawn = stops.searchsorted(random.integers(edges[:-1], edges[1:]), "right")
            weights[rows] = 0
            weights[rows[drawn]] = np.diff(edges)
    return weights


def _strata(table: SummaryTable, rows: Array, most: int) -> Array:
    """A number for each row, which rows share if they agree in flags, levels and other such stats.

    The stats with the fewest values come first, and as many are taken as give `most` strata.
    """
    strata: Array = (table.columns["cut_short"][rows] == 1).astype(np.int64)
    step = len(rows) // 4096 + 1
    bits = [values.view(np.uint64) for values in table.stats.values()]  # a NaN equals itself here
    counts = [len(np.unique(each[rows[::step]])) for each in bits]
    for at in np.argsort(counts, kind="stable").tolist():
        if counts[at] <= most and (values := bits[at][rows]).size and np.ptp(values):
            kinds, codes = np.unique(values, return_inverse=True)
            kinds, finer = np.unique(strata * len(kinds) + codes, return_inverse=True)
            strata = finer if len(kinds) <= most else strata
    return strata


def _landmarks(table: SummaryTable) -> Array:
    """The rows that stay whatever is drawn: the kept, the firsts, the best and the last."""
    if not len(table):
        return table.kept
    rows = [table.kept, FirstVisits.of(table, ROOM).rows, *(t.rows for t in table.tracks.values())]
    scores, is_whole = table.columns["score"], table.columns["cut_short"] != 1
    singles = [np.where(is_whole & ~np.isnan(scores), scores, -np.inf).argmax(), len(table) - 1]
    for values in (scores, *table.stats.values()):
        singles += [(values > 0).argmax(), (~np.isfinite(values) & ~is_unknown(values)).argmax()]
    return np.concatenate([*rows, np.array(singles, np.int64)])
