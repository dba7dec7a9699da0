"""The column names that mean something to us, with the older tools' spellings."""

from collections.abc import Iterable

from recorder._base.arrays import Array

FINAL_OBSERVATION = "final_observation"
ROOM = "room"
INFOS = "infos/"
ACTION_DTYPES = "action_dtypes"
"""For each row, the dtype in which the env got the action. Only if that has changed."""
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


def as_final(path: str) -> str:
    """The path in the final observation that matches a path of the observations.

    >>> as_final("obs/image")
    'final_observation/image'
    """
    _, slash, rest = path.partition("/")
    return FINAL_OBSERVATION + slash + rest


def mask_path(path: str) -> str:
    """The column that says in which rows `path` was given."""
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}_{name}"


def dtypes_path(path: str) -> str:
    """The column that has each row's own dtype for a path of the actions."""
    return ACTION_DTYPES + path.removeprefix("actions")


def given_rows(mask: Array) -> Array | None:
    """Flags for the rows that a mask column marks as given. None if it is not one number a row.

    >>> import numpy as np
    >>> given_rows(np.uint8([[0], [2]])), given_rows(np.array(["a", "b"]))
    (array([False,  True]), None)
    """
    return mask.ravel() != 0 if mask.dtype.kind in "biuf" and mask.size == len(mask) else None
