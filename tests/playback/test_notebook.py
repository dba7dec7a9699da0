"""What a cell shows, in a real Jupyter kernel."""

import base64
import html
import re

import numpy as np
import pytest
from jupyter_client.manager import run_kernel

from recorder import Recorder, open_run
from support import add_episode, decode, keep_all, one_episode, record_env

MARKUP = "<img src=x>"


def video_of(cell, folder):
    (data,) = re.findall(r'<video src="data:video/mp4;base64,([^"]*)"', cell)
    (folder / "cell.mp4").write_bytes(base64.b64decode(data))
    return decode(folder / "cell.mp4")


@pytest.mark.slow
def test_an_episode_plays_and_a_run_shows_its_table(tmp_path):
    run, outputs = record_env(tmp_path / "run", "CartPole-v1"), []
    with run_kernel(cwd=str(tmp_path)) as kernel:
        for code in ("from recorder import open_run; run = open_run('run'); run", "run[0]"):
            kernel.execute_interactive(code, timeout=120, output_hook=outputs.append)
    assert not [each for each in outputs if each["msg_type"] == "error"]
    results = [each["content"]["data"] for each in outputs if each["msg_type"] == "execute_result"]
    table, player = (result["text/html"] for result in results)
    assert re.findall(r"<tr><td>(.*?)<", table) == [episode.summary.id for episode in run]
    assert len(video_of(player, tmp_path)) == len(run[0]) + 1


def test_a_long_run_shows_its_ends_and_text_stays_text(tmp_path):
    with Recorder(tmp_path, 1, keep=lambda summary: MARKUP) as recorder:
        for _ in range(25):
            add_episode(recorder, {"observations": [MARKUP]})
    run = open_run(tmp_path)
    table, screens = run._repr_html_(), run[0]._repr_html_()
    assert re.findall(r"<td>0:(\d+)<", table) == [str(n) for n in (*range(10), *range(15, 25))]
    assert "5 more" in table
    for cell in (table, screens):
        assert MARKUP not in cell
        assert html.escape(MARKUP) in cell


def test_a_cell_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr("recorder._video.notebook.MAX_FRAMES", 4)
    cell = one_episode(tmp_path / "long", {"obs": np.zeros((5, 8, 8), np.uint8)})._repr_html_()
    assert len(video_of(cell, tmp_path)) == 4
    assert "the first 4 frames" in cell
    assert "no stored frames" in one_episode(tmp_path / "blind", {"rewards": [1]})._repr_html_()
    Recorder(tmp_path / "empty", 1, keep=keep_all).close()
    assert "0 of 0 episodes" in open_run(tmp_path / "empty")._repr_html_()
