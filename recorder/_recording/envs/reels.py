"""Bring the footage of a vector env's episodes to its recording, also out of workers."""

import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from recorder._envs.scene import Scene
from recorder._recording.envs.camera import Camera
from recorder._recording.footage import Footage, Shots


class _Opening(NamedTuple):
    """The arguments of a new `Footage`. A scene that was sent before goes by its name."""

    scene: Scene | str | None
    changed: Any
    why_no_scene: str


Message = _Opening | Shots


class Outbox:
    """What the camera in a worker has taken, until an info carries it to the vector env."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._scenes: set[str] = set()

    def put(self, footage: Footage, *, is_new: bool) -> None:
        """Take the latest shots out of `footage`."""
        if is_new:
            scene = footage.scene
            sent = scene.name if scene and scene.name in self._scenes else scene
            self._scenes.update([scene.name] if scene else ())
            self._messages.append(_Opening(sent, footage.changed, footage.why_no_scene))
        self._messages.append(footage.take())

    def take(self) -> list[Message]:
        """The messages since the last call."""
        messages, self._messages = self._messages, []
        return messages


class Inbox:
    """Puts the messages of the workers together again."""

    def __init__(self) -> None:
        self.latest: dict[int, Footage] = {}
        """By env, the footage since its last reset."""
        self._scenes: dict[str, Scene] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Inbox, ()

    def put(self, env: int, messages: list[Message]) -> None:
        """Take in what one worker has sent."""
        for message in messages:
            if isinstance(message, _Opening):
                scene, changed, why = message
                if isinstance(scene, Scene):
                    scene = self._scenes.setdefault(scene.name, scene).name
                self.latest[env] = Footage(self._scenes.get(scene or ""), changed, why)
            elif env in self.latest:
                self.latest[env].extend(message)


class Reels:
    """The footage of the episodes that are being recorded. An autoreset has begun newer ones.

    A copy of it is None.
    """

    def __init__(
        self, env: Any, latest: Callable[[int], Footage | None], camera: Camera | None
    ) -> None:
        """A vector env that has no single envs to tap has one `camera`, which films its first."""
        self._find_env, self._latest, self._camera = weakref.ref(env), latest, camera
        self.running: dict[int, Footage | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def note_step(self, idle: Collection[int], started: Collection[int]) -> None:
        """The envs have stepped, short of those that were `idle` or now show a new episode."""
        if self._camera and 0 not in idle and 0 not in started:
            self._camera.shoot()

    def begin(self, envs: Iterable[int]) -> None:
        """These envs have begun an episode."""
        for env in envs:
            if self._camera is None:
                self.running[env] = self._latest(env)
            elif env == 0:
                self._camera.begin(self._find_env())
                self.running[env] = self._camera.footage
