"""`RecordEnv`: record one env, beneath anybody's preprocessing."""

import copy
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded

from recorder._base.errors import FormatError, WarnOnce, logger
from recorder._data.names import ROOM
from recorder._data.summary import KeepRule
from recorder._envs.describe import layers, recipe_of, refuse_outdated
from recorder._envs.seeding import SeedEachEpisode
from recorder._envs.start import Start, first_state, note_options, state_before_reset
from recorder._recording.buffers.episode_buffer import EpisodeBuffer, Row
from recorder._recording.envs.columns import (
    LOST_STEP,
    ColumnMaker,
    WrapperColumns,
    as_flag,
    warn_of_preprocessing,
)
from recorder._recording.envs.infos import as_whole
from recorder._recording.judge import Judge
from recorder._recording.keeper import Keeper, Options
from recorder._recording.rules import OUR_RULES
from recorder._storage.file_format import files_in
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.rank_file import RankFile

# Where a RecordEnv stands. It stays STEPPING if an error or Ctrl-C comes before a row is stored.
NEW, RECORDING, STEPPING, ENDED, IDLE = range(5)

Reset = tuple[EpisodeBuffer, Start]
_AFTER_THE_END = (
    "Steps between the end of an episode and the next reset() are not recorded. "
    "If the env resets itself, put the recorder beneath the wrapper that does so."
)


class RecordEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Records one env into a file of its own, and returns just what the env returned.

    Put it directly around `gymnasium.make(...)`, so that it sees the game's own rewards and ends.
    It notes the env's generator before each reset, so its episodes replay without reseeding.

    Args:
        env: A single env, in any process.
        directory: The run folder. The first reset claims the next free file in it.
        info_keys: Each is stored as `infos/<key>`, and `infos/_<key>` says where it was given.
        columns: From the observation and info that a step led to, to a dict of more columns.
        observations: If false, a checksum is stored in the place of each observation.
        recorder_options: Those of `Recorder`, such as `keep`, `stats` and `track`.

    >>> from recorder import open_run
    >>> env = RecordEnv(gymnasium.make("CartPole-v1"), "runs/cartpole")
    >>> _ = env.reset(seed=0)
    >>> while not env.step(0)[2]:
    ...     pass
    >>> open_run("runs/cartpole")[0].summary.score
    11.0
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        directory: str | os.PathLike[str],
        *,
        info_keys: Sequence[str] = (),
        columns: ColumnMaker | None = None,
        observations: bool = True,
        **recorder_options: Any,
    ) -> None:
        refuse_outdated(env)
        if not isinstance(env, gymnasium.Env) or getattr(env.unwrapped, "is_vector_env", False):
            raise TypeError(
                f"env is a {type(env).__name__}, expected a single Gymnasium env: wrap each env "
                "where it is made, or use RecordEpisodes for a vector env."
            )
        self._options = Options(**recorder_options)
        super().__init__(env)
        spaces = env.observation_space, env.action_space
        self._columns = WrapperColumns(
            *spaces, info_keys, columns, stores_observations=observations
        )
        self._folder = Path(directory).expanduser().absolute()
        self._episode: EpisodeBuffer | None = None
        self._spaces: Any = None
        """The spaces that the file says the env has."""
        self._judge = Judge([])
        self._state = NEW
        self._warn = WarnOnce()
        warn_of_preprocessing(env)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as a planner makes to look ahead, records nothing unless it is reset."""
        state = NEW if self._state == NEW else IDLE
        return vars(self) | {"_episode": None, "_judge": Judge([]), "_state": state}

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of the env beneath: making it again makes no second recorder."""
        return self.env.spec

    def has_wrapper_attr(self, name: str) -> bool:
        """Whether this wrapper or an env beneath has the attribute. Our private ones are hidden."""
        return bool(self._owner_of(name).has_wrapper_attr(name))

    def get_wrapper_attr(self, name: str) -> Any:
        """The attribute of this wrapper or of an env beneath."""
        return self._owner_of(name).get_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> Any:
        """Set the attribute on this wrapper or on an env beneath."""
        return self._owner_of(name).set_wrapper_attr(name, value, **options)

    def annotate(self, **columns: Any) -> None:
        """Add values, such as the learner's estimates, to the row of the next step."""
        self._columns.annotations |= self._columns.own(columns, "annotate")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the env. An episode that this cuts short is recorded as truncated."""
        start = self._before_reset(seed, options)
        result = self.env.reset(seed=seed, options=options)
        self._after_reset(start, result)
        return result

    def step(self, action: Any) -> Any:
        """Step the env, and record the transition."""
        taken = self._before_step(action)
        result = self.env.step(action)
        self._after_step(taken, result)
        return result

    def close(self) -> None:
        """Close the file and the env. A later reset claims another file."""
        episode, self._episode = self._episode, None
        try:
            if episode:
                episode.keeper.close()
        finally:
            super().close()

    def _owner_of(self, name: str) -> Any:
        """Where to look for an attribute, since envs have names such as `_state` too."""
        return self.env if name.startswith("_") and not name.endswith("__") else super()

    def _before_step(self, action: Any) -> Row | None:
        """Our copy of the action, or None if this step is not recorded."""
        if self._state == RECORDING:
            taken = self._columns.actions.copy(action)
            self._state = STEPPING
            return taken
        if self._state == NEW:
            raise ResetNeeded("Call reset() before step(): the recorder saw no first frame.")
        if self._episode and self._state == STEPPING:
            self._warn("lost", LOST_STEP)
            self._end(self._episode, terminated=False, truncated=True, cut_short=True)
        elif self._episode and self._state == ENDED:
            self._warn("ended", _AFTER_THE_END)
        self._state, self._columns.annotations = IDLE, {}
        return None

    def _after_step(self, taken: Row | None, result: Any) -> None:
        episode = self._episode
        if taken is None or episode is None:
            return
        observation, reward, terminated, truncated, info = result
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = as_flag(terminated, "terminated", episode.length)
            truncated = as_flag(truncated, "truncated", episode.length)
        episode.add(taken, observation, reward, info)
        if terminated or truncated:
            self._end(episode, terminated, truncated, cut_short=False)
        else:
            self._state = RECORDING
            if time.monotonic() >= episode.keeper.due_at:
                episode.keeper.store()

    def _before_reset(self, seed: int | None, options: dict[str, Any] | None) -> Reset:
        if self._state == STEPPING:  # they were for the step that was lost
            self._columns.annotations = {}
        if self._episode is None or self._episode.keeper.pid != os.getpid():
            self._episode, self._spaces = self._open(), None
        elif self._episode.length:
            self._end(self._episode, terminated=False, truncated=True, cut_short=True)
        self._state = IDLE
        state = state_before_reset(self.env.unwrapped) if seed is None else None
        return self._episode, Start(as_whole(seed), None, note_options(options), state)

    def _after_reset(self, before: Reset, result: Any) -> None:
        (episode, start), (observation, info) = before, result
        info = info or {}
        if start.lacks_generator:
            start = start._replace(state=first_state(self.env))
        if info or start.seed is not None:
            start = start.with_reported(self._seed_in(info), as_whole(info.get(ROOM)))
        if info and self._columns.infos.keys:
            start = start._replace(infos=self._columns.infos.of_reset(info))
        if (spaces := (self.observation_space, self.action_space)) != self._spaces:
            self._describe(episode, spaces)
        episode.begin(self._columns.observations.copy(observation), start)
        self._state = RECORDING

    def _open(self) -> EpisodeBuffer:
        rules = [_own_copy(rule) for rule in self._options.rules()]
        keeper = _claim_file(self._folder, self._options)
        keeper.serve(self, rules)
        self._judge = Judge(rules, keeper.errors.append)
        return EpisodeBuffer(keeper, self._columns, 0)

    def _describe(self, episode: EpisodeBuffer, spaces: tuple[Any, Any]) -> None:
        """Note the env after a reset, which is when a new configuration takes effect."""
        recipe = recipe_of(self.env)
        self._columns.use_spaces(*spaces)
        self._columns.warn_if_lost([recipe])
        episode.describe(recipe)
        self._spaces = spaces

    def _end(
        self, episode: EpisodeBuffer, terminated: bool, truncated: bool, *, cut_short: bool
    ) -> None:
        episode.keeper.check_open()
        with Uninterrupted():
            self._state = ENDED
            episode.end(self._judge, terminated, truncated, cut_short=cut_short)
            episode.keeper.store()

    def _seed_in(self, info: Any) -> int | None:
        """The `seed` of a reset's info, if it is that reset's, and no level's number or such."""
        seed = as_whole(info.get("seed"))
        # The property `np_random_seed` would replace a generator whose seed it does not know.
        if seed is None or getattr(self.env.unwrapped, "_np_random_seed", None) == seed:
            return seed
        return seed if any(isinstance(each, SeedEachEpisode) for each in layers(self.env)) else None


def _own_copy(rule: KeepRule) -> KeepRule:
    """A copy of one of our rules, since they count. Envs are often made from one dict."""
    return copy.deepcopy(rule) if type(rule) in OUR_RULES else rule


def _claim_file(folder: Path, options: Options) -> Keeper:
    """Open the file with the lowest rank that is free, unless the options name a rank."""
    options = replace(options, num_ranks=options.num_ranks or 0)
    if options.rank is not None:
        return Keeper(folder, options.header(1), options)
    earlier = files_in(folder)
    keeper = Keeper.in_free_file(folder, replace(options, rank=0).header(1), options)
    if earlier and keeper.writer.header.rank not in earlier:
        _warn_if_late(earlier[min(earlier)])
    return keeper


def _warn_if_late(path: Path) -> None:
    with suppress(OSError, FormatError):
        if len(RankFile.read(path).table):
            logger.warning(
                "%s has episodes already. This env counts its steps from 0, as if it had played "
                "beside them, which skews the job's steps and the first visits. Give it a folder "
                "of its own, or record with recorder.wrap, which has one clock for all envs.",
                path.parent,
            )
