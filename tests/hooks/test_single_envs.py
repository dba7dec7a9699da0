"""`wrap` around a single env, in a plain loop and in workers."""

import contextlib
import copy
import pickle
import random
import zlib
from functools import partial

import ale_py
import gymnasium
import h5py
import minigrid  # noqa: F401
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv

from hooks.strict import strict_wrap
from recorder import Best, SeedEachEpisode, open_run
from recorder._storage import json_values as values
from support import Toy, keep_all, python

gymnasium.register_envs(ale_py)


def play(env, episodes, *, seed=None, options=None, most=30):
    """Random play, for at most `most` steps an episode. Returns all that the env gave."""
    env.action_space.seed(0)
    seen = []
    for number in range(episodes):
        seen.append(env.reset(seed=None if number else seed, options=options)[0])
        for _ in range(most):
            *result, _ = env.step(env.action_space.sample())
            seen.append(result)
            if result[2] or result[3]:
                break
    env.reset()
    env.close()
    return seen


@pytest.mark.parametrize("observations", [True, False])
@pytest.mark.parametrize(
    "env_id",
    [
        "CartPole-v1",
        "Blackjack-v1",
        "FrozenLake-v1",
        "MiniGrid-Dynamic-Obstacles-5x5-v0",
        "Hopper-v4",
        "ALE/Solaris-v5",
    ],
)
def test_unseeded_episodes_replay_and_the_env_gives_the_same(tmp_path, cli, env_id, observations):
    states = random.getstate(), str(np.random.get_state())  # noqa: NPY002
    env = strict_wrap(gymnasium.make(env_id), tmp_path, keep=keep_all, observations=observations)
    np.testing.assert_equal(play(env, 3, seed=1), play(gymnasium.make(env_id), 3, seed=1))
    assert states == (random.getstate(), str(np.random.get_state()))  # noqa: NPY002
    run = open_run(tmp_path)
    assert [s.seed for s in run.summaries] == [1, None, None]
    assert ("observations" in run[0], "observation_crc32" in run[0]) == (
        observations,
        not observations,
    )
    assert cli("replay", tmp_path).out == "3 of 3 episodes replayed exactly.\n"


def test_options_replay_and_survive_a_copy(tmp_path, cli):
    env = strict_wrap(gymnasium.make("Pendulum-v1"), tmp_path / "run", keep=keep_all)
    play(env, 2, options={"x_init": 0.1, "y_init": np.float32(0.25)}, most=5)
    cli("copy", tmp_path / "run", "--out", tmp_path / "copy")
    assert cli("replay", tmp_path / "copy").out.startswith("2 of 2 ")


def test_options_that_are_code_are_explained(tmp_path, cli):
    play(strict_wrap(gymnasium.make("CartPole-v1"), tmp_path), 1, options={"hook": print})
    assert "options of its reset" in cli("replay", tmp_path, "0:0", status=2).err


@pytest.mark.parametrize("spoil", [lambda data: data[:-99], lambda data: bytes(len(data))])
def test_the_emulator_never_sees_a_state_that_is_not_its_own(tmp_path, cli, spoil):
    play(strict_wrap(gymnasium.make("ALE/Pong-v5"), tmp_path), 1, most=3)
    with h5py.File(tmp_path / "episodes_0.hdf5", "r+") as file:
        attrs = file["episode0"].attrs
        reset = values.loads(attrs["reset"])
        reset["emulator"] = zlib.compress(spoil(zlib.decompress(reset["emulator"])))
        attrs["reset"] = np.bytes_(values.exact_json(reset))
        del attrs["reset_adler32"]
    result = cli("replay", tmp_path, status=1)
    assert "not one of this game" in result.out + result.err


