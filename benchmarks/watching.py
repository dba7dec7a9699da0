"""What it costs to store a scene, and whether film keeps to its share of the time."""

import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from benchmarks.measure import Row
from benchmarks.steps import in_turns, step_single
from recorder import wrap

STEPS, TURN, SECONDS = 100_000, 50, 90


def rows() -> Iterator[Row]:
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS // TURN, TURN, 3)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        envs = [
            wrap(gymnasium.make("Hopper-v5"), f"{folder}/{scene}", scene=scene)
            for scene in (False, None)
        ]
        without, ours = in_turns(step_single, envs, actions)
    added = 100 * (ours / without - 1)
    yield Row("The scene of Hopper", ours, without, "µs a step", added, "{:.1f}% more", at_most=2)
    for share in (0.01, 0.05):
        yield _film(share)


def _film(share: float) -> Row:
    """By the clock, from the second film to the start of the last. The first loads libraries."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    rng, spent, filmed = np.random.default_rng(0), 0.0, []
    with tempfile.TemporaryDirectory() as folder:
        inner = _Noticing(gymnasium.make("CartPole-v1"))
        with wrap(inner, folder, film=share, keep=lambda summary: False) as env:
            began = time.perf_counter()
            while (started := time.perf_counter()) < began + SECONDS:
                inner.has_rendered = False
                env.reset()
                while not any(env.step(int(rng.integers(2)))[2:4]):
                    pass
                if inner.has_rendered:  # all of such an episode counts: its steps and its commit
                    filmed.append((started - began, spent))
                    spent += time.perf_counter() - started
    elapsed, paid = np.subtract(filmed[-1], filmed[1])
    used = 100 * paid / elapsed
    work = f"`film={share}` on CartPole, {len(filmed)} films"
    return Row(work, paid, elapsed, "s", used, "{:.2f}% of the time", at_most=100 * share)


class _Noticing(gymnasium.Wrapper[Any, Any, Any, Any]):
    has_rendered = False

    def render(self) -> Any:
        self.has_rendered = True
        return self.env.render()
