"""Watching never records: while a replay runs the user's code, the hooks in it are switched off."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import gymnasium

from recorder._envs.catalog import AnyEnv

is_watching = ContextVar("is_watching", default=False)
"""Each thread has its own, so training goes on recording beside a replay."""


@contextmanager
def watching() -> Iterator[None]:
    """The body imports, makes or plays an env for a replay."""
    token = is_watching.set(True)
    try:
        yield
    finally:
        is_watching.reset(token)


class Watched:
    """Stands where `wrap` is in an env that is made for a replay."""

    def annotate(self, **columns: Any) -> None:
        """Nothing is recorded."""


class Unrecorded(Watched, gymnasium.Wrapper[Any, Any, Any, Any]):
    """What `wrap` makes of a single env in a replay."""

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """That of the env beneath."""
        return self.env.spec


def as_recorded(env: AnyEnv) -> AnyEnv:
    """The env that `wrap` was given, if `env` has it inside. The recording saw no outer wrapper."""
    layer = env
    while isinstance(layer, gymnasium.Wrapper):
        if isinstance(layer, Unrecorded):
            return layer.env
        layer = layer.env
    return env
