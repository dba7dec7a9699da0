import copy
import io
import shutil
import sys
import zipfile
from contextlib import closing

import gymnasium
import h5py
import mujoco
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from PIL import Image

from drawing_envs import needs_osmesa
from recorder import Recorder, open_run, wrap
from recorder._envs import scene as scenes
from recorder._envs.scene import load_scene, pack_scene
from support import ROOT, add_episode, chunk_place, keep_all, run

TETRAHEDRON = "v 0 0 0\nv .4 0 0\nv 0 .3 0\nv 0 0 .2\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
ROBOT = """<mujoco><compiler meshdir="parts" texturedir="parts"/>
<asset>
  <mesh file="hull.obj"/><texture name="paint" type="cube" file="red.png"/>
  <material name="paint" texture="paint"/><model name="arm" file="../far/arm.xml"/>
</asset>
<worldbody><light pos="0 0 3" directional="true"/>
  <body name="goal" mocap="true" pos="0 0 .5"><geom size=".1" rgba="0 1 0 1"/></body>
  <body><freejoint/><geom type="mesh" mesh="hull" material="paint"/>
    <attach model="arm" body="hand" prefix="left"/></body>
</worldbody></mujoco>"""
ARM = """<mujoco><compiler meshdir="parts"/>
<asset><mesh name="hand" file="hand.obj" scale=".5 .5 1"/></asset>
<worldbody><body name="hand"><geom type="mesh" mesh="hand" pos="-.2 0 0"/></body></worldbody>
</mujoco>"""


@pytest.fixture
def robot(tmp_path):
    """A model with an include, a mesh, a texture, a mocap body, and a part from another folder."""
    top = tmp_path / "model"
    for name, text in {
        "scene.xml": '<mujoco><include file="robot/robot.xml"/></mujoco>',
        "robot/robot.xml": ROBOT,
        "parts/hull.obj": TETRAHEDRON,
        "far/arm.xml": ARM,
        "far/parts/hand.obj": TETRAHEDRON,
    }.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    Image.new("RGB", (4, 4), "red").save(top / "parts/red.png")
    return top / "scene.xml"


def corners(model):
    """The places of all meshes' vertices."""
    data, found = mujoco.MjData(model), []
    mujoco.mj_kinematics(model, data)
    for geom in np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_MESH):
        first = model.mesh_vertadr[model.geom_dataid[geom]]
        turn = data.geom_xmat[geom].reshape(3, 3)
        found.append(model.mesh_vert[first : first + 4] @ turn.T + data.geom_xpos[geom])
    return np.array(found)


def drawn(code, *arguments):
    """MuJoCo chooses its OpenGL as it is imported, so drawing takes a process of its own."""
    env = {"MUJOCO_GL": "osmesa", "PYTHONPATH": str(ROOT / "tests")}
    result = run([sys.executable, "-c", code, *arguments], env=env)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("as_spec", [False, True])
def test_a_scene_is_whole_without_its_files(robot, as_spec):
    model = mujoco.MjModel.from_xml_path(str(robot))
    data = pack_scene(mujoco.MjSpec.from_file(str(robot)) if as_spec else robot).data
    shutil.rmtree(robot.parent)
    loaded = load_scene(data)
    assert corners(model).shape == (2, 4, 3)
    np.testing.assert_allclose(corners(loaded), corners(model), atol=1e-5)
    assert (loaded.nmocap, loaded.tex_data[:3].tolist()) == (1, [255, 0, 0])


@pytest.mark.filterwarnings("error:compiler attribute")
def test_a_deprecation_in_the_envs_model_is_no_fault_of_recording(tmp_path):
    with wrap(gymnasium.make("HalfCheetah-v5"), tmp_path, keep=keep_all, on_error="raise") as env:
        env.reset()
        env.step(env.action_space.sample())
    assert "qpos" in open_run(tmp_path)[0].columns


def zipped(xml, **files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"scene.xml": f"<mujoco>{xml}</mujoco>", **files}.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ('<include file="{top}/far/arm.xml"/>', "the element <include>"),
        ('<asset><mesh file="{top}/parts/hull.obj"/></asset>', "points outside it"),
        ('<asset><texture type="cube" fileup="{top}/parts/red.png"/></asset>', "points outside"),
        ('<asset><model file="{top}/far/arm.xml"/></asset>', "the element <model>"),
        ('<compiler meshdir="{top}"/>', "points outside it"),
        ('<extension><plugin plugin="mujoco.pid"/></extension>', "the element <extension>"),
        ('<asset><texture builtin="flat" width="99999" height="99999"/></asset>', "pixels"),
        ("<worldbody>", "mismatched tag"),
    ],
)
def test_a_stored_scene_is_data(robot, xml, message):
    with pytest.raises(ValueError, match=f"The scene is refused.*{message}"):
        load_scene(zipped(xml.format(top=robot.parent)))


