"""Pictures as robots have them, and `Episode.frames` and `Episode.video`."""

import sys

import numpy as np
import pytest

from drawing_envs import Counter, bars, needs_osmesa, record_counter
from support import decode, one_episode, record_env, run

RAMP = np.tile(np.linspace(0, 1, 16), (3, 16, 1))
RGB = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("observations", RAMP * 2 - 1),
        ("observations", RAMP * 3.7 + 0.3),
        ("observations", (RAMP * 3000 + 500).astype(np.uint16)[..., None]),
        ("observations", (RAMP * 15).round().astype(np.int32)),
        ("observations", RAMP * 0.02 + 0.98),
        ("observations", np.stack([RAMP * 4.4 - 2.1] * 3, axis=1)),
        ("depth", RAMP * 0.5 + 0.2),
    ],
    ids=["-1 to 1", "metres", "millimetres", "labels", "depth buffer", "standardised", "by name"],
)
def test_values_are_scaled_to_their_range(tmp_path, name, stored):
    frames = one_episode(tmp_path, {name: stored}).frames()
    assert frames.shape == (3, 16, 16, 3)
    assert np.abs(frames - 255 * RAMP[..., None]).max() <= 1


def test_the_range_is_the_whole_episodes_and_holes_do_not_spoil_it(tmp_path):
    depth = np.full((100, 8, 8), 2.0, np.float32)
    depth[90], depth[0, 0, :2] = 6.0, (np.nan, np.inf)
    episode = one_episode(tmp_path, {"obs": depth}, final_observation=np.full((8, 8), 7.0, "f4"))
    frames = episode.frames()[..., 0]
    assert frames[0, 0, :3].tolist() == [0, 255, 0]
    assert frames[[90, 100], 0, 0].tolist() == [204, 255]


