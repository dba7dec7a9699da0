"""Readers, other files and other formats, while a run is held to its `max_size`."""

import json
import multiprocessing
import os
import shutil
import threading
from contextlib import closing, suppress
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import gymnasium
import h5py
import mujoco
import numpy as np
import pytest

import recorder
from drawing_envs import Counter, bars
from flying import (
    FILE,
    MB,
    Flight,
    add_next,
    added,
    flown,
    fly,
    luck,
    noise,
    number_of,
    size_now,
    small_recorder,
    watch_size,
)
from recorder import Best, Recorder, follow, open_run, wrap
from recorder._base.errors import EpisodeGone
from recorder._storage import choice
from recorder._storage.rewrite import Cut
from recorder._storage.run_index import open_index
from recorder._viewer.server import serving
from support import ROOT, add_episode, episode_digests, keep_all


def test_ids_stay_and_an_older_run_says_which_episodes_have_gone(tmp_path, cli):
    with small_recorder(tmp_path) as live:
        add_next(live, 15)
        older = open_run(tmp_path)
        add_next(live, 10)
    with small_recorder(tmp_path, resume=True) as live:
        add_next(live)
    numbers, total = added(tmp_path)
    assert (numbers[-1], total) == (25, 26) and max(range(26), key=luck) in numbers
    gone = sorted(set(range(15)) - set(numbers))
    assert 0 < len(gone) < 15
    assert [number_of(older[n]) for n in numbers if n < 15] == [n for n in numbers if n < 15]
    for read in (
        lambda: older[gone[0]]["observations"],
        lambda: open_run(tmp_path)[f"0:{gone[0]}"],
    ):
        with pytest.raises(KeyError, match="given up to stay within max_size"):
            read()
    assert open_run(tmp_path).summaries[gone[0]].id is None
    assert "has been thinned" in cli("show", tmp_path).err
    cli("verify", tmp_path)


def test_plain_h5py_keeps_the_old_file_and_then_opens_the_new(tmp_path):
    with small_recorder(tmp_path) as live:
        add_next(live, 10)
        with h5py.File(tmp_path / FILE) as old:
            add_next(live, 40)
            for number in range(10):
                rows = old[f"episode{number}/observations"]
                np.testing.assert_array_equal(rows, noise(number, 30_000))
    numbers, total = added(tmp_path)
    with h5py.File(tmp_path / FILE) as new:
        assert [n for n in new["summaries/number"] if n >= 0] == numbers
        assert [n for n in range(total) if f"episode{n}" in new] == numbers != list(range(50))


def test_batches_go_on_without_what_has_gone(tmp_path):
    with small_recorder(tmp_path) as live:
        add_next(live, 15)
        batches = open_run(tmp_path).batches(["observations"], 4)
        add_next(live, 15)
    rows = sorted(row.tobytes() for batch in batches for row in batch["observations"])
    left = [number for number in added(tmp_path)[0] if number < 15]
    assert left and rows == sorted(row.tobytes() for n in left for row in noise(n, 30_000))


def test_a_slow_follower_gets_each_episode_that_is_still_there_once(tmp_path):
    with small_recorder(tmp_path) as live:
        add_next(live, 15)
        episodes = follow(tmp_path, timeout=0.3)
        assert number_of(next(episodes)) == 0
        add_next(live, 30)
    assert [*map(number_of, episodes)] == [number for number in added(tmp_path)[0] if number]


