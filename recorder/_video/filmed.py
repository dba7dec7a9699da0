"""In a run that has no other pictures, examples are chosen among the filmed episodes."""

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import USER_ERRORS
from recorder._data.summary import FILMED
from recorder._envs.recipe import GymnasiumRecipe, read_recipe
from recorder._replay.replay import Replayer
from recorder._storage.run_index import RunIndex
from recorder._video.cameras import camera_names
from recorder._video.clips import VideoOptions


def only_filmed(run: RunIndex, replayer: Replayer | None = None) -> Array | None:
    """The rows of the filmed episodes, if the latest of the others has no picture.

    With a `replayer` that is tried. Without one, it is told from the recipe.
    """
    filmed = run.table.kept_for(FILMED)
    others = np.setdiff1d(run.table.kept, filmed)
    if not (len(filmed) and len(others)):
        return None
    episode = next(run.episodes(others[[run.table.job_steps[others].argmax()]]))
    try:
        if replayer:
            VideoOptions(start=-1).frames(episode, replayer)
            return None
        recipe = read_recipe(episode.recipe)
        is_lost = recipe.missing or (
            isinstance(recipe, GymnasiumRecipe) and recipe.script_classes()
        )
        return filmed if is_lost and not (episode.scene or camera_names(episode.types)) else None
    except USER_ERRORS:
        return filmed


def among_filmed(caveat: str | None) -> str | None:
    """The caveat of a typical episode that was chosen among the filmed ones."""
    return caveat and caveat.replace("kept", FILMED)
