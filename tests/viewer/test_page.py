"""The page, in real Chromium."""

import zlib

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import DOOR, LENGTH, expect_frame, ids
from recorder import Recorder, open_run
from recorder._storage.file_format import SUMMARY_DATASETS
from support import add_episode, decode, keep_all, one_episode, record_env

pytestmark = pytest.mark.slow


def test_from_a_discovery_to_its_frame_and_on_with_the_keys(page, serve, counting):
    page.goto(serve(counting))
    page.locator("#discoveries a").last.click()
    expect_frame(page, DOOR)
    assert page.url.endswith(f"#1:3@{DOOR}")
    expect(page.locator(".curve output")).to_have_text(["68.5", "7"])
    for key, step in (
        ("ArrowLeft", 136),
        ("ArrowLeft", 135),
        ("ArrowRight", 136),
        ("b", 36),
        ("b", 0),
    ):
        page.keyboard.press(key)
        expect_frame(page, step)
    page.keyboard.press(" ")
    expect(page.locator("#step")).not_to_have_text("0")
    page.keyboard.press(" ")
    expect(page.locator("#play")).to_have_text("Play")
    expect_frame(page, int(page.inner_text("#step")))
    page.keyboard.press("f")
    expect(page.locator("#fast")).to_have_class("on")
    page.keyboard.press(" ")
    expect_frame(page, LENGTH)
    page.keyboard.press("n")
    expect(page.locator("#episode-title")).to_have_text("Episode 1:4")
    expect_frame(page, 0)


def test_a_click_on_a_curve_seeks_and_the_video_downloads(page, serve, counting):
    page.goto(serve(counting) + "#0:2")
    expect_frame(page, 0)
    curve = page.locator(".curve .u-over").first
    curve.click(position={"x": curve.bounding_box()["width"] * 50.5 / LENGTH, "y": 20})
    expect_frame(page, 50)
    with page.expect_download() as download:
        page.click("#download")
    assert len(decode(download.value.path())) == LENGTH + 1


def test_the_table_pages_sorts_and_filters(page, serve, counting):
    page.goto(serve(counting))
    expect(page.locator("#page")).to_have_text("1 to 25 of 40")
    page.click("[data-sort=score]")
    expect(ids(page).first).to_have_text("1:19")
    page.click("#next-page")
    expect(ids(page)).to_have_text([f"0:{number}" for number in range(14, -1, -1)])
    page.fill("[name=min_score]", "18")
    page.fill("[name=max_score]", "20")
    expect(ids(page)).to_have_text(["1:0", "0:19", "0:18"])
    page.fill("[name=rank]", "1")
    expect(ids(page)).to_have_text(["1:0"])
    page.fill("[name=max_score]", "")
    page.fill("[name=room]", "7")
    expect(ids(page)).to_have_text(["1:3"])
    expect(page.locator("#episodes td").last).to_have_text("a reason")


def test_a_mark_on_the_score_chart_opens_its_episode(page, serve, counting):
    page.goto(serve(counting))
    expect(ids(page)).to_have_count(25)
    chart = page.locator("#scores .u-over")
    box = chart.bounding_box()
    chart.click(position={"x": box["width"] / 1.01, "y": box["height"] * 0.05 / 1.1})
    expect(page.locator("#episode-title")).to_have_text("Episode 1:19")


def test_an_empty_run_and_then_a_live_episode(page, serve, tmp_path):
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        page.goto(serve(tmp_path))
        expect(page.locator("#empty")).to_be_visible()
        for expected in (["0:0"], ["0:1", "0:0"]):
            add_episode(recorder, {"rewards": [1.0]})
            expect(ids(page)).to_have_text(expected)
        expect(page.locator("#empty")).to_be_hidden()


def test_montezuma_switches_between_the_game_and_the_agents_view(page, serve, montezuma):
    page.goto(serve(montezuma) + "#1:0@20")
    video = page.locator("#screen canvas")
    expect(video).to_have_js_property("width", 160)
    expect(page.locator(".curve")).to_have_count(12)
    expect(page.locator("#facts")).to_contain_text(str(open_run(montezuma)["1:0"].summary.seed))
    page.click("[data-view=agent]")
    expect(video).to_have_js_property("width", 84)
    expect(page.locator("#step")).to_have_text("20")


def test_a_failed_replay_and_a_damaged_episode_get_plain_messages(page, serve, tmp_path):
    record_env(tmp_path, "CartPole-v1")
    with h5py.File(tmp_path / "episodes_0.hdf5", "r+") as file:
        file["summaries/seed"][0] = 99
        checksums = [zlib.adler32(file[path][()].tobytes()) for path in SUMMARY_DATASETS]
        file["summaries"].attrs["adler32"] = np.array(checksums, "<u4")
        file["episode1/rewards"][0] = 5
    url = serve(tmp_path)
    page.goto(url + "#0:0")
    expect(page.locator("#screen-message")).to_contain_text("differs at step 0")
    expect(page.locator(".curve h3 span")).to_have_text(["observations", "actions", "rewards"])
    for link, message in (("#0:1", "episode 0:1 is damaged"), ("#5:5", "has no episode 5:5")):
        page.goto(url + link)
        expect(page.locator("#episode-message")).to_contain_text(message)


def test_text_from_the_file_stays_text(page, serve, tmp_path):
    markup = "<img src=x><b id=made>"
    with Recorder(tmp_path / markup, 1, keep=lambda summary: markup) as recorder:
        add_episode(recorder, {markup: [1], "observations": [markup]}, info={markup: markup})
    page.goto(serve(tmp_path / markup))
    expect(page.locator("#episodes td").last).to_have_text(markup)
    ids(page).get_by_role("link").click()
    for place in ("#screen pre", "#facts", ".curve h3", "#run-name"):
        expect(page.locator(place)).to_contain_text(markup)
    assert page.locator("img, #made").count() == 0


def test_the_theme_follows_the_system_until_it_is_switched(page, serve, tmp_path):
    one_episode(tmp_path, {"rewards": [np.nan]})
    page.emulate_media(color_scheme="dark")
    page.goto(serve(tmp_path))
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.click("#theme")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")
    expect(ids(page)).to_have_text(["0:0"])
