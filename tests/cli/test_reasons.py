"""Why the score is what it is: four questions, each in one command, against a plain list."""

import json
import re
import time
from dataclasses import replace
from statistics import mean, stdev
from types import SimpleNamespace

import numpy as np
import pytest

from recorder import Recorder, open_run, wrap
from recorder._analysis import compare_runs, run_plots
from recorder._analysis.intervals import critical_t
from recorder._storage.copy.write import write_rank
from recorder._storage.header import Launch, Thinned
from recorder._storage.marks import Mark, append_marks
from recorder._storage.run_index import open_index
from recorder.compat import load_results
from support import Toy, add_episode, keep_all


class Walker(Toy):
    """It falls more often at higher levels. A last step earns nothing for surviving."""

    def __init__(self, seed, skill):
        super().__init__()
        self.random, self.skill, self.plain, self.steps = np.random.default_rng(seed), skill, [], 0

    def reset(self, **arguments):
        level, wind = int(self.random.integers(3)), self.random.random()
        fell = bool(self.random.random() < level / 2 - self.skill)
        self.length = 3 if fell else 9
        self.now = SimpleNamespace(level=level, wind=wind, fell=fell, survive=0, ctrl=0, bonus=0)
        return super().reset(**arguments)[0], {"level": level, "wind": wind}

    def step(self, action):
        observation, _, ended, *_ = super().step(action)
        now, self.steps = self.now, self.steps + 1
        info = {"reward_survive": float(not ended), "reward_ctrl": -self.random.random()}
        info |= {"reward_bonus": 5.0} if ended and not now.fell else {}
        reward = sum(info.values())
        for name in ("survive", "ctrl", "bonus"):
            vars(now)[name] += info.get(f"reward_{name}", 0)
        if ended:
            info |= {"cause": "fell"} if now.fell else {"cause": "arrived", "is_success": True}
            now.step, now.score = self.steps, now.survive + now.ctrl + now.bonus
            self.plain.append(now)
        return observation, reward, ended, False, info


def train(folder, seed, skill=0.0, **metadata):
    walker = Walker(seed, skill)
    with wrap(walker, folder, keep=keep_all, metadata=metadata, on_error="raise") as env:
        for number in range(60):
            if number % 20 == 10:
                append_marks(folder, [Mark(walker.steps, time.time(), f"checkpoint {number}")])
            env.reset()
            while not env.step(0)[2]:
                pass
    return walker.plain


def late(plain):
    return [each for each in plain if each.step >= 0.9 * plain[-1].step]


def rows_of(text):
    """The lines of a table by their first cell."""
    rows = (re.split(r"\s{2,}", line) for line in text.splitlines())
    return {first: rest for first, *rest in rows}


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, train(folder, 0)


@pytest.fixture
def drawn(monkeypatch):
    figures = []
    for module in (run_plots, compare_runs):
        monkeypatch.setattr(module, "save_figure", lambda figure, *_, **__: figures.append(figure))
    return figures


def test_which_reward_term_is_it_exploiting(walked, cli, drawn):
    folder, plain = walked
    shown = cli("show", folder).out
    for name in ("survive", "ctrl", "bonus"):
        expected = mean(vars(each)[name] for each in late(plain))
        assert float(rows_of(shown)[f"sum.reward_{name}"][1]) == pytest.approx(expected, rel=1e-5)
    assert "final.reward" not in shown + cli("show", folder, "0:0").out
    cli("plot", folder, "--out", "unused.png")
    lines = {line.get_label(): line.get_ydata() for line in drawn[0].axes[1].lines}
    assert lines.keys() == {"sum.reward_survive", "sum.reward_ctrl", "sum.reward_bonus"}
    assert sum(lines.values()) == pytest.approx(drawn[0].axes[0].lines[0].get_ydata())


def test_at_which_level_does_it_fail_and_how(walked, cli):
    folder, plain = walked
    rows = rows_of(cli("show", folder, "--by", "start.level").out)
    for level in range(3):
        row = dict(zip(rows["start.level"], rows[str(level)], strict=True))
        own = [each for each in plain if each.level == level]
        assert int(row["episodes"]) == len(own)
        assert float(row["mean score"]) == pytest.approx(mean(x.score for x in own), rel=1e-5)
        assert float(row["final.cause=fell"]) == pytest.approx(mean(x.fell for x in own), rel=1e-5)
        assert row["latest kept"] == f"0:{plain.index(own[-1])}"


