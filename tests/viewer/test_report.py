"""`recorder report`, as its reader sees it: from a file, offline, on a phone."""

import base64
import io
import itertools
import json
import re

import gymnasium
import h5py
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import old_files
from drawing_envs import bars, record_counter
from recorder import Recorder, wrap
from support import Toy, add_episode, decode, keep_all, one_episode

pytestmark = pytest.mark.slow

MARKUP = "\"'><img src=x onerror=alert(1)>{{1+1}}"


@pytest.fixture
def report(browser, cli, tmp_path):
    """Writes a report and opens it. It must fit the phone, and ask for nothing but its own file."""
    page = browser.new_page(viewport={"width": 360, "height": 740}, offline=True)
    out, urls = tmp_path / "sent" / "report.html", []
    page.on("request", lambda request: urls.append(request.url))

    def show(*arguments):
        cli("report", *arguments, "--out", out)
        page.goto(out.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        return page

    yield show
    page.close()
    assert {url for url in urls if not url.startswith("data:")} == {out.as_uri()}


def facts(page):
    names, values = (page.locator(tag).all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def rows(table):
    return [text.split("\t") for text in table.locator("tbody tr").all_inner_texts()]


def shown(tile, folder):
    """The numbers whose bars a tile's picture shows, and each frame of its clip."""
    video = tile.locator("video")
    picture, film = (
        base64.b64decode(video.get_attribute(x).split(",")[1]) for x in ("poster", "src")
    )
    (folder / "clip.mp4").write_bytes(film)
    frames = [np.array(Image.open(io.BytesIO(picture))), *decode(folder / "clip.mp4")]
    middles = (np.arange(8) + 0.5) / 8
    bits = [frame[9, (middles * frame.shape[1]).astype(int), 0] > 127 for frame in frames]
    first, *rest = np.packbits(bits).tolist()
    return first, rest


def test_a_run_that_learns_and_collapses(report, tmp_path):
    scores = [*range(50), *range(50, 0, -1)]
    options = {"stats": {"final.won": ("won", "max")}, "track": ["cell"], "metadata": {"lr": 0.5}}
    with Recorder(tmp_path / "run", 1, keep=lambda s: s.score % 5 == 2, **options) as recorder:
        for number, score in enumerate(scores):
            columns = {"obs": [bars(number)] * 2, "won": [score < 4] * 2}
            add_episode(recorder, {**columns, "cell": [(0, 0), (score // 7, 0)]}, score=score)
    page = report(tmp_path / "run")
    assert facts(page) == {
        "steps": "200",
        "episodes": "100",
        "kept": "20",
        "score, first tenth": f"{np.mean(scores[:10]):g}",
        "score, last tenth": f"{np.mean(scores[89:]):g}",
        "best": "50",
    }
    tiles = page.locator(".episodes .clip").all()
    assert [scores[shown(tile, tmp_path)[0]] for tile in tiles] == [2, 47, 2, 47]
    expect(tiles[1]).to_contain_text("Median of 11 episodes: 47.")
    expect(tiles[3]).to_contain_text("The best of all scored 50, and was dropped.")
    assert rows(page.locator(".outcomes"))[0][:3] == ["final.won", "0.4", "0.2727"]
    expect(page.locator(".discoveries h2")).to_contain_text("only the latest 6 of 8")
    expect(page.locator(".discoveries .reason")).to_contain_text(["was dropped"] * 5)
    expect(page.locator("details")).to_contain_text("lr0.5")
    widths = page.locator("img").evaluate_all("images => images.map(x => x.naturalWidth)")
    assert len(widths) == 2
    assert all(widths)
    tiles[0].scroll_into_view_if_needed()
    expect(tiles[0].locator("video")).not_to_have_js_property("currentTime", 0)


def test_the_evaluation_run_and_a_gap_are_part_of_the_report(report, tmp_path):
    calls = itertools.count()
    faulty = {"columns": lambda observation, info: {"x": 1 / (next(calls) - 12)}}
    training = wrap(gymnasium.make("Counter-v0"), tmp_path / "run", **faulty)
    evaluation = wrap(gymnasium.make("Counter-v0", length=9), tmp_path / "run", evaluation=True)
    with training, evaluation:
        for env in [training] * 6 + [evaluation]:
            env.reset()
            while not env.step(0)[2]:
                pass
        training.reset()
        training.step(0)
    page = report(tmp_path / "run")
    assert [facts(page)[f"{x}, last tenth"] for x in ("score", "evaluation")] == ["5", "9"]
    last = page.locator(".episodes .clip").last
    expect(last).to_contain_text("Evaluation, late step 30 score 9")
    assert shown(last, tmp_path)[0] == 9
    expect(page.locator(".notes")).to_contain_text("ZeroDivisionError")
    expect(page.locator(".curves")).to_contain_text("episodes that were cut short")


def test_a_clip_surrounds_its_discovery_and_a_long_episode_is_sped_up(report, tmp_path):
    steps = np.arange(250)
    columns = {"obs": [bars(step) for step in steps], "room": np.where(steps < 137, 0, 7)}
    columns["rewards"] = np.zeros(250)
    one_episode(tmp_path / "run", columns, final_observation=bars(250))
    page = report(tmp_path / "run")
    door, best = page.locator(".discoveries .clip").last, page.locator(".episodes .clip").last
    expect(door).to_contain_text("room 7 step 137")
    assert shown(door, tmp_path) == (137, [*range(77, 152), *[151] * 30])
    door.locator("video").click()
    expect(door.locator("video")).not_to_have_js_property("currentTime", 0)
    expect(best).to_contain_text("one frame in 2")
    assert shown(best, tmp_path) == (250, [*range(0, 251, 2), *[250] * 30])


def test_several_runs_start_with_what_compare_says(report, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("recorder._cli.report._MOST_RUNS", 2)
    for name, rate, score in [("a", 1, 2), ("b", 1, 4), ("c", MARKUP, 9)]:
        with Recorder(tmp_path / "runs" / name, 1, metadata={"rate": rate}) as recorder:
            add_episode(recorder, {"room": [0] * score + [1]}, score=score)
    Recorder(tmp_path / "runs" / "empty", 1).close()
    page = report(tmp_path / "runs", "--group", "rate")
    assert page.locator("h1").all_inner_texts() == ["3 runs by rate", "a", "c"]
    expected = json.loads(cli("compare", tmp_path / "runs", "--group", "rate", "--json").out)
    assert [group["final_score"] for group in expected] == [3, 9]
    assert rows(page.locator(".scores")) == [
        ["1", "2", "3 to 5", "3", "2; 4", "4"],
        [MARKUP, "1", "10", "9", "", "9"],
    ]
    assert rows(page.locator(".firsts"))[1] == ["room 1", "3 (2 of 2)", "9 (1 of 1)"]
    expect(page.locator("nav")).to_contain_text("Only 2 of the 3 runs")
    expect(page.locator("#warnings")).to_contain_text("empty, which has no finished episode")


def test_text_stays_text_and_what_is_missing_is_said(report, tmp_path):
    options = {"metadata": {MARKUP: MARKUP}, "track": ["place"], "rank": 0, "num_ranks": 2}
    with Recorder(tmp_path / "<b>run", 1, keep=keep_all, **options) as recorder:
        add_episode(recorder, {"obs": ["\x1b[31m" + MARKUP], "place": [MARKUP]}, score=np.nan)
    page = report(tmp_path / "<b>run")
    expect(page.locator("h1")).to_have_text("<b>run")
    expect(page.locator("pre").first).to_have_text(f"frame 0 {MARKUP}")
    expect(page.locator(".discoveries b")).to_have_text(f"place {MARKUP}")
    expect(page.locator("details tr > *")).to_have_text([MARKUP, MARKUP])
    expect(page.locator("img")).to_have_count(1)
    expect(page.locator(".notes p")).to_contain_text(["missing rank 1", "score is NaN in 1 of 1"])


def test_a_report_has_no_secret_and_no_path(report, tmp_path):
    for name in "ab":
        with Recorder(tmp_path / "runs" / name, 1) as recorder:
            add_episode(recorder, {"rewards": [1.0]})
        secrets = {"api_key": f"sesame-{name}", "auth": {"user": "sesame"}, "lr": 0.5}
        metadata = {"config": secrets, "logs": [f"/home/ada/{name}/logs"], "db": "x://a:sesame@b"}
        with h5py.File(tmp_path / "runs" / name / "episodes_0.hdf5", "r+") as file:
            file.attrs["metadata"] = np.bytes_(
                json.dumps(metadata)
            )  # as earlier releases stored it
            file.attrs.pop("launches", None)
    Recorder(tmp_path / "runs" / "empty", 1).close()
    for key in ("api_key", "logs"):
        page = report(tmp_path / "runs", "--group", key)
        figures = re.findall(r"svg\+xml;base64,([^\"]*)", text := page.content())
        text += "".join(base64.b64decode(each).decode() for each in figures)
        assert [each for each in ("sesame", "home/ada", str(tmp_path)) if each in text] == []
        expect(page.locator("details").first).to_contain_text("lr0.5")


def test_all_achievements_get_a_clip_and_a_sparse_reward_its_rate(report, tmp_path):
    with Recorder(tmp_path / "run", 1, keep=keep_all, track=["feats", "x"]) as recorder:
        for n in range(40):
            feats = {f"f{at}": [at < n] for at in range(22)}
            add_episode(recorder, {"feats": feats, "room": [0], "x": [1]}, score=n > 20 and n % 2)
    page = report(tmp_path / "run")
    expect(page.locator(".discoveries", has_text="feats").locator(".clip")).to_have_count(22)
    expect(page.locator(".discoveries .clip").last).to_contain_text("first score above 0 step 22")
    assert rows(page.locator(".outcomes"))[0][:3] == ["score above 0", "0", "0.6"]


def test_a_phone_gets_figures_of_its_own_width_and_an_unreported_tenth_a_dash(report, tmp_path):
    toy = Toy(1)
    toy.info = lambda t: {"distance": 2.5} if toy.episode > 10 else {}
    with wrap(toy, tmp_path / "run") as env:
        for _ in range(30):
            env.reset(), env.step(0)
    page = report(tmp_path / "run")
    assert rows(page.locator(".outcomes"))[0][1:3] == ["\N{EN DASH}", "2.5"]
    assert page.locator(".chart img").evaluate("(image) => image.width / image.naturalWidth") > 0.85


def test_an_episode_that_cannot_be_drawn_gets_a_reason(report, tmp_path):
    one_episode(tmp_path / "blind", {"rewards": [1.0]})
    expect(report(tmp_path / "blind").locator(".reason")).to_contain_text(["no stored frames"] * 4)
    record_counter(tmp_path / "broken", render="raises")
    best = report(tmp_path / "broken").locator(".episodes .clip").last
    expect(best).to_contain_text(re.compile("This is the agent's view.*no screen here"))
    assert shown(best, tmp_path)[0] == 5


def test_a_board_of_small_codes_is_brightened(report, tmp_path):
    one_episode(tmp_path / "run", {"obs": [bars(77) // 255 * 3], "rewards": [0.0]})
    best = report(tmp_path / "run").locator(".episodes .clip").last
    expect(best).to_contain_text("so that 3 is white")
    assert shown(best, tmp_path)[0] == 77


def test_an_import_gets_no_invented_steps(report, cli, tmp_path):
    (tmp_path / "old").mkdir()
    old_files.gym_recording(tmp_path / "old")
    cli("import", tmp_path / "old", "--out", tmp_path / "run")
    page = report(tmp_path / "run")
    assert facts(page)["steps"] == "unknown"
    expect(page.locator(".step")).to_have_count(0)


@pytest.mark.parametrize(("most", "has_all"), [(1_000_000, True), (200_000, False)])
def test_noise_is_made_to_fit_or_left_out(cli, tmp_path, monkeypatch, most, has_all):
    monkeypatch.setattr("recorder._cli.report.MOST_BYTES", most)
    noise = np.random.default_rng(0).integers(0, 256, (20, 96, 96, 3), np.uint8)
    one_episode(tmp_path / "run", {"obs": noise, "rewards": np.zeros(20)})
    said = cli("report", tmp_path / "run", "--out", tmp_path / "a.html").err
    text = (tmp_path / "a.html").read_text()
    assert (tmp_path / "a.html").stat().st_size < most
    assert text.count("<video") + text.count("left out to keep the file under") == 4
    assert (text.count("<video") == 4) == has_all == ("The report lacks" not in said)


def test_bad_input_is_refused_at_once(cli, tmp_path):
    out = tmp_path / "a.html"
    assert "ends in .html" in cli("report", tmp_path, "--out", tmp_path / "a.pdf", status=2).err
    assert "has no run in it" in cli("report", tmp_path, "--out", out, status=2).err
    assert "No run is given" in cli("report", "--out", out, status=2).err
    assert not out.exists()
