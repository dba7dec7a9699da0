"""`wrap` within one process: the file, the filter, the clock, outcomes and crashes."""

import copy
import gc
import importlib
import os
import pickle
import threading
from contextlib import closing

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from recorder import (
    Best,
    EpisodeSummary,
    Every,
    NonFinite,
    Novelty,
    Recorder,
    SeedEachEpisode,
    open_run,
    wrap,
)
from recorder._envs.spaces import build_space
from recorder._storage.run_index import open_index
from scripted import Scripted, checked, numbers, play, score_of
from support import Toy, add_episode, keep_all, python

FILES = ["episodes.status", "episodes_0.hdf5"]


def kept(folder):
    summaries = (episode.summary for episode in open_run(folder))
    return [(s.env, s.start_step, s.length, s.score) for s in summaries if not s.cut_short]


@pytest.mark.parametrize("around", ["each env", "the vector env"])
def test_it_keeps_what_one_recorder_keeps_and_counts_every_step(tmp_path, cli, around):
    def run(envs, recorder=None):
        envs.reset(seed=0)
        ends, steps, is_resetting = [], 0, np.zeros(8, bool)
        for actions in np.random.default_rng(0).integers(0, 2, (120, 8)):
            _, rewards, terminated, truncated, _ = envs.step(actions)
            if recorder:
                row = {"rewards": rewards}
                recorder.record_step(row, ends=terminated | truncated, mask=~is_resetting)
            counts = steps + np.cumsum(~is_resetting)
            is_resetting, steps = terminated | truncated, counts[-1]
            ends += [*(counts if around == "each env" else np.full(8, steps))[is_resetting]]
        envs.close()
        return ends

    rules = [Novelty(score_digits=1), Best(10), NonFinite()]
    with Recorder(tmp_path / "one", 8, keep=rules) as recorder:
        run(gymnasium.make_vec("CartPole-v1", 8, "sync"), recorder)
    folder = tmp_path / "wrapped"
    if around == "each env":
        ends = run(SyncVectorEnv([lambda: wrap(gymnasium.make("CartPole-v1"), folder)] * 8))
    else:
        ends = run(wrap(gymnasium.make_vec("CartPole-v1", 8, "sync"), folder))
    assert kept(folder) == kept(tmp_path / "one")
    assert sorted(os.listdir(folder)) == FILES
    with h5py.File(folder / "episodes_0.hdf5") as file:
        assert file["summaries/job_step"][file["summaries/cut_short"][()] == 0].tolist() == ends
    assert open_run(folder).num_envs == 8
    cli("replay", folder)


def test_nothing_later_changes_the_clock(tmp_path):
    probe = wrap(Scripted(1004), tmp_path)
    probe.reset()
    probe.step(1)
    with wrap(Scripted(), tmp_path) as env:
        play(env, 10)
    probe.close()
    before = [s.job_step for s in open_run(tmp_path).summaries]
    assert (before[:3], before[-1], open_run(tmp_path).num_envs) == ([3, 6, 10], 41, 1)
    code = """
import logging, sys, recorder, scripted
logging.basicConfig()
envs = [recorder.wrap(scripted.Scripted(100 * n), sys.argv[1], resume=True) for n in (1, 2, 3)]
for env in envs:
    scripted.play(env, 1)
"""
    assert not python(code, tmp_path).stderr
    run = checked(tmp_path)
    assert [s.job_step for s in run.summaries] == [*before, 43, 45, 47]
    assert (sorted(os.listdir(tmp_path)), run.num_envs) == (FILES, 3)


def test_it_carries_on_after_a_recorder_and_leaves_its_files_alone(tmp_path):
    recorders = [Recorder(tmp_path, 1, rank=rank, num_ranks=2) for rank in range(2)]
    for recorder in recorders:
        with recorder:
            for _ in range(5):
                add_episode(recorder, {"rewards": np.ones(3)})
    old = (tmp_path / "episodes_0.hdf5").read_bytes()
    with wrap(Toy(), tmp_path, resume=True) as env:
        play(env, 1)
    assert open_run(tmp_path).table()["job_step"].tolist() == [6, 12, 18, 24, 30] * 2 + [33]
    assert (tmp_path / "episodes_0.hdf5").read_bytes() == old
    with pytest.raises(FileExistsError, match="wrap"):
        Recorder(tmp_path, 1, rank=2, resume=True)


