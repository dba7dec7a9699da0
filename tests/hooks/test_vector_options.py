"""Vector envs: own columns, checksums, starts that replay, and errors in mid-run."""

import contextlib
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from hooks.strict import recording, strict_wrap
from recorder import EpisodeEnd, Recorder, SeedEachEpisode, open_run
from support import Toy, add_episode

each_mode = pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])


def play(folder, inner, steps, *, act=None, before=None, **options):
    """Play on through any ArithmeticError, as a loop that catches errors would."""
    with recording(inner, folder, **options) as envs:
        envs.action_space.seed(0)
        envs.reset(seed=0)
        for t in range(steps):
            with contextlib.suppress(ArithmeticError):
                if before:
                    before(envs, t)
                envs.step(act(t) if act else envs.action_space.sample())
            if inner.autoreset_mode.value == "Disabled" and inner._autoreset_envs.any():
                envs.reset(options={"reset_mask": inner._autoreset_envs.copy()})
    return open_run(folder)


@each_mode
def test_own_columns_come_from_what_the_step_led_to(tmp_path, mode):
    def columns(observation, info):
        return {"cell": (observation[:, 0], info["t"])}

    makers = [partial(Toy, length, info=lambda t: {"t": t}) for length in (2, 3)]
    run = play(
        tmp_path, SyncVectorEnv(makers, autoreset_mode=mode), 5, columns=columns, track=["cell"]
    )
    assert [episode["cell"].tolist() for episode in run][:3] == [
        [[1, 1], [2, 2]],
        [[1, 1], [2, 2], [3, 3]],
        [[11, 1], [12, 2]],
    ]
    assert "_cell" not in run[0]
    assert run.first("cell", (3, 3)).env == 1


def test_own_columns_see_a_final_observation_that_the_env_reuses(tmp_path):
    inner = SyncVectorEnv([partial(Toy, reuse=True)], autoreset_mode="SameStep")
    episode = play(tmp_path, inner, 3, columns=lambda o, info: {"x": o[:, 0] * 1.0})[0]
    assert episode["x"].tolist() == [1, 2, 3]


def test_annotations_join_the_row_of_the_next_step(tmp_path):
    def annotate(envs, t):
        if t != 5:
            envs.annotate(values=np.float32([t]))

    first, second = play(tmp_path, SyncVectorEnv([Toy]), 7, before=annotate)
    assert (first["values"].tolist(), "_values" in first) == ([0, 1, 2], False)
    np.testing.assert_equal([second["values"], second["_values"]], [[4, np.nan, 6], [1, 0, 1]])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"rewards": [1]}, "rename"),
        ({"v": [1, 2]}, r"expected \(1, \.\.\.\)"),
        ({"room": [0.5]}, "whole"),
    ],
)
def test_a_bad_annotation_is_refused_at_once(tmp_path, columns, message):
    with (
        recording(SyncVectorEnv([Toy]), tmp_path) as envs,
        pytest.raises(ValueError, match=message),
    ):
        envs.annotate(**columns)


@pytest.mark.parametrize("mode", ["NextStep", "Disabled"])
@pytest.mark.parametrize("env_id", ["Blackjack-v1", "Pendulum-v1"])
def test_episodes_without_seeds_or_observations_replay(tmp_path, cli, env_id, mode):
    make = partial(gymnasium.make, env_id, max_episode_steps=4)
    run = play(tmp_path, SyncVectorEnv([make] * 2, autoreset_mode=mode), 15, observations=False)
    assert run[0].columns == ("observation_crc32", "actions", "rewards")
    assert cli("replay", tmp_path).out == f"{len(run)} of {len(run)} episodes replayed exactly.\n"
    assert len(run) >= 6


def test_unseeded_atari_replays(tmp_path, cli):
    play(tmp_path, gymnasium.make_vec("ale_py:ALE/Berzerk-v5", 1, "sync", max_episode_steps=6), 20)
    assert cli("replay", tmp_path).out.startswith("3 of 3 ")


@pytest.mark.parametrize("vectorization", ["sync", "async"])
def test_resets_with_options_replay_with_a_seed_or_without(tmp_path, cli, vectorization):
    with recording(gymnasium.make_vec("Pendulum-v1", 2, vectorization), tmp_path) as envs:
        for seed in (3, None, None):
            envs.reset(seed=seed, options={"x_init": 0.1, "y_init": 0.1})
            envs.step(envs.action_space.sample())
    assert cli("replay", tmp_path).out.startswith("4 of 4 ")


def test_actions_whose_dtype_changes_replay(tmp_path, cli):
    inner = gymnasium.make_vec("Pendulum-v1", 1, "sync", max_episode_steps=10)
    run = play(
        tmp_path / "run", inner, 44, act=lambda t: np.full((1, 1), 0.3, "d" if 15 < t < 25 else "f")
    )
    assert run[1]["action_dtypes"].tolist() == [b"<f4"] * 5 + [b"<f8"] * 5
    assert cli("replay", tmp_path / "run").out.startswith("4 of 4 ")


def test_buffers_replay_given_the_env_and_a_seed(tmp_path, cli):
    env = gymnasium.make("CartPole-v1")
    observations = [env.reset(seed=5)[0], env.step(1)[0]]
    for name, given in (("id", "CartPole-v1"), ("instance", env)):
        with Recorder(tmp_path / name, 1, env=given) as recorder:
            add_episode(recorder, {"observations": observations, "actions": [1, 0]}, seed=5)
        assert cli("replay", tmp_path / name).out == "1 of 1 episode replayed exactly.\n"
    with pytest.raises(TypeError, match="single"):
        Recorder(tmp_path, 1, env=SyncVectorEnv([Toy]))


