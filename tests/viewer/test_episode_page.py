import re
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import expect_frame
from drawing_envs import Counter, record_counter
from recorder import wrap
from support import decode, keep_all, one_episode


def record(env, folder, episodes=1, **options):
    with wrap(env, folder, keep=keep_all, **options) as env:
        for _ in range(episodes):
            env.reset(seed=0)
            while not env.step(0)[2]:
                pass


def downloaded(page, path):
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(path)
    return np.array(decode(path))


def test_film_plays_and_each_view_names_its_source(page, serve, tmp_path):
    record(Counter(), tmp_path / "run", film=True)
    page.goto(serve(tmp_path / "run") + "#0:0@4")
    expect_frame(page, 4, "red")
    expect(page.locator("#view-source")).to_have_text("From the film taken while recording.")
    assert len(downloaded(page, tmp_path / "a.mp4")) == 6
    page.click("text=Agent's view")
    expect(page.locator("#view-source")).to_contain_text("from the stored observations")


class Moody(Counter):
    """Its first frame fails, and with `exits` it ends the program at its third step."""

    exits = False

    def step(self, action):
        if self.exits and self.t == 2:
            sys.exit()
        return super().step(action)

    def render(self):
        return super().render() if self.t else None


def test_a_bad_first_frame_and_an_exit_cost_only_themselves(page, serve, tmp_path, monkeypatch):
    record(Moody(), tmp_path / "run", 2, observations=False)
    monkeypatch.setattr(Moody, "exits", True)
    address = serve(tmp_path / "run", env=Moody)
    page.goto(address + "#0:0")
    expect(page.locator("#view-note")).to_contain_text("the env raised SystemExit")
    expect(page.locator("#screen figcaption")).to_contain_text("cannot draw frame 0")
    assert len(downloaded(page, tmp_path / "a.mp4")) == 3
    monkeypatch.setattr(Moody, "exits", False)
    page.goto(address + "#0:1@5")
    expect_frame(page, 5, "red")
    expect(page.locator("#view-source")).to_have_text("From a replay in your env.")


def test_a_tab_that_lacks_its_frame_goes_before_one_that_is_paused(page, serve, tmp_path):
    class Slow(Counter):
        def render(self):
            pause.wait(0.05)
            return super().render()

    pause = type(Counter.gate)()
    record_counter(tmp_path, episodes=2, length=250)
    address = serve(tmp_path, env=lambda: Slow(250))
    Counter.drawn.clear()
    page.goto(address + "#0:0@1")
    expect_frame(page, 1, "red")
    other = page.context.browser.new_page()
    other.goto(address + "#0:1@1")
    expect_frame(other, 1, "red")
    other.close()
    assert len(Counter.drawn) < 250
    pause.set()


def test_all_cameras_are_downloaded_and_a_curves_edge_is_the_last_frame(page, serve, tmp_path):
    left, right = (np.full((300, 8, 8), shade, np.uint8) for shade in (50, 200))
    columns = {"observations": {"left": left, "right": right}, "rewards": np.arange(300.0)}
    one_episode(tmp_path / "run", columns, final_observation={"left": left[0], "right": right[0]})
    page.goto(serve(tmp_path / "run") + "#0:0")
    frames = downloaded(page, tmp_path / "a.mp4")
    np.testing.assert_allclose(frames[0, 9, [9, -9], 0], [50, 200], atol=3)
    area = page.locator("#curves .u-over").first
    area.click(position={"x": area.bounding_box()["width"] - 2, "y": 9})
    expect(page.locator("#step")).to_have_text("300")


@pytest.mark.parametrize(
    ("rows", "wraps"),
    [
        (["#." * 100] * 9, False),
        (["A hall.", "The door to the north is shut. " * 5, "Go on?"], True),
    ],
    ids=["map", "prose"],
)
def test_wide_text_stays_readable(page, serve, tmp_path, rows, wraps):
    one_episode(tmp_path, {"observations": ["\n".join(rows)]})
    page.goto(serve(tmp_path) + "#0:0")
    screen = page.locator("#screen pre")
    expect(screen).to_contain_text(rows[0])
    assert screen.evaluate("(x) => parseFloat(getComputedStyle(x).fontSize)") >= 10
    assert screen.evaluate("(x) => x.scrollWidth <= x.clientWidth") == wraps


def test_an_envs_error_is_beside_the_player_and_a_folder_asks_for_a_run(page, serve, tmp_path):
    one_episode(tmp_path / "a", {"obs": np.ones((2, 99, 99), np.uint8)}, info={"error": "Boom: x"})
    page.set_viewport_size({"width": 1280, "height": 600})
    page.goto(serve(tmp_path / "a") + "#0:0")
    expect(page.get_by_text(re.compile("The env raised Boom"))).to_be_in_viewport()
    page.goto(serve(tmp_path) + "#0:0")
    expect(page.locator("#episode-message")).to_contain_text("choose a run")
