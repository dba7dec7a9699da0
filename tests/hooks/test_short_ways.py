"""The ways that save time store what the general way stores: plain steps, and `rows_from`."""

from contextlib import closing
from dataclasses import astuple, replace

import gymnasium as gym
import numpy as np
import pytest

import recorder
from recorder._recording.envs.single import SingleRecording
from recorder._recording.sharing import Sharing
from recorder._storage.run_index import open_index


def keep_all(summary):
    return True


def timeless(summary, **changes):
    return repr(astuple(replace(summary, end_time=0.0, **changes)))


def contents(episode):
    columns = {path: episode.read(path) for path in episode.columns}
    rows = {path: (str(a.dtype), a.shape, a.tobytes()) for path, a in columns.items()}
    return rows, repr((episode.final_observation, episode.info))


class Moody(gym.Env):
    """Mostly plain, but now and then one value of a step is of another kind."""

    def __init__(self, action_space, shape):
        self.action_space, self.observation_space = action_space, gym.spaces.Box(-1, 1, shape)
        self._reused = np.zeros(shape, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        odd = {0: self._reused * np.nan, 1: self._reused.astype(np.float64)}
        return odd.get(self.np_random.integers(30), self._reused), {}

    def step(self, action):
        draw = self.np_random
        self._reused[:] = draw.uniform(-1, 1, self._reused.shape)
        result = [self._reused, float(draw.normal()), draw.random() < 0.05, False, {}]
        odd = [
            (0, self._reused * np.nan),
            (1, np.float64(0.25)),
            (1, np.float32(0.1)),
            (1, 3),
            (1, {"speed": 0.5, "fuel": -0.25}),
            (1, float("nan")),
            (2, np.bool_(False)),
            (3, True),
            (4, {"is_success": True, "reward_run": 1.5}),
            (4, {"room": int(draw.integers(3))}),
            (0, self._reused.astype(np.float64)),
            None,
        ]
        if (pick := draw.integers(400)) < len(odd):
            if odd[pick] is None:
                raise RuntimeError("The simulator has failed.")
            result[odd[pick][0]] = odd[pick][1]
        return tuple(result)


def play_moody(folder, seed):
    draw = np.random.default_rng(seed)
    space = [gym.spaces.Discrete(3), gym.spaces.Box(-1, 1, (2,))][seed % 2]
    space.seed(seed)
    with recorder.wrap(
        Moody(space, [(3,), (2, 2), (60,)][seed % 3]),
        folder,
        keep=keep_all,
        stats={"top": ("rewards", "max")},
    ) as env:
        env.reset(seed=seed)
        for _ in range(300):
            action, pick = space.sample(), draw.integers(100)
            if pick == 0:
                env.annotate(value=0.5)
            if pick < 30 and seed % 2 == 0:
                action = int(action)
            if pick == 1 and seed % 2:
                action[0] = np.inf
            try:
                is_over = any(env.step(action)[2:4])
            except RuntimeError:
                is_over = pick % 2
            if is_over or pick == 2:
                env.reset()
    run = recorder.open_run(folder)
    return (
        [timeless(s) for s in run.summaries],
        [contents(e) for e in run],
        open_index(folder).gaps(),
    )


@pytest.mark.parametrize("seed", range(12))
def test_plain_steps_store_what_the_general_way_stores(tmp_path, monkeypatch, seed):
    taken, short_way = [], SingleRecording.after_plain_step
    monkeypatch.setattr(
        SingleRecording, "after_plain_step", lambda *a: taken.append(short_way(*a)) or taken[-1]
    )
    short = play_moody(tmp_path / "short", seed)
    assert any(taken)
    monkeypatch.setattr(SingleRecording, "before_plain_step", lambda *_: None)
    assert short == play_moody(tmp_path / "general", seed)


def test_a_fault_at_an_evaluations_first_step_does_not_reach_the_loop(tmp_path, monkeypatch):
    with recorder.wrap(gym.make("CartPole-v1"), tmp_path, evaluation=True) as env:
        env.reset(seed=0)
        env.step(0)
        env.reset()
        with monkeypatch.context() as patch:
            patch.setattr(Sharing, "look", lambda *_: 1 / 0)
            env.step(0)
        env.reset()
        env.step(0)
    assert [s.length for s in recorder.open_run(tmp_path / "evaluation").summaries] == [1, 1]


def play_vector(folder, make, **options):
    with closing(recorder.wrap(make(), folder, **{"keep": keep_all} | options)) as envs:
        envs.action_space.seed(0)
        envs.reset(seed=0)
        for step in range(60):
            envs.annotate(value=np.arange(envs.num_envs) + step) if step > 40 else None
            envs.step(envs.action_space.sample())
    return recorder.open_run(folder)


def same_step(name, count):
    mode = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    return gym.make_vec(name, count, "sync", vector_kwargs=mode)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: gym.make_vec("CartPole-v1", 7), {}),
        (lambda: gym.make_vec("CartPole-v1", 520), {"keep": lambda s: s.env < 6}),
        (lambda: same_step("Blackjack-v1", 5), {"keep": lambda s: s.start_step % 5 == 0}),
        (lambda: same_step("CartPole-v1", 5), {"observations": False}),
        (lambda: gym.make_vec("CartPole-v1", 7), {"stats": {"far": ("observations", "max")}}),
        (
            lambda: same_step("CartPole-v1", 5),
            {"columns": lambda seen, _: {"cell": (seen[:, 2] * 20).astype(int)}, "track": ["cell"]},
        ),
    ],
)
def test_rows_from_leaves_all_summaries_and_the_first_envs_episodes(tmp_path, make, options):
    whole = play_vector(tmp_path / "whole", make, **options)
    part = play_vector(tmp_path / "part", make, rows_from=3, **options)
    assert not open_index(tmp_path / "part").gaps()
    summaries = [[timeless(s, id=None, reason=None) for s in r.summaries] for r in (part, whole)]
    assert summaries[0] == summaries[1]
    expected = [contents(episode) for episode in whole if episode.summary.env < 3]
    assert len(whole) > len(expected) > 0
    assert [contents(episode) for episode in part] == expected


