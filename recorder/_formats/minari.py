"""A Minari dataset, written by Minari itself."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from recorder._base.errors import InputError
from recorder._base.extras import require
from recorder._envs.rebuild import CannotReplay
from recorder._envs.recipe import Recipe, read_recipe
from recorder._envs.spaces import AnySpace, build_space, text_space
from recorder._episodes.nesting import map_leaves, under
from recorder._formats.steps import Steps, column_for


def dataset_id(path: Path) -> str:
    """The id under which Minari finds the folder `path`."""
    if not re.fullmatch(r"[-\w]+-v\d+", path.name):
        raise InputError(
            f"--out is {path}, expected a folder named as Minari needs: NAME-vN, such as demo-v0."
        )
    root = require("minari.storage", "minari").get_dataset_path().resolve()
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name


def write_minari(folder: Path, name: str, episodes: Iterator[Steps]) -> int:
    """Write a dataset, and return how many episodes it has. One at a time is in memory, whole."""
    minari = require("minari", "minari")
    buffer = require("minari.data_collector", "minari").EpisodeBuffer
    first = next(episodes)
    recipe = read_recipe(first.episode.recipe)
    folder.mkdir()
    storage = require("minari.dataset.minari_storage", "minari").MinariStorage.new(
        folder / "data",
        observation_space=_space(first, "observations", recipe.observation_space),
        action_space=_space(first, "actions", recipe.action_space),
        env_spec=_env_spec(recipe),
        jpeg_encoding=False,  # the default changes pixels, and fails on stacked frames
    )
    storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__})
    storage.update_episodes(
        buffer(
            seed=steps.episode.summary.seed,
            observations=_whole(steps, "observations"),
            actions=_whole(steps, "actions"),
            rewards=_whole(steps, "rewards"),
            terminations=(np.arange(steps.count) == steps.count - 1) & steps.terminated,
            truncations=(np.arange(steps.count) == steps.count - 1) & steps.truncated,
            infos={},
        )
        for steps in itertools.chain([first], episodes)
    )
    return int(storage.total_episodes)


def _env_spec(recipe: Recipe) -> EnvSpec | None:
    try:
        return recipe.portable_spec()
    except (CannotReplay, ImportError):
        return None


def _whole(steps: Steps, role: str) -> Any:
    return map_leaves(lambda a: a.tolist() if a.dtype.kind == "U" else a, steps.whole(role))


def _space(steps: Steps, role: str, stored: dict[str, Any] | None) -> AnySpace:
    """The recorded space, or else the widest one that fits the arrays."""
    if stored:
        return build_space(stored)
    episode = steps.episode
    name = column_for(role, episode)
    leaves = {path: _widest(*episode.types[path]) for path in under(episode.columns, name)}
    return _nested(episode.nest(leaves, name))


def _widest(dtype: np.dtype[Any], shape: tuple[int, ...]) -> AnySpace:
    if dtype.kind == "U":
        return text_space()
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return spaces.Box(low, high, shape, dtype.type)


def _nested(tree: dict[str, Any] | tuple[Any, ...] | AnySpace) -> AnySpace:
    if isinstance(tree, dict):
        return spaces.Dict({key: _nested(part) for key, part in tree.items()})
    return spaces.Tuple(map(_nested, tree)) if isinstance(tree, tuple) else tree
