"""Marks are on the run's steps, from any process, and copies keep them."""

import re

import pytest

from recorder import mark, open_run, wrap
from scripted import play
from support import ROOT, Toy, python


def listed(folder):
    return [(each.job_step, each.text) for each in open_run(folder).marks]


@pytest.fixture
def marked(tmp_path):
    folder = tmp_path / "run"
    mark(folder, "before")
    with wrap(Toy(3), folder) as env:
        play(env, 2)
        env.reset(), env.step(0)
        mark(folder, "saved /home/alice/models/a.zip")
        play(env, 1)
    python(f"import recorder; recorder.mark({str(folder)!r}, 'two\\nlines, --token abc')")
    return folder


def test_a_mark_has_the_step_that_the_run_had_reached(marked):
    texts = ["before", "saved /home/alice/models/a.zip", "two\nlines, --token <secret>"]
    assert listed(marked) == list(zip([0, 7, 10], texts, strict=True))


@pytest.mark.parametrize("flags", [[], ["--limit", "1"], ["--max-size", "1MB"], ["--salvage"]])
def test_a_copy_keeps_them_without_this_machines_paths(marked, tmp_path, cli, flags):
    cli("copy", marked, *flags, "--out", tmp_path / "copy")
    assert listed(tmp_path / "copy")[:2] == [(0, "before"), (7, "saved .../a.zip")]


def test_a_torn_line_costs_only_its_own_mark(marked, caplog):
    path = marked / "marks.jsonl"
    path.write_bytes(path.read_bytes()[:-9])
    mark(marked, "next")
    assert [step for step, _ in listed(marked)] == [0, 7, 10]
    assert "skipped 1 damaged" in caplog.text


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(TypeError, match="text is a int"):
        mark(tmp_path, 12)
    with pytest.raises(ValueError, match="0 characters"):
        mark(tmp_path, "")
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        mark(tmp_path / "file", "a")


@pytest.mark.slow
def test_the_manuals_lines_mark_each_checkpoint_of_stable_baselines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "own-loop.md").read_text()
    (code,) = (x for x in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if ".mark(" in x)
    exec("import gymnasium as gym, recorder\n" + code, {})
    assert listed("runs/marked") == [(100, "model_100"), (200, "model_200")]
    assert {path.stem for path in tmp_path.rglob("*.zip")} == {"model_100", "model_200"}
