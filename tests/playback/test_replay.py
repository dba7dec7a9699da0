import json
import shutil
import sys

import gymnasium
import h5py
import numpy as np
import pytest
from minigrid.wrappers import ImgObsWrapper

from recorder import Recorder, SeedEachEpisode, open_run
from recorder._replay.replay import Replayer
from support import (
    MPIRUN,
    add_episode,
    decode,
    edit_attribute,
    keep_all,
    one_episode,
    python,
    record_env,
    run,
    train,
)

PLUGIN = """
import pathlib, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
pathlib.Path(__file__).with_name("imported").touch()
class Own(CartPoleEnv): pass
gymnasium.register("Own-v0", "own_envs:Own", max_episode_steps=20)
"""


@pytest.mark.parametrize(
    "env",
    [
        "ALE/MontezumaRevenge-v5",
        "ALE/Solaris-v5",  # a plain reset of this game remembers earlier play
        "MiniGrid-MultiRoom-N4-S5-v1",
        "CartPole-v1",
        "Pendulum-v1",
    ],
)
def test_every_episode_of_eight_ranks_replays_in_any_order_also_after_a_resume(tmp_path, cli, env):
    flags = f"--env {env} --policy random --keep all --num-envs 1 --num-lumps 1 --rollout-steps 64"
    train(
        *flags.split(), "--max-episode-steps", 30, "--total-steps", 512, "--out", tmp_path, ranks=8
    )
    train("--out", tmp_path, "--resume", "--total-steps", 1024, ranks=8)
    episodes, replayer = open_run(tmp_path), Replayer()
    assert len(episodes) >= 32
    assert {len(e) for e in episodes if e.summary.truncated} == {30}
    for index in np.random.default_rng(0).permutation(len(episodes)):
        replayer.check(episodes[index]._stored)
    assert cli("replay", tmp_path, "7:3").out == "1 of 1 episode replayed exactly.\n"


def test_a_learner_with_continuous_actions_replays(tmp_path, cli):
    flags = "--env Pendulum-v1 --max-episode-steps 40 --total-steps 768"
    train(*flags.split(), "--out", tmp_path)
    assert max(np.abs(episode["actions"]).max() for episode in open_run(tmp_path)) == 2
    cli("replay", tmp_path)


def test_an_episode_that_the_clock_ended_replays(tmp_path, cli):
    flags = "--env Pendulum-v1 --policy random --max-episode-seconds 0.002 --total-steps 1024"
    train(*flags.split(), "--out", tmp_path)
    whole = [s for s in open_run(tmp_path).summaries if not s.cut_short]
    assert {(s.truncated, s.length < 200) for s in whole} == {(True, True)}
    cli("replay", tmp_path)


@pytest.mark.parametrize("pixels", ["--record-observations", "--no-record-observations"])
def test_one_changed_action_is_caught_with_the_versions_that_differ(tmp_path, cli, pixels):
    train(
        "--config",
        "cartpole",
        "--policy",
        "random",
        "--total-steps",
        512,
        pixels,
        "--out",
        tmp_path,
    )
    cli("replay", tmp_path)
    with h5py.File(tmp_path / "episodes_0.hdf5", "r+") as file:
        file["episode1/actions"][4] = 1 - file["episode1/actions"][4]
    edit_attribute(tmp_path / "episodes_0.hdf5", "versions", lambda _: '{"gymnasium": "0.1"}')
    first, last = cli("replay", tmp_path, status=1).out.splitlines()
    assert first.startswith("Episode 0:1 differs at step 5: the observation does not match.")
    assert f"gymnasium was 0.1 and is now {gymnasium.__version__}" in first
    assert last.startswith(f"{len(open_run(tmp_path)) - 1} of")


def test_a_changed_action_that_has_no_effect_is_caught_too(multiroom, tmp_path, cli):
    shutil.copytree(multiroom, tmp_path / "run")
    with h5py.File(tmp_path / "run" / "episodes_0.hdf5", "r+") as file:
        actions = file["episode0/actions"]
        actions[actions[:].tolist().index(4)] = 6  # "drop" with empty hands, to "done"
    assert "actions does not match" in cli("replay", tmp_path / "run", "0:0", status=1).out


