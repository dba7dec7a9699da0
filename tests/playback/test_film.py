import io
import time
from contextlib import closing

import av
import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from PIL import Image

from drawing_envs import Counter, bars
from recorder import FormatError, open_run, wrap
from recorder._recording.envs import film, no_video
from recorder._viewer.run_page import typical_episodes
from support import Toy, chunk_place, decode, keep_all

RED = np.array([bars(step)[..., None] * np.uint8([1, 0, 0]) for step in range(6)])


def keep_none(summary):
    return False


def played(env, folder, episodes=1, **options):
    with wrap(env, folder, **{"keep": keep_none, "film": True} | options) as env:
        for _ in range(episodes):
            env.reset()
            while not any(env.step(0)[2:4]):
                pass
    return open_run(folder)


def test_the_first_episode_is_filmed_and_kept_and_says_where_its_frames_are_from(tmp_path, cli):
    (episode,) = played(Counter(), tmp_path / "run")
    assert (episode.summary.reason, episode.columns) == (
        "filmed",
        ("observations", "actions", "rewards"),
    )
    np.testing.assert_array_equal(episode.frames(), RED)
    np.testing.assert_array_equal(episode.frames(view="film", start=2, stop=-1), RED[2:-1])
    said = cli("video", tmp_path / "run", "0:0", "--out", tmp_path / "a.mp4").out
    assert "6 frames of the film view, from the film taken while recording" in said
    with av.open(str(tmp_path / "a.mp4")) as file:
        assert file.metadata["comment"] == "From the film taken while recording"
    assert "From the film" in episode._repr_html_()
    cli("report", tmp_path / "run", "--out", tmp_path / "a.html")
    assert "From the film" in (tmp_path / "a.html").read_text()
    cli("copy", tmp_path / "run", "--drop", "observations", "--out", tmp_path / "copy")
    np.testing.assert_array_equal(open_run(tmp_path / "copy")[0].frames(), RED)


def test_plain_h5py_reads_a_film_and_verify_finds_damage_to_it(tmp_path, cli):
    played(Counter(), tmp_path)
    with h5py.File(tmp_path / "episodes_0.hdf5") as file:
        (group,) = (x for x in file.values() if isinstance(x, h5py.Group) and "_film" in x)
        data, ends = group["_film/bytes"], group["_film/ends"]
        np.testing.assert_array_equal(Image.open(io.BytesIO(data[ends[0] : ends[1]])), RED[1])
        place = chunk_place(data)
    with (tmp_path / "episodes_0.hdf5").open("r+b") as file:
        file.seek(place + 20)
        file.write(b"broken")
    cli("verify", tmp_path, status=1)
    with pytest.raises(FormatError):
        open_run(tmp_path)[0].frames()


def test_without_film_render_is_never_called(tmp_path):
    Counter.drawn.clear()
    episode = played(Counter(render_mode="rgb_array"), tmp_path, film=False, keep=None)[0]
    assert not Counter.drawn
    with pytest.raises(ValueError, match="was not filmed"):
        episode.frames(view="film")


class Slow(Counter):
    """On a clock of its own, a step takes 0.1 s and a frame 0.05 s."""

    now = 0.0

    def step(self, action):
        Slow.now += 0.1
        return super().step(action)

    def render(self):
        Slow.now += 0.05
        return super().render()


