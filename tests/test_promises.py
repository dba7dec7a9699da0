"""What programs and files may rely on in every later release."""

import dataclasses
import inspect
import json
import re
import shutil

import h5py
import numpy as np
import pytest

import recorder
from launch.config import Config
from launch.config_file import load_config, presets
from recorder import Recorder, compat, open_run
from recorder._cli import COMMANDS
from support import ROOT, add_episode, episode_digests, keep_all, train

GOLDEN = ROOT / "tests" / "golden"


def signature(function):
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return found.replace(parameters=bare, return_annotation=found.empty)


def flags(program, usage):
    found = set(re.findall(r"--[a-z][\w-]+", usage)) - {"--help"}
    return (f"{program} {flag}" for flag in found)


def surface(cli):
    for module in (recorder, compat):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            made_by_users = name not in ("Episode", "Run", "FormatError")
            yield f"{path}{signature(value) if made_by_users else ''}"
            for member, item in vars(value).items():
                if not member.startswith("_"):
                    is_method = inspect.isfunction(item) or isinstance(item, classmethod)
                    yield f"{path}.{member}{signature(getattr(value, member)) if is_method else ''}"
    for name in COMMANDS:
        yield from flags(f"recorder {name}", cli(name, "--help").out)
    yield from flags("launch.train", train("--help").stdout)
    yield from (f"config {field.name} = {field.default!r}" for field in dataclasses.fields(Config))
    yield from (f"preset {name}" for name in presets())


def test_the_public_surface_is_the_one_promised(cli):
    """A new name needs a new line in the file. No line there may change or go."""
    assert sorted(surface(cli)) == (GOLDEN / "surface.txt").read_text().splitlines()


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
