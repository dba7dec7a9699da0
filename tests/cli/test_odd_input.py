"""Paths and texts that a command must not stumble over."""

import pytest

from recorder import Recorder, open_run, wrap
from support import Toy, add_episode


@pytest.fixture
def run(tmp_path):
    with Recorder(tmp_path / "run", 1) as recorder:
        add_episode(recorder, {"a": [1], "b": [2], "c": [3]})
    return tmp_path / "run"


@pytest.mark.parametrize(
    "words",
    [
        "report loop --out a.html",
        "compare run loop/below",
        "copy run --out loop",
        "export run --format monitor --out loop",
        "plot run --out loop/a.png",
    ],
)
def test_a_loop_of_links_is_refused_in_one_line(run, cli, monkeypatch, words):
    monkeypatch.chdir(run.parent)
    (run.parent / "loop").symlink_to("loop")
    (line,) = cli(*words.split(), status=2).err.splitlines()
    assert "loop of links" in line


@pytest.mark.parametrize("words", ["copy", "export --format monitor"])
def test_the_current_folder_is_never_replaced(run, cli, monkeypatch, words):
    (run.parent / "here").mkdir()
    monkeypatch.chdir(run.parent / "here")
    assert "current folder" in cli(*words.split(), run, "--out", ".", status=2).err


def test_a_copy_into_the_runs_own_logs_does_not_copy_itself(run, cli):
    (run / "tensorboard").mkdir()
    cli("copy", run, "--out", run / "tensorboard" / "copy")
    assert len(open_run(run / "tensorboard" / "copy")) == 1
    assert not list((run / "tensorboard" / "copy" / "tensorboard").iterdir())


def test_a_flag_that_takes_a_list_may_be_repeated(run, cli):
    cli("copy", run, "--drop", "a", "--out", run.parent / "new", "--drop=b")
    assert list(open_run(run.parent / "new")[0].columns) == ["c"]


def test_a_files_control_characters_never_reach_the_terminal(tmp_path, cli):
    def columns(observation, info):
        raise ValueError("\x1b[2Jthe sensor failed")

    with wrap(Toy(1), tmp_path, columns=columns) as env:
        env.reset()
        env.step(0)
    for command in ("show", "ls", "compare"):
        result = cli(command, tmp_path)
        assert "\x1b" not in result.out + result.err
        assert (result.out + result.err).count(r"\x1b[2Jthe sensor failed") == 1
    assert "\x1b" not in cli("ls", tmp_path / "\x1b[2J", status=2).err
