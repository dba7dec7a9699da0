"""Faults that users of other recorders have hit, in each autoreset mode."""

import random
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from hooks.strict import kept_summaries, recording, strict_wrap
from recorder import open_run
from support import Toy

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
each_mode = pytest.mark.parametrize("mode", [NEXT, SAME, DISABLED])
each_class = pytest.mark.parametrize("cls", [SyncVectorEnv, AsyncVectorEnv])


def drive(env, mode, steps, act=lambda t: 0, seed=None):
    """Play `steps` steps; return every observation."""
    seen = [np.array(env.reset(seed=seed)[0])]
    for t in range(steps):
        action = act(t)
        batch = (
            (action,) * env.num_envs if isinstance(action, str) else np.full(env.num_envs, action)
        )
        observation, _, terminated, truncated, _ = env.step(batch)
        seen.append(np.array(observation))
        if mode is DISABLED and (terminated | truncated).any():
            env.reset(options={"reset_mask": terminated | truncated})
    return seen


@pytest.fixture
def play(tmp_path):
    def call(makers, mode, steps, *, cls=SyncVectorEnv, info_keys=(), copy=True, **options):
        inner = cls(makers, autoreset_mode=mode, copy=copy)
        with recording(inner, tmp_path, info_keys=info_keys) as env:
            drive(env, mode, steps, **options)
        return open_run(tmp_path)

    return call


def flat(episode):
    return episode["observations"].ravel().tolist()


@each_mode
@each_class
def test_envs_end_apart(play, mode, cls):
    run = play([partial(Toy, 2), partial(Toy, 3)], mode, 8 if mode is NEXT else 6, cls=cls)
    assert sorted((s.env, s.length) for s in kept_summaries(run)) == [(0, 2)] * 3 + [(1, 3)] * 2


def test_the_reset_step_is_not_counted(play):
    run = play([Toy], NEXT, 15, act=lambda t: 7 if t % 4 == 3 else 1)
    assert [episode["actions"].tolist() for episode in run] == [[1, 1, 1]] * 4
    assert [s.start_step for s in kept_summaries(run)] == [0, 3, 6, 9]


@each_mode
@each_class
@pytest.mark.parametrize("copy", [True, False])
def test_first_steps_and_last_observations(play, mode, cls, copy):
    run = play([Toy], mode, 11 if mode is NEXT else 9, cls=cls, copy=copy)
    assert [flat(episode) for episode in run] == [[0, 1, 2], [10, 11, 12], [20, 21, 22]]
    assert [episode.final_observation.item() for episode in run] == [3, 13, 23]
    assert {(s.score, s.terminated, s.truncated) for s in kept_summaries(run)} == {(3, True, False)}
    assert run[0].columns == ("observations", "actions", "rewards")


@each_mode
def test_a_one_step_episode(play, mode):
    episode = play([partial(Toy, 1)], mode, 4)[1]
    assert (flat(episode), episode.final_observation.item()) == ([10], 11)


@each_mode
def test_rewards_line_up_with_actions(play, mode):
    episode = play([partial(Toy, pay_action=True)], mode, 3, act=lambda t: 4 + t)[0]
    assert episode["rewards"].tolist() == episode["actions"].tolist() == [4, 5, 6]


@each_mode
@each_class
def test_a_reused_array(play, mode, cls, caplog):
    episode = play([partial(Toy, reuse=True)], mode, 3, cls=cls, copy=False)[0]
    assert flat(episode) == [0, 1, 2]
    assert (episode.final_observation.item(), caplog.text) == (3, "")


@each_mode
@pytest.mark.parametrize("step", [1, 2, 3])
def test_info_keys_come_and_go(play, mode, step):
    makers = [partial(Toy, info=lambda t: {"x": 0.5} if t == step else {}), Toy]
    run = play(makers, mode, 7, info_keys=["x"])
    given = np.arange(1, 4) == step
    assert len(run) == 4
    for episode in run:
        present = given & (episode.summary.env == 0)
        assert episode["infos/_x"].tolist() == present.tolist()
        np.testing.assert_array_equal(episode["infos/x"], np.where(present, 0.5, np.nan))