@each_mode
def test_a_keep_rule_that_raises_costs_no_episode(tmp_path, mode):
    answers = iter([0, 1, 1])
    run = play(
        tmp_path, SyncVectorEnv([Toy], autoreset_mode=mode), 8, keep=lambda s: 1 // next(answers)
    )
    assert [episode["observations"].ravel().tolist() for episode in run] == [
        [0, 1, 2],
        [10, 11, 12],
    ]
    assert run[0].summary.reason == "the keep rule raised ZeroDivisionError"


@each_mode
@pytest.mark.parametrize("at", [12, 13])
def test_an_error_in_a_step_cuts_episodes_and_never_joins_them(tmp_path, mode, at, caplog):
    def columns(observation, info):
        return {"x": [1 // (int(observation[0, 0]) != at)]}

    run = play(tmp_path, SyncVectorEnv([Toy], autoreset_mode=mode), 11, columns=columns)
    found = [([*e["observations"].ravel(), *e.final_observation], e.summary.truncated) for e in run]
    assert found == [([0, 1, 2, 3], False), (list(range(10, at)), True), ([20, 21, 22, 23], False)]


def test_ctrl_c_inside_the_env_leaves_the_episode_unfinished(tmp_path):
    def info(t):
        if t == 3:
            raise KeyboardInterrupt
        return {}

    envs = strict_wrap(
        SyncVectorEnv([partial(Toy, 9, info=info)]), tmp_path, keep=[], keep_unfinished=True
    )
    with pytest.raises(KeyboardInterrupt), contextlib.closing(envs):
        envs.reset()
        while True:
            envs.step([0])
    (episode,) = open_run(tmp_path)
    assert (len(episode), episode.summary.reason, episode.final_observation) == (2, "unfinished", 2)


class OneDict(Toy):
    def __init__(self):
        shared = {}
        super().__init__(info=lambda t: shared.update(room=t, success=t == 3) or shared)


@pytest.mark.parametrize("cls", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("wrap", [lambda env: env, SeedEachEpisode])
def test_a_reused_info_dict_never_gives_the_next_episodes_values(tmp_path, cls, wrap, caplog):
    inner = cls([lambda: wrap(OneDict())], autoreset_mode="SameStep")
    episode = play(tmp_path, inner, 3, info_keys=["success"])[0]
    assert episode["infos/_success"].tolist() == [True, True, True]
    assert episode["infos/success"].tolist() == [False, False, True]
    assert (episode.summary.rooms, caplog.text) == ({0, 1, 2, 3}, "")


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_infos_as_a_list(tmp_path, mode):
    makers = [partial(Toy, info=lambda t: {"room": t, "a": {"b": t / 2}}), Toy]
    inner = gymnasium.wrappers.vector.DictInfoToList(SyncVectorEnv(makers, autoreset_mode=mode))
    inner.autoreset_mode = inner.unwrapped.autoreset_mode
    first, second = play(tmp_path, inner, 3, info_keys=["a"])
    assert (first["infos/a/b"].tolist(), first.summary.rooms) == ([0.5, 1, 1.5], {0, 1, 2, 3})
    assert (second["infos/a/_b"].any(), second.final_observation) == (False, 3)


BOX = spaces.Box(0, 1, (2,))


@pytest.mark.parametrize(
    ("space", "stored"),
    [
        (spaces.Graph(BOX, spaces.Discrete(3)), ()),
        (spaces.OneOf([BOX, spaces.Discrete(3)]), ()),
        (spaces.Dict(), ()),
        (
            spaces.Dict({"state": BOX, "arm/joints": BOX, "no": spaces.Dict()}),
            ("observations/arm/joints", "observations/state"),
        ),
    ],
)
def test_spaces_that_cannot_be_stored_are_left_out_with_one_warning(
    tmp_path, space, stored, caplog
):
    def make():
        toy = Toy()
        toy.observation_space, toy.observe = space, space.sample
        return toy

    (episode,) = play(tmp_path, SyncVectorEnv([make], autoreset_mode="SameStep"), 3)
    assert (episode.columns, episode.summary.score) == ((*stored, "actions", "rewards"), 3)
    assert ["left out" in message for message in caplog.messages] == [True]


def test_tensors_of_any_kind(tmp_path):
    import torch

    row = {
        "half": torch.full((1,), 1.5, dtype=torch.bfloat16),
        "rewards": torch.full((1,), 1.5, requires_grad=True),
        "listed": [torch.tensor(1.5, requires_grad=True)],
    }
    end = EpisodeEnd(env=0, score=row["rewards"][0] * 2, info={"value": row["half"]})
    with Recorder(tmp_path, 1) as recorder:
        recorder.record_step(row, ends=[end], mask=torch.ones(1, dtype=torch.bfloat16))
    (episode,) = open_run(tmp_path)
    for array in (*(episode[name] for name in row), episode.info["value"]):
        np.testing.assert_array_equal(array, np.float32([1.5]), strict=True)
    assert episode.summary.score == 3


def test_own_columns_never_see_the_next_episodes_info(tmp_path):
    makers = [partial(Toy, info=lambda t: {"level": 7} if t < 2 else {"t": t})]
    inner = SyncVectorEnv(makers, autoreset_mode="SameStep")

    def columns(observation, info):
        return {"level": np.where(info.get("_level", [False]), info.get("level", 0), -1)}

    assert play(tmp_path, inner, 3, columns=columns)[0]["level"].tolist() == [7, -1, -1]
