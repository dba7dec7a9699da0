"""The page plays what people record: terminals, boards, grids, and replays that go wrong."""

import gymnasium
import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import drag, eventually, expect_frame, pixels
from drawing_envs import Counter, bars, record_counter
from recorder import Recorder, open_run, wrap
from recorder._base.errors import InputError
from recorder._video.clips import VideoOptions
from support import add_episode, keep_all

pytestmark = pytest.mark.slow


def play(env, steps):
    with env:
        env.reset(seed=0)
        for _ in range(steps):
            if any(env.step(0)[2:4]):
                break


def test_terminals_boards_and_cameras(page, serve, tmp_path):
    row = "\x1b[?25l\x1b[38;5;196m@\x1b[0;7m#\x1b[27;48;2;1;2;3m$\x1b(B\x1b[m" + "." * 76
    depth = np.ones((3, 16, 16)) * np.array([1, np.nan, 2])[:, None, None]
    episodes = [
        {"observations": ["\n".join([row] * 21)]},
        {"observations": np.arange(32, dtype=np.uint8).reshape(2, 4, 4), "wide": np.ones((2, 99))},
        {"observations": {"depth": depth, "wrist": [bars(step) for step in range(3)]}}
        | {f"x{n}": np.ones((3, 9)) for n in range(9)},
    ]
    for rank, columns in enumerate(episodes):
        with Recorder(tmp_path, 1, rank=rank, keep=keep_all) as recorder:
            add_episode(recorder, columns)
    url = serve(tmp_path)
    page.goto(url + "#0:0")
    screen = page.locator("#screen pre")
    expect(screen).to_contain_text("@#$...")
    assert screen.inner_text() == "\n".join(["@#$" + "." * 76] * 21)
    assert screen.evaluate(
        "(x) => x.scrollWidth <= x.clientWidth && x.scrollHeight <= x.clientHeight"
    )
    assert screen.locator("span").nth(3).evaluate("(x) => x.getClientRects().length") <= 2
    looks = "(all) => all.slice(0, 3).map(({style}) => [style.color, style.background])"
    assert screen.locator("span").evaluate_all(looks) == [
        ["rgb(255, 0, 0)", ""],
        ["rgb(0, 0, 0)", "rgb(201, 207, 218)"],
        ["rgb(201, 207, 218)", "rgb(1, 2, 3)"],
    ]

    page.goto(url + "#1:0")
    page.click("text=observations as numbers")
    board = page.locator(".curve", has_text="observations").locator("button")
    expect(board.last).to_have_text("[3, 3]15")
    page.focus(".curve select")
    page.keyboard.press("ArrowRight")
    expect(board.last).to_have_text("[3, 3]31")
    expect(page.locator(".curve select")).to_have_value("0")

    page.goto(url + "#2:0@1?camera=wrist")
    expect_frame(page, 1)
    page.locator(".curve").nth(8).scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 300
    expect(page.locator("#screen canvas")).to_be_in_viewport(ratio=1)
    page.click("#cameras >> text=depth")
    expect(page.locator("#screen canvas")).to_have_js_property("width", 16)
    assert not pixels(page.locator("#screen canvas")).any()
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.suggested_filename.endswith("_episode_2_0_agent_observations_depth.mp4")


class Stairs(gymnasium.Env):
    """It goes from (0, 0) to (2, 2), along x first."""

    observation_space = gymnasium.spaces.Box(0, 2, (2,), np.int64)
    action_space = gymnasium.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.way = iter(np.array([(1, 0), (2, 0), (2, 1), (2, 2)]))
        return np.array([0, 0]), {"cell": np.array([0, 0])}

    def step(self, action):
        cell = next(self.way)
        return cell, 0.0, bool(cell[1] == 2), False, {"cell": cell}


