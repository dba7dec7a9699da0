"""The buffers return finished episodes, and need no file."""

import ast

import numpy as np
import pytest

from recorder._data.codecs import codec_named
from recorder._data.packing import Details
from recorder._data.spill import ChunkStore
from recorder._envs.start import Start
from recorder._recording.buffers.blocks.block import Ends, make_block
from recorder._recording.buffers.episode_buffer import EpisodeBuffer
from recorder._recording.buffers.finished import Setup
from recorder._recording.buffers.measures import Measures
from recorder._recording.buffers.slicer import Slicer
from recorder._recording.buffers.totals.stats import Stat
from recorder._recording.buffers.totals.tracking import Tracker
from recorder._recording.buffers.vector_buffer import Endings, VectorBuffer
from support import ROOT

RECORDING = ROOT / "recorder" / "_recording"


def setup(stats=(), track=()):
    measures = Measures(dict(stats), Tracker(list(track), {}), {})
    return Setup(3, codec_named(None), ChunkStore(ROOT / "nowhere"), measures)


def actions(packed):
    column = packed.columns["actions"]
    data = b"".join(chunk.load() for chunk in column.chunks)
    return np.frombuffer(data, column.dtype)[: column.shape[0]].tolist()


def test_the_buffer_of_a_single_env():
    buffer = EpisodeBuffer(setup({"top": Stat("actions", "max")}, ["actions"]), 1, 10)
    buffer.begin({}, ())
    for action in (4, 9, 4):
        buffer.add({"actions": np.int64(action), "rewards": 0.5}, None, {}, True)
    flags = {"terminated": True, "truncated": False, "cut_short": False}
    finished = buffer.finish(Start(seed=7, job_step=20), 26, {"final.won": 1}, Details, **flags)
    (summary,) = finished.summaries
    assert (summary.rank, summary.env, summary.score, summary.seed) == (3, 1, 1.5, 7)
    assert (summary.job_start, summary.job_step, summary.start_step) == (20, 26, 10)
    assert (summary.stats, summary.firsts) == (
        {"top": 9, "final.won": 1},
        {"actions": {4: 10, 9: 11}},
    )
    assert (actions(finished.pack(0)), buffer.length) == ([4, 9, 4], 0)


def test_the_slicer():
    slicer = Slicer(setup(), range(2), np.zeros(2, int))
    block = make_block({"actions": np.arange(6).reshape(2, 3)}, "env_major", 0, 2)
    first = slicer.take(block, None, Ends(np.array([0, 0]), np.array([1, 2])))
    assert [actions(first.pack(at)) for at in range(2)] == [[0], [1]]
    second = slicer.take(block, None, Ends(np.array([0, 1]), np.array([1, 3])))
    assert [actions(second.pack(at)) for at in range(2)] == [[2, 0], [3, 4, 5, 3, 4, 5]]


@pytest.mark.parametrize("stats", [{}, {"top": Stat("actions", "max")}])
def test_the_buffer_of_a_vector_env_whether_or_not_steps_wait(stats):
    random, running, lengths = np.random.default_rng(0), [[], [], []], []
    buffer = VectorBuffer(setup(stats), range(3), np.zeros(3, int), (), None, None)
    for step in range(300):
        row = {"actions": np.arange(3) + 10 * step, "rewards": np.ones(3)}
        for rows, action in zip(running, row["actions"].tolist(), strict=True):
            rows.append(action)
        ended = np.flatnonzero(random.random(3) < 0.2).tolist()
        yes, no, starts = [True] * len(ended), [False] * len(ended), [Start()] * len(ended)
        endings = Endings(ended, yes, no, no, starts, step, None, lambda at: Details())
        finished = buffer.add(row, {}, [], endings if ended else None)
        for at, env in enumerate(ended):
            lengths.append(finished.summaries[at].length)
            assert finished.summaries[at].score == lengths[-1] == len(running[env])
            assert random.random() < 0.8 or actions(finished.pack(at)) == running[env]
            running[env] = []
    assert len(lengths) > 100


def nodes(folder):
    return [
        (path, n) for path in folder.rglob("*.py") for n in ast.walk(ast.parse(path.read_text()))
    ]


def test_the_buffers_import_no_other_part_of_the_recording():
    names = {n.module for _, n in nodes(RECORDING / "buffers") if isinstance(n, ast.ImportFrom)}
    assert {n.split(".")[2] for n in names if n.startswith("recorder._recording")} == {"buffers"}


def test_no_object_in_the_recording_sets_anothers_field():
    stores = [
        f"{path.name}: {ast.unparse(node)}"
        for path, node in nodes(RECORDING)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    ]
    stores = [each for each in stores if each != "film.py: base.render_mode"]  # the user's env
    assert len(stores) > 100
    assert [each for each in stores if each.count(".") > 2 or ": self." not in each] == []
