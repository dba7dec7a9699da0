"""A tap on each single env of a Sync or Async env. It sees what batching and autoreset hide.

Gymnasium casts each info to the first env's types, and resets an env before it copies what the
last step gave. A tap takes the place of `step` and `reset` on the env object itself: a worker's
env cannot be replaced, and a new layer in `envs.envs` would hide the user's attributes.
"""

import copy
import functools
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from recorder._base.arrays import snapshot
from recorder._envs.describe import ask_each
from recorder._envs.start import Start
from recorder._recording.envs.camera import Camera, CameraPlan
from recorder._recording.envs.outcomes import by_name, outcomes_in
from recorder._recording.envs.reels import Inbox, Outbox
from recorder._recording.envs.resets import start_after, start_before
from recorder._recording.envs.terms import Terms
from recorder._recording.footage import Footage
from recorder._storage.journal.interrupts import is_from_handler

_KEY, _SHOTS = "recorder_note", "recorder_shots"
_NO_CAMERAS = CameraPlan(finds_scene=False)


@dataclass(frozen=True, slots=True)
class Note:
    """What one env did in one call of its vector env."""

    start: Start | None = None
    """How its new episode began, if it was reset."""
    last: tuple[Any, Any] | None = None
    """Copies of the observation and the info with which its episode ended, if it did."""
    fault: str | None = None
    """Why the tap could not note all that."""
    stats: dict[str, float] | None = None
    """What its infos give the summary of the episode that ended, or that its reset cut short."""


class Tap:
    """Notes the resets and the last steps of one env."""

    def __init__(self, env: Any, *, is_same_step: bool, is_in_worker: bool) -> None:
        self._env, self._step, self._reset = env, _own(env, "step"), _own(env, "reset")
        self._is_same_step, self._is_in_worker = is_same_step, is_in_worker
        self.note, self.has_raised = Note(), False
        self._terms = Terms()
        self._info: Any = None
        """The last info of the running episode."""
        self.camera: Camera | None = None
        self._outbox: Outbox | None = None

    def point_camera(self, plan: CameraPlan) -> None:
        """Take what the plan asks for, from the next reset on."""
        self.camera = plan.camera(self._env)
        self._outbox = Outbox() if self.camera and self._is_in_worker else None

    def __getstate__(self) -> dict[str, Any]:
        """An info may hold what cannot be copied."""
        return vars(self) | {"_info": None}

    def step(self, *args: Any, **kwargs: Any) -> Any:
        """Step the env."""
        try:
            result = self._step(*args, **kwargs)
        except Exception:
            self.has_raised = True
            raise
        try:
            if camera := self.camera:
                camera.shoot()
                if self._outbox:
                    self._outbox.put(camera.footage, is_new=False)
            self._info = info = result[4]
            if info:
                self._terms.add(info)
            if not (result[2] or result[3]):
                return (
                    (*result[:4], {**info, _SHOTS: self._outbox.take()}) if self._outbox else result
                )
            observation = copy.deepcopy(result[0]) if self._is_same_step else None
            last = observation, snapshot(info, as_numpy=False)
            self.note = Note(last=last, stats=self.take_stats())
        except Exception as error:
            self.note = Note(fault=_as_fault(error))
        return result if self._is_same_step else self._with_note(result)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """Reset the env."""
        last, fault, stats, start = self.note.last, self.note.fault, self.note.stats, None
        self.has_raised = False
        try:
            stats = self.take_stats() or (stats if last and self._is_same_step else None)
            start = start_before(self._env, dict(zip(("seed",), args, strict=False), **kwargs))
        except Exception as error:
            fault = _as_fault(error)
        try:
            result = self._reset(*args, **kwargs)
        except Exception:
            self.has_raised = True
            raise
        try:
            start = start and start_after(self._env, start, result[1])
        except Exception as error:
            start, fault = None, _as_fault(error)
        try:
            if camera := self.camera:
                camera.begin(self._env)
                if self._outbox:
                    self._outbox.put(camera.footage, is_new=True)
        except Exception as error:
            fault = _as_fault(error)
        self.note = Note(start, last if self._is_same_step else None, fault, stats)
        return self._with_note(result)

    def take_note(self) -> Note:
        """The note of the last reset or end."""
        note, self.note = self.note, Note()
        return note

    def take_stats(self) -> dict[str, float] | None:
        """What the infos of the running episode give its summary. The episode is over."""
        info, totals, self._info = self._info, self._terms.totals, None
        if totals:
            self._terms = Terms()
        return by_name(outcomes_in(info, None)) | totals if info or totals else None

    def _with_note(self, result: Any) -> Any:
        """A worker sends its note in the info, out of which `Taps` takes it again."""
        if not self._is_in_worker:
            return result
        shots = {_SHOTS: self._outbox.take()} if self._outbox else {}
        return *result[:-1], {**result[-1], _KEY: self.take_note(), **shots}


