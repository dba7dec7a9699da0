"""The keep rules beside `Novelty`, alone and in lists."""

import math
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorder import (
    Best,
    EpisodeSummary,
    FirstVisit,
    NonFinite,
    Novelty,
    Recorder,
    open_run,
    wrap,
)
from support import Toy, add_episode, python


@given(st.lists(st.sampled_from([0, 1, 2, 3, 4, math.nan])), st.integers(1, 4), st.booleans())
def test_best_keeps_exactly_those_that_are_among_the_best_so_far(scores, count, lowest):
    keep, sign = Best(count, lowest=lowest), -1 if lowest else 1
    for index, score in enumerate(scores):
        as_good = sum(sign * other >= sign * score for other in scores[:index])
        assert bool(keep(EpisodeSummary(score=score))) == (as_good < count and score == score)


def kept_numbers(folder):
    return [episode["n"][0] for episode in open_run(folder)]


def test_every_rule_of_a_list_sees_every_episode_and_reasons_are_joined(tmp_path):
    seen = []
    rules = [Best(by="length"), Best(by="low", lowest=True), seen.append, lambda s: s.length == 2]
    with Recorder(tmp_path, 1, keep=rules, stats={"low": ("n", "min")}) as recorder:
        for column in ([5, 5, 5], [7], [8, 8], [1]):
            add_episode(recorder, {"n": column})
    assert len(seen) == 4
    assert [s.reason for s in open_run(tmp_path).summaries] == [
        "length 3, highest so far; low 5, lowest so far",
        None,
        None,
        "low 1, lowest so far",
    ]
    assert kept_numbers(tmp_path) == [5, 8, 1]


def test_track_and_stats_add_their_rules_to_the_default(tmp_path):
    with Recorder(tmp_path, 1, track=["cell"], stats={"v": ("value", "mean")}) as recorder:
        for n in range(1, 26):  # no other rule keeps any of the 18th to the 25th
            value = math.inf if n > 21 else 0.0
            add_episode(recorder, {"n": [n], "cell": [n == 19], "value": [value]})
    run = open_run(tmp_path)
    assert kept_numbers(tmp_path)[-4:] == [17, 19, 22, 23]
    assert run[-3].summary.reason == "first visit to cell True"
    assert run[-1].summary.reason == "v is inf, non-finite episode 2"


def test_the_other_rules_count_an_episode_on_which_one_raises(tmp_path):
    rules = [Best(), NonFinite(), lambda summary: 1 / (summary.length - 2) * 0]
    with Recorder(tmp_path, 1, keep=rules) as recorder:
        add_episode(recorder, {"n": [0], "rewards": [1.0]})
        with pytest.raises(ZeroDivisionError):
            add_episode(recorder, {"n": [1, 1], "rewards": [math.inf, 0]})
        for n, reward in enumerate([0.5, 2.0, -math.inf], 2):
            add_episode(recorder, {"n": [n], "rewards": [reward]})
    assert kept_numbers(tmp_path) == [0, 1, 4]
    assert open_run(tmp_path)[2].summary.reason.endswith("episode 2")


@pytest.mark.slow
def test_rules_and_counts_survive_a_kill(tmp_path):
    code = """
import os, sys
from recorder import Best, FirstVisit, NonFinite, Novelty, Recorder
from support import add_episode
options = dict(stats={"v": ("v", "max")}, track=["cell"], resume=True)
recorder = Recorder(sys.argv[1], 1, keep=[Best(2, by="v"), FirstVisit(), NonFinite()], **options)
for n in range(int(sys.argv[2]), int(sys.argv[3])):
    v = float("nan") if n % 3 == 2 else n * 7 % 11
    add_episode(recorder, {"n": [n], "v": [float(v)], "cell": [n // 10]})
os.kill(os.getpid(), 9)
"""
    python(code, tmp_path / "whole", 0, 31, status=-signal.SIGKILL)
    for start, stop in ((0, 11), (11, 31)):  # each ends with a kept episode
        python(code, tmp_path / "killed", start, stop, status=-signal.SIGKILL)
    assert kept_numbers(tmp_path / "killed") == kept_numbers(tmp_path / "whole")
    assert open_run(tmp_path / "killed").visits("cell")["episodes"].tolist() == [10, 10, 10, 1]


@pytest.mark.parametrize(
    ("keep", "message"),
    [(Best(by="bonus"), "stats={'bonus'"), ([FirstVisit()], "track="), ([NonFinite], "instance")],
)
def test_a_rule_that_could_never_keep_is_refused(tmp_path, keep, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Recorder(tmp_path, 1, keep=keep)


@pytest.mark.parametrize(
    ("score", "width", "bucket"),
    [(0.3, 0.1, "0.3"), (-0.7, 0.1, "-0.7"), (0.29999, 0.1, "0.2"), (0.9999999999999999, 1, "0")],
)
def test_a_score_on_the_edge_of_a_bucket_is_inside_it(score, width, bucket):
    assert Novelty(score_multiple=width)(EpisodeSummary(score=score)).startswith(
        f"score bucket {bucket},"
    )


@pytest.mark.parametrize(
    ("column", "options", "cure"),
    [
        ("rewards", {"keep": Novelty()}, "score_multiple="),
        ("room", {}, "track="),
        ("cell", {"track": ["cell"]}, "coarser"),
        ("other", {}, None),
        ("rewards", {"keep": lambda summary: "all are wanted"}, None),
    ],
)
def test_one_warning_when_a_rule_has_stopped_filtering(tmp_path, caplog, column, options, cure):
    with Recorder(tmp_path, 400, **options) as recorder:
        for values in np.arange(800).reshape(2, 400):
            recorder.record_step({column: values}, ends=np.ones(400))
    assert [cure in message for message in caplog.messages] == [True] * bool(cure)


def test_under_a_wrapper_a_rule_that_raises_hides_nothing_from_the_next(tmp_path):
    seen = []
    env = wrap(Toy(1), tmp_path, keep=[lambda summary: 1 / 0, seen.append], on_error="raise")
    env.reset()
    with pytest.raises(ZeroDivisionError):
        env.step(0)
    assert len(seen) == len(open_run(tmp_path)) == 1


def test_a_resume_shows_the_rules_an_episode_whose_reason_is_unfinished(tmp_path):
    with Recorder(tmp_path, 1, keep=lambda summary: "unfinished") as recorder:
        add_episode(recorder, {"x": [0]}, terminated=True, truncated=False)
    seen = []
    Recorder(tmp_path, 1, keep=seen.append, resume=True).close()
    assert len(seen) == 1


def test_partial_scores_use_up_no_visits():
    keep = Novelty()
    keep(EpisodeSummary())
    for _ in range(3):
        keep(EpisodeSummary(score=50, cut_short=True, terminated=False, truncated=False))
    assert "score bucket 50, visit 1" in keep(EpisodeSummary(score=50))
