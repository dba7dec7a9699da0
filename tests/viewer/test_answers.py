"""The run's page answers what people came for: how good, since when, and how did it end?"""

import json
import threading

import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import cells, drag, eventually, ids, pixels, tip_at, totals
from drawing_envs import bars
from recorder import Recorder, wrap
from recorder._storage.marks import Mark, append_marks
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
    page.locator("#ending a", has_text="The env raised ZeroDivisionError").click()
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


def test_each_round_of_evaluation_is_a_point_and_nans_break_the_line(page, serve, tmp_path):
    options = {"keep": lambda summary: False}
    with (
        wrap(Toy(1, pay_action=True), tmp_path, **options) as env,
        wrap(Toy(1, pay_action=True), tmp_path, evaluation=True, **options) as tested,
    ):
        for turn in range(30):
            play(env, 10, np.nan if 20 <= turn < 26 else 5)
            play(tested, 3, 0 if 10 <= turn < 14 else 1)
    page.goto(serve(tmp_path))
    for step, mean in ((100, 1), (110, 0), (140, 0), (150, 1)):
        tip = tip_at(page, "#scores", step / 300, 0.95 - 0.18 * mean)
        expect(tip).to_have_text(f"evaluation, mean score {mean} at step {step}")
    image = pixels(page.locator("#scores canvas"), opaque=True)[10:40]
    is_blue = (image[..., 2] > image[..., 0] + 100).any(axis=0)
    stretches = [
        is_blue[int(a * len(is_blue)) : int(b * len(is_blue))]
        for a, b in ((0.1, 0.6), (0.7, 0.82), (0.9, 0.95))
    ]
    assert [each.mean() for each in stretches] == [1, 0, 1]


def test_reward_terms_are_drawn_together_and_marks_come_while_the_run_lives(
    page, serve, tmp_path, cli
):
    toy = Toy(4, info=lambda t: {"reward_run": 2.0, "reward_ctrl": -0.5} if t else {})
    with wrap(toy, tmp_path / "run", keep=keep_all) as env:
        play(env, 20)
    page.clock.install()
    page.goto(serve(tmp_path / "run"))
    expect(page.locator("#families h2")).to_have_text(["Reward terms"])
    expect(tip_at(page, "#families", 0.5, 0.05)).to_contain_text("sum.reward_run: 8 at step")
    expect(tip_at(page, "#families", 0.5, 0.95)).to_contain_text("sum.reward_ctrl: -2 at step")
    append_marks(tmp_path / "run", [Mark(20, 0, "<b>first"), Mark(60, 0, "second")])
    page.clock.fast_forward(2000)
    expect(page.locator("#milestones-legend")).to_be_visible()
    for chart, down in (("#scores", 0.2), ("#families", 0.5)):
        expect(tip_at(page, chart, 0.25, down)).to_have_text("<b>first at step 20")
    page.get_by_role("link", name="0:14", exact=True).click()
    expect(page.locator("#facts")).to_contain_text("last mark<b>first, at step 20")
    page.keyboard.press("n")
    expect(page.locator("#facts")).to_contain_text("last marksecond, at step 60")
    cli("report", tmp_path / "run", "--out", tmp_path / "a.html")
    assert "after second" in (tmp_path / "a.html").read_text()


def test_a_folder_groups_by_several_keys_and_only_trainings_count(page, serve, tmp_path, cli):
    runs = tmp_path / "runs"
    for n in range(8):
        metadata = {"lr": n // 4, "gamma": n % 4 // 3}
        with wrap(Toy(1, pay_action=True), runs / str(n), metadata=metadata) as env:
            play(env, 3, n)
    with wrap(Toy(1), runs / "early", evaluation=True, metadata=metadata) as env:
        play(env, 3)
    compared = json.loads(cli("compare", runs, "--group", "lr", "gamma", "--json").out)
    assert [x["final_score"] for x in compared] == [1, 3, 5, 7]
    page.goto(serve(runs) + "#?group=lr")
    page.select_option("#more-groups select", "gamma")
    expect(page.locator("#groups-rows tr")).to_have_count(4)
    assert page.url.endswith("#?group=lr%2Cgamma")
    rows = cells(page, "#groups-rows")
    assert rows[0] == ["0, 0", "3", "3", "3", "1", "-1.484138 to 3.484138", "0; 1; 2", "2"]
    assert [row[4] for row in rows] == ["1", "3", "5", "7"]
    assert "early/evaluation is left out: it is an evaluation" in rows[3][0]
    page.goto(page.url + ",seed&stat=x")
    expect(page.locator("#runs-problem")).to_have_text(
        "No run has the setting 'seed'. No run has the stat 'x'."
    )
    cli("report", runs, "--group", "lr", "gamma", "--out", tmp_path / "a.html")
    assert "-1.484 to 3.484" in (tmp_path / "a.html").read_text()


def test_achievements_that_jump_or_leave_out_their_zeros(page, serve, tmp_path):
    """Each achievement comes in one episode after another, and its count then jumps by 2 to 4."""
    toy = Toy(6)
    toy.info = lambda t: {
        "feats": {f"f{n}": 2 + toy.episode % 3 for n in range(5) if n <= toy.episode and n < t - 1}
    }
    with wrap(toy, tmp_path, info_keys=["feats"], track=["infos/feats"]) as env:
        play(env, 12)
    page.goto(serve(tmp_path))
    tiles = page.locator("#discoveries .card", has_text="infos/feats").locator(".tile")
    expect(tiles.locator("b")).to_have_text([f"f{n}: 1" for n in range(5)])
    expect(tiles.first).to_have_attribute("title", "reached by 12 episodes")


def test_each_agents_score_and_win_rate_are_curves(page, serve, tmp_path):
    stats = {f"{kind}.{agent}": (agent, "max") for kind in ("score", "win") for agent in "ab"}
    with Recorder(tmp_path, 1, stats=stats) as recorder:
        for n in range(400):
            add_episode(recorder, {"a": [n % 5 == 0], "b": [n % 5 != 0]})
    page.goto(serve(tmp_path))
    expect(page.locator("#families h2")).to_have_text(["Score of each agent", "Win rate"])
    expect(page.locator("#families button")).to_have_text(list(stats))
    page.get_by_role("button", name="win.b").first.click()
    eventually(page, lambda: totals(page).get("win.b, last tenth"), "0.804878")