def test_a_run_splits_by_a_text_by_one_of_its_flags_and_by_quarters(walked, cli):
    folder, plain = walked
    fell = sum(each.fell for each in plain)

    def parts(stat):
        _, *rows = rows_of(cli("show", folder, "--by", stat).out).items()
        return {label: int(row[0]) for label, row in rows}

    assert parts("final.cause") == {"arrived": 60 - fell, "fell": fell}
    assert parts("final.cause=fell") == {"0": 60 - fell, "1": fell}
    winds = sorted(each.wind for each in plain)
    quarters = {f"{winds[at]:.4g} to {winds[at + 14]:.4g}": 15 for at in range(0, 60, 15)}
    assert parts("start.wind") == quarters
    assert "start.level" in cli("show", folder, "--by", "level", status=2).err
    assert "leave out the id" in cli("show", folder, "0:0", "--by", "level", status=2).err


def test_which_checkpoint_was_that(walked, cli, drawn):
    folder, plain = walked
    for number, mark in ((9, None), (10, 10), (29, 10), (59, 50)):
        expected = mark and [f"checkpoint {mark} (step {plain[mark - 1].step})"]
        assert rows_of(cli("show", folder, f"0:{number}").out).get("last mark") == expected
    cli("plot", folder, "--out", "unused.png")
    labels = [(text.get_text(), text.xy[0]) for text in drawn[0].axes[0].texts]
    assert labels == [(f"checkpoint {n}", plain[n - 1].step) for n in (10, 30, 50)]


def test_is_this_setting_really_better(tmp_path, cli):
    finals = {}
    for lr, gamma, seeds in ((1, 0.9, 3), (1, 0.99, 2), (2, 0.9, 4)):
        for seed in range(seeds):
            name = f"{lr}-{gamma}-{seed}"
            plain = train(tmp_path / name, seed, lr / 4, lr=lr, gamma=gamma)
            finals.setdefault(f"{lr}, {gamma}", {})[name] = mean(x.score for x in late(plain))
    groups = json.loads(cli("compare", tmp_path, "--group", "lr", "gamma", "--json").out)
    assert [group["group"] for group in groups] == list(finals)
    for group, t in zip(groups, (4.302653, None, 3.182446), strict=True):
        values = finals[group["group"]].values()
        assert group["finals"] == pytest.approx(finals[group["group"]])
        reach = t and t * stdev(values) / len(values) ** 0.5
        bounds = [mean(values) - reach, mean(values) + reach] if t else [None, None]
        assert [group["interval_low"], group["interval_high"]] == pytest.approx(bounds, abs=1e-5)
    plain = cli("compare", tmp_path, "--group", "lr", "--group", "gamma").out
    assert f"2, 0.9 2-0.9-3 {finals['2, 0.9']['2-0.9-3']:.6g}" in " ".join(plain.split())


def test_students_t_is_that_of_the_tables():
    found = [critical_t(degrees) for degrees in (2, 4, 9, 30, 1000)]
    assert found == pytest.approx([4.303, 2.776, 2.262, 2.042, 1.962], abs=6e-4)


def test_each_agent_has_its_curves(tmp_path, cli, drawn):
    stats = {name: (name[::-1], "last") for name in ("score.a", "score.b", "win.a", "win.b")}
    with Recorder(tmp_path, 1, stats=stats) as recorder:
        add_episode(recorder, {name[::-1]: [n] for n, name in enumerate(stats)})
    cli("plot", tmp_path, "--out", "unused.png")
    panels = [{x.get_label(): x.get_ydata()[0] for x in axes.lines} for axes in drawn[0].axes[1:]]
    assert panels == [{"score.a": 0, "score.b": 1}, {"win.a": 2, "win.b": 3}]


def rewritten(source, folder, summaries=None, **changes):
    """A copy of a run's summaries, with another header."""
    run = open_index(source)
    header = replace(run.first_header, start_time=time.time(), **changes)
    folder.mkdir(parents=True)
    write_rank(folder, header, [(s, None) for s in summaries or run.table.summaries()], {})


def test_no_setting_is_credited_with_the_episodes_of_another(walked, tmp_path, cli, drawn):
    for name, rates in (("steady", [1, 1]), ("changed", [1, 2])):
        launches = [Launch(f"{name}{n}", n, 200 * n, {"lr": x}, {}, 1) for n, x in enumerate(rates)]
        rewritten(walked[0], tmp_path / name, launches=launches, metadata={"lr": 1})
    groups = json.loads(cli("compare", tmp_path, "--group", "lr", "--json", "--out", "a.png").out)
    assert {each["group"]: each["runs"] for each in groups} == {
        "1": ["steady"],
        "1 / 2": ["changed"],
    }
    ticks = [x.get_xdata() for x in drawn[0].axes[0].lines if x.get_label() == "later launch"]
    assert np.array(ticks).tolist() == [[200], [200]]
    assert rows_of(cli("show", tmp_path / "changed").out)["2"][1:] == ["200", "lr=2"]
    cli("plot", tmp_path / "changed", "--out", "unused.png")
    assert [(x.get_text(), x.xy[0]) for x in drawn[1].axes[0].texts] == [("launch 2", 200)]


