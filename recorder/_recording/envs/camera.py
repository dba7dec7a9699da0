"""A camera on one env: it notes MuJoCo's poses and takes film, wherever that env runs."""

import functools
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from recorder._base.errors import InputError
from recorder._data.footage import LOOKS, POSE
from recorder._envs.scene import Scene, pack_scene
from recorder._recording.envs.film import Budget, Film, film_share
from recorder._recording.footage import Footage, check_room, given_scene
from recorder._recording.settings import Settings

_MOST_SCENES = 16
_MAX_LOOK_BYTES = 2**20


class CameraPlan(NamedTuple):
    """The `scene` and `film` arguments of `wrap`."""

    scene: Scene | None = None
    finds_scene: bool = True
    """Whether a Gymnasium MuJoCo env gives its own scene."""
    film: float = 0.0
    """The share of the time."""
    folder: Path = Path()
    max_size: int | None = None

    @classmethod
    def checked(cls, scene: Any, film: Any, env: Any, settings: Settings) -> "CameraPlan":
        """The plan, or an error that names a bad argument."""
        given, share = given_scene(scene, settings.max_size), film_share(film, env)
        return cls(given, scene is None, share, settings.folder, settings.max_size)

    def camera(self, env: Any, *, is_batch: bool = False) -> "Camera | None":
        """A camera for this env, if there is anything to take. It films the first of a batch."""
        base = env.unwrapped
        has_scene = self.scene or (self.finds_scene and hasattr(base, "fullpath"))
        has_poses = bool(has_scene) and not is_batch and _is_mujoco(base)
        return Camera(self, has_poses, is_batch) if has_poses or self.film else None


class Camera:
    """Fills one `Footage` an episode. It keeps no env alive, and a copy of it is None."""

    def __init__(self, plan: CameraPlan, has_poses: bool, is_batch: bool) -> None:
        self._plan, self._is_batch = plan, is_batch
        self._stage = _Stage(plan) if has_poses else None
        self._budget = Budget.of(plan.folder) if plan.film else None
        self.footage = Footage()
        self._film: Film | None = None
        self._find_env: Any = None
        self._pose: list[memoryview] = []
        """Empty while no poses are noted."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def begin(self, env: Any) -> None:
        """The env has been reset."""
        self.stop()
        self.footage = self._stage.footage(env.unwrapped) if self._stage else Footage()
        if self._stage and self.footage.scene:
            self._pose = self._stage.pose
        if self._budget and self._budget.begin():
            self._film = Film(self._budget, self._plan.film, self._plan.folder)
            self._find_env = weakref.ref(env)
        self.shoot()

    def shoot(self) -> None:
        """The env has taken a step."""
        if self._pose:
            self.footage.add_pose(b"".join(self._pose))
        if film := self._film:
            try:
                self.footage.add_frame(film.frame(self._find_env(), is_batch=self._is_batch))
            except InputError as error:
                self.footage.add_fault(str(error))
                self._film = None
            if film.is_full:
                self._film = None

    def stop(self) -> None:
        """Take nothing more until the next reset."""
        if self._film and self._film.frames == 1:
            self._film.call_off()
        self._film, self._pose = None, []


class _Stage:
    """The MuJoCo model of one env, and its scene."""

    def __init__(self, plan: CameraPlan) -> None:
        self._plan = plan
        self._model: Any = None
        self._data: Any = None
        self.pose: list[memoryview] = []
        """MuJoCo's own memory of the pose, and below of the looks, which is quick to read."""
        self._looks: dict[str, memoryview] = {}
        self._last_looks: tuple[bytes, dict[str, bytes | None]] = b"", {}
        self._scenes = set[str]()
        self._scene: Scene | None = None
        self._why_no_scene = ""

    def footage(self, base: Any) -> Footage:
        """Footage with the scene as it is now. Some envs load another model at a reset."""
        model, data = base.model, base.data
        if data is not self._data:
            self._data, self.pose = data, list(_views(data, POSE).values())
        if model is not self._model:
            self._model, self._looks, self._last_looks = model, _views(model, LOOKS), (b"", {})
            try:
                self._scene = self._scene_of(base)
            except (InputError, OSError) as error:
                self._scene, self._why_no_scene = None, str(error)
        if (scene := self._scene) is None:
            return Footage(why_no_scene=self._why_no_scene)
        if (looks := b"".join(self._looks.values())) != self._last_looks[0]:
            changed = {k: bytes(x) for k, x in self._looks.items() if bytes(x) != scene.looks[k]}
            small = {k: x if len(x) <= _MAX_LOOK_BYTES else None for k, x in changed.items()}
            self._last_looks = looks, small
        return Footage(scene, self._last_looks[1])

    def _scene_of(self, base: Any) -> Scene:
        model, scene = base.model, self._plan.scene
        if scene is None:
            if len(self._scenes) >= _MOST_SCENES:
                raise InputError(f"The env has loaded more than {_MOST_SCENES} models.")
            path = os.path.abspath(base.fullpath)
            scene = _packed(path, Path(path).stat().st_mtime_ns, model.ngeom, model.nmeshvert)
            check_room(scene, self._plan.max_size)
            self._scenes.add(scene.name)
        is_alike = len(scene.looks["geom_size"]) == model.geom_size.nbytes or self._plan.scene
        if not (is_alike and scene.shapes["qpos"] == (model.nq,)) or (
            scene.shapes["mocap_pos"] != (model.nmocap, 3)
        ):
            raise InputError("The env's model is not that of the XML: pass its MjSpec as scene=.")
        return scene


@functools.lru_cache(maxsize=4)
def _packed(path: str, *version: int) -> Scene:
    """Many envs of one process come from the same file."""
    return pack_scene(path)


def _views(owner: Any, names: Sequence[str]) -> dict[str, memoryview]:
    arrays = {name: getattr(owner, name) for name in names}
    return {name: memoryview(array).cast("B") for name, array in arrays.items() if array.size}


def _is_mujoco(base: Any) -> bool:
    kinds = (type(getattr(base, name, None)).__name__ for name in ("model", "data"))
    return tuple(kinds) == ("MjModel", "MjData")
