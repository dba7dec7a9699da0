"""Which episodes a figure counts, against plain lists of what the envs played."""

import json
import statistics
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorder import Recorder, open_run, wrap
from recorder._analysis.discoveries import discoveries_of
from recorder._analysis.run_groups import group_curve
from recorder._analysis.scores import all_caveats, scores_of
from recorder._storage.run_index import open_index
from support import Toy, add_episode


class Chance(Toy):
    """Each episode draws its length. It earns 1 a step, and says `won` only if it gets to end."""

    def __init__(self, draw):
        super().__init__(info=lambda t: {"won": True} if t == self.length else {})
        self.draw = draw

    def reset(self, **arguments):
        self.length = self.draw()
        return super().reset(**arguments)


def play(env, steps=10**9):
    env.reset()
    for _ in range(steps):
        if any(env.step(0)[2:4]):
            break


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    envs=st.integers(1, 4),
    limit=st.sampled_from([None, 6, 9]),
    is_outer=st.booleans(),
    resets=st.sampled_from([0, 0.03]),
    stop=st.integers(80, 200),
    seed=st.integers(0, 999),
)
def test_figures_count_what_a_plain_loop_counts(
    tmp_path_factory, envs, limit, is_outer, resets, stop, seed
):
    folder, random, plain, pieces = (
        tmp_path_factory.mktemp("run"),
        np.random.default_rng(seed),
        [],
        0,
    )

    def make():
        env = Chance(lambda: random.integers(1, 16))
        env = gymnasium.wrappers.TimeLimit(env, limit) if limit and not is_outer else env
        env = wrap(env, folder, keep=[], on_error="raise")
        env = gymnasium.wrappers.TimeLimit(env, limit) if limit and is_outer else env
        env.reset()
        return env

    players, ages = [make() for _ in range(envs)], [0] * envs
    for step in range(1, stop * envs + 1):
        at = step % envs
        _, _, won, timed_out, _ = players[at].step(0)
        ages[at] += 1
        if won or timed_out:
            plain.append(SimpleNamespace(step=step, score=ages[at], won=won))
        elif random.random() < resets:
            pieces += 1
        else:
            continue
        players[at].reset()
        ages[at] = 0
    for env in players:
        env.close()
    run, table = open_index(folder), open_run(folder).table()
    scores, wins = scores_of(run), scores_of(run, "final.won")
    assert sorted(zip(scores.steps, scores.values, strict=True)) == [
        (e.step, e.score) for e in plain
    ]
    assert scores.cut_short == table["cut_short"].sum() == pieces + np.count_nonzero(ages)
    for found, column, name in ((scores, "score", "score"), (wins, "final.won", "won")):
        expected = statistics.mean(float(getattr(each, name)) for each in plain)
        assert (found.mean(), np.nanmean(table[column])) == pytest.approx((expected, expected))
    if envs == 1:
        late = [each.score for each in plain if each.step >= 0.9 * plain[-1].step]
        assert scores.last_tenth() == pytest.approx(statistics.mean(late))


def test_a_time_limit_above_counts_also_after_it_was_raised(tmp_path):
    with wrap(Toy(99), tmp_path) as env:
        for steps in [1] * 3 + [4] * 6 + [2] + [7] * 2:
            play(env, steps)
        env.reset()
    assert scores_of(open_index(tmp_path)).values.tolist() == [4] * 6 + [7] * 2


