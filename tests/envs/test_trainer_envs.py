import time

import ale_py
import gymnasium
import minigrid
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from launch.config import Config
from launch.rollout import Lumps
from recorder import Recorder, open_run
from recorder._envs.catalog import EnvChoice
from support import ROUTE, sha256

gymnasium.register_envs(ale_py)
gymnasium.register_envs(minigrid)


def test_the_known_route_is_recorded_with_two_rooms_and_400_points(tmp_path):
    steps = {"rollout_steps": len(ROUTE), "max_episode_steps": len(ROUTE)}
    config = Config(
        env="ALE/MontezumaRevenge-v5", sticky_actions=0, num_envs=1, num_lumps=1, **steps
    )
    actions = iter(ROUTE)
    rollout = Lumps(config, [0]).collect(lambda observations: [next(actions)])
    with Recorder(tmp_path, 1) as recorder:
        buffers = {"rewards": rollout.rewards, "room": rollout.rooms}
        recorder.record(buffers, ends=rollout.ends, layout="time_major")
    summary = open_run(tmp_path).first_in_room(0)
    assert (summary.rooms, summary.score) == ({0, 1}, 400)
    assert 257 < summary.room_steps[0] < len(ROUTE)


@pytest.mark.parametrize("game", ["MontezumaRevenge", "Riverraid"])
def test_atari_gives_the_frames_of_gymnasiums_preprocessing(game):
    ours = EnvChoice(id=f"ALE/{game}-v5", sticky_actions=0).make()
    stock = gymnasium.make(f"ALE/{game}-v5", frameskip=1, repeat_action_probability=0)
    stock = FrameStackObservation(AtariPreprocessing(stock, noop_max=0), 4, padding_type="zero")
    assert np.array_equal(ours.reset(seed=0)[0], stock.reset(seed=0)[0])
    for action in np.random.default_rng(0).integers(18, size=200):
        np.testing.assert_equal(ours.step(action)[:4], stock.step(action)[:4])


def test_a_seed_alone_decides_an_episode_with_sticky_actions():
    env = EnvChoice(id="ALE/Solaris-v5").make()

    def play(seed):
        env.reset(seed=seed)
        return [sha256(env.step(action)[0]) for action in [*range(18)] * 6]

    first = play(1)
    assert play(2) != first
    assert play(1) == first


@pytest.mark.parametrize(("game", "info"), [("Pitfall", {"room": 196}), ("Pong", {})])
def test_rooms_come_from_the_ram_of_games_that_have_them(game, info):
    assert EnvChoice(id=f"ALE/{game}-v5").make().reset(seed=0)[1] == info


def test_multiroom_gives_the_stock_views_and_the_agents_room():
    ours, stock = EnvChoice(id=Config().env).make(), gymnasium.make(Config().env)
    rooms, random = set(), np.random.default_rng(0)
    for seed in range(25):
        observation, info = ours.reset(seed=seed)
        assert np.array_equal(observation, stock.reset(seed=seed)[0]["image"])
        assert info["room"] == 0
        for action in random.choice([0, 1, 2, 2, 2, 5], 80):
            observation, *_, info = ours.step(action)
            assert np.array_equal(observation, stock.step(action)[0]["image"])
            room = stock.unwrapped.rooms[info["room"]]
            inside = np.subtract(stock.unwrapped.agent_pos, room.top)
            assert ((inside >= 0) & (inside < room.size)).all()
            rooms.add(info["room"])
    assert rooms >= {0, 1}


def test_the_clock_truncates_on_the_first_step_at_its_limit(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    env = EnvChoice(id="Pendulum-v1", max_episode_seconds=3).make()
    for _ in range(2):
        env.reset(seed=0)
        flags = []
        for _ in range(3):
            now[0] += 1
            flags.append(env.step([0.0])[3])
        assert flags == [False, False, True]
