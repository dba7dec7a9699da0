"""What `wrap` adds to a CartPole step under its default keep rule: the worst case for a user."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from benchmarks.measure import Row
from benchmarks.steps import in_turns, step_single
from recorder import Best, NonFinite, Novelty, open_run, wrap

STEPS, SHORT_STEPS, TURN = 320_000, 20_000, 500
WORKERS = 8
TIMES = "{:.1f}x the CPU"
FORK = multiprocessing.get_context("fork")
make = partial(gymnasium.make, "CartPole-v1")


def rows() -> Iterator[Row]:
    cases = {
        "one CartPole": (_one_env(STEPS), 2.0),
        "each of 64 CartPoles": (_each_of_64(), 2.0),
        "one CartPole in a worker process": (_in_a_worker(), 2.0),
        f"one CartPole, only {SHORT_STEPS:,} steps": (_one_env(SHORT_STEPS), None),
        "a vector env of 64 CartPoles": (_vector_env(), None),
    }
    for case, ((bare, ours), goal) in cases.items():
        yield Row(f"`wrap` on {case}", ours, bare, "µs a step", ours / bare, TIMES, at_most=goal)
    yield _reward_terms()
    yield _kept_over_workers()


def _actions(steps: int, envs: int = 0) -> np.ndarray:
    """Random actions in turns, for a single env or for so many `envs`."""
    shape = (-1, 10, envs) if envs else (-1, TURN)
    return np.random.default_rng(0).integers(2, size=steps).reshape(shape)


def _one_env(steps: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        return in_turns(step_single, [make(), wrap(make(), folder)], _actions(steps))


def _in_a_worker() -> np.ndarray:
    with FORK.Pool(1) as pool:
        return pool.apply(_one_env, (STEPS,))


def _in_one_process(envs: list[Any]) -> np.ndarray:
    """The µs for a step of one env of the 64 in each of these vector envs."""
    return in_turns(lambda each, actions: each.step(actions), envs, _actions(STEPS, 64)) / 64


def _each_of_64() -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        makers = [make, lambda: wrap(make(), folder)]
        return _in_one_process([gymnasium.vector.SyncVectorEnv([each] * 64) for each in makers])


def _vector_env() -> np.ndarray:
    sync = partial(gymnasium.make_vec, "CartPole-v1", 64, "sync")
    with tempfile.TemporaryDirectory() as folder:
        return _in_one_process([sync(), wrap(sync(), folder)])


def _reward_terms() -> Row:
    """HalfCheetah has two terms of its reward in each info. Both envs have their outcomes."""
    actions = np.random.default_rng(0).uniform(-1, 1, (1000, 100, 6)).astype(np.float32)
    no_terms = SimpleNamespace(add=lambda info: None, totals={})
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch("recorder._recording.envs.single.Terms", return_value=no_terms):
            envs = [wrap(gymnasium.make("HalfCheetah-v5"), f"{folder}/without")]
        envs.append(wrap(gymnasium.make("HalfCheetah-v5"), f"{folder}/with"))
        without, ours = in_turns(step_single, envs, actions)
    work = "`wrap` on HalfCheetah, against not summing its reward terms"
    return Row(work, ours, without, "µs a step", ours / without, "{:.3f}x the CPU", at_most=1.02)


def _play_share(folder: str, worker: int, barrier: Any) -> None:
    with wrap(make(), folder) as env:
        env.reset(seed=worker)
        barrier.wait()
        for action in _actions(STEPS).reshape(WORKERS, -1)[worker]:
            step_single(env, action)


def _kept_over_workers() -> Row:
    """The one filter sees the very episodes of the workers, in the order in which they ended."""
    with tempfile.TemporaryDirectory() as folder:
        barrier = FORK.Barrier(WORKERS)
        workers = [
            FORK.Process(target=_play_share, args=(folder, n, barrier)) for n in range(WORKERS)
        ]
        for method in ("start", "join"):
            for worker in workers:
                getattr(worker, method)()
        run = open_run(folder)
        rules = [Novelty(score_digits=1), Best(10), NonFinite()]
        in_order = sorted(run.summaries, key=lambda summary: summary.end_time)
        alone = sum(any([rule(summary) for rule in rules]) for summary in in_order)  # noqa: C419
    work = f"Kept by `wrap` in {WORKERS} workers, of {len(in_order):,}, against one filter"
    return Row(work, len(run), alone, "episodes", len(run) / alone, "{:.2f}x", at_most=1.5)
