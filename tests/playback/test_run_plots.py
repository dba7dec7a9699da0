import numpy as np
import pytest

from recorder import Recorder
from recorder._analysis import episode_plots as plots
from recorder._analysis import run_plots
from support import add_episode, one_episode


@pytest.fixture
def draw(tmp_path, cli, monkeypatch):
    """Run `recorder plot` on `tmp_path`, and return the axes of its figure."""
    figures = []
    for module in (plots, run_plots):
        monkeypatch.setattr(module, "save_figure", lambda figure, path: figures.append(figure))

    def axes(*flags):
        cli("plot", tmp_path, *flags, "--out", "unused.png")
        return figures[-1].axes

    return axes


def line(axes, label):
    (found,) = [each for each in axes.lines if label in each.get_label()]
    return np.transpose(found.get_data()).tolist()


def test_coverage_is_a_curve_for_hundreds_of_cells_and_names_a_few_events(tmp_path, draw):
    with Recorder(tmp_path, 2, track=["cell", "got"]) as recorder:
        steps = np.arange(300)
        got = {"wood": steps > 20, "stone": steps > 200, "diamond": steps < 0}
        add_episode(recorder, {"cell": steps, "room": steps // 10, "got": got})
    _, rooms, cells, events = draw()
    assert line(cells, "found so far (300)")[-2:] == [[598, 300], [600, 300]]
    assert not cells.texts
    assert line(events, "first visit") == [[42, 1], [402, 2]]
    assert [text.get_text() for text in events.texts] == ["wood", "stone"]
    boxes = [text.get_window_extent() for text in rooms.texts]
    assert len(boxes) > 5
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_episodes_that_are_not_finite_are_marked_but_not_those_that_lack_a_stat(tmp_path, draw):
    one_episode(tmp_path, {"rewards": [1.0], "value": [0.0]})
    with Recorder(tmp_path, 1, resume=True, stats={"peak": ("value", "max")}) as recorder:
        for reward, value in ((np.nan, 0.0), (1.0, 0.0), (1.0, np.inf)):
            add_episode(recorder, {"rewards": [reward], "value": [value]})
    assert [step for step, _ in line(draw()[0], "not finite (2)")] == [2, 4]


def test_rows_that_are_not_finite_are_marked_but_not_those_that_are_masked(tmp_path, draw):
    one_episode(tmp_path, {"x": [0, np.inf, np.nan, np.nan], "_x": [True, True, False, True]})
    (axes,) = draw("0:0")
    assert [mark[0, 0] for mark in axes.collections[0].get_segments()] == [1, 3]


def test_the_map_counts_dropped_episodes_too(tmp_path, draw):
    with Recorder(tmp_path, 1, track=["cell"], keep=lambda summary: False) as recorder:
        add_episode(recorder, {"cell": [[-1, 5], [-1, 5], [1, 6]]})
        add_episode(recorder, {"cell": [[-1, 5], [0, 5]]})
    episodes, steps = (axes.images[0] for axes in draw("--map", "cell")[:2])
    assert episodes.get_array().tolist() == [[2, 1, None], [None, None, 1]]
    assert steps.get_array().tolist() == [[1, 4, None], [None, None, 2]]
    assert list(episodes.get_extent()) == [-1.5, 1.5, 4.5, 6.5]


def test_a_map_of_far_apart_cells_stays_small_and_other_columns_are_refused(tmp_path, draw, cli):
    with Recorder(tmp_path, 1, track=["cell", "level"]) as recorder:
        add_episode(recorder, {"cell": [[0, 0], [10**12, -(10**9)]], "level": [1, 2]})
    grid = draw("--map", "cell")[0].images[0].get_array()
    assert (grid.shape, grid.count()) == ((256, 256), 2)
    for column, message in (("level", "needs pairs of numbers"), ("place", "It has cell, level")):
        assert message in cli("plot", tmp_path, "--map", column, "--out", "a.png", status=2).err


def test_a_stat_takes_the_place_of_the_score_where_episodes_have_it(tmp_path, draw):
    one_episode(tmp_path, {"rewards": [1.0], "value": [0.0]})
    with Recorder(tmp_path, 1, resume=True, stats={"peak": ("value", "max")}) as recorder:
        for value in (5.0, 7.0):
            add_episode(recorder, {"rewards": [1.0], "value": [value]})
    (axes,) = draw("--stat", "peak")
    assert (line(axes, "mean"), axes.get_ylabel()) == ([[2.5, 6]], "peak")


def test_achievements_that_stayed_locked_take_no_panel(tmp_path, draw):
    counts = {f"locked_{n}": [0, 0] for n in range(7)} | {"wood": [0, 1]}
    with Recorder(tmp_path, 1, track=["got"]) as recorder:
        add_episode(recorder, {"got": counts})
    assert [text.get_text() for text in draw()[1].texts] == ["wood: 1"]


def test_a_maps_colours_span_its_values_and_have_whole_ticks(tmp_path, draw):
    with Recorder(tmp_path, 1, track=["cell"]) as recorder:
        for count in (2, 2, 2, 2, 1, 1, 1):
            add_episode(recorder, {"cell": [[0, 0], [1, 0]][:count]})
    counts, _, bar, _ = draw("--map", "cell")
    assert counts.images[0].get_clim() == (4, 7)
    assert [label.get_text() for label in bar.get_yticklabels()] == ["4", "5", "6", "7"]
