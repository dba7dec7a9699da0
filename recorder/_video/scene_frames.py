"""Frames drawn from the stored MuJoCo scene and the episode's poses. This needs no env."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError, MissingExtra, require
from recorder._data.footage import LOOKS, POSE
from recorder._envs.scene import MAX_BYTES, load_scene
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import DrawnFrames, NoFrames, choose_camera
from recorder._video.opengl import choose_opengl, drawing_with_mujoco, opengl_advice

_SIDE = 480
_MAX_SHADOW_SIDE = 2048
_FAR = 1e6
"""A pose past this has blown up, and has no picture."""


class SceneFrames(DrawnFrames):
    """The T + 1 frames of a scene. A frame whose pose is unknown repeats the nearest before it."""

    view, source = "scene", "the stored scene and poses"

    def __init__(self, episode: StoredEpisode, camera: str | None = None) -> None:
        self._episode, name = episode, f"episode {episode.summary.id}"
        if not episode.scene:
            raise NoFrames(
                f"Episode {episode.summary.id} has no scene. For a MuJoCo model, record with "
                "scene= and a column qpos."
            )
        self._mujoco = _import_mujoco(name)
        try:
            self._model = model = load_scene(episode.scene_file(MAX_BYTES))
        except InputError as error:
            raise NoFrames(f"There is no picture of {name}. {error}") from None
        self.cameras = [model.camera(n).name for n in range(model.ncam) if model.camera(n).name]
        if camera is not None and not self.cameras:
            raise InputError(f"camera is {camera!r}, but the scene of {name} has no named camera.")
        self.camera = None if camera is None else choose_camera(episode, self.cameras, camera)
        self._poses = {field: self._pose(field) for field in POSE if self._column(field)}
        if "qpos" not in self._poses:
            raise NoFrames(f"The scene of {name} needs a column qpos, which the episode lacks.")
        self.note = " ".join(self._remarks(self._change_looks())) or None

    def __len__(self) -> int:
        return len(self._episode) + 1

    def steps(self) -> Generator[Callable[[], Any]]:
        model, data = self._model, self._mujoco.MjData(self._model)
        model.vis.global_.offwidth = model.vis.global_.offheight = _SIDE
        model.vis.quality.shadowsize = min(model.vis.quality.shadowsize, _MAX_SHADOW_SIDE)
        model.vis.quality.offsamples = min(model.vis.quality.offsamples, 4)
        with self._opengl():
            renderer = self._mujoco.Renderer(model, _SIDE, _SIDE, max(10_000, 2 * model.ngeom))
        with closing(renderer):
            self._place(data, 0)
            look = self._cameraman(data)
            for step in range(len(self)):
                yield functools.partial(self._draw, renderer, data, look, step)

    def _draw(self, renderer: Any, data: Any, look: Callable[[], Any], step: int) -> Any:
        self._place(data, step)
        with self._opengl():
            renderer.update_scene(data, look())
            return renderer.render()

    def _place(self, data: Any, step: int) -> None:
        for field, (rows, _) in self._poses.items():
            getattr(data, field)[:] = rows[step]
        for stage in ("mj_kinematics", "mj_comPos", "mj_camlight", "mj_flex", "mj_tendon"):
            getattr(self._mujoco, stage)(self._model, data)

    def _cameraman(self, data: Any) -> Callable[[], Any]:
        """What gives each frame's camera: the model's `track`, or one that follows the robot."""
        mujoco, model = self._mujoco, self._model
        if name := self.camera or ("track" if "track" in self.cameras else None):
            return lambda: name
        camera = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, camera)
        if not model.nv:
            return lambda: camera
        robot = np.bincount(model.body_rootid[model.dof_bodyid]).argmax()  # it has the most joints
        joints = model.jnt_type[model.jnt_bodyid == robot]
        travels = np.isin(
            joints, [int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)]
        )
        if not travels.any():
            return lambda: camera
        geoms = model.body_rootid[model.geom_bodyid] == robot
        apart = np.linalg.norm(data.geom_xpos[geoms] - data.subtree_com[robot], axis=1)
        camera.distance = 4 * (apart + model.geom_rbound[geoms]).max(initial=0) or camera.distance
        camera.elevation = max(camera.elevation, -20)

        def follow() -> Any:
            camera.lookat[:] = data.subtree_com[robot]
            return camera

        return follow

    def _column(self, field: str) -> str | None:
        """The column that holds a field of the poses, if the model and the episode have that."""
        path = self._episode.scene.get("columns", {}).get(field, field)
        return (
            path
            if path in self._episode.columns and (field == "qpos" or self._model.nmocap)
            else None
        )

    def _pose(self, field: str) -> tuple[Array, Array]:
        """A field's T + 1 values, and flags for the frames at which the stored one is broken."""
        episode, model, path = self._episode, self._model, str(self._column(field))
        shape = {"qpos": (model.nq,), "mocap_pos": (model.nmocap, 3)}.get(field, (model.nmocap, 4))
        rows, given = episode.read(path), episode.given(path)
        if rows.dtype.kind not in "iuf" or rows[0].size != np.prod(shape):
            raise NoFrames(
                f"The column {path} of episode {episode.summary.id} has {rows.dtype} rows of shape "
                f"{rows.shape[1:]}, and its scene needs numbers of shape {shape}."
            )
        values, known = np.zeros((len(self), *shape)), np.zeros(len(self), bool)
        first = int(episode.after_action.get(path, False))
        values[first : first + len(rows)] = rows.reshape(-1, *shape)
        known[first : first + len(rows)] = given
        if np.shape(final := episode.scene.get("final", {}).get(field)) == shape:
            values[-1], known[-1] = final, True
        is_sound = (np.abs(values) < _FAR).reshape(len(values), -1).all(axis=1)
        if not len(usable := np.flatnonzero(known & is_sound)):
            raise NoFrames(f"The column {path} of episode {episode.summary.id} has no finite row.")
        latest = np.searchsorted(usable, np.arange(len(self)), "right") - 1
        return values[usable[latest.clip(0)]], known & ~is_sound

    def _change_looks(self) -> tuple[list[str], list[str]]:
        """Make the model as it was at the episode's start. Return what is, and is not, shown."""
        shown, lost = list[str](), list[str]()
        for name, value in self._episode.scene.get("changed", {}).items():
            target = getattr(self._model, name) if name in LOOKS else None
            fits = target is not None and isinstance(value, bytes) and len(value) == target.nbytes
            if fits and target is not None:
                target[:] = np.frombuffer(value, target.dtype).reshape(target.shape)
            (shown if fits else lost).append(str(name))
        if shown:  # MuJoCo skips the offset of what it compiled as lying in its body's frame
            for flags in ("body_sameframe", "geom_sameframe", "site_sameframe"):
                getattr(self._model, flags)[:] = 0
        return shown, lost

    def _remarks(self, changed: tuple[list[str], list[str]]) -> Iterator[str]:
        for names, verb in zip(changed, ("shows", "does not show"), strict=True):
            if names:
                yield (
                    f"The model was changed while training, and the picture {verb} the "
                    f"{', '.join(names)} that the episode began with."
                )
        if self._model.nmocap and "mocap_pos" not in self._poses:
            yield "The mocap bodies stand still, since there is no column mocap_pos."
        broken = (np.flatnonzero(flags) for _, flags in self._poses.values())
        if steps := sorted(itertools.chain.from_iterable(broken)):
            yield f"The pose blows up at frame {steps[0]:,}, which repeats the last sound one."

    @contextmanager
    def _opengl(self) -> Iterator[None]:
        try:
            with drawing_with_mujoco():
                yield
        except Exception as error:  # each backend of OpenGL has errors of its own
            raise _no_opengl(f"episode {self._episode.summary.id}", error) from None


def _import_mujoco(name: str) -> Any:
    choose_opengl()
    try:
        return require("mujoco", "mujoco")
    except MissingExtra:
        raise
    except Exception as error:  # it loads the library that MUJOCO_GL names
        raise _no_opengl(name, error) from None


def _no_opengl(name: str, error: Exception) -> NoFrames:
    cause = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".")
    return NoFrames(f"MuJoCo cannot draw the scene of {name} ({cause}). {opengl_advice()}")
