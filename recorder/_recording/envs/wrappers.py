"""The wrappers that `wrap` returns. They tell their recording of each call of the env."""

import copy
import functools
import multiprocessing
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from recorder._envs.describe import refuse_outdated
from recorder._recording import recorders
from recorder._recording.breaks import ACTIONS
from recorder._recording.buffers.row_types import Row
from recorder._recording.envs.autoreset import as_vector_env
from recorder._recording.envs.recording import EnvOptions, Recording
from recorder._recording.envs.single import SingleRecording
from recorder._recording.envs.transparent import Transparent
from recorder._recording.envs.vector import VectorRecording

if TYPE_CHECKING:
    from gymnasium.vector import VectorWrapper
else:  # Gymnasium 0.29 has none, and `as_vector_env` says so
    VectorWrapper = getattr(gymnasium.vector, "VectorWrapper", object)

_UNSEEN_CALLS = ("send", "recv", "async_reset", "xla")
"""EnvPool's other ways to step."""


class Wrapped(Transparent):
    """What the wrappers of all kinds of env have in common."""

    _recording: Recording

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """Reset the env. An episode that this cuts short is recorded as such."""
        before = self._before_reset(args, kwargs)
        result = self.env.reset(*args, **kwargs)
        if before:
            self._recording.guarded(self._recording.after_reset, self.env, before, result)
        return result

    def step(self, action: Any, *args: Any, **kwargs: Any) -> Any:
        """Step the env, and record the transition."""
        recording = self._recording
        taken = recording.guarded(recording.before_step, action)
        result = self._step_env(taken, action, args, kwargs)
        recording.guarded(recording.after_step, taken, result)
        return result

    def annotate(self, **columns: Any) -> None:
        """Add values, such as the learner's estimates, to the row of the next step.

        Around a vector env, they are `[envs, ...]` arrays.
        """
        self._recording.annotate(columns)

    def close(self, *args: Any, **kwargs: Any) -> Any:
        """Judge the running episodes, and close the env. The last env closes the file too."""
        try:
            self._recording.guarded(self._recording.close)
        finally:
            result = self.env.close(*args, **kwargs)
        return result

    def render(self, *args: Any, **kwargs: Any) -> Any:
        """What the env renders."""
        return self.env.render(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recording": copy.copy(self._recording)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adopt(self._recording)

    def _adopt(self, recording: Recording) -> None:
        self._recording = recording
        weakref.finalize(self, recorders.abandon, weakref.ref(recording))

    def _step_env(
        self, taken: Row | None, action: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Step the env, and keep the running episodes if it raises."""
        try:
            return self.env.step(action, *args, **kwargs)
        except Exception as error:
            self._recording.keep_crash(error, taken)
            raise

    def _before_reset(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = dict(zip(("seed", "options"), args, strict=False), **kwargs) if args else kwargs
        recording = self._recording
        return recording.guarded(recording.before_reset, self.env, given)


class WrappedEnv(Wrapped, gymnasium.Wrapper[Any, Any, Any, Any]):
    """A single env that `wrap` records."""

    _recording: SingleRecording

    def __init__(self, env: gymnasium.Env[Any, Any], options: EnvOptions) -> None:
        refuse_outdated(env)
        gymnasium.Wrapper.__init__(self, env)
        self._adopt(SingleRecording(env, options))

    def step(self, action: Any, *args: Any, **kwargs: Any) -> Any:
        """Step the env, and record the transition."""
        recording = self._recording
        if args or kwargs or (taken := recording.before_plain_step(action)) is None:
            return Wrapped.step(self, action, *args, **kwargs)
        try:
            result = self.env.step(action)
        except Exception as error:
            recording.keep_crash(error, {ACTIONS: taken})
            raise
        if not recording.after_plain_step(taken, result):
            recording.guarded(recording.after_step, {ACTIONS: taken}, result)
        return result

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of the env beneath: making it again makes no second recorder."""
        spec: EnvSpec | None = self.env.spec
        return spec

    def has_wrapper_attr(self, name: str) -> bool:
        """Whether this wrapper or an env beneath has the attribute."""
        return name == "annotate" or bool(self.env.has_wrapper_attr(name))

    def get_wrapper_attr(self, name: str) -> Any:
        """The attribute of this wrapper or of an env beneath."""
        is_ours = name in ("annotate", "reset", "step", "close")
        return getattr(self, name) if is_ours else self.env.get_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> Any:
        """Set the attribute on an env beneath."""
        return self.env.set_wrapper_attr(name, value, **options)


class WrappedVectorEnv(Wrapped, VectorWrapper):
    """A vector env that `wrap` records."""

    _recording: VectorRecording

    def __init__(
        self, env: Any, options: EnvOptions, autoreset_mode: Any, rows_from: int | None
    ) -> None:
        env = as_vector_env(env)
        self._adopt(VectorRecording(env, options, autoreset_mode, rows_from))
        VectorWrapper.__init__(self, env)

    def __getattr__(self, name: str) -> Any:
        """The env's own attribute. Its other ways to step and reset go through the recording."""
        found = super().__getattr__(name)
        if name in _UNSEEN_CALLS:
            return functools.partial(self._call_unseen, name, found)
        if name in ("step_async", "step_wait", "reset_async", "reset_wait"):
            return functools.partial(getattr(self, f"_{name}"), found)
        return found

    def __del__(self) -> None:
        """Gymnasium 1.2.0 would call `close`, perhaps in the middle of another env's commit."""

    def step(self, actions: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        """Step the envs, and record the transitions."""
        return Wrapped.step(self, actions, *args, **kwargs)

    def _step_async(self, call: Callable[..., Any], actions: Any) -> Any:
        recording = self._recording
        taken = recording.guarded(recording.before_step, actions)
        result = call(actions)
        recording.hold(taken)
        return result

    def _step_wait(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        recording = self._recording
        try:
            result = call(*args, **kwargs)
        except multiprocessing.TimeoutError:
            raise
        except Exception as error:
            recording.keep_crash(error, recording.hold(None))
            raise
        recording.guarded(recording.after_step, recording.hold(None), result)
        return result

    def _reset_async(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        before = self._before_reset(args, kwargs)
        result = call(*args, **kwargs)
        self._recording.hold(before)
        return result

    def _reset_wait(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result, recording = call(*args, **kwargs), self._recording
        if before := recording.hold(None):
            recording.guarded(recording.after_reset, self.env, before, result)
        return result

    def _call_unseen(self, name: str, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._recording.guarded(self._recording.note_unseen, name)
        return call(*args, **kwargs)
