"""What recording adds where steps are cheap: scalar columns and short episodes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import Row, best_cpu
from benchmarks.peers import collect_with_minari, copy_and_pickle
from benchmarks.play import BLOCK, Play, record_all
from recorder import EpisodeEnd, Recorder

LESS = "{:.1f}x less CPU"


def rows() -> Iterator[Row]:
    for length in (500, 4500):  # Montezuma under random play, and at its time limit
        yield _scalars(length)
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


def _short_episodes() -> Row:
    play = Play.of("CartPole-v1", 8, 1024)
    ours = partial(record_all, envs=8, blocks=play.blocks("time_major"), layout="time_major")
    seconds = best_cpu({"ours": ours, "minari": partial(collect_with_minari, play=play)})
    mine, peer = (1e6 * s / play.steps for s in seconds.values())
    work = f"Keep every {play.steps / len(play.ends):.0f}-step CartPole episode, against Minari"
    return Row(work, mine, peer, "µs a step", peer / mine, LESS, at_least=2)