@pytest.mark.parametrize(("share", "envs", "films"), [(True, 1, 4), (0.05, 1, 18), (0.05, 4, 18)])
def test_film_keeps_to_its_share_and_is_spread(tmp_path, monkeypatch, share, envs, films):
    clock = type("Clock", (), dict.fromkeys(("monotonic", "perf_counter"), lambda: Slow.now))
    monkeypatch.setattr(film, "time", clock)
    wrapped = [wrap(Slow(), tmp_path, keep=keep_none, film=share) for _ in range(envs)]
    for _ in range(200 // envs):
        [env.reset() for env in wrapped]
        [env.step(0) for _ in range(5) for env in wrapped]
    [env.close() for env in wrapped]
    steps = [episode.summary.job_step for episode in open_run(tmp_path)]
    assert 0.7 * films <= len(steps) <= films  # of 100 s, each takes 0.3 s
    assert (steps[0] <= 5 * envs, steps[-1] > 750, np.diff(steps).max() < 1500 / films) == (1, 1, 1)


def test_a_report_takes_its_examples_from_film_if_nothing_else_has_pictures(tmp_path, cli):
    class Blind(Toy):
        def render(self):
            return RED[self.t]

    run = played(Blind(), tmp_path / "run", 30, film=1e-6, keep=keep_all)
    assert [each["id"] for each in typical_episodes(run._index, None, None)] == ["0:0"]
    cli("report", tmp_path / "run", "--out", tmp_path / "a.html")
    page = " ".join((tmp_path / "a.html").read_text().split())
    assert page.count("From the film") >= 3
    assert "No episode was filmed there" in page


def test_films_outlast_rewrites(tmp_path, monkeypatch):
    monkeypatch.setattr(film, "_KEEPING_SECONDS", 0)
    run = played(Counter(), tmp_path, 200, film=1.0, max_size="1MB")
    assert 5 < len(run) < 150
    for episode in run:
        np.testing.assert_array_equal(episode.frames(view="film"), RED)


def test_a_probe_that_is_only_reset_does_not_use_up_the_first_film(tmp_path):
    with wrap(Counter(), tmp_path, film=1e-6, keep=keep_none) as probe:
        probe.reset()
        probe.reset()
    assert len(played(Counter(), tmp_path, 3, film=1e-6)) == 1


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_env_is_filmed_up_to_the_last_frame(tmp_path, kind, mode):
    envs = gymnasium.make_vec("Counter-v0", 2, kind, vector_kwargs={"autoreset_mode": mode})
    with closing(wrap(envs, tmp_path, keep=keep_none, film=1.0, on_error="raise")) as envs:
        envs.reset(seed=0)
        for _ in range(19):
            time.sleep(0.02)
            envs.step(np.zeros(2, int))
    episodes = open_run(tmp_path)
    assert len(episodes) > 2
    for episode in episodes:
        np.testing.assert_array_equal(episode.frames(view="film"), RED[: len(episode) + 1])


def test_a_native_vector_env_is_filmed_and_else_warned_of(tmp_path, caplog):
    no_video._warn.cache_clear()
    wrap(gymnasium.make_vec("CartPole-v1", 2), tmp_path / "none").close()
    assert caplog.text.count("film=True") == 1
    with closing(wrap(gymnasium.make_vec("CartPole-v1", 2), tmp_path / "run", film=True)) as envs:
        envs.reset(seed=0)
        for _ in range(12):
            envs.step(np.ones(2, int))
    episode = next(each for each in open_run(tmp_path / "run") if "filmed" in each.summary.reason)
    frames = episode.frames()
    assert frames.shape == (len(episode) + 1, 400, 600, 3)
    assert (frames[0] != frames[-1]).any()
    assert caplog.text.count("film=True") == 1


def test_text_is_filmed_too(tmp_path):
    (episode,) = played(gymnasium.make("FrozenLake-v1", render_mode="ansi"), tmp_path)
    assert episode.frames(view="film").tolist() == episode_screens(episode)


def episode_screens(episode):
    return [episode.restore(n, render_mode="ansi")[0].render() for n in range(len(episode) + 1)]


def test_a_large_photograph_takes_little_room(tmp_path):
    picture = np.random.default_rng(0).normal(128, 3, (300, 300, 3)).astype(np.uint8)
    env = type("Photo", (Counter,), {"render": lambda self: picture})()
    (episode,) = played(env, tmp_path / "run")
    assert np.abs(episode.frames()[3].astype(int) - picture).mean() < 3
    assert len(episode._stored.film_part("_film/bytes")) < 6 * picture.nbytes / 8


@pytest.mark.parametrize(
    ("way", "said", "kept"),
    [("raises", "no screen", 0), ("none", "returned None", 0), ("late", "no screen", 1)],
)
def test_a_render_that_fails_is_a_gap(tmp_path, cli, way, said, kept):
    run = played(Counter(render=way), tmp_path / "run")
    assert (len(run), [each.length for each in run.summaries]) == (kept, [5])
    shown = cli("show", tmp_path / "run")
    assert said in " ".join((shown.out + shown.err).split())
    if kept:
        said = cli("video", tmp_path / "run", "0:0", "--out", tmp_path / "a.mp4").err
        assert "It ends after 3 of 6 frames" in said
        assert len(decode(tmp_path / "a.mp4")) == 3


def test_an_endless_episode_is_not_filmed_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(film, "MAX_BYTES", 500)
    assert 3 < len(played(Counter(length=40), tmp_path)[0].frames(view="film")) < 10


@pytest.mark.parametrize(
    ("mode", "share", "message"),
    [(None, 5, "film is 5"), (None, "yes", "film is 'yes'"), ("human", True, "has 'human'")],
)
def test_what_cannot_be_filmed_is_refused(tmp_path, mode, share, message):
    with pytest.raises(ValueError, match=message):
        wrap(Counter(render_mode=mode), tmp_path, film=share)
