"""Compare what an env gives in a replay with what an episode holds."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._data.codecs import DIGEST_DTYPES, observation_digest
from recorder._data.names import FINAL_DIGEST, OBSERVATION_DIGEST, find_column
from recorder._envs.recipe import read_recipe
from recorder._envs.spaces import AnySpace, build_space, leaf_spaces
from recorder._storage.header import library_versions
from recorder._storage.stored_episode import StoredEpisode


class Difference(Exception):
    """The first point at which a replay leaves the stored episode."""

    def __init__(self, step: int, what: str, *, found: Any = None, stored: Any = None) -> None:
        """`found` and `stored` are the two values, if both are known."""
        super().__init__(what)
        self.step, self.found, self.stored = step, found, stored


class RewardDifference(Difference):
    """A reward is not the stored one."""


class EnvError(Difference):
    """The env has raised."""


class ObservationCheck:
    """Compares the T + 1 observations of a replay, in order, with stored ones or checksums."""

    def __init__(self, episode: StoredEpisode, space: AnySpace) -> None:
        self._episode = episode
        self._stored = _stored_observations(episode)
        self._digests = _stored_digests(episode)
        self._dtypes = digest_dtypes(episode, space)

    def compare(self, step: int, observation: Any) -> None:
        """Raise Difference unless this is the next observation."""
        noun = "final observation" if step == len(self._episode) else "observation"
        what = f"the {noun} does not match"
        for path, stored in next(self._stored).items():
            found = part_of(observation, path)
            if not is_equal(found, stored):
                raise Difference(step, what, found=found, stored=stored)
        digest = next(self._digests)
        if digest is not None and digest != observation_digest(
            as_leaves(observation, self._dtypes)
        ):
            raise Difference(step, what)


def digest_dtypes(episode: StoredEpisode, space: AnySpace) -> dict[str, Any]:
    """The dtype of each array that an episode's checksums cover, by its path such as `/image`."""
    if OBSERVATION_DIGEST not in episode:
        return {}
    if DIGEST_DTYPES in episode.info:
        return dict(episode.info[DIGEST_DTYPES])
    recorded = read_recipe(episode.recipe).observation_space  # a script may have changed its dtype
    leaves = leaf_spaces(build_space(recorded) if recorded else space).items()
    return {path: leaf.dtype for path, leaf in leaves if leaf.dtype is not None}


def as_leaves(observation: Any, dtypes: Mapping[str, Any]) -> dict[str, Array]:
    """Copies of these parts of an observation, in these dtypes. One that it lacks is left out."""
    parts = {path: part_of(observation, path) for path in dtypes}
    return {path: np.array(part, dtypes[path]) for path, part in parts.items() if part is not None}


def part_of(value: Any, path: str) -> Any:
    """The array at a path such as `/arm/0`, or None if `value` is not nested in that way."""
    key = ""
    for level in path.split("/")[1:]:
        key += level
        if isinstance(value, tuple | list):
            value = {str(index): item for index, item in enumerate(value)}
        if not isinstance(value, Mapping):
            return None
        value, key = (value[key], "") if key in value else (value, key + "/")  # a key may have "/"
    return None if isinstance(value, Mapping) else value


def is_equal(found: Any, stored: Array) -> bool:
    """Whether `found` has the stored bytes, once batching has given it the stored dtype."""
    if found is None:
        return False
    if stored.dtype.kind == "U":
        return bool(np.array_equal(found, stored))
    return bool(np.asarray(found).astype(stored.dtype).tobytes() == stored.tobytes())


def _stored_observations(episode: StoredEpisode) -> Iterator[dict[str, Array]]:
    """T + 1 times the stored arrays of an observation, by their paths below the column."""
    name = find_column("observations", episode.columns)
    if name is None:
        yield from [{}] * len(episode)
    else:
        for block in episode.blocks(name, check=False):
            paths = [path[len(name) :] for path in block]
            for row in zip(*block.values(), strict=True):
                yield dict(zip(paths, row, strict=True))
    final = episode.final_leaves(check=False)
    yield {"".join(path.partition("/")[1:]): array for path, array in final.items()}


def _stored_digests(episode: StoredEpisode) -> Iterator[int | None]:
    yield from episode.rows(OBSERVATION_DIGEST, check=False)
    yield episode.info.get(FINAL_DIGEST)


NOT_DETERMINISTIC = (
    "two replays differ from each other too, so the env draws on something that a reset does not "
    "set, such as a global generator or the clock"
)
NOT_THE_SAME_ENV = (
    "your function makes the env with other settings or wrappers than this episode had; it can "
    "take the episode's `summary`"
)
_REMEMBERS = (
    "the env or a wrapper remembers earlier episodes, which a replay does not play; or a setting "
    "was changed after the env was made, as a curriculum does with set_attr"
)


def likely_cause(difference: Difference) -> str:
    """What best explains `difference`, judging by its step and its two values."""
    if isinstance(difference, EnvError):
        return "the env's code or its libraries have changed, or it lacks something on this machine"
    if difference.stored is not None:
        found, stored = np.asarray(difference.found), np.asarray(difference.stored)
        if difference.found is None or found.size != stored.size:
            return "what is stored has another form, so it was preprocessed outside the env"
        if found.dtype.kind in "biuf" and stored.dtype.kind in "biuf":
            found, stored = found.ravel(), stored.ravel()
            if stored.dtype.kind == "f" and np.allclose(found, stored, rtol=1e-5, atol=1e-9):
                return "the values differ only by rounding, as on another machine or library"
        if isinstance(difference, RewardDifference):
            return (
                "the env's reward has been edited since, or the rewards were clipped, scaled or "
                "shaped outside the env before recording"
            )
    if difference.step == 0:
        return f"{_REMEMBERS}; or the observations were changed outside the env before recording"
    return f"{_REMEMBERS}; or the env is not repeatable, or got other actions than those stored"


def version_drift(episode: StoredEpisode) -> list[str]:
    """A phrase for each library whose version is not the one that recorded the episode."""
    ours = library_versions()
    return [
        f"{name} was {version} and is now {ours.get(name, 'absent')}"
        for name, version in episode.header.versions.items()
        if ours.get(name) != version
    ]
