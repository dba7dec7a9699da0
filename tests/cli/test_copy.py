import shutil
import zlib
from contextlib import closing
from dataclasses import replace

import gymnasium
import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recorder import Recorder, SeedEachEpisode, open_run, wrap
from support import add_episode, contents, episode_digests, keep_all, record_env, write_numbered


def originals(folder, parent=None):
    """For each episode of a copy, the episode that it came from."""
    return [
        (e, open_run((parent or folder.parent) / e.origin["run"])[e.origin["id"]])
        for e in open_run(folder)
    ]


def assert_same(copy, original, without=()):
    assert replace(copy.summary, id=None, rank=0) == replace(original.summary, id=None, rank=0)
    for name in ("stats", "room_steps", "job_step"):
        np.testing.assert_equal(getattr(copy.summary, name), getattr(original.summary, name))
    for path in set(original.columns) - set(without):
        np.testing.assert_array_equal(copy[path], original[path], strict=True)


@pytest.mark.slow
def test_the_best_few_become_a_run_that_replays_and_remembers_its_origin(multiroom, tmp_path, cli):
    filters = ["--sort", "rooms", "--reverse", "--limit", 3]
    cli("copy", multiroom, *filters, "--out", tmp_path / "few")
    best = open_run(multiroom).select(sort="rooms", reverse=True, limit=3)
    assert {original for _, original in originals(tmp_path / "few", multiroom.parent)} == set(best)
    for copy, original in originals(tmp_path / "few", multiroom.parent):
        assert_same(copy, original)
    few = open_run(tmp_path / "few")
    assert (len(few.summaries), few.num_envs) == (3, 8)
    assert all(name.endswith(".hdf5") for name in contents(tmp_path / "few"))
    assert not cli("verify", tmp_path / "few").err
    assert cli("replay", tmp_path / "few").out == "3 of 3 episodes replayed exactly.\n"
    cli("copy", tmp_path / "few", "--ids", few[2].summary.id, "--out", tmp_path / "one")
    assert open_run(tmp_path / "one")["0:0"].origin == few[2].origin
    assert best[0].origin is None


def test_a_merge_of_different_envs_keeps_each_ones_recipe(tmp_path, cli):
    runs = [
        record_env(tmp_path / name, name, 30, envs, wrappers=[SeedEachEpisode], max_episode_steps=9)
        for name, envs in (("Pendulum-v1", 1), ("Blackjack-v1", 2))
    ]
    cli("copy", *(run.path for run in runs), "--out", tmp_path / "both")
    both = open_run(tmp_path / "both")
    assert [original for _, original in originals(both.path)] == [*runs[0], *runs[1]]
    for copy, original in originals(both.path):
        assert_same(copy, original)
    assert ({s.rank for s in both.summaries}, both.num_envs) == ({0, 1}, None)
    assert cli("replay", both.path).out.startswith(f"{len(both)} of {len(both)} ")
    cli("copy", *(run.path for run in runs), "--min-score", 1, "--out", tmp_path / "won")
    won = [original for _, original in originals(tmp_path / "won")]
    assert won == list(runs[1].select(min_score=1)) != []


def test_a_selection_replays_in_the_env_of_its_own_time(tmp_path, cli):
    for gravity in (10.0, 3.0):
        envs = gymnasium.make_vec("Pendulum-v1", 1, "sync", g=gravity, max_episode_steps=2)
        envs = wrap(envs, tmp_path / "run", keep=keep_all, resume=True, on_error="raise")
        with closing(envs):
            for seed in range(2):
                envs.reset(seed=seed)
                envs.step(envs.action_space.sample())
                envs.step(envs.action_space.sample())
    cli("copy", tmp_path / "run", "--ids", "0:2", "0:1", "--out", tmp_path / "new")
    assert [e.restore(2)[0].unwrapped.g for e in open_run(tmp_path / "new")] == [10, 3]