def test_a_scene_that_is_too_large_or_no_model_is_refused_at_once(robot, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="an eighth of max_size"):
        Recorder(tmp_path / "run", 1, scene=big_robot(robot), max_size="1MB")
    with pytest.raises(TypeError, match="scene is a MjModel, expected the path"):
        Recorder(tmp_path / "run", 1, scene=mujoco.MjModel.from_xml_path(str(robot)))
    with pytest.raises(ValueError, match="MuJoCo cannot load the scene"):
        wrap(gymnasium.make("CartPole-v1"), tmp_path / "run", scene=tmp_path / "absent.xml")
    monkeypatch.setattr(scenes, "_MAX_UNPACKED_BYTES", 10**6)
    with pytest.raises(ValueError, match="2 MB unpacked, expected at most"):
        load_scene(zipped("", **{"0.obj": bytes(2 * 10**6)}))
    assert not (tmp_path / "run").exists()


def big_robot(robot):
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    Image.fromarray(noise).save(robot.parent / "parts/red.png")
    return robot


def test_an_attribute_that_this_mujoco_does_not_know_is_passed_over():
    assert load_scene(zipped('<worldbody><geom size="1" sheen="2"/></worldbody>')).ngeom == 1


def check_hopper(folder, count):
    """Hopper observes its qpos, short of the first number."""
    episodes = open_run(folder)
    assert len(episodes) >= count
    for episode in episodes:
        assert episode["qpos"].dtype == np.float32
        np.testing.assert_array_equal(
            episode["qpos"][:, 1:], np.float32(episode["observations"][:, :5])
        )
        final = episode._stored.scene["final"]["qpos"]
        np.testing.assert_array_equal(final[1:], np.float32(episode.final_observation[:5]))
    with h5py.File(folder / "episodes_0.hdf5") as file:
        assert len(file["scenes"]) == 1


def test_a_mujoco_env_stores_the_pose_of_each_observation(tmp_path):
    with wrap(gymnasium.make("Hopper-v5"), tmp_path, keep=keep_all, on_error="raise") as env:
        env.reset(seed=0)
        for step in range(70):
            copy.deepcopy(env).step(np.ones(3)) if step == 5 else None
            if any(env.step(np.ones(3))[2:4]) or step == 3:
                env.reset()
    check_hopper(tmp_path, 4)


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_each_env_of_a_vector_env_does_so_too(tmp_path, kind, mode):
    envs = gymnasium.make_vec("Hopper-v5", 2, kind, vector_kwargs={"autoreset_mode": mode})
    with closing(wrap(envs, tmp_path, keep=keep_all, on_error="raise")) as envs:
        envs.reset(seed=0)
        for step in range(50):
            info = envs.step(np.array([[1.0] * 3, [-1.0] * 3]))[4]
            assert "recorder" not in str(info)
            if step == 30:
                envs.reset()
    check_hopper(tmp_path, 6)


def hop(folder, **options):
    with wrap(gymnasium.make("Hopper-v5"), folder, on_error="raise", **options) as env:
        env.reset(seed=0)
        env.step(np.ones(3))
    return open_run(folder)[0]


def test_a_column_of_the_users_keeps_its_name_and_the_scene_can_be_left_out(tmp_path):
    episode = hop(tmp_path / "own", columns=lambda observation, info: {"qpos": 7})
    assert (episode["qpos"].tolist(), episode["scene_qpos"].shape) == ([7], (1, 6))
    assert "qpos" not in hop(tmp_path / "none", scene=False)


def test_a_scene_without_a_fitting_qpos_is_a_gap(robot, tmp_path, cli):
    for name, columns, said in [
        ("a", {"pose": np.zeros((2, 7))}, "They have no column qpos"),
        ("b", {"qpos": np.zeros((2, 3))}, "qpos has rows of shape (3,), and the scene (7,)"),
    ]:
        with Recorder(tmp_path / name, 1, scene=robot) as recorder:
            add_episode(recorder, columns)
        shown = cli("show", tmp_path / name)
        assert said in " ".join((shown.out + shown.err).split())


def record_flight(folder, robot, episodes=1, **options):
    """The robot flies far away. The goal is beside it only in the second row."""
    qpos = np.float32([[x, 0, 0, 1, 0, 0, 0] for x in (0, 50, 100, np.nan)])
    goal = np.float32([[[x, 0, 0.4]] for x in (900, 50, 900, 900)])
    with Recorder(folder, 1, keep=keep_all, scene=robot, **options) as recorder:
        for _ in range(episodes):
            add_episode(recorder, {"qpos": qpos, "mocap_pos": goal, "rewards": np.ones(4)})


