"""Play an episode's actions again from its seed, and compare each step with what was stored."""

import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled

from recorder._base.errors import InputError
from recorder._envs.catalog import AnyEnv
from recorder._envs.rebuild import CannotReplay
from recorder._envs.recipe import Recipe, read_recipe
from recorder._episodes.names import FINAL_DIGEST, OBSERVATION_DIGEST, find_column
from recorder._storage.header import library_versions
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.values import exact_json

_REMEMBERS = " (an env or wrapper that remembers earlier episodes cannot be replayed)"


class Mismatch(InputError):
    """A replay differs from the stored episode."""


class Replayer:
    """Keeps the trainer's envs between episodes, since a seed resets all of their state."""

    def __init__(self, *, allow_import: bool = False) -> None:
        self._allow_import = allow_import
        self._envs: dict[tuple[str | None, str | None], AnyEnv] = {}

    def check(self, episode: StoredEpisode) -> None:
        """Raise Mismatch unless the episode replays exactly."""
        with self.env_for(episode) as env:
            deque(play(episode, env), maxlen=0)
        # A corrupt action may replay the same, so check its checksum too.
        episode.verify(find_column("actions", episode.columns))

    @contextmanager
    def env_for(self, episode: StoredEpisode, render_mode: str | None = None) -> Iterator[AnyEnv]:
        """An env on which to `play` the episode, or CannotReplay with what is missing."""
        recipe = read_recipe(episode.recipe)
        key = (exact_json(episode.recipe), render_mode)
        try:
            env = self._envs.pop(key, None) or recipe.make(
                allow_import=self._allow_import, render_mode=render_mode
            )
            _check_ingredients(episode, recipe)
        except CannotReplay as error:
            raise CannotReplay(
                f"Episode {episode.summary.id} cannot be replayed: {error}."
            ) from None
        try:
            yield env
        finally:
            if recipe.is_reusable:
                self._envs[key] = env
            else:
                env.close()


def _check_ingredients(episode: StoredEpisode, recipe: Recipe) -> None:
    recipe.check_start(episode.summary.seed, episode.info)
    if not find_column("actions", episode.columns):
        raise CannotReplay("it has no actions")


def play(episode: StoredEpisode, env: AnyEnv) -> Iterator[Any]:
    """Yield the T + 1 observations, with `env` standing at each. Raise Mismatch on a difference."""
    try:
        yield from _play(episode, env)
    except Mismatch as error:
        stored, ours = episode.header.versions, library_versions()
        drift = [
            f"{name} was {version} and is now {ours.get(name, 'absent')}"
            for name, version in stored.items()
            if ours.get(name) != version
        ]
        versions = f" Versions differ: {'; '.join(drift)}." if drift else ""
        raise Mismatch(f"Episode {episode.summary.id} differs {error}.{versions}") from None


def _play(episode: StoredEpisode, env: AnyEnv) -> Iterator[Any]:
    summary, recipe = episode.summary, read_recipe(episode.recipe)
    from_rnd = recipe.is_preprocessed_elsewhere
    actions, rewards, observations = (
        episode.rows(find_column(role, episode.columns), check=False)
        for role in ("actions", "rewards", "observations")
    )
    digests = episode.rows(OBSERVATION_DIGEST, check=False)
    with _env_errors("at its reset"):
        observation = _reset(episode, recipe, env)
    score, terminated, truncated = 0.0, False, False
    for step in range(len(episode)):
        where = f"at step {step}"
        if terminated or truncated:
            raise Mismatch(
                f"{where}: the replay has ended, but the episode has {len(episode)} steps"
            )
        if not from_rnd and not _is_same(observation, next(observations), next(digests), env):
            hint = _REMEMBERS if step == 0 and not recipe.is_reusable else ""
            raise Mismatch(f"{where}: the observation does not match{hint}")
        yield observation
        action = next(actions)
        with _env_errors(where):
            observation, reward, terminated, truncated, _ = env.step(action)
        score += float(reward)
        stored = next(rewards)
        if stored is not None and not _equal(
            np.sign(float(reward)) if from_rnd else reward, stored
        ):
            raise Mismatch(f"{where}: the reward is {reward}, but {stored} is stored")

    where = f"at step {len(episode)}, its end"
    if from_rnd:
        if score != summary.score:
            raise Mismatch(f"{where}: the score is {score}, but {summary.score} is stored")
    else:
        if not _is_same(
            observation, episode.final_observation(check=False), episode.info.get(FINAL_DIGEST), env
        ):
            raise Mismatch(f"{where}: the final observation does not match")
        cut = summary.truncated and recipe.may_be_cut_short
        found, expected = (
            (bool(terminated), bool(truncated or cut)),
            (summary.terminated, summary.truncated),
        )
        if found != expected:
            raise Mismatch(f"{where}: (terminated, truncated) is {found}, but {expected} is stored")
    yield observation


def _reset(episode: StoredEpisode, recipe: Recipe, env: AnyEnv) -> Any:
    """Put `env` where the episode began, and return its first observation."""
    observation, _ = env.reset(seed=episode.summary.seed)
    recipe.after_reset(env, episode.info)
    return observation


@contextmanager
def _env_errors(where: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, DependencyNotInstalled):
        raise
    except Exception as error:
        raise Mismatch(f"{where}: the env raised {type(error).__name__}: {error}") from None


def _is_same(observation: Any, stored: Any, digest: Any, env: AnyEnv) -> bool:
    if digest is not None:
        return bool(
            zlib.crc32(np.asarray(observation, env.observation_space.dtype).tobytes()) == digest
        )
    return stored is None or _equal(observation, stored)


def _equal(found: Any, stored: Any) -> bool:
    """Whether `found` has the stored bytes, once batching has given it the stored dtype."""
    if isinstance(stored, dict):
        return all(_equal(found[key], part) for key, part in stored.items())
    if isinstance(stored, tuple):
        return all(_equal(found[index], part) for index, part in enumerate(stored))
    stored = np.asarray(stored)
    if stored.dtype.kind == "U":
        return bool(found == stored)
    return bool(np.asarray(found).astype(stored.dtype).tobytes() == stored.tobytes())