def test_a_cell_reads_the_same_on_the_map_and_at_its_frame(page, serve, tmp_path):
    track = ["observations", "infos/cell"]
    play(wrap(Stairs(), tmp_path, info_keys=["cell"], track=track, on_error="raise"), 4)
    page.goto(serve(tmp_path) + "#?map=observations")
    area = page.locator("#map .map")
    expect(page.locator("#map .legend")).to_contain_text("reached by")

    def tip(right, up):
        box = area.bounding_box()
        place = {"x": box["width"] / 2 + 17 + 48 * right, "y": box["height"] / 2 - 7 - 48 * up}
        area.hover(position=place)
        return area.locator(".tip").inner_text()[:6]

    eventually(page, lambda: [tip(-1, -1), tip(1, 1)], ["(0, 0)", "(2, 2)"])
    expect(page.locator("#map .legend")).to_contain_text("where a kept episode ended")
    page.click("#map-names >> text=infos/cell")
    expect(page.locator("#map .legend")).to_contain_text("where a kept episode began")
    assert [tip(-1, -1), tip(1, 1)] == ["(0, 0)", "(2, 2)"]
    page.click("text=x right, y up")
    assert tip(1, 1) == "(2, 0)"
    page.click("text=x right, y down")
    assert tip(-1, -1) == "(2, 0)"
    page.click("#map >> text=Larger")
    assert area.bounding_box()["height"] > 500
    drag(page, area, (0.51, 0.56), (0.52, 0.57))
    assert tip(0, 0) == "(2, 1)"
    page.mouse.down()
    page.mouse.up()
    readout = {
        name: page.locator(".curve", has_text=name).locator("output")
        for name in ("observations", "cell")
    }
    for values in (["2", "1"], ["2", "2"]):
        for outputs in readout.values():
            expect(outputs).to_have_text(values)
        page.keyboard.press("ArrowRight")
    expect(page.locator("#lagging")).to_contain_text("cell")


def test_a_replay_that_differs_keeps_its_frames_and_is_tried_again(
    page, serve, tmp_path, monkeypatch
):
    game = gymnasium.make("Counter-v0", length=99)
    for name, env in (("bars", game), ("pole", gymnasium.make("CartPole-v1"))):
        play(wrap(env, tmp_path / name, observations=False, on_error="raise"), 99)
    step = Counter.step
    monkeypatch.setattr(
        Counter, "step", lambda env, a: (step(env, a)[0] * (env.t < 80), 1, 0, 0, {})
    )
    url = serve(tmp_path)
    page.goto(url + "#0:0@90?run=bars")
    expect(page.locator("#screen figcaption")).to_contain_text("differs at step 80")
    page.fill("#slider", "79")
    expect_frame(page, 79, "red")
    page.fill("#slider", "5")
    expect_frame(page, 5, "red")
    expect(page.locator("#view-note")).to_contain_text("differs at step 80")
    expect(page.locator("#views")).to_be_visible()

    page.goto(url + "#0:0?run=pole")
    expect(page.locator("#last-step")).to_have_text(str(len(open_run(tmp_path / "pole")[0])))
    expect(page.locator("#views")).to_be_hidden()
    monkeypatch.undo()
    page.go_back()
    page.fill("#slider", "90")
    expect_frame(page, 90, "red")


def test_whoever_waits_for_a_replay_is_told_so(page, browser, serve, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise InputError("The disk is full.")

    record_counter(tmp_path, episodes=2, length=60)
    url = serve(tmp_path)
    monkeypatch.setattr(VideoOptions, "write", refuse)
    Counter.gate.clear()
    try:
        with browser.new_page() as first:
            first.goto(url + "#0:0")
            expect(first.locator("#screen figcaption")).to_contain_text("at step 49")
            page.goto(url + "#0:1")
            waiting = "aiting for the replay of episode 0:0"
            expect(page.locator("#screen figcaption")).to_contain_text(waiting)
            page.click("#download")
            expect(page.locator("#download-note")).to_contain_text(waiting)
    finally:
        Counter.gate.set()
    expect(page.locator("#download-note")).to_have_text("The disk is full.")
    page.keyboard.press("ArrowRight")
    expect_frame(page, 1, "red")
    expect(page.locator("#download-note")).to_have_text("The disk is full.")