def test_envs_share_a_file_and_each_has_its_own_keep_function(tmp_path):
    seen = [[], []]
    envs = [wrap(Scripted(100 * n), tmp_path, keep=[Best(1), seen[n].append]) for n in range(2)]
    for env in envs:
        play(env, 2)
    for env in envs:
        env.close()
    assert sorted(os.listdir(tmp_path)) == FILES
    assert checked(tmp_path).table()["job_step"].tolist() == [2, 5, 7, 10]
    assert [[s.score for s in each] for each in seen] == [[0, 7919], [*map(score_of, (100, 101))]]


def test_one_clock_counts_envs_of_other_spaces_and_a_later_one_of_another_rule(tmp_path):
    with wrap(Scripted(), tmp_path) as env, wrap(Scripted(200, noise=1), tmp_path) as other:
        play(env, 2), play(other, 2)
    play(wrap(Scripted(300), tmp_path, keep=Every(2)), 2)  # which nobody closes
    gc.collect()
    summaries = sorted(checked(tmp_path).summaries, key=lambda summary: summary.job_step)
    assert [s.job_step for s in summaries] == [2, 5, 7, 10, 12, 15]
    assert [s.reason for s in summaries[-2:]] == [None, "one in every 2"]


def test_4096_envs_need_few_descriptors(tmp_path):
    code = """
import resource, sys, recorder, scripted
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
envs = [recorder.wrap(scripted.Scripted(5 * n), sys.argv[1], on_error="raise") for n in range(4096)]
for env in envs:
    scripted.play(env, 1)
"""
    python(code, tmp_path)
    run = open_run(tmp_path)
    assert (run.num_envs, len(run.summaries), run.summaries[-1].job_step) == (4096, 4096, 8192)
    assert (tmp_path / "episodes_0.hdf5").stat().st_size < 5e6


