"""What an env gives at a reset or a step is stored as it was, or refused by name."""

import dataclasses
import functools
import gc
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from hooks.strict import recording, strict_wrap
from recorder import Recorder, open_run, wrap
from recorder._envs.describe import recipe_of
from support import Toy, keep_all


class Changed(gymnasium.Wrapper):
    """Replaces one of the five values of a step with `change(t, value)`."""

    def __init__(self, env, index, change):
        super().__init__(env)
        self.index, self.change = index, change

    def step(self, action):
        result = list(self.env.step(action))
        result[self.index] = self.change(self.unwrapped.t, result[self.index])
        return tuple(result)


class Batched(VectorEnv):
    """Envs in step, with episodes of three steps. `change` may replace a step's values."""

    single_observation_space = spaces.Box(0, 9, (1,))
    single_action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, num_envs, change=lambda t, result: None):
        self.num_envs, self.change, self.autoreset_mode = num_envs, change, AutoresetMode.DISABLED

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros((self.num_envs, 1), "f4"), {}

    def step(self, actions):
        self.t += 1
        ones = np.ones(self.num_envs, "f4")
        result = [self.t * ones[:, None], ones, self.t * ones == 3, ones == 0, {}]
        self.change(self.t, result)
        return tuple(result)


def play(env, steps, action=0, **reset):
    env.reset(**reset)
    for _ in range(steps):
        env.step(action)


@pytest.mark.parametrize(("index", "name"), [(2, "terminated"), (3, "truncated")])
@pytest.mark.parametrize("flags", [(False, False), [False, True], {"a": False}, np.zeros(2, bool)])
def test_a_flag_for_each_agent_is_refused_and_the_rows_before_are_stored(
    tmp_path, index, name, flags
):
    inner = Changed(Toy(9), index, lambda t, flag: flags if t == 3 else flag)
    with strict_wrap(inner, tmp_path) as env:
        with pytest.raises(ValueError, match=f"{name} is .* at step 2, expected one flag"):
            play(env, 3)
        env.reset()
    assert [(s.length, s.terminated) for s in open_run(tmp_path).summaries] == [(2, False)]


@pytest.mark.parametrize("form", [lambda flag: (flag,), np.atleast_1d, np.bool_, int])
def test_one_flag_may_come_in_any_form(tmp_path, form):
    with strict_wrap(Changed(Toy(), 2, lambda t, flag: form(flag)), tmp_path) as env:
        play(env, 3)
    assert [(s.length, s.terminated) for s in open_run(tmp_path).summaries] == [(3, True)]


@pytest.mark.parametrize(
    ("rewards", "stored"),
    [
        ([np.float32([0.5]), np.float32([2]), -10.0], [[0.5], [2], [-10]]),
        ([0.5, np.float32([[2]]), -10], [0.5, 2, -10]),
    ],
)
def test_a_reward_may_be_a_number_now_and_an_array_then(tmp_path, rewards, stored):
    with strict_wrap(Changed(Toy(), 1, lambda t, _: rewards[t - 1]), tmp_path) as env:
        play(env, 3)
    (episode,) = open_run(tmp_path)
    assert (episode["rewards"].tolist(), episode.summary.score) == (stored, -7.5)


@pytest.mark.parametrize("reward", [None, "much", (1.0, 2.0)])
def test_a_reward_that_is_no_number_is_refused_by_name(tmp_path, reward):
    with strict_wrap(Changed(Toy(9), 1, lambda t, r: reward if t == 3 else r), tmp_path) as env:
        with pytest.raises(ValueError, match="rewards cannot be stored at step 2"):
            play(env, 3)
        env.reset()
    assert open_run(tmp_path)[0]["rewards"].tolist() == [1, 1]


