"""Frames, the address, live runs and lost connections, in real Chromium."""

import time
from urllib.parse import urlsplit

import gymnasium
import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import LENGTH, eventually, expect_frame, ids, pixels
from drawing_envs import Counter, bars, record_counter
from recorder import Recorder, wrap
from support import add_episode, keep_all, one_episode

pytestmark = pytest.mark.slow


@pytest.fixture
def gate():
    """While it is shut, a replay of `Counter` stands still before step 50."""
    Counter.drawn.clear()
    Counter.gate.clear()
    yield Counter.gate
    Counter.gate.set()


def address(page):
    return page.evaluate("location.hash")


def test_stored_frames_stand_in_while_the_replay_proceeds(page, serve, tmp_path, gate):
    record_counter(tmp_path, length=200)
    page.goto(serve(tmp_path) + "#0:0@3")
    expect_frame(page, 3, "red")
    caption = page.locator("#screen figcaption")
    expect(caption).to_have_text("Replaying: at step 49, 50 of 201 frames drawn")
    page.fill("#slider", "180")
    expect_frame(page, 180, "grey")
    expect(caption).to_contain_text("Stored frame. Replaying")
    page.click("#play")
    expect_frame(page, 200, "grey")
    gate.set()
    expect_frame(page, 200, "red")
    expect(caption).to_be_hidden()
    page.keyboard.press("b")
    expect_frame(page, 100, "red")


def test_the_work_for_an_episode_stops_when_it_is_left(page, serve, tmp_path, gate):
    seeds = [episode.summary.seed for episode in record_counter(tmp_path, episodes=8, length=99)]
    page.goto(serve(tmp_path) + "#0:0@9")
    expect(page.locator("#screen figcaption")).to_contain_text("at step 49")
    with page.expect_response("**/api/leave*"):
        for _ in range(7):
            page.keyboard.press("n")
    expect(page.locator("#episode-title")).to_have_text("Episode 0:7")
    expect_frame(page, 0)
    page.wait_for_timeout(300)  # for the word that the skipped ones were left
    gate.set()
    expect(page.locator("#screen figcaption")).to_be_hidden()
    assert set(Counter.drawn) == {
        *((seeds[0], step) for step in range(50)),
        *((seeds[7], step) for step in range(100)),
    }


def test_a_slow_renderer_draws_the_frame_at_the_cursor_first(page, serve, tmp_path, monkeypatch):
    record_counter(tmp_path, length=250)
    Counter.drawn.clear()
    render = Counter.render
    monkeypatch.setattr(Counter, "render", lambda env: time.sleep(0.05) or render(env))
    page.goto(serve(tmp_path) + "#0:0@240")
    expect_frame(page, 240, "red")
    assert [step for _, step in Counter.drawn].index(240) < 10


@pytest.mark.parametrize(("render", "reason"), [("late", "no screen here"), ("none", "None")])
def test_a_failing_renderer_leaves_the_stored_frames(page, serve, tmp_path, render, reason):
    record_counter(tmp_path, render=render)
    page.goto(serve(tmp_path) + "#0:0@2")
    expect(page.locator("#view-note")).to_contain_text(reason)
    expect_frame(page, 2, "grey")


def test_each_camera_is_named_and_scaled(page, serve, tmp_path):
    ramp = np.tile(np.linspace(0, 1, 16), (2, 16, 1))
    front = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8)
    cameras = {"depth": (ramp * 3000).astype(np.uint16), "front": front}
    cameras |= {"wrist": np.stack([ramp * 2 - 1] * 3, axis=-1), "joints": np.zeros((2, 3))}
    one_episode(tmp_path, {"observations": cameras})
    page.goto(serve(tmp_path) + "#0:0")
    expect(page.locator("#screen figcaption")).to_have_text(["front", "wrist", "depth"])
    shown = [pixels(page.locator("#screen canvas").nth(index)) for index in range(3)]
    assert (shown[0] == front[0]).all()
    assert np.abs(np.array(shown[1:]) - 255 * ramp[0, ..., None]).max() <= 1
    page.click("#cameras >> text=depth")
    assert address(page) == "#0:0?view=agent&camera=observations%2Fdepth"
    page.reload()
    expect(page.locator("#screen figcaption")).to_have_text(["depth"])


def test_observations_that_were_not_stored_come_from_the_replay(page, serve, tmp_path):
    with wrap(gymnasium.make("Counter-v0"), tmp_path, observations=False, on_error="raise") as env:
        env.reset()
        for _ in range(5):
            env.step(0)
    page.goto(serve(tmp_path) + "#0:0@4")
    expect_frame(page, 4, "red")
    page.click("[data-view=agent]")
    expect_frame(page, 4, "grey")
    expect(page.locator(".curve h3 span")).to_have_text(["actions", "rewards"])


