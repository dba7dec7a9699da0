"""The page shows numbers, columns and messages as they are, in real Chromium."""

import shutil
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from playwright.sync_api import expect

import old_files
from browsing import eventually, ids, pixels, y_labels
from recorder import Recorder, wrap
from support import Toy, add_episode, keep_all, one_episode, record_env

pytestmark = pytest.mark.slow

BLUE, ORANGE, RED = (0x2F, 0x6F, 0xD0), (0xE3, 0x96, 0x4A), (0xD6, 0x3A, 0x3A)


def record_scores(folder, scores, keep=keep_all):
    with Recorder(folder, 1, keep=keep) as recorder:
        rewards = np.array(scores, float)[:, None]
        recorder.record({"rewards": rewards}, ends=np.ones_like(rewards, bool), layout="time_major")
    return folder


def where(image, color):
    """The rows and the columns of the pixels of about this colour."""
    return np.nonzero(np.abs(image - color).max(axis=2) < 70)


@pytest.mark.parametrize("score", [-20.1, 1e18, sum([-0.1] * 200)])
def test_equal_scores_give_a_flat_line_through_the_dots(page, serve, tmp_path, score):
    page.goto(serve(record_scores(tmp_path, [score] * 200, lambda s: s.start_step % 40 == 20)))
    labels = y_labels(page, "#scores")
    assert len(set(labels)) == len(labels)
    image = pixels(page.locator("#scores canvas"))[:200, 100:]
    line, dots = where(image, BLUE)[0], where(image, ORANGE)[0]
    assert np.ptp(line) <= 3
    assert abs(line.mean() - dots.mean()) <= 1


def test_ticks_and_values_differ_where_the_numbers_do(page, serve, tmp_path):
    columns = {
        "constant": [1e17, 1e17],
        "close": [1025.5, 1025.75],
        "thousand": [1000.0, 1000.4],
        "million": [1e6, 1e6 + 0.5],
        "huge": [-1.7e308, 1.7e308],
        "whole": [2**62, 2**62 + 1],
        "single": np.float32([0.1, 0.3]),
    }
    one_episode(tmp_path, columns)
    page.goto(serve(tmp_path) + "#0:0@1")
    shown = ["1e17", "1,025.75", "1,000.4", "1,000,000.5", "1.7e308", str(2**62 + 1), "0.3"]
    expect(page.locator(".curve output")).to_have_text(shown)
    for index, values in enumerate(list(columns.values())[:5], 1):
        ticks = [float(t.replace(",", "")) for t in y_labels(page, f".curve:nth-child({index})")]
        assert ticks == sorted(set(ticks))
        assert len(ticks) >= (1 if values[0] == values[1] else 2)
        assert ticks == pytest.approx([values[0]] * len(ticks), rel=0.06) or index == 5


def test_a_score_passes_the_filters_as_it_is_shown(page, serve, tmp_path):
    page.goto(serve(record_scores(tmp_path, [0.83125, 2 / 3, 1 / 3, 1025.123456, -1e-7 / 3])))
    expect(ids(page)).to_have_count(5)
    scores = page.locator("#episodes td:nth-child(4)").all_inner_texts()
    assert scores == ["-3.333333e-8", "1,025.123", "0.3333333", "0.6666667", "0.83125"]
    for number, score in enumerate(reversed(scores)):
        page.fill("[name=min_score]", score)
        page.fill("[name=max_score]", score)
        expect(ids(page)).to_have_text([f"0:{number}"])


def test_a_run_that_diverged_says_so(page, serve, tmp_path):
    page.goto(serve(record_scores(tmp_path, [*range(20), *[np.nan] * 80])))
    alarm = "The score is NaN in 80 of 100 episodes, from step 21 to step 100."
    expect(page.locator("#alarm")).to_have_text(alarm)
    image = pixels(page.locator("#scores canvas"))[:200]
    assert where(image[:8], RED)[1].max() > 0.95 * image.shape[1]
    assert where(image[:, 50:], BLUE)[1].max() < 0.25 * image.shape[1]


def test_values_that_are_not_finite_are_named(page, serve, tmp_path):
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        for score in (1, 2, np.inf):
            columns = {"x": [np.nan, np.inf, -np.inf, 5.0], "_x": [True, True, True, False]}
            add_episode(recorder, columns, score=score)
    page.goto(serve(tmp_path))
    expect(page.locator("#totals div", has_text="best score")).to_have_text("best scoreinf")
    ids(page).get_by_role("link").first.click()
    for value in ("NaN", "inf", "-inf", "–", "end"):  # noqa: RUF001
        expect(page.locator(".curve output")).to_have_text([value])
        page.keyboard.press("ArrowRight")


def test_the_value_at_the_cursor_is_exact_in_a_long_episode(page, serve, tmp_path):
    one_episode(tmp_path, {"x": np.arange(50_000) * 7 % 1001})
    url = serve(tmp_path)
    for step in (33_333, 33_334, 49_999):
        page.goto(f"{url}#0:0@{step}")
        expect(page.locator(".curve output")).to_have_text([f"{step * 7 % 1001:,}"])


def test_every_component_of_a_vector_can_be_read(page, serve, tmp_path):
    name = "a_very_long_name_" * 9
    columns = {"joints": np.arange(54).reshape(2, 27) + 0.5, name: [3.25, 4]}
    one_episode(tmp_path, {**columns, "wide": np.arange(4000).reshape(2, 2000)})
    page.set_viewport_size({"width": 1024, "height": 768})
    page.goto(serve(tmp_path) + "#0:0")
    joints, named, wide = (page.locator(".curve").nth(index) for index in range(3))
    expect(joints.locator("button")).to_have_text([f"[{n}]{n}.5" for n in range(27)])
    for curve in (joints, named):
        value, box = curve.locator("output").last.bounding_box(), curve.bounding_box()
        assert value["width"] > 15
        assert value["x"] + value["width"] <= box["x"] + box["width"] + 1
    joints.locator("button").nth(26).click()
    eventually(page, lambda: float(y_labels(page, ".curve")[0]) > 20, True)
    wide.locator("select").select_option("1984")
    expect(wide.locator("button").last).to_have_text("[1999]1,999")


