"""Any moment of a run, by step or by stat, and the same figures as the commands give."""

import json

import gymnasium
import numpy as np
import pytest
from playwright.sync_api import expect

import old_files
from browsing import cells, drag, eventually, expect_bars, ids, pixels, x_labels, y_labels
from drawing_envs import bars
from recorder import Recorder, wrap
from support import Toy, add_episode, keep_all

pytestmark = pytest.mark.slow


def test_a_range_of_steps_typical_episodes_and_stats(page, serve, tmp_path):
    """Episode n ends at step 10 n + 10 and scores n // 10. Every fifth is kept, and is off by 50
    if it is a tenth. The highest `-loss` is a dropped episode's, and episode 45 is full of NaN."""
    stats = {"-loss": ("loss", "max")} | {f"v{n}": ("value", "mean") for n in range(30)}

    def keep(summary):
        return summary.start_step % 50 == 0 and "why " * 2000

    with Recorder(tmp_path, 1, keep=keep, stats=stats) as recorder:
        for n in range(100):
            columns = {"loss": [1000.0 + n] * 10, "value": [np.nan if n == 45 else 0.0] * 10}
            score = n // 10 + 50 * (n % 10 == 0)
            add_episode(recorder, {"observations": [bars(n)] * 10, **columns}, score=score)
    page.goto(serve(tmp_path))
    typical = page.locator("#typical .tile")
    expect(typical.first).to_contain_text("step 60score 0")
    expect(typical.last).to_contain_text("step 960score 9")
    assert len(cells(page, "#episodes")[0][-1]) == 201

    drag(page, page.locator("#scores .u-over"), (0.495, 0.5), (0.19, 0.6))
    expect(ids(page)).to_have_text([f"0:{number}" for number in range(9, 3, -1)])
    assert "min_step=19" in page.url
    page.reload()
    expect(ids(page)).to_have_count(6)
    expect(typical.last).to_contain_text("step 460score 4")
    expect_bars(page, typical.last.locator("canvas"), 45)
    page.click("#range")
    expect(ids(page)).to_have_count(20)

    page.select_option("#stat", "-loss")
    expect(page.locator("#scores-title")).to_have_text("-loss")
    eventually(page, lambda: y_labels(page, "#scores")[0], "1,000")
    assert page.url.endswith("#?stat=-loss")
    page.click("[data-sort='-loss']")
    dropped = "The episode with the highest -loss, 1,099, was not kept."
    expect(page.locator("#dropped-top")).to_have_text(dropped)
    page.click("[data-sort='-loss']")
    expect(ids(page).first).to_have_text("0:0")
    expect(page.locator("#dropped-top")).to_be_hidden()

    expect(page.locator(".alarm a:visible")).to_have_count(3)
    expect(page.locator("#more-alarms summary")).to_have_text("27 more like these")
    page.click("text=The v0 is NaN in 1 of 100 episodes")
    expect(page.locator("#episode-title")).to_have_text("Episode 0:9")


def record_scores(folder, scores, algorithm):
    with Recorder(folder, 1, keep=lambda s: False, metadata={"algorithm": algorithm}) as recorder:
        rewards = np.array(scores, float)[:, None]
        recorder.record({"rewards": rewards}, ends=rewards > -1, layout="time_major")


