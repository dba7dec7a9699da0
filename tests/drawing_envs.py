"""Envs whose pictures a test can check, registered so that their episodes replay."""

import ctypes.util
import threading
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from recorder import SeedEachEpisode, open_run, wrap

needs_osmesa = pytest.mark.skipif(
    not ctypes.util.find_library("OSMesa"), reason="needs OSMesa: apt-get install libosmesa6"
)


def bars(number):
    """A grey picture of a number in binary, as eight black or white bars."""
    return (255 * np.unpackbits(np.array([[number]] * 4, np.uint8), axis=1)).astype(np.uint8)


class Counter(gymnasium.Env):
    """It observes its step as grey bars, and renders it as red ones.

    `render` may be "raises", "none", "late", which raises from step 3 on, or "once", which gives
    NaN at step 3 alone. From step 50 on it waits for `gate`. `drawn` lists the seed and step of
    every frame that it has rendered.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    observation_space = spaces.Box(0, 255, (4, 8), np.uint8)
    action_space = spaces.Discrete(2)
    gate = threading.Event()
    gate.set()
    drawn = []  # noqa: RUF012

    def __init__(self, length=5, render="works", render_mode=None):
        self.length, self.way, self.render_mode = length, render, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.seed = 0, seed
        return bars(0), {}

    def step(self, action):
        self.t += 1
        if self.render_mode and self.t >= 50:
            self.gate.wait(60)
        return bars(self.t), 1.0, self.t == self.length, False, {}

    def render(self):
        if self.way == "raises" or (self.way == "late" and self.t >= 3):
            raise RuntimeError("no screen\nhere")
        self.drawn.append((self.seed, self.t))
        if self.way == "once" and self.t == 3:
            return np.full((4, 8, 3), np.nan)
        return None if self.way == "none" else bars(self.t)[..., None] * np.uint8([1, 0, 0])


gymnasium.register("Counter-v0", entry_point="drawing_envs:Counter")


def record_counter(folder, episodes=1, length=5, **options):
    envs = gymnasium.make_vec(
        "Counter-v0", 1, "sync", wrappers=[SeedEachEpisode], length=length, **options
    )
    with closing(wrap(envs, folder, keep=lambda summary: True, on_error="raise")) as envs:
        envs.reset(seed=0)
        while episodes:
            episodes -= np.any(envs.step(np.zeros(1, int))[2:4])
    return open_run(folder)