def test_rows_rooms_infos_and_own_columns(tmp_path):
    def info(t):
        shared.clear()
        shared.update({"room": 7 + t // 2}, **({"stats": {"hp": [t, t]}} if t != 2 else {}))
        return shared

    shared = {}
    env = strict_wrap(
        Toy(reuse=True, pay_action=True, info=info),
        tmp_path,
        info_keys=["stats"],
        columns=lambda observation, info: {"cell": (observation[0], info["room"])},
        track=["cell"],
    )
    env.reset()
    for action in (4, 5, 6):
        if action == 5:
            env.annotate(value=0.5)
        env.step(action)
    (episode,) = open_run(tmp_path)  # without any close
    np.testing.assert_equal(
        {name: episode[name] for name in episode},
        {
            "observations": [[0], [1], [2]],
            "actions": [4, 5, 6],
            "rewards": [4.0, 5.0, 6.0],
            "room": [7, 8, 8],
            "infos/stats/hp": [[1, 1], [0, 0], [3, 3]],
            "infos/stats/_hp": [True, False, True],
            "cell": [[1, 7], [2, 8], [3, 8]],
            "value": [np.nan, 0.5, np.nan],
            "_value": [False, True, False],
        },
    )
    assert episode.final_observation.tolist() == [3]
    assert episode.summary.firsts == {"cell": {(1, 7): 0, (2, 8): 1, (3, 8): 2}}


def test_a_long_episode_is_whole_and_an_unfinished_one_can_be_kept(tmp_path):
    env = strict_wrap(Toy(2500), tmp_path, keep_unfinished=True)
    for steps in (2500, 1100):
        env.reset()
        for _ in range(steps):
            env.step(0)
    env.close()
    whole, unfinished = open_run(tmp_path)
    assert whole["observations"].ravel().tolist() == list(range(2500))
    assert (len(unfinished), unfinished.summary.reason) == (1100, "unfinished")


def test_steps_after_the_end_belong_to_no_episode(tmp_path):
    env = strict_wrap(Toy(2), tmp_path, keep=keep_all)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    for _ in range(2):
        env.reset()
        for _ in range(4):
            env.step(0)
    assert [len(episode) for episode in open_run(tmp_path)] == [2, 2]


def test_actions_whose_dtype_changes_replay(tmp_path, cli):
    env = strict_wrap(gymnasium.make("Pendulum-v1", max_episode_steps=6), tmp_path, keep=keep_all)
    for dtypes in ("ffffff", "fffddd", "ffffff"):
        env.reset()
        for dtype in dtypes:
            env.step(np.array([0.3], dtype))
    assert cli("replay", tmp_path).out.startswith("3 of 3 ")


@pytest.mark.parametrize("fault", ["columns", "fraction", "keep"])
def test_an_error_never_joins_episodes_or_leaves_a_gap(tmp_path, fault):
    def columns(observation, info):
        at_fault = observation[0] == 13
        return {
            "x": 1
            // (not at_fault or fault != "columns")
            / (1 + (at_fault and fault == "fraction"))
        }

    def keep(summary):
        return 1 // (fault != "keep" or summary.start_step != 5)

    env = strict_wrap(Toy(5), tmp_path, columns=columns, keep=keep, track=["x"])
    with np.errstate(divide="raise"):
        for _ in range(3):
            env.reset()
            for _ in range(5):
                with contextlib.suppress(ArithmeticError, ValueError):
                    env.step(0)
    found = [[*e["observations"].ravel(), *e.final_observation] for e in open_run(tmp_path)]
    middle = [list(range(10, 16 if fault == "keep" else 13))]
    assert found == [list(range(6)), *middle, list(range(20, 26))]


def test_a_missing_column_shows_at_the_first_step(tmp_path):
    env = strict_wrap(Toy(), tmp_path, track=["infos/keys"])
    env.reset()
    with pytest.raises(ValueError, match=r"info_keys=\['keys'\]"):
        env.step(0)
    with pytest.raises(TypeError, match="trak"):
        strict_wrap(Toy(), tmp_path, trak=["x"])


def test_a_cell_that_runs_again_carries_on_in_the_same_file(tmp_path):
    for resume in (False, False, True):
        play(strict_wrap(Toy(), tmp_path, keep=keep_all, resume=resume), 1)
    assert [s.id for s in open_run(tmp_path).summaries] == ["0:0", "0:1", "0:2"]
    assert [path.name for path in tmp_path.glob("episodes_*")] == ["episodes_0.hdf5"]


def test_preprocessing_beneath_gets_a_warning(tmp_path, caplog):
    strict_wrap(gymnasium.wrappers.NormalizeReward(Toy()), tmp_path)
    assert "NormalizeReward, so the recorded scores" in caplog.text


def test_parts_of_a_space_that_cannot_be_stored_are_left_out(tmp_path, caplog):
    toy = Toy()
    toy.observation_space = spaces.Tuple([spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(9)])
    toy.observe = lambda: ((1,) * toy.t, toy.t)
    play(strict_wrap(toy, tmp_path), 1)
    np.testing.assert_equal(open_run(tmp_path)[0]["observations"], {"1": [0, 1, 2]})
    assert ["observations/0" in message for message in caplog.messages] == [True]


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_claim_a_file_each_and_need_no_close(tmp_path, cli, context):
    folder = tmp_path / "run"

    def make(folder):
        import gymnasium

        import recorder

        return recorder.wrap(gymnasium.make("CartPole-v1"), folder, on_error="raise")

    envs = AsyncVectorEnv([partial(make, folder)] * 3, context=context)
    envs.reset(seed=0)
    ends = sum(envs.step(np.zeros(3, int))[2].sum() for _ in range(300))
    for process in envs.processes:
        process.kill()
        process.join()
    envs.closed = True
    run = open_run(folder)
    assert (len(run.summaries), set(run.table()["rank"])) == (ends, {0, 1, 2})
    assert cli("replay", folder).out.startswith(f"{len(run)} of {len(run)} ")


def test_each_run_has_its_own_copy_of_our_rules(tmp_path):
    rules = [Best()]
    for name in "ab":
        play(strict_wrap(Toy(), tmp_path / name, keep=rules), 2)
        assert len(open_run(tmp_path / name)) == 1


def test_steps_past_an_end_are_warned_of(tmp_path, caplog):
    env = strict_wrap(gymnasium.wrappers.Autoreset(Toy()), tmp_path)
    env.reset()
    for _ in range(9):
        env.step(0)
    assert sum("resets itself" in message for message in caplog.messages) == 1


def test_a_copy_that_looks_ahead_records_nothing(tmp_path, caplog):
    env = strict_wrap(gymnasium.make("CartPole-v1"), tmp_path, keep=keep_all)
    env.reset(seed=0)
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        while not twin.step(1)[2]:
            pass
        twin.close()
    while not env.step(0)[2]:
        pass
    assert [episode["actions"].tolist() for episode in open_run(tmp_path)] == [[0] * 11]
    assert str(gymnasium.make(env.spec)) == str(gymnasium.make("CartPole-v1"))
    assert not caplog.messages


def test_a_seed_in_the_info_counts_only_if_the_env_was_reset_with_it(tmp_path):
    play(strict_wrap(Toy(info=lambda t: {"seed": 944}), tmp_path / "level"), 2, seed=7)
    assert [s.seed for s in open_run(tmp_path / "level").summaries] == [7, None]
    play(strict_wrap(SeedEachEpisode(Toy()), tmp_path / "seeded"), 2, seed=7)
    assert None not in open_run(tmp_path / "seeded").table()["seed"]


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ([2**63 + 1, 5, 2**64 - 1], [2**63 + 1, 5, 2**64 - 1]),
        ([2**62 + 1, 5, 2**64 - 1], [2**62 + 1, 5, None]),
        (["a", 5, "b"], ["a", None, None]),
    ],
)
def test_own_values_are_exact_or_absent(tmp_path, given, stored, caplog):
    env = strict_wrap(
        Toy(), tmp_path, columns=lambda observation, info: {"x": given[observation[0] - 1]}
    )
    play(env, 1)
    (episode,) = open_run(tmp_path)
    mask = episode["_x"] if None in stored else [True] * 3
    assert [
        x if has else None for x, has in zip(episode["x"].tolist(), mask, strict=True)
    ] == stored
    assert ("absent" in caplog.text) == (None in stored)


