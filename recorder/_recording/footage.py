"""The poses and the film of a running episode, and how they join its columns if it is kept."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from recorder._base.errors import InputError
from recorder._data.footage import FILM_BYTES, FILM_ENDS, POSE, SCENE, pack_bytes
from recorder._data.packing import PackedEpisode, pack_array
from recorder._data.summary import FILMED
from recorder._envs.scene import Scene, pack_scene
from recorder._recording.buffers.finished import Finished, Setup
from recorder._recording.run_recorder import RunRecorder
from recorder._storage.json_values import exact_json

Shots = tuple[bytes, list[bytes], str]
"""Some poses, some frames, and why the film has ended, if it has failed."""

_MAX_POSE_BYTES = 64 * 2**20
_NO_SCENE = "episodes lack their scene"
_SCENES_IN_A_RUN = 8


class Footage:
    """One pose, and perhaps one frame, for the reset and for each step since."""

    def __init__(
        self,
        scene: Scene | None = None,
        changed: Mapping[str, bytes | None] | None = None,
        why_no_scene: str = "",
    ) -> None:
        """`changed` has the fields in which the env's model differs from the `scene`."""
        self.scene, self.changed, self.why_no_scene = scene, changed, why_no_scene
        self.frames: list[bytes] = []
        self.fault, self._poses = "", bytearray()

    def add_pose(self, pose: bytes) -> None:
        """Add the fields of `POSE`, as float64."""
        if len(self._poses) < _MAX_POSE_BYTES:
            self._poses += pose

    def add_frame(self, file: bytes) -> None:
        """Add a frame of the film."""
        self.frames.append(file)

    def add_fault(self, text: str) -> None:
        """Say why the film ends here."""
        self.fault = text

    def take(self) -> Shots:
        """All that was added since the last call, which a worker sends to its vector env."""
        shots = bytes(self._poses), self.frames, self.fault
        self._poses, self.frames, self.fault = bytearray(), [], ""
        return shots

    def extend(self, shots: Shots) -> None:
        """Add what a worker has taken."""
        self.add_pose(shots[0])
        self.frames += shots[1]
        self.fault = self.fault or shots[2]

    def poses(self, scene: Scene, count: int) -> dict[str, Any]:
        """By field, the first `count` poses, or all if there are fewer."""
        sizes, fields, first = [math.prod(scene.shapes[name]) for name in POSE], {}, 0
        with np.errstate(over="ignore", invalid="ignore"):
            rows = np.frombuffer(self._poses).reshape(-1, sum(sizes))[:count].astype(np.float32)
        for name, size in zip(POSE, sizes, strict=True):
            if size:
                fields[name] = rows[:, first : first + size].reshape(len(rows), *scene.shapes[name])
            first += size
        return fields


def given_scene(scene: Any, max_size: int | None) -> Scene | None:
    """The `scene` argument of a hook, packed."""
    packed = None if scene is None or scene is False else pack_scene(scene)
    if packed:
        check_room(packed, max_size)
    return packed


def check_room(scene: Scene, max_size: int | None) -> None:
    """Refuse a scene that would leave little room for episodes."""
    if max_size and _SCENES_IN_A_RUN * len(scene.data) > max_size:
        raise InputError(
            f"The scene takes {len(scene.data):,} bytes in each process's file, expected at most "
            "an eighth of max_size: raise that, or pass scene=False."
        )


def take_with_footage(
    run: RunRecorder,
    finished: Finished,
    scene: Scene | None,
    footage_of: Callable[[int], Footage | None] | None = None,
    urged: Mapping[int, str] | None = None,
    **how: bool,
) -> None:
    """`run.take`, which also keeps the filmed episodes, and stores what shows each kept one.

    `footage_of` takes an env's number. `scene` is for episodes with a column `qpos` of the user's.
    """
    if not (scene or footage_of):
        run.take(finished, urged, **how)
        return
    reels = [footage_of(x.env) if footage_of and x.length else None for x in finished.summaries]
    reasons = dict(urged or {})
    for summary, reel in zip(finished.summaries, reels, strict=True):
        if reel and reel.frames:
            earlier = reasons.get(summary.env)
            reasons[summary.env] = type(earlier)(f"{earlier}; {FILMED}") if earlier else FILMED

    def pack(at: int) -> PackedEpisode:
        episode, reel, length = finished.pack(at), reels[at], finished.summaries[at].length
        if episode.is_lost:
            return episode
        setup = run.check_open().setup
        if reel and reel.frames:
            episode = _with_film(episode, reel.frames[: length + 1], setup)
        try:
            if scene and "qpos" in episode.columns:
                return _with_scene(episode, scene, {})
            if reel and reel.scene:
                return _with_poses(episode, reel, reel.scene, length, setup)
            if why := (reel and reel.why_no_scene) or (scene and "They have no column qpos."):
                raise InputError(why)
        except InputError as error:
            run.note(_NO_SCENE, str(error))
        return episode

    run.take(finished._replace(pack=pack), reasons, **how)
    for reel in reels:
        if reel and reel.fault:
            run.fault(InputError(reel.fault), "films were cut short or lost")


def _with_film(episode: PackedEpisode, frames: list[bytes], setup: Setup) -> PackedEpisode:
    ends = np.cumsum([len(each) for each in frames], dtype=np.int64)
    film = {
        FILM_BYTES: pack_bytes(b"".join(frames), setup.store),
        FILM_ENDS: pack_array(ends, setup.codec, setup.store),
    }
    return replace(episode, columns=episode.columns | film)


def _with_poses(
    episode: PackedEpisode, reel: Footage, scene: Scene, length: int, setup: Setup
) -> PackedEpisode:
    """The poses become columns, under other names if the user's own have these."""
    poses, columns = reel.poses(scene, length + 1), dict(episode.columns)
    if len(poses.get("qpos", ())) <= length:
        raise InputError(f"An episode's poses take more than {_MAX_POSE_BYTES >> 20} MiB.")
    taken = {path.partition("/")[0] for path in columns}
    names = {name: f"{SCENE}_{name}" if name in taken else name for name in poses}
    for name, rows in poses.items():
        columns[names[name]] = pack_array(rows[:-1], setup.codec, setup.store)
    facts: dict[str, Any] = {"final": {name: rows[-1].tolist() for name, rows in poses.items()}}
    if renamed := {name: path for name, path in names.items() if name != path}:
        facts["columns"] = renamed
    if reel.changed:
        facts["changed"] = reel.changed
    return _with_scene(replace(episode, columns=columns), scene, facts)


def _with_scene(episode: PackedEpisode, scene: Scene, facts: dict[str, Any]) -> PackedEpisode:
    found = episode.columns[facts.get("columns", {}).get("qpos", "qpos")].shape[1:]
    if math.prod(found) != math.prod(scene.shapes["qpos"]):
        raise InputError(f"qpos has rows of shape {found}, and the scene {scene.shapes['qpos']}.")
    encode = exact_json if "changed" in facts else json.dumps  # the second is much quicker
    attributes = {**episode.attributes, SCENE: str(encode({"name": scene.name, **facts}))}
    return replace(episode, attributes=attributes, scene=(scene.name, scene.data))
