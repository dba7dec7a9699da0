"""The run's page answers what people came for: how good, since when, and how did it end?"""

import threading

import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import drag, eventually, ids, totals
from drawing_envs import bars
from recorder import Recorder, wrap
from recorder._viewer.live import RunFolder
from support import Toy, add_episode, keep_all

pytestmark = pytest.mark.slow


def play(env, episodes, action=0):
    for _ in range(episodes):
        env.reset()
        while not env.step(action)[2]:
            pass


@pytest.fixture(scope="module")
def rising(tmp_path_factory):
    """A folder with two runs. Episode n of 60 ends at step 10 n + 10, and scores n."""
    folder = tmp_path_factory.mktemp("rising")
    for name in "ab":
        with Recorder(folder / name, 1, keep=keep_all, metadata={"kind": name}) as recorder:
            for n in range(60):
                add_episode(recorder, {"observations": [bars(n)] * 10}, score=n)
    return folder


def test_a_success_rate_is_a_number_and_the_evaluations_outcomes_are_offered(page, serve, tmp_path):
    toy, tested = Toy(1), Toy(1, info=lambda t: {"distance": 2.5})
    toy.info = lambda t: {"won": toy.episode % 4 == 0}
    with (
        wrap(toy, tmp_path, keep=lambda s: False) as env,
        wrap(tested, tmp_path, evaluation=True) as test,
    ):
        play(env, 79)
        play(test, 1)
    url = serve(tmp_path)
    page.goto(url + "#?stat=final.won")
    expect(page.locator("#totals")).to_contain_text("final.won, last tenth")
    assert totals(page)["final.won, last tenth"] == "0.25"
    area = page.locator("#scores .u-over")
    area.hover()
    expect(area.locator(".tip")).to_contain_text("mean final.won 0.25 at step")
    page.select_option("#stat", "final.distance")
    eventually(page, lambda: totals(page).get("evaluation, last tenth"), "2.5")

    page.goto(url + "#?stat=final.wno")
    expect(page.locator("#stat-problem")).to_contain_text("No episode has the stat 'final.wno'")
    expect(page.locator("#scores")).to_be_hidden()
    page.select_option("#stat", "")
    expect(page.locator("#scores")).to_be_visible()


def test_the_warning_of_a_nan_leads_to_its_step(page, serve, tmp_path):
    with Recorder(tmp_path, 1, keep=keep_all, stats={"peak": ("loss", "max")}) as recorder:
        add_episode(recorder, {"loss": np.zeros(100)})
        add_episode(recorder, {"loss": np.where(np.arange(100) == 37, np.nan, 0)})
    page.goto(serve(tmp_path))
    page.click("text=The peak is NaN in 1 of 2 episodes, at step 138.")
    expect(page.locator("#step")).to_have_text("37")
    expect(page.locator(".curve output")).to_have_text(["NaN"])


def test_back_and_a_reload_keep_the_range_and_the_place(page, serve, rising, monkeypatch):
    page.set_viewport_size({"width": 1280, "height": 600})
    page.goto(serve(rising) + "#?group=kind")
    page.get_by_role("link", name="a", exact=True).click()
    typical = page.locator("#typical .tile")
    typical.last.scroll_into_view_if_needed()
    expect(typical.last.locator("canvas")).to_be_visible()
    assert page.locator("#typical").evaluate("(row) => row.scrollWidth <= row.clientWidth")
    drag(page, page.locator("#scores .u-over"), (0.1, 0.5), (0.45, 0.5))
    expect(typical.last).to_contain_text("step 2")
    tiles, link = typical.all_inner_texts(), ids(page).get_by_role("link").last
    link.scroll_into_view_if_needed()
    name, top = link.inner_text(), link.bounding_box()["y"]
    with page.expect_response("**/api/run?*"):
        link.click()
    expect(page.locator("#episode-title")).to_have_text(f"Episode {name}")
    awake, run = threading.Event(), RunFolder.run
    monkeypatch.setattr(RunFolder, "run", lambda *given: awake.wait(60) and run(*given))
    page.go_back()
    expect(link).to_have_text(name)
    assert (link.bounding_box()["y"], typical.all_inner_texts()) == (
        pytest.approx(top, abs=1),
        tiles,
    )
    awake.set()
    page.reload()
    eventually(page, lambda: abs(link.bounding_box()["y"] - top) < 2, True)
    page.click("#all-runs")
    expect(page.locator("#group")).to_have_value("kind")


def test_the_pages_lead_to_the_last_moments(page, serve, tmp_path, cli):
    toy = Toy(5)
    toy.info = lambda t: {"x": 1 / (10 * toy.episode + t - 123)}
    with pytest.raises(ZeroDivisionError), wrap(toy, tmp_path / "run", keep=keep_all) as env:
        play(env, 20)
    page.goto(serve(tmp_path / "run"))
    expect(page.locator("#ending-title")).to_have_text("How it ended")
    expect(page.locator("#ending b")).to_have_text([f"step {n}" for n in (62, 60, 55, 50, 45)])
    page.locator("#ending a", has_text="the env raised an error").click()
    expect(page.locator("#episode-title")).to_have_text("Episode 0:12")
    expect(page.locator("#step")).to_have_text("2")
    cli("report", tmp_path / "run", "--out", tmp_path / "a.html")
    ending = (tmp_path / "a.html").read_text().partition("How it ended")[2]
    assert "ZeroDivisionError" in ending.partition("id&nbsp;0:12")[0]


def test_an_env_without_rooms_has_no_reason_about_rooms(page, serve, tmp_path):
    with Recorder(tmp_path, 1, keep=lambda summary: "rooms {}, visit 901") as recorder:
        add_episode(recorder, {"rewards": [1.0]})
    page.goto(serve(tmp_path))
    expect(page.locator("#episodes td").last).to_have_text("episode 901")