def test_a_fraction_in_a_tracked_column_names_its_step(tmp_path):
    def columns(observation, info):
        return {"cell": 0.5 if observation[0] == 5 else float(observation[0])}

    with strict_wrap(Toy(9), tmp_path, columns=columns, track=["cell"]) as env:
        with pytest.raises(ValueError, match=r"step 4, track names 'cell', which holds 0\.5"):
            play(env, 9)
        env.reset()
    run = open_run(tmp_path)
    assert run[0]["cell"].tolist() == run.visits("cell")["value"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (1, np.ones(3), r"rewards cannot be stored.*expected \(2, \.\.\.\)"),
        (1, np.array([None, 1.0]), "rewards cannot be stored.*expected numbers"),
        (2, np.zeros((2, 2), bool), "terminated is .* one flag for each of 2 envs"),
        (3, False, "truncated is False"),
    ],
)
def test_a_vector_envs_bad_step_is_refused_and_the_rows_before_are_stored(
    tmp_path, index, value, message
):
    def change(t, result):
        result[index] = value if t == 3 else result[index]

    with recording(Batched(2, change), tmp_path) as envs:
        with pytest.raises(ValueError, match=f"(?s)At step 2 of the vector env, {message}"):
            play(envs, 3, np.zeros((2, 2)))
        envs.reset()
    assert [episode["rewards"].tolist() for episode in open_run(tmp_path)] == [[1, 1]] * 2


def test_a_vector_envs_rewards_may_gain_an_axis(tmp_path):
    def change(t, result):
        result[1] = np.full((2, 1), 5.0) if t == 2 else result[1]

    with recording(Batched(2, change), tmp_path) as envs:
        play(envs, 3, np.zeros((2, 2)))
    assert [episode["rewards"].tolist() for episode in open_run(tmp_path)] == [[1, 5, 1]] * 2


def test_an_action_without_the_axis_of_the_envs_is_stored_only_for_one_env(tmp_path):
    with recording(Batched(1), tmp_path / "one") as envs:
        play(envs, 2, np.float32([0.5, 1]))
        envs.step(np.float32([[0, -1]]))
    assert open_run(tmp_path / "one")[0]["actions"].tolist() == [[0.5, 1], [0.5, 1], [0, -1]]
    with (
        recording(Batched(3), tmp_path / "three") as envs,
        pytest.raises(ValueError, match=r"step 0.*actions"),
    ):
        play(envs, 1, np.float32([0.5, 1]))