def test_montezuma_without_pixels_is_tiny_and_still_gives_colour_video(tmp_path, cli):
    flags = "--config montezuma-short --policy random --no-record-observations --keep all"
    train(*flags.split(), "--total-steps", 5000, "--out", tmp_path)
    episodes = open_run(tmp_path)
    raw = sum(map(len, episodes)) * 4 * 84 * 84
    assert raw / (tmp_path / "episodes_0.hdf5").stat().st_size >= 1000
    shortest = min(episodes, key=len)
    cli("video", tmp_path, shortest.summary.id, "--out", tmp_path / "game.mp4")
    frames = decode(tmp_path / "game.mp4")
    assert len(frames) == len(shortest) + 1
    assert np.ptp(frames[0].astype(int), axis=2).max() > 100


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("CartPole-v1", {"sutton_barto_reward": True}),
        ("Blackjack-v1", {}),
        ("MiniGrid-Empty-5x5-v0", {"max_episode_steps": 20, "wrappers": [ImgObsWrapper]}),
    ],
)
def test_wrapped_episodes_replay_if_they_have_a_seed(tmp_path, cli, env_id, options):
    options = {**options, "vector_kwargs": {"autoreset_mode": "SameStep"}}
    seeded = [e.summary.id for e in record_env(tmp_path, env_id, **options) if e.summary.seed]
    assert len(seeded) == 2
    for name in seeded:
        assert cli("replay", tmp_path, name).out.startswith("1 of 1 ")


def test_episodes_without_a_seed_are_left_out_of_a_replay(tmp_path, cli):
    env = gymnasium.make("CartPole-v1")
    with Recorder(tmp_path, 1, keep=keep_all, env=env) as recorder:
        for seed in (1, None, 2):
            observations = [env.reset(seed=seed)[0], env.step(0)[0]]
            add_episode(recorder, {"observations": observations, "actions": [0, 0]}, seed=seed)
    result = cli("replay", tmp_path)
    assert result.out == "2 of 2 episodes replayed exactly.\n"
    assert "no seed" in result.err
    assert "no seed" in cli("replay", tmp_path, "0:1", status=2).err


def test_with_a_seed_for_each_episode_all_replay_and_the_run_repeats(tmp_path, cli):
    first, second = (
        record_env(tmp_path / name, "CartPole-v1", 100, keep=keep_all, wrappers=[SeedEachEpisode])
        for name in "ab"
    )
    seeds = first.table()["seed"].tolist()
    assert seeds == second.table()["seed"].tolist()
    assert len(set(seeds)) == len(seeds) > 4
    assert cli("replay", tmp_path / "a").out.startswith(f"{len(seeds)} of {len(seeds)} ")


def test_wrappers_that_cannot_replay_are_explained(tmp_path, cli):
    wrappers = [gymnasium.wrappers.NormalizeObservation, SeedEachEpisode]
    record_env(tmp_path / "a", "CartPole-v1", wrappers=wrappers)
    assert "remembers earlier episodes" in cli("replay", tmp_path / "a", status=1).out
    for module, message in (("__main__", "use --env module:function"), ("gone", "from its folder")):
        own = type("Own", (gymnasium.Wrapper,), {"__module__": module})
        record_env(tmp_path / module, "CartPole-v1", wrappers=[own])
        assert message in cli("replay", tmp_path / module, "--allow-import", status=2).err


def test_a_run_without_a_recipe_says_so(tmp_path, cli):
    one_episode(tmp_path, {"actions": [0, 1]}, seed=1)
    assert "no env recipe" in cli("replay", tmp_path, status=2).err


@pytest.mark.parametrize("hook", ["trainer", "wrapper"])
def test_a_module_that_the_file_names_is_imported_only_on_request(tmp_path, hook):
    (tmp_path / "own_envs.py").write_text(PLUGIN)
    if hook == "trainer":
        flags = "--env own_envs:Own-v0 --policy random --total-steps 256 --out run"
        train(*flags.split(), cwd=tmp_path)
    else:
        python("import own_envs, support; support.record_env('run', 'Own-v0')", cwd=tmp_path)
    (tmp_path / "imported").unlink()
    recorder = [MPIRUN.with_name("recorder")]
    for command in (["replay", "run"], ["video", "run", "0:0", "--out", "a.mp4"]):
        result = run([*recorder, *command], cwd=tmp_path)
        assert result.returncode == 2
        assert "--allow-import" in result.stderr
    assert not (tmp_path / "imported").exists()
    assert run([*recorder, "replay", "run", "--allow-import"], cwd=tmp_path).returncode == 0


def test_a_wrapper_that_the_file_names_must_be_a_stock_one(tmp_path, cli):
    record_env(tmp_path, "CartPole-v1")
    named = json.dumps([{"entry_point": "this:s", "kwargs": {}}])
    path = tmp_path / "episodes_0.hdf5"
    edit_attribute(path, "envs", lambda text: text.replace('"wrappers":[]', f'"wrappers":{named}'))
    assert "'this:s'" in cli("replay", tmp_path, status=2).err
    assert "this" not in sys.modules
