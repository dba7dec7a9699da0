"""Runs that want many times their `max_size`."""

import itertools
import logging
import math
import multiprocessing
import signal
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from flying import MB, NOWHERE, Flight, flown, fly, luck, size_now, watch_size
from recorder import Best, Recorder, open_run, wrap
from recorder._recording.rules import FirstOutcome
from recorder._storage.summaries.datasets import ROW
from support import add_episode, keep_all

pytestmark = pytest.mark.slow

WORKERS, MAX_SIZE, EPISODE_BYTES = 4, 16 * MB, 64_000
EPISODES = 20 * MAX_SIZE // EPISODE_BYTES


def rise_and_fall(number):
    """The score peaks at two thirds of the run, and then collapses."""
    progress = number / EPISODES
    return (1000 * progress if progress < 2 / 3 else 5) * (1 + luck(number))


def rare_cell(number):
    return number if number % 1301 == 300 else NOWHERE


def work(folder, begun, returned, stop):
    """The workers draw the episodes' numbers from one count, so that they learn together."""

    def numbers():
        while True:
            with begun.get_lock():
                begun.value += 1
                number = begun.value - 1
            yield number

    logging.disable()
    env = Flight(numbers(), EPISODE_BYTES, rise_and_fall, rare_cell)
    options = {"columns": lambda observation, info: {"cell": info["cell"]}, "track": ["cell"]}
    options |= {"keep": keep_all, "max_size": MAX_SIZE, "compression": None, "on_error": "raise"}
    with wrap(env, folder, resume=True, **options) as env:
        while begun.value < stop:
            fly(env)
            returned[env.unwrapped.number] = True


