"""What recording adds where steps are cheap: scalar columns, the wrapper, short episodes."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.measure import Row, best_cpu
from benchmarks.peers import collect_with_minari, copy_and_pickle
from benchmarks.play import BLOCK, Play, record_all
from recorder import EpisodeEnd, RecordEpisodes, Recorder

LESS = "{:.1f}x less CPU"


def rows() -> Iterator[Row]:
    for length in (500, 4500):  # Montezuma under random play, and at its time limit
        yield _scalars(length)
    yield _wrapper()
    yield _short_episodes()


def _scalars(length: int) -> Row:
    """RND's buffers, with flags for the ends."""
    random, shape, blocks, flags = np.random.default_rng(0), (128, BLOCK), [], []
    names = "rews_int rews_int_norm vpred_int vpred_ext adv_int adv_ext ent ret_int ret_ext"
    buffers = {name: random.random(shape, np.float32) for name in names.split()}
    buffers |= {"acs": random.integers(18, size=shape), "rews_ext": np.zeros(shape, np.float32)}
    phases = random.integers(length, size=(128, 1))
    for start in range(0, 200 * BLOCK, BLOCK):
        flags.append((phases + start + np.arange(BLOCK)) % length == 0)
        ends = [EpisodeEnd(env=env, stop=t + 1) for env, t in np.argwhere(flags[-1]).tolist()]
        blocks.append((buffers, ends))

    def ours(folder: Path) -> None:
        with Recorder(folder, 128, keep=lambda summary: False) as recorder:
            for ends in flags:
                recorder.record(buffers, ends=ends, layout="env_major")

    theirs = partial(copy_and_pickle, envs=128, blocks=blocks, layout="env_major", keep=False)
    mine, peer = (1e6 * s / len(blocks) for s in best_cpu({"ours": ours, "rnd": theirs}).values())
    work = f"11 scalar columns, 128 x 128, {length:,}-step episodes dropped, against RND's way"
    return Row(work, mine, peer, "µs a call", peer / mine, LESS, at_least=3)


def _wrapper() -> Row:
    """The totals of many short turns: the best of a few long ones would leave commits out."""
    actions = np.random.default_rng(0).integers(2, size=(200, 50, 64))

    def step(envs: gymnasium.vector.VectorEnv, rows: np.ndarray) -> float:
        started = time.process_time()
        for row in rows:
            envs.step(row)
        return (time.process_time() - started) / len(rows)

    with (
        tempfile.TemporaryDirectory() as folder,
        Recorder(folder, 64, keep=lambda summary: False) as recorder,
    ):
        pair = [gymnasium.make_vec("CartPole-v1", 64, "sync") for _ in range(2)]
        pair[1] = RecordEpisodes(pair[1], recorder)
        for envs in pair:
            envs.reset(seed=0)
        turns = [[step(envs, rows) for envs in pair] for rows in actions]
    bare, recorded = 1e6 * np.mean(turns, axis=0)
    work = "`RecordEpisodes` over 64 Sync CartPoles, episodes dropped, against the bare envs"
    return Row(
        work, recorded, bare, "µs a step", 100 * (recorded / bare - 1), "adds {:.0f}%", at_most=10
    )


def _short_episodes() -> Row:
    play = Play.of("CartPole-v1", 8, 1024)
    ours = partial(record_all, envs=8, blocks=play.blocks("time_major"), layout="time_major")
    seconds = best_cpu({"ours": ours, "minari": partial(collect_with_minari, play=play)})
    mine, peer = (1e6 * s / play.steps for s in seconds.values())
    work = f"Keep every {play.steps / len(play.ends):.0f}-step CartPole episode, against Minari"
    return Row(work, mine, peer, "µs a step", peer / mine, LESS, at_least=2)
