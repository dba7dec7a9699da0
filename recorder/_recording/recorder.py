"""`Recorder`: record the buffers of a training loop."""

import os
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import gymnasium
import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger, whole_number
from recorder._base.launcher import launcher_place
from recorder._data.names import find_column, under
from recorder._data.schema import Schema
from recorder._data.summary import KeepRule
from recorder._envs.describe import recipe_of
from recorder._envs.recipe import Recipe
from recorder._envs.watching import is_watching
from recorder._recording.breaks import ACTIONS, OBSERVATIONS, Breaks
from recorder._recording.buffers.blocks.block import (
    FIRST_ENV,
    LAYOUTS,
    Block,
    Ends,
    check_rooms,
    make_block,
    no_rows,
)
from recorder._recording.buffers.blocks.boundaries import find_ends, unfinished
from recorder._recording.buffers.finished import Finished
from recorder._recording.buffers.slicer import Slicer
from recorder._recording.footage import given_scene, take_with_footage
from recorder._recording.process_end import at_end, close_unasked, is_ending
from recorder._recording.run_recorder import RunRecorder
from recorder._recording.settings import Settings
from recorder._storage.journal.interrupts import Uninterrupted

_STARTS_NEED_MASK = (
    "`starts` is given without `mask`, so it is unknown whether a flagged row is a transition. "
    "Under Gymnasium's default autoreset it only resets the env: pass mask=dones == 0. If the env "
    "resets within a step, as under Stable-Baselines3 or in JAX, every row is one: pass mask=True."
)
_open = weakref.WeakSet["Recorder"]()
_runs = weakref.WeakSet[RunRecorder]()


