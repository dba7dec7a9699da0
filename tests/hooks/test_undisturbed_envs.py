"""What `wrap` asks of an env neither ends nor changes its training."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder import open_run, wrap
from support import Toy, keep_all


class PrintsItsBoard(Toy):
    def __str__(self):
        return str(self.board)  # it has none yet


class UsesTheGlobalGenerator(Toy):
    def __init__(self):
        super().__init__()
        self.np_random = np.random  # a module cannot be pickled


class Adapter(Toy):
    env = unwrapped = object()  # a game that is no env


@pytest.mark.parametrize("cls", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("make", [PrintsItsBoard, UsesTheGlobalGenerator, Adapter])
def test_an_env_that_cannot_be_printed_sent_or_unwrapped_is_recorded(tmp_path, cls, make):
    with closing(wrap(cls([make]), tmp_path, on_error="raise")) as envs:
        envs.reset()
        for _ in range(3):
            envs.step([0])
    assert open_run(tmp_path)[0]["observations"].tolist() == [[0], [1], [2]]


class SeedsItself(CartPoleEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=7 if self._np_random is None else seed, options=options)


class DrawsItsSeed(CartPoleEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(self.np_random.integers(2**31)) if seed is None else seed)


class HasAGeneratorOfItsOwn(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self._np_random = np.random.default_rng(7)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed, options=options)[0], {"seed": 7}


@pytest.mark.parametrize("cls", [None, SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("kind", [SeedsItself, HasAGeneratorOfItsOwn])
def test_an_env_that_seeds_itself_plays_as_it_does_bare(tmp_path, cls, kind):
    def starts(env):
        with closing(env):
            return [env.reset()[0].tolist() for _ in range(3)]

    def make():
        return cls([kind]) if cls else kind()

    assert starts(wrap(make(), tmp_path, on_error="raise")) == starts(make())


@pytest.mark.parametrize("cls", [None, SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("entry_point", [SeedsItself, DrawsItsSeed, CartPoleEnv])
def test_the_first_episode_of_an_unseeded_env_replays(tmp_path, cls, entry_point):
    def make():
        return gymnasium.make(gymnasium.envs.registration.EnvSpec("Own-v0", entry_point))

    with closing(wrap(cls([make]) if cls else make(), tmp_path, keep=keep_all)) as env:
        env.reset()
        env.step([0] if cls else 0)
    episode = open_run(tmp_path)[0]
    restored, observation = episode.restore(allow_import=True)
    restored.close()
    assert observation.tolist() == episode["observations"][0].tolist()
