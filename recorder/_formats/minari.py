"""A Minari dataset, written by Minari itself."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger, require
from recorder._base.files import LateErrorFile
from recorder._base.secrets import HIDDEN, names_secret, without_paths, without_secrets
from recorder._data.names import (
    ACTION_DTYPES,
    OBSERVATION_DIGEST,
    find_column,
    mask_path,
    under,
    unflatten,
)
from recorder._envs.recipe import CannotReplay, Recipe, read_recipe
from recorder._envs.spaces import AnySpace, build_space
from recorder._formats.minari_spaces import FittedSpace, tuple_paths
from recorder._formats.steps import Leaves, Steps
from recorder._storage.journal.interrupts import InsideHDF5

STEP_MASK = "_step"
"""The key of the infos that is false in row 0, which Minari keeps for the reset."""


def dataset_id(path: Path) -> str:
    """The id under which Minari finds the folder `path`."""
    if not re.fullmatch(r"[-\w]+-v\d+", path.name):
        raise InputError(
            f"--out is {path}, expected a folder named as Minari needs: NAME-vN, such as demo-v0."
        )
    root = require("minari.storage", "minari").get_dataset_path().resolve()
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name


def write_minari(folder: Path, name: str, episodes: Iterable[Steps], *, allow_import: bool) -> int:
    """Write a dataset, and return how many episodes it has. One at a time is in memory, whole."""
    minari = require("minari", "minari")
    folder.mkdir()
    unknown = spaces.Discrete(1)  # only the last episode settles the spaces and the env
    storage = require("minari.dataset.minari_storage", "minari").MinariStorage.new(
        folder / "data",
        observation_space=unknown,
        action_space=unknown,
        jpeg_encoding=False,  # the default changes pixels, and fails on stacked frames
    )
    storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__})
    dataset = _Dataset()
    for buffer in map(dataset.buffer_of, episodes):
        with LateErrorFile(folder / "data" / "main_data.hdf5", "r+") as disk, InsideHDF5():
            # Minari hands this to h5py, which takes a file object too.
            storage._file_path = disk  # noqa: SLF001
            storage.update_episodes([buffer])
    metadata = folder / "data" / "metadata.json"
    described = json.loads(metadata.read_text()) | dataset.spaces() | dataset.env(allow_import)
    metadata.write_text(json.dumps(described))
    return int(storage.total_episodes)


class _Dataset:
    """Turns episodes into Minari's buffers, and learns from them how to describe the whole."""

    def __init__(self) -> None:
        self._recipes: list[Recipe] = []
        self._spaces: dict[str, FittedSpace] = {}
        self._tuples: dict[str, list[str]] = {}

    def buffer_of(self, steps: Steps) -> Any:
        """An episode as Minari takes it."""
        recipe = read_recipe(steps.episode.recipe)
        if not self._recipes:
            self._begin(steps, "observations", recipe.observation_space)
            self._begin(steps, "actions", recipe.action_space)
        env = replace(recipe, observation_space=None, action_space=None, room_follows_action=False)
        if len(self._recipes) < 2 and env not in self._recipes:
            self._recipes.append(env)
        is_last = np.arange(steps.count) == steps.count - 1
        return require("minari.data_collector", "minari").EpisodeBuffer(
            seed=steps.episode.summary.seed,
            observations=self._column(steps, "observations"),
            actions=self._column(steps, "actions"),
            rewards=_rewards(steps),
            terminations=is_last & steps.terminated,
            truncations=is_last & steps.truncated,
            infos=_infos(steps),
        )

    def spaces(self) -> dict[str, str]:
        """Minari's metadata for the two spaces, with a warning for each that had to change."""
        serialize = require("minari.serialization", "minari").serialize_space
        metadata = {}
        for role, fitted in self._spaces.items():
            if fitted.misfits:
                logger.warning(
                    "The stored %s do not fit the env's space: %s. "
                    "The dataset has a space that holds them, and so differs from its env.",
                    role,
                    "; ".join(f"{role}{path} {why}" for path, why in fitted.misfits.items()),
                )
            metadata[f"{role[:-1]}_space"] = serialize(fitted.space(self._tuples[role]))
        return metadata

    def env(self, allow_import: bool) -> dict[str, str]:
        """Minari's metadata for the env; none, with a warning, if it cannot be made again."""
        try:
            if len(self._recipes) > 1:
                raise CannotReplay("its episodes come from different envs")
            text = self._recipes[0].portable_spec(allow_import=allow_import).to_json()
            spec = json.loads(text)
            if without_paths(spec) is not spec or HIDDEN in json.dumps(without_secrets(spec)):
                raise CannotReplay("its arguments have a secret, or a path of this machine")
            return {"env_spec": text}
        except (CannotReplay, ImportError) as error:
            logger.warning(
                "The dataset names no env, so its recover_environment() will fail: %s.", error
            )
            return {}

    def _begin(self, steps: Steps, role: str, description: dict[str, Any] | None) -> None:
        recorded: AnySpace | None = build_space(description) if description else None
        self._spaces[role] = FittedSpace(recorded)
        name = find_column(role, steps.episode.columns)
        if name is None or (role == "observations" and OBSERVATION_DIGEST in steps.episode):
            self._tuples[role] = tuple_paths(recorded)
        else:
            tuples = steps.episode.contents.tuples
            self._tuples[role] = [path[len(name) :] for path in under(tuples, name)]

    def _column(self, steps: Steps, role: str) -> Any:
        leaves = steps.whole(role)
        self._spaces[role].show(leaves)
        return unflatten(_with_text_as_lists(leaves), self._tuples[role], "")