def test_threads_share_the_recorder(tmp_path):
    def work(index):
        with wrap(Scripted(1000 * index), tmp_path, on_error="raise", keep=Every(25)) as env:
            play(env, 100)
            barrier.wait(60)

    barrier = threading.Barrier(3)
    threads = [threading.Thread(target=work, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    run = checked(tmp_path)
    assert (len(set(numbers(run))), len(run), run.summaries[-1].job_step) == (300, 12, 1200)


def test_a_copy_that_looks_ahead_is_not_recorded_or_counted(tmp_path):
    with wrap(Scripted(), tmp_path) as env:
        env.reset()
        for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
            assert [twin.step(1)[2] for _ in range(2)] == [False, True]
        env.step(1), env.step(1)
    assert [s.job_step for s in checked(tmp_path).summaries] == [2]


def test_evaluation_is_a_run_of_its_own_on_the_clock_of_training(tmp_path):
    with wrap(Scripted(), tmp_path) as env, wrap(Scripted(100), tmp_path, evaluation=True) as other:
        for _ in range(3):
            play(env, 5)
            play(other, 2)
    assert checked(tmp_path).summaries[-1].job_step == 60
    evaluation = checked(tmp_path / "evaluation")
    assert [s.job_step for s in evaluation.summaries] == [20, 20, 40, 40, 60, 60]


def test_episodes_that_are_cut_short_are_flagged_and_ranked_apart(tmp_path):
    env = wrap(gymnasium.make("Pendulum-v1", max_episode_steps=20), tmp_path, keep=Best(1))
    for steps in (1, 20, 5):
        env.reset(seed=0)
        for _ in range(steps):
            env.step(np.zeros(1, np.float32))
    env.close()
    found = [(s.length, s.cut_short, s.id) for s in open_run(tmp_path).summaries]
    assert found == [(1, True, "0:0"), (20, False, "0:1"), (5, True, None)]


def last_info(t):
    odd = {
        "a/b": np.float32(0.5),
        7: np.array(3),
        "seed": 2**60 + 1,
        "text": "x",
        "row": np.ones(2),
    }
    return {"won": t == 3, "items": {"wood": t}, **odd} if t else {"won": True, "at_reset": 1}


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_outcomes_are_the_numbers_of_the_last_info(tmp_path, mode):
    keep = Best(1, by="final.items.wood")
    if mode is None:
        env = wrap(Toy(info=last_info), tmp_path, keep=keep)
        play(env, 1)
    else:
        makers = [lambda: Toy(info=last_info), lambda: Toy(9, info=lambda t: {"other": 1})]
        env = wrap(SyncVectorEnv(makers, autoreset_mode=mode), tmp_path, keep=keep)
        env.reset()
        for _ in range(3):
            env.step([0, 0])
    env.close()
    summary = open_run(tmp_path)[0].summary
    numbers = {"final.won": 1, "final.items.wood": 3, "final.a.b": 0.5, "final.7": 3}
    assert summary.stats == numbers | {"final.text=x": 1, "start.at_reset": 1, "start.won": 1}


def test_only_the_first_64_outcomes_count_and_they_can_be_turned_off(tmp_path):
    for outcomes, count in ((True, 64), (False, 0)):
        toy = Toy(info=lambda t: {f"n{n}": n for n in range(100)})
        with wrap(toy, tmp_path / str(count), outcomes=outcomes) as env:
            play(env, 1)
        stats = open_run(tmp_path / str(count))[0].summary.stats
        assert stats == {f"{kind}.n{n}": n for kind in ("start", "final") for n in range(count)}


def test_score_digits_go_by_the_number_as_written():
    def bucket(score, digits=1):
        return Novelty(score_digits=digits)(EpisodeSummary(score=score)).split(",")[0].split()[-1]

    scores = [0.7, 0.1 + 0.7, 0.3, 29.99, 300, 1000, -0.0, -0.049, 1e-300, np.inf, np.nan]
    assert " ".join(map(bucket, scores)) == "0.7 0.8 0.3 20 300 1000 0 -0.04 1e-300 inf nan"
    assert bucket(1299, 2) == "1200"


class Brittle(gymnasium.Env):
    """It raises on action 2, once it has walked far enough."""

    observation_space, action_space = (
        gymnasium.spaces.Box(0, 99, (1,)),
        gymnasium.spaces.Discrete(3),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.np_random.random()
        return np.float32([self.at]), {}

    def step(self, action):
        if action == 2 and self.at > 2:
            raise ZeroDivisionError(f"fell at {self.at}")
        self.at += 1
        return np.float32([self.at]), 0.0, False, False, {}


@pytest.mark.parametrize("on_error", ["warn", "raise"])
@pytest.mark.parametrize("is_vector", [False, True])
def test_the_episode_of_an_env_that_raises_is_kept_and_brings_the_crash_back(
    tmp_path, monkeypatch, on_error, is_vector
):
    spec = gymnasium.envs.registration.EnvSpec("Brittle-v0", Brittle)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    env = gymnasium.make_vec(spec.id, 2, "sync") if is_vector else gymnasium.make(spec.id)
    env = wrap(env, tmp_path, keep=lambda summary: False, on_error=on_error)
    env.reset()
    with pytest.raises(ZeroDivisionError) as first:
        for action in (0, 1, 0, 2):
            env.step([0, action] if is_vector else action)
    (episode,) = open_run(tmp_path)
    assert episode.info == {"error": f"ZeroDivisionError: {first.value}", "action": 2}
    assert (len(episode), episode.summary.cut_short, episode.summary.env) == (3, True, is_vector)
    again, _ = episode.restore(len(episode))
    with pytest.raises(ZeroDivisionError, match=str(first.value)):
        again.step(episode.info["action"])
    env.close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_size": "lots"}, "500MB"),
        ({"max_size": 5}, "cannot hold a run"),
        ({"max_size": float("nan")}, "500MB"),
        ({"on_error": "ignore"}, "warn"),
        ({"trak": ["x"]}, "trak"),
        ({"track": "cell"}, "list"),
        ({"keep": Best}, "instance"),
        ({"keep": Best(by="final.won"), "outcomes": False}, "stat"),
        ({"compression": "zip"}, "gzip"),
        ({"columns": ["x"]}, "function"),
        ({"metadata": {"run_id": "other"}}, "run_id"),
        ({"stats": {"top": ("rewards", "min")}}, "another name"),
    ],
)
def test_bad_arguments_raise_at_once(tmp_path, options, message):
    Recorder(tmp_path, 1, stats={"top": ("rewards", "max")}).close()
    with pytest.raises((TypeError, ValueError), match=message):
        wrap(Toy(), tmp_path, resume=True, **options)


def test_what_cannot_be_recorded_is_refused_with_the_way_that_works(tmp_path):
    with pytest.raises(TypeError, match="each env"):
        wrap("CartPole-v1", tmp_path)
    with pytest.raises(ValueError, match="twice"):
        wrap(wrap(Toy(), tmp_path), tmp_path, keep=keep_all)
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        wrap(Toy(), tmp_path / "file")


def test_outcomes_are_not_what_an_outer_wrapper_writes_into_the_info_later(tmp_path):
    with wrap(Toy(9, info=lambda t: {"x": t, "items": {"wood": t}}), tmp_path) as env:
        env.reset()
        info = env.step(0)[4]
        info["x"] = info["items"]["wood"] = info["outer"] = -1
    right = {"final.x": 1, "final.items.wood": 1, "start.x": 0, "start.items.wood": 0}
    assert open_run(tmp_path).summaries[0].stats == right


@pytest.mark.parametrize("on_error", ["warn", "raise"])
@pytest.mark.parametrize("is_vector", [False, True])
def test_an_annotation_for_a_step_that_raises_does_not_land_in_the_next_episode(
    tmp_path, is_vector, on_error
):
    toy, each = Toy(pay_action=True), np.atleast_1d if is_vector else np.array
    inner = SyncVectorEnv([lambda: toy]) if is_vector else toy
    env = wrap(inner, tmp_path, keep=keep_all, on_error=on_error)
    env.reset()
    env.annotate(intervened=each(True))
    with pytest.raises(ValueError, match="no number"):
        env.step(each("no number"))
    env.reset()
    for _ in range(3):
        env.step(each(0))
    env.close()
    assert "intervened" not in open_run(tmp_path)[0]


def test_a_vector_env_that_is_recorded_already_is_refused(tmp_path):
    inside = [kind([lambda: wrap(Toy(), tmp_path)]) for kind in (SyncVectorEnv, AsyncVectorEnv)]
    for envs in (*inside, wrap(SyncVectorEnv([Toy]), tmp_path)):
        with closing(envs), pytest.raises(ValueError, match="count twice"):
            wrap(envs, tmp_path)


def test_the_header_describes_only_the_envs_of_kept_episodes(tmp_path, cli):
    with wrap(gymnasium.make("Pendulum-v1"), tmp_path, keep=Every(10)) as holder:
        holder.reset()
        for gravity in range(1, 26):
            env = gymnasium.make("Pendulum-v1", 1, g=gravity)
            with wrap(env, tmp_path, keep=Every(10)) as env:
                env.reset(seed=0)
                env.step(np.zeros(1, np.float32))
    lumps = open_index(tmp_path).first_header.lumps
    assert [lump["recipe"]["kwargs"].get("g") for lump in lumps] == [None, 4, 14, 24, 25]
    assert cli("replay", tmp_path).out.startswith("3 of 3 ")


def test_an_evaluation_env_takes_on_the_size_of_the_training(tmp_path):
    with (
        wrap(Scripted(), tmp_path, max_size="2MB") as env,
        wrap(Scripted(noise=1000), tmp_path, evaluation=True, keep=keep_all) as tester,
    ):
        for _ in range(50):
            play(env, 1)
            play(tester, 4)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.hdf5")) < 2e6
    training, evaluation = open_run(tmp_path), open_run(tmp_path / "evaluation")
    assert (len(training.summaries), len(evaluation.summaries)) == (50, 200)
    assert 5 < len(evaluation) < 100


def test_a_size_beyond_any_disk_is_no_limit(tmp_path):
    with wrap(Scripted(), tmp_path, max_size=1e30, on_error="raise") as env:
        play(env, 2)
    assert len(open_run(tmp_path)) == 2


def test_the_wrappers_private_names_do_not_hide_the_envs(tmp_path):
    toy = Toy()
    vars(toy).update(_state="the env's")
    with closing(SyncVectorEnv([lambda: wrap(toy, tmp_path)])) as envs:
        envs.reset()
        assert envs.get_attr("_state") == ("the env's",)
        assert envs.call("has_wrapper_attr", "_episode") == (False,)
        envs.set_attr("_state", 9)
        for _ in range(3):
            envs.step([0])
    assert (vars(toy)["_state"], len(open_run(tmp_path)[0])) == (9, 3)


def test_an_info_that_is_reused_or_has_a_cycle_gives_the_envs_own_outcomes(tmp_path):
    info = {"lives": 3, "tree": {}}
    info["tree"]["root"] = info["tree"]
    with wrap(Toy(2, info=lambda t: info), tmp_path) as env:
        for score in range(3):
            env.reset(), env.step(0)
            env.step(0)[4].update(episode={"r": score}, terminal_observation=score)  # as SB3 does
    right = {"start.lives": 3, "final.lives": 3}
    assert [summary.stats for summary in open_run(tmp_path).summaries] == [right] * 3


def test_an_env_whose_info_is_none_is_recorded(tmp_path):
    with wrap(Toy(1, info=lambda t: None), tmp_path, on_error="raise") as env:
        env.reset(seed=1), env.step(0)
    assert open_run(tmp_path)[0].summary.seed == 1


@pytest.mark.parametrize("is_seeded", [False, True])
def test_a_levels_number_is_not_taken_for_the_seed_of_a_vector_env(tmp_path, is_seeded):
    toy = Toy(1, info=lambda t: {"seed": 944})
    envs = SyncVectorEnv([lambda: SeedEachEpisode(toy) if is_seeded else toy])
    with closing(wrap(envs, tmp_path)) as envs:
        envs.reset(seed=1)
        for _ in range(3):
            envs.step([0])
    seeds = [summary.seed for summary in open_run(tmp_path).summaries]
    assert seeds == [1, toy.np_random_seed if is_seeded else None]


def test_a_setting_that_changes_before_the_first_reset_is_stored(tmp_path, cli):
    with wrap(gymnasium.make("MountainCar-v0"), tmp_path) as env:
        env.env._max_episode_steps = 300
        env.reset(seed=0)
        while not env.step(0)[3]:
            pass
    assert len(open_run(tmp_path)[0]) == 300
    assert cli("replay", tmp_path).out == "1 of 1 episode replayed exactly.\n"


def test_visits_have_the_steps_of_the_job_beside_those_of_the_env(tmp_path):
    envs = [wrap(Toy(length), tmp_path, track=["observations"]) for length in (2, 3)]
    for env in envs:
        play(env, 1)
    for env in envs:
        env.close()
    visits = open_run(tmp_path).visits("observations")
    assert (visits["step"].tolist(), visits["job_step"].tolist()) == ([0, 1, 2], [0, 1, 4])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_curriculum_still_reaches_the_envs_of_a_vector_env(tmp_path, mode):
    with closing(wrap(gymnasium.make_vec("CartPole-v1", 2, mode), tmp_path)) as envs:
        envs.set_attr("gravity", [5.0, 6.0])
        assert envs.get_attr("gravity") == envs.call("gravity") == (5, 6)


def test_a_wrapper_that_hides_its_arguments_is_named_at_once_and_in_a_replay(tmp_path, cli, caplog):
    wrappers = importlib.import_module("minigrid.wrappers")
    grid = wrappers.ImgObsWrapper(gymnasium.make("MiniGrid-Empty-5x5-v0"))
    for name, env in (("plain", grid), ("tiles", wrappers.RGBImgObsWrapper(grid.env, tile_size=4))):
        assert "arguments" not in caplog.text
        with wrap(env, tmp_path / name, observations=False) as recorded:
            recorded.reset(seed=0), recorded.step(0)
    doubt = "RGBImgObsWrapper does not tell its arguments"
    assert doubt in caplog.text
    assert doubt in cli("replay", tmp_path / "tiles", status=1).out


@pytest.mark.parametrize("entry_point", [None, "no-entry-point"])
def test_an_env_with_a_made_up_spec_is_recorded(tmp_path, cli, entry_point):
    toy = Toy()
    toy.spec = gymnasium.envs.registration.EnvSpec("Toy-v0", entry_point)
    with wrap(toy, tmp_path) as env:
        play(env, 1)
    assert "did not come from gymnasium.make" in cli("replay", tmp_path, status=2).err
    assert open_run(tmp_path)[0]["observations"].ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize(("name", "warnings"), [("final.number", 0), ("final.numbr", 1)])
def test_ranking_by_an_outcome_that_does_not_come_gets_a_warning(tmp_path, caplog, name, warnings):
    with wrap(Scripted(), tmp_path, keep=Best(3, by=name)) as env:
        play(env, 3)
    assert caplog.text.count("so far are: final.cell, final.number") == warnings


@pytest.mark.parametrize("observations", [True, False])
def test_a_dtype_that_the_script_sets_on_the_space(tmp_path, cli, observations):
    """CleanRL's SAC does this to the float64 observations of MuJoCo."""
    envs = SyncVectorEnv(
        [lambda: wrap(gymnasium.make("Hopper-v5"), tmp_path, observations=observations)]
    )
    envs.single_observation_space.dtype = np.float32
    envs.reset(seed=0)
    for _ in range(10):
        envs.step(np.zeros((1, 3), np.float32))
    envs.close()
    assert open_run(tmp_path).observation_space.dtype == np.float32
    assert cli("replay", tmp_path).out == "1 of 1 episode replayed exactly.\n"


def test_a_space_whose_dtype_was_stored_as_a_class_can_be_read():
    stored = {"type": "Box", "low": 0, "high": 1, "shape": [2], "dtype": str(np.float32)}
    assert build_space(stored) == gymnasium.spaces.Box(0, 1, (2,), np.float32)


def test_a_script_can_read_and_set_the_time_limit(tmp_path, cli):
    with wrap(gymnasium.make("MountainCar-v0"), tmp_path) as env:
        env.reset()
        env._max_episode_steps += 50
        env.reset()
        while not env.step(1)[3]:
            pass
    assert len(open_run(tmp_path)[0]) == 250
    cli("replay", tmp_path)


def test_the_default_keeps_the_first_success_once_over_all_launches(tmp_path):
    """All scores are alike, so no other rule wants episode 20."""
    toy = Toy(info=lambda t: {"won": toy.episode >= 20})
    for _ in range(2):
        with wrap(toy, tmp_path, resume=True) as env:
            play(env, 22)
    firsts = [each for each in open_run(tmp_path) if "final.won" in each.summary.reason]
    assert [episode["observations"][0, 0] for episode in firsts] == [200]


def test_of_a_monitors_statistics_only_the_score_is_an_outcome(tmp_path):
    with wrap(gymnasium.wrappers.RecordEpisodeStatistics(Toy()), tmp_path) as env:
        play(env, 1)
    assert open_run(tmp_path)[0].summary.stats == {"final.episode.r": 3}


@pytest.mark.parametrize(
    ("ended", "pay", "stub_pay", "is_kept"),
    [(0, -1, -1, True), (3, -1, -1, False), (3, 1, 1, False), (3, 1, 9, True)],
    ids=["none has ended", "only looks better", "is behind", "is a record already"],
)
def test_an_episode_that_runs_at_the_close_is_not_kept_for_its_partial_score(
    tmp_path, ended, pay, stub_pay, is_kept
):
    with wrap(Toy(pay_action=True), tmp_path) as env:
        for actions in [[pay] * 3] * ended + [[stub_pay]]:
            env.reset()
            for action in actions:
                env.step(action)
    stub = open_run(tmp_path).summaries[-1]
    assert (stub.cut_short, stub.id is not None) == (True, is_kept)