class Recorder:
    """Slices buffers into episodes, and appends those that `keep` wants to this rank's file.

    Once a call has returned, every episode that it kept survives a kill or a full disk.

    Args:
        directory: The run folder. It is made if needed, and gets `episodes_{rank}.hdf5`.
        num_envs: The envs of this rank, over all its lumps.
        keep: From an `EpisodeSummary` to a bool, or to a reason; or a list of such rules.
            The default is that of `wrap`.
        rank: By default the rank that mpirun, srun or torchrun gave this process, else 0.
        metadata: Stored in the file. Ranks with different `run_id`s are never read as one run.
        resume: Append to an existing file, and carry on the counts of `keep`. A job that Slurm
            or torchrun has restarted does so by itself.
        compression: "gzip", which any HDF5 reader knows; "zstd", which is smaller; or None.
        keep_unfinished: Keep every episode that is still running at `close()`.
        fsync: Wait for the disk at every commit. Without it, power loss costs at most what the
            last ten seconds of calls kept.
        stats: Numbers for every summary, such as `{"bonus": ("intrinsic_rewards", "sum")}`.
        track: Columns whose values are places or events. First visits to them are noted.
        env: The id or an instance of the single env that the buffers come from. Episodes then
            replay if they have an `EpisodeEnd.seed`.
        num_ranks: How many ranks write into `directory`, or 0 if that is unknown. By default the
            size of the job of mpirun or torchrun. Under srun alone, it must be given.
        max_size: The most that all ranks' files may take, in bytes or as a text such as "5GB".
            None is no limit. "auto" is 5 GB under the default rule, and else no limit.
        scene: A MuJoCo XML file or `MjSpec`, in which videos show the column `qpos`.

    >>> with Recorder("runs/walk", num_envs=2) as recorder:
    ...     recorder.record_step({"actions": [0, 1], "rewards": [0.5, 2.0]}, ends=[True, True])
    >>> recorder.total_episodes, recorder.kept_episodes
    (2, 2)
    """

    _judges_at_close = True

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
        max_size: int | str | None = "auto",
        scene: Any = None,
    ) -> None:
        if is_watching.get():  # the env of a replay has made it, and must not add to the run
            self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            directory, keep, max_size = self._scratch.name, [], None
        settings = Settings.checked(
            directory,
            keep=keep,
            max_size=max_size,
            stats=stats,
            track=track,
            compression=compression,
            fsync=fsync,
            rank=rank,
            metadata=metadata,
            resume=resume,
        )
        if (size := whole_number(num_envs, "num_envs")) < 1:
            raise InputError(f"num_envs is {num_envs}, expected 1 or more.")
        header = settings.header(
            size, num_ranks=_count_ranks(settings.rank, num_ranks), first_envs=0
        )
        recipe = None if env is None else _recipe(env)
        self._scene = given_scene(scene, settings.max_size)
        self._run, self._keeps_unfinished = RunRecorder(settings, header), keep_unfinished
        self._run.commits.add_metadata(settings.metadata)
        seat = self._run.sit(size, settings.keep)
        self._writer, self._start_steps = seat.file.writer, seat.start_steps
        self._slicer = Slicer(seat.file.setup, seat.envs, seat.start_steps, self._run.clock.now())
        self._breaks, self._measures = Breaks(), seat.file.setup.measures
        self._lock = threading.RLock()
        """SIGTERM closes from the main thread, while another may be recording."""
        _open.add(self)
        _runs.add(self._run)
        if recipe:
            self._run.describe(seat, [recipe] * size)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is closed."""
        return {"_run": self._run}

    def __del__(self) -> None:
        if hasattr(self, "_lock"):
            close_unasked(self.close)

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
            starts: Instead of `ends`, flags for each episode's first row. They need a `mask`.
            first_env: The env that the block starts at, if it covers one lump of several.
            mask: Flags that are false on rows that are not transitions, which are left out.
                True says that all rows are transitions.

        Raises:
            OSError: The disk is full or failing, or the file is no longer this recorder's. The
                block is taken in all the same: do not repeat it. Its episodes wait in memory,
                and the next call or `close()` stores them if it can. The error of a keep rule
                likewise comes after the block is taken in, and its episode is kept.
        """
        if not isinstance(layout, str) or layout not in LAYOUTS:
            expected = " or ".join(f"{name!r} for {axes}" for name, axes in LAYOUTS.items())
            raise InputError(f"layout is {layout!r}, expected {expected}.")
        self._run.check_open()
        self._record(
            make_block(buffers, layout, first_env, len(self._slicer.envs)), ends, starts, mask
        )

    def record_step(
        self, row: Mapping[str, Any], *, ends: Any = None, first_env: int = 0, mask: Any = None
    ) -> None:
        """Record one step: `record` with `[envs, ...]` arrays, which have no time axis."""
        self._run.check_open()
        self._record(make_block(row, None, first_env, len(self._slicer.envs)), ends, None, mask)

    def close(self) -> None:
        """Judge the running episodes, and release the file. A second call does nothing."""
        run = self._run
        if run.file is None or run.pid != os.getpid():  # a forked child does not own the file
            return
        with self._lock, Uninterrupted():
            try:
                if running := self._slicer.count_running():
                    self._end_running(running)
            finally:
                run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _record(self, block: Block, ends: Any, starts: Any, mask: Any) -> None:
        schema = self._slicer.schema if self._slicer.schema.types else Schema.of(block.columns)
        valid = None if mask is None or mask is True else block.flags(mask, "mask")
        check_rooms(block, valid)
        found = find_ends(block, schema, ends, starts)
        if starts is not None and mask is None:
            raise InputError(_STARTS_NEED_MASK)
        with self._lock:
            with Uninterrupted():  # so that Ctrl-C never leaves the caller in doubt about a block
                self._take(block, valid, found)
            self._run.make_room()

    def _take(self, block: Block, valid: Array | None, ends: Ends, unjudged: bool = False) -> None:
        run = self._run
        rows = np.full(block.steps, block.envs) if valid is None else valid.sum(axis=1)
        if len(ends.envs):
            ends = ends._replace(job_steps=self._job_steps(block, rows, ends))
        steps = self._slicer.totals.steps[block.first_env : block.first_env + block.envs]
        finished = self._slicer.take(block, valid, ends)
        run.clock.count(int(rows.sum()))
        finished = self._with_breaks(finished, block, valid, ends, steps)
        take_with_footage(run, finished, self._scene, unjudged=unjudged, is_last=is_ending())
        run.store()

    def _with_breaks(
        self, finished: Finished, block: Block, valid: Array | None, ends: Ends, steps: Array
    ) -> Finished:
        """The episodes of a block, with a stat for each NaN in their observations or actions."""
        leaves, breaks = block.columns.leaves, self._breaks
        for kind in (OBSERVATIONS, ACTIONS):
            for path in under(leaves, find_column(kind, leaves) or kind):
                breaks.note_block(kind, leaves[path], valid, block.first_env, steps)
        for at, summary in enumerate(finished.summaries) if ends.scores else ():  # from EpisodeEnds
            if summary.length and (final := ends.details(at).final):
                breaks.note_row(OBSERVATIONS, final.leaves, summary.env, summary.start_step)
        finished = breaks.attach(finished, 0, self._measures)
        breaks.compact()
        return finished

    def _job_steps(self, block: Block, rows: Array, ends: Ends) -> Array:
        """The job's step at each end of a block whose steps have so many `rows` each.

        Other lumps play beside this one, whenever they are recorded, so they count alike.
        """
        lump = slice(block.first_env, block.first_env + block.envs)
        earlier = (self._slicer.totals.steps[lump] - self._start_steps[lump]).sum()
        stops = np.full(len(ends.envs), block.steps) if ends.stops is None else ends.stops
        own = earlier + np.concatenate([[0], rows.cumsum()])[stops]
        clock = self._run.clock
        return np.asarray(
            clock.elsewhere + own * len(self._start_steps) // block.envs * clock.weight
        )

    def _end_running(self, count: int) -> None:
        if not self.total_episodes:
            logger.warning("No episode ever ended: if some did, pass `ends=` or `starts=`.")
        if self._judges_at_close:
            size = len(self._slicer.envs)
            self._take(no_rows(size), None, unfinished(size), self._keeps_unfinished)
        else:
            logger.info("Dropped %d running episodes.", count)


class DroppingRecorder(Recorder):
    """A recorder that drops the running episodes at its close, as RND's does."""

    _judges_at_close = False


def step_of_open_recorders(folder: Path) -> int:
    """The job's step by this process's `Recorder`s in a folder. Their files may lag behind."""
    runs = (run for run in list(_runs) if run.file and run.pid == os.getpid())
    own = (run for run in runs if run.settings.folder.resolve() == folder.resolve())
    return max((run.clock.now() for run in own), default=0)


def _count_ranks(rank: int, given: int | None) -> int:
    """The `num_ranks` argument, or what the launcher says."""
    place = launcher_place()
    if given is None and place.may_be_sweep:
        raise InputError(
            f"srun has started {place.size} tasks, which may be one job or a sweep. Pass "
            f"num_ranks={place.size} if they record one run, and else rank=0, num_ranks=1."
        )
    if given is None:
        return place.size if rank == place.rank else 0
    if (size := whole_number(given, "num_ranks")) and not rank < size < 10**9:
        raise InputError(f"num_ranks is {size}, expected more than rank {rank}: pass rank= too.")
    return size


@at_end
def _close_all() -> None:
    for recorder in list(_open):
        close_unasked(recorder.close)


def _recipe(env: object) -> Recipe:
    if not isinstance(env, gymnasium.Env | str) or hasattr(env, "single_action_space"):
        raise TypeError(f"env is a {type(env).__name__}, expected an id or a single Gymnasium env.")
    return replace(recipe_of(env), room_follows_action=False)
