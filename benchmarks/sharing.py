"""What it costs that several processes and launches record one run, for episodes of 20 steps."""

import functools
import logging
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from benchmarks.measure import TRIES, Row
from recorder import Best, Novelty, open_run, wrap
from recorder._recording import sharing
from recorder._recording.run_recorder import RunRecorder
from recorder._recording.sharing import Sharing
from recorder._storage.header import library_versions

LENGTH, EPISODES, TURN = 20, 32_000, 25
"""The workers play `EPISODES` between them, and wait for each other after each `TURN`."""
_FORK = multiprocessing.get_context("fork")
_CALLS = ("open", "close", "pread", "preadv", "read", "lseek", "stat", "fstat", "listdir")


class Learner(gymnasium.Env[int, int]):
    """It costs next to nothing, and its scores rise from 20 to 500 over `episodes`."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seed: int, episodes: int = EPISODES) -> None:
        noise = np.random.default_rng(seed).lognormal(0, 0.5, episodes)
        self._scores = iter((np.linspace(20, 500, episodes) * noise).tolist())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        self._left = LENGTH
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self._left -= 1
        return 0, 0.0 if self._left else next(self._scores), not self._left, False, {}


def rows() -> Iterator[Row]:
    library_versions()
    for workers, most in (1, 1), (8, 1.5), (32, 2):
        yield from _workers(workers, most)
    yield _look_at(128)
    for files in (1, 8):
        yield from _first_resets(files)


def _play(env: Any, episodes: int) -> None:
    for _ in range(episodes):
        env.reset()
        while not env.step(0)[2]:
            pass


def _in_processes(work: Callable[[int, Any], Any], count: int) -> list[Any]:
    """The results of `work(index, barrier)`."""
    barrier, results = _FORK.Barrier(count, timeout=300), _FORK.Queue()

    def call(index: int) -> None:
        logging.disable()
        results.put(work(index, barrier))

    workers = [_FORK.Process(target=call, args=[index]) for index in range(count)]
    for worker in workers:
        worker.start()
    found = [results.get(timeout=600) for _ in workers]
    for worker in workers:
        worker.join()
    return found


def _workers(count: int, most: float) -> Iterator[Row]:
    """A worker's looks are paced by its CPU time, as if it had a core to itself."""

    def work(index: int, barrier: Any) -> tuple[float, float]:
        spent = 0.0

        def timed(method: Any) -> Any:
            def call(*arguments: Any) -> Any:
                nonlocal spent
                started = time.process_time()
                result = method(*arguments)
                ended = time.process_time()
                spent += ended - started - (time.process_time() - ended)  # less the timer's cost
                return result

            return call

        sharing.time = SimpleNamespace(monotonic=time.process_time, time=time.time)
        with wrap(Learner(index, EPISODES // count), folder) as env:
            env.reset()
            barrier.wait()
            RunRecorder.listen, total = timed(RunRecorder.listen), 0.0
            Sharing.tell, Sharing.tell_news = timed(Sharing.tell), timed(Sharing.tell_news)
            for _ in range(EPISODES // count // TURN):
                started = time.process_time()
                _play(env, TURN)
                total += time.process_time() - started
                barrier.wait()
            return spent, total

    with tempfile.TemporaryDirectory() as folder:
        spent, total = np.sum(_in_processes(work, count), axis=0) * 1e6 / EPISODES
        summaries = sorted(open_run(folder).summaries, key=lambda each: each.end_time)
    rules = Novelty(score_digits=1), Best(10)  # the other default rules keep nothing here
    kept = sum(bool(each.id) for each in summaries)
    one = sum(bool([rule for rule in rules if rule(each)]) for each in summaries)
    workers = f"{count} workers" if count > 1 else "one worker"
    if count > 1:
        work_done = f"Sharing, as a part of the CPU time of {workers}"
        share = 100 * spent / total
        yield Row(work_done, spent, total, "µs an episode", share, "{:.1f}%", at_most=5)
    work_done = f"Kept by {workers} while scores rise, against one filter"
    yield Row(work_done, kept, one, "episodes", kept / one, "{:.2f}x", at_most=most)


def _look_at(ranks: int) -> Row:
    """The worst look: one at which there is news."""

    def work(index: int, barrier: Any) -> int:
        look, calls = Sharing.look, []

        def counted(*arguments: Any) -> Any:
            spies = {name: mock.Mock(wraps=getattr(os, name)) for name in _CALLS}
            with mock.patch.multiple(os, **spies):
                heard = look(*arguments)
            calls.append(sum(spy.call_count for spy in spies.values()))
            return heard

        sharing.MAX_PAUSE_SECONDS = 0
        with wrap(Learner(index, 1), folder, rank=index) as env:
            env.reset()
            barrier.wait()
            if index:
                _play(env, 1)
            barrier.wait()
            if not index:
                Sharing.look = counted
                _play(env, 1)
            barrier.wait()
        return max(calls, default=0)

    with tempfile.TemporaryDirectory() as folder:
        calls = max(_in_processes(work, ranks))
    work_done = f"File-system calls for one look at {ranks} ranks"
    return Row(work_done, calls, None, "calls", calls, "{:.0f}", at_most=9)


class _Batch(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """Every step ends all its episodes, which is the quick way to a million."""

    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}  # noqa: RUF012
    num_envs = 250
    single_observation_space = single_action_space = gymnasium.spaces.Discrete(2)
    observation_space = action_space = gymnasium.spaces.MultiDiscrete([2] * num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return np.zeros(self.num_envs, int), {}

    def step(self, actions: Any) -> Any:
        ends = np.ones(self.num_envs, bool)
        return actions, self.np_random.lognormal(5, 0.5, self.num_envs), ends, ~ends, {}


def _first_resets(files: int, episodes: int = 10**6) -> Iterator[Row]:
    """`wrap` and the first reset, each time in a new process."""

    def fill(folder: Path, files: int, index: int, barrier: Any) -> None:
        envs = wrap(_Batch(), folder)
        envs.reset(seed=index)
        barrier.wait()
        for _ in range(episodes // files // envs.num_envs):
            envs.step(np.zeros(envs.num_envs, int))
        envs.close()

    def start(folder: Path, options: dict[str, bool], *_: Any) -> float:
        env, started = Learner(0, 1), time.process_time()
        with wrap(env, folder, **options) as env:
            env.reset()
            return 1e3 * (time.process_time() - started)

    with tempfile.TemporaryDirectory() as root:
        _in_processes(functools.partial(fill, full := Path(root, "full"), files), files)
        best = np.full(3, np.inf)
        for at in range(TRIES):
            starts = (
                (Path(root, str(at)), {}),
                (full, {"resume": True}),
                (full, {"evaluation": True}),
            )
            times = [_in_processes(functools.partial(start, *each), 1)[0] for each in starts]
            best = np.minimum(best, times)
    for what, ours in zip(("a relaunch", "an evaluation env"), best[1:], strict=True):
        whose = f"{files} workers" if files > 1 else "one worker"
        work = f"First reset of {what} after a million episodes of {whose}, against a new run"
        yield Row(work, ours, best[0], "ms", ours / best[0], "{:.2f}x", at_most=2)
