"""Recipes: what a run knows about an env, and how to make that env again.

A file holds a recipe as a dict. `read_recipe` turns it into the class of its `kind`.
A file is data, so it never chooses what is imported.
"""

import copy
import importlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from recorder._base.errors import InputError, MissingExtra, require
from recorder._base.secrets import lacks_secrets, without_secrets
from recorder._envs.atari import Atari
from recorder._envs.catalog import AnyEnv, EnvChoice, atari_game, entry_point_name, find_spec
from recorder._envs.game_catalog import make_game
from recorder._envs.spaces import describe_space
from recorder._envs.watching import as_recorded, watching

RND_GENERATOR = "rng_at_episode_start"
LOST_ACTIONS = "a part of its actions could not be stored"
_NO_RECIPE = "the run has no env recipe; launch.train, wrap and import --env store one"
SCRIPT_MODULES = ("__main__", "__mp_main__")  # the second is its name in a spawned worker
_WRAPPER_MODULES = ("gymnasium.wrappers", "minigrid.wrappers")
_ACT_OUTSIDE = ("RecordVideo", "HumanRendering")  # they would write files or open windows


class CannotReplay(InputError):
    """The run lacks something that a replay needs. The message says what."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What is known about an env. Each subclass also knows one way to make it.

    >>> recipe = read_recipe({"kind": "launch", "id": "CartPole-v1", "max_episode_steps": 9})
    >>> recipe.make().spec.max_episode_steps
    9
    >>> read_recipe(recipe.as_stored()) == recipe
    True
    """

    kind: ClassVar[str | None] = None
    is_preprocessed_elsewhere: ClassVar[bool] = False
    """Whether other code clipped the rewards and made the frames, which ours then differ from."""

    id: str | None = None
    observation_space: dict[str, Any] | None = None
    """As `describe_space` gives it."""
    action_space: dict[str, Any] | None = None
    fps: float | None = None
    room_follows_action: bool = False
    """Whether a row's `room` is the one after its action, as the wrappers record it."""
    missing: str | None = None
    """Why the env cannot be made again, if that was clear while recording."""

    def as_stored(self) -> dict[str, Any]:
        """The dict that a file holds."""
        stored = {"kind": self.kind} | {f.name: getattr(self, f.name) for f in fields(self)}
        for name in ("kind", "room_follows_action", "missing", "registered_kwargs"):
            if not stored.get(name):
                stored.pop(name, None)
        return stored

    def make(self, *, allow_import: bool = False, render_mode: str | None = None) -> AnyEnv:
        """A new env, or CannotReplay with the reason."""
        with self._attempt(allow_import):
            return as_recorded(self._make(allow_import, render_mode))

    def portable_spec(self, *, allow_import: bool = False) -> EnvSpec:
        """A spec from which other tools can make the env, or CannotReplay with the reason."""
        with self._attempt(allow_import):
            spec = self._spec(allow_import)
            wrappers = (
                replace(each, kwargs=_usable(without_secrets(each.kwargs or {}), {}))
                for each in spec.additional_wrappers
            )
            kwargs = _usable(without_secrets(spec.kwargs), {})
            spec = replace(spec, kwargs=kwargs, additional_wrappers=tuple(wrappers))
            spec.to_json()  # refuses a spec that holds code
            return spec

    def check_complete(self) -> None:
        """Raise CannotReplay if the recipe does not say how to make the env."""
        if self.missing or self.kind is None:
            raise CannotReplay(self.missing or _NO_RECIPE)

    def check_start(self, seed: int | None, info: Mapping[str, Any]) -> None:
        """Raise CannotReplay unless an episode's seed and info say how it began."""
        if seed is None:
            raise CannotReplay(
                "it has no seed, since autoreset passes none; record the envs with recorder.wrap, "
                "or put recorder.SeedEachEpisode around each and pass EpisodeEnd(seed=...)"
            )

    def doubt(self) -> str | None:
        """Why the env that this makes may not be the one that played, if there is a reason."""
        return None

    def after_reset(self, env: AnyEnv, info: Mapping[str, Any]) -> None:
        """Give `env` the state that the episode with this `info` had beyond its seed."""

    @property
    def may_be_cut_short(self) -> bool:
        """Whether a clock or a caller may have truncated an episode where the env would go on."""
        return True

    def _lack(self) -> str | None:
        """Which of the env's arguments the file leaves out, if any."""
        return None

    def _make(self, allow_import: bool, render_mode: str | None) -> AnyEnv:
        raise NotImplementedError

    def _spec(self, allow_import: bool) -> EnvSpec:
        raise NotImplementedError

    @contextmanager
    def _attempt(self, allow_import: bool) -> Iterator[None]:
        """Report whatever keeps the body from making the env as CannotReplay."""
        self.check_complete()
        if allow_import and "" not in sys.path:
            sys.path.append("")  # as under `python -m`: the user's own modules lie here
        try:
            with watching():
                yield
        except (CannotReplay, MissingExtra, gymnasium.error.DependencyNotInstalled):
            raise
        except ImportError as error:
            raise CannotReplay(f"{error}; install it, or run this from its folder") from None
        except (Exception, SystemExit) as error:  # the env's own code may do anything
            cause = f"{type(error).__name__}: {error}"
            lack = f", and {why}" if (why := self._lack()) else ""
            raise CannotReplay(f"its env could not be made ({cause}){lack}") from None


