"""A bad episode or file costs a tile and gets a note, in the viewer and in the report."""

import json

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import cells, eventually, expect_bars
from drawing_envs import bars
from recorder import Recorder, wrap
from recorder._storage.file_format import group_name
from support import Toy, add_episode, chunk_place, keep_all

pytestmark = pytest.mark.slow


def truncate(file):
    file.write_bytes(file.read_bytes()[:3000])


def record_ranks(folder, scores, **metadata):
    for rank, score in enumerate(scores):
        options = {"rank": rank, "num_ranks": len(scores), "metadata": metadata}
        with Recorder(folder, 1, keep=keep_all, **options) as recorder:
            add_episode(recorder, {"observations": [bars(score)] * 2}, score=score)


@pytest.mark.parametrize("part", ["group", "pixels"])
def test_a_damaged_first_visitor_costs_its_own_tile(page, serve, tmp_path, cli, part):
    with Recorder(tmp_path / "run", 1, keep=keep_all, track=["cell"]) as recorder:
        for n in range(3):
            add_episode(recorder, {"observations": [bars(n)] * 4, "cell": [(n, 0)] * 4})
    path = tmp_path / "run" / "episodes_0.hdf5"
    with h5py.File(path) as file:
        group = file[group_name(1)]
        place = file.userblock_size + h5py.h5o.get_info(group.id).addr
        if part == "pixels":
            place = chunk_place(group["observations"])
    with path.open("r+b") as file:
        file.seek(place)
        file.write(b"\xaa" * 24)

    page.goto(serve(tmp_path / "run"))
    tiles = page.locator("#discoveries .tile")
    expect(page.locator("#totals dd").first).to_have_text("3")
    expect(page.locator("#map .legend")).to_contain_text("reached by 1")
    tiles.last.scroll_into_view_if_needed()
    expect(tiles.nth(1)).to_contain_text("this episode is damaged")
    expect_bars(page, tiles.last.locator("canvas"), 2)
    expect(page.locator(".tile .problem")).to_have_count(1)

    cli("report", tmp_path / "run", "--out", tmp_path / "a.html")
    text = (tmp_path / "a.html").read_text().partition("Discoveries: cell")[2].partition("<h2>")[0]
    assert (text.count("<video"), text.count("episode 0:1 is damaged")) == (2, 1)


@pytest.mark.parametrize("files", [1, 2])
def test_a_damaged_evaluation_gets_a_note_on_its_runs_page(page, serve, tmp_path, cli, files):
    with wrap(Toy(1), tmp_path / "run") as env:
        env.reset(), env.step(0)
    for rank in range(files):
        with wrap(Toy(1), tmp_path / "run", evaluation=True, rank=rank) as env:
            env.reset(), env.step(0)
    truncate(tmp_path / "run" / "evaluation" / "episodes_0.hdf5")
    page.goto(serve(tmp_path / "run"))
    expect(page.locator("#notes")).to_contain_text("Evaluation: Skipped")
    expect(page.locator("#totals")).to_be_visible()
    expect(page.locator("#evaluation")).to_be_visible(visible=files == 2)
    cli("report", tmp_path / "run", "--out", tmp_path / "a.html")
    assert "episodes_0.hdf5: it is damaged" in (tmp_path / "a.html").read_text()


def test_a_run_with_a_damaged_file_is_in_no_groups_figures(page, serve, tmp_path, cli):
    runs = tmp_path / "runs"
    record_ranks(runs / "whole", [100, 100, 100], lr=1)
    record_ranks(runs / "torn", [80, 120, 90], lr=1)
    truncate(runs / "torn" / "episodes_1.hdf5")
    (compared,) = json.loads(cli("compare", runs, "--group", "lr", "--json").out)
    assert (compared["runs"], compared["final_score"]) == (["whole"], 100)
    page.set_viewport_size({"width": 1280, "height": 700})
    page.goto(serve(runs) + "#?group=lr")
    expect(page.locator("#groups-rows .remarks")).to_contain_text("torn is left out")
    header = page.locator("#groups-header th").all_inner_texts()
    figures = [header.index(name) for name in ("Runs", "Final score")]
    eventually(
        page, lambda: np.take(cells(page, "#groups-rows")[0], figures).tolist(), ["1", "100"]
    )
    note = page.locator("#runs-rows .remarks", has_text="episodes_1.hdf5").bounding_box()
    assert note["x"] + note["width"] < 1280

    for paths, kept in (([runs / "torn"], "<dd>2</dd><dt>kept"), ([runs], "<dd>3</dd><dt>kept")):
        cli("report", *paths, "--out", tmp_path / "a.html")
        text = (tmp_path / "a.html").read_text()
        assert 0 < text.index("episodes_1.hdf5: it is damaged") < text.index(kept)
        assert str(tmp_path) not in text