def test_the_address_follows_the_step_and_the_view(page, serve, tmp_path):
    record_counter(tmp_path, episodes=2, length=250)
    url = serve(tmp_path)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(url + "#0:0@100")
    expect_frame(page, 100, "red")
    page.click("[data-view=agent]")
    for _ in range(40):  # more than a browser lets a page write at once
        page.keyboard.press("ArrowRight")
    page.click("#copy-link")
    assert page.evaluate("navigator.clipboard.readText()") == url + "#0:0@140?view=agent"
    page.reload()
    expect_frame(page, 140, "grey")
    page.keyboard.press("n")
    expect(page.locator("#episode-title")).to_have_text("Episode 0:1")
    page.keyboard.press("ArrowRight")
    page.go_back()
    expect_frame(page, 140, "grey")
    page.go_forward()
    expect_frame(page, 1, "grey")


def test_old_links_and_printed_steps_open_their_frame(page, serve, tmp_path):
    one_episode(tmp_path, {"observations": [bars(step % 256) for step in range(1300)]})
    url = serve(tmp_path)
    for link, step in (("#0:0@1,250", 1250), ("#0%3A0@7", 7), ("#0:0", 0), ("#0:0@9999", 1299)):
        page.goto(url + link)
        expect_frame(page, step)


def test_the_agents_view_is_not_carried_to_an_episode_without_one(page, serve, tmp_path):
    for rank, observations in enumerate(([bars(0)], [[0.5]])):
        with Recorder(tmp_path, 1, rank=rank, keep=keep_all) as recorder:
            add_episode(recorder, {"observations": observations})
    page.goto(serve(tmp_path) + "#0:0?view=agent")
    expect_frame(page, 0)
    page.keyboard.press("n")
    expect(page.locator("#screen-message")).to_contain_text("cannot be replayed")
    assert address(page) == "#1:0"


def test_the_address_holds_the_table(page, serve, counting):
    page.goto(serve(counting))
    page.fill("[name=min_score]", "12")
    page.click("[data-sort=score]")
    page.click("#next-page")
    assert address(page) == "#?min_score=12&sort=-score&page=2"
    page.reload()
    expect(ids(page)).to_have_text(["0:14", "0:13", "0:12"])
    ids(page).get_by_role("link").first.click()
    expect_frame(page, 0)
    page.go_back()
    expect(page.locator("#page")).to_have_text("26 to 28 of 28")
    expect(page.locator("[name=min_score]")).to_have_value("12")


def test_keys_leave_buttons_and_the_slider_their_focus(page, serve, counting):
    page.goto(serve(counting) + "#0:0@5")
    expect_frame(page, 5)
    page.focus("#theme")
    page.keyboard.press(" ")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.focus("#slider")
    page.keyboard.press("ArrowRight")
    expect_frame(page, 6)
    expect(page.locator("#slider")).to_be_focused()
    expect(page.locator("#play")).to_have_text("Play")


def test_playing_follows_the_clock_and_fast_is_eight_times_that(page, serve, counting):
    page.clock.install(time=0)
    page.goto(serve(counting) + "#0:0")
    expect_frame(page, 0)
    page.wait_for_load_state("networkidle")
    page.clock.pause_at(60)
    for key, step in ((" ", 7), ("f", 7 + 60)):
        page.keyboard.press(key)
        page.clock.run_for(256)
        assert int(page.inner_text("#step")) == pytest.approx(step, abs=3)


def test_a_live_run_loses_neither_a_click_nor_the_focus(page, serve, tmp_path):
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        add_episode(recorder, {"rewards": [1.0]})
        page.goto(serve(tmp_path))
        link = page.get_by_role("link", name="0:0")
        link.focus()
        add_episode(recorder, {"rewards": [1.0]})
        expect(ids(page)).to_have_text(["0:1", "0:0"])
        expect(link).to_be_focused()
        link.hover()
        page.mouse.down()
        add_episode(recorder, {"rewards": [1.0]})
        with page.expect_response(lambda r: "api/run" in r.url and r.json().get("seen") == 3):
            pass
        page.wait_for_timeout(200)
        page.mouse.up()
        expect(page.locator("#episode-title")).to_have_text("Episode 0:0")


def test_the_table_catches_up_after_a_dropped_connection(page, serve, counting):
    url = serve(counting)
    page.goto(url)
    expect(ids(page)).to_have_count(25)
    serve.stop()
    page.fill("[name=rank]", "1")
    expect(page.locator("#offline")).to_contain_text("The viewer does not answer")
    expect(ids(page)).to_have_count(0)
    serve(counting, urlsplit(url).port)
    expect(ids(page)).to_have_text([f"1:{number}" for number in range(19, -1, -1)])
    expect(page.locator("#offline")).to_be_hidden()


def test_a_seek_without_a_connection_says_so_and_then_catches_up(page, serve, counting):
    url = serve(counting)
    page.goto(url + "#0:0?view=agent")
    expect_frame(page, 0)
    serve.stop()
    page.fill("#slider", str(LENGTH - 5))
    expect(page.locator("#offline")).to_contain_text("The viewer does not answer")
    expect(page.locator("#screen canvas")).to_have_css("opacity", "0.2")
    serve(counting, urlsplit(url).port)
    expect_frame(page, LENGTH - 5)
    eventually(page, page.locator("#offline").is_hidden, True)


def test_the_address_works_without_its_last_slash(page, serve, counting):
    page.goto(serve(counting).rstrip("/") + "#0:0@9")
    expect_frame(page, 9)
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.suggested_filename == f"{counting.name}_episode_0_0_agent.mp4"
    assert download.value.failure() is None
