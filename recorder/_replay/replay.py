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
from recorder._envs.recipe import LOST_ACTIONS, CannotReplay, Recipe, read_recipe
from recorder._envs.rewards import reward_parts, total_of
from recorder._envs.spaces import AnySpace
from recorder._envs.start import has_state, reset_again
from recorder._envs.watching import watching
from recorder._replay.differences import (
    NOT_DETERMINISTIC,
    NOT_THE_SAME_ENV,
    Difference,
    EnvError,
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
from recorder._replay.own_env import MakeEnv, checked_maker, make_own
from recorder._storage.json_values import exact_json
from recorder._storage.stored_episode import StoredEpisode

_BLOCK_BYTES = 8 * 2**20
_MAKE_IT_YOURSELF = " To make the env yourself, use --env module:function, or open_run(make_env=)."


class Mismatch(InputError):
    """A replay differs from the stored episode."""


class Compared(enum.Enum):
    """What a replay can compare. Only observations, or their checksums, show that it is exact."""

    OBSERVATIONS = "observations"
    CHECKSUMS = "checksums of observations"
    REWARDS = "rewards"
    SCORE = "scores"
    ENDING = "endings"


EXACT = {Compared.OBSERVATIONS, Compared.CHECKSUMS}


class Replayer:
    """Makes the envs for replays. It keeps our Atari envs for the next one, as they load slowly."""

    def __init__(
        self, *, allow_import: bool = False, make_env: MakeEnv | str | None = None
    ) -> None:
        """`make_env` takes the place of the run's recipes. It may be a `module:function`."""
        self.allow_import, self.make_env = allow_import, checked_maker(make_env)
        self.warn = WarnOnce()
        self._games: dict[str | None, AnyEnv] = {}

    def anew(self) -> "Replayer":
        """One that makes the same envs, and shares none with this one."""
        return Replayer(allow_import=self.allow_import, make_env=self.make_env)

    def check(self, episode: StoredEpisode) -> None:
        """Raise Mismatch unless the episode replays as it is stored."""
        with self.env_for(episode) as env:
            deque(play(episode, env), maxlen=0)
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
        with self._explaining(episode):
            try:
                _verify_actions(episode)
                return env, next(itertools.islice(play(episode, env), step, None))
            except BaseException:
                env.close()
                raise

    @contextmanager
    def env_for(self, episode: StoredEpisode, render_mode: str | None = None) -> Iterator[AnyEnv]:
        """An env on which to `play` the episode, or CannotReplay with what is missing.

        A difference that `play` finds in the body becomes a Mismatch, with its cause.
        """
        env = self._env(episode, render_mode)
        with self._explaining(episode):
            try:
                yield env
            finally:
                # Any other env may remember this episode.
                if isinstance(env.unwrapped, Atari) and not self.make_env:
                    self._games[exact_json(episode.recipe)] = env
                else:
                    with suppress(SystemExit):
                        env.close()

    def _env(self, episode: StoredEpisode, render_mode: str | None) -> AnyEnv:
        recipe, lack = read_recipe(episode.recipe), _lack_of(episode)
        try:
            if self.make_env and not lack:
                return make_own(self.make_env, episode.summary, render_mode)
            if not self.make_env:
                recipe.check_complete()
            if lack:
                raise CannotReplay(lack)
            return self._games.pop(exact_json(episode.recipe), None) or recipe.make(
                allow_import=self.allow_import, render_mode=render_mode
            )
        except CannotReplay as error:
            way_on = "" if lack or self.make_env else _MAKE_IT_YOURSELF
            raise CannotReplay(
                f"Episode {episode.summary.id} cannot be replayed: {error}.{way_on}"
            ) from None

    @contextmanager
    def _explaining(self, episode: StoredEpisode) -> Iterator[None]:
        try:
            yield
        except Difference as difference:
            if self._trace(episode, difference) != self._trace(episode, difference):
                cause = NOT_DETERMINISTIC
            elif self.make_env:
                cause = f"{NOT_THE_SAME_ENV}; or {likely_cause(difference)}"
            else:
                doubt = read_recipe(episode.recipe).doubt()
                cause = "; or ".join(filter(None, [doubt, likely_cause(difference)]))
            raise _mismatch(episode, difference, cause) from None

    def _trace(self, episode: StoredEpisode, until: Difference) -> bytes:
        """A hash of all that a new env gives, up to the step of a difference."""
        trace = hashlib.sha256()
        # The env may have raised there.
        with self.env_for(episode) as env, suppress(Exception, SystemExit), watching():
            feed(trace, _reset(episode, read_recipe(episode.recipe), env))
            for action in itertools.islice(_actions(episode), until.step + 1):
                feed(trace, env.step(action)[:4])
        return trace.digest()


def _lack_of(episode: StoredEpisode) -> str | None:
    """Why an episode replays in no env: it does not say how it began, or what its actions were."""
    recipe = read_recipe(episode.recipe)
    try:
        if not has_state(episode.reset):
            recipe.check_start(episode.summary.seed, episode.info)
    except CannotReplay as error:
        return str(error)
    if recipe.missing == LOST_ACTIONS:
        return LOST_ACTIONS
    return None if find_column("actions", episode.columns) else "it has no actions"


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


def play(episode: StoredEpisode, env: AnyEnv, *, is_lenient: bool = False) -> Iterator[Any]:
    """Yield the T + 1 observations, with an env of `env_for` standing at each.

    If it `is_lenient`, matching observations are enough, so the rewards may have been edited since.
    """
    recipe, length = read_recipe(episode.recipe), len(episode)
    is_raw = not recipe.is_preprocessed_elsewhere
    is_strict = not (is_lenient and compared_in(episode) & EXACT)
    observations = ObservationCheck(episode, env.observation_space)
    rewards = episode.rows(find_column("rewards", episode.columns), check=False)
    with _env_errors(0):
        observation = _reset(episode, recipe, env)
    score, terminated, truncated = 0.0, False, False
    for step, (action, stored) in enumerate(zip(_actions(episode), rewards, strict=True)):
        if is_strict and (terminated or truncated):
            raise Difference(step, f"the replay has ended, but the episode has {length} steps")
        if is_raw:
            observations.compare(step, observation)
        yield observation
        with _env_errors(step):
            observation, reward, terminated, truncated, _ = env.step(action)
        if isinstance(reward, dict):
            reward = total_of(reward_parts(reward))
        if not is_raw:
            score += float(reward)
            reward = np.sign(float(reward))
        if is_strict and stored is not None and not is_equal(reward, stored):
            what = f"the reward is {reward}, but {stored} is stored"
            try:
                if is_raw:
                    observations.compare(step + 1, observation)
            except Difference:
                raise Difference(step, f"{what}, and the next observation differs too") from None
            raise RewardDifference(step, what, found=reward, stored=stored)
    if is_raw:
        observations.compare(length, observation)
        if is_strict:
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
        with watching():
            yield
    except (ImportError, DependencyNotInstalled, FormatError):
        raise
    except (Exception, SystemExit) as error:
        raise EnvError(step, f"the env raised {type(error).__name__}: {error}") from None


def _mismatch(episode: StoredEpisode, difference: Difference, cause: str) -> Mismatch:
    """The error for a difference, with its likely cause."""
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
    if why := why_unrecoverable(episode, has_env=bool(replayer.make_env)):
        raise CannotReplay(
            f"Episode {episode.summary.id} holds only checksums of observations, "
            f"and cannot be replayed: {why}."
        )
    with replayer.env_for(episode) as env:
        dtypes = _dtypes(episode, env.observation_space)
        rows = (_as_row(x, dtypes, replayer.warn) for x in play(episode, env, is_lenient=True))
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


def why_unrecoverable(episode: StoredEpisode, *, has_env: bool = False) -> str | None:
    """Why no replay can give an episode's observations, as far as that shows without its env."""
    recipe = read_recipe(episode.recipe)
    if recipe.is_preprocessed_elsewhere:
        return "other code made its frames, and ours differ from them"
    try:
        if not has_env:
            recipe.check_complete()
    except CannotReplay as error:
        return str(error) + ("" if _lack_of(episode) else f".{_MAKE_IT_YOURSELF[:-1]}")
    return _lack_of(episode)


def _dtypes(episode: StoredEpisode, space: AnySpace) -> dict[str, Any]:
    """The dtype of each part that a replay checks."""
    dtypes = digest_dtypes(episode, space)
    if name := find_column("observations", episode.columns):
        for path in episode.paths(name):
            dtype = episode.types[path].dtype
            dtypes[path[len(name) :]] = str if dtype.kind == "U" else dtype
    return dtypes
