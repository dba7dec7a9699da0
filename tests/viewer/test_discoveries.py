"""First visits, maps, stats and folders of runs, in real Chromium."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import eventually, expect_bars, expect_frame, ids, pixels, x_labels, y_labels
from drawing_envs import Counter, bars
from recorder import Recorder, wrap
from support import add_episode, keep_all

pytestmark = pytest.mark.slow

WALKS = [
    [(0, 0), (1, 0), (1, 0), (2, 0)],
    [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2)],
    [(0, 0), (1, 1)],
]


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """Three walks on a grid, in env 0 of 100. The last is dropped, and its bonus is NaN."""
    folder = tmp_path_factory.mktemp("walks")
    options = {"track": ["cell", "feats"], "stats": {"peak": ("bonus", "max")}}
    with Recorder(folder, 100, keep=lambda summary: summary.length > 2, **options) as recorder:
        for cells, bonus in zip(WALKS, (7.5, 2.5, np.nan), strict=True):
            steps = np.arange(len(cells))
            feats = {"key": steps == 4, "wood": steps // 3}
            columns = {"observations": [bars(step) for step in steps], "cell": cells}
            columns["rewards"] = np.zeros(len(cells))
            add_episode(recorder, {**columns, "feats": feats, "bonus": steps * 0 + bonus})
    return folder


def cell_position(area, x, y):
    """The middle of a cell of a 3 x 3 map."""
    box = area.bounding_box()
    return {"x": box["width"] / 2 + 17 + 48 * (x - 1), "y": box["height"] / 2 - 7 - 48 * (y - 1)}


def test_first_visits_have_their_picture_and_open_their_frame(page, serve, walks):
    page.goto(serve(walks))
    cells, feats = (page.locator(".strip").nth(index).locator(".tile") for index in range(2))
    expect(cells.nth(5)).to_have_text("(1, 2)step 700")
    expect(cells.last).to_have_text("(1, 1)step 1,000not kept")
    expect(feats).to_have_text(["wood: 1step 300", "keystep 800"])
    expect_bars(page, cells.nth(5).locator("canvas"), 3)
    assert y_labels(page, "#coverage")[-1] == "8"
    page.click("#coverage-names >> text=feats")
    eventually(page, lambda: y_labels(page, "#coverage"), ["0", "1", "2"])
    cells.nth(5).click()
    expect(page.locator("#episode-title")).to_have_text("Episode 0:1")
    expect_frame(page, 3)


def test_a_cell_of_the_map_opens_its_first_visitor_who_draws_a_path(page, serve, walks):
    page.goto(serve(walks))
    area = page.locator("#map .map")
    expect(page.locator("#map .legend")).to_contain_text("3 episodes")
    area.hover(position=cell_position(area, 1, 1))
    expect(area.locator(".tip")).to_contain_text("by an episode that was not kept")
    area.click(position=cell_position(area, 0, 2))
    expect_frame(page, 2)
    assert page.url.endswith("#0:1@2")

    area, here = page.locator("#paths .map"), page.locator("#paths .here")
    expect(here).to_be_visible()
    image = pixels(area.locator("canvas"))

    def is_on_path(x, y):
        place = cell_position(area, x, y)
        red, _, blue = image[int(place["y"]), int(place["x"])]
        return red > blue + 100

    assert [is_on_path(*cell) for cell in ((0, 0.5), (1.5, 2), (0.5, 0))] == [True, True, False]
    area.click(position=cell_position(area, 2, 2))
    expect_frame(page, 4)
    dot = here.evaluate("(dot) => ({x: parseFloat(dot.style.left), y: parseFloat(dot.style.top)})")
    assert dot == pytest.approx(cell_position(area, 2, 2), abs=1)


def test_stats_sort_and_the_axis_has_the_jobs_steps(page, serve, walks):
    url = serve(walks)
    page.goto(url)
    expect(ids(page)).to_have_text(["0:1", "0:0"])
    page.click("[data-sort=peak]")
    expect(page.locator("#episodes td:nth-child(5)")).to_have_text(["7.5", "2.5"])
    expect(page.locator("#alarm")).to_have_text(
        "The peak is NaN in 1 of 3 episodes, at step 1,100."
    )
    assert x_labels(page, "#scores")[-1] in ("1,000", "1,100")
    overview = page.request.get(url + "api/run").json()
    assert overview["marks"]["step"] == [400, 900]
    assert min(overview["trend"]["step"]) == 400


class Climber(Counter):
    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"floor": self.t // 3}


def test_a_wrappers_thumbnail_is_the_games_frame_after_the_action(page, serve, tmp_path):
    gymnasium.register("Climber-v0", entry_point=Climber)
    envs = gymnasium.make_vec("Climber-v0", 1, "sync")
    options = {"info_keys": ["floor"], "track": ["infos/floor"], "outcomes": False}
    with closing(wrap(envs, tmp_path, on_error="raise", **options)) as envs:
        envs.reset(seed=0)
        for _ in range(5):
            envs.step(np.zeros(1, int))
    page.goto(serve(tmp_path))
    expect_bars(page, page.locator(".tile").last.locator("canvas"), 3, "red")


def test_what_a_run_lacks_takes_no_room(page, serve, tmp_path):
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        add_episode(recorder, {"rewards": [1.0]})
    page.goto(serve(tmp_path))
    expect(ids(page)).to_have_text(["0:0"])
    expect(page.locator("h2:visible")).to_have_text(["Score", "Kept episodes"])
    expect(page.locator("input:visible")).to_have_count(2)
    ids(page).get_by_role("link").click()
    expect(page.locator("#screen-message")).to_be_visible()
    expect(page.locator("#episode .card:visible")).to_have_count(3)
    expect(page.locator("#screen")).to_be_hidden()


def record_run(folder, score, **config):
    with Recorder(folder, 1, keep=keep_all, metadata={"config": config}) as recorder:
        for _ in range(3):
            add_episode(recorder, {"observations": [bars(score)] * 2}, score=score)


def test_a_folder_lists_its_runs_and_overlays_their_groups(page, serve, tmp_path):
    for name, score, rate in (("a/é 1", 10, 0.1), ("a/2", 30, 0.1), ("b&c", 100, 0.5)):
        record_run(tmp_path / name, score, rate=rate, seed=score, layers=2)
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut" / "episodes_0.hdf5").write_bytes(b"no run")
    page.goto(serve(tmp_path))
    names = page.locator("#runs-rows a")
    expect(names).to_have_text(["a/2", "a/é 1", "b&c", "cut"])
    expect(page.locator("#runs-rows tr").last).to_contain_text("damaged")
    expect(page.locator("#group option")).to_have_text(["nothing", "rate", "seed"])
    page.select_option("#group", "rate")
    page.reload()
    expect(page.locator("#runs-rows td:nth-child(2)")).to_have_text(["0.1", "0.1", "0.5", ""])
    y_labels(page, "#groups")
    column = pixels(page.locator("#groups canvas"))[:280, 1000]
    band, top = np.flatnonzero(column[:, 2] > column[:, 0] + 100), column[:, 0] > column[:, 2] + 100
    assert np.ptp(band) / (band.max() - np.flatnonzero(top).mean()) == pytest.approx(
        2 / 9, abs=0.02
    )

    record_run(tmp_path / "later", 5, rate=0.9)
    expect(names).to_have_count(5)
    page.click("text=b&c")
    ids(page).get_by_role("link").first.click()
    assert page.url.endswith("#0:2?run=b%26c")
    expect_bars(page, page.locator("#screen canvas"), 100)
    page.goto(page.url.replace("b%26c", "a/é 1"))
    expect_bars(page, page.locator("#screen canvas"), 10)
    page.goto(page.url.partition("#")[0] + "#?run=gone")
    expect(page.locator("#notes")).to_contain_text("has no run 'gone'")