def test_a_group_has_each_training_of_one_env_once(tmp_path, cli):
    recipe = lambda name: {"env_recipe": {"id": name}, "lr": 1}  # noqa: E731
    tested = {"evaluation": {"run": "a", "steps": 1, "seed": 0}}
    for name, metadata in {"a": {}, "b": {}, "test": tested, "other": recipe("B-v0")}.items():
        with Recorder(tmp_path / name, 1, metadata=recipe("A-v0") | metadata) as recorder:
            add_episode(recorder, {"rewards": [1.0]})
    cli("copy", tmp_path / "a", "--out", tmp_path / "a-snapshot")
    cli("copy", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "merged")
    result = cli("compare", tmp_path, "--group", "lr", "--json")
    groups = {each["group"]: each["runs"] for each in json.loads(result.out)}
    assert groups == {"1, A-v0": ["a", "b"], "1, B-v0": ["other"]}
    assert result.err.count("out of its group") == 3


def test_a_thinned_run_gives_the_figures_of_the_whole(tmp_path, cli, drawn):
    """Each episode comes eight times. Those that fell keep one summary, and the others all."""
    plain = train(tmp_path / "source", 0)
    whole = [s for s in open_run(tmp_path / "source").summaries for _ in range(8)]
    fell = [s.stats.get("final.cause=fell") for s in whole]
    thin = [
        replace(s, weight=8 if fell[n] else 1)
        for n, s in enumerate(whole)
        if not (fell[n] and n % 8)
    ]
    gone = Thinned(summaries=len(whole) - len(thin), steps=21 * sum(x.fell for x in plain))
    rewritten(tmp_path / "source", tmp_path / "whole" / "run", whole)
    rewritten(tmp_path / "source", tmp_path / "thin" / "run", thin, thinned=gone)
    ours, theirs = tmp_path / "thin" / "run", tmp_path / "whole" / "run"
    for words in ("show", "show --by start.wind", "show --by final.cause", "compare"):
        said = [rows_of(cli(*words.split(), run).out) for run in (ours, theirs)]
        for rows in said if words == "show" else ():
            del rows["run"], rows["bytes"]
        if "--by" in words:  # the last column counts the summaries behind each row
            said[0] = {label: cells[:-1] for label, cells in said[0].items()}
        assert said[0] == said[1]
    (group,) = json.loads(cli("compare", ours, "--stat", "final.is_success", "--json").out)
    assert group["final_score"] == pytest.approx(mean(not each.fell for each in late(plain)))
    assert "of 480 episodes" in repr(open_run(ours))
    assert load_results(ours)["episode_rewards"] == load_results(theirs)["episode_rewards"]
    cli("plot", ours, "--out", "unused.png")
    scores, line = open_run(theirs).table()["score"], drawn[0].axes[0].lines[0]
    assert "of 480 episodes" in drawn[0].axes[0].get_title(loc="left")
    assert line.get_ydata().mean() == pytest.approx(scores.mean(), abs=0.7)


def test_a_typical_episode_goes_by_the_weights(tmp_path):
    with Recorder(tmp_path / "all", 9, keep=keep_all) as recorder:
        recorder.record_step({"rewards": [0] * 2 + [9] * 7}, ends=[True] * 9)
    run = open_index(tmp_path / "all")
    entries = [(each.summary, each) for each in run.episodes()]
    entries[0] = replace(entries[0][0], weight=16), None
    (tmp_path / "thin").mkdir()
    write_rank(tmp_path / "thin", run.first_header, entries, {})
    assert [open_run(tmp_path / x).typical().summary.score for x in ("all", "thin")] == [9, 0]


def test_how_did_it_end(tmp_path, cli):
    toy = Toy(info=lambda t: {"x": 1 // (toy.episode != 7 or t != 3)})
    with wrap(toy, tmp_path, keep=keep_all) as env, pytest.raises(ZeroDivisionError):
        for _ in range(8):
            env.reset(), env.step(0), env.step(0), env.step(0)
    lines = cli("show", tmp_path).out.partition("How did it end?")[2].splitlines()
    assert [line.split()[0] for line in lines[2:8]] == [f"0:{n}" for n in range(7, 1, -1)]
    assert "the env raised an error" in lines[2]
