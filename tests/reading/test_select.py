import pickle

import numpy as np
import pytest

from recorder import Recorder, open_run
from support import add_episode

SCORES = {0: [5, -1, 2, np.nan], 1: [9, 2, -1, 7]}  # the negative ones are dropped


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    options = {"keep": lambda s: not s.score < 0, "stats": {"peak": ("x", "max")}}
    for rank, scores in SCORES.items():
        with Recorder(folder, 1, rank=rank, **options) as recorder:
            for at, score in enumerate(scores):
                x = [10 * rank + at] * (at + 1)
                add_episode(recorder, {"x": x}, score=score, rooms=[at % 2])
    return open_run(folder)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "0:0 0:1 0:2 1:0 1:1 1:2"),
        ({"rank": 1, "room": 1}, "1:1 1:2"),
        ({"min_score": 2, "max_score": 5}, "0:0 0:1 1:1"),
        ({"sort": "score", "reverse": True}, "1:0 1:2 0:0 0:1 1:1 0:2"),
        ({"sort": "peak", "reverse": True, "limit": 2}, "1:2 1:1"),
        ({"where": lambda s: s.length > 1, "limit": 3}, "0:1 0:2 1:1"),
        ({"ids": ["1:1", "0:0", "1:1"]}, "1:1 0:0"),
        ({"ids": ["1:1", "0:0"], "sort": "id"}, "0:0 1:1"),
        ({"ids": "0:1"}, "0:1"),
        ({"ids": [], "where": bool}, ""),
        ({"reverse": True, "limit": 1}, "1:2"),
    ],
)
def test_a_selection_reads_tabulates_and_batches_its_own_episodes(run, filters, expected):
    ids, chosen = expected.split(), pickle.loads(pickle.dumps(run.select(**filters)))
    assert list(chosen) == [run[each] for each in ids] == chosen[:]
    assert [s.id for s in chosen.summaries] == chosen.table()["id"].tolist() == ids
    assert [chosen[each] for each in ids] == [chosen[at] for at in range(len(chosen))]
    rows = [x for batch in chosen.batches(["x"], 3) for x in batch["x"].tolist()]
    assert sorted(rows) == sorted(x for each in ids for x in run[each]["x"].tolist())


def test_a_selection_of_a_selection_stays_inside_it_and_in_its_order(run):
    best = run.select(sort="score", reverse=True, limit=3)
    assert best.select(max_score=7).table()["id"].tolist() == ["1:2", "0:0"]
    assert "3 of 6 kept episodes selected" in repr(best)
    for attempt in (lambda: best["0:1"], lambda: best.select(ids=["0:1"])):
        with pytest.raises(KeyError, match="but not in this selection"):
            attempt()


def test_bad_filters_are_named(run):
    with pytest.raises(ValueError, match="job_step, peak"):
        run.select(sort="bonus")
    with pytest.raises(KeyError, match="no episode 0:9"):
        run.select(ids=["0:9"])
    with pytest.raises(KeyError, match="was dropped"):
        run.select(ids=run.table()["id"])
