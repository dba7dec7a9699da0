"""The commands on runs of `wrap`, which have a clock, outcomes, gaps and an evaluation run."""

import json

import gymnasium
import pytest

from recorder import open_run, wrap
from recorder._storage.run_index import open_index
from support import Toy, keep_all


def play(env, action, steps=3):
    env.reset()
    for _ in range(steps):
        env.step(action)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Training scores 3 times the seed, and evaluation 24 or 27. Each run ends with a stub."""
    root = tmp_path_factory.mktemp("sweep")
    for seed in (1, 2):
        options = {"keep": keep_all, "metadata": {"lr": 1}}
        toys = [Toy(pay_action=True, info=lambda t, w=won: {"won": w}) for won in (False, True)]
        with (
            wrap(toys[0], root / str(seed), **options) as env,
            wrap(toys[1], root / str(seed), evaluation=True, **options) as tester,
        ):
            for _ in range(3):
                for _ in range(4):
                    play(env, seed)
                play(tester, 7 + seed)
            play(env, 9, steps=2)
    return root


def test_an_evaluation_run_goes_with_its_training_run_and_is_no_seed(sweep, cli, tmp_path):
    out = tmp_path / "a.svg"
    (group,) = json.loads(cli("compare", sweep, "--group", "lr", "--json", "--out", out).out)
    assert (group["runs"], group["final_score"], group["best_score"]) == (["1", "2"], 4.5, 6)
    assert (group["final_evaluation"], group["cut_short"]) == (25.5, 2)
    assert "evaluation" in out.read_text()
    one, _ = json.loads(cli("compare", sweep, "--stat", "final.won", "--json").out)
    assert (one["final_score"], one["final_evaluation"]) == (0, 1)
    alone = json.loads(cli("compare", *sorted(sweep.glob("*/evaluation")), "--json").out)
    assert [each["final_score"] for each in alone] == [24, 27]
    assert "mean score 24 in the last tenth" in cli("show", sweep / "1").out


def test_a_plot_has_the_evaluation_at_the_steps_of_the_training(sweep, cli, monkeypatch):
    figures = []
    monkeypatch.setattr("recorder._analysis.run_plots.save_figure", lambda f, _: figures.append(f))
    cli("plot", sweep / "1", "--out", "unused.png")
    (line,) = [each for each in figures[0].axes[0].lines if each.get_label() == "evaluation"]
    assert line.get_xydata().tolist() == [[12, 24], [24, 24], [36, 24]]


@pytest.mark.parametrize("flags", [[], ["--max-size", "90%"]])
def test_a_copy_has_the_clock_the_stubs_and_the_evaluation(sweep, cli, tmp_path, flags):
    cli("copy", sweep / "1", "--out", tmp_path / "1", *flags)
    assert cli("compare", tmp_path, "--json") == cli("compare", sweep / "1", "--json")
    for part in ("1", "1/evaluation"):
        copy, source = (open_index(root / part) for root in (tmp_path, sweep))
        assert copy.first_header == source.first_header
        for name in ("job_step", "job_start", "cut_short"):
            assert copy.table.columns[name].tolist() == source.table.columns[name].tolist()


def test_what_a_run_missed_is_shown_and_copied(tmp_path, cli):
    halves = gymnasium.wrappers.TransformObservation(Toy(), lambda x: x / 2, None)
    with wrap(halves, tmp_path / "run", track=["observations"], keep=keep_all) as env:
        play(env, 0)
    (gap,) = open_index(tmp_path / "run").gaps()
    cli("copy", tmp_path / "run", "--limit", 1, "--out", tmp_path / "new")
    assert gap in cli("show", tmp_path / "new").out
    assert open_run(tmp_path / "new").visits("observations")["value"].tolist() == [0, 1]


def test_a_room_is_found_by_the_first_to_enter_it_and_not_the_first_to_end(tmp_path, cli):
    toys = [Toy(n, info=lambda t, at=at: {"room": int(t >= at)}) for n, at in ((100, 5), (95, 90))]
    with wrap(toys[0], tmp_path) as early, wrap(toys[1], tmp_path) as late:
        early.reset(), late.reset()
        for step in range(100):
            for env in (early, late) if step < 95 else (early,):
                env.step(0)
    assert open_run(tmp_path).first_in_room(1).env == 0
    (group,) = json.loads(cli("compare", tmp_path, "--json").out)
    assert [(each["value"], each["first_step"]) for each in group["events"]] == [(0, 0), (1, 8)]