@pytest.mark.parametrize(
    "flags", ["", "--limit 1", "--drop rewards", "--max-size 1MB", "--salvage", "{run}2"]
)
def test_every_kind_of_copy_keeps_the_scene(robot, tmp_path, cli, flags):
    record_flight(tmp_path / "run", robot, 2)
    record_flight(tmp_path / "run2", robot)
    words = flags.format(run=tmp_path / "run").split()
    cli("copy", tmp_path / "run", *words, "--out", tmp_path / "copy")
    stored = {episode._stored.scene_file() for episode in open_run(tmp_path / "copy")}
    assert stored == {pack_scene(robot).data}


def test_salvage_finds_the_scene_of_a_file_that_does_not_open(robot, tmp_path, cli):
    record_flight(tmp_path / "run", robot, 2)
    with (tmp_path / "run" / "episodes_0.hdf5").open("r+b") as file:
        file.write(bytes(1024))
    cli("copy", tmp_path / "run", "--salvage", "--out", tmp_path / "copy", status=None)
    stored = [episode._stored.scene_file() for episode in open_run(tmp_path / "copy")]
    assert stored == [pack_scene(robot).data] * 2


def test_a_scene_outlasts_rewrites_within_the_size_and_verify_checks_it(robot, tmp_path, cli):
    folder, noise = tmp_path / "run", np.random.default_rng(0).random((400, 7))
    with Recorder(folder, 1, keep=keep_all, scene=big_robot(robot), max_size="2.4MB") as recorder:
        for _ in range(150):
            add_episode(recorder, {"qpos": noise})
            assert sum(path.stat().st_size for path in folder.iterdir()) < 2.4e6
    episodes = open_run(folder)
    assert 10 < len(episodes) < 100
    assert {each._stored.scene_file() for each in episodes} == {pack_scene(robot).data}
    cli("verify", folder)
    with h5py.File(folder / "episodes_0.hdf5") as file:
        (place,) = map(chunk_place, file["scenes"].values())
    with (folder / "episodes_0.hdf5").open("r+b") as file:
        file.seek(place + 99)
        file.write(b"broken")
    assert cli("verify", folder, status=1).out.count("the scene of") == 1
    cli("copy", folder, "--salvage", "--out", tmp_path / "saved", status=None)
    assert len(open_run(tmp_path / "saved")) == len(episodes)


FLIGHT = """
import sys, numpy as np, recorder
frames = recorder.open_run(sys.argv[1])[0].frames().astype(int)
red, green = ((frames[..., n] > frames[..., 1 - n] + 40).sum(axis=(1, 2)) for n in (0, 1))
assert frames.shape == (5, 480, 480, 3) and red.min() > 2000, red
assert (green > 500).tolist() == [False, True, False, False, False], green
"""


@pytest.mark.slow
@needs_osmesa
def test_the_camera_follows_the_robot_and_mocap_bodies_move(robot, tmp_path):
    record_flight(tmp_path / "run", robot)
    shutil.rmtree(robot.parent)
    assert "The pose blows up at frame 3" in drawn(FLIGHT, tmp_path / "run").stderr


SCRIPT = """
import sys, gymnasium, numpy as np, recorder
from recorder._cli import main

class Mine(gymnasium.Wrapper):
    pass

env = Mine(gymnasium.make("Hopper-v5", render_mode="rgb_array", camera_name="track"))
with recorder.wrap(env, sys.argv[1], keep=lambda summary: True) as env:
    seen = []
    for colour in (None, [0, 0, 1, 1]):
        if colour:
            env.unwrapped.model.geom_rgba[1:] = colour
        env.reset(seed=0)
        env.step(np.ones(3))
        seen.append(env.render().astype(int))
frames = [episode.frames()[1] for episode in recorder.open_run(sys.argv[1])]
apart = [[np.abs(ours - theirs).mean() for theirs in seen] for ours in frames]
assert max(apart[0][0], apart[1][1]) < min(apart[0][1], apart[1][0]) / 3, apart
main(["video", sys.argv[1], "0:0", "--out", sys.argv[1] + "/a.mp4"])
"""


@pytest.mark.slow
@needs_osmesa
def test_the_scene_shows_what_the_env_showed_with_no_env_and_after_a_change(tmp_path):
    result = drawn(SCRIPT, tmp_path)
    assert "2 frames of the scene view, from the stored scene and poses" in result.stdout
    assert result.stderr.count("changed while training, and the picture shows the geom_rgba") == 1
    assert "cannot replay" not in result.stderr