class TextLake(FrozenLakeEnv):
    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012


def test_text_keeps_its_colours_and_wraps(page, serve, tmp_path):
    gymnasium.register("TextLake-v0", entry_point=TextLake, kwargs={"is_slippery": False})
    lake = record_env(tmp_path / "lake", "TextLake-v0", steps=99, num_envs=1)[0]
    page.goto(serve(tmp_path / "lake") + f"#0:0@{len(lake)}")
    agent = page.locator("#screen pre span[style*=background]")
    expect(agent).to_have_text("H")
    page.keyboard.press("b")
    expect(agent).to_have_text("S")

    story = "You are in a maze of twisty passages. " * 4
    one_episode(tmp_path / "story", {"observations": [story, "-"], "actions": ["go north", "look"]})
    page.goto(serve(tmp_path / "story") + "#0:0")
    expect(page.locator("#screen pre")).to_have_text(story)
    assert page.locator("#screen pre").evaluate("(text) => text.scrollWidth <= text.clientWidth")
    expect(page.locator("#texts")).to_have_text("actionsgo north")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#texts")).to_have_text("actionslook")


def test_a_run_that_cannot_be_read_gets_one_message(page, serve, tmp_path):
    cut = record_scores(tmp_path / "cut", [1]) / "episodes_0.hdf5"
    shutil.copy(cut, record_scores(tmp_path / "mixed", [1]) / "episodes_1.hdf5")
    cut.write_bytes(cut.read_bytes()[:5000])
    for name, message in (("cut", "damaged"), ("mixed", "are of different runs")):
        page.goto(serve(tmp_path / name))
        expect(page.locator("#notes")).to_contain_text(message)
        expect(page.locator("#empty")).to_be_hidden()
    page.goto(serve(record_scores(tmp_path / "dropped", [1], keep=lambda summary: False)))
    expect(page.locator("#page")).to_have_text("No episode has been kept.")


def test_a_bad_filter_is_explained_by_its_box(page, serve, counting):
    page.goto(serve(counting))
    for name, text, message in (
        ("rank", "-1", "A rank is a whole number from 0 on."),
        ("rank", "1.5", "A rank is a whole number from 0 on."),
        ("room", "x", "A room is a whole number."),
        ("min_score", "--", "A score is a number, such as -0.5."),
        ("min_score", "1,5", "A score is a number, such as -0.5."),
        ("room", "1,2", "A room is a whole number."),
        ("max_score", "0,5", "A score is a number, such as -0.5."),
    ):
        page.fill(f"[name={name}]", text)
        expect(page.locator("#filters #filter-message")).to_have_text(message)
        expect(page.locator("[aria-invalid=true]")).to_have_attribute("name", name)
        expect(ids(page)).to_have_count(0)
        page.fill(f"[name={name}]", "")
    page.fill("[name=rank]", "1.0")
    expect(page.locator("#page")).to_have_text("1 to 20 of 20")


def test_a_rooms_entry_is_its_first_frame_or_said_to_be_unknown(page, serve, tmp_path, cli):
    envs = gymnasium.vector.SyncVectorEnv([lambda: Toy(info=lambda t: {"room": (0, 5, 5, 9)[t]})])
    with closing(wrap(envs, tmp_path / "wrapper", keep=keep_all, on_error="raise")) as envs:
        envs.reset()
        for _ in range(3):
            envs.step(np.zeros(1, int))
    page.goto(serve(tmp_path / "wrapper") + "#0:0")
    expect(page.locator("#facts a")).to_have_text(["0 at step 0", "5 at step 1", "9 at step 3"])

    (tmp_path / "old").mkdir()
    old_files.rnd(tmp_path / "old")
    cli("import", tmp_path / "old", "--out", tmp_path / "imported")
    page.goto(serve(tmp_path / "imported"))
    expect(page.locator(".tile").first).to_contain_text("step unknown")
    page.locator(".tile").first.click()
    expect(page.locator("#facts")).to_contain_text("(step unknown)")
    expect(page.locator("#step")).to_have_text("0")

    one_episode(tmp_path / "many", {"room": np.arange(701)})
    page.goto(serve(tmp_path / "many"))
    expect(page.locator("#discoveries")).to_contain_text("the latest 500 of 701, newest first")
    expect(page.locator(".tile").first).to_have_text("room 700step 700")
    ids(page).get_by_role("link").click()
    expect(page.locator("#facts")).to_contain_text("and 201 more")


@pytest.mark.parametrize("width", [390, 683])
def test_a_narrow_window_breaks_no_word_and_no_card(page, serve, tmp_path, width):
    one_episode(tmp_path / "short", {"room": [1], "x": [[1.0] * 9]}, terminated=True)
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(serve(tmp_path / "short"))
    fits = "document.documentElement.scrollWidth <= innerWidth"
    ending = page.locator("#episodes td", has_text="terminated")
    lines = "(cell) => { const r = new Range(); r.selectNodeContents(cell); return r.getClientRects().length }"  # noqa: E501
    assert ending.evaluate(lines) == 1
    assert page.evaluate(fits)
    expect(page).to_have_title("short · recorder")
    ids(page).get_by_role("link").click()
    expect(page.locator("#facts")).to_contain_text("1 step, terminated")
    expect(page).to_have_title("Episode 0:0 · short · recorder")
    assert page.evaluate(fits)