def test_a_folder_has_the_runs_figures_and_lines_of_compare(page, serve, tmp_path, cli):
    runs = tmp_path / "runs"
    for name, scores in ((".", [10] * 40), ("a1", [10] * 40), ("a2", [100] * 100)):
        record_scores(runs / name, scores, "A")
    record_scores(tmp_path / "elsewhere", [70] * 100, "B")
    (runs / "linked").symlink_to(tmp_path / "elsewhere")
    (runs / "latest").symlink_to(runs / "a2")
    (runs / "cut").mkdir()
    (runs / "cut" / "episodes_0.hdf5").write_bytes(b"no run")
    compared = json.loads(cli("compare", runs, "--group", "algorithm", "--json").out)
    (a, b), each = compared, "10; 10; 100"
    interval = f"{a['interval_low']:.7g} to {a['interval_high']:.7g}"
    assert (a["final_score"], interval, b["final_score"]) == (40, "-89.07958 to 169.0796", 70)
    expected = [
        ["A", "3", "40", "100", "40", interval, each, "100"],
        ["B", "1", "100", "100", "70", "\N{EN DASH}", "70", "70"],
    ]

    page.clock.install()
    page.goto(serve(runs) + "#?group=algorithm")
    eventually(page, lambda: cells(page, "#groups-rows"), expected)
    expect(page.locator("#runs-rows a")).to_have_text([".", "a1", "a2", "linked", "cut"])
    assert cells(page, "#runs-rows")[-1][0].endswith("--salvage` rescues the rest.")
    expect(page.locator("#runs-names span")).to_have_text(["A", "B"])
    image = pixels(page.locator("#groups canvas"), opaque=True)
    is_drawn = (image[..., 2] > image[..., 0] + 100).any(axis=0)
    assert is_drawn[100:400].all()
    assert 0.2 < is_drawn[700:1100].mean() < 0.8
    area = page.locator("#groups .u-over")
    box = area.bounding_box()
    area.hover(position={"x": box["width"] * 0.8, "y": box["height"] * (0.5 - 15 / 99)})
    expect(area.locator(".tip")).to_contain_text("B: 70 at step 8")

    colors = "(all) => all.map((swatch) => swatch.style.background)"
    before = page.locator("#runs-names i").evaluate_all(colors)
    record_scores(runs / "new", [1], "0")
    page.clock.fast_forward(2000)
    expect(page.locator("#runs-names span")).to_have_text(["0", "A", "B"])
    assert page.locator("#runs-names i").evaluate_all(colors)[1:] == before


