import random
import threading
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

from recorder import Recorder, SeedEachEpisode, open_run, wrap
from recorder._envs.describe import recipe_of
from support import add_episode, keep_all, record_env

TAXI = "Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3"


class TwoGoals(CartPoleEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.float32([observation[0], action]), *rest


class Noisy(CartPoleEnv):
    def step(self, action):
        return super().step(random.randrange(2))


class Windy(CartPoleEnv):
    """Each episode's force is greater than the last one's."""

    def reset(self, **options):
        self.force_mag += 1
        return super().reset(**options)


for cls in (TwoGoals, Noisy, Windy):
    gymnasium.register(f"{cls.__name__}-v0", cls, disable_env_checker=True)


def carry_on(episode, step):
    """Check that the recorded actions, from `step` on, give the recorded rest."""
    env, observation = episode.restore(step)
    observations, flags = [observation], None
    for action, stored in zip(episode["actions"][step:], episode["rewards"][step:], strict=True):
        observation, reward, *flags, _ = env.step(action)
        observations.append(observation)
        assert np.asarray(reward, stored.dtype) == stored
    env.close()
    expected = [*episode["observations"][step:], episode.final_observation]
    np.testing.assert_array_equal(observations, expected)
    assert flags in (None, [episode.summary.terminated, episode.summary.truncated])


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "FrozenLake-v1", TAXI])
def test_carrying_on_from_any_step_gives_the_recorded_rest(tmp_path, env_id):
    run = record_env(tmp_path, env_id, 30, max_episode_steps=7, wrappers=[SeedEachEpisode])
    for episode in (run[-1], run[2]):
        for step in range(len(episode) + 1):
            carry_on(episode, step)


@pytest.mark.slow
def test_sticky_actions_and_the_time_limit_carry_on_too(montezuma):
    episode = open_run(montezuma).select(where=lambda summary: not summary.cut_short)[-1]
    assert episode.summary.truncated
    for step in (0, 17, 49):
        carry_on(episode, step)


@pytest.mark.slow
def test_an_unseeded_game_with_sticky_actions_carries_on(tmp_path):
    game = gymnasium.make("ale_py:ALE/Seaquest-v5", obs_type="ram", max_episode_steps=40)
    with wrap(game, tmp_path, keep=keep_all, on_error="raise") as env:
        for actions in np.random.default_rng(0).integers(18, size=(2, 40)):
            env.reset()
            for action in actions:
                env.step(action)
    episode = open_run(tmp_path)[1]
    assert episode.summary.seed is None
    carry_on(episode, 23)


def test_restored_envs_are_independent_and_can_render(tmp_path):
    episode = record_env(tmp_path, "FrozenLake-v1", is_slippery=False)[0]
    first, _ = episode.restore(render_mode="ansi")
    second, _ = episode.restore()
    assert (first.step(1)[0], second.step(2)[0]) == (4, 1)
    assert "(Down)" in first.render()


def test_restore_refuses_what_it_cannot_do(tmp_path):
    run = record_env(tmp_path, "CartPole-v1", 100)
    for step in (-1, len(run[0]) + 1):
        with pytest.raises(ValueError, match=f"step is {step}, expected 0 to {len(run[0])}"):
            run[0].restore(step)
    with pytest.raises(TypeError):
        run[0].restore(1.5)
    windy = record_env(tmp_path / "windy", "Windy-v0", 100, 1, wrappers=[SeedEachEpisode])
    with pytest.raises(ValueError, match="differs at step 1"):
        windy[1].restore(3)


def by_hand(folder, change, **end):
    """One CartPole episode of three steps, with its columns as `change` leaves them."""
    env = gymnasium.make("CartPole-v1")
    observations = [env.reset(seed=3)[0], *(env.step(1)[0] for _ in range(2))]
    columns = {"observations": np.array(observations), "actions": [1] * 3, "rewards": [1.0] * 3}
    metadata = {"env_recipe": recipe_of("CartPole-v1").as_stored()}
    with Recorder(folder, 1, keep=keep_all, metadata=metadata) as recorder:
        add_episode(recorder, change(columns), seed=3, **end)
    return folder