def test_rgb_is_preferred_and_a_camera_can_be_named(tmp_path, cli):
    depth = (RAMP * 4000).astype(np.int16)
    cameras = {"base": {"depth": depth, "rgb": RGB}, "wrist": {"depth": depth, "rgb": 255 - RGB}}
    episode = one_episode(tmp_path, {"observations": cameras, "saliency": RGB // 2})
    assert (episode.frames() == RGB).all()
    assert (episode.frames(camera="wrist") == 255 - RGB).all()
    assert (episode.frames(camera="saliency") == RGB // 2).all()
    out = tmp_path / "depth.mp4"
    cli("video", tmp_path, "0:0", "--out", out, "--camera", "wrist/depth")
    assert np.abs(decode(out)[0][::32, ::32, 0] - 255 * RAMP[0]).max() < 6
    said = cli("video", tmp_path, "0:0", "--out", out, "--camera", "head", status=2).err
    assert "no camera 'head', only observations/base/rgb, observations/wrist/rgb" in said


def test_frames_and_video_show_the_game_or_the_agents_view(tmp_path):
    episode = record_counter(tmp_path)[0]
    expected = np.array([bars(step) for step in range(6)])[..., None]
    assert np.array_equal(episode.frames(), expected * [1, 0, 0])
    assert np.array_equal(episode.frames(view="agent"), expected * [1, 1, 1])
    assert len(decode(episode.video(str(tmp_path / "a.mp4"), curves="rewards"))) == 6
    with pytest.raises(ValueError, match="view is 'rgb', expected one of auto, film, game, scene"):
        episode.frames(view="rgb")
    with pytest.raises(ValueError, match=r"expected a name that ends in \.mp4"):
        episode.video(tmp_path / "a.gif")


@pytest.mark.parametrize(
    ("render", "reason"),
    [
        ("raises", "cannot draw frame 0 (RuntimeError: no screen here)."),
        ("late", "cannot draw frame 3 (RuntimeError: no screen here)."),
        ("none", "cannot draw frame 0 (render() returned None)."),
    ],
)
def test_a_failing_renderer_gives_the_stored_frames_or_one_line(
    tmp_path, cli, caplog, render, reason
):
    episode, out = record_counter(tmp_path, render=render)[0], tmp_path / "a.mp4"
    assert np.array_equal(episode.frames(), episode.frames(view="agent"))
    assert reason in caplog.text
    assert "6 frames of the agent view" in cli("video", tmp_path, "0:0", "--out", out).out
    said = cli("video", tmp_path, "0:0", "--out", out, "--view", "game", status=2).err
    assert said == f"error: The env of episode 0:0 {reason}\n"


def test_one_bad_frame_costs_one_frame(tmp_path, caplog):
    depth = RAMP.astype(np.float32)
    depth[[0, 2]] = np.nan
    episode = one_episode(tmp_path / "stored", {"depth": depth})
    assert episode.frames().max(axis=(1, 2, 3)).tolist() == [0, 255, 0]
    assert len(decode(episode.video(tmp_path / "a.mp4"))) == 3
    frames = record_counter(tmp_path / "replayed", render="once")[0].frames()
    assert np.array_equal(frames[..., 0], [bars(step) for step in (0, 1, 2, 0, 4, 5)])
    assert not frames[..., 1].any()  # still the game, which is red
    assert "Frame 3 of episode 0:0 is bad" in caplog.text


def hopper_videos(folder, backend):
    record_env(folder, "Hopper-v5", steps=3, max_episode_steps=3)
    command = [sys.executable, "-m", "recorder", "video", folder, "--out", folder / "videos"]
    return run(command, env={"MUJOCO_GL": backend, "DISPLAY": "", "WAYLAND_DISPLAY": ""})


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["glfw", "misspelt"])
def test_mujoco_without_opengl_names_its_setting_in_one_line_an_episode(tmp_path, backend):
    result = hopper_videos(tmp_path, backend)
    assert result.returncode == 2
    assert [f"MUJOCO_GL is {backend}" in line for line in result.stderr.splitlines()] == [True] * 2
    assert not result.stdout


@pytest.mark.slow
@needs_osmesa
def test_mujoco_renders_without_a_display(tmp_path):
    assert "Wrote 2 videos" in hopper_videos(tmp_path, "osmesa").stdout
    frames = np.array(decode(tmp_path / "videos" / "episode_0_1.mp4"))
    assert frames.shape == (4, 480, 480, 3)
    assert frames.std() > 20


@pytest.mark.parametrize("view", ["auto", "game", "agent"])
def test_a_clip_is_a_slice_of_the_frames(tmp_path, view):
    episode = record_counter(tmp_path)[0]
    whole = episode.frames(view=view)
    for start, stop in [(2, 4), (5, None), (3, 99), (-2, None), (0, -1), (-99, 1)]:
        assert np.array_equal(episode.frames(view=view, start=start, stop=stop), whole[start:stop])
    for start, stop in [(6, None), (3, 3), (4, 2)]:
        with pytest.raises(ValueError, match="leaves no frame: episode 0:0 has frames 0 to 5"):
            episode.frames(view=view, start=start, stop=stop)
    with pytest.raises(TypeError, match=r"stop is 2\.5, expected an int"):
        episode.frames(view=view, stop=2.5)


def test_a_clip_draws_only_its_frames_and_its_cursor_stands_at_their_steps(tmp_path, cli):
    episode, out = record_counter(tmp_path)[0], tmp_path / "clip.mp4"
    whole = np.array(decode(episode.video(out, curves="rewards")), int)
    Counter.drawn.clear()
    said = cli("video", tmp_path, "0:0", "--out", out, "--start", -4, "--stop", 4).out
    assert "2 frames of the game view" in said
    assert [step for _, step in Counter.drawn] == [2, 3]
    clip = np.array(decode(episode.video(out, curves="rewards", start=2, stop=4)), int)
    assert np.abs(clip - whole[2:4]).max() < 80 < np.abs(clip - whole[:2])[:, :, 512:].max()


FAR_ROBOT = """
import sys, gymnasium, numpy as np
from recorder import open_run, wrap

def render(**options):
    env = gymnasium.make("Swimmer-v5", render_mode="rgb_array", **small, **options)
    env.reset(seed=1)
    return env.render()

# This much noise starts the robot metres away from where the default camera looks.
small = {"width": 48, "height": 48, "reset_noise_scale": 3.0, "max_episode_steps": 1}
own = {"default_camera_config": {"distance": 9.0}}
follows_already = gymnasium.make("Swimmer-v5").unwrapped.mujoco_renderer.camera_id == 0  # as in 1.2
assert np.array_equal(render(), render(camera_name="track")) == follows_already
for name, options, expected in [("a", {}, {"camera_name": "track"}), ("b", own, own)]:
    env = gymnasium.make("Swimmer-v5", **small, **options)
    with wrap(env, f"{sys.argv[1]}/{name}", on_error="raise") as env:
        env.reset(seed=1)
        env.step(np.zeros(2, np.float32))
    assert np.array_equal(open_run(f"{sys.argv[1]}/{name}")[0].frames()[0], render(**expected))
"""


@pytest.mark.slow
@needs_osmesa
def test_the_camera_follows_a_robot_unless_the_env_chose_one(tmp_path):
    result = run([sys.executable, "-c", FAR_ROBOT, tmp_path], env={"MUJOCO_GL": "osmesa"})
    assert result.returncode == 0, result.stderr
