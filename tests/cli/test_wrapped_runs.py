"""The commands on runs of `wrap`, which have a clock, outcomes, gaps and an evaluation run."""

import errno
import json
import shutil
import signal
from unittest import mock

import gymnasium
import h5py
import numpy as np
import pytest

from recorder import open_run, wrap
from recorder._analysis import compare_runs
from recorder._analysis.discoveries import discoveries_of, moment_of
from recorder._formats.monitor import load_log
from recorder._recording import memory_limit
from recorder._storage.file_format import EVALUATION, group_name
from recorder._storage.run_index import open_index
from recorder.compat import load_results
from support import Toy, chunk_place, keep_all, python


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


def test_an_evaluations_line_is_dotted_where_a_run_has_ended(tmp_path, cli, monkeypatch):
    for name, rounds in (("short", 2), ("long", 4)):
        run, options = tmp_path / name, {"metadata": {"lr": 1}}
        with wrap(Toy(), run, **options) as env, wrap(Toy(), run, evaluation=True) as tester:
            for each in [env, tester] * rounds:
                play(each, 0)
    figures = []
    monkeypatch.setattr(compare_runs, "save_figure", lambda f, *_, **__: figures.append(f))
    cli("compare", tmp_path, "--group", "lr", "--out", "unused.png")
    lines = figures[0].axes[0].lines
    (dashed,) = [line for line in lines if line.get_marker() == "o"]  # a lone point shows too
    (dotted,) = [line for line in lines if line.get_alpha()]
    ends = [line.get_xdata()[np.isfinite(line.get_ydata())].max() for line in (dashed, dotted)]
    assert ends == pytest.approx([6, 12], abs=0.1)


