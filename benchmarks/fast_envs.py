"""What recording adds beside the fastest envs, and what stats and tracking add to that."""

import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.measure import Row, best_cpu
from benchmarks.steps import drop
from benchmarks.workloads import FAST_ENVS, FAST_STEPS, step_fast_envs
from recorder import Recorder, wrap


def rows() -> Iterator[Row]:
    yield _native_cartpoles()
    yield from _first_rows()
    yield from _keeping("CartPole-v1", widths=(0.24, 0.021))
    yield from _keeping("MountainCar-v0", widths=(0.09, 0.007))


def _native_cartpoles() -> Row:
    make = partial(gymnasium.make_vec, "CartPole-v1", FAST_ENVS)

    def ours(folder: Path) -> None:
        step_fast_envs(wrap(make(), folder, keep=drop))

    def theirs(folder: Path) -> None:
        step_fast_envs(gymnasium.wrappers.vector.RecordEpisodeStatistics(make()))

    mine, peer = best_cpu({"ours": ours, "theirs": theirs}).values()
    work = "4,096 native CartPoles, 300 steps, all dropped, against `RecordEpisodeStatistics`"
    return Row(work, mine, peer, "s", mine / peer, "{:.1f}x the CPU", at_most=3.5)


class _Robots(gymnasium.vector.VectorEnv):
    """Gives what a batched robot simulator gives, at no cost. Episodes have 500 steps."""

    def __init__(self) -> None:
        self.num_envs, self._steps = FAST_ENVS, 0
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (48,))
        self.single_action_space = gymnasium.spaces.Box(-1, 1, (12,))
        self._values = np.random.default_rng(0).normal(size=(8, FAST_ENVS, 48)).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        return self._values[0], {}

    def step(self, actions):
        self._steps += 1
        seen = self._values[self._steps % 8]
        is_over = (np.arange(FAST_ENVS) + self._steps) % 501 == 0
        return seen, seen[:, 0], np.zeros(FAST_ENVS, bool), is_over, {}


def _first_rows() -> Iterator[Row]:
    def play(robots: _Robots, folder: Path, rows_from: int | None) -> None:
        envs, actions = wrap(robots, folder, rows_from=rows_from), np.zeros((FAST_ENVS, 12), "f")
        envs.reset()
        for _ in range(1000):
            envs.step(actions)
        envs.close()

    def peak(rows_from: int | None) -> float:
        with tempfile.TemporaryDirectory() as folder:
            robots = _Robots()
            tracemalloc.start()
            play(robots, Path(folder), rows_from)
            most = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return most / 1e6

    rivals = {str(count): partial(play, _Robots(), rows_from=count) for count in (64, None)}
    some, every = best_cpu(rivals, tries=2).values()
    work = "`rows_from=64` of 4,096 envs with 48 floats, 1,000 steps, against all rows"
    yield Row(work, some, every, "s", some / every, "{:.2f} of the CPU", at_most=0.2)
    some, every = peak(64), peak(None)
    yield Row("Its most memory", some, every, "MB", some / every, "{:.2f} of it", at_most=0.1)


def _keeping(env_id: str, widths: tuple[float, float]) -> Iterator[Row]:
    """Real play on a grid of about 20 x 20 cells. Each env starts at another point of it."""
    env, played = gymnasium.make(env_id), []
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    for _ in range(20_000):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        played.append((observation, action, reward, terminated or truncated))
        observation = env.reset()[0] if terminated or truncated else following
    columns = list(map(np.array, zip(*played, strict=True)))
    starts = np.random.default_rng(0).integers(len(played) - FAST_STEPS, size=FAST_ENVS)
    calls = []
    for step in range(FAST_STEPS):
        observations, actions, rewards, ends = (column[starts + step] for column in columns)
        cells = (observations[:, :: observations.shape[1] // 2] // widths).astype(np.int64)
        row = {"observations": observations, "actions": actions, "rewards": rewards}
        calls.append(({**row, "cell": cells, "bonus": observations[:, 1].copy()}, ends))

    def turn(recorder: Recorder) -> float:
        started = time.process_time()
        for row, ends in calls:
            recorder.record_step(row, ends=ends)
        return 1e6 * (time.process_time() - started) / len(calls)

    stats = {"bonus_sum": ("bonus", "sum"), "bonus_peak": ("bonus", "max")}
    with (
        tempfile.TemporaryDirectory() as folder,
        Recorder(folder, FAST_ENVS, rank=0, keep=drop, stats=stats, track=["cell"]) as keeping,
        Recorder(folder, FAST_ENVS, rank=1, keep=drop) as without,
    ):
        turns = [(turn(keeping), turn(without)) for _ in range(11)]
    form = "{:.1f}x the CPU"
    first = f"Two stats and a tracked pair, 4,096 envs of {env_id}, against the call without them"
    works = {first: turns[0], "The same steps again, with no new cell": np.mean(turns[1:], axis=0)}
    for work, (mine, plain) in works.items():
        yield Row(work, mine, plain, "µs a call", mine / plain, form, at_most=2)
