"""What `wrap` adds to a cheap step when nothing is kept: the cost of the step's own way."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from benchmarks.measure import Row
from recorder import wrap


def rows() -> Iterator[Row]:
    yield from _single_envs()
    yield _sync_envs()


def drop(summary: object) -> bool:
    return False


def in_turns(
    step: Callable[[Any, Any], None], envs: Sequence[Any], turns: np.ndarray
) -> np.ndarray:
    """Each env's µs of CPU for one step, over all turns, so that no commit is left out.

    The envs take short turns, so that a slow spell of the machine hits them alike.
    """
    seconds = np.zeros(len(envs))
    for env in envs:
        env.reset(seed=0)
    for actions in turns:
        for index, env in enumerate(envs):
            started = time.process_time()
            for action in actions:
                step(env, action)
            seconds[index] += time.process_time() - started
    for env in envs:
        env.close()
    return 1e6 * seconds / turns.shape[0] / turns.shape[1]


def step_single(env: Any, action: Any) -> None:
    if any(env.step(action)[2:4]):
        env.reset()


def _single_envs() -> Iterator[Row]:
    make = partial(gymnasium.make, "CartPole-v1")
    cells = {"columns": lambda observation, info: {"cell": observation[:2] // 0.1}}
    with tempfile.TemporaryDirectory() as folder:
        plain = wrap(make(), f"{folder}/plain", keep=drop)
        tracked = wrap(make(), f"{folder}/tracked", keep=drop, track=["cell"], **cells)
        turns = np.random.default_rng(0).integers(2, size=(400, 500))
        bare, *ours = in_turns(step_single, [make(), plain, tracked], turns)
    work = "`wrap` on CartPole, nothing kept"
    yield Row(work, ours[0], bare, "µs a step", ours[0] / bare, "{:.1f}x the CPU", at_most=1.6)
    work = "The same with `columns=` and `track=`"
    yield Row(work, ours[1], bare, "µs a step", ours[1] - bare, "adds {:.1f} µs", at_most=20)


def _sync_envs() -> Row:
    make = partial(gymnasium.make_vec, "CartPole-v1", 64, "sync")
    with tempfile.TemporaryDirectory() as folder:
        turns = np.random.default_rng(0).integers(2, size=(200, 50, 64))
        pair = [make(), wrap(make(), folder, keep=drop)]
        bare, mine = in_turns(lambda envs, actions: envs.step(actions), pair, turns)
    work = "`wrap` over 64 Sync CartPoles, nothing kept"
    return Row(work, mine, bare, "µs a step", 100 * (mine / bare - 1), "adds {:.0f}%", at_most=20)
