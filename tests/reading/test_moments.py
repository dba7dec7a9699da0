"""A run that learns and then collapses, against a plain list of its episodes."""

import json
import statistics
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

import old_files
from recorder import Recorder, open_run, wrap
from support import add_episode

LENGTH, EPISODES, FALL = 4, 400, 1200


def write_collapse(folder, keep):
    """The chance of success rises until step `FALL`, and then it is small."""
    random, plain = np.random.default_rng(0), []
    stats = {"final.is_success": ("success", "last")}
    with Recorder(folder, 1, keep=keep, stats=stats, track=["level"]) as recorder:
        for number in range(EPISODES):
            step = LENGTH * (number + 1)
            won = bool(random.random() < (min(step / 900, 0.9) if step <= FALL else 0.15))
            score, before = 10 * won + random.random(), recorder.kept_episodes
            columns = {"success": [won] * LENGTH, "level": [number // 150] * LENGTH}
            add_episode(recorder, columns | {"noise": random.random((LENGTH, 500))}, score=score)
            kept = f"0:{before}" if recorder.kept_episodes > before else None
            plain.append(SimpleNamespace(id=kept, step=step, score=score, won=won))
    return plain


@pytest.fixture(scope="module")
def collapse(tmp_path_factory):
    """All successes are kept, but few failures, so that the kept episodes flatter the agent."""
    folder = tmp_path_factory.mktemp("runs") / "collapse"
    plain = write_collapse(
        folder, lambda s: s.score > 10 or s.start_step % 20 == 0 or bool(s.firsts)
    )
    return folder, plain


def test_what_did_it_do_just_before_the_score_fell(collapse, cli):
    folder, plain = collapse
    expected = [e.id for e in plain if e.id and 1100 <= e.step <= FALL]
    assert open_run(folder).select(min_step=1100, max_step=FALL).table()["id"].tolist() == expected
    flags = ["--max-step", "1.2e3", "--sort", "job_step", "--reverse", "--limit", 3, "--json"]
    assert [e["id"] for e in json.loads(cli("ls", folder, *flags).out)] == expected[:-4:-1]


@pytest.mark.parametrize(("step", "wins"), [(None, False), (1000, True), (200, False)])
def test_what_is_a_typical_episode(collapse, step, wins, caplog):
    folder, plain = collapse
    near = [e for e in plain if abs(e.step - (step or plain[-1].step)) <= 80]
    median = statistics.median(e.score for e in near)
    expected = min((e for e in near if e.id), key=lambda e: abs(e.score - median))
    assert (open_run(folder).typical(step).summary.id, expected.won) == (expected.id, wins)
    assert not caplog.text


def test_a_poor_example_is_called_one(collapse, caplog):
    run = open_run(collapse[0])
    for chosen, step, message in (
        (run.select(min_score=10), None, "No kept episode there is typical"),
        (run.select(max_step=400, max_score=1), 1400, "this one ended at step"),
        (run, 1e9, "The run ends at step 1,600"),
    ):
        assert chosen.typical(step) in chosen
        assert message in caplog.messages[-1]
    with pytest.raises(ValueError, match="no whole kept episode"):
        run.select(limit=0).typical()
    with pytest.raises(ValueError, match="step is -1"):
        run.typical(-1)


def test_a_run_that_mostly_diverged_has_a_typical_episode_that_did(tmp_path):
    with Recorder(tmp_path, 1, keep=lambda summary: True) as recorder:
        for score in (1.0, np.nan, np.nan, np.nan, np.inf):
            add_episode(recorder, {"rewards": [score]})
    assert open_run(tmp_path).typical().summary.id == "0:3"


def test_how_often_does_it_succeed(collapse, cli, tmp_path):
    folder, plain = collapse
    first = statistics.mean(e.won for e in plain if e.step <= 160)
    last = statistics.mean(e.won for e in plain if e.step >= 1440)
    assert f"final.is_success {first:.6g} {last:.6g}" in " ".join(cli("show", folder).out.split())
    won = next(s for s in open_run(folder).summaries if s.stats["final.is_success"])
    assert f"step {won.job_step:,}, episode {won.id or 'dropped'}" in cli("show", folder).out
    flags = ["--stat", "final.is_success", "--out", tmp_path / "a.svg"]
    (group,) = json.loads(cli("compare", folder, "--json", *flags).out)
    assert (group["final_score"], group["best_score"]) == (pytest.approx(last), 1)
    assert "mean final.is_success" in (tmp_path / "a.svg").read_text()
    for command in ("compare", "plot"):
        error = cli(command, folder, "--stat", "won", *flags[2:], status=2).err
        assert "The stats are final.is_success" in error


def test_a_smaller_copy_has_the_whole_history_and_episodes_from_all_of_it(collapse, cli, tmp_path):
    (folder, plain), small = collapse, tmp_path / "collapse"
    cli("copy", folder, "--max-size", "15%", "--out", small)
    size, whole = ((each / "episodes_0.hdf5").stat().st_size for each in (small, folder))
    assert 0.13 * whole < size <= 0.15 * whole
    for flags in ([], ["--stat", "final.is_success"]):
        ours, theirs = (cli("compare", each, "--json", *flags).out for each in (small, folder))
        assert ours == theirs
    copy = open_run(small)
    assert [(s.job_step, s.score) for s in copy.summaries] == [(e.step, e.score) for e in plain]
    best = max(plain, key=lambda e: e.score)
    assert {e.origin["id"] for e in copy} > {plain[0].id, plain[150].id, plain[300].id, best.id}
    quarters = np.histogram([e.summary.job_step for e in copy], 4, (0, 1600))[0]
    assert min(quarters) >= (len(copy) - 20) // 6 > 0  # beside the best ten and the latest ten
    for flags, message in (
        (["1kB"], "a copy without episodes takes"),
        (["much"], "--max-size is 'much'"),
        (["1MB", "--limit", 1], "takes one whole run"),
    ):
        assert (
            message
            in cli("copy", folder, "--out", tmp_path / "x", "--max-size", *flags, status=2).err
        )
    assert list(tmp_path.iterdir()) == [small]


def test_the_steps_of_an_import_are_unknown_and_never_invented(tmp_path, cli):
    old_files.rnd(tmp_path)
    cli("import", tmp_path, "--out", folder := tmp_path / "run")
    for ask in (lambda run: run.typical(5), lambda run: run.select(max_step=5)):
        with pytest.raises(ValueError, match="the steps of its job are unknown"):
            ask(open_run(folder))
    assert "unknown, since the run was imported" in cli("show", folder).out
    (group,) = json.loads(cli("compare", folder, "--json").out)
    assert group["most_steps"] is None
    assert {(e["reached"], e["first_step"], *e["steps"].values()) for e in group["events"]} == {
        (1, None, None)
    }
    assert "unknown (1 of 1)" in cli("compare", folder, "--out", tmp_path / "a.svg").out
    cli("plot", folder, "--out", tmp_path / "b.svg")
    assert all("job are unknown" in (tmp_path / name).read_text() for name in ("a.svg", "b.svg"))


def test_a_stub_that_was_cut_short_is_counted_but_is_not_the_best(tmp_path, cli):
    """In MountainCar each step costs 1, so the shortest episode has the highest score."""
    car = gymnasium.make("MountainCar-v0", max_episode_steps=5)
    with wrap(car, tmp_path, keep=lambda summary: True, on_error="raise") as env:
        for length in (5, 5, 1):
            env.reset()
            for _ in range(length):
                env.step(0)
        env.reset()
    best = open_run(tmp_path).select(sort="score", reverse=True)
    assert [summary.score for summary in best.summaries] == [-5, -5, -1]
    np.testing.assert_array_equal(best.table()["score"], [-5, -5, np.nan])
    shown = " ".join(cli("show", tmp_path).out.split())
    assert "best score -5 best episode 0:0 cut short 1 episode" in shown
    (group,) = json.loads(cli("compare", tmp_path, "--json").out)
    assert (group["final_score"], group["best_score"], group["cut_short"]) == (-5, -5, 1)
    cli("plot", tmp_path, "--out", tmp_path / "a.svg")
    assert "but 1 cut short" in (tmp_path / "a.svg").read_text()
