"""A same-step autoreset overwrites what an env reuses. Those values are left out, and no others."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder import open_run, wrap
from support import keep_all

each_class = pytest.mark.parametrize("cls", [SyncVectorEnv, AsyncVectorEnv])
NUMBER, ARRAY = spaces.Discrete(9), spaces.Box(0, 9, (1,), np.int64)
TABLE = np.arange(9).reshape(9, 1)


class Counting(gymnasium.Env):
    """Counts to 3 in `t`, `array` and `numbers`, of which `observe` and `tell` pick."""

    action_space = NUMBER

    def __init__(self, space=NUMBER, observe=lambda env: env.t, tell=lambda env: {}):
        self.observation_space, self.observe, self.tell = space, observe, tell
        self.array, self.numbers = np.zeros(1, np.int64), {}

    def reset(self, *, seed=None, options=None):
        self.t = self.array[0] = self.numbers["x"] = 0
        return self.observe(self), self.tell(self)

    def step(self, action):
        self.t = self.array[0] = self.numbers["x"] = self.t + 1
        return self.observe(self), 1.0, self.t == 3, False, self.tell(self)


def played(folder, cls, *arguments, **options):
    inner = cls([partial(Counting, *arguments, **options)], autoreset_mode="SameStep")
    with closing(wrap(inner, folder, keep=keep_all, on_error="raise")) as envs:
        envs.reset()
        for _ in range(6):
            info = envs.step([0])[4]
            info.update(dict.fromkeys(info))  # a trainer may do what it likes with an info
    return open_run(folder)


@each_class
@pytest.mark.parametrize(
    ("space", "observe"),
    [
        (spaces.Dict(a=ARRAY, t=NUMBER), lambda env: {"a": env.array, "t": env.t}),
        (spaces.Tuple([ARRAY, NUMBER]), lambda env: (env.array, env.t)),
        (spaces.Dict(x=NUMBER), lambda env: env.numbers),
        (
            spaces.Dict(n=spaces.Dict(x=NUMBER), t=NUMBER),
            lambda env: {"n": env.numbers, "t": env.t},
        ),
        (ARRAY, lambda env: env.array if env.t else env.array.copy()),
    ],
)
def test_a_final_observation_with_a_reused_part_is_left_out(tmp_path, caplog, cls, space, observe):
    run = played(tmp_path, cls, space, observe)
    assert [episode.final_observation for episode in run] == [None, None]
    assert "reuse an array or a dict" in caplog.text


@each_class
@pytest.mark.parametrize(
    ("space", "observe", "final"),
    [
        (spaces.Dict(a=ARRAY, t=NUMBER), lambda env: {"a": np.array([5]), "t": env.t}, [5, 3]),
        (spaces.Dict(t=NUMBER, turn=NUMBER), lambda env: {"t": env.t, "turn": env.t % 3}, [3, 0]),
        (spaces.Tuple([NUMBER]), lambda env: (env.t % 3,), [0]),
        (ARRAY, lambda env: TABLE[env.t], [3]),
    ],
)
def test_a_fresh_part_that_equals_the_resets_is_stored(
    tmp_path, caplog, cls, space, observe, final
):
    for episode in (run := played(tmp_path, cls, space, observe)):
        parts = episode.final_observation
        parts = parts.values() if isinstance(parts, dict) else parts
        assert [part.item() for part in parts] == final
    assert (len(run), caplog.text) == (2, "")


@each_class
@pytest.mark.parametrize("is_reused", [False, True])
def test_a_reused_part_of_an_info_gives_no_wrong_outcome(tmp_path, caplog, cls, is_reused):
    def tell(env):
        items = env.numbers if is_reused else dict(env.numbers)
        return {"t": env.t, "items": items, "level": {"size": 5}}

    is_lost = is_reused and cls is AsyncVectorEnv
    right = {"final.t": 3, "final.items.x": 3, "final.level.size": 5}
    stats = [summary.stats for summary in played(tmp_path, cls, tell=tell).summaries]
    if is_lost:
        del right["final.items.x"]
    assert stats == [right] * 2
    assert ("these keys: items." in caplog.text) == is_lost


def test_a_reused_info_is_found_although_a_wrapper_adds_to_the_resets(tmp_path, caplog):
    def tell(env):
        return env.numbers if env.t else {**env.numbers, "level": 1}

    assert [s.stats for s in played(tmp_path, AsyncVectorEnv, tell=tell).summaries] == [{}, {}]
    assert "these keys: x." in caplog.text


def test_a_reused_info_is_found_although_its_batches_differ_in_dtype(tmp_path):
    def tell(env):
        env.numbers["x"] = 1.5 * env.t or 0
        return env.numbers

    inner = AsyncVectorEnv([partial(Counting, tell=tell)] * 2, autoreset_mode="SameStep")
    with closing(wrap(inner, tmp_path)) as envs:
        envs.reset(), envs.step([0, 0])
        envs.reset(options={"reset_mask": np.array([True, False])})
        for _ in range(6):
            envs.step([0, 0])
    assert [s.stats for s in open_run(tmp_path).summaries if s.terminated] == [{}] * 4


@each_class
def test_a_final_observation_that_its_space_cannot_hold_is_not_cut(tmp_path, cls):
    space = spaces.Box(0, 9, (1,), np.int8)
    run = played(tmp_path, cls, space, lambda env: np.array([300 if env.t == 3 else env.t]))
    assert [episode.final_observation.item() for episode in run] == [300, 300]
