import numpy as np
import pytest
from matplotlib.image import imread

from recorder import Recorder, open_run
from recorder._analysis.scores import scores_of
from recorder._analysis.series import extremes
from recorder._analysis.trends import trend
from support import add_episode, one_episode


def test_the_run_plot_marks_kept_episodes_and_discoveries(multiroom, cli, tmp_path):
    for name in ("run.svg", "run.png"):
        cli("plot", multiroom, "--out", tmp_path / name)
    run, svg = open_run(multiroom), (tmp_path / "run.svg").read_text()
    assert f"{len(run)} of {len(run.summaries)} episodes kept" in svg
    assert "room 1" in svg
    assert svg.count("fill: #e07b1a") == len(run) + 1  # and one in the legend
    assert imread(tmp_path / "run.png").shape[:2] == (620, 1000)


def test_an_episode_plot_has_a_panel_for_each_column_of_numbers(tmp_path, cli):
    columns = {"obs": np.zeros((3, 9, 9), np.uint8), "$\\bad{$": [1, np.inf, 2], "v": np.eye(3)}
    one_episode(tmp_path, columns)
    cli("plot", tmp_path, "0:0", "--out", tmp_path / "a.svg")
    svg = (tmp_path / "a.svg").read_text()
    assert svg.count('id="axes_') == 2
    assert "$\\bad{$" in svg


def test_nothing_to_plot_and_a_wrong_suffix_are_explained(tmp_path, cli):
    with Recorder(tmp_path, 1) as recorder:
        assert (
            "no finished episode"
            in cli("plot", tmp_path, "--out", tmp_path / "a.png", status=2).err
        )
        add_episode(recorder, {"rewards": [np.nan]})
    assert ".png" in cli("plot", tmp_path, "--out", tmp_path / "a.mp4", status=2).err
    cli("plot", tmp_path, "--out", tmp_path / "a.png")


def test_thinning_keeps_the_peaks():
    values = np.zeros(10_001)
    values[[1234, 10_000]] = 5, -5
    chosen = extremes(values, 100)
    assert len(chosen) <= 100
    assert {1234, 10_000} <= set(chosen)


def test_the_trend_covers_dropped_episodes_too(tmp_path):
    with Recorder(tmp_path, 3, keep=lambda summary: False) as recorder:
        recorder.record_step({"rewards": [1, 2, 6]}, ends=[True] * 3)
    table = open_run(tmp_path)._index.table
    assert np.ravel(trend(table.job_steps // 3, table.scores(), table.weights)).tolist() == [
        1,
        3,
        1,
        6,
    ]


def test_one_early_finisher_makes_no_spike_in_the_trend(tmp_path):
    rewards, ends = np.zeros((100, 300)), np.zeros((100, 300), bool)
    rewards[70, 0], ends[70, 0], ends[49::50] = 1, True, True
    with Recorder(tmp_path, 300, keep=lambda summary: False) as recorder:
        recorder.record({"rewards": rewards}, ends=ends, layout="time_major")
    table = open_run(tmp_path)._index.table
    assert trend(table.job_steps, table.scores(), table.weights).mean.tolist() == [0, 1 / 301]


@pytest.mark.parametrize(("envs", "limit", "steps"), [(512, 100, 1250), (256, 20, 1500)])
def test_envs_that_time_out_together_make_no_sawtooth_in_the_trend(tmp_path, envs, limit, steps):
    """One episode in twenty succeeds, at any step, and the others run into the time limit."""
    random, ends = np.random.default_rng(0), np.zeros((steps + limit, envs), bool)
    rewards = np.zeros(ends.shape)
    for env in range(envs):
        step = -1
        while step < steps:
            has_won = random.random() < 0.05
            step += random.integers(1, limit) if has_won else limit
            ends[step, env], rewards[step, env] = True, has_won
    with Recorder(tmp_path, envs, keep=lambda summary: False) as recorder:
        recorder.record({"rewards": rewards[:steps]}, ends=ends[:steps], layout="time_major")
    means = scores_of(open_run(tmp_path)._index).trend().mean
    assert len(means) > 10
    assert means.max() < 0.15


@pytest.mark.parametrize("steps", [190, 390])
def test_the_trend_is_fine_again_once_the_envs_no_longer_time_out(tmp_path, steps):
    ends = np.zeros((steps, 16), bool)
    ends[99::5] = True
    with Recorder(tmp_path, 16, keep=lambda summary: False) as recorder:
        recorder.record({"rewards": -np.ones(ends.shape)}, ends=ends, layout="time_major")
    means = scores_of(open_run(tmp_path)._index).trend().mean
    assert (means[0], set(means[1:])) == (-100, {-5})
    assert len(means) > 10