@pytest.mark.parametrize(
    "command", ["show", "compare", "compare --out a.png", "report --out a.html"]
)
def test_an_evaluations_gap_is_told_once(tmp_path, cli, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    with wrap(Toy(), "run") as env, wrap(Toy(), "run", evaluation=True) as tester:
        play(env, 0), play(tester, 0, steps=5)
    name, *flags = command.split()
    (line,) = [x for x in cli(name, "run", *flags).err.splitlines() if "2 steps were not" in x]
    assert "run/evaluation: " in line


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


def test_verify_and_salvage_cover_the_evaluation_run(sweep, cli, tmp_path):
    run = shutil.copytree(sweep / "1", tmp_path / "run")
    assert "Checked 16 episodes in 2 files: all good" in cli("verify", run).out
    path = run / "evaluation" / "episodes_0.hdf5"
    with h5py.File(path) as file:
        rewards = file[group_name(1)]["rewards"]
        place, size = chunk_place(rewards), rewards.id.get_chunk_info(0).size
    with path.open("r+b") as file:
        file.seek(place)
        file.write(bytes(size))
    assert str(path) in cli("verify", run, status=1).out
    cli("copy", run, "--salvage", "--out", tmp_path / "rescued")
    rescued = open_index(tmp_path / "rescued").evaluation
    assert [episode.summary.job_step for episode in rescued.episodes()] == [12, 36]

    path.write_bytes(b"no header is left")
    assert str(path) in cli("copy", run, "--out", tmp_path / "copy", status=2).err
    assert "Skipped the evaluation run" in cli("show", run).err


def test_recover_covers_the_evaluation_run(tmp_path, cli):
    code = """
import os, sys, recorder, support
env = recorder.wrap(support.Toy(1), sys.argv[1])
tester = recorder.wrap(support.Toy(1), sys.argv[1], evaluation=True)
for each in [env, *[tester] * 30]:
    each.reset(), each.step(0)
os.kill(os.getpid(), 9)
"""
    python(code, tmp_path, status=-signal.SIGKILL)
    cli("recover", tmp_path)
    with h5py.File(tmp_path / "evaluation" / "episodes_0.hdf5") as file:
        assert len(file["summaries/score"]) == 30


def test_a_number_that_only_some_episodes_report_says_so(tmp_path, cli):
    toy, tester = Toy(info=lambda t: {"won": 7} if toy.episode < 2 else {}), Toy(1)
    tester.info = lambda t: {"tested": 1}
    with wrap(toy, tmp_path) as env, wrap(tester, tmp_path, evaluation=True) as tested:
        for _ in range(10):
            play(env, 0)
        play(tested, 0, steps=1)
    words, out = "only 2 of 10 episodes have it", tmp_path / "a.svg"
    assert words in cli("compare", tmp_path, "--stat", "final.won").err
    assert words in cli("show", tmp_path).out
    cli("plot", tmp_path, "--stat", "final.won", "--out", out)
    assert words in out.read_text()
    cli("report", tmp_path, "--out", tmp_path / "a.html")
    assert words in (tmp_path / "a.html").read_text()
    failure = cli("plot", tmp_path, "--stat", "final.tested", "--out", out, status=2)
    assert f"{tmp_path / 'evaluation'} has it" in failure.err


def test_compare_warns_if_resets_cut_many_episodes_short(sweep, tmp_path, cli):
    with wrap(Toy(), tmp_path) as env:
        for steps in [3, 3, 2] * 5:
            play(env, 0, steps)
    assert "leave out 5 of 15 episodes" in cli("compare", tmp_path).err
    assert not cli("compare", sweep).err


def test_a_merged_copy_knows_its_files(sweep, tmp_path, cli):
    cli("copy", sweep / "1", sweep / "2", "--out", tmp_path)
    (tmp_path / "episodes_1.hdf5").unlink()
    assert "is missing rank 1" in cli("verify", tmp_path, status=1).out


def test_the_clock_carries_on_after_the_longest_source_of_a_merged_copy(sweep, tmp_path, cli):
    cli("copy", sweep / "1", sweep / "2", "--out", tmp_path)
    with wrap(Toy(), tmp_path, resume=True) as env:
        play(env, 0)
    assert sorted(open_run(tmp_path).table()["job_step"])[-3:] == [38, 38, 41]


def test_monitor_results_have_only_whole_episodes_and_know_an_evaluation(sweep, tmp_path, cli):
    assert "12 episodes" in cli("export", sweep / "1", "--format", "monitor", "--out", tmp_path).out
    for folder in (sweep / "1", tmp_path):
        assert load_results(folder)["episode_rewards"] == [3] * 12
    assert load_results(sweep / "1" / "evaluation")["episode_types"] == ["e"] * 3


@pytest.mark.parametrize("ranks", [(0, 1), (0, 0)])
def test_each_monitor_of_an_export_names_its_own_env(tmp_path, cli, caplog, ranks):
    names, run = ["CartPole-v1", "Acrobot-v1"], tmp_path / "run"
    for rank, name in zip(ranks, names, strict=True):
        with wrap(gymnasium.make(name, max_episode_steps=3), run, rank=rank, resume=True) as env:
            play(env, 0)
    cli("export", run, "--format", "monitor", "--out", tmp_path / "out")
    logs = map(load_log, (tmp_path / "out").glob("*.manifest.json"))
    scores = {log.env_info["env_id"]: [each[2] for each in log.episodes] for log in logs}
    assert scores == {"CartPole-v1": [3], "Acrobot-v1": [-3]}
    assert load_results(run)["episode_rewards"] == [3, -3]
    assert "env_info names only the first" in caplog.text


def test_a_typical_episode_from_beyond_a_gap_comes_with_a_warning(tmp_path, caplog):
    with wrap(Toy(), tmp_path, keep=keep_all) as env:
        for steps in [3] * 10 + [300] + [3] * 10:  # steps after an episode's end are missed
            play(env, 0, steps)
    assert open_run(tmp_path).typical(100).summary.job_step == 33
    assert "No episode was kept there" in caplog.text


def test_ls_shows_the_clock(sweep, cli):
    header, first, *_ = map(str.split, cli("ls", sweep / "1").out.splitlines())
    assert first[header.index("job_step") - len(header)] == "3"


def test_a_launch_with_other_settings_or_another_env_does_not_pass_unseen(tmp_path, cli):
    for env_id, rate in (("CartPole-v1", 0.5), ("CartPole-v1", 0.5), ("Acrobot-v1", 0.01)):
        assert not tmp_path.joinpath("run").exists() or not cli("show", tmp_path / "run").err
        metadata = {"lr": rate, "same": (1, np.float32(0.1)), "path": tmp_path}
        with wrap(
            gymnasium.make(env_id, 3), tmp_path / "run", metadata=metadata, resume=True
        ) as env:
            play(env, 0)
    said = cli("compare", tmp_path, "--group", "lr")
    assert "0.5 / 0.01" in said.out
    assert "several envs: CartPole-v1, Acrobot-v1" in said.err


@pytest.mark.parametrize("launches", [(True, True), (False, True), (True, False)])
def test_visits_that_leave_out_a_launch_are_marked(tmp_path, cli, launches):
    for is_tracked in launches:
        with wrap(Toy(), tmp_path, track=["actions"] * is_tracked, resume=True) as env:
            play(env, 0)
    said = "From step 3 to 3, 1 launch changed what is tracked: The visits to 'actions' leave out"
    assert (said in cli("show", tmp_path).out) == (False in launches)


@pytest.mark.parametrize("evaluation", [False, True])
def test_a_tracking_launch_without_episodes_hides_no_other(tmp_path, cli, evaluation):
    for track, steps in ((["actions"], 0), ([], 3)):
        with wrap(Toy(), tmp_path, track=track, evaluation=evaluation, resume=True) as env:
            play(env, 0, steps)
    assert "changed what is tracked" in cli("show", tmp_path / (EVALUATION * evaluation)).out


def play_until_the_disk_is_full(folder, before, after):
    """Record some episodes, and lose later ones, for which no memory is left either."""

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with wrap(Toy(1), folder, keep=[]) as env:
        for _ in range(before):
            play(env, 0, steps=1)
        with (
            mock.patch("os.pwrite", full),
            mock.patch.object(memory_limit, "WAITING_BYTES", 0),
        ):
            for _ in range(after):
                play(env, 0, steps=1)


def test_final_figures_from_before_a_full_disk_are_marked(tmp_path, cli):
    play_until_the_disk_is_full(tmp_path / "full", 300, 1200)
    play_until_the_disk_is_full(tmp_path / "whole", 10, 0)
    last = open_run(tmp_path / "full").summaries[-1].job_step
    words = f"ended at step {last:,} of 1,500, so the final figures are of that time"
    assert cli("compare", tmp_path).err.count(words) == 1
    assert words in cli("show", tmp_path / "full").err
    cli("report", tmp_path, "--out", tmp_path / "a.html")
    assert words in (tmp_path / "a.html").read_text().partition('id="run-0"')[0]
    cli("plot", tmp_path / "full", "--out", tmp_path / "a.svg")
    assert f"{1500 - last:,} episodes" in (tmp_path / "a.svg").read_text()


def test_the_first_success_is_a_discovery(tmp_path, cli):
    for name, first in (("early", 3), ("never", 99)):
        toy = Toy()
        toy.info = lambda t, toy=toy, first=first: {"won": toy.episode >= first, "lives": 3}
        with wrap(toy, tmp_path / name) as env:
            for _ in range(6):
                play(env, 0)
    run = open_index(tmp_path / "early")
    ((found,),) = discoveries_of(run).values()
    episode, frame = moment_of(run, found)
    assert (found.column, found.job_step, found.episodes) == ("final.won", 12, 3)
    assert (episode.final_observation().item(), frame) == (33, 3)
    rows = cli("compare", tmp_path).out.splitlines()
    assert " ".join(rows[-1].split()) == "final.won 12 (1 of 1) never (0 of 1)"
    cli("report", tmp_path / "early", "--out", tmp_path / "a.html")
    assert "Discoveries: final outcomes" in (tmp_path / "a.html").read_text()


def test_a_count_or_a_nan_does_not_make_a_run_one_that_never_got_there(tmp_path, cli):
    for name, values in (("counts", [0, 1, 2]), ("diverges", [0, 1, np.nan]), ("weak", [0, 0, 1])):
        toy = Toy()
        toy.info = lambda t, toy=toy, values=values: {"keys": values[toy.episode]}
        with wrap(toy, tmp_path / name) as env:
            for _ in values:
                play(env, 0)
    row = " ".join(cli("compare", tmp_path).out.splitlines()[-1].split())
    assert row == "final.keys not tracked 6 (1 of 1) 9 (1 of 1)"


def test_of_the_first_successes_of_one_evaluation_a_kept_one_is_named(tmp_path, cli):
    toy = Toy(info=lambda t: {"won": True})
    with wrap(toy, tmp_path, evaluation=True, keep=lambda summary: summary.start_step > 0) as env:
        play(env, 0), play(env, 0)
    assert "step 0, episode 0:0" in cli("show", tmp_path / "evaluation").out


def test_a_tracked_column_may_be_called_outcomes(tmp_path, cli):
    options = {"columns": lambda seen, info: {"outcomes": seen}, "track": ["outcomes"]}
    with wrap(Toy(), tmp_path, **options) as env:
        play(env, 0)
    assert "3 values of outcomes" in cli("show", tmp_path).out


def test_compare_hatches_the_steps_that_a_full_disk_has_cost(tmp_path, cli, monkeypatch):
    figures = []
    monkeypatch.setattr(compare_runs, "save_figure", lambda f, *_, **__: figures.append(f))
    for name, before, after in (("a", 300, 1200), ("a", 100, 0), ("b", 10, 0)):
        play_until_the_disk_is_full(tmp_path / name, before, after)
    steps = np.array([summary.job_step for summary in open_run(tmp_path / "a").summaries])
    before = np.diff(steps).argmax()
    for runs in (tmp_path, tmp_path / "b"):
        cli("compare", runs, "--out", tmp_path / "a.png")
    both, whole = (figure.axes[0] for figure in figures)
    (patch,) = both.patches
    span = patch.get_extents().transformed(both.transData.inverted()).intervalx
    assert span == pytest.approx(steps[before : before + 2], abs=2)
    assert both.get_legend().get_texts()[-1].get_text() == "episodes not recorded"
    assert (len(whole.patches), len(whole.get_legend().get_texts())) == (0, 1)
