"""The public names change only on purpose, and the files of every release keep opening."""

import json
import shutil
import sys

import gymnasium
import h5py
import numpy as np
import pytest

import recorder
from launch.config_file import load_config
from recorder import Recorder, open_run
from recorder._storage.run_index import open_index
from support import ROOT, add_episode, episode_digests, keep_all, train
from support import run as run_command

GOLDEN = ROOT / "tests" / "golden"


@pytest.mark.slow
def test_the_public_surface_is_the_one_promised():
    """An alarm: a line of the file changes or goes only together with a line in the changelog."""
    printed = run_command([sys.executable, GOLDEN / "list_surface.py"], env={"COLUMNS": "500"})
    assert printed.returncode == 0, printed.stderr
    assert printed.stdout.splitlines() == (GOLDEN / "surface.txt").read_text().splitlines()


@pytest.fixture
def golden(tmp_path):
    return shutil.copytree(GOLDEN / "format-1", tmp_path / "golden")


def test_a_format_1_run_reads_whole(golden, cli):
    """Rank 0 is gzip, 1 is zstd, and 2 is raw with its second episode still in the journal."""
    run = open_run(golden / "library")
    assert run.metadata == {"run_id": "golden", "note": "é"}
    assert [s.id for s in run.summaries] == [
        name for rank in range(3) for name in (f"{rank}:0", None, f"{rank}:1")
    ]
    frames = (np.arange(70 * 4 * 84 * 84) // 7056).astype(np.uint8).reshape(70, 4, 84, 84)
    for rank in range(3):
        first, last = run[f"{rank}:0"], run[f"{rank}:1"]
        size = 84 if rank < 2 else 2
        pixels = frames[:, :, :size, :size]
        assert first.summary == recorder.EpisodeSummary(
            id=f"{rank}:0",
            rank=rank,
            env=0,
            length=69,
            score=34.5,
            rooms={0, 1, 9},
            terminated=True,
            truncated=False,
            seed=2**64 - 1,
            reason="première",
            start_step=0,
            end_time=first.summary.end_time,
        )
        assert first.summary.room_steps == {0: 0, 1: 40, 9: 68}
        observations = first["observations"]
        np.testing.assert_array_equal(observations["image"], pixels[:69], strict=True)
        np.testing.assert_array_equal(first["rewards"], np.full(69, 0.5, "f4"), strict=True)
        np.testing.assert_equal(observations["parts"], (np.arange(69) % 2 == 0, ["né"] * 69))
        np.testing.assert_equal(
            first.final_observation, {"image": pixels[69], "parts": (True, "x")}
        )
        info = dict(first.info)
        assert info.pop("legacy").get_state()[1][1] == np.random.RandomState(3).get_state()[1][1]
        assert info.pop("generator").bit_generator.state == np.random.PCG64(3).state
        np.testing.assert_array_equal(info.pop("array"), np.eye(2, dtype="i2"), strict=True)
        assert info == {"set": {1}, "tuple": (1, b"\xff", 2j), "dict": {3: None, "$": [np.inf]}}
        assert (len(last), last.summary.start_step, last.final_observation) == (2, 70, None)
        assert np.isnan(last.summary.score)
        assert (last.summary.terminated, last.summary.seed, last.info) == (None, None, {})
    cli("verify", golden / "library")
    cli("recover", golden / "library")
    with h5py.File(golden / "library" / "episodes_2.hdf5") as file:
        assert len(file["episode1/rewards"]) == 2
    with Recorder(golden / "library", 1, keep=keep_all, resume=True) as resumed:
        add_episode(resumed, {"x": [1]})
    assert open_run(golden / "library")["0:2"].summary.start_step == 72


def test_a_format_1_job_replays_and_resumes(golden, cli):
    expected = json.loads((golden / "digests.json").read_text())
    for name in ("trainer", "wrapper"):
        assert json.loads(json.dumps(episode_digests(golden / name))) == expected[name]
        cli("replay", golden / name)
    assert load_config(str(golden / "trainer" / "config.toml")).policy == "rnd"
    result = train("--out", golden / "trainer", "--resume", "--total-steps", 512)
    assert "512/512 steps" in result.stdout
    assert len(open_run(golden / "trainer")) > len(expected["trainer"])


def test_a_format_1_run_resumes_with_stats_and_tracks(golden):
    folder, options = golden / "library", {"stats": {"top": ("x", "max")}, "track": ["x"]}
    before = episode_digests(folder)
    with Recorder(folder, 1, rank=2, resume=True, **options) as resumed:
        add_episode(resumed, {"x": [4, 5]})
    run = open_run(folder)
    assert run.table()["top"].tolist() == [None] * 9 + [5]
    assert run.first("x", 5).firsts == {"x": {4: 72, 5: 73}}
    assert before.items() < episode_digests(folder).items()


def test_a_format_2_run_reads_whole_replays_and_resumes(tmp_path, cli):
    """Rank 1 of `library` has its last episode still in the journal."""
    golden = shutil.copytree(GOLDEN / "format-2", tmp_path / "golden")
    run = open_run(golden / "library")
    assert str(run.table()["peak"].tolist()) == "[2.0, nan, None, 2.0, nan, None]"
    assert [s.id for s in run.summaries] == ["0:0", None, "0:1", "1:0", None, "1:1"]
    assert run["1:1"].summary.firsts == {"cell": {(9, -9): 4}, "word": {"né": 4}}
    assert {name: list(column) for name, column in run.visits("cell").items()} == {
        "value": [(0, 1), (2, 3), (9, -9)],
        "episodes": [6, 4, 2],
        "id": ["0:0"] * 2 + ["0:1"],
        "step": [0, 1, 4],
        "job_step": [0, 2, 8],
    }
    with Recorder(golden / "library", 1, rank=1, track=["cell"], resume=True) as resumed:
        add_episode(resumed, {"cell": [[2, 3]]})
    assert open_run(golden / "library").visits("cell")["episodes"].tolist() == [6, 5, 2]
    expected = json.loads((golden / "digests.json").read_text())
    for name in ("wrapper", "copy", "trainer"):
        assert json.loads(json.dumps(episode_digests(golden / name))) == expected[name]
        count = len(expected[name])
        assert cli("replay", golden / name).out.startswith(f"{count} of {count} ")
    assert open_run(golden / "copy")[0].origin["id"] == "0:1"
    assert "512/512" in train("--out", golden / "trainer", "--resume", "--total-steps", 512).stdout


def test_a_format_3_run_reads_whole_replays_and_resumes(tmp_path, cli):
    """The worker behind rank 1 of `wrap` was killed, so its last two summaries are in the log."""
    golden = shutil.copytree(GOLDEN / "format-3", tmp_path / "golden")
    for name, expected in json.loads((golden / "digests.json").read_text()).items():
        assert json.loads(json.dumps(episode_digests(golden / name))) == expected
        assert cli("replay", golden / name).out.startswith(f"{len(expected)} of {len(expected)} ")
    visits = [15, 2, 22, 30, 32, 28, 16, 11, 14, 10, 6, 1, 4, 10, 1]
    for name, stub in (("wrap", "0:11"), ("smaller", None)):
        run = open_run(golden / name)
        table = run.table()
        assert (len(run.summaries), sum(table["length"]), max(table["job_step"])) == (53, 290, 290)
        assert [s.id for s in run.summaries if s.cut_short] == [stub]
        assert run.summaries[-1].stats == {"final.prob": pytest.approx(1 / 3)}
        assert run.visits("cell")["episodes"].tolist() == visits
        assert [s.job_step for s in open_run(golden / name / "evaluation").summaries] == [62, 62]
        assert "lack the values of `columns`: ValueError: né." in cli("show", golden / name).out
    with recorder.wrap(
        gymnasium.make("FrozenLake-v1"), golden / "wrap", rank=1, resume=True
    ) as env:
        env.reset(seed=0)
        env.step(0)
    assert [s.job_step for s in open_run(golden / "wrap").summaries if s.cut_short] == [290, 291]
    assert load_config(str(golden / "trainer" / "config.toml")).max_size == "2MB"
    assert "512/512" in train("--out", golden / "trainer", "--resume", "--total-steps", 512).stdout


def test_a_format_4_run_reads_whole_replays_and_resumes(tmp_path, cli):
    """`wrap` was thinned in its first launch, and its second launch was killed."""
    golden = shutil.copytree(GOLDEN / "format-4", tmp_path / "golden")
    for name, expected in json.loads((golden / "digests.json").read_text()).items():
        assert json.loads(json.dumps(episode_digests(golden / name))) == expected
        cli("verify", golden / name)
    for name in ("wrap", "smaller"):
        run, index = open_run(golden / name), open_index(golden / name)
        assert cli("replay", run.path).out.startswith(f"{len(run)} of {len(run)} ")
        assert (index.num_episodes, index.num_steps) == (9030, 70_233)
        assert max(summary.weight for summary in run.summaries) > 1
        launches = [(each.step, each.metadata["lr"]) for each in index.launches]
        assert launches == [(0, 0.1), (70_000, 0.2)]
        assert [(each.job_step, each.text) for each in run.marks] == [(70_000, "né")]
        assert run.visits("cell")["episodes"].tolist()[:3] == [5670, 6415, 6322]
        assert len(open_run(run.path / "evaluation").summaries) == 2
    with h5py.File(golden / "scene" / "episodes_0.hdf5") as file:
        assert len(file["scenes"]) == 1
    assert "qpos" in open_run(golden / "scene")[0].columns
    film = open_run(golden / "film")[0]
    assert len(list(film.frames())) == len(film) + 1
    with recorder.wrap(gymnasium.make("FrozenLake-v1"), golden / "wrap", resume=True) as env:
        env.reset(seed=0)
        env.step(0)
    assert max(open_run(golden / "wrap").table()["job_step"]) == 70_234
    assert "512/512" in train("--out", golden / "trainer", "--resume", "--total-steps", 512).stdout