class Taps:
    """The taps of one vector env. One that is neither Sync nor Async has none."""

    def __init__(self, base: Any, plan: CameraPlan = _NO_CAMERAS, *, is_same_step: bool) -> None:
        self._near: list[Tap] = []
        self._sent: dict[int, Note] = {}
        self._inbox = Inbox()
        self.has_failed = self.has_cameras = False
        if not isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            return
        is_async = isinstance(base, AsyncVectorEnv)
        for name in ("step_wait", "reset_wait") if is_async else ():
            # Beneath every vector wrapper, so that none of those sees a note either.
            setattr(base, name, functools.partial(self._wait, weakref.ref(base), name))
        if is_async:  # a step waits for each worker that films
            plan = plan._replace(film=plan.film / base.num_envs)
        answers = ask_each(base, functools.partial(_install, plan, is_same_step, is_async))
        self.has_failed = not all(answers)
        self.has_cameras = not self.has_failed and any(has_camera for _, has_camera in answers)
        self._near = [] if is_async or self.has_failed else [tap for tap, _ in answers]

    def footage(self, env: int) -> Footage | None:
        """What the camera of an env has taken since its last reset."""
        if not self._near:
            return self._inbox.latest.get(env)
        camera = self._near[env].camera
        return camera.footage if camera else None

    def notes(self, envs: Iterable[int]) -> dict[int, Note]:
        """The notes of these envs about the last call."""
        if self._near:
            return {env: self._near[env].take_note() for env in envs}
        return {env: self._sent[env] for env in envs if env in self._sent} if self._sent else {}

    def running_notes(self, envs: Iterable[int]) -> dict[int, Note]:
        """Notes for episodes that end with no call of their envs. Workers are not asked."""
        return {env: Note(stats=self._near[env].take_stats()) for env in envs if self._near}

    def raisers(self) -> list[int]:
        """The envs that have raised since their last reset, as far as that is known."""
        return [env for env, tap in enumerate(self._near) if tap.has_raised]

    def _wait(self, find_base: Callable[[], Any], name: str, *args: Any, **kwargs: Any) -> Any:
        base, self._sent = find_base(), {}
        result = getattr(type(base), name)(base, *args, **kwargs)
        if _KEY in (info := result[-1]):
            notes, given = info.pop(_KEY), info.pop(f"_{_KEY}")
            self._sent = {env: notes[env] for env in given.nonzero()[0].tolist()}
        if _SHOTS in info:
            del info[f"_{_SHOTS}"]
            for env, messages in enumerate(info.pop(_SHOTS).tolist()):
                self._inbox.put(env, messages or [])
        return result


def _as_fault(error: Exception) -> str:
    """An error of the tap's as text. What the program's own signal handler has raised goes on."""
    if is_from_handler(error):
        raise error
    return repr(error)


def _own(env: Any, name: str) -> Callable[..., Any]:
    """A method of `env`, in a form that a pickle does not mistake for the tap's."""
    method: Callable[..., Any] = getattr(env, name)
    is_of_class = getattr(method, "__func__", None) is getattr(type(env), name)
    return functools.partial(getattr(type(env), name), env) if is_of_class else method


def _install(plan: CameraPlan, is_same_step: bool, is_in_worker: bool, env: Any) -> Any:
    """The tap of an env, unless it is in a worker, and whether it has a camera. None for no tap."""
    tap = getattr(env.step, "__self__", None)
    if not isinstance(tap, Tap):
        tap = Tap(env, is_same_step=is_same_step, is_in_worker=is_in_worker)
        try:
            for method in (tap.step, tap.reset):
                object.__setattr__(env, method.__name__, method)
        except AttributeError:
            return None
    tap.point_camera(plan)
    return None if is_in_worker else tap, bool(tap.camera)