def test_reused_arrays_inside_a_tuple_of_the_info(tmp_path):
    toy = Toy(reuse=True, info=lambda t: {"pair": (toy.array, toy.array)})
    play(strict_wrap(toy, tmp_path, info_keys=["pair"]), 1)
    assert open_run(tmp_path)[0]["infos/pair"][:, 0, 0].tolist() == [1, 2, 3]


def test_a_fork_leaves_the_env_in_another_threads_local_alone(tmp_path):
    """Python frees that env in the child, and does so before any hook for forks has run."""
    code = """
import os, sys, threading, recorder, scripted
local, barrier = threading.local(), threading.Barrier(2)
def act():
    local.env = recorder.wrap(scripted.Scripted(), sys.argv[1], keep=[], on_error="raise")
    scripted.play(local.env, 30), barrier.wait(), barrier.wait()
    scripted.play(local.env, 30), local.env.close()
threading.Thread(target=act).start(), barrier.wait()
os.waitpid(os.fork() or os._exit(0), 0), barrier.wait()
"""
    assert python(code, tmp_path).stderr == ""
    assert len(open_run(tmp_path).summaries) == 60


def test_a_score_is_a_plain_float_even_of_wider_rewards(tmp_path):
    seen, wide = [], gymnasium.wrappers.TransformReward(Toy(1), lambda _: np.longdouble(0.5))
    with strict_wrap(wide, tmp_path, keep=seen.append) as env:
        env.reset(), env.step(0)
    assert [(type(summary.score), summary.score) for summary in seen] == [(float, 0.5)]
