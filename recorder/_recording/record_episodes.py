"""`RecordEpisodes`: record a vector env by wrapping it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AsyncVectorEnv

from recorder._base.arrays import Array, to_array
from recorder._base.errors import WarnOnce, whole_number
from recorder._envs.describe import recipes_of
from recorder._envs.start import Start
from recorder._recording.blocks.block import NO_ENDS
from recorder._recording.columns import (
    ColumnMaker,
    WrapperColumns,
    own_columns,
    warn_of_preprocessing,
)
from recorder._recording.infos import batched
from recorder._recording.keeper import TORN, no_rows
from recorder._recording.recorder import Recorder, intake_of
from recorder._recording.vector import autoreset
from recorder._recording.vector.adapter import as_vector_env
from recorder._recording.vector.atari_quirks import Outcome, dialect_of
from recorder._recording.vector.autoreset import Resets, chosen_envs
from recorder._recording.vector.finals import StepResults
from recorder._recording.vector.lump import Lump
from recorder._storage.journal.interrupts import Uninterrupted

if TYPE_CHECKING:
    from gymnasium.vector import AutoresetMode, VectorWrapper
else:  # Gymnasium 0.29 has none, and `as_vector_env` says so
    VectorWrapper = getattr(gymnasium.vector, "VectorWrapper", object)


class RecordEpisodes(VectorWrapper):
    """Records the `observations`, `actions`, `rewards` and `room` of a vector env.

    It returns just what the env returned.

    Args:
        env: One lump. Put this wrapper inside any that clip rewards or change observations.
        recorder: Lumps may share one. Closing the env leaves it open.
        first_env: The recorder's number for this lump's first env.
        info_keys: Each is stored as `infos/<key>`, and `infos/_<key>` says where it was given.
        autoreset_mode: Needed only for an env that does not state its own.
        columns: From the numpy batches of observations and infos that a step led to, to a dict
            of more `[envs, ...]` columns.
        observations: If false, a checksum is stored in the place of each observation.

    >>> with Recorder("runs/cartpole", num_envs=4) as recorder:
    ...     envs = RecordEpisodes(gymnasium.make_vec("CartPole-v1", 4, "sync"), recorder)
    ...     _ = envs.reset(seed=0)
    ...     for _ in range(12):
    ...         envs.annotate(values=np.zeros(4))
    ...         _ = envs.step([0, 0, 0, 0])
    >>> recorder.total_episodes
    4
    """

    def __init__(
        self,
        env: Any,
        recorder: Recorder,
        *,
        first_env: int = 0,
        info_keys: Sequence[str] = (),
        autoreset_mode: "AutoresetMode | str | None" = None,
        columns: ColumnMaker | None = None,
        observations: bool = True,
    ) -> None:
        env = as_vector_env(env)
        self._intake = intake_of(recorder)
        first_env = whole_number(first_env, "first_env")
        envs = range(first_env, first_env + env.num_envs)
        self._intake.check_free(envs)
        super().__init__(env)
        self._autoreset = autoreset.autoreset_of(env, autoreset_mode)
        is_same_step = self._autoreset is autoreset.same_step
        self._dialect = dialect_of(env, is_same_step=is_same_step)
        spaces = env.single_observation_space, env.single_action_space
        self._columns = WrapperColumns(
            *spaces, info_keys, columns, stores_observations=observations
        )
        self._results = StepResults(env.unwrapped, self._columns, is_same_step=is_same_step)
        self._resets = Resets(env.unwrapped)
        self._lump = Lump(envs, self._columns, info_keys, self._dialect)
        self._between: Array = np.zeros(len(envs), bool)
        """The envs whose episode has ended and whose next has not begun."""
        self._skipped: Array | None = None
        """The envs whose running episode has lost a step, and is not recorded any further."""
        self._annotations: dict[str, Array] = {}
        self._was_reset, self._warn = False, WarnOnce()
        warn_of_preprocessing(env)
        recipes = recipes_of(env)
        stored = {id(recipe): recipe for recipe in recipes}  # thousands of envs may share one
        as_dicts = {key: recipe.as_stored() for key, recipe in stored.items()}
        self._intake.attach(self._lump, [as_dicts[id(recipe)] for recipe in recipes])

    def annotate(self, **columns: Any) -> None:
        """Add `[envs, ...]` arrays, such as the learner's values, to the row of the next step."""
        self._annotations |= own_columns(columns, "annotate", len(self._lump.envs))

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the envs. An episode that this cuts short is recorded as truncated."""
        lump = self._lump
        self._intake.check_open()
        self._end_torn_episodes()
        chosen = chosen_envs(options, len(lump.envs))  # the env removes that option
        may_ignore_mask = not self._resets.has_single_envs and "reset_mask" in (options or {})
        noted = self._resets.before_reset(np.flatnonzero(chosen).tolist(), seed, options)
        try:
            result = self.env.reset(seed=seed, options=options)
            observations, info = self._columns.observations.copy(result[0]), batched(result[1])
        except BaseException:
            self._tear()
            raise
        with Uninterrupted():
            for path, before in lump.observations.items() if may_ignore_mask else ():
                chosen |= (before != observations[path]).reshape(len(chosen), -1).any(axis=1)
            ends = lump.ends_between_steps(chosen, self._dialect.in_doubt)
            self._dialect.reset(chosen, info)
            lump.observations, self._was_reset = observations, True
            self._begin(chosen, info, noted)
            if not self._resets_again():
                self._between = self._between & ~chosen
            self._intake.take(no_rows(lump.envs), None, ends, cannot_repeat=True)
        return result

    def step(self, actions: Any) -> Any:
        """Step the envs, and record the transitions."""
        if not self._was_reset:
            raise ResetNeeded(
                "Call reset() on RecordEpisodes before step(): it saw no first frame."
            )
        intake = self._intake
        intake.check_open()
        if self._lump.torn:
            self._warn("torn", TORN)
            self._end_torn_episodes()
        row = self._columns.actions.copy(actions)
        noted = {}
        if self._autoreset is autoreset.next_step:
            noted = self._resets.before_autoreset(self._between.nonzero()[0].tolist())
        taken = intake.blocks_taken
        try:
            result = self.env.step(actions)
            with Uninterrupted():
                self._record(row, result, noted)
        except BaseException:
            if intake.blocks_taken == taken and not self._lump.torn:
                self._tear()
            raise
        return result

    def close(self, **kwargs: Any) -> None:
        """Close the env. The recorder stays open, and its owner closes it."""
        self._lump.is_closed = True
        super().close(**kwargs)

    def _record(self, row: dict[str, Array], result: Any, noted: dict[int, Start]) -> None:
        lump, intake = self._lump, self._intake
        observation, rewards, terminated, truncated, info = result
        observations, info = self._columns.observations.copy(observation), batched(info)
        outcome = Outcome(to_array(rewards), _flags(terminated), _flags(truncated))
        outcome = self._dialect.read(outcome, info)
        if (late := outcome.ended_before) is not None and late.any():
            self._between = self._between | late
            intake.take(no_rows(lump.envs), None, lump.ends_between_steps(late, late))
        phase = self._autoreset(self._between, outcome.terminated | outcome.truncated)
        self._between, valid, taken = phase.between, phase.valid, intake.blocks_taken
        for left_out in (outcome.paused, self._skipped):
            valid = valid if left_out is None else valid & ~left_out
        try:
            annotations, self._annotations = self._annotations, {}
            ended = phase.ended.nonzero()[0]
            sparse, finals = self._results.read(observation, observations, info, valid, ended)
            sparse |= {path: (values, valid) for path, values in annotations.items()}
            row["rewards"] = outcome.rewards
            block = self._columns.block(lump.observations, row, sparse, lump.envs.start)
            flags = outcome.terminated, outcome.truncated
            ends = lump.ends(ended, finals, *flags) if len(ended) else NO_ENDS
            intake.take(block, valid[None], ends, cannot_repeat=True)
        finally:
            if intake.blocks_taken == taken:
                self._tear()
            lump.observations = observations
            if phase.started is not None:
                self._begin(phase.started, info, noted)

    def _begin(self, started: Array, info: Mapping[str, Any], noted: dict[int, Start]) -> None:
        self._lump.begin(started.nonzero()[0].tolist(), info, noted)
        if self._skipped is not None:
            skipped = self._skipped & ~started
            self._skipped = skipped if skipped.any() else None

    def _tear(self) -> None:
        """The envs may have moved without us. Their episodes must not go on over that gap."""
        self._lump.torn = self._lump.cut_short()[1]
        self._skipped = np.ones(len(self._between), bool)

    def _end_torn_episodes(self) -> None:
        """Only now, so that Ctrl-C at the end of a script leaves them unfinished like any other."""
        if ends := self._lump.torn:
            self._lump.torn = None
            self._intake.take(no_rows(self._lump.envs), None, ends, cannot_repeat=True)

    def _resets_again(self) -> bool:
        """Whether a worker still resets at its next step, as if the caller had not."""
        base = self.unwrapped
        lacks_shared_memory = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        return lacks_shared_memory and self._autoreset is autoreset.next_step


def _flags(value: Any) -> Array:
    flags = to_array(value)
    return flags if flags.dtype == bool and flags.ndim == 1 else flags.ravel() != 0
