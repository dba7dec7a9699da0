"""Autoreset and batching overwrite or cast what an env gave. The recording has the env's own."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from recorder import open_run, wrap
from support import keep_all

each_class = pytest.mark.parametrize("cls", [SyncVectorEnv, AsyncVectorEnv])
each_mode = pytest.mark.parametrize("mode", list(AutoresetMode))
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
def test_a_final_observation_with_a_reused_part_is_exact(tmp_path, caplog, cls, space, observe):
    run = played(tmp_path, cls, space, observe)
    finals = [spaces.flatten(space, episode.final_observation).tolist() for episode in run]
    env = Counting(space, observe)
    env.reset(), env.step(0), env.step(0)
    assert (finals, caplog.text) == ([spaces.flatten(space, env.step(0)[0]).tolist()] * 2, "")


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

    right = {"final.t": 3, "final.items.x": 3, "final.level.size": 5}
    right |= {"start.t": 0, "start.items.x": 0, "start.level.size": 5}
    stats = [summary.stats for summary in played(tmp_path, cls, tell=tell).summaries]
    assert (stats, caplog.text) == ([right] * 2, "")


@each_class
@each_mode
def test_a_last_info_is_not_cast_to_the_type_of_the_first_envs(tmp_path, cls, mode):
    makers = [partial(Counting, tell=lambda env, x=x: {"x": x}) for x in (0, 4.5)]
    options = {"info_keys": ["x"], "columns": lambda observation, info: {"y": info["x"]}}
    with closing(wrap(cls(makers, autoreset_mode=mode), tmp_path, **options)) as envs:
        envs.reset()
        for _ in range(3):
            envs.step([0, 0])
    found = [(e.summary.stats["final.x"], e["infos/x"][-1], e["y"][-1]) for e in open_run(tmp_path)]
    assert found == [(0, 0, 0), (4.5, 4.5, 4.5)]


def play_on(envs, steps):
    """All that a trainer sees of some steps, in which it resets the envs that wait for that."""
    seen = [envs.reset(seed=0)]
    envs.action_space.seed(0)
    for _ in range(steps):
        seen.append(envs.step(envs.action_space.sample()))
        done = seen[-1][2] | seen[-1][3]
        if done.any() and envs.autoreset_mode is AutoresetMode.DISABLED:
            seen.append(envs.reset(options={"reset_mask": done}))
    envs.close()
    return repr(seen)


@each_class
@each_mode
def test_the_trainer_sees_no_tap(tmp_path, cls, mode):
    def make():
        maker = partial(Counting, ARRAY, lambda env: env.array, lambda env: env.numbers)
        return cls([maker] * 2, autoreset_mode=mode)

    assert play_on(wrap(make(), tmp_path), 8) == play_on(make(), 8)


@each_class
@each_mode
@pytest.mark.parametrize("name", ["Taxi", "ALE/Pong-v5"])
def test_every_episode_replays(tmp_path, cli, cls, mode, name):
    pytest.importorskip("ale_py")
    env_id = name if "/" in name else next(i for i in gymnasium.registry if i.startswith(name))
    maker = partial(gymnasium.make, env_id, max_episode_steps=4)
    play_on(wrap(cls([maker] * 2, autoreset_mode=mode), tmp_path, keep=keep_all), 14)
    count = len(open_run(tmp_path))
    assert count >= 6
    assert cli("replay", tmp_path).out.startswith(f"{count} of {count} ")


@each_class
def test_what_a_tap_cannot_read_is_a_gap(tmp_path, cli, cls):
    class Unreadable(Counting):
        np_random = property(lambda self: 1 / 0)

    with closing(wrap(cls([Unreadable]), tmp_path)) as envs:
        envs.reset(), envs.step([0])
    assert "ZeroDivisionError" in cli("show", tmp_path).out


@each_class
def test_a_final_observation_that_its_space_cannot_hold_is_not_cut(tmp_path, cls):
    space = spaces.Box(0, 9, (1,), np.int8)
    run = played(tmp_path, cls, space, lambda env: np.array([300 if env.t == 3 else env.t]))
    assert [episode.final_observation.item() for episode in run] == [300, 300]