def test_an_env_that_always_raises_at_one_step_has_no_time_limit_there(tmp_path, cli):
    with wrap(Toy(9, info=lambda t: {"x": 1 // (3 - t)}), tmp_path) as env:
        for _ in range(6):
            with pytest.raises(ZeroDivisionError):
                play(env)
    result = cli("compare", tmp_path, "--json")
    assert json.loads(result.out)[0]["final_score"] is None
    assert "No episode has run to its end" in result.err
    assert {each["score"] for each in json.loads(cli("ls", tmp_path, "--all", "--json").out)} == {
        None
    }


@pytest.mark.parametrize("steps", [25, 45, 59, 60, 61, 239])
@pytest.mark.parametrize("chance", [0.2, 0.6])
def test_the_tenths_of_a_steady_policy_do_not_depend_on_where_it_stops(tmp_path, chance, steps):
    random, limit = np.random.default_rng(steps), 20
    rewards, ends = np.zeros((2, steps + limit, 1000))
    for env in range(1000):
        step = -1
        while step < steps:
            has_won = random.random() < chance
            step += random.integers(1, limit) if has_won else limit
            ends[step, env], rewards[step, env] = 1, has_won
    with Recorder(tmp_path, 1000, keep=[]) as recorder:
        recorder.record({"rewards": rewards[:steps]}, ends=ends[:steps] > 0, layout="time_major")
    scores = scores_of(open_index(tmp_path))
    assert (scores.first_tenth(), scores.last_tenth()) == pytest.approx((chance, chance), abs=0.05)


@pytest.mark.parametrize(("share", "draws"), [(1, [2, 7, 20]), (2, [2, 7, 20]), (1, [2, 20])])
def test_an_evaluation_counts_as_many_episodes_of_each_env(tmp_path, share, draws):
    """The loop counts each env's share. With two lengths, those of the pieces recur."""
    random, plain = np.random.default_rng(0), []
    env = wrap(Toy(), tmp_path)
    make = lambda: wrap(Chance(lambda: random.choice(draws)), tmp_path, evaluation=True)  # noqa: E731
    testers = gymnasium.vector.SyncVectorEnv([make] * 3, autoreset_mode="SameStep")
    for _ in range(30):
        play(env)
        testers.reset()
        lengths, ages = [[], [], []], np.zeros(3)
        while min(map(len, lengths)) < share:
            ages += 1
            for at in np.flatnonzero(testers.step([0] * 3)[2]):
                lengths[at].append(ages[at])
                ages[at] = 0
        plain.append(np.mean([each[:share] for each in lengths]))
    testers.close(), env.close()
    run = open_index(tmp_path)
    for curve in (scores_of(run.evaluation).trend(), group_curve([run.evaluation])):
        assert curve.step.tolist() == list(range(3, 91, 3))
        assert curve.mean == pytest.approx(plain)
    assert scores_of(run.evaluation).last_tenth() == pytest.approx(np.mean(plain[26:]))
    assert not all_caveats(run)


def test_a_round_that_does_not_wait_for_each_env_is_called_biased(tmp_path):
    with wrap(Toy(2), tmp_path, evaluation=True) as a, wrap(Toy(8), tmp_path, evaluation=True) as b:
        play(a), play(b, 2)
    (caveat,) = all_caveats(open_index(tmp_path / "evaluation"))
    assert "1 of its rounds ended before each env had finished" in caveat


def test_envs_may_differ_in_the_time_limit_above_them(tmp_path):
    with wrap(Toy(99), tmp_path) as a, wrap(Toy(99), tmp_path) as b:
        for _ in range(6):
            play(a, 3), play(b, 5)
    assert sorted(scores_of(open_index(tmp_path)).values) == [3] * 6 + [5] * 6


def test_one_more_episode_for_a_video_does_not_shrink_an_evaluation(tmp_path):
    with wrap(Toy(2), tmp_path, evaluation=True) as a, wrap(Toy(8), tmp_path, evaluation=True) as b:
        for env in [a] * 11 + [b]:
            play(env)
    assert scores_of(open_index(tmp_path / "evaluation")).mean() == (11 * 2 + 8) / 12


def test_the_mean_breaks_where_every_score_is_nan(tmp_path):
    rewards = np.repeat([1, np.nan, 3], 100)[None]
    with Recorder(tmp_path, 1, keep=[]) as recorder:
        recorder.record({"rewards": rewards}, ends=np.ones((1, 300), bool), layout="env_major")
    run = open_index(tmp_path)
    for curve in (scores_of(run).trend(), group_curve([run])):
        inside = (curve.step > 115) & (curve.step < 185)
        assert inside.any()
        assert np.isnan(curve.mean[inside]).all()
        assert set(curve.mean[~np.isnan(curve.mean)]) == {1, 3}


def test_a_flag_that_is_only_ever_true_is_false_in_a_run_that_lacks_it(tmp_path, cli):
    for name, wins in (("some", 1), ("none", 0)):
        toy = Toy(1)
        toy.info = lambda t, toy=toy, wins=wins: {"won": True} if wins and toy.episode % 2 else {}
        with wrap(toy, tmp_path / name, metadata={"lr": 1}) as env:
            for _ in range(14):
                play(env)
    flags = ["--group", "lr", "--stat", "final.won", "--json"]
    (group,) = json.loads(cli("compare", tmp_path, *flags).out)
    assert group["finals"] == {"none": 0, "some": 0.5}
    assert "never (1 of 2)" in cli("compare", tmp_path, "--group", "lr").out


@pytest.mark.parametrize("omits_zeros", [False, True])
def test_an_achievement_is_reached_by_all_that_had_any_of_it(tmp_path, omits_zeros):
    gains, toy = [0, 2, 3, 0, 4, 2], Toy()

    def info(t):
        counts = {"wood": gains[toy.episode] * (t >= 2), "stone": int(toy.episode == 4 and t == 3)}
        return {"got": {name: n for name, n in counts.items() if n or not omits_zeros}}

    toy.info = info
    with wrap(toy, tmp_path, info_keys=["got"], track=["infos/got"]) as env:
        for _ in gains:
            play(env)
    found = discoveries_of(open_index(tmp_path))["infos/got"]
    assert [(each.column, each.job_step, each.episodes) for each in found] == [
        ("infos/got/wood", 4, 4),
        ("infos/got/stone", 14, 1),
    ]


def test_a_count_that_jumps_and_is_no_outcome_gives_a_lower_bound(tmp_path, cli):
    with Recorder(tmp_path, 1, track=["got"]) as recorder:
        for count in (2, 3, 2):
            add_episode(recorder, {"got": {"wood": [0, count]}})
    assert "2 or more" in cli("show", tmp_path).out


def test_a_damaged_file_is_named_beside_the_figures(tmp_path):
    with wrap(Toy(), tmp_path) as env, wrap(Toy(), tmp_path, evaluation=True) as tester:
        play(env), play(tester)
    (tmp_path / "evaluation" / "episodes_1.hdf5").write_bytes(b"torn")
    assert all_caveats(open_index(tmp_path)) == [
        "Evaluation: The figures leave out episodes_1.hdf5, which cannot be read."
    ]
    (tmp_path / "evaluation" / "episodes_0.hdf5").write_bytes(b"torn")
    assert all_caveats(open_index(tmp_path)) == ["Evaluation: None of its files can be read."]


def test_a_typical_episode_is_the_nearest_and_not_one_from_the_start(tmp_path):
    with Recorder(tmp_path, 1, keep=lambda summary: summary.start_step < 44) as recorder:
        for score in [1.0] * 10 + [100.0] * 80 + [1.0] * 10:
            add_episode(recorder, {"rewards": [score]})
    assert open_run(tmp_path).typical().summary.job_step == 44
