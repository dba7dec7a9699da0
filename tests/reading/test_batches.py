import tracemalloc
from collections import Counter

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorder import Recorder, open_run
from recorder._reading import batches
from support import add_episode, keep_all, record_env

LENGTHS = [1, 5, 70, 2, 33, 32, 64, 7]


def write(folder, lengths, width):
    """Row t of episode e holds 1000 e + t. Even episodes terminate, and odd ones are truncated."""
    with Recorder(folder, 1, keep=keep_all) as recorder:
        for number, length in enumerate(lengths):
            rows = 1000 * number + np.arange(length + 1)
            wide = np.repeat(rows[:, None], width, axis=1)
            columns = {"obs": (wide[:-1], {"word": rows[:-1].astype(str)}), "row": rows[:-1]}
            ending = {"terminated": number % 2 == 0, "truncated": number % 2 == 1}
            last = (wide[-1], {"word": str(rows[-1])})
            add_episode(recorder, columns, final_observation=last, **ending)
    return open_run(folder)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its observations take 32 KiB a row, and so several chunks an episode."""
    return write(tmp_path_factory.mktemp("run"), LENGTHS, 4096)


@settings(max_examples=25)
@given(
    size=st.integers(1, 300),
    window=st.none() | st.integers(1, 40),
    shards=st.integers(1, 3),
    pool=st.sampled_from([1, 2**22, 2**28]),
    ahead=st.booleans(),
)
def test_every_row_or_window_comes_once_with_its_own_values(run, size, window, shards, pool, ahead):
    columns = ["row", "obs", "terminated", "truncated", *["next_observations"] * ahead]
    seen = Counter()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "POOL_BYTES", pool)
        for shard in range(shards):
            found = list(run.batches(columns, size, window=window, shard=(shard, shards)))
            assert all(len(batch["row"]) == size for batch in found[:-1])
            for batch in found:
                rows = batch["row"]
                assert rows.shape[1:] == (() if window is None else (window,))
                for name, shift in {"obs": 0, "next_observations": 1}.items():
                    if name in columns:
                        assert (batch[name][0] == rows[..., None] + shift).all()
                        assert (batch[name][1]["word"] == (rows + shift).astype(str)).all()
                is_last = rows % 1000 == np.take(LENGTHS, rows // 1000) - 1
                assert (batch["terminated"] == is_last & (rows // 1000 % 2 == 0)).all()
                assert (batch["truncated"] == is_last & (rows // 1000 % 2 == 1)).all()
                seen.update(map(tuple, rows.reshape(len(rows), -1).tolist()))
    span = window or 1
    assert seen == Counter(
        tuple(range(1000 * number + t, 1000 * number + t + span))
        for number, length in enumerate(LENGTHS)
        for t in range(length - span + 1)
    )


def test_a_seed_repeats_the_order_and_none_does_not(run):
    first, again, other, unseeded = (
        next(run.batches(["row"], 100, seed=seed))["row"].tolist() for seed in (1, 1, 2, None)
    )
    assert first == again
    assert len({tuple(first), tuple(other), tuple(unseeded)}) == 3


def test_batches_are_well_mixed_to_the_end_and_memory_stays_that_of_the_pool(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "POOL_BYTES", 2**26)
    run = write(tmp_path, [128] * 75, 3528)  # rows of Atari's size, and 270 MB of them
    tracemalloc.start()
    episodes = [len(set(b["row"] // 1000)) for b in run.batches(["obs/0", "row"], 128, seed=0)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert min(episodes) >= 18
    assert peak < 90e6


def test_bad_requests_are_refused_at_the_call(run):
    for options, message in (
        ({"columns": ["nothing"]}, "no column 'nothing', only obs/0"),
        ({"columns": []}, "columns is"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"window": 0}, "window is 0"),
        ({"shard": (2, 2)}, "shard is"),
        ({"shard": 1}, "shard is"),
    ):
        with pytest.raises((ValueError, KeyError), match=message):
            run.batches(**{"columns": ["row"], "batch_size": 4} | options)


def test_nothing_is_invented_or_cut_to_fit(tmp_path):
    for rank, actions in enumerate(([1, 2], [0.5, 1.5], [[1, 1]])):
        with Recorder(tmp_path, 1, keep=keep_all, rank=rank) as recorder:
            add_episode(recorder, {"observations": actions, "actions": actions}, truncated=True)
        if rank == 1:
            (batch,) = open_run(tmp_path).batches(["actions", "truncated"], 9)
            assert sorted(zip(*batch.values(), strict=True)) == [(0.5, 0), (1, 0), (1.5, 1), (2, 1)]
    with pytest.raises(ValueError, match=r"actions is int64\[2\] in episode 2:0"):
        list(open_run(tmp_path).batches(["actions"], 9))
    with pytest.raises(ValueError, match="0:0 has no final observation"):
        list(open_run(tmp_path).batches(["next_observations"], 9))


@pytest.mark.slow
def test_a_data_loader_with_workers_gets_each_row_once(run):
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Rows(IterableDataset):
        def __iter__(self):
            worker = get_worker_info()
            return run.batches(["row", "obs/0"], 16, shard=(worker.id, worker.num_workers))

    run[0]["row"]  # the workers inherit an open read session
    loader = DataLoader(Rows(), batch_size=None, num_workers=2, timeout=60)
    found = sorted(row for batch in loader for row in batch["obs/0"][:, 0].tolist())
    assert found == [row for episode in run for row in episode["row"].tolist()]


def test_a_run_knows_its_spaces_and_its_envs_if_its_ranks_agree(tmp_path, run):
    played, env = record_env(tmp_path, "Blackjack-v1", 2, 3), gymnasium.make("Blackjack-v1")
    assert (played.observation_space, played.action_space, played.num_envs) == (
        env.observation_space,
        env.action_space,
        3,
    )
    assert (run.observation_space, run.action_space, run.num_envs) == (None, None, 1)
    Recorder(tmp_path, 4, rank=2, resume=True).close()
    assert open_run(tmp_path).action_space is None


def test_a_run_counts_its_envs_only_if_no_rank_is_absent(tmp_path):
    Recorder(tmp_path, 3, rank=0).close()
    Recorder(tmp_path, 4, rank=2).close()
    assert open_run(tmp_path).num_envs is None
    Recorder(tmp_path, 5, rank=1).close()
    assert open_run(tmp_path).num_envs == 12


def test_readers_of_a_live_run_agree_on_shards_of_like_size(tmp_path):
    lengths, views = np.random.default_rng(0).integers(1, 200, 60).tolist(), []
    with (
        Recorder(tmp_path, 1, keep=keep_all) as a,
        Recorder(tmp_path, 1, keep=keep_all, rank=1) as b,
    ):
        for number, length in enumerate(lengths):
            add_episode([a, b][number % 2], {"row": 1000 * number + np.arange(length)})
            if number >= 56:
                views.append(open_run(tmp_path).select(sort="length", reverse=number % 2 == 1))
    shards = [
        [row for batch in view.batches(["row"], 99, shard=(index, 4)) for row in batch["row"]]
        for index, view in enumerate(views)
    ]
    early = sorted(row for shard in shards for row in shard if row < 57_000)
    assert early == [1000 * number + t for number in range(57) for t in range(lengths[number])]
    assert np.ptp([len(shard) for shard in shards]) < 300


@pytest.mark.parametrize("kind", [str, bytes])
def test_one_long_text_does_not_widen_every_row(tmp_path, kind):
    episodes = [["go", "north"] * 500] * 20 + [["x" * 20_000, "ok"]]
    with Recorder(tmp_path, 1, keep=keep_all) as recorder:
        for rows in episodes:
            add_episode(recorder, {"text": np.array(rows, kind)})
    tracemalloc.start()
    seen = Counter(x for batch in open_run(tmp_path).batches(["text"], 64) for x in batch["text"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert seen == Counter(x for rows in episodes for x in np.array(rows, kind))
    assert peak < 50e6


def test_a_pass_with_no_batch_says_why(run, caplog):
    assert not list(run.batches(["row"], 4, window=71))
    assert "the longest episode has 70 rows" in caplog.text