def test_replay_says_what_it_compared(tmp_path, cli):
    whole = cli("replay", by_hand(tmp_path / "a", dict, terminated=False))
    assert whole.err == "Compared: observations, rewards, endings.\n"
    assert whole.out == "1 of 1 episode replayed exactly.\n"
    blind = cli("replay", by_hand(tmp_path / "b", lambda c: {k: c[k] for k in list(c)[1:]}))
    assert blind.err == "Compared: rewards.\n"
    assert "exactly" not in blind.out
    assert "1 had no observations to compare" in blind.out


@pytest.mark.parametrize(
    ("column", "change", "cause"),
    [
        ("rewards", lambda rewards: np.divide(rewards, 10), "clipped, scaled or shaped"),
        ("observations", lambda rows: rows[:, :2], "another form"),
        ("observations", lambda rows: {"state": rows}, "another form"),
        ("observations", lambda rows: np.nextafter(rows, np.float32(9)), "only by rounding"),
        ("observations", lambda rows: rows * 2, "observations were changed outside the env"),
        ("actions", lambda actions: [0, 1, 1], "other actions"),
    ],
)
def test_a_difference_comes_with_its_likely_cause(tmp_path, cli, column, change, cause):
    by_hand(tmp_path, lambda columns: columns | {column: change(columns[column])})
    assert cause in cli("replay", tmp_path, status=1).out


def test_an_env_that_is_random_is_told_from_one_that_remembers(tmp_path, cli, monkeypatch):
    draws = iter([1] * 8 + [0, 1, 1] * 99)  # the recording, and then each replay another way
    monkeypatch.setattr(random, "randrange", lambda _: next(draws))
    record_env(tmp_path / "noisy", "Noisy-v0", 8, 1, max_episode_steps=8)
    assert "two replays differ from each other" in cli("replay", tmp_path / "noisy", status=1).out
    record_env(tmp_path / "windy", "Windy-v0", 100, 1, wrappers=[SeedEachEpisode])
    assert "remembers earlier episodes" in cli("replay", tmp_path / "windy", status=1).out


def test_vector_rewards_replay(tmp_path, cli):
    env = gymnasium.make("TwoGoals-v0")
    env.reset(seed=3)
    rewards = [env.step(1)[1] for _ in range(3)]
    metadata = {"env_recipe": recipe_of(env).as_stored()}
    with Recorder(tmp_path, 1, keep=keep_all, metadata=metadata) as recorder:
        add_episode(recorder, {"actions": [1, 1, 1], "rewards": rewards}, seed=3)
        add_episode(recorder, {"actions": [1, 1, 1], "rewards": np.fliplr(rewards)}, seed=3)
    first, last = cli("replay", tmp_path, status=1).out.splitlines()
    assert first.startswith("Episode 0:1 differs at step 0: the reward is")
    assert last.startswith("1 of 2 episodes")


class OldStyle(gymnasium.Env):
    """Seeds a RandomState, and reuses one info for ever."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self):
        self.info = {"nested": {"t": np.zeros(1)}, "lock": threading.Lock()}

    def reset(self, *, seed=None, options=None):
        self.info["nested"]["t"][0] = 0
        return np.random.RandomState(seed).randint(2), self.info

    def step(self, action):
        self.info["nested"]["t"][0] += 1
        return 0, 0.0, True, False, self.info


def test_small_seeds_suit_a_random_state_and_the_last_info_survives_the_reset(tmp_path):
    envs = gymnasium.vector.SyncVectorEnv(
        [lambda: SeedEachEpisode(OldStyle(), seed=0, bits=32)], autoreset_mode="SameStep"
    )
    with closing(wrap(envs, tmp_path, on_error="raise")) as envs:
        envs.reset()
        lasts = [envs.step(np.array([0]))[4]["final_info"]["nested"]["t"].item() for _ in range(9)]
    assert lasts == [1] * 9
    assert 2**28 < max(open_run(tmp_path).table()["seed"]) < 2**32
    with pytest.raises(ValueError, match="bits is 64"):
        SeedEachEpisode(OldStyle(), bits=64)
