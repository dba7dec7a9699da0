"""What a command's output may replace, and what it leaves when it fails."""

import os
import resource
import shutil
import sys

import gymnasium
import h5py
import minari
import numpy as np
import pytest

from recorder import wrap
from recorder._base.files import replacing
from recorder._storage.copy.write import new_run
from support import keep_all, python, record_env, run


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return record_env(tmp_path_factory.mktemp("run"), "CartPole-v1", 200, keep=keep_all).path


def tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_overwrite_replaces_only_an_export_of_its_own_format(source, tmp_path, cli):
    (tmp_path / "checkpoint.npz").write_bytes(b"a week of training")
    shutil.copy(source / "episodes_0.hdf5", tmp_path / "renamed.hdf5")
    shutil.copytree(source, tmp_path / "mine-v0" / "data")
    with h5py.File(tmp_path / "theirs.hdf5", "w") as file:
        file["observations"] = [1]
    for name in ("videos/episode_0_0.mp4", "old/openaigym.manifest.0.1234.manifest.json"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("{}")
    before = tree(tmp_path)
    for kind, names in {
        "transitions": "checkpoint.npz renamed.hdf5 theirs.hdf5 mine-v0/data/episodes_1.hdf5",
        "minari": "mine-v0",
        "rollout": "videos",
        "monitor": "old",
    }.items():
        for name in names.split():
            flags = ["--format", kind, "--out", tmp_path / name, "--overwrite"]
            assert "choose another" in cli("export", source, *flags, status=2).err
    assert tree(tmp_path) == before
    for kind, name in (("transitions", "a.h5"), ("minari", "a-v0"), ("monitor", "a")):
        for limit in (2, 1):
            flags = ["--format", kind, "--out", tmp_path / name, "--overwrite", "--limit", limit]
            assert f"Wrote {limit} episode" in cli("export", source, *flags).out


def test_a_run_that_starts_in_the_target_meanwhile_is_left_alone(tmp_path):
    with pytest.raises(FileExistsError), new_run(tmp_path / "out"):
        record_env(tmp_path / "out", "CartPole-v1", 1)
    assert sorted(os.listdir(tmp_path / "out")) == ["episodes.status", "episodes_0.hdf5"]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [("transitions", 12_000), ("minari", 60_000)])
def test_a_full_disk_gets_one_line_and_leaves_nothing(source, tmp_path, kind, size):
    flags = ["--format", kind, "--out", tmp_path / "a-v0"]
    result = run(
        [sys.executable, "-B", "-m", "recorder", "export", source, *flags],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
    )
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "too large" in line, os.listdir(tmp_path)) == (2, True, [])


def test_the_bytes_of_a_killed_command_go_with_the_next_but_not_those_of_a_live_one(tmp_path):
    code = """
import os, pathlib, sys
from recorder._base.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as new:
    new.write_text("half")
    os.kill(os.getpid(), 9)
"""
    python(code, tmp_path / "out", status=-9)
    assert len(os.listdir(tmp_path)) == 1
    with replacing(tmp_path / "out") as slow:
        slow.write_text("slow")
        with replacing(tmp_path / "out") as quick:
            quick.write_text("quick")
    assert (os.listdir(tmp_path), (tmp_path / "out").read_text()) == (["out"], "slow")


def test_minaris_first_row_of_infos_is_that_of_the_reset(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    lake = gymnasium.make("FrozenLake-v1", max_episode_steps=2)
    with wrap(lake, tmp_path / "run", info_keys=["prob"], keep=keep_all, on_error="raise") as env:
        chances = [env.reset(seed=0)[1]["prob"], *(env.step(0)[4]["prob"] for _ in range(2))]
    cli("export", tmp_path / "run", "--format", "minari", "--out", tmp_path / "lake-v0")
    infos = minari.load_dataset("lake-v0")[0].infos
    assert infos["prob"].tolist() == chances
    assert np.all(infos.get("_prob", True))
