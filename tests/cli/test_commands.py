import csv
import io
import json
import re
import shlex
import shutil
import sys

import h5py
import numpy as np
import pytest

from recorder import Recorder, open_run
from recorder._cli import COMMANDS
from support import add_episode, keep_all, one_episode, python, run, without, write_numbered


@pytest.fixture
def copy(multiroom, tmp_path):
    return shutil.copytree(multiroom, tmp_path / "copy")


@pytest.fixture
def odd(tmp_path):
    reasons = iter(['=HYPERLINK("x")', 'a, "b"\n\x1b[31mé', False])
    with Recorder(tmp_path, 1, keep=lambda summary: next(reasons)) as recorder:
        for score in (np.nan, -5.0, np.inf):
            add_episode(recorder, {"room": [2, 1]}, score=score, seed=2**63 + 1)
    return tmp_path


def listed(cli, *arguments):
    return json.loads(cli("ls", *arguments, "--json").out, parse_constant=pytest.fail)


def test_filters_sorting_and_limit(multiroom, cli):
    summaries = open_run(multiroom).summaries
    assert len(listed(cli, multiroom, "--all")) == len(summaries)
    assert [s["id"] for s in listed(cli, multiroom)] == [s.id for s in summaries if s.id]
    expected = [s.id for s in summaries if s.id and s.rank == 1 and 1 in s.rooms]
    assert [s["id"] for s in listed(cli, multiroom, "--rank", 1, "--room", 1)] == expected != []
    latest = listed(cli, multiroom, "--all", "--sort", "start-step", "--reverse", "--limit", 20)
    assert [s["start_step"] for s in latest] == sorted(s.start_step for s in summaries)[:-21:-1]
    assert (
        listed(cli, multiroom, "--min-score", 2) == listed(cli, multiroom, "--max-score", -1) == []
    )


def test_json_is_strict_and_text_stays_text(odd, cli):
    assert [s["score"] for s in listed(cli, odd, "--all")] == [None, -5, None]
    first, second = csv.DictReader(io.StringIO(cli("ls", odd, "--csv").out))
    assert (first["id"], first["reason"]) == ("'0:0", '\'=HYPERLINK("x")')
    assert (second["score"], second["seed"]) == ("-5.0", "'9223372036854775809")
    assert second["reason"] == 'a, "b"\n\x1b[31mé'
    for output in (cli("ls", odd).out, cli("show", odd, "0:1").out):
        assert "\\n\\x1b[31mé" in output


def test_show_names_the_first_episode_into_each_room(multiroom, cli):
    first = min(
        (s for s in open_run(multiroom).summaries if 1 in s.rooms), key=lambda s: s.room_steps[1]
    )
    row = open_run(multiroom)[first.id]["room"].tolist().index(1)
    expected = [1, first.id, first.rank, first.env, first.start_step + row, row]
    lines = [line.split()[:6] for line in cli("show", f"{multiroom}/").out.splitlines()]
    assert list(map(str, expected)) in lines


def test_piping_into_head_is_quiet(tmp_path):
    with Recorder(tmp_path, 5000, keep=lambda summary: False) as recorder:
        recorder.record_step({"x": np.zeros(5000)}, ends=np.ones(5000))
    ls = shlex.join([sys.executable, "-m", "recorder", "ls", str(tmp_path), "--all"])
    result = run(["bash", "-o", "pipefail", "-c", f"{ls} | head -1"])
    assert (result.returncode, result.stderr, result.stdout[:2]) == (0, "", "id")


def test_verify_names_every_bad_episode_and_the_others_still_read(copy, cli):
    assert "all good" in cli("verify", copy).out
    with h5py.File(copy / "episodes_1.hdf5", "r+") as file:
        file["episode0/observations"][3, 0, 0, 0] += 1
        file["episode2/rewards"].resize(1, axis=0)
        del file["episode3"]
    *lines, last = cli("verify", copy, status=1).out.splitlines()
    assert [line.split()[2] for line in lines] == ["1:0", "1:2", "1:3"]
    assert last.endswith("3 problems.")
    assert len(open_run(copy)["1:1"]["rewards"]) == 80


def test_verify_checks_the_summaries(copy, cli):
    with h5py.File(copy / "episodes_1.hdf5", "r+") as file:
        file["summaries/score"][-1] = 9
    assert "summaries/score does not match" in cli("verify", copy, status=1).out


def test_a_damaged_or_missing_rank_does_not_hide_the_others(copy, cli):
    (copy / "episodes_1.hdf5").write_bytes(b"\0" * 100)
    (copy / "episodes_3.hdf5").unlink()
    for output in (cli("ls", copy).err, cli("verify", copy, status=1).out):
        assert "episodes_1.hdf5: it is damaged" in output
        assert "missing rank 3" in output
    assert {s["rank"] for s in listed(cli, copy)} == {0, 2}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ls nowhere", "no such run folder"),
        ("ls .", "Did you mean run?"),
        ("ls run --sort colour", "expected one of id"),
        ("ls run --json --csv", "choose one"),
        ("show run 0:9", "that rank kept 1"),
        ("show run 9", "expected rank:number"),
        ("video run 0:0 --out a.gif", "expected an .mp4"),
        ("export run --format minari --out a", "NAME-vN"),
        ("view nowhere", "no such run folder"),
        ("list run", "no command"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(tmp_path, cli, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_numbered("run", 1)
    (line,) = cli(*arguments.split(), status=2).err.splitlines()
    assert message in line


def test_a_tilde_that_the_shell_left_means_home(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write_numbered("~/run", 1)
    cli("verify", "~/run")
    cli("plot", "~/run", "--out=~/a.png")
    cli("export", "~/run", "--format", "monitor", "--out=~/out")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(cli, name):
    assert f"recorder {name}" in cli(name, "--help").out


def test_version(cli):
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", cli("--version").out)


def test_analysis_needs_no_extra_and_the_rest_says_which_it_needs(tmp_path):
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        add_episode(recorder, {"obs": np.zeros((2, 9, 9), np.uint8), "acs": [0, 0]})
    extras = "mpi4py torch ale_py minigrid cv2 av matplotlib bottle minari zstandard PIL pygame"
    code = f"""{without(*extras.split())}
import recorder.compat
from recorder._cli import main
for line in sys.argv[1:]:
    print("status", main(line.split()))
"""
    fine = ["ls .", "show . 0:0", "verify .", "export . --format monitor --out m"]
    needy = ["video . 0:0 --out a.mp4", "plot . --out a.png", "view . --port 0"]
    result = python(code, *fine, *needy, "export . --format minari --out a-v0", cwd=tmp_path)
    assert result.stdout.count("status 0") == result.stdout.count("status 2") == 4
    hints = [line.rpartition("pip install ")[2] for line in result.stderr.splitlines()]
    assert hints == ['".[view]"'] * 3 + ['".[minari]"']


def test_a_bug_of_ours_is_not_called_bad_input(tmp_path, cli, monkeypatch):
    one_episode(tmp_path, {"rewards": [1.0]})
    monkeypatch.setattr("recorder._cli.ls.print_table", lambda *_: {}["a bug"])
    with pytest.raises(KeyError, match="a bug"):
        cli("ls", tmp_path)


def test_bad_input_shows_its_traceback_on_request(tmp_path, cli, monkeypatch):
    assert "Traceback" not in cli("ls", tmp_path, status=2).err
    monkeypatch.setenv("RECORDER_TRACEBACK", "1")
    assert "Traceback" in cli("ls", tmp_path, status=2).err