@dataclass(frozen=True, kw_only=True)
class GymnasiumRecipe(Recipe):
    """A user's own env, as its Gymnasium spec describes it."""

    kind = "gymnasium"

    entry_point: str = ""
    kwargs: dict[str, Any] = field(default_factory=dict)
    registered_kwargs: list[str] = field(default_factory=list)
    """The arguments that are no plain data, but are those that the env is registered with."""
    max_episode_steps: int | None = None
    wrappers: list[dict[str, Any]] = field(default_factory=list)
    """The `entry_point` and `kwargs` of each, innermost first."""

    def _make(self, allow_import: bool, render_mode: str | None) -> AnyEnv:
        options: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
        return gymnasium.make(self._spec(allow_import), disable_env_checker=True, **options)

    def doubt(self) -> str | None:
        for wrapper in self.wrappers:
            module, _, name = wrapper["entry_point"].partition(":")
            cls = getattr(sys.modules.get(module), name, None)
            if cls and wrapper["kwargs"] is None and len(inspect.signature(cls).parameters) > 1:
                return f"{name} does not tell its arguments, so a replay uses its defaults"
        return self._lack()

    def _lack(self) -> str | None:
        for kwargs in (self.kwargs, *(wrapper["kwargs"] or {} for wrapper in self.wrappers)):
            for key, value in kwargs.items():
                if lacks_secrets(value):
                    return f"its argument {key} has a secret, which is never stored"
                if isinstance(value, str) and value.startswith(".../"):
                    return f"its argument {key} was a path, which a copy leaves out"
        return None

    def script_classes(self) -> list[str]:
        """The env's classes that the training script defined itself, which nothing can import."""
        names = (self.entry_point, *(wrapper["entry_point"] for wrapper in self.wrappers))
        parts = (name.partition(":") for name in names)
        return [name for module, _, name in parts if module in SCRIPT_MODULES]

    def _spec(self, allow_import: bool) -> EnvSpec:
        """The spec that the file names, with its code taken from this machine's registry."""
        entry_point = self.entry_point
        if classes := self.script_classes():
            raise CannotReplay(f"{classes[0]} was defined in the training script itself")
        if allow_import:
            importlib.import_module(entry_point.partition(":")[0])
        try:
            spec = find_spec(str(self.id))
        except ValueError:
            spec = None
        # Older files do not name the function inside a partial.
        if spec is None or entry_point not in (entry_point_name(spec), "functools:partial"):
            if not allow_import:
                raise not_trusted(entry_point)
            spec = EnvSpec(str(self.id), entry_point)
        if lost := [key for key in self.registered_kwargs if key not in spec.kwargs]:
            raise CannotReplay(f"its env's argument {lost[0]} is not registered here")
        kwargs = {key: spec.kwargs[key] for key in self.registered_kwargs}
        kwargs |= _usable(self.kwargs, spec.kwargs)
        return replace(
            spec,
            kwargs={key: value for key, value in kwargs.items() if key != "render_mode"},
            max_episode_steps=self.max_episode_steps,
            additional_wrappers=tuple(_wrapper(each, allow_import) for each in self.wrappers),
        )


@dataclass(frozen=True, kw_only=True)
class GameRecipe(GymnasiumRecipe):
    """A PettingZoo env. Its `entry_point` is the module, and its spaces are those of a `Game`."""

    kind = "pettingzoo"

    is_parallel: bool = False

    def _make(self, allow_import: bool, render_mode: str | None) -> AnyEnv:
        draws = "rgb_array" if self.kwargs.get("render_mode") else None  # it opens no window
        kwargs = self.kwargs | {"render_mode": render_mode or draws}
        return make_game(self.entry_point, kwargs, is_parallel=self.is_parallel)

    def _spec(self, allow_import: bool) -> EnvSpec:
        raise CannotReplay("it is a PettingZoo env, which has no Gymnasium spec")