def test_the_viewer_goes_on_and_says_that_an_episode_has_gone(tmp_path, monkeypatch):
    monkeypatch.setattr("recorder._viewer.live.REST", 0)

    def get(path):
        with build_opener(ProxyHandler({})).open(server.address.rstrip("/") + path) as answer:
            return json.load(answer)

    with small_recorder(tmp_path) as live, serving(tmp_path, 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            add_next(live, 15)
            assert all(get(f"/api/episodes/0:{number}") for number in range(15))
            add_next(live, 15)
            numbers = added(tmp_path)[0]
            assert "has been thinned" in json.dumps(get("/api/run"))
            assert all(get(f"/api/episodes/0:{number}") for number in numbers)
            with pytest.raises(HTTPError, match="404") as refused:
                get(f"/api/episodes/0:{min(set(range(15)) - set(numbers))}")
            assert b"given up" in refused.value.read()
        finally:
            server.shutdown()


def add_many(folder):
    with small_recorder(folder, resume=True) as live:
        add_next(live, 120)


@pytest.mark.slow
def test_a_reader_in_another_process_never_sees_damage(tmp_path, caplog):
    small_recorder(tmp_path).close()
    writer = multiprocessing.get_context("fork").Process(target=add_many, args=[tmp_path])
    writer.start()
    totals = []
    while writer.is_alive():
        run = open_run(tmp_path)
        totals.append(len(run.summaries))
        for episode in run[::3]:
            with suppress(EpisodeGone):
                number_of(episode)
    assert (writer.exitcode, added(tmp_path)[1]) == (0, 120)
    assert totals == sorted(totals) and len(set(totals)) > 5
    assert [said for said in caplog.messages if "has been thinned" not in said] == []


def test_episodes_that_go_while_a_plan_is_made_cost_no_others(tmp_path):
    """Another process may be carrying out the last plan just then."""
    with Recorder(tmp_path, 1, keep=keep_all) as live:
        for _ in range(150):
            add_episode(live, {"x": [0]})
        seen = open_index(tmp_path)
        live._writer.rewrite(Cut([number for number in range(150) if number % 5]))
    (cuts,) = choice.choose([seen], room=MB, weight=1)
    assert not set(cuts[0].given_up) & set(range(0, 150, 5))


def test_the_files_that_nobody_writes_any_more_shrink_too(tmp_path, monkeypatch):
    sizes, options = watch_size(tmp_path, monkeypatch), {"keep": keep_all, "max_size": 2 * MB}
    with wrap(Flight(range(30)), tmp_path, rank=5, **options) as env:
        fly(env, 30)
    before = (tmp_path / "episodes_5.hdf5").stat().st_size
    with wrap(Flight(range(30, 100)), tmp_path, resume=True, rank=0, **options) as env:
        fly(env, 70)
    assert (tmp_path / "episodes_5.hdf5").stat().st_size < before / 2 and max(sizes) <= 2 * MB
    numbers = flown(run := open_run(tmp_path))
    assert (len(run.summaries), max(numbers)) == (100, 99) and min(numbers) < 30


def evaluate_on_demand(folder, pipe, options):
    with wrap(Flight(range(1000, 2000)), folder, evaluation=True, **options) as env:
        while episodes := pipe.recv():
            fly(env, episodes)
            pipe.send(None)


def test_an_evaluation_env_that_rests_on_a_large_file_shares_the_size(tmp_path, monkeypatch):
    """It fills the run at first, and then waits while the training goes on."""
    sizes, options = watch_size(tmp_path, monkeypatch), {"keep": keep_all, "on_error": "raise"}
    ours, theirs = multiprocessing.Pipe()
    with wrap(Flight(range(300)), tmp_path, max_size=3 * MB, **options) as env:
        fly(env)
        evaluation = multiprocessing.get_context("fork").Process(
            target=evaluate_on_demand, args=(tmp_path, theirs, options)
        )
        evaluation.start()
        try:
            for episodes, between in ((45, 40), (5, 20)):
                ours.send(episodes)
                ours.recv()
                for _ in range(between):
                    fly(env)
                    sizes.append(size_now(tmp_path))
        finally:
            ours.send(0)
            evaluation.join()
    assert max(sizes) <= 3 * MB
    for folder, played in ((tmp_path, range(61)), (tmp_path / "evaluation", range(1000, 1050))):
        numbers = flown(run := open_run(folder))
        assert len(numbers) < len(played) == len(run.summaries) and not run._index.gaps()
        assert {max(played, key=luck), played[-1]} <= set(numbers)


def test_the_best_by_a_rules_own_measure_stay(tmp_path):
    with small_recorder(tmp_path, keep=[keep_all, Best(2, lowest=True)], max_size=2 * MB) as live:
        add_next(live, 150)
    assert set(sorted(range(150), key=luck)[:2]) <= set(added(tmp_path)[0])


@pytest.mark.parametrize("name", ["format-1/library", "format-2/library", "format-3/wrap"])
def test_what_an_earlier_format_stored_is_spared_and_not_counted(tmp_path, cli, name):
    folder = shutil.copytree(ROOT / "tests/golden" / name, tmp_path / "run")
    digests, summaries, size = episode_digests(folder), open_run(folder).summaries, size_now(folder)
    if name.endswith("wrap"):
        with wrap(Flight(range(80)), folder, keep=keep_all, max_size=MB, resume=True) as env:
            fly(env, 80)
    else:
        with small_recorder(folder, resume=True) as live:
            add_next(live, 80)
    run = open_run(folder)
    assert digests.items() < episode_digests(folder).items()
    assert {*map(repr, summaries)} < {*map(repr, run.summaries)}
    assert len(run.summaries) == len(summaries) + 80 and 3 < len(run) - len(digests) < 25
    assert size_now(folder) <= size + MB
    cli("verify", folder)


def test_a_large_older_part_takes_no_room_from_the_other_ranks(tmp_path, monkeypatch):
    """While its file is rewritten, that part is there twice."""
    with small_recorder(tmp_path, max_size=None) as live:
        add_next(live, 50)
    with h5py.File(tmp_path / FILE, "r+") as file:
        file.attrs["format_version"] = 3

    def replace(*names, real=os.replace, **options):
        if names[1] == FILE:
            add_next(other)
        real(*names, **options)

    with small_recorder(tmp_path, resume=True) as live, small_recorder(tmp_path, rank=1) as other:
        monkeypatch.setattr(os, "replace", replace)
        monkeypatch.setattr(
            "recorder._recording.size_limit.SizeLimit.is_due",
            lambda limit, now: limit is live._run.file.limit,
        )
        add_next(live, 25)
    assert other.kept_episodes == other.total_episodes > 0
    assert added(tmp_path / FILE)[0][:50] == list(range(50))


class Heavy(gymnasium.Wrapper):
    """Its info makes an episode large."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"weight": self.np_random.integers(0, 256, 6000, np.uint8)}


def test_a_film_survives(tmp_path):
    options = {"keep": keep_all, "max_size": MB, "film": True, "info_keys": ["weight"]}
    with wrap(Heavy(Counter()), tmp_path, **options) as env:
        for _ in range(50):
            env.reset()
            while not env.step(0)[2]:
                pass
    run = open_run(tmp_path)
    film = run.select(where=lambda summary: "filmed" in (summary.reason or ""))[0].frames(
        view="film"
    )
    assert len(run) < 25 and [frame[..., 0].tolist() for frame in film] == [
        bars(step).tolist() for step in range(6)
    ]


def terrain(number):
    """A scene of its own for each number, of about 40 KB."""
    heights = " ".join(f"{x:.6f}" for x in np.random.default_rng(number).random(100 * 100))
    return mujoco.MjSpec.from_string(
        f'<mujoco><asset><hfield name="h" nrow="100" ncol="100" size="1 1 1 1" '
        f'elevation="{heights}"/></asset><worldbody><geom type="hfield" hfield="h"/>'
        '<body><joint/><geom size=".1"/></body></worldbody></mujoco>'
    )


def test_a_scene_stays_as_long_as_one_of_its_episodes(tmp_path, monkeypatch, cli):
    sizes = watch_size(folder := tmp_path / "run", monkeypatch)
    for launch in range(30):
        with small_recorder(folder, resume=True, scene=terrain(launch)) as live:
            for _ in range(3):
                add_episode(live, {"qpos": [[0.5]]}, score=luck(live.total_episodes))
    assert max([*sizes, size_now(folder)]) <= MB
    cli("copy", folder, "--max-size", "200KB", "--out", tmp_path / "copy")
    for each in (folder, tmp_path / "copy"):
        episodes = list(open_index(each).episodes())
        assert 2 < len(episodes) < 60 and all(episode.scene_file() for episode in episodes)
        assert f"0:{max(range(90), key=luck)}" in [episode.summary.id for episode in episodes]
        with h5py.File(each / FILE) as file:
            assert set(file["scenes"]) == {episode.scene["name"] for episode in episodes}


def test_a_smaller_copy_is_thinned_as_a_run_is_and_is_known_as_a_copy(tmp_path, cli):
    source, copy = tmp_path / "runs/training", tmp_path / "runs/copy"
    with wrap(
        Flight(range(200)), source, keep=keep_all, max_size=8 * MB, metadata={"lr": 1}
    ) as env:
        fly(env, 100)
        recorder.mark(source, "halfway")
        fly(env, 100)
        with wrap(Flight(range(20)), source, keep=keep_all, evaluation=True) as evaluation:
            fly(evaluation, 20)
    cli("copy", source, "--max-size", "1.5MB", "--out", copy)
    cli("copy", source, "--out", tmp_path / "runs/whole_copy")
    assert 1.2 * MB < size_now(copy) <= 1.5 * MB
    run, numbers = open_run(copy), flown(open_run(copy))
    assert {*sorted(range(200), key=luck)[-3:], 197, 198, 199} <= set(numbers)
    assert [episode.summary.id for episode in run] == [f"0:{number}" for number in numbers]
    assert [summary.score for summary in run.summaries] == [*map(luck, range(200))]
    assert max(range(20), key=luck) in flown(open_run(copy / "evaluation"))
    assert "halfway" in cli("show", copy).out
    said = cli("compare", tmp_path / "runs", "--group", "lr")
    assert (said.out + said.err).count("same training as training") == 2


def test_a_smaller_copy_of_a_run_that_grows_meanwhile_fits(tmp_path, cli, monkeypatch):
    def choose(*arguments):
        assert live.total_episodes < 300, "the copy would never end"
        add_next(live, 10)
        return choice.choose(*arguments)

    monkeypatch.setattr("recorder._cli.copy.choose", choose)
    with closing(small_recorder(tmp_path / "run", max_size=None)) as live:
        add_next(live, 20)
        cli("copy", tmp_path / "run", "--max-size", "400KB", "--out", tmp_path / "copy")
    assert size_now(tmp_path / "copy") <= 400_000 and len(added(tmp_path / "copy")[0]) > 5