def test_first_visits_have_the_steps_of_show_or_none(page, serve, tmp_path, cli):
    with Recorder(tmp_path / "run", 64, keep=keep_all, track=["feats"]) as recorder:
        add_episode(recorder, {"feats": {f"f{n}": np.arange(99) // (n + 1) for n in range(22)}})
    (tmp_path / "old").mkdir()
    old_files.rnd(tmp_path / "old")
    cli("import", tmp_path / "old", "--out", tmp_path / "imported")
    url = serve(tmp_path)
    page.goto(url + "#?run=run")
    steps = [64 * (n + 1) for n in range(22)]
    expect(page.locator(".tile small")).to_have_text([f"step {step:,}" for step in steps])
    shown = cli("show", tmp_path / "run").out.splitlines()[-22:]
    assert [int(line.split()[-1].replace(",", "")) for line in shown] == steps
    assert y_labels(page, "#coverage")[-1] == "20"

    page.goto(url + "#?run=imported")
    expect(page.locator("#episodes td", has_text="unknown").first).to_be_visible()
    eventually(page, lambda: x_labels(page, "#scores") + x_labels(page, "#coverage"), [])
    assert set(page.locator(".tile small:first-of-type").all_inner_texts()) == {"step unknown"}
    ids(page).get_by_role("link").first.click()
    expect(page.locator("#facts")).to_contain_text("at an unknown step of the job")
    page.goto(url)
    expect(page.locator("#runs-rows tr").first).to_contain_text("unknown")


class Coin(gymnasium.Env):
    """An episode has two steps, and succeeds if the last action is 1."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, 0.0, self.t == 2, False, {"is_success": bool(action)}


def test_thumbnails_of_episodes_without_pictures_are_no_errors(page, serve, tmp_path):
    with wrap(Toy(), tmp_path, keep=keep_all) as env:
        toss(env, 20, 0)
    with page.expect_response("**/stored?*thumbnail=true*") as asked:
        page.goto(serve(tmp_path))
    assert (asked.value.status, asked.value.json()["frames"]) == (200, [])


def toss(env, episodes, action):
    for _ in range(episodes):
        env.reset()
        env.step(action)
        env.step(action)


def test_a_live_wrap_run_with_outcomes_an_evaluation_and_a_gap(page, serve, tmp_path):
    folder = tmp_path / "run"
    with (
        wrap(Coin(), folder, keep=lambda summary: False) as env,
        wrap(Coin(), folder, evaluation=True) as evaluation,
    ):
        toss(env, 10, 0)
        toss(evaluation, 1, 1)
        page.clock.install()
        page.goto(serve(folder) + "#?stat=final.is_success")
        expect(page.locator("#scores-title")).to_have_text("final.is_success")
        expect(page.locator("#evaluation")).to_be_visible()
        toss(env, 10, 1)  # dropped, so they are only in the log
        env.reset()
        env.step(0)
        env.reset()
        page.clock.fast_forward(2000)
        expect(page.locator("#mean-legend")).to_have_text("mean of all but 1 cut short")
        expect(page.locator("#totals dd").first).to_have_text("21")
    area = page.locator("#scores .u-over")
    box = area.bounding_box()
    area.click(position={"x": box["width"] * 20 / 41 / 1.01, "y": box["height"] * 0.05 / 1.1})
    expect(page.locator("#facts")).to_contain_text("final.is_success1")
    assert page.url.endswith("#0:0?run=evaluation")

    with wrap(Coin(), tmp_path / "small", keep=keep_all, max_size="1MB") as env:
        toss(env, 300, 0)
    page.goto(serve(tmp_path) + "#?stat=final.is_success")
    expect(page.locator("#runs-rows a")).to_have_text(["run", "small"])
    header, row = page.locator("#runs-header th").all_inner_texts(), cells(page, "#runs-rows")[0]
    assert [row[header.index(name)] for name in ("Final evaluation", "Steps")] == ["1", "41"]
    page.get_by_role("link", name="small").click()
    expect(page.locator("#notes")).to_contain_text("thinned")


def test_the_first_success_opens_at_its_last_frame(page, serve, tmp_path):
    with wrap(Coin(), tmp_path) as env:
        toss(env, 7, 0)
        toss(env, 3, 1)
    page.goto(serve(tmp_path))
    link = page.locator("#discoveries a")
    expect(link).to_have_text(["final.is_successstep 16"])
    expect(page.locator("#coverage-card")).to_be_hidden()
    assert link.get_attribute("href").endswith("@2")


def test_an_outcome_that_only_some_episodes_report_says_so(page, serve, tmp_path):
    for name, wins in (("weak", 2), ("strong", 10)):
        toy = Toy(1)
        toy.info = lambda t, toy=toy, wins=wins: {"won": 2.5} if toy.episode < wins else {}
        with wrap(toy, tmp_path / name) as env:
            for _ in range(10):
                env.reset(), env.step(0)
    page.goto(serve(tmp_path) + "#?stat=final.won")
    words = "only 2 of 10 episodes have it"
    expect(page.locator("#runs-rows tr", has_text="have it")).to_contain_text([words])
    page.get_by_role("link", name="weak").click()
    page.select_option("#stat", "final.won")
    expect(page.locator("#scores-title")).to_contain_text(words)


def test_the_users_own_columns_stand_beside_the_frame_that_they_describe(page, serve, tmp_path):
    options = {"columns": lambda seen, info: {"made": seen, "made_and_tracked": seen}}
    with wrap(Toy(9), tmp_path, track=["made_and_tracked", "noted_and_tracked"], **options) as env:
        seen, _ = env.reset()
        for _ in range(9):
            env.annotate(noted=seen, noted_and_tracked=seen)
            seen = env.step(0)[0]
    page.goto(serve(tmp_path) + "#0:0@5")
    for name in ("observations", "made", "made_and_tracked", "noted", "noted_and_tracked"):
        heading = page.locator("#curves h3").filter(has=page.get_by_text(name, exact=True))
        expect(heading).to_have_text(f"{name}5")


def test_what_an_evaluations_curve_leaves_out_is_told_wherever_it_is_drawn(
    page, serve, tmp_path, cli
):
    for run in (tmp_path / "a", tmp_path / "b"):
        with (
            wrap(Toy(1), run) as env,
            wrap(Toy(1, pay_action=True), run, evaluation=True) as tester,
        ):
            for score in (1, np.nan, 3):
                env.reset(), env.step(0), tester.reset(), tester.step(score)
    words = "Evaluation: Its curve leaves out 1 of 3 values"
    page.goto(serve(tmp_path))
    expect(page.locator("#runs-rows tr")).to_contain_text([words, words])
    page.get_by_role("link", name="a", exact=True).click()
    expect(page.locator("#notes")).to_contain_text(words)
    assert cli("report", tmp_path / "a", "--out", tmp_path / "a.html").err.count(words) == 1
    assert words in (tmp_path / "a.html").read_text()


def test_a_typical_episode_has_the_median_of_its_own_stretch(page, serve, tmp_path):
    with Recorder(tmp_path, 1, keep=lambda summary: summary.start_step < 200) as recorder:
        for n in range(100):
            add_episode(recorder, {"actions": [0] * 10}, score=100 if n < 50 else 10)
    page.goto(serve(tmp_path))
    expect(page.locator("#typical .tile").last).to_contain_text("median 100")
    expect(page.locator("#typical")).not_to_contain_text("poor example")
