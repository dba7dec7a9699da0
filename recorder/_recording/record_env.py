"""`RecordEnv`: record one env, beneath anybody's preprocessing."""

import inspect
import multiprocessing
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded

from recorder._base.arrays import Array
from recorder._base.errors import WarnOnce
from recorder._data.names import ROOM
from recorder._envs.describe import recipe_of
from recorder._envs.start import Start, note_options, note_state
from recorder._recording.blocks.block import NO_ENDS, Ends
from recorder._recording.columns import (
    ColumnMaker,
    WrapperColumns,
    own_columns,
    warn_of_preprocessing,
)
from recorder._recording.free_file import claim_recorder
from recorder._recording.infos import as_whole, snapshot
from recorder._recording.keeper import TORN, Intake
from recorder._recording.recorder import Recorder, intake_of
from recorder._recording.single_rows import SingleRows
from recorder._storage.journal.interrupts import Uninterrupted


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
        if not isinstance(env, gymnasium.Env) or getattr(env.unwrapped, "is_vector_env", False):
            raise TypeError(
                f"env is a {type(env).__name__}, expected a single Gymnasium env: wrap each env "
                "where it is made, or use RecordEpisodes for a vector env."
            )
        inspect.signature(Recorder).bind(directory, 1, env=env, **recorder_options)
        super().__init__(env)
        spaces = env.observation_space, env.action_space
        self._columns = WrapperColumns(
            *spaces, info_keys, columns, stores_observations=observations
        )
        self._folder, self._options = Path(directory).expanduser().absolute(), recorder_options
        self._episode = SingleRows(self._columns, tuple(info_keys))
        self._intake: Intake | None = None
        self._pid = 0
        self._is_recording = False
        """False from the end of an episode to the next reset."""
        self._is_torn = False
        """Whether the env may have taken a step that the running episode lacks."""
        self._annotations: dict[str, Array] = {}
        self._warn = WarnOnce()
        warn_of_preprocessing(env)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as a planner makes to look ahead, records nothing unless it is reset."""
        episode = SingleRows(self._columns, self._episode.info_keys)
        return vars(self) | {"_intake": None, "_episode": episode, "_is_recording": False}

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of the env beneath: making it again makes no second recorder."""
        return self.env.spec

    def annotate(self, **columns: Any) -> None:
        """Add values, such as the learner's estimates, to the row of the next step."""
        self._annotations |= own_columns(columns, "annotate", None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the env. An episode that this cuts short is recorded as truncated."""
        if self._intake is None or self._pid != os.getpid():
            self._open()
        elif self._is_recording:
            self._hand_over(self._episode.end(terminated=False, truncated=True))
        state = note_state(self.env.unwrapped) if seed is None else None
        start = Start(as_whole(seed), None, note_options(options), state)
        result = observation, info = self.env.reset(seed=seed, options=options)
        self._episode.observation = self._columns.observations.copy(observation)
        reported = as_whole(info.get("seed"))
        if reported is not None and not self._was_seeded_with(reported):
            reported = None
        self._episode.start = start.with_reported(reported, as_whole(info.get(ROOM)))
        self._is_recording, self._is_torn = True, False
        return result

    def step(self, action: Any) -> Any:
        """Step the env, and record the transition."""
        if self._is_torn or not self._is_recording:
            return self._step_unrecorded(action)
        episode, columns = self._episode, self._columns
        taken = columns.actions.copy(action)
        self._is_torn = True
        result = observation, reward, terminated, truncated, info = self.env.step(action)
        following = columns.observations.copy(observation)
        picked = info and {key: snapshot(info[key]) for key in columns.infos.paths if key in info}
        own, self._annotations = self._annotations, {}
        if columns.maker:
            own = own_columns(columns.maker(observation, info), "columns", None) | own
        reward = reward if type(reward) is float else snapshot(reward)
        episode.rows.append((episode.observation, taken, reward, picked or None, own))
        episode.observation, self._is_torn = following, False
        if terminated or truncated:
            self._hand_over(episode.end(bool(terminated), bool(truncated)))
        elif episode.is_due():
            self._hand_over(NO_ENDS)
        return result

    def close(self) -> None:
        """Close the file and the env. A later reset claims another file."""
        intake, self._intake, self._is_recording = self._intake, None, False
        try:
            if intake:
                intake.close()
        finally:
            super().close()

    def _open(self) -> None:
        recipe = recipe_of(self.env).as_stored()
        recorder = claim_recorder(self._folder, self._options)
        intake = intake_of(recorder)
        # A worker ends without running any exit handler, so nothing may wait in its memory.
        intake.commits_every_episode = multiprocessing.parent_process() is not None
        self._episode = SingleRows(self._columns, self._episode.info_keys)
        intake.attach(self._episode, [recipe])
        self._intake, self._pid, self._is_recording = intake, os.getpid(), False

    def _was_seeded_with(self, seed: int) -> bool:
        """Whether the `seed` of a reset's info is that reset's, and no level's number or such."""
        is_ours = "<SeedEachEpisode" in str(self.env)
        return is_ours or getattr(self.env.unwrapped, "np_random_seed", None) == seed

    def _step_unrecorded(self, action: Any) -> Any:
        """A step of a copy, or after the end of an episode, or after one that was lost."""
        if not self._pid:
            raise ResetNeeded("Call reset() on RecordEnv before step(): it saw no first frame.")
        if self._is_recording:
            self._warn("torn", TORN)
            self._hand_over(self._episode.end(terminated=False, truncated=True))
        elif self._intake and not self._is_torn:
            self._warn(
                "ended",
                "Steps between the end of an episode and the next reset() are not recorded. "
                "If the env resets itself, put RecordEnv beneath the wrapper that does so.",
            )
        self._annotations = {}
        return self.env.step(action)

    def _hand_over(self, ends: Ends) -> None:
        """Give the intake the waiting rows. If it refuses them, the episode stops before them."""
        intake, episode = self._intake, self._episode
        if intake is None:
            return
        intake.check_open()
        before_rows = episode.rows[0][0] if episode.rows else episode.observation
        taken = intake.blocks_taken
        with Uninterrupted():
            try:
                intake.take(episode.drain(), None, ends, cannot_repeat=True)
            finally:
                if intake.blocks_taken == taken:
                    episode.observation, self._is_torn = before_rows, True
                else:
                    self._is_recording = ends is NO_ENDS
