"""`Recorder`: record the buffers of a training loop."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import gymnasium

from recorder._base.errors import InputError, logger
from recorder._data.schema import Schema
from recorder._data.summary import KeepRule
from recorder._envs.describe import recipe_of
from recorder._envs.recipe import Recipe
from recorder._recording.buffers.blocks.block import (
    FIRST_ENV,
    LAYOUTS,
    Block,
    check_rooms,
    make_block,
)
from recorder._recording.buffers.blocks.boundaries import find_ends
from recorder._recording.buffers.blocks.slicer import Slicer
from recorder._recording.judge import Judge
from recorder._recording.keeper import Keeper, Options
from recorder._storage.journal.interrupts import Uninterrupted


class Recorder:
    """Slices buffers into episodes, and appends those that `keep` wants to this rank's file.

    Once a call has returned, every episode that it kept survives a kill or a full disk.

    Args:
        directory: The run folder. It is made if needed, and gets `episodes_{rank}.hdf5`.
        num_envs: The envs of this rank, over all its lumps.
        keep: From an `EpisodeSummary` to a bool, or to a reason; or a list of such rules.
            By default `Novelty()`, with `FirstVisit()` for `track` and `NonFinite()` for `stats`.
        rank: By default the rank that mpirun, srun or torchrun gave this process, else 0.
        metadata: Stored in the file. Ranks with different `run_id`s are never read as one run.
        resume: Append to an existing file, after showing its summaries to `keep`.
        compression: "gzip", which any HDF5 reader knows; "zstd", which is smaller; or None.
        keep_unfinished: Store the running episodes at `close()` instead of dropping them.
        fsync: Wait for the disk at every commit. Without it, power loss costs at most what the
            last ten seconds of calls kept.
        stats: Numbers for every summary, such as `{"bonus": ("intrinsic_rewards", "sum")}`.
        track: Columns whose values are places or events. First visits to them are noted.
        env: The id or an instance of the single env that the buffers come from. Episodes then
            replay if they have an `EpisodeEnd.seed`.
        num_ranks: How many ranks write into `directory`, or 0 if that is unknown. By default the
            size of the launcher's job.
        max_size: The most that all ranks' files may take, in bytes or as a text such as "5GB".
            Past half of it, ordinary episodes are thinned. By default there is no limit.

    >>> with Recorder("runs/walk", num_envs=2) as recorder:
    ...     recorder.record_step({"actions": [0, 1], "rewards": [0.5, 2.0]}, ends=[False, True])
    >>> recorder.total_episodes, recorder.kept_episodes
    (1, 1)
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        num_envs: int,
        *,
        keep: KeepRule | Sequence[KeepRule] | None = None,
        rank: int | None = None,
        metadata: Mapping[str, Any] | None = None,
        resume: bool = False,
        compression: Literal["gzip", "zstd"] | None = "gzip",
        keep_unfinished: bool = False,
        fsync: bool = False,
        stats: Mapping[str, tuple[str, str]] | None = None,
        track: Sequence[str] = (),
        env: gymnasium.Env[Any, Any] | str | None = None,
        num_ranks: int | None = None,
        max_size: int | str | None = None,
    ) -> None:
        options = Options(
            keep=keep,
            rank=rank,
            metadata=metadata,
            resume=resume,
            compression=compression,
            keep_unfinished=keep_unfinished,
            fsync=fsync,
            stats=stats,
            track=track,
            num_ranks=num_ranks,
            max_size=max_size,
        )
        header, rules = options.header(num_envs), options.rules()
        recipe = None if env is None else _recipe(env)
        self._keeper = Keeper(Path(directory).expanduser().absolute(), header, options)
        self._slicer, self._judge = Slicer(self._keeper, range(header.num_envs)), Judge(rules)
        self._keeper.serve(self, rules)
        if recipe:
            self._keeper.describe(0, [recipe] * header.num_envs)

    @property
    def total_episodes(self) -> int:
        """Episodes that this rank has finished, those before a resume included."""
        return self._keeper.writer.total

    @property
    def kept_episodes(self) -> int:
        """How many of `total_episodes` were kept."""
        return self._keeper.writer.kept

    def record(
        self,
        buffers: Mapping[str, Any],
        *,
        layout: Literal["env_major", "time_major"],
        ends: Any = None,
        starts: Any = None,
        first_env: int = FIRST_ENV,
        mask: Any = None,
    ) -> None:
        """Record a block of steps. A bad call raises, and changes nothing.

        Args:
            buffers: Names to arrays, or to dicts or tuples of arrays. They may be reused at once.
            layout: "env_major" for `[envs, steps, ...]`, "time_major" for `[steps, envs, ...]`.
            ends: Flags that are true on an episode's last row, or a list of `EpisodeEnd`.
            starts: Instead of `ends`, flags that are true on an episode's first row.
            first_env: The env that the block starts at, if it covers one lump of several.
            mask: Flags that are false on rows that are not transitions, which are left out.

        Raises:
            OSError: The disk is full or failing, or the file is no longer this recorder's. The
                block is taken in all the same: do not repeat it. Its episodes wait in memory,
                and the next call or `close()` stores them if it can.
        """
        if not isinstance(layout, str) or layout not in LAYOUTS:
            expected = " or ".join(f"{name!r} for {axes}" for name, axes in LAYOUTS.items())
            raise InputError(f"layout is {layout!r}, expected {expected}.")
        self._record(
            make_block(buffers, layout, first_env, len(self._slicer.envs)), ends, starts, mask
        )

    def record_step(
        self, row: Mapping[str, Any], *, ends: Any = None, first_env: int = 0, mask: Any = None
    ) -> None:
        """Record one step: `record` with `[envs, ...]` arrays, which have no time axis."""
        self._record(make_block(row, None, first_env, len(self._slicer.envs)), ends, None, mask)

    def close(self) -> None:
        """Store the last summaries and release the file. A second call does nothing."""
        self._keeper.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _record(self, block: Block, ends: Any, starts: Any, mask: Any) -> None:
        self._keeper.check_open()
        is_first = not self._slicer.schema.types
        schema = Schema.of(block.columns) if is_first else self._slicer.schema
        valid = None if mask is None else block.flags(mask, "mask")
        check_rooms(block, valid)
        found = find_ends(block, schema, ends, starts)
        if is_first and not schema.rewards:
            for name in {"reward", "rew", "rews"}.intersection(schema.types):
                logger.warning(
                    "Scores are summed from 'rewards', not %r: rename that column.", name
                )
        with Uninterrupted():  # so that Ctrl-C never leaves the caller in doubt about a block
            self._slicer.take(block, valid, found, self._judge)
            self._keeper.store()


def parts_of(recorder: Recorder) -> tuple[Slicer, Judge]:
    """A wrapper's way into a recorder: its slicer, and a judge that outlives a rule's error."""
    if not isinstance(recorder, Recorder):
        raise TypeError(f"recorder is {recorder!r}, expected Recorder(directory, num_envs).")
    slicer, rules = recorder._slicer, recorder._judge.rules  # noqa: SLF001
    slicer.keeper.has_wrapper = True
    return slicer, Judge(rules, slicer.keeper.errors.append)


def _recipe(env: object) -> Recipe:
    if not isinstance(env, gymnasium.Env | str) or hasattr(env, "single_action_space"):
        raise TypeError(f"env is a {type(env).__name__}, expected an id or a single Gymnasium env.")
    return replace(recipe_of(env), room_follows_action=False)
