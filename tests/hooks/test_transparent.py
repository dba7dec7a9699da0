"""The env gets the caller's very arguments and attributes."""

from contextlib import closing

import gymnasium
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder import open_run, wrap
from support import Toy, keep_all


class Listens(Toy):
    def __init__(self):
        super().__init__()
        self.heard = []

    def reset(self, *args, **kwargs):
        self.heard.append((args, kwargs))
        return super().reset()

    def step(self, action, **kwargs):
        self.heard.append((action, kwargs))
        return super().step(action)


def test_the_env_gets_the_very_arguments(tmp_path):
    action, options = [1], {"level": 2}
    with wrap(Listens(), tmp_path, on_error="raise") as env:
        env.reset(), env.reset(3), env.reset(options=options), env.step(action, repeat=2)
    assert env.heard == [((), {}), ((3,), {}), ((), {"options": options}), ([1], {"repeat": 2})]
    assert env.heard[2][1]["options"] is options and env.heard[3][0] is action


def test_a_tapped_env_gets_the_very_arguments(tmp_path):
    def heard(wrapper):
        with closing(wrapper(SyncVectorEnv([Listens]))) as envs:
            envs.reset(seed=1)
            for _ in range(5):
                envs.step([0])
            return envs.envs[0].heard

    assert heard(lambda envs: wrap(envs, tmp_path)) == heard(lambda envs: envs)


@pytest.mark.parametrize("make", [Toy, lambda: SyncVectorEnv([Toy])])
def test_attributes_reach_the_env(tmp_path, make):
    inner = make()
    with closing(wrap(inner, tmp_path)) as env:
        env.level, inner._private = 5, 6
        env.metadata = {"render_fps": 7, **inner.metadata}
        assert (inner.level, env._private, inner.metadata["render_fps"]) == (5, 6, 7)
        del env.level
        assert not hasattr(inner, "level") and not hasattr(env, "level")


def test_a_wrapper_above_sets_what_it_would_without_us(tmp_path):
    with gymnasium.Wrapper(wrap(gymnasium.make("CartPole-v1"), tmp_path)) as env:
        env.set_wrapper_attr("gravity", 1.0)
        assert env.unwrapped.gravity == env.get_wrapper_attr("gravity") == 1.0


def test_asynchronous_steps_are_recorded(tmp_path):
    with closing(wrap(AsyncVectorEnv([Toy]), tmp_path, keep=keep_all, on_error="raise")) as envs:
        envs.reset_async(seed=4)
        envs.reset_wait()
        for action in range(3):
            envs.step_async([action])
            assert envs.step_wait()[4] == {}
    (episode,) = open_run(tmp_path)
    assert (episode["actions"].tolist(), episode.summary.seed) == ([0, 1, 2], 4)


def test_a_step_that_we_cannot_see_ends_the_running_episodes(tmp_path, cli):
    class Sends(SyncVectorEnv):
        def send(self, actions):
            SyncVectorEnv.step(self, actions)

    with closing(wrap(Sends([lambda: Toy(9)]), tmp_path, keep=keep_all)) as envs:
        envs.reset(), envs.step([0]), envs.send([0]), envs.step([0])
    assert [episode["observations"].tolist() for episode in open_run(tmp_path)] == [[[0]]]
    assert "stepped by send()" in cli("show", tmp_path).out