def test_the_rules_spend_their_picks_on_envs_that_have_rows(tmp_path):
    envs = lambda: gym.make_vec("CartPole-v1", 200)  # noqa: E731
    run = play_vector(tmp_path, envs, keep=recorder.Best(1), rows_from=2)
    best = max(s.score for s in run.summaries if s.env < 2 and not s.cut_short)
    assert best < max(s.score for s in run.summaries)
    assert best in [episode.summary.score for episode in run]


class OnDevice:
    """Counts the rows that are copied off it."""

    def __init__(self, array, copied):
        self._array, self._copied = array, copied

    def __getitem__(self, index):
        return OnDevice(self._array[index], self._copied)

    def __array__(self, dtype=None, copy=None):
        self._copied.append(len(self._array))
        return self._array


def test_rows_from_slices_before_it_copies_from_a_device(tmp_path):
    copied = []

    class Device(gym.vector.VectorObservationWrapper):
        def observations(self, observations):
            return OnDevice(observations, copied)

    run = play_vector(tmp_path, lambda: Device(gym.make_vec("CartPole-v1", 50)), rows_from=4)
    assert set(copied) == {4}
    assert {episode.summary.env for episode in run} == {0, 1, 2, 3}


@pytest.mark.parametrize("rows_from", [0, -1, 1.5, "64"])
def test_a_bad_rows_from_is_refused(tmp_path, rows_from):
    with pytest.raises((TypeError, ValueError), match="rows_from"):
        recorder.wrap(gym.make_vec("CartPole-v1", 4), tmp_path, rows_from=rows_from)
    with pytest.raises(TypeError, match="rows_from is for a vector env"):
        recorder.wrap(gym.make("CartPole-v1"), tmp_path, rows_from=2)
