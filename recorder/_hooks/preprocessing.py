"""Warn when wrappers beneath ours have changed the rewards or the ends already."""

import logging
import re
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

logger = logging.getLogger("recorder")

_PREPROCESSING = re.compile(r"<(\w*(?:Clip|Normalize|Transform)Reward\w*|\w*EpisodicLife\w*)")


def warn_of_preprocessing(env: Any) -> None:
    """Look through a single or a vector env for the wrappers that trainers commonly add."""
    base, layers = env.unwrapped, ""
    while hasattr(env, "env") and env is not base:
        ends_lives = vars(env).get("terminal_on_life_loss")
        layers += f"<{type(env).__name__}" + "<EpisodicLife" * bool(ends_lives)
        env = env.env
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        layers += "".join(set(base.call("__str__")))
    if found := dict.fromkeys(_PREPROCESSING.findall(layers)):
        logger.warning(
            "The env is wrapped in %s, so the recorded scores or episodes are not the game's own. "
            "For those, put recorder.RecordEnv directly around gymnasium.make(...).",
            " and ".join(found),
        )
