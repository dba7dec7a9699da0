"""The trainer's envs by Gymnasium id: Atari and MiniGrid with rooms, any other as it is."""

import difflib
import functools
import importlib
import importlib.util
import os
import re
import time
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from recorder._base.errors import InputError, require
from recorder._envs import atari

AnyEnv = gymnasium.Env[Any, Any]
_PACKAGES = {"minigrid": r"(MiniGrid|BabyAI)-", "ale_py": r"ALE/|.*NoFrameskip-"}

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")


def find_spec(env_id: str) -> EnvSpec:
    """The spec of a registered id. It imports only the packages that we know by name."""
    for package, pattern in _PACKAGES.items():
        if re.match(pattern, env_id):
            require(package, "train")
    if env_id not in gymnasium.registry:
        for package in filter(importlib.util.find_spec, _PACKAGES):
            importlib.import_module(package)
    if env_id not in gymnasium.registry:
        known = {name.lower(): name for name in gymnasium.registry}
        nearest = difflib.get_close_matches(env_id.lower(), known, n=1)
        hint = f" Did you mean {known[nearest[0]]!r}?" if nearest else ""
        raise InputError(f"env {env_id!r} is not a registered Gymnasium id.{hint}")
    return gymnasium.registry[env_id]


def atari_game(spec: EnvSpec) -> str | None:
    """The ROM's name, if `spec` is an Atari game."""
    return str(spec.kwargs["game"]) if entry_point_name(spec).startswith("ale_py.") else None


@dataclass(frozen=True, kw_only=True)
class EnvChoice:
    """All that decides how one of the trainer's envs behaves. A limit of 0 is the env's own."""

    id: str
    """A Gymnasium id, or `module:id` to import the module that registers it."""
    sticky_actions: float = 0.25
    max_episode_steps: int = 0
    max_episode_seconds: float = 0.0

    def spec(self) -> EnvSpec:
        """The registered spec."""
        module, _, name = self.id.rpartition(":")
        if module:
            importlib.import_module(module)
        return find_spec(name)

    def make(self, render_mode: str | None = None) -> AnyEnv:
        """A new env."""
        spec = self.spec()
        env: AnyEnv
        if game := atari_game(spec):
            env = atari.Atari(game, sticky=self.sticky_actions)
            env = gymnasium.wrappers.TimeLimit(
                env, self.max_episode_steps or atari.MAX_EPISODE_STEPS
            )
        else:
            options: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
            steps = self.max_episode_steps or None
            env = gymnasium.make(spec.id, steps, disable_env_checker=True, **options)
            if is_grid(env):
                env = GridRooms(env)
        return ClockLimit(env, self.max_episode_seconds) if self.max_episode_seconds else env

    def stock_spec(self) -> EnvSpec:
        """An env with the same observations, actions and rewards, made of none of our code."""
        spec = self.spec()
        steps = self.max_episode_steps or spec.max_episode_steps
        if atari_game(spec):
            raw = {"frameskip": 1, "repeat_action_probability": self.sticky_actions}
            spec = replace(spec, kwargs=spec.kwargs | raw)
            steps = atari.FRAME_SKIP * (self.max_episode_steps or atari.MAX_EPISODE_STEPS)
            wrappers: dict[str, dict[str, Any]] = {
                "gymnasium.wrappers:AtariPreprocessing": {"noop_max": 0},
                "gymnasium.wrappers:FrameStackObservation": {
                    "stack_size": atari.STACK,
                    "padding_type": "zero",
                },
            }
        else:
            is_minigrid = entry_point_name(spec).startswith("minigrid.")
            wrappers = {"minigrid.wrappers:ImgObsWrapper": {}} if is_minigrid else {}
        added = (WrapperSpec(p.partition(":")[2], p, kwargs) for p, kwargs in wrappers.items())
        every = (*spec.additional_wrappers, *added)
        return replace(spec, max_episode_steps=steps, additional_wrappers=every)


def is_grid(env: AnyEnv) -> bool:
    """Whether `env` is a MiniGrid env."""
    return any(cls.__name__ == "MiniGridEnv" for cls in type(env.unwrapped).__mro__)


def entry_point_name(spec: EnvSpec) -> str:
    """`module:name`, also for an env that was registered as a class or function."""
    point: Any = spec.entry_point
    if isinstance(point, str):
        return point
    while isinstance(point, functools.partial):  # as Shimmy registers dm_control
        point = point.func
    return f"{point.__module__}:{getattr(point, '__qualname__', type(point).__name__)}"


class ClockLimit(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Truncates on the first step that ends `seconds` or more after the reset."""

    def __init__(self, env: gymnasium.Env[Any, Any], seconds: float) -> None:
        super().__init__(env)
        self._seconds = seconds
        self._deadline = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed, options=options)
        self._deadline = time.monotonic() + self._seconds
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        late = not terminated and time.monotonic() >= self._deadline
        return observation, reward, terminated, truncated or late, info


class GridRooms(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Knows MultiRoom, FourRooms and the room grids (KeyCorridor, BabyAI). Others are room 0."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        parts: Any = env.observation_space
        self.observation_space = parts["image"]
        grid: Any = env.unwrapped
        self._grid = grid
        self._views: dict[Any, Any] = {}
        if type(grid).__name__ == "MultiRoomEnv":
            self._draw_view, grid.gen_obs = grid.gen_obs, self._remembered_view

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._views.clear()
        observation, info = self.env.reset(seed=seed, options=options)
        return observation["image"], {**info, "room": self._room()}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation["image"], reward, terminated, truncated, {**info, "room": self._room()}

    def _remembered_view(self) -> dict[str, Any]:
        """Drawing the view is most of a step, and in MultiRoom only the agent and doors change."""
        grid = self._grid
        doors = (grid.grid.get(*room.entryDoorPos).is_open for room in grid.rooms[1:])
        state = (*grid.agent_pos, grid.agent_dir, *doors)
        if state not in self._views:
            self._views[state] = self._draw_view()["image"]
        return {"image": self._views[state].copy()}

    def _room(self) -> int:
        grid = self._grid
        x, y = map(int, grid.agent_pos)
        if hasattr(grid, "room_size") and hasattr(grid, "num_cols"):
            side = grid.room_size - 1
            return int(y // side * grid.num_cols + x // side)
        if type(grid).__name__ == "FourRoomsEnv":
            return int(2 * (y > grid.height // 2) + (x > grid.width // 2))
        for index, room in enumerate(getattr(grid, "rooms", ())):
            if 0 <= x - room.top[0] < room.size[0] and 0 <= y - room.top[1] < room.size[1]:
                return index
        return 0
