import math

import pytest

from recorder import EpisodeSummary, Novelty, Recorder, open_run
from support import add_episode


def test_seventeen_alike_then_a_new_room(tmp_path):
    with Recorder(tmp_path, 1, keep=Novelty()) as recorder:
        for number in range(1, 19):
            add_episode(recorder, {"n": [number], "room": [int(number == 18)]})
    run = open_run(tmp_path)
    assert [episode["n"].item() for episode in run] == [1, 2, 5, 10, 17, 18]
    assert run[-1].summary.reason == "rooms {1}, visit 1"
    assert (recorder.total_episodes, recorder.kept_episodes) == (18, 6)


@pytest.mark.parametrize(
    ("score", "bucket"),
    [(-99.5, "0"), (99.5, "0"), (-150.5, "-100"), (math.nan, "nan"), (-math.inf, "-inf")],
)
def test_buckets_are_cut_toward_zero(score, bucket):
    keep = Novelty(score_multiple=100)
    reasons = [keep(EpisodeSummary(score=score + 0)) for _ in range(3)]
    assert reasons[1].startswith(f"score bucket {bucket}, visit 2")
    assert reasons[2] is False


def test_always_rooms_are_always_kept():
    keep = Novelty(always_rooms=[15])
    assert all(keep(EpisodeSummary(rooms=frozenset({1, 15}))) for _ in range(9))


def test_counts_and_steps_carry_on_after_a_resume(tmp_path):
    for _ in range(6):
        with Recorder(tmp_path, 1, keep=Novelty(), resume=True) as recorder:
            add_episode(recorder, {"x": [0, 0]})
    run = open_run(tmp_path)
    assert [s.id for s in run.summaries] == ["0:0", "0:1", None, None, "0:2", None]
    assert [s.start_step for s in run.summaries] == [0, 2, 4, 6, 8, 10]
