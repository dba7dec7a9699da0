"""The pages of a run that outgrows `max_size`, or that is launched again."""

import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import eventually, ids, skip_to_poll, tip_at, totals
from recorder import Recorder, open_run
from support import add_episode, keep_all, python

pytestmark = pytest.mark.slow


def test_a_live_page_goes_on_when_a_rewrite_gives_up_episodes(page, serve, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (4, 64, 64), np.uint8)
    page.clock.install()
    with Recorder(tmp_path, 1, keep=keep_all, max_size="2MB", track=["room"]) as recorder:
        for n in range(40):
            add_episode(recorder, {"observations": noise, "room": [n // 50] * 4}, score=n)
        url = serve(tmp_path)
        page.goto(url + "#?sort=id")
        expect(ids(page)).to_have_text([f"0:{n}" for n in range(25)])
        for n in range(40, 300):
            add_episode(recorder, {"observations": noise, "room": [n // 50] * 4}, score=n)
        skip_to_poll(page)
        eventually(page, lambda: totals(page)["episodes seen"], "300")
    kept = [episode.summary.id for episode in open_run(tmp_path)]
    gone = next(f"0:{n}" for n in range(40) if f"0:{n}" not in kept)
    skip_to_poll(page)
    expect(ids(page)).to_have_text(kept[:25])
    expect(page.locator(".tile .problem")).to_have_count(0)
    assert (totals(page)["steps seen"], totals(page)["kept"]) == ("1,200", str(len(kept)))
    page.goto(f"{url}#{gone}")
    expect(page.locator("#episode-message")).to_contain_text("given up")
    page.goto(f"{url}#{kept[0]}")
    for name in kept[:4]:
        expect(page.locator("#episode-title")).to_have_text(f"Episode {name}")
        page.keyboard.press("n")


def test_counts_go_by_the_weights_of_thinned_summaries(page, serve, tmp_path, cli):
    folder, rewards = tmp_path / "run", np.ones((1, 1000))
    rewards[0, ::4] = np.nan
    with Recorder(folder, 1000, keep=lambda summary: False, max_size="1MB") as recorder:
        for _ in range(60):
            recorder.record(
                {"rewards": rewards}, ends=np.ones((1, 1000), bool), layout="time_major"
            )
    assert len(open_run(folder).summaries) < 30_000
    page.goto(serve(folder))
    expect(page.locator("#alarm")).to_contain_text("of 60,000 episodes")
    assert [totals(page)[name] for name in ("episodes seen", "steps seen")] == ["60,000"] * 2
    broken = page.inner_text("#alarm").split()[5]
    assert int(broken.replace(",", "")) == pytest.approx(15_000, rel=0.15)
    cli("report", folder, "--out", tmp_path / "a.html")
    assert f"NaN in {broken} of 60,000 episodes" in (tmp_path / "a.html").read_text()


LAUNCH = """
import sys
from recorder import wrap
from support import Toy
with wrap(Toy(1), sys.argv[1], resume=True, keep=lambda summary: False) as env:
    for _ in range(50):
        env.reset(), env.step(0)
"""


def test_a_later_launch_is_a_line_on_the_curves(page, serve, tmp_path):
    for _ in range(2):
        python(LAUNCH, tmp_path / "run")
    page.goto(serve(tmp_path / "run"))
    expect(tip_at(page, "#scores", 0.5, 0.2)).to_have_text("launch 2 at step 50")
    page.goto(serve(tmp_path))
    expect(tip_at(page, "#groups", 0.5, 0.2)).to_have_text("run: launch 2 at step 50")
