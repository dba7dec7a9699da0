"""Note how the episode of a single env begins, around its reset."""

from collections.abc import Mapping
from typing import Any

from recorder._data.names import ROOM, START
from recorder._envs.describe import layers
from recorder._envs.seeding import SeedEachEpisode
from recorder._envs.start import Start, first_state, note_options, state_before_reset
from recorder._recording.envs.infos import as_whole
from recorder._recording.envs.outcomes import by_name, settings_in

_OTHER_ARGUMENTS = {"missing": "its reset had other arguments than a seed and options"}


def start_before(env: Any, arguments: Mapping[str, Any]) -> Start:
    """What is known of an episode before `env.reset(**arguments)`."""
    seed, options = arguments.get("seed"), note_options(arguments.get("options"))
    if arguments and arguments.keys() - {"seed", "options"}:
        options = _OTHER_ARGUMENTS
    state = state_before_reset(env.unwrapped) if seed is None else None
    return Start(as_whole(seed), None, options, state)


def start_after(env: Any, start: Start, info: Any) -> Start:
    """What `start_before` gave, with what the reset has made and reported in its `info`."""
    if start.lacks_generator:
        start = start._replace(state=first_state(env))
    if info or start.seed is not None:
        start = start.with_reported(_seed_in(env, info or {}), as_whole((info or {}).get(ROOM)))
    if info and (stats := by_name(settings_in(info, None))):
        if stats.get(START + "seed") == start.seed:  # the summary has it
            stats.pop(START + "seed", None)
        start = start._replace(stats=stats)
    return start


def _seed_in(env: Any, info: Any) -> int | None:
    """The `seed` of a reset's info, if it is that reset's, and no level's number or such."""
    seed = as_whole(info.get("seed"))
    # The property `np_random_seed` would replace a generator whose seed it does not know.
    if seed is None or getattr(env.unwrapped, "_np_random_seed", None) == seed:
        return seed
    return seed if any(isinstance(each, SeedEachEpisode) for each in layers(env)) else None
