import inspect
import json
from contextlib import closing

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces

from recorder import Recorder, open_run, wrap
from recorder._envs.describe import recipe_of
from recorder._envs.spaces import build_space, describe_space
from support import add_episode, keep_all, record_env, train


@pytest.fixture
def to_minari(tmp_path, cli, monkeypatch):
    """Export `tmp_path / "run"`, and return the loaded dataset and the warnings."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def export(*flags):
        out = ["--out", tmp_path / "demo-v0", "--overwrite", "--unknown-ending", "truncated"]
        warnings = cli("export", tmp_path / "run", "--format", "minari", *out, *flags).err
        return minari.load_dataset("demo-v0"), warnings

    return export


def pendulum(folder, *episodes):
    """Episodes that claim to be Pendulum's, each with the given columns changed."""
    usual = {
        "observations": np.zeros((2, 3), np.float32),
        "actions": np.zeros((2, 1), np.float32),
        "rewards": [1.0, 2.0],
    }
    metadata = {"env_recipe": recipe_of("Pendulum-v1").as_stored()}
    with Recorder(folder / "run", 1, keep=keep_all, metadata=metadata) as recorder:
        for changed in episodes:
            columns = usual | changed
            rows = columns["observations"]
            last = {k: v[0] for k, v in rows.items()} if isinstance(rows, dict) else rows[0]
            add_episode(recorder, columns, final_observation=last, truncated=True)


def test_spaces_that_fit_are_the_envs_own(tmp_path, to_minari):
    pendulum(tmp_path, {})
    (dataset, warnings), env = to_minari(), gymnasium.make("Pendulum-v1")
    assert (dataset.observation_space, dataset.action_space, warnings) == (
        env.observation_space,
        env.action_space,
        "",
    )


@pytest.mark.parametrize(
    ("episodes", "why"),
    [
        ([{}, {"actions": np.float32([[0], [2.5]])}], "actions has values outside Box(-2.0, 2.0"),
        ([{"observations": np.ones((2, 3))}], "observations is float64, not float32"),
        ([{"observations": np.ones((2, 4, 3), np.uint8)}], "has shape (4, 3), not (3,)"),
        ([{"observations": {"word": ["größe", ""]}}], "observations/word is no part of it"),
        ([{"actions": [3, 70]}], "has shape (), not (1,)"),
    ],
)
def test_a_space_that_does_not_hold_the_data_is_widened(tmp_path, to_minari, episodes, why):
    pendulum(tmp_path, *episodes)
    dataset, warnings = to_minari()
    assert why in warnings
    for episode in dataset:
        rows = episode.observations
        rows = [{"word": word} for word in rows["word"]] if isinstance(rows, dict) else rows
        assert all(map(dataset.observation_space.contains, rows))
        assert all(dataset.action_space.contains(np.asarray(a)) for a in episode.actions)


def test_dtypes_that_widened_in_mid_run_become_the_widest(tmp_path, to_minari, cli):
    envs = gymnasium.make_vec("Pendulum-v1", 1, "sync", max_episode_steps=2)
    with closing(wrap(envs, tmp_path / "run", keep=keep_all, on_error="raise")) as envs:
        envs.reset(seed=0)
        for dtype in ("f4", "f4", "f4", "f4", "f8"):  # the third step only resets
            envs.step(np.full((1, 1), 0.1, dtype))
    expected = np.array([[np.float32(0.1)]] * 3 + [[0.1]], float)
    dataset, _ = to_minari()
    np.testing.assert_array_equal(dataset[0].actions, expected[:2], strict=True)
    np.testing.assert_array_equal(dataset[1].actions, expected[2:], strict=True)
    assert not dataset[1].infos
    cli("export", tmp_path / "run", "--format", "transitions", "--out", tmp_path / "flat.h5")
    with h5py.File(tmp_path / "flat.h5") as file:
        np.testing.assert_array_equal(file["actions"], expected, strict=True)


@pytest.mark.skipif(
    "dtype" not in inspect.signature(spaces.Discrete).parameters, reason="an older Gymnasium"
)
def test_a_discrete_space_keeps_its_dtype():
    space = spaces.Discrete(3, start=1, dtype=np.uint8)
    assert build_space(json.loads(json.dumps(describe_space(space)))).dtype == np.uint8


def test_vector_rewards_are_exported_whole(tmp_path, to_minari, cli):
    rewards = np.float32([[1, -1], [2, -2]])
    pendulum(tmp_path, {"rewards": rewards})
    np.testing.assert_array_equal(to_minari()[0][0].rewards, rewards, strict=True)
    cli("export", tmp_path / "run", "--format", "transitions", "--out", tmp_path / "flat.h5")
    with h5py.File(tmp_path / "flat.h5") as file:
        np.testing.assert_array_equal(file["rewards"], rewards, strict=True)


def test_other_columns_become_infos_with_a_row_for_the_reset(tmp_path, to_minari):
    extra = {"values": [0.5, 0.25], "room": [3, 4], "infos": {"room": [7, 8], "say": ["a", "b"]}}
    pendulum(tmp_path, extra)
    infos = to_minari()[0][0].infos
    assert infos.pop("infos")["room"].tolist() == [0, 7, 8]
    assert {key: list(rows) for key, rows in infos.items()} == {
        "_step": [False, True, True],
        "values": [0, 0.5, 0.25],
        "room": [0, 3, 4],
        "say": [b"", b"a", b"b"],
    }


