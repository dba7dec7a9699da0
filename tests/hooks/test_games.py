"""PettingZoo: one game is one episode, with the scores and winners of a plain loop."""

import copy
import functools
import importlib
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from recorder import open_run, wrap
from support import decode, keep_all

pettingzoo = pytest.importorskip("pettingzoo")
strict_wrap = functools.partial(wrap, keep=keep_all, on_error="raise")


def stock(name):
    """The module of one of PettingZoo's envs, such as `classic.rps`."""
    return importlib.import_module(f"pettingzoo.{name}.{name.partition('.')[2]}")


def zombies():
    return stock("butterfly.knights_archers_zombies").parallel_env(spawn_delay=7, max_cycles=200)


class Relay(pettingzoo.ParallelEnv):
    """The hare dies at step 2, the owl joins at step 3, and the game runs out at step 5."""

    metadata = {"name": "relay", "render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    possible_agents = ["hare", "snail", "owl"]  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode, self.np_random = render_mode, np.random.default_rng()
        eye = spaces.Dict(place=spaces.Discrete(9))
        self.seen = {"hare": spaces.Box(0, 9, (2,)), "snail": spaces.Box(0, 9, (1,)), "owl": eye}
        self.moves = {"hare": spaces.Discrete(4), "snail": spaces.Discrete(2)}
        self.moves["owl"] = spaces.Box(0, 1, (2,))

    def observation_space(self, agent):
        return self.seen[agent]

    def action_space(self, agent):
        return self.moves[agent]

    def observe(self, agents):
        noise = self.np_random.random(dtype=np.float32)
        every = {"hare": np.float32([self.t, noise]), "snail": np.float32([self.t])}
        return {agent: every.get(agent, {"place": self.t}) for agent in agents}

    def reset(self, seed=None, options=None):
        self.np_random = self.np_random if seed is None else np.random.default_rng(seed)
        self.agents, self.t = ["hare", "snail"], 0
        return self.observe(self.agents), {agent: {"lane": 1} for agent in self.agents}

    def step(self, actions):
        self.t += 1
        told = self.agents + ["owl"] * (self.t == 3)
        rewards = {agent: float(np.sum(actions.get(agent, 0))) for agent in told}
        dead = {agent: agent == "hare" and self.t == 2 for agent in told}
        self.agents = [agent for agent in told if not dead[agent] and self.t < 5]
        infos = {agent: {"t": self.t, "reward_time": 1.0} for agent in told}
        return self.observe(told), rewards, dead, dict.fromkeys(told, self.t == 5), infos

    def render(self):
        return np.full((16, 16, 3), 40 * self.t, np.uint8)


def relay_by_turns(**options):
    return pettingzoo.utils.parallel_to_aec(Relay(**options))


def play(env, games):
    """A plain loop. For each game: the agents' scores, their moves, and all that they saw."""
    played, is_parallel = [], isinstance(env, pettingzoo.ParallelEnv)
    for game in range(games):
        seen = [env.reset(seed=None if game else 3)]
        for number, agent in enumerate(env.possible_agents):
            env.action_space(agent).seed(10 * game + number)
        scores, moves = Counter(), []
        while is_parallel and env.agents:
            moves.append({agent: env.action_space(agent).sample() for agent in env.agents})
            seen.append(copy.deepcopy(env.step(moves[-1])))
            scores.update(seen[-1][1])
        for agent in () if is_parallel else env.agent_iter():
            seen.append(copy.deepcopy(env.last()))
            observation, reward, terminated, truncated, _ = seen[-1]
            scores[agent] += reward
            if terminated or truncated:
                env.step(None)
                continue
            mask = observation.get("action_mask") if isinstance(observation, dict) else None
            moves.append({agent: env.action_space(agent).sample(mask)})
            env.step(moves[-1][agent])
        played.append((dict(scores), moves, seen))
    env.close()
    return played


GAMES = {
    "zombies": (zombies, 5, None),
    "tictactoe": (lambda: stock("classic.tictactoe").env(screen_height=96), 12, None),
    "connect_four": (lambda: stock("classic.connect_four").env(), 2, None),
    "relay": (Relay, 3, Relay),
    "relay by turns": (relay_by_turns, 3, relay_by_turns),
}


@pytest.mark.parametrize("name", GAMES)
def test_a_game_has_the_scores_and_winners_of_a_plain_loop_and_replays(tmp_path, name):
    make, count, make_env = GAMES[name]
    plain = play(make(), count)
    np.testing.assert_equal(play(strict_wrap(make(), tmp_path), count), plain)
    run = open_run(tmp_path, make_env=make_env)
    for episode, (scores, moves, _) in zip(run, plain, strict=True):
        summary, best = episode.summary, max(scores.values())
        winners = {a for a in scores if scores[a] == best} if len({*scores.values()}) > 1 else set()
        stats = {k: v for k, v in summary.stats.items() if k.startswith(("score.", "win."))}
        wins = {f"win.{agent}": agent in winners for agent in scores}
        assert stats == {f"score.{agent}": score for agent, score in scores.items()} | wins
        assert summary.score == pytest.approx(sum(scores.values()))
        assert (summary.length, summary.cut_short) == (len(moves), False)
        if "agent" in episode:
            assert episode["agent"].tolist() == [agent for move in moves for agent in move]
        episode.restore(len(episode))[0].close()
    if name == "zombies":
        assert any(len(moves[-1]) < 4 for _, moves, _ in plain)
    if name == "tictactoe":
        assert {scores["player_1"] for scores, _, _ in plain} == {-1, 0, 1}
        assert run[0]["actions"].tolist() == [a for move in plain[0][1] for a in move.values()]


def test_masks_say_which_agents_a_row_has_and_the_dead_keep_their_last_info(tmp_path):
    ((_, moves, _),) = play(strict_wrap(Relay(), tmp_path), 1)
    (episode,) = open_run(tmp_path)
    assert episode["actions/_hare"].tolist() == [True, True, False, False, False]
    assert episode["actions/_owl"].tolist() == [False, False, False, True, True]
    assert episode["reward_of/_owl"].tolist() == [False, False, True, True, True]
    assert episode["observations/owl/place"].tolist() == [0, 0, 0, 3, 4]
    np.testing.assert_equal(episode["actions/owl"][3:], [move["owl"] for move in moves[3:]])
    assert (episode.summary.terminated, episode.summary.truncated) == (False, True)


@pytest.mark.parametrize("make", [Relay, relay_by_turns])
def test_each_agents_infos_count_once_and_the_dead_keep_their_last(tmp_path, make):
    play(strict_wrap(make(), tmp_path), 1)
    stats = open_run(tmp_path).summaries[0].stats
    assert [stats[f"final.t.{agent}"] for agent in Relay.possible_agents] == [2, 5, 5]
    assert [stats[f"sum.reward_time.{agent}"] for agent in Relay.possible_agents] == [2, 5, 3]
    assert stats["start.lane.hare"] == 1


def test_a_board_game_is_recorded_if_nobody_looks_or_removes_the_losers(tmp_path):
    env = strict_wrap(stock("classic.tictactoe").env(), tmp_path)
    for moves in ([0, 3, 1, 4, 2], [0, 3], [0, 0]):  # a win, a game that is left, an illegal move
        env.reset()
        for move in moves:
            env.step(move)
    env.close()
    run = open_run(tmp_path)
    found = [(s.length, s.cut_short, s.stats.get("win.player_1")) for s in run.summaries]
    assert found == [(5, False, 1), (2, True, None), (2, False, 1)]
    for episode in run:
        episode.restore(len(episode))


def test_observations_that_draw_random_numbers_stay_as_they_were(tmp_path):
    class Foggy(stock("classic.tictactoe").raw_env):
        def __init__(self):
            super().__init__()
            self.np_random = np.random.default_rng(0)

        def observe(self, agent):
            fog = self.np_random.integers(2, size=(3, 3, 2), dtype=np.int8)
            return super().observe(agent) | {"observation": fog}

    np.testing.assert_equal(play(strict_wrap(Foggy(), tmp_path), 3), play(Foggy(), 3))
    last = open_run(tmp_path, make_env=Foggy)[2]
    last.restore(len(last))


def test_the_wrapped_envs_pass_pettingzoos_api_tests(tmp_path):
    from pettingzoo.test import api_test, parallel_api_test

    api_test(strict_wrap(stock("classic.tictactoe").env(), tmp_path / "a"), 50)
    api_test(strict_wrap(stock("classic.rps").env(max_cycles=5), tmp_path / "b"), 50)
    parallel_api_test(strict_wrap(zombies(), tmp_path / "c"), 150)
    parallel_api_test(strict_wrap(Relay(), tmp_path / "d"), 20)


def test_video_comes_from_a_replay_from_ones_own_env_or_from_film(tmp_path):
    def own(render_mode=None):
        return wrap(Relay(render_mode), tmp_path / "own")

    play(strict_wrap(stock("classic.tictactoe").env(screen_height=96), tmp_path / "stock"), 1)
    play(own(), 1)
    play(wrap(relay_by_turns(render_mode="rgb_array"), tmp_path / "film", film=True), 1)
    board = open_run(tmp_path / "stock")[0]
    board.video(tmp_path / "board.mp4")
    assert len(decode(tmp_path / "board.mp4")) == len(board) + 1
    frames = open_run(tmp_path / "own", make_env=own)[0].frames()
    assert [frame[0, 0, 0] for frame in frames] == [0, 40, 80, 120, 160, 200]
    assert len(open_run(tmp_path / "own").summaries) == 1
    filmed = open_run(tmp_path / "film")[0]
    assert len(list(filmed.frames())) == len(filmed) + 1
    with pytest.raises(ValueError, match=r"none of PettingZoo's own envs.*make_env"):
        filmed.restore(0)


def test_supersuit_works_above_it_with_an_episode_for_each_game(tmp_path):
    supersuit = pytest.importorskip("supersuit")
    env = strict_wrap(stock("classic.rps").parallel_env(max_cycles=4), tmp_path)
    envs = supersuit.pettingzoo_env_to_vec_env_v1(env)
    envs = supersuit.concat_vec_envs_v1(envs, 3)
    envs.reset(seed=0)
    for _ in range(8):
        envs.step(np.array([1, 0] * 3))  # paper beats rock
    envs.close()
    found = [(s.length, s.stats["score.player_0"]) for s in open_run(tmp_path).summaries]
    assert found == [(4, 4)] * 6


def test_other_multi_agent_envs_are_refused_with_what_works(tmp_path):
    class Team(gymnasium.Env):
        observation_space = action_space = None

    class Arena:
        n_agents, step = 3, None

    for env in (Team(), Arena()):
        with pytest.raises(TypeError, match=r"several agents.*PettingZoo"):
            wrap(env, tmp_path)
    with pytest.raises(TypeError, match="possible_agents"):
        wrap(pettingzoo.ParallelEnv(), tmp_path)
    with pytest.raises(ValueError, match="twice"):
        wrap(pettingzoo.utils.parallel_to_aec(wrap(Relay(), tmp_path)), tmp_path)
