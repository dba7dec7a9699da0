"""What the keep rules promise holds for the whole run, however its processes hear each other."""

import math
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from launching import Program, always_look, launch
from recorder import Best, EpisodeSummary, Every, Novelty, open_run, wrap
from recorder._recording import sharing
from recorder._recording.counting import Squares
from scripted import Scripted, checked, play, score_of

CELLS = {"columns": lambda observation, info: {"cell": info["cell"]}, "track": ["cell"]}


def worker(folder, first, options, hears=True):
    """It plays five episodes at a time, for ever."""
    if hears:
        always_look()
    else:
        sharing.SHARE, sharing.MAX_PAUSE_SECONDS = 1e-12, math.inf
    env = wrap(Scripted(first), folder, **options)
    while True:
        yield play(env, 5)


def take_turns(workers, turns, seed=0):
    for at in np.random.default_rng(seed).integers(len(workers), size=turns):
        next(workers[at])
    for each in workers:
        each.kill()


@pytest.mark.parametrize("hears", [True, False])
def test_the_true_best_ten_and_every_first_visit_are_kept(tmp_path, hears):
    for number in range(2):
        options = {**CELLS, "resume": bool(number)}
        firsts = range(3000 * number, 3000 * number + 3000, 1000)
        take_turns([Program(worker, tmp_path, n, options, hears) for n in firsts], 16, number)
    run = checked(tmp_path)
    assert len(run.summaries) == 160
    assert all(each.id for each in sorted(run.summaries, key=lambda each: -each.score)[:10])
    visits = run.visits("cell")
    cells = {int(each.score) % 40 for each in run.summaries} | {1, 3, 4, 5, 6}
    assert set(visits["value"].tolist()) == cells
    for cell, episode in zip(visits["value"], visits["id"], strict=True):
        assert cell in run[episode]["cell"]


def test_processes_that_hear_at_once_keep_just_the_best_that_one_would(tmp_path):
    options = {"keep": Best(10)}
    take_turns([Program(worker, tmp_path, 1000 * n, options) for n in range(3)], 30)
    summaries, one = sorted(open_run(tmp_path).summaries, key=lambda s: s.job_step), Best(10)
    assert [bool(each.id) for each in summaries] == [bool(one(each)) for each in summaries]
    assert [s.job_step for s in summaries] == np.cumsum([s.length for s in summaries]).tolist()


def test_one_process_keeps_exactly_what_one_filter_does_over_all_launches(tmp_path):
    """The launches end before, at and after the episode at which the rules' counts are stored."""

    def rules():
        return [Novelty(score_multiple=np.int64(5000)), Best(2), Every(97)]

    def work(first, count, closes):
        env = wrap(Scripted(first), tmp_path, keep=rules(), resume=True, on_error="raise")
        play(env, count)
        if closes:
            env.close()

    for part in (0, 150, True), (150, 50, True), (200, 260, False), (460, 40, True):
        launch(work, *part)
    one = rules()
    wanted = [[rule(EpisodeSummary(score=score_of(n))) for rule in one] for n in range(500)]
    expected = ["; ".join(filter(None, answers)) or None for answers in wanted]
    assert [each.reason for each in checked(tmp_path).summaries] == expected


def simulate(visitors, hears_after):
    """How many of the visits, each a process and a key, are kept."""
    size = max(process for process, _ in visitors) + 1
    filters, news, heard, seen = [Squares() for _ in range(size)], [], [0] * size, [0] * size
    for process, key in visitors:
        if seen[process] % hears_after == 0:
            for sender, other in news[heard[process] :]:
                if sender != process:
                    filters[process].hear(other)
            heard[process] = len(news)
            filters[process].scale(1 + (sum(seen) - seen[process]) / (seen[process] + 1))
        seen[process] += 1
        if filters[process].visit(key):
            news.append((process, key))
    return Counter(key for _, key in news)


@pytest.mark.parametrize(("processes", "most"), [(1, 1), (8, 1.5), (32, 2)])
@pytest.mark.parametrize("kind", ["steady", "rising", "own"])
def test_several_processes_keep_about_as_many_as_one_filter(processes, most, kind):
    """With "own", each process has keys that no other has, as under a task for each worker."""
    random, count = np.random.default_rng(0), 100_000
    owners = np.arange(count) % processes
    shift = {"steady": 0, "rising": np.linspace(0, 20, count), "own": 100 * owners}[kind]
    keys = (random.normal(0, 2, count) + shift).round().tolist()
    kept = simulate(list(zip(owners.tolist(), keys, strict=True)), 50)
    one = {key: math.isqrt(visits - 1) + 1 for key, visits in Counter(keys).items()}
    assert kept.keys() == one.keys()
    assert 1 / most <= kept.total() / sum(one.values()) <= most


def test_every_samples_all_envs_that_end_in_step(tmp_path):
    def work():
        envs = [wrap(Scripted(), tmp_path, keep=Every(4)) for _ in range(4)]
        for env in envs * 8:
            play(env, 1)
        yield

    for each in [Program(work), Program(work)]:
        next(each)
    kept = Counter((each.summary.rank, each.summary.env) for each in open_run(tmp_path))
    assert kept == {(rank, env): 2 for rank in range(2) for env in range(4)}


def test_every_samples_processes_that_each_play_fewer_episodes_than_its_count(tmp_path):
    workers = [Program(worker, tmp_path, 0, {"keep": Every(10)}) for _ in range(8)]
    [next(each) for each in workers]
    assert 3 <= len(open_run(tmp_path)) <= 5


class Corridor(gymnasium.Env):
    """It is in the cell and room that its action names, and 9 ends the episode."""

    observation_space = action_space = spaces.Discrete(10)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return action, 0.0, action == 9, False, {}


@pytest.mark.parametrize("column", ["cell", "room"])
@pytest.mark.parametrize("is_one_process", [True, False])
def test_the_first_visitor_is_the_earliest_and_not_the_first_to_end(
    tmp_path, column, is_one_process
):
    def walk(*stages):
        if not is_one_process:
            always_look()
        track = [column] if column == "cell" else []
        env = wrap(Corridor(), tmp_path, columns=lambda cell, info: {column: cell}, track=track)
        for actions in stages:
            for action in actions:
                if action is None:
                    env.reset()
                else:
                    env.step(action)
            yield

    start = walk if is_one_process else (lambda *s: Program(walk, *s))
    slow = start([None, 1, 9] * 12 + [None, 5], [1] * 40 + [9])
    quick = start([None, 1, 9] * 10 + [None, 5, 9] + [None, 1, 9] * 3)
    next(slow), next(quick), next(slow)
    run = open_run(tmp_path)
    visits = run.visits(column)
    at = visits["value"].tolist().index(5)
    assert (len(run[visits["id"][at]]), visits["episodes"][at]) == (42, 2)


def test_a_process_that_keeps_much_listens_however_long_its_pause_is(tmp_path):
    def work(first):
        sharing.SHARE, sharing.MAX_PAUSE_SECONDS = 1e-12, 1000
        env = wrap(Scripted(first), tmp_path, keep=Novelty(score_multiple=10**6))
        yield play(env, 1)
        yield play(env, 49)

    workers = [Program(work, 1000 * n) for n in range(8)]
    [next(each) for each in workers * 2]
    assert math.isqrt(400) <= len(open_run(tmp_path)) <= 2 * math.isqrt(400)
