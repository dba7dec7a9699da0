"""Bring back, through replay, the observations of which an episode holds only checksums."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._data.names import find_column
from recorder._envs.rebuild import CannotReplay
from recorder._envs.recipe import read_recipe
from recorder._envs.spaces import AnySpace
from recorder._replay.differences import as_leaves, digest_dtypes
from recorder._replay.replay import Replayer, check_ingredients, play
from recorder._storage.stored_episode import StoredEpisode

_BLOCK_BYTES = 8 * 2**20


def replayed_observations(episode: StoredEpisode, replayer: Replayer) -> Iterator[dict[str, Array]]:
    """The T + 1 observations in blocks, each array by its path below the column, such as `/image`.

    Each has been compared with its checksum, or with the parts that are stored.
    """
    if why := why_unrecoverable(episode):
        raise CannotReplay(
            f"Episode {episode.summary.id} holds only checksums of observations, "
            f"and cannot be replayed: {why}."
        )
    with replayer.env_for(episode) as env:
        dtypes = _dtypes(episode, env.observation_space)
        rows = (as_leaves(observation, dtypes) for observation in play(episode, env))
        for first in rows:
            size = _BLOCK_BYTES // sum(leaf.nbytes for leaf in first.values())
            block = [first, *itertools.islice(rows, size)]
            yield {path: np.stack([row[path] for row in block]) for path in first}


def why_unrecoverable(episode: StoredEpisode) -> str | None:
    """Why no replay can give an episode's observations, as far as that shows without its env."""
    recipe = read_recipe(episode.recipe)
    if recipe.is_preprocessed_elsewhere:
        return "other code made its frames, and ours differ from them"
    try:
        recipe.check_complete()
        check_ingredients(episode, recipe)
    except CannotReplay as error:
        return str(error)
    return None


def _dtypes(episode: StoredEpisode, space: AnySpace) -> dict[str, Any]:
    """The dtype of each part that a replay checks."""
    dtypes = digest_dtypes(episode, space)
    if name := find_column("observations", episode.columns):
        for path in episode.paths(name):
            dtype = episode.types[path].dtype
            dtypes[path[len(name) :]] = str if dtype.kind == "U" else dtype
    return dtypes