def _rewards(steps: Steps) -> Array:
    leaves = steps.whole("rewards")
    if "" not in leaves:
        raise InputError(
            f"The rewards of episode {steps.episode.summary.id} are nested, but Minari takes one "
            "array: use --format transitions."
        )
    return leaves[""]


def _infos(steps: Steps) -> dict[str, Any]:
    """Every other column. As in Gymnasium, row t + 1 is about step t; row 0 is about the reset.

    That row holds zeros where the wrapper noted no value of the column's kind.
    """
    episode = steps.episode
    roles = [find_column(role, episode.columns) for role in ("observations", "actions", "rewards")]
    not_infos = (*roles, OBSERVATION_DIGEST, ACTION_DTYPES)
    paths = [path for path in episode.columns if path.partition("/")[0] not in not_infos]
    if not paths:
        return {}
    names = {path.partition("/")[0] for path in paths}
    leaves = {f"/{STEP_MASK}": np.arange(steps.count + 1) > 0}
    at_reset = dict(episode.reset.get("infos", {}))
    for path in sorted(paths, key=lambda path: path not in at_reset):  # a column before its mask
        short = path.removeprefix("infos/")
        key = path if short.partition("/")[0] in names else short
        rows = episode.read(path)[: steps.count]
        first = np.zeros_like(rows[:1])
        given = np.asarray(at_reset.get(path, first[0]))[None]
        if path in at_reset and given.shape == first.shape and _fits(given, rows):
            first = given if rows.dtype.kind in "SU" else given.astype(rows.dtype)
            at_reset[mask_path(path)] = True
        leaves[f"/{key}"] = _shareable(path, np.concatenate([first, rows]))
    return dict(unflatten(_with_text_as_lists(leaves), (), ""))


def _shareable(path: str, rows: Array) -> Array:
    """A column of the infos without secrets and this machine's paths. Those are always text."""
    if rows.dtype.kind not in "SU":
        return rows
    if any(map(names_secret, path.split("/"))):
        return np.full(rows.shape, HIDDEN)
    if rows.dtype.kind == "S":
        return rows
    texts, places = np.unique(rows, return_inverse=True)
    clean = np.array([without_paths(without_secrets(text)) for text in texts.tolist()])
    return np.asarray(clean[places].reshape(rows.shape))


def _fits(value: Array, rows: Array) -> bool:
    """Whether a value can join these rows and stay what it is."""
    if {value.dtype.kind, rows.dtype.kind} & set("SU"):
        return value.dtype.kind == rows.dtype.kind
    return np.can_cast(value.dtype, rows.dtype, "same_kind")


def _with_text_as_lists(leaves: Leaves) -> dict[str, Any]:
    return {path: a.tolist() if a.dtype.kind == "U" else a for path, a in leaves.items()}
