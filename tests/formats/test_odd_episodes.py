"""Batches and exports of episodes that differ, say too little or too much, or have gone."""

import json

import gymnasium
import h5py
import numpy as np
import pytest

from recorder import Recorder, open_run, wrap
from recorder._cli import export
from recorder._storage.file_format import group_name
from recorder._storage.run_index import open_index
from support import add_episode, edit_attribute, keep_all


def write(folder, *episodes, **end):
    usual = {"observations": [0.0, 1.0], "actions": [0, 1], "rewards": [1.0, 1.0]}
    for changed in episodes:
        with Recorder(folder, 1, keep=keep_all, resume=True) as recorder:
            add_episode(recorder, usual | changed, final_observation=2.0, **end)
    return open_run(folder)


@pytest.mark.parametrize(
    ("end", "terminated"),
    [
        ({"terminated": True}, True),
        ({"terminated": False}, False),
        ({"truncated": True}, False),
        ({"truncated": False}, True),
        ({"cut_short": True}, False),
    ],
)
def test_either_flag_settles_the_other(tmp_path, end, terminated):
    batch = next(write(tmp_path, {}, **end).batches(["terminated", "truncated"], 2))
    assert (batch["terminated"].sum(), batch["truncated"].sum()) == (terminated, not terminated)


def test_an_unknown_ending_is_not_made_up(tmp_path, cli):
    with pytest.raises(ValueError, match="without saying how it ended"):
        write(tmp_path / "run", {}).batches(["truncated"], 2)
    words = ["export", tmp_path / "run", "--format", "transitions", "--out", tmp_path / "a.h5"]
    assert "--unknown-ending" in cli(*words, status=2).err
    cli(*words, "--unknown-ending", "terminated")
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file["terminals"][:].tolist(), file["timeouts"][:].any()) == ([False, True], False)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ([np.array([1, 2**63 + 1], np.uint64), np.array([1, 2])], "select one kind"),
        ([np.array([1, -(2**53) - 1]), np.array([0.5, 1])], "select one kind"),
        ([[b"a", b"b"], ["a", "b"]], "select one kind"),
        ([{"arm": [0, 0]}, {"arm": [1, 1], "leg": [1, 1]}], "has actions/leg"),
    ],
)
def test_episodes_that_no_array_holds_exactly_are_refused(tmp_path, cli, kinds, message, order):
    run = write(tmp_path / "run", *({"actions": x} for x in kinds[::order]), truncated=True)
    with pytest.raises(ValueError, match=message):
        list(run.batches(["actions"], 9))
    flags = ["--format", "transitions", "--out", tmp_path / "a.h5"]
    assert "differ in the dtype" in cli("export", run.path, *flags, status=2).err


def give_up(folder, number):
    """What a rewrite does to a file, as a reader sees it who has opened the run before."""
    path = folder / "episodes_0.hdf5"
    (new := folder / "new").write_bytes(path.read_bytes())
    with h5py.File(new, "r+") as file:
        del file[group_name(number)]
        file.attrs["thinned"] = np.bytes_(json.dumps({"given_up": 1}))
    new.replace(path)


@pytest.mark.parametrize("number", [0, 2])
def test_batches_and_exports_go_on_without_an_episode_that_has_gone(
    tmp_path, cli, caplog, monkeypatch, number
):
    run = write(tmp_path / "run", *({"actions": [n, n]} for n in range(3)), truncated=True)
    index, left = open_index(run.path), [n for n in (0, 0, 1, 1, 2, 2) if n != number]
    give_up(run.path, number)
    assert sorted(next(run.batches(["actions"], 9))["actions"]) == left
    assert caplog.text.count(f"go on without episode 0:{number}") == 1
    monkeypatch.setattr(export, "open_index", lambda _: index)
    result = cli("export", run.path, "--format", "transitions", "--out", tmp_path / "a.h5")
    assert "Wrote 2 episodes" in result.out
    assert "without 1 episodes, which the run has given up" in result.err
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["actions"][:].tolist() == left


def test_no_export_or_plot_has_a_secret_or_a_path(tmp_path, cli):
    """The file is edited to hold secrets, as those of earlier releases do."""
    run, out, place = tmp_path / "run", tmp_path / "out", "/home/alice/levels/one.txt"
    env = gymnasium.make("FrozenLake-v1", max_episode_steps=3, map_name="4x4")
    options = {"columns": lambda *_: {"level": place}, "track": ["level"]}
    metadata = {"log": place, "stand_in": "hunter2", "config": {"policy": place}}
    with wrap(env, run, metadata=metadata, **options) as env:
        env.reset(seed=0)
        while not any(env.step(0)[2:4]):
            pass
    for name in ("metadata", "launches"):
        with h5py.File(run / "episodes_0.hdf5") as file:
            is_stored = name in file.attrs
        if is_stored:
            edit_attribute(
                run / "episodes_0.hdf5", name, lambda x: x.replace("stand_in", "api_key")
            )
    for kind in ("minari", "transitions", "monitor", "rollout"):
        cli("export", run, "--format", kind, "--out", out / f"{kind}-v0")
    cli("plot", run, "--out", out / "run.svg")
    cli("compare", run, "--group", "log", "api_key", "--out", out / "groups.svg")
    for path in filter(lambda path: path.is_file(), out.rglob("*")):
        for private in (b"alice", b"hunter2", bytes(tmp_path)):
            assert private not in path.read_bytes(), path
    assert "one.txt" in (out / "groups.svg").read_text()


def test_a_dataset_names_no_env_whose_arguments_are_private(tmp_path, cli):
    model = gymnasium.make("InvertedPendulum-v5").unwrapped.fullpath
    env = gymnasium.make("InvertedPendulum-v5", max_episode_steps=2, xml_file=model)
    with wrap(env, tmp_path / "run") as env:
        env.reset(seed=0)
        env.step(np.zeros(1, np.float32))
    result = cli("export", tmp_path / "run", "--format", "minari", "--out", tmp_path / "a-v0")
    assert "a path of this machine" in result.err
    assert model not in (tmp_path / "a-v0" / "data" / "metadata.json").read_text()
