"""Play an episode's actions again from its start, and compare each step with what was stored."""

import enum
import hashlib
import itertools
import operator
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled

from recorder._base.arrays import Array, cast_changes
from recorder._base.errors import FormatError, InputError, WarnOnce
from recorder._data.names import ACTION_DTYPES, OBSERVATION_DIGEST, find_column
from recorder._envs.atari import Atari
from recorder._envs.catalog import AnyEnv
from recorder._envs.recipe import CannotReplay, Recipe, read_recipe
from recorder._envs.spaces import AnySpace
from recorder._envs.start import has_state, reset_again
from recorder._replay.differences import (
    NOT_DETERMINISTIC,
    Difference,
    ObservationCheck,
    RewardDifference,
    as_leaves,
    digest_dtypes,
    is_equal,
    likely_cause,
    part_of,
    version_drift,
)
from recorder._replay.hashes import feed
from recorder._storage.json_values import exact_json
from recorder._storage.stored_episode import StoredEpisode

_BLOCK_BYTES = 8 * 2**20


class Mismatch(InputError):
    """A replay differs from the stored episode."""


class Compared(enum.Enum):
    """What a replay can compare. Only observations, or their checksums, show that it is exact."""

    OBSERVATIONS = "observations"
    CHECKSUMS = "checksums of observations"
    REWARDS = "rewards"
    SCORE = "scores"
    ENDING = "endings"


class Replayer:
    """Makes the envs for replays. It keeps our Atari envs for the next one, as they load slowly."""

    def __init__(self, *, allow_import: bool = False) -> None:
        self.allow_import, self.warn = allow_import, WarnOnce()
        self._games: dict[str | None, AnyEnv] = {}

    def check(self, episode: StoredEpisode) -> None:
        """Raise Mismatch unless the episode replays as it is stored."""
        try:
            with self.env_for(episode) as env:
                deque(_play(episode, env), maxlen=0)
        except Difference as difference:
            is_deterministic = self._trace(episode, difference) == self._trace(episode, difference)
            raise _mismatch(episode, difference, is_deterministic=is_deterministic) from None
        _verify_actions(episode)

    def restore(
        self, episode: StoredEpisode, step: int, render_mode: str | None = None
    ) -> tuple[AnyEnv, Any]:
        """An env that has played `step` steps, which the caller owns, and its observation."""
        if not 0 <= operator.index(step) <= len(episode):
            raise InputError(
                f"step is {step}, expected 0 to {len(episode)}, "
                f"the length of episode {episode.summary.id}."
            )
        if step == 0 and len(episode):  # a first observation shows nothing of the env's dynamics
            with self.env_for(episode) as spare:
                deque(itertools.islice(play(episode, spare), 2), maxlen=0)
        env = self._env(episode, render_mode)
        try:
            _verify_actions(episode)
            return env, next(itertools.islice(play(episode, env), step, None))
        except BaseException:
            env.close()
            raise

    @contextmanager
    def env_for(self, episode: StoredEpisode, render_mode: str | None = None) -> Iterator[AnyEnv]:
        """An env on which to `play` the episode, or CannotReplay with what is missing."""
        env = self._env(episode, render_mode)
        try:
            yield env
        finally:
            if isinstance(env.unwrapped, Atari):  # any other may remember this episode
                self._games[exact_json(episode.recipe)] = env
            else:
                env.close()

    def _env(self, episode: StoredEpisode, render_mode: str | None) -> AnyEnv:
        recipe = read_recipe(episode.recipe)
        try:
            env = self._games.pop(exact_json(episode.recipe), None) or recipe.make(
                allow_import=self.allow_import, render_mode=render_mode
            )
            check_ingredients(episode, recipe)
        except CannotReplay as error:
            raise CannotReplay(
                f"Episode {episode.summary.id} cannot be replayed: {error}."
            ) from None
        return env

    def _trace(self, episode: StoredEpisode, until: Difference) -> bytes:
        """A hash of all that a new env gives, up to the step of a difference."""
        trace = hashlib.sha256()
        with self.env_for(episode) as env, suppress(Exception):  # the env may have raised there
            feed(trace, _reset(episode, read_recipe(episode.recipe), env))
            for action in itertools.islice(_actions(episode), until.step + 1):
                feed(trace, env.step(action)[:4])
        return trace.digest()


def check_ingredients(episode: StoredEpisode, recipe: Recipe) -> None:
    """Raise CannotReplay unless the episode says how it began, and what its actions were."""
    if not has_state(episode.reset):
        recipe.check_start(episode.summary.seed, episode.info)
    if not find_column("actions", episode.columns):
        raise CannotReplay("it has no actions")


def compared_in(episode: StoredEpisode) -> set[Compared]:
    """What a replay of this episode compares."""
    summary = episode.summary
    has = {Compared.REWARDS: find_column("rewards", episode.columns) is not None}
    if read_recipe(episode.recipe).is_preprocessed_elsewhere:
        has[Compared.SCORE] = True
    else:
        has[Compared.OBSERVATIONS] = find_column("observations", episode.columns) is not None
        has[Compared.CHECKSUMS] = OBSERVATION_DIGEST in episode
        has[Compared.ENDING] = (summary.terminated, summary.truncated) != (None, None)
    return {what for what, is_there in has.items() if is_there}


def play(episode: StoredEpisode, env: AnyEnv) -> Iterator[Any]:
    """Yield the T + 1 observations, with `env` standing at each. Raise Mismatch on a difference."""
    try:
        yield from _play(episode, env)
    except Difference as difference:
        raise _mismatch(episode, difference) from None