class Own(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env):
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)


def test_an_export_that_loses_the_env_says_so_and_how_to_keep_it(tmp_path, to_minari):
    record_env(tmp_path / "run", "Blackjack-v1", 5, keep=keep_all, wrappers=[Own])
    dataset, warnings = to_minari()
    assert "recover_environment() will fail" in warnings
    assert "--allow-import" in warnings
    assert dataset.spec.env_spec is None
    dataset, warnings = to_minari("--allow-import")
    assert isinstance(dataset.recover_environment(), Own)
    assert dataset.observation_space == gymnasium.make("Blackjack-v1").observation_space
    assert not warnings


def test_episodes_of_different_envs_get_none_of_them(tmp_path, to_minari):
    for rank, gravity in enumerate((10.0, 3.0)):
        envs = gymnasium.make_vec("Pendulum-v1", 1, "sync", g=gravity, max_episode_steps=1)
        options = {"keep": keep_all, "rank": rank, "resume": True}
        with closing(wrap(envs, tmp_path / "run", on_error="raise", **options)) as envs:
            envs.reset(seed=0)
            envs.step(envs.action_space.sample())
    assert "different envs" in to_minari()[1]
    assert to_minari("--rank", 1)[0].recover_environment().unwrapped.g == 3


@pytest.mark.slow
def test_pixels_that_were_never_stored_come_back_through_replay(tmp_path, to_minari, cli):
    flags = "--config montezuma-short --policy random --keep all --max-episode-steps 20"
    flags += " --total-steps 128 --rollout-steps 32"
    train(*flags.split(), "--out", tmp_path / "whole")
    train(*flags.split(), "--no-record-observations", "--out", tmp_path / "run")
    dataset, _ = to_minari()
    for theirs, ours in zip(dataset, open_run(tmp_path / "whole"), strict=True):
        frames = np.array([*ours["observations"], ours.final_observation])
        np.testing.assert_array_equal(theirs.observations, frames, strict=True)


@pytest.mark.slow
def test_other_libraries_files_are_told_what_we_import(tmp_path, to_minari, cli):
    from stable_baselines3.common.buffers import ReplayBuffer
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.save_util import save_to_pkl, save_to_zip_file

    pendulum(tmp_path, {})
    to_minari()
    cli("export", tmp_path / "run", "--format", "transitions", "--out", tmp_path / "flat.hdf5")
    env = Monitor(gymnasium.make("CartPole-v1"), str(tmp_path / "logs" / "0"))
    env.close()
    save_to_pkl(tmp_path / "buffer.pkl", ReplayBuffer(4, env.observation_space, env.action_space))
    save_to_zip_file(tmp_path / "model.zip", data={})
    for name, what in {
        "demo-v0": "is a Minari dataset",
        "demo-v0/data/main_data.hdf5": "is a Minari dataset",
        "flat.hdf5": "is a D4RL dataset",
        "logs": "Stable-Baselines3's logs",
        "logs/0.monitor.csv": "Stable-Baselines3's Monitor",
        "buffer.pkl": "replay buffer",
        "model.zip": "model of Stable-Baselines3",
    }.items():
        error = cli("import", tmp_path / name, "--out", tmp_path / "new", status=2).err
        assert what in error
        assert "reads the files of older recorders: RND's" in error


def test_a_final_observation_that_is_wider_than_its_column_keeps_its_values(
    tmp_path, cli, to_minari
):
    with Recorder(tmp_path / "run", 1, keep=keep_all) as recorder:
        for last in ([1, 2], [0.75, -0.5]):
            columns = {"observations": [[0, 0]], "actions": [0], "rewards": [1.0]}
            add_episode(recorder, columns, final_observation=np.array(last), truncated=True)
    right = [[0.75, -0.5], [1, 2]]
    batch = next(open_run(tmp_path / "run").batches(["next_observations"], 2, seed=0))
    assert sorted(batch["next_observations"].tolist()) == right
    cli("export", tmp_path / "run", "--format", "transitions", "--out", tmp_path / "flat.h5")
    with h5py.File(tmp_path / "flat.h5") as file:
        assert sorted(file["next_observations"][:].tolist()) == right
    assert sorted(episode.observations[-1].tolist() for episode in to_minari()[0]) == right


class Halved(Own):
    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation + 0.5, *rest


def test_checksums_of_values_that_their_space_cannot_hold_get_warnings(tmp_path, cli, caplog):
    inner = Halved(gymnasium.make("FrozenLake-v1", is_slippery=False))
    options = {"observations": False, "keep_unfinished": True}
    with wrap(inner, tmp_path / "run", on_error="raise", **options) as env:
        env.reset(seed=0), env.step(2), env.step(2)
    assert caplog.text.count("float64 values that its space's int64 cannot hold") == 1
    flags = ["--format", "transitions", "--out", tmp_path / "flat.h5", "--allow-import"]
    assert cli("export", tmp_path / "run", *flags).err.count("with their values cut") == 1
