"""The column names that mean something to us, with the older tools' spellings."""

from collections.abc import Iterable

FINAL_OBSERVATION = "final_observation"
ROOM = "room"
ROOM_KNOWN = "_room"
OBSERVATION_DIGEST = "observation_crc32"
FINAL_DIGEST = "final_observation_crc32"

_SPELLINGS = {
    "observations": ("observations", "obs", "frames"),
    "actions": ("actions", "acs"),
    "rewards": ("rewards", "rews_ext", "ext_rew"),
}


def find_column(role: str, paths: Iterable[str]) -> str | None:
    """The top-level name among `paths` that plays `role`, if any does.

    >>> find_column("observations", ["acs", "obs/image"])
    'obs'
    """
    names = {path.partition("/")[0] for path in paths}
    return next((name for name in _SPELLINGS[role] if name in names), None)