def _play(episode: StoredEpisode, env: AnyEnv) -> Iterator[Any]:
    recipe, length = read_recipe(episode.recipe), len(episode)
    is_raw = not recipe.is_preprocessed_elsewhere
    observations = ObservationCheck(episode, env.observation_space)
    rewards = episode.rows(find_column("rewards", episode.columns), check=False)
    with _env_errors(0):
        observation = _reset(episode, recipe, env)
    score, terminated, truncated = 0.0, False, False
    for step, (action, stored) in enumerate(zip(_actions(episode), rewards, strict=True)):
        if terminated or truncated:
            raise Difference(step, f"the replay has ended, but the episode has {length} steps")
        if is_raw:
            observations.compare(step, observation)
        yield observation
        with _env_errors(step):
            observation, reward, terminated, truncated, _ = env.step(action)
        if not is_raw:
            score += float(reward)
            reward = np.sign(float(reward))
        if stored is not None and not is_equal(reward, stored):
            what = f"the reward is {reward}, but {stored} is stored"
            try:
                if is_raw:
                    observations.compare(step + 1, observation)
            except Difference:
                raise Difference(step, f"{what}, and the next observation differs too") from None
            raise RewardDifference(step, what, found=reward, stored=stored)
    if is_raw:
        observations.compare(length, observation)
        _compare_ending(episode, recipe, bool(terminated), bool(truncated))
    elif score != episode.summary.score:
        raise Difference(length, f"the score is {score}, but {episode.summary.score} is stored")
    yield observation


def _reset(episode: StoredEpisode, recipe: Recipe, env: AnyEnv) -> Any:
    """Put `env` where the episode began, and return its first observation."""
    observation = reset_again(env, episode.summary.seed, episode.reset)
    recipe.after_reset(env, episode.info)
    return observation


def _actions(episode: StoredEpisode) -> Iterator[Any]:
    """The episode's actions, as its env got them."""
    actions = episode.rows(find_column("actions", episode.columns), check=False)
    if ACTION_DTYPES not in episode:
        return actions
    return map(_in_dtypes, actions, episode.rows(ACTION_DTYPES))


def _in_dtypes(action: Any, dtypes: Any) -> Any:
    """An action, with each part that `dtypes` names in the dtype that it was given in."""
    if dtypes is None:
        return action
    if isinstance(action, dict):
        return {key: _in_dtypes(part, dtypes.get(key)) for key, part in action.items()}
    if isinstance(action, tuple):
        return tuple(_in_dtypes(part, dtypes.get(str(n))) for n, part in enumerate(action))
    return action.astype(dtypes.decode())


def _verify_actions(episode: StoredEpisode) -> None:
    """A damaged action may replay the same, so check the column's checksum too."""
    episode.verify(find_column("actions", episode.columns))


def _compare_ending(
    episode: StoredEpisode, recipe: Recipe, terminated: bool, truncated: bool
) -> None:
    """Raise Difference if a flag that the episode knows is not the replay's."""
    summary = episode.summary
    found = (terminated, truncated or bool(summary.truncated and recipe.may_be_cut_short))
    stored = (summary.terminated, summary.truncated)
    if any(theirs not in (None, ours) for ours, theirs in zip(found, stored, strict=True)):
        what = f"(terminated, truncated) is {found}, but {stored} is stored"
        raise Difference(len(episode), what)


@contextmanager
def _env_errors(step: int) -> Iterator[None]:
    try:
        yield
    except (ImportError, DependencyNotInstalled, FormatError):
        raise
    except Exception as error:
        raise Difference(step, f"the env raised {type(error).__name__}: {error}") from None


def _mismatch(
    episode: StoredEpisode, difference: Difference, *, is_deterministic: bool = True
) -> Mismatch:
    """The error for a difference, with its likely cause."""
    cause = likely_cause(difference) if is_deterministic else NOT_DETERMINISTIC
    if doubt := read_recipe(episode.recipe).doubt():
        cause = f"{doubt}; or {cause}"
    try:
        episode.verify()
    except FormatError as error:
        cause = str(error).rstrip(".")
    at_end = ", its end" if difference.step == len(episode) else ""
    message = f"Episode {episode.summary.id} differs at step {difference.step}{at_end}"
    message += f": {difference}. Likely cause: {cause}."
    if drift := version_drift(episode):
        message += f" Versions differ: {'; '.join(drift)}."
    return Mismatch(message)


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
        rows = (_as_row(observation, dtypes, replayer.warn) for observation in play(episode, env))
        for first in rows:
            size = _BLOCK_BYTES // sum(leaf.nbytes for leaf in first.values())
            block = [first, *itertools.islice(rows, size)]
            yield {path: np.stack([row[path] for row in block]) for path in first}


def _as_row(observation: Any, dtypes: dict[str, Any], warn: WarnOnce) -> dict[str, Array]:
    """`as_leaves`, with a warning if a dtype cannot hold the values that the env gave."""
    row = as_leaves(observation, dtypes)
    for path, leaf in row.items():
        if cast_changes(given := np.asarray(part_of(observation, path)), leaf.dtype):
            warn(
                path,
                f"The env gives observations{path} as {given.dtype}, but they were recorded as "
                f"{leaf.dtype}, the dtype of their space, so they come back with their values cut.",
            )
    return row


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
