"""`wrap` around real vector envs, with single envs as the oracle; spaces, lumps and refusals."""

from contextlib import closing
from functools import partial

import ale_py
import gymnasium
import minigrid  # noqa: F401
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from hooks.strict import recording, strict_wrap
from recorder import open_run
from recorder._data.names import map_leaves
from recorder._envs.spaces import build_space
from support import Toy, keep_all

gymnasium.register_envs(ale_py)


def record(folder, inner, steps, seed=100):
    """Random play; returns the run, and what each step returned."""
    results = []
    with recording(inner, folder) as env:
        env.action_space.seed(0)
        env.reset(seed=seed)
        for _ in range(steps):
            results.append(env.step(env.action_space.sample()))
            done = results[-1][2] | results[-1][3]
            if getattr(inner, "autoreset_mode", None) is AutoresetMode.DISABLED and done.any():
                env.reset(options={"reset_mask": done})
    return open_run(folder), results


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize(
    ("env_id", "cls"),
    [
        ("CartPole-v1", SyncVectorEnv),
        ("CartPole-v1", AsyncVectorEnv),
        ("MiniGrid-MultiRoom-N2-S4-v0", SyncVectorEnv),
        ("ALE/MontezumaRevenge-v5", SyncVectorEnv),
    ],
)
def test_episodes_equal_those_of_single_envs(tmp_path, env_id, cls, mode):
    make = partial(gymnasium.make, env_id, max_episode_steps=20)
    run, _ = record(tmp_path, cls([make] * 2, autoreset_mode=mode), 45)
    for index in range(2):
        single, episodes = make(), [e for e in run if e.summary.env == index]
        assert len(episodes) >= 2
        for number, episode in enumerate(episodes):
            observation, _ = single.reset(seed=None if number else 100 + index)
            stored, rewards = episode["observations"], episode["rewards"]
            for t, action in enumerate(episode["actions"]):
                np.testing.assert_equal(map_leaves(lambda leaf, t=t: leaf[t], stored), observation)
                observation, reward, terminated, truncated, _ = single.step(action)
                assert reward == rewards[t]
            np.testing.assert_equal(episode.final_observation, observation)
            assert (episode.summary.terminated, episode.summary.truncated) == (
                terminated,
                truncated,
            )


def test_native_cartpole_even_though_it_ignores_the_reset_mask(tmp_path):
    with recording(gymnasium.make_vec("CartPole-v1", 3), tmp_path) as env:
        for mask in (None, {"reset_mask": np.array([True, False, False])}):
            env.reset(seed=1, options=mask)
            for _ in range(30 if mask else 2):
                env.step(np.ones(3, int))
    run, single = open_run(tmp_path), gymnasium.make("CartPole-v1").unwrapped
    assert [(s.length, s.truncated, s.seed) for s in run.summaries[:3]] == [(2, True, None)] * 3
    assert len(run) > 6
    for episode in run:
        single.reset()
        single.state = episode["observations"][0].astype(float)
        last = [single.step(action) for action in episode["actions"]][-1]
        np.testing.assert_allclose(episode.final_observation, last[0], atol=1e-5)


def test_native_atari_gives_the_same_first_episodes_in_both_modes(tmp_path):
    options = {"max_num_frames_per_episode": 120, "noop_max": 0, "num_threads": 1}
    options |= {"reward_clipping": False, "repeat_action_probability": 0.0}
    envs = [
        gymnasium.make_vec("ALE/Breakout-v5", 2, autoreset_mode=m, **options)
        for m in ("NextStep", "SameStep")
    ]
    runs = [record(tmp_path / str(n), env, 70)[0] for n, env in enumerate(envs)]
    for run in runs:
        assert len(run) == 4
        for episode in run:
            stack = np.concatenate([episode["observations"], episode.final_observation[None]])
            assert not stack[0, 0].any()
            assert np.array_equal(stack[1:, :-1], stack[:-1, 1:])
    assert np.array_equal(runs[0][0]["observations"], runs[1][0]["observations"])


class Sampler(gymnasium.Env):
    def __init__(self, space):
        self.observation_space = self.action_space = space
        self.seen = []

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.seen.append(self.observation_space.sample())
        return self.seen[-1], {}

    def step(self, action):
        self.seen.append(action)
        return action, 0.0, len(self.seen) == 4, False, {}


PARTS = {
    "box": spaces.Box(np.float32([0, -np.inf]), np.float32([1, 5])),
    "discrete": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 5]),
    "binary": spaces.MultiBinary([2, 2]),
    "text": spaces.Text(9),
}


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    "space",
    [*PARTS.values(), spaces.Dict(PARTS), spaces.Tuple([PARTS["text"], spaces.Dict(PARTS)])],
)
def test_every_kind_of_space(tmp_path, space, mode):
    single = Sampler(space)
    (episode,), _ = record(tmp_path, SyncVectorEnv([lambda: single], autoreset_mode=mode), 3)
    for t in range(3):
        for name, expected in (("observations", single.seen[t]), ("actions", single.seen[t + 1])):
            np.testing.assert_equal(map_leaves(lambda leaf, t=t: leaf[t], episode[name]), expected)
    np.testing.assert_equal(episode.final_observation, single.seen[3])
    assert build_space(episode._stored.recipe["observation_space"]) == space


def test_the_caller_gets_exactly_what_the_env_returned(tmp_path):
    def make():
        return SyncVectorEnv(
            [partial(Toy, info=lambda t: {"room": t})] * 2, autoreset_mode="SameStep"
        )

    _, results = record(tmp_path, make(), 7)
    bare = make()
    bare.reset(seed=100)
    assert all(data_equivalence(result, bare.step([0, 0]), exact=True) for result in results)


def test_lumps_share_a_run_and_unfinished_episodes_keep_their_seeds(tmp_path):
    makers = [[Toy], [partial(Toy, 2, info=lambda t: {"room": t})] * 2]
    lumps = [strict_wrap(SyncVectorEnv(each), tmp_path, keep=keep_all) for each in makers]
    for lump in lumps:
        lump.reset(seed=5)
    for _ in range(2):
        for lump in lumps:
            lump.step([0] * lump.num_envs)
    for lump in reversed(lumps):
        lump.close()
    run = open_run(tmp_path)
    found = [(s.env, s.length, s.seed, s.terminated, s.rooms) for s in run.summaries]
    assert found == [
        (1, 2, 5, True, {0, 1, 2}),
        (2, 2, 6, True, {0, 1, 2}),
        (0, 2, 5, False, set()),
    ]
    assert run[2].final_observation.item() == 2


def test_an_async_env_whose_spec_holds_code_keeps_running(tmp_path):
    def make():
        env = gymnasium.make("CartPole-v1", max_episode_steps=3)
        return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)

    run, _ = record(tmp_path, AsyncVectorEnv([make]), 3)
    assert run[0].summary.score == 6


class Homemade(VectorEnv):
    num_envs = 1
    single_observation_space = single_action_space = spaces.Discrete(2)


def test_refusals_name_the_fix(tmp_path):
    AtariVectorEnv("breakout", 1)  # writes its mode into the dict that Homemade inherits
    for env, options, message in [
        (Homemade(), {}, "autoreset_mode="),
        (SyncVectorEnv([lambda: Sampler(spaces.Sequence(PARTS["box"]))]), {}, "fixed shape"),
        (SyncVectorEnv([Toy]), {"info_keys": "lives"}, r"\['lives'\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            strict_wrap(env, tmp_path, **options)
    env = strict_wrap(Homemade(), tmp_path, autoreset_mode="same_step")
    with closing(env), pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0])
