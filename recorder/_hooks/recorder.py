"""`Recorder`: the one way from a training loop to a rank's file."""

import logging
import os
import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.launcher import launcher_place
from recorder._base.undo import Undo
from recorder._episodes.block import (
    FIRST_ENV,
    LAYOUTS,
    Block,
    check_rooms,
    make_block,
    whole_number,
)
from recorder._episodes.boundaries import Boundary, find_boundaries
from recorder._episodes.codecs import codec_named
from recorder._episodes.nesting import Flat, under
from recorder._episodes.novelty import Novelty
from recorder._episodes.slicer import Slicer
from recorder._episodes.summary import UNFINISHED, KeepRule
from recorder._hooks.lump import LumpState
from recorder._storage.header import Header
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.summaries import SummaryTable
from recorder._storage.writer import RankWriter

logger = logging.getLogger("recorder")

SUMMARY_SECONDS = 2.0
"""A call commits the waiting summaries of dropped episodes once the last commit is this old."""

TAKEN_IN = "The recorder has taken in these steps all the same: do not repeat the call."
_NONE_ENDED = " No episode ever ended: if some did, pass `ends=` or `starts=`."


class Recorder:
    """Slices buffers into episodes, and appends those that `keep` wants to this rank's file.

    Once a call has returned, every episode that it kept survives a kill or a full disk.

    Args:
        directory: The run folder. It is made if needed, and gets `episodes_{rank}.hdf5`.
        num_envs: The envs of this rank, over all its lumps.
        keep: From an `EpisodeSummary` to a bool, or to a reason. `Novelty()` by default.
        rank: By default the rank that an MPI launcher gave this process, else 0.
        metadata: Stored in the file. Ranks with different `run_id`s are never read as one run.
        resume: Append to an existing file, after showing its summaries to `keep`.
        compression: "gzip", which any HDF5 reader knows; "zstd", which is smaller; or None.
        keep_unfinished: Store the running episodes at `close()` instead of dropping them.
        fsync: Wait for the disk at every commit. Without it, power loss costs at most what the
            last ten seconds of calls kept.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        num_envs: int,
        *,
        keep: KeepRule | None = None,
        rank: int | None = None,
        metadata: Mapping[str, Any] | None = None,
        resume: bool = False,
        compression: Literal["gzip", "zstd"] | None = "gzip",
        keep_unfinished: bool = False,
        fsync: bool = False,
    ) -> None:
        header = _header(num_envs, rank, metadata)
        if isinstance(keep, type) or not (keep is None or callable(keep)):
            raise TypeError(f"keep is {keep!r}, expected a function or an instance: Novelty().")
        self._keep: KeepRule = Novelty() if keep is None else keep
        self._num_envs = header.num_envs
        folder, codec = Path(directory).expanduser().absolute(), codec_named(compression)
        self._writer = writer = RankWriter(folder, header, resume=resume, fsync=fsync)
        earlier = writer.earlier.table
        self._slicer = Slicer(header.rank, _steps(earlier, self._num_envs), codec, writer.store)
        self._lumps: dict[int, LumpState] = {}  # by env, for those that a wrapper feeds
        self._committed_at = time.monotonic()
        self._pid = os.getpid()
        # This also runs at exit and on garbage collection, so nothing depends on close().
        self._finalizer = weakref.finalize(
            self, _close_unasked, self._slicer, writer, self._lumps, keep_unfinished, self._pid
        )
        try:
            for summary in earlier.summaries():
                if summary.reason != UNFINISHED:
                    self._keep(replace(summary, id=None, reason=None))
        except BaseException:
            self.close()
            raise

    @property
    def total_episodes(self) -> int:
        """Episodes that this rank has finished, those before a resume included."""
        return self._writer.total

    @property
    def kept_episodes(self) -> int:
        """How many of `total_episodes` were kept."""
        return self._writer.kept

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
        self._record(make_block(buffers, layout, first_env, self._num_envs), ends, starts, mask)

    def record_step(
        self, row: Mapping[str, Any], *, ends: Any = None, first_env: int = 0, mask: Any = None
    ) -> None:
        """Record one step: `record` with `[envs, ...]` arrays, which have no time axis."""
        self._record(make_block(row, None, first_env, self._num_envs), ends, None, mask)

    def close(self) -> None:
        """Store the last summaries and release the file. A second call does nothing."""
        if detached := self._finalizer.detach():
            _close(*detached[2])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _end_episodes(self, first_env: int, envs: int, boundaries: list[Boundary]) -> None:
        """End episodes between two steps, as a reset does."""
        self._check_open()
        if self._slicer.schema.types:
            self._take(Block(Flat({}), 0, envs, first_env, None), None, boundaries)

    def _check_open(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                f"This recorder belongs to process {self._pid}, and this is a forked child of it: "
                "make a Recorder in each process, each with its own rank."
            )
        if not self._finalizer.alive:
            raise InputError(
                "This recorder is closed, expected an open one: make a new one with resume=True."
            )

    def _record(self, block: Block, ends: Any, starts: Any, mask: Any) -> None:
        self._check_open()
        schema = self._slicer.schema_for(block)
        valid = None if mask is None else block.flags(mask, "mask")
        check_rooms(block, valid)
        boundaries = find_boundaries(block, schema, ends, starts)
        if schema is not self._slicer.schema and not schema.rewards:
            for name in {"reward", "rew", "rews"}.intersection(schema.types):
                logger.warning(
                    "Scores are summed from 'rewards', not %r: rename that column.", name
                )
        self._take(block, valid, boundaries)

    def _take(self, block: Block, valid: Array | None, boundaries: list[Boundary]) -> None:
        """The one way into the slicer. `RecordEpisodes` joins here: its flags need no checking."""
        slicer, writer = self._slicer, self._writer
        schema = slicer.schema_for(block)
        wider = schema.check(block.columns) if block.columns.leaves else {}
        with Uninterrupted():
            with Undo() as undo:
                if schema is not slicer.schema:
                    slicer.start(schema, undo)
                for path, column in wider.items():
                    slicer.retype(path, column, undo)
                verdicts = slicer.judge(block, valid, boundaries, self._keep, undo)
                writer.add(slicer.advance(block, valid, verdicts, undo), undo)
            try:
                is_due = time.monotonic() - self._committed_at >= SUMMARY_SECONDS
                if writer.has_episodes or is_due:
                    writer.commit()
                    self._committed_at = time.monotonic()
                writer.sync_if_due()
                writer.store.check()
            except Exception as error:
                error.add_note(TAKEN_IN)
                raise


def _header(num_envs: int, rank: int | None, metadata: Mapping[str, Any] | None) -> Header:
    place = launcher_place()
    rank = place.rank if rank is None else whole_number(rank, "rank")
    if not 0 <= rank < 10**9:
        raise InputError(f"rank is {rank}, expected 0 to 999,999,999.")
    if whole_number(num_envs, "num_envs") < 1:
        raise InputError(f"num_envs is {num_envs}, expected 1 or more.")
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata is a {type(metadata).__name__}, expected a dict: try vars().")
    size = place.size if rank == place.rank else 0
    return Header(rank=rank, num_envs=int(num_envs), num_ranks=size, metadata=dict(metadata or {}))


def _steps(table: SummaryTable, num_envs: int) -> list[int]:
    """The rows that each env has in finished episodes."""
    columns = table.columns
    steps = np.zeros(max(num_envs, columns["env"].max(initial=0) + 1), np.int64)
    np.maximum.at(steps, columns["env"], columns["start_step"] + columns["length"])
    return list(steps[:num_envs].tolist())


def _close_unasked(*arguments: Any) -> None:
    """Close at exit or on garbage collection, where nobody could catch an error."""
    try:
        _close(*arguments)
    except OSError as error:
        logger.error("Closing the recorder failed: %s", error)


def _close(
    slicer: Slicer, writer: RankWriter, lumps: dict[int, LumpState], keep_running: bool, pid: int
) -> None:
    if os.getpid() != pid:  # a forked child does not own the file
        return
    with Uninterrupted():
        try:
            if keep_running:
                known = [
                    lump.cut(env - lump.first_env, lump.first_env) for env, lump in lumps.items()
                ]
                with Undo() as undo:
                    writer.add(slicer.take_running(known, undo), undo)
            _report_oddities(slicer, writer.total, lumps, dropped=not keep_running)
        finally:
            writer.close()


def _report_oddities(
    slicer: Slicer, finished: int, lumps: dict[int, LumpState], *, dropped: bool
) -> None:
    """Mistakes that no single call shows."""
    if dropped and (running := slicer.running()):
        level, hint = (logging.INFO, "") if finished else (logging.WARNING, _NONE_ENDED)
        logger.log(
            level, "Dropped %d running episodes; keep_unfinished stores them.%s", running, hint
        )
    for key in sorted({key for lump in lumps.values() for key in lump.info_keys}):
        if slicer.schema.types and not under(slicer.schema.types, f"infos/{key}"):
            logger.warning("info_keys has %r, but no step's info had a value for it.", key)