@each_mode
def test_info_values_of_any_kind(play, mode, caplog):
    def info(t):
        drifting = {"n": [0, 1, 2.5, 3][t], "word": "é" * t, "shape": np.zeros(t + 1)}
        return {**drifting, "stats": {"lives": 3 - t}, "flag": np.True_, "set": {t}}

    keys = ["n", "word", "stats", "flag", "set", "shape"]
    infos = play([partial(Toy, info=info)], mode, 3, info_keys=keys)[0]["infos"]
    assert infos["n"].tolist() == [1, 2.5, 3]
    assert infos["word"].tolist() == ["é", "éé", "ééé"]
    assert infos["stats"]["lives"].tolist() == [2, 1, 0]
    assert infos["flag"].tolist() == [True] * 3
    assert infos["_shape"].tolist() == [True, False, False]
    assert "set" not in infos
    assert caplog.text.count("infos/set") == 1


@each_mode
def test_rooms_include_the_first_and_the_last(play, mode):
    run = play([partial(Toy, info=lambda t: {"room": [9, 1, 1, 5][t]})], mode, 7)
    assert [episode["room"].tolist() for episode in run] == [[1, 1, 5]] * 2
    assert run[1].summary.room_steps == {9: 3, 1: 3, 5: 5}
    assert "_room" not in run[1]


@each_mode
@pytest.mark.parametrize("step", [1, 2])
def test_an_absent_room_is_not_room_0(play, mode, step):
    run = play([partial(Toy, info=lambda t: {"room": 4} if t == step else {}), Toy], mode, 7)
    assert [s.rooms for s in kept_summaries(run)] == [{4}, set()] * 2


@each_mode
@each_class
def test_an_early_reset_truncates_only_the_envs_that_it_hits(tmp_path, mode, cls):
    with recording(cls([Toy, partial(Toy, 5)], autoreset_mode=mode), tmp_path) as env:
        drive(env, mode, 2)
        env.reset(options={"reset_mask": np.array([True, False])})
        for _ in range(3):
            env.step(np.zeros(2, int))
    found = [(flat(e), e.final_observation.item(), e.summary.truncated) for e in open_run(tmp_path)]
    assert found == [([0, 1], 2, True), ([10, 11, 12], 13, False), ([0, 1, 2, 3, 4], 5, False)]


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_reset_just_after_the_end(tmp_path, shared_memory):
    with recording(AsyncVectorEnv([Toy], shared_memory=shared_memory), tmp_path) as env:
        drive(env, NEXT, 3)
        drive(env, NEXT, 4)
    assert [[value % 10 for value in flat(e)] for e in open_run(tmp_path)] == [[0, 1, 2]] * 2


class LifeLoss(gymnasium.Wrapper):
    """Ends an episode every third step, and resets the game only when it is over."""

    def reset(self, **options):
        game = self.unwrapped
        return self.env.reset(**options) if game.t % 9 == 0 else (game.observe(), {})

    def step(self, action):
        observation, reward, _, _, info = self.env.step(action)
        return observation, reward, self.unwrapped.t % 3 == 0, False, info


@each_mode
@pytest.mark.parametrize(("wrap", "lengths"), [(LifeLoss, [3, 3, 3]), (lambda env: env, [9])])
def test_life_loss(play, mode, wrap, lengths):
    run = play([lambda: wrap(Toy(9))], mode, 11 if mode is NEXT else 9)
    assert [len(episode) for episode in run] == lengths


@each_mode
@pytest.mark.parametrize("vectorization", ["sync", "async"])
def test_recording_does_not_change_the_experiment(tmp_path, mode, vectorization):
    def make():
        return gymnasium.make_vec("CartPole-v1", 3, vectorization, {"autoreset_mode": mode})

    bare, inner = make(), make()
    states = random.getstate(), str(np.random.get_state())  # noqa: NPY002
    with closing(bare), closing(strict_wrap(inner, tmp_path)) as recorded:
        seen = [drive(env, mode, 60, seed=1) for env in (bare, recorded)]
    np.testing.assert_array_equal(*seen)
    assert sum(s.terminated for s in open_run(tmp_path).summaries) >= 15
    assert states == (random.getstate(), str(np.random.get_state()))  # noqa: NPY002


@each_mode
def test_text_actions(play, mode):
    def make():
        env = Toy()
        env.action_space = spaces.Text(5, charset="anélog")
        return env

    assert play([make], mode, 3, act=["a", "né", "long"].__getitem__)[0]["actions"].tolist() == [
        *("a", "né", "long")
    ]


@each_mode
@each_class
def test_only_real_seeds_are_stored(play, mode, cls):
    reporting = partial(Toy, info=lambda t: {} if t else {"seed": 7})
    run = play([Toy, Toy, Toy, reporting], mode, 7, cls=cls, seed=100)
    assert [s.seed for s in kept_summaries(run)] == [100, 101, 102, 103, None, None, None, None]