def test_four_processes_that_are_killed_on_the_way_keep_the_whole_flight(tmp_path):
    """The first launch is killed in the middle of a rewrite, and the second between two."""
    context, largest, first = multiprocessing.get_context("fork"), 0, 0
    returned = context.RawArray("b", EPISODES + WORKERS)
    for kill_at, needs_rewrite in ((0.3, True), (0.7, False), (math.inf, False)):
        begun = context.Value("q", first)
        arguments = tmp_path, begun, returned, EPISODES
        workers = [context.Process(target=work, args=arguments) for _ in range(WORKERS)]
        for worker in workers:
            worker.start()
        while any(worker.is_alive() for worker in workers):
            largest = max(largest, size_now(tmp_path))
            is_time = begun.get_obj().value > kill_at * EPISODES
            if is_time and (not needs_rewrite or any(tmp_path.glob(".episodes_?.hdf5.new"))):
                for worker in workers:
                    worker.kill()
            time.sleep(0.005)
        assert {w.exitcode for w in workers} == {-signal.SIGKILL if kill_at < 1 else 0}
        first = begun.get_obj().value
    assert MAX_SIZE / 2 < largest <= MAX_SIZE
    assert not list(tmp_path.glob(".*.new"))

    run = open_run(tmp_path)
    table, kept = run.table(), flown(run, EPISODE_BYTES, rise_and_fall)
    played = table["final.number"].astype(int).tolist()
    assert len(played) == len(set(played)) and set(played) >= set(np.flatnonzero(returned))
    assert table["score"].tolist() == [*map(rise_and_fall, played)]
    assert not run._index.gaps()

    best = sorted(played, key=rise_and_fall)[-10:]
    firsts = [number for number in played if rare_cell(number) != NOWHERE]
    latest = np.array(played)[np.argsort(table["job_step"])[-10:]].tolist()
    assert len(firsts) > 3 and {*best, *firsts, *latest} <= set(kept)
    visits = run.visits("cell")
    assert sorted(visits["value"]) == sorted([NOWHERE, *firsts]) and all(visits["id"])

    # What came after the last rewrite is all there, and has not had to share yet.
    last_given_up = max(set(played) - set(kept))
    ordinary = [n for n in set(kept) - {*best, *firsts, *latest} if n < last_given_up]
    tenths = np.bincount(np.array(ordinary) * 10 // len(returned), minlength=10)
    assert tenths.min() >= tenths[:9].mean() / 2 > 1


ENVS, STEPS, FIRST_SUCCESS = 1024, 620, 570


class Batch(gymnasium.vector.VectorEnv):
    """Half of its envs end at each step. It keeps the plain list of their episodes."""

    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_observation_space = single_action_space = spaces.Discrete(2)
    observation_space = action_space = spaces.MultiDiscrete([2] * ENVS)
    num_envs = ENVS

    def reset(self, *, seed=None, options=None):
        self.random, self.t, self.ended = np.random.default_rng(0), 0, []
        self.lengths = np.zeros(ENVS, int)
        return np.zeros(ENVS, int), {}

    def step(self, actions):
        self.t, self.lengths = self.t + 1, self.lengths + 1
        ends = self.random.random(ENVS) < 0.5
        scores = 10 * math.sin(3 * self.t / STEPS) + self.random.normal(size=ENVS)
        won = ends & (self.t == FIRST_SUCCESS) & (ends.cumsum() == 100)
        rows = np.stack([np.full(ENVS, self.t * ENVS), scores, self.lengths], axis=1)
        self.ended.append(rows[ends])
        self.lengths[ends] = 0
        info = {"final_obs": np.zeros(ENVS, int), "final_info": {"won": won}, "_final_info": ends}
        return np.zeros(ENVS, int), scores * ends, ends, np.zeros(ENVS, bool), info


def test_a_hundred_times_the_summaries_that_fit_give_the_same_curve_and_totals(
    tmp_path, monkeypatch, cli, caplog
):
    batch, sizes = Batch(), watch_size(tmp_path, monkeypatch)
    envs = wrap(batch, tmp_path, keep=[Best(1), FirstOutcome()], max_size=MB, on_error="raise")
    envs.reset()
    for _ in range(STEPS):
        envs.step(np.zeros(ENVS, int))
    envs.close()
    assert caplog.text.count("has been thinned") == 1
    assert max(sizes) <= MB

    steps, scores, lengths = np.concatenate(batch.ended).T
    run = open_run(tmp_path)
    table = run.table()
    is_whole = ~table["cut_short"]
    weights, found = table["weight"][is_whole], table["score"][is_whole]
    assert len(steps) > 100 * (MB / 4 / ROW.itemsize)
    assert weights.sum() == len(steps)
    running = np.count_nonzero(batch.lengths)
    assert f"{len(steps) + running:,} episodes, {ENVS * STEPS:,} steps" in cli("show", tmp_path).out

    def tenth(steps):
        return (steps.astype(int) - 1) * 10 // (ENVS * STEPS)

    for part in range(10):
        true, sample = tenth(steps) == part, tenth(table["job_step"][is_whole]) == part
        own = weights[sample]
        error = math.sqrt((own**2).sum()) / own.sum()
        assert error < 0.15 and own.sum() == pytest.approx(true.sum(), rel=0.03)
        for ours, theirs in ((found, scores), (table["length"][is_whole], lengths)):
            mean = np.average(ours[sample], weights=own)
            assert mean == pytest.approx(theirs[true].mean(), abs=4 * error * theirs[true].std())

    (winner,) = run.select(where=lambda summary: summary.stats.get("final.won"))
    assert (winner.summary.job_step, winner.summary.weight) == (FIRST_SUCCESS * ENVS, 1)
    assert len(winner["rewards"]) == winner.summary.length
    best = run.select(where=lambda s: not s.cut_short, sort="score", reverse=True, limit=1)
    assert best[0].summary.score == scores.max()


@pytest.mark.parametrize("ranks", [3, 7])
def test_summaries_and_headers_never_take_the_room_of_the_best(tmp_path, ranks):
    """In the smallest run there may be, each file's own parts take a twentieth."""
    recorders = [
        Recorder(tmp_path, 50, rank=rank, max_size=MB, keep=lambda summary: summary.score > 0)
        for rank in range(ranks)
    ]
    random = np.random.default_rng(0)
    for number, recorder in zip(range(90), itertools.cycle(recorders)):
        recorder.record_step({"x": np.zeros((50, 2000), np.uint8)}, ends=np.ones(50, bool))
        rows = random.integers(0, 256, (5, 2000), np.uint8)
        add_episode(recorder, {"x": rows}, score=1000 if number == 1 else luck(number))
    for recorder in recorders:
        recorder.close()
    run = open_run(tmp_path)
    assert len(run) < 60 and run["1:0"].summary.score == 1000