@dataclass(frozen=True, kw_only=True)
class TrainerRecipe(Recipe):
    """An env of `launch.train`. Its fields are those of `EnvChoice`."""

    kind = "launch"

    sticky_actions: float = 0.25
    max_episode_steps: int = 0
    max_episode_seconds: float = 0.0

    @classmethod
    def of(cls, choice: EnvChoice, env: AnyEnv) -> Self:
        """The recipe of an `env` that `choice` made."""
        return cls(
            **asdict(choice),
            observation_space=describe_space(env.observation_space),
            action_space=describe_space(env.action_space),
            fps=env.metadata.get("render_fps"),
        )

    @property
    def may_be_cut_short(self) -> bool:
        return bool(self.max_episode_seconds)

    def _make(self, allow_import: bool, render_mode: str | None) -> AnyEnv:
        return self._choice(allow_import).make(render_mode)

    def _spec(self, allow_import: bool) -> EnvSpec:
        return self._choice(allow_import).stock_spec()

    def _choice(self, allow_import: bool) -> EnvChoice:
        """The env without its clock, which would end a replay at another step."""
        env_id = str(self.id)
        if ":" in env_id and not allow_import:
            raise not_trusted(env_id)
        return EnvChoice(
            id=env_id, sticky_actions=self.sticky_actions, max_episode_steps=self.max_episode_steps
        )


@dataclass(frozen=True, kw_only=True)
class RndRecipe(Recipe):
    """The Atari game of an imported RND recording. Each episode's info holds its generator."""

    kind = "rnd"
    is_preprocessed_elsewhere = True

    def check_start(self, seed: int | None, info: Mapping[str, Any]) -> None:
        if not isinstance(info.get(RND_GENERATOR), np.random.RandomState):
            raise CannotReplay(f"its info has no {RND_GENERATOR}")

    def after_reset(self, env: AnyEnv, info: Mapping[str, Any]) -> None:
        env.np_random = copy.deepcopy(info[RND_GENERATOR])

    def _make(self, allow_import: bool, render_mode: str | None) -> AnyEnv:
        return Atari(str(atari_game(find_spec(str(self.id)))))

    def _spec(self, allow_import: bool) -> EnvSpec:
        raise CannotReplay("RND's own code preprocessed its frames")


def read_recipe(stored: Mapping[str, Any]) -> Recipe:
    """The recipe that a file's dict describes. An empty dict gives one that makes nothing."""
    classes = (GymnasiumRecipe, GameRecipe, TrainerRecipe, RndRecipe)
    cls = next((cls for cls in classes if cls.kind == stored.get("kind")), Recipe)
    return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})


def _wrapper(wrapper: dict[str, Any], allow_import: bool) -> WrapperSpec:
    entry_point, kwargs = wrapper["entry_point"], wrapper["kwargs"]
    name = entry_point.rpartition(":")[2]
    if not allow_import and not _is_stock(entry_point, name):
        raise not_trusted(entry_point)
    # One that does not record its arguments may well take none. If not, the replay differs.
    return WrapperSpec(name, entry_point, _usable(kwargs or {}, {}))


def _usable(stored: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Stored arguments. One whose secret was left out takes its default, which may well do."""
    usable = {}
    for key, value in stored.items():
        if not lacks_secrets(value):
            usable[key] = value
        elif isinstance(value, Mapping):
            default = defaults.get(key)
            usable[key] = _usable(value, default if isinstance(default, Mapping) else {})
        elif key in defaults:
            usable[key] = defaults[key]
    return usable


def _is_stock(entry_point: str, name: str) -> bool:
    for module in _WRAPPER_MODULES:
        if entry_point.startswith(module) and name not in _ACT_OUTSIDE:
            cls = vars(require(module, "train")).get(name)
            is_wrapper = isinstance(cls, type) and issubclass(cls, gymnasium.Wrapper)
            return is_wrapper and entry_point == f"{cls.__module__}:{name}"
    return False


def not_trusted(entry_point: str) -> CannotReplay:
    """The error for code that only `allow_import` may import."""
    return CannotReplay(
        f"its env needs the code {entry_point!r}, and a run is not trusted to name modules; "
        "if you trust this one, add --allow-import to the command, or pass allow_import=True"
    )