@pytest.mark.parametrize("compression", ["gzip", "zstd", None])
def test_chunks_are_copied_as_they_are(tmp_path, cli, compression):
    frames = np.random.default_rng(0).integers(0, 3, (700, 128, 128), np.uint8)
    with Recorder(tmp_path / "run", 1, compression=compression) as recorder:
        add_episode(recorder, {"frames": frames, "word": np.array(["ä", "bc"] * 350)})
    with h5py.File(tmp_path / "run" / "episodes_0.hdf5", "r+") as file:
        theirs = file["episode0/frames"].id
        if compression == "gzip":  # bytes that our own compressor would never give
            theirs.write_direct_chunk((0, 0, 0), zlib.compress(frames[:64].tobytes(), 0))
        chunks = [theirs.read_direct_chunk((row, 0, 0)) for row in range(0, 700, 64)]
    cli("copy", tmp_path / "run", "--limit", 1, "--out", tmp_path / "new")
    with h5py.File(tmp_path / "new" / "episodes_0.hdf5") as file:
        ours = file["episode0/frames"].id
        assert [ours.read_direct_chunk((row, 0, 0)) for row in range(0, 700, 64)] == chunks
    assert episode_digests(tmp_path / "new") == episode_digests(tmp_path / "run")


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 5), min_size=1)), min_size=1))
def test_a_selections_visits_are_those_of_its_episodes_recorded_alone(tmp_path, cli, episodes):
    episodes[0] = True, episodes[0][1]
    for name in ("all", "alone", "copy"):
        shutil.rmtree(tmp_path / name, ignore_errors=True)
    options = {"keep": keep_all, "track": ["cell"], "stats": {"far": ("cell", "max")}}
    for name in ("all", "alone"):
        with Recorder(tmp_path / name, 1, **options) as recorder:
            for is_chosen, path in episodes:
                if is_chosen or name == "all":
                    cells = np.float32([divmod(place, 2) for place in path])
                    columns = {"cell": cells, "_cell": np.array(path) != 4}
                    add_episode(recorder, columns, score=is_chosen)
    cli("copy", tmp_path / "all", "--min-score", 1, "--drop", "cell", "--out", tmp_path / "copy")
    found, expected = (open_run(tmp_path / name) for name in ("copy", "alone"))
    for name in ("value", "episodes", "id"):
        assert found.visits("cell")[name].tolist() == expected.visits("cell")[name].tolist()
    for ours, theirs in zip(found.summaries, expected.summaries, strict=True):
        rows = [
            {value: step - each.start_step for value, step in each.firsts.get("cell", {}).items()}
            for each in (ours, theirs)
        ]
        assert (rows[0], ours.stats) == (rows[1], theirs.stats)


@pytest.mark.parametrize(
    ("env_id", "column"),
    [
        ("minigrid:MiniGrid-Empty-5x5-v0", "observations"),
        ("minigrid:MiniGrid-Empty-5x5-v0", "observations/image"),
        ("Blackjack-v1", "observations/1"),
        ("Blackjack-v1", "observations"),
    ],
)
def test_dropped_observations_are_still_checked_and_exported(tmp_path, cli, env_id, column):
    run = record_env(tmp_path / "run", env_id, 12, wrappers=[SeedEachEpisode], max_episode_steps=5)
    assert not cli("copy", run.path, "--drop", column, "--out", tmp_path / "new").err
    for copy, original in originals(tmp_path / "new"):
        assert column not in copy
        assert_same(copy, original, [path for path in original if path.startswith(column)])
    assert "checksums of observations" in cli("replay", tmp_path / "new").err
    flat = {}
    for name in ("run", "new"):
        cli("export", tmp_path / name, "--format", "transitions", "--out", tmp_path / f"{name}.h5")
        with h5py.File(tmp_path / f"{name}.h5") as file:
            flat[name] = {key: rows[:] for key, rows in file["next_observations"].items()}
    np.testing.assert_equal(flat["new"], flat["run"])
    with h5py.File(tmp_path / "new" / "episodes_0.hdf5", "r+") as file:
        file["episode0/observation_crc32"][0] += 1
    assert "differs at step 0" in cli("replay", tmp_path / "new", status=1).out