def test_recording_goes_on_after_ctrl_c_within_a_step(tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with recording(SyncVectorEnv([lambda: Toy(4)] * 2), tmp_path) as envs:
        play(envs, 1, [0, 0])
        with monkeypatch.context() as patch:
            patch.setattr("recorder._recording.envs.columns.WrapperColumns.stored", interrupt)
            with pytest.raises(KeyboardInterrupt):
                envs.step([0, 0])
        for _ in range(7):
            envs.step([0, 0])
    stored = [episode["observations"].ravel().tolist() for episode in open_run(tmp_path)]
    assert stored == [[0], [0], [10, 11, 12, 13], [10, 11, 12, 13]]


def test_a_dataclass_in_the_place_of_a_column_is_named(tmp_path):
    state = dataclasses.make_dataclass("State", ["x"])(np.zeros(1))
    with Recorder(tmp_path / "a", 1) as recorder, pytest.raises(TypeError, match=r"State.*asdict"):
        recorder.record_step({"state": state})
    with pytest.raises(TypeError, match=r"annotate\['state'\] is a State"):
        strict_wrap(Toy(), tmp_path / "b").annotate(state=state)


class Growing(Toy):
    """Takes its spaces from `size` at each reset, as highway-env does from its config."""

    size = 1

    def reset(self, **options):
        self.observation_space = spaces.Box(0, 10_000, (self.size,), np.int64)
        self.action_space = spaces.Discrete(10 * self.size)
        return super().reset(**options)

    def observe(self):
        return super().observe().repeat(self.size)


def test_the_spaces_are_those_after_the_reset(tmp_path):
    with strict_wrap(Growing(), tmp_path, keep=keep_all) as env:
        env.unwrapped.size = 2
        play(env, 3)
        play(env, 3)
        run = open_run(tmp_path)
        assert (run.observation_space.shape, run.action_space.n) == ((2,), 20)
        env.unwrapped.size = 3
        play(env, 3)
    run = open_run(tmp_path)
    assert [episode["observations"].shape for episode in run] == [(3, 2), (3, 2), (3, 3)]
    assert [episode.final_observation.shape for episode in run] == [(2,), (2,), (3,)]
    assert run.observation_space is None


def test_a_seed_of_128_bits_replays(tmp_path, cli):
    with strict_wrap(gymnasium.make("Pendulum-v1", max_episode_steps=3), tmp_path / "a") as env:
        play(env, 3, np.float32([1]), seed=2**127 + 5)
    inner = gymnasium.make_vec("Pendulum-v1", 2, "sync", max_episode_steps=3)
    with recording(inner, tmp_path / "b") as envs:
        play(envs, 3, np.ones((2, 1), "f4"), seed=2**64 - 1)
    assert cli("replay", tmp_path / "a").out == "1 of 1 episode replayed exactly.\n"
    assert cli("replay", tmp_path / "b").out == "2 of 2 episodes replayed exactly.\n"


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_info_of_each_reset_is_stored(tmp_path, mode):
    def make():
        toy = Toy(2, info=lambda t: {"legal": np.int8([t, toy.episode]), "other": 1})
        return toy

    if mode is None:
        with strict_wrap(make(), tmp_path, info_keys=["legal"], keep=keep_all) as env:
            play(env, 2)
            play(env, 2)
    else:
        inner = SyncVectorEnv([make], autoreset_mode=mode)
        with recording(inner, tmp_path, info_keys=["legal"]) as envs:
            play(envs, 5, [0])
    firsts = [episode._stored.reset["infos"] for episode in open_run(tmp_path)]
    np.testing.assert_equal(firsts, [{"infos/legal": [0, 0]}, {"infos/legal": [0, 1]}])


def test_dropping_observations_that_no_replay_brings_back_gets_one_warning(tmp_path, caplog):
    with strict_wrap(Toy(), tmp_path / "a", observations=False) as env:
        play(env, 3)
        play(env, 3)
    strict_wrap(SyncVectorEnv([Toy]), tmp_path / "b", observations=False).close()
    with strict_wrap(gymnasium.make("CartPole-v1"), tmp_path / "c", observations=False) as env:
        env.reset()
    assert ["observations=False" in message for message in caplog.messages] == [True, True]


def test_an_env_of_the_old_gym_api_is_sent_to_shimmy(tmp_path):
    old = type("Old", (), {"step": None, "reset": None})()
    with pytest.raises(TypeError, match="Shimmy"):
        strict_wrap(old, tmp_path)
    pool = type("Pool", (Toy,), {"__module__": "envpool.python"})()
    with pytest.raises(TypeError, match="upgrade EnvPool"):
        strict_wrap(pool, tmp_path)
    pool.is_vector_env = True
    with pytest.raises(TypeError, match="upgrade EnvPool"):
        strict_wrap(pool, tmp_path)


def test_the_metadata_and_the_spec_of_an_old_gym_env_are_not_relied_on(tmp_path):
    inner = Toy()
    inner.metadata, inner.spec = None, object()
    with strict_wrap(inner, tmp_path) as env:
        play(env, 3)
    assert open_run(tmp_path)[0].summary.score == 3


def test_an_env_that_is_registered_as_a_partial_replays(tmp_path, monkeypatch):
    from gymnasium.envs.classic_control import PendulumEnv

    spec = gymnasium.envs.registration.EnvSpec("Moon-v0", functools.partial(PendulumEnv, g=1.6))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    recipe = recipe_of(spec.id)
    assert recipe.entry_point == "gymnasium.envs.classic_control.pendulum:PendulumEnv"
    older = dataclasses.replace(recipe, entry_point="functools:partial")
    assert recipe.make().unwrapped.g == older.make(allow_import=True).unwrapped.g == 1.6


def test_a_refused_env_stays_open(tmp_path, monkeypatch):
    def closes(env):  # as in Gymnasium 1.2.0
        if not getattr(env, "closed", True):
            env.close()

    monkeypatch.setattr(VectorEnv, "__del__", closes, raising=False)
    closed = []
    inner = Toy()
    inner.num_envs, inner.close = 2, lambda: closed.append(True)
    inner.single_observation_space = inner.single_action_space = inner.action_space
    with pytest.raises(ValueError, match="autoreset_mode"):
        strict_wrap(inner, tmp_path)
    gc.collect()
    assert not closed


def test_restoring_the_start_notices_a_setting_that_was_changed_from_outside(tmp_path):
    with strict_wrap(gymnasium.make("Pendulum-v1", max_episode_steps=3), tmp_path) as env:
        env.unwrapped.m = 3.0
        play(env, 3, np.float32([1]), seed=0)
    with pytest.raises(ValueError, match=r"differs at step 1.*set_attr"):
        open_run(tmp_path)[0].restore(0)


def test_rewards_are_not_blamed_if_the_observation_differs_too(tmp_path):
    with strict_wrap(gymnasium.make("Pendulum-v1", max_episode_steps=3), tmp_path) as env:
        env.unwrapped.max_torque = 0.5
        play(env, 3, np.float32([1]), seed=0)
    with pytest.raises(ValueError, match="next observation differs too") as caught:
        open_run(tmp_path)[0].restore(1)
    assert "clipped" not in str(caught.value)


@pytest.mark.parametrize("hook", ["single", "vector", "vector with stats"])
def test_only_an_episode_that_the_env_ended_is_whole(tmp_path, hook):
    options = {
        "keep_unfinished": True,
        "stats": {"n": ("rewards", "sum")} if "stats" in hook else {},
    }
    inner = Toy() if hook == "single" else SyncVectorEnv([Toy])
    with closing(strict_wrap(inner, tmp_path, **options)) as env:
        for steps in (3, 2, 1):
            play(env, steps, 0 if hook == "single" else [0])
    found = [(summary.length, summary.cut_short) for summary in open_run(tmp_path).summaries]
    assert found == [(3, False), (2, True), (1, True)]


@pytest.mark.parametrize(
    ("index", "value", "cause"),
    [(2, (False, False), "terminated is (False, False)"), (1, None, "rewards cannot be stored")],
)
@pytest.mark.parametrize("is_vector", [False, True])
def test_by_default_a_refused_step_is_one_warning_and_a_gap(
    tmp_path, caplog, index, value, cause, is_vector
):
    is_broken = True

    def change(t, result):
        result[index] = value if is_broken and t == 3 else result[index]

    if is_vector:
        env, action = wrap(Batched(1, change), tmp_path, keep=keep_all), np.zeros((1, 2))
    else:
        inner = Changed(Toy(), index, lambda t, given: value if is_broken and t == 3 else given)
        env, action = wrap(inner, tmp_path, keep=keep_all), 0
    play(env, 3, action)
    play(env, 3, action)
    assert sum(cause in message for message in caplog.messages) == 1
    is_broken = False
    play(env, 3, action)
    env.close()
    found = [(e["rewards"].tolist(), e.summary.cut_short) for e in open_run(tmp_path)]
    assert found == [([1, 1], True), ([1, 1], True), ([1, 1, 1], False)]
    assert "2 steps were not recorded" in caplog.messages[-1]


def test_an_env_may_take_new_spaces_at_its_first_reset(tmp_path):
    with wrap(Growing(), tmp_path) as env:
        env.unwrapped.size = 2
        play(env, 3)
    run = open_run(tmp_path)
    assert (run.observation_space.shape, run[0]["observations"].shape) == ((2,), (3, 2))
