import json
import tracemalloc

import av
import numpy as np
import pytest

from recorder import open_run
from recorder._envs.catalog import EnvChoice
from support import decode, one_episode, record_env

GREY = (np.arange(6)[:, None, None] * 40 + np.eye(21, 33) * 30).astype(np.uint8)
RGB = np.stack([GREY, 255 - GREY, GREY // 2], axis=-1)
STACK = np.stack([255 - GREY] * 3 + [GREY], axis=1)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "films" / "un: film é.mp4"


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        pytest.param(GREY, GREY[..., None], id="grey"),
        pytest.param(GREY[..., None], GREY[..., None], id="one channel"),
        pytest.param(GREY / 255, GREY[..., None], id="floats"),
        pytest.param(STACK, GREY[..., None], id="stack first"),
        pytest.param(np.moveaxis(STACK, 1, 3), GREY[..., None], id="stack last"),
        pytest.param(RGB, RGB, id="rgb"),
        pytest.param(np.moveaxis(RGB, 3, 1), RGB, id="rgb first"),
        pytest.param(np.insert(RGB, 3, 255, axis=3), RGB, id="rgba"),
    ],
)
def test_each_kind_of_frame_is_shown_large_and_sharp(tmp_path, cli, out, stored, shown):
    one_episode(tmp_path, {"observations": stored[:5]}, final_observation=stored[5])
    cli("video", tmp_path, "0:0", "--out", out)
    frames = np.array(decode(out), int)
    assert frames.shape == (6, 21 * 14, 33 * 14, 3)
    assert np.percentile(np.abs(frames - shown.repeat(14, axis=1).repeat(14, axis=2)), 99) <= 5


def test_odd_sizes_the_codec_and_the_frame_rate(tmp_path, cli, out):
    one_episode(tmp_path, {"obs": np.full((3, 301, 403), 90, np.uint8)})
    cli("video", tmp_path, "0:0", "--out", out, "--fps", 12.5)
    with av.open(str(out)) as file:
        stream = file.streams.video[0]
        assert (stream.codec.name, stream.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 12.5)
    assert np.shape(decode(out)) == (3, 302, 404, 3)


def test_montezuma_as_the_game_and_as_the_agent_saw_it(montezuma, cli, out):
    episode, env = open_run(montezuma)["1:0"], EnvChoice(id="ALE/MontezumaRevenge-v5").make()
    env.reset(seed=episode.summary.seed)
    for action in episode["actions"]:
        env.step(action)
    assert "51 frames of the game view" in cli("video", montezuma, "1:0", "--out", out).out
    assert np.abs(decode(out)[50][::2, ::2].astype(int) - env.render()).mean() < 2
    with av.open(str(out)) as file:
        assert file.streams.video[0].average_rate == 15
    cli("video", montezuma, "1:0", "--out", out, "--view", "agent")
    assert (
        np.abs(decode(out)[20][::6, ::6, 0].astype(int) - episode["observations"][20, 3]).mean() < 2
    )


def test_curves_have_a_cursor_that_moves_with_the_frames(montezuma, cli, out):
    cli("video", montezuma, "0:0", "--out", out, "--curves", "intrinsic_rewards,entropy")
    panels = np.array(decode(out), int)[:, :, 320:]
    cursors = (panels[..., 0] - panels[..., 1] > 70).sum(axis=1).argmax(axis=1)
    assert len(cursors) == 51
    assert (np.diff(cursors) > 0).all()
    assert (
        "only actions"
        in cli("video", montezuma, "0:0", "--out", out, "--curves", "x", status=2).err
    )


def test_filters_give_a_folder_of_videos(multiroom, cli, tmp_path):
    cli("video", multiroom, "--out", tmp_path, "--rank", 2, "--limit", 2, "--view", "agent")
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "episode_2_0.mp4",
        "episode_2_1.mp4",
    ]
    assert len(decode(tmp_path / "episode_2_1.mp4")) == len(open_run(multiroom)["2:1"]) + 1


def test_text_gives_an_asciicast(tmp_path, cli, out):
    one_episode(tmp_path / "own", {"observations": ["a\nb", "ccc"]}, final_observation="end")
    cli("video", tmp_path / "own", "0:0", "--out", out)
    cast = json.loads(out.with_suffix(".cast").read_text())
    assert (cast["version"], cast["width"], cast["height"]) == (1, 3, 2)
    assert [text.removeprefix("\x1b[2J\x1b[H") for _, text in cast["stdout"]] == [
        "a\r\nb",
        "ccc",
        "end",
    ]
    episode = record_env(tmp_path / "lake", "FrozenLake-v1")[0]
    cli("video", tmp_path / "lake", "0:0", "--out", tmp_path / "lake.cast")
    screens = json.loads((tmp_path / "lake.cast").read_text())["stdout"]
    assert len(screens) == len(episode) + 1
    assert "FFFH" in screens[0][1]


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.zeros((3, 4)), "no stored frames"),
        (np.zeros((2, 2, 40_000), np.uint8), "encoder failed"),
    ],
)
def test_a_failure_is_explained_and_leaves_no_file(tmp_path, cli, out, frames, message):
    one_episode(tmp_path, {"observations": frames})
    assert message in cli("video", tmp_path, "0:0", "--out", out, status=2).err
    assert not list(out.parent.glob("*"))


def test_memory_does_not_grow_with_length(tmp_path, cli, out):
    one_episode(tmp_path, {"observations": np.zeros((400, 4, 260, 260), np.uint8)})  # 108 MB
    tracemalloc.start()
    try:
        cli("video", tmp_path, "0:0", "--out", out)
        assert tracemalloc.get_traced_memory()[1] < 54e6
    finally:
        tracemalloc.stop()
