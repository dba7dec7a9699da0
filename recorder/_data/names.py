"""The names of columns: those that mean something to us, and `a/b/0` paths for nested ones."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from recorder._base.arrays import STORABLE_KINDS, Array, to_array
from recorder._base.errors import InputError

MAX_DEPTH = 16
MAX_NAME_BYTES = 255
MAX_AXES = 32  # HDF5's limit


FINAL_OBSERVATION = "final_observation"
ROOM = "room"
INFOS = "infos/"
OUTCOME = "final."
"""How the names of the stats begin that `wrap` takes from an episode's last info."""
START, TERM, ANY = "start.", "sum.", "any."
"""The same for those of its first info, its summed reward terms, and a success at any step."""
AGENT_SCORE, AGENT_WIN = "score.", "win."
"""The same for those of each agent of a game."""
AUTOMATIC = (OUTCOME, START, TERM, ANY, AGENT_SCORE, AGENT_WIN)
"""All of those: nobody has to ask for such stats."""
IS = "="
"""Joins a key and its text in the name of a flag, as in `final.cause=fell`."""
OTHER_TEXT = "(other)"
"""Stands for the texts of a key that came after its first few."""
BROKEN = "broken."
"""The same for the stats that an episode has only if its observations or actions had a NaN."""
ACTION_DTYPES = "action_dtypes"
"""For each row, the dtype in which the env got the action. Only if that has changed."""
OBSERVATION_DIGEST = "observation_crc32"
FINAL_DIGEST = "final_observation_crc32"
_SPELLINGS = {
    "observations": ("observations", "obs", "frames"),
    "actions": ("actions", "acs"),
    "rewards": ("rewards", "rews_ext", "ext_rew", "reward", "rews", "rew"),
}


class Flat(NamedTuple):
    """The arrays of a nested value by path, and the paths of the levels that were tuples."""

    leaves: dict[str, Array]
    tuples: tuple[str, ...] = ()


def flatten(tree: Mapping[str, Any] | Flat, label: str = "buffers") -> Flat:
    """Turn each leaf into an array, without copying. `check_storable` judges the arrays.

    >>> flatten({"a": {"b": [1], "c": ([2], [3])}})
    Flat(leaves={'a/b': array([1]), 'a/c/0': array([2]), 'a/c/1': array([3])}, tuples=('a/c',))
    >>> list(flatten({"metrics": {"reward/upright": [1]}}).leaves)
    ['metrics/reward/upright']
    """
    if isinstance(tree, Flat):
        return tree
    if not isinstance(tree, Mapping):
        raise TypeError(
            f"{label} is a {type(tree).__name__}, expected a dict of arrays: "
            "pass {'name': array, ...}."
        )
    leaves: dict[str, Array] = {}
    tuples: list[str] = []
    _walk(tree, "", label, leaves, tuples)
    return Flat(leaves, tuple(tuples))


def _walk(
    level: Mapping[str, Any], prefix: str, label: str, leaves: dict[str, Array], tuples: list[str]
) -> None:
    if not level:
        where = f"{label}[{prefix[:-1]!r}]" if prefix else label
        raise InputError(f"{where} is empty, expected at least one array: fill it or leave it out.")
    if prefix.count("/") > MAX_DEPTH:
        raise InputError(
            f"{label}[{prefix[:-1]!r}] is nested more than {MAX_DEPTH} levels deep: flatten it."
        )
    if any(isinstance(name, str) and "/" in name for name in level):
        level = _grouped(level, prefix, label)
    for name, value in level.items():
        check_name(name, label)
        path = prefix + name
        if type(value) is np.ndarray:
            leaves[path] = to_array(value)
        elif isinstance(value, Mapping):
            _walk(value, path + "/", label, leaves, tuples)
        elif isinstance(value, tuple) and not _is_batched_text(value, label):
            tuples.append(path)
            _walk({str(i): item for i, item in enumerate(value)}, path + "/", label, leaves, tuples)
        else:
            try:
                leaves[path] = to_array(value)
            except (ValueError, TypeError, RuntimeError) as error:
                raise InputError(
                    f"{label}[{path!r}] does not convert to an array ({error}). "
                    "Expected a rectangular array or a tensor."
                ) from error


def _grouped(level: Mapping[Any, Any], prefix: str, label: str) -> dict[Any, Any]:
    """`level`, with `{"a/b": x}` as `{"a": {"b": x}}`."""
    grouped: dict[Any, Any] = {}
    for name, value in level.items():
        first, slash, rest = name.partition("/") if isinstance(name, str) else (name, "", "")
        new, old = {rest: value} if slash else value, grouped.get(first, {})
        are_groups = isinstance(new, Mapping) and isinstance(old, Mapping)
        if first in grouped and not (are_groups and old.keys().isdisjoint(new)):
            raise InputError(
                f"{label} has {prefix + name!r}, which clashes with another name at "
                f"{prefix + first!r}, since '/' groups columns: rename one of them."
            )
        grouped[first] = {**old, **new} if are_groups else new
    return grouped


def _is_batched_text(value: tuple[Any, ...], label: str) -> bool:
    """Gymnasium batches a Text space as a tuple of strings, one per env."""
    return label == "buffers" and bool(value) and all(isinstance(item, str) for item in value)


def check_name(name: object, label: str) -> None:
    """Refuse a key that cannot be one level of an HDF5 path."""
    if not isinstance(name, str):
        raise TypeError(f"{label} has the key {name!r}, expected a string: rename it.")
    if "/" in name or name in ("", ".") or not name.isprintable():
        raise InputError(
            f"{label} has the name {name!r}, expected printable text without '/', and not '' "
            "or '.': rename it, or nest dicts to group columns."
        )
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(
            f"{label} has a name of {len(name.encode())} bytes ({name[:20]!r}...), "
            f"expected at most {MAX_NAME_BYTES}: shorten it."
        )


def check_storable(dtype: np.dtype[Any], row_shape: tuple[int, ...], where: str) -> None:
    """Refuse rows that HDF5 cannot give back exactly."""
    if dtype.kind not in STORABLE_KINDS:
        fix = {
            "V": "pass a dict with one array per field",
            "O": "stack the items into one array",
        }.get(dtype.kind, "convert it with astype")
        raise TypeError(f"{where} has dtype {dtype}, expected numbers, booleans or text: {fix}.")
    if 0 in row_shape or len(row_shape) >= MAX_AXES:
        raise InputError(
            f"{where} has rows of shape {row_shape}, expected at least one value "
            f"in fewer than {MAX_AXES} axes: reshape it or leave it out."
        )


def unflatten(leaves: Mapping[str, Any], tuples: Collection[str], root: str) -> Any:
    """The value at `root`, nested as it was given.

    >>> unflatten({"a/b": 1, "a/c/0": 2, "a/c/1": 3}, ["a/c"], "a")
    {'b': 1, 'c': (2, 3)}
    """
    if root in leaves:
        return leaves[root]
    names = dict.fromkeys(path[len(root) + 1 :].partition("/")[0] for path in under(leaves, root))
    level = {name: unflatten(leaves, tuples, f"{root}/{name}") for name in names}
    return tuple(level.values()) if root in tuples else level


def under(paths: Collection[str], root: str) -> list[str]:
    """The paths at or below `root`."""
    return [path for path in paths if path == root or path.startswith(root + "/")]


def map_leaves(function: Any, tree: Any) -> Any:
    """Apply `function` to each leaf, keeping the nesting."""
    if isinstance(tree, dict):
        return {name: map_leaves(function, value) for name, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, value) for value in tree)
    return function(tree)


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