def test_a_tuple_that_loses_an_item_keeps_the_others_indices(tmp_path, cli):
    with Recorder(tmp_path / "run", 1) as recorder:
        add_episode(recorder, {"a": ([1], [2]), "b": ([3], {"c": [4], "d": [5]})})
    cli("copy", tmp_path / "run", "--drop", "a/0", "b/1/c", "--out", tmp_path / "new")
    episode = open_run(tmp_path / "new")[0]
    np.testing.assert_equal((episode["a"], episode["b"]), ({"1": [2]}, ([3], {"d": [5]})))


def test_dropping_what_no_replay_brings_back_warns(tmp_path, cli):
    write_numbered(tmp_path / "run", 2)
    for column, warning in (("observations", "keep the original"), ("actions", "be replayed")):
        assert (
            warning
            in cli("copy", tmp_path / "run", "--drop", column, "--out", tmp_path / column).err
        )


def test_a_copy_that_fails_leaves_nothing(tmp_path, cli):
    run, other = tmp_path / "run", tmp_path / "other"
    write_numbered(run, 3)
    write_numbered(other, 3)
    with h5py.File(other / "episodes_0.hdf5", "r+") as file:
        file["episode2/actions"][0] = 77
    for flags, message in (
        ([run, other], "actions does not match its checksum"),
        ([run, run / "episodes_0.hdf5"], "twice"),
        ([run, other, "--ids", "0:0"], "needs a single run"),
        ([run, "--ids", "0:7"], "no episode 0:7"),
        ([run, "--min-score", 5], "passes the filters"),
        ([run, "--drop", "pixels"], "the columns are observations, actions"),
        ([run, "--salvage", "--limit", 1], "one whole run"),
        ([], "No run"),
    ):
        assert message in cli("copy", *flags, "--out", tmp_path / "new", status=2).err
        assert sorted(tmp_path.iterdir()) == [other, run]


def test_a_selection_leaves_out_the_visits_that_a_mask_of_integers_does(tmp_path, cli):
    with Recorder(tmp_path / "run", 1, track=["cell"]) as recorder:
        add_episode(recorder, {"cell": [7, 8, 9, 5], "_cell": np.uint8([0, 0, 1, 1])})
    cli("copy", tmp_path / "run", "--limit", 1, "--out", tmp_path / "new")
    assert open_run(tmp_path / "new").visits("cell")["value"].tolist() == [9, 5]


def test_salvage_takes_the_summaries_that_wait_in_the_log(tmp_path, cli):
    with Recorder(tmp_path / "run", 1, keep=lambda summary: summary.score == 0) as recorder:
        for score in range(3):
            add_episode(recorder, {"x": [0]}, score=score)
        cli("copy", tmp_path / "run", "--salvage", "--out", tmp_path / "new")
    assert open_run(tmp_path / "new").table()["score"].tolist() == [0, 1, 2]


def test_a_smaller_copy_compresses_its_summaries_and_can_be_resumed(tmp_path, cli):
    options = {"stats": {"peak": ("rewards", "max")}, "keep": lambda summary: summary.env == 0}
    with Recorder(tmp_path / "run", 2000, **options) as recorder:
        for _ in range(3):
            recorder.record_step({"rewards": np.arange(2000.0) % 7}, ends=[True] * 2000)
    cli("copy", tmp_path / "run", "--max-size", "25%", "--out", tmp_path / "new")
    np.testing.assert_equal(*(open_run(tmp_path / name).table() for name in ("run", "new")))
    with Recorder(tmp_path / "new", 2000, resume=True, **options) as recorder:
        recorder.record_step({"rewards": np.full(2000, 9.0)}, ends=[True] * 2000)
    with h5py.File(tmp_path / "new" / "episodes_0.hdf5") as file:
        assert file["stats/peak"][5998:6001].tolist() == [3, 4, 9]
