"""`Intake`: the one way from any hook to the slicer and a rank's file."""

import itertools
import logging
import os
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._base.undo import Undo
from recorder._data.codecs import Codec
from recorder._data.names import INFOS, ROOM
from recorder._data.nesting import Flat, under
from recorder._data.schema import Schema
from recorder._data.summary import UNFINISHED, EpisodeSummary, KeepRule
from recorder._recording.blocks.block import Block, Ends
from recorder._recording.blocks.slicer import Slicer
from recorder._recording.keeping import FilterWatch
from recorder._recording.totals.stats import Stat
from recorder._recording.totals.totals import Totals
from recorder._recording.totals.tracking import Tracker
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.json_values import exact_json
from recorder._storage.writer import RankWriter

logger = logging.getLogger("recorder")

SUMMARY_SECONDS = 2.0
"""A call commits the waiting summaries of dropped episodes once the last commit is this old."""

TAKEN_IN = "The recorder has taken in these steps all the same: do not repeat the call."
TORN = (
    "A step ended in an error, so the episodes that were running lack it. They are stored as "
    "truncated before that step, and recording goes on with the next episode of each env."
)
_NONE_ENDED = " No episode ever ended: if some did, pass `ends=` or `starts=`."


class Source(Protocol):
    """What a wrapper knows about its running episodes. It must not refer to the intake."""

    envs: range
    info_keys: Sequence[str]
    is_closed: bool

    def cut_short(self) -> tuple[Block, Ends]:
        """The rows that it still holds, and an end for each of its running episodes."""


class Intake:
    """Takes blocks from hooks, and sees to it that each is taken in whole or not at all."""

    def __init__(
        self,
        writer: RankWriter,
        codec: Codec,
        keep: KeepRule,
        *,
        num_envs: int,
        stats: dict[str, Stat],
        track: list[str],
        unfinished: bool,
    ) -> None:
        """With `unfinished`, the running episodes are stored at the close."""
        self.writer, self.num_envs = writer, num_envs
        self.blocks_taken = 0
        """If a call raises, this tells whether its block was taken in all the same."""
        self.commits_every_episode = False
        self._keep, self._watch = keep, FilterWatch()
        earlier = writer.earlier.table
        seen = {column: each.values for column, each in earlier.tracks.items()}
        tracker = Tracker(track, num_envs, seen)
        totals = Totals(writer.header.rank, earlier.steps_of(num_envs), stats, tracker)
        self._slicer = Slicer(totals, codec, writer.store)
        self._committed_at = time.monotonic()
        self._closer = _Closer(self._slicer, writer, unfinished)
        # This also runs at exit and on garbage collection, so nothing depends on close().
        self._finalizer = weakref.finalize(self, self._closer.close_unasked)
        try:
            for summary in earlier.as_judged():
                keep(summary)
        except BaseException:
            self.close()
            raise

    @property
    def schema(self) -> Schema:
        """The columns so far; none before the first block."""
        return self._slicer.schema

    def check_open(self) -> None:
        """Raise if the recorder is closed, or belongs to another process."""
        if os.getpid() != self._closer.pid:
            raise RuntimeError(
                f"This recorder belongs to process {self._closer.pid}, and this is a forked child "
                "of it: make a Recorder in each process, each with its own rank."
            )
        if not self._finalizer.alive:
            raise InputError(
                "This recorder is closed, expected an open one: make a new one with resume=True."
            )

    def take(
        self, block: Block, valid: Array | None, ends: Ends, *, cannot_repeat: bool = False
    ) -> None:
        """Take in a checked block, and store the episodes that it finishes.

        If the keep rule raises, nothing changes. But a wrapper `cannot_repeat` a step, so then
        the episode is kept, and the error is raised afterwards.
        """
        if not (block.columns.leaves or self.schema.types):
            self.blocks_taken += 1
            return
        errors: list[Exception] = []
        keep = _forgiving(self._keep, errors) if cannot_repeat and len(ends.envs) else self._keep
        with Uninterrupted():
            with Undo() as undo:
                undo.on_failure(setattr, self, "blocks_taken", self.blocks_taken)
                judged = self._slicer.cut(block, valid, ends, keep, undo)
                self.writer.add(judged, undo=undo)
                self.blocks_taken += 1
            try:
                self._store(at_once=self.commits_every_episode and bool(judged))
                self._watch.count(judged)
                if errors:
                    raise errors[0]
            except Exception as error:
                error.add_note(TAKEN_IN)
                raise

    def check_free(self, envs: range) -> None:
        """Raise unless a wrapper may record these envs."""
        self.check_open()
        if envs.start < 0 or envs.stop > self.num_envs:
            raise InputError(
                f"This lump has envs {envs.start} to {envs.stop - 1}, but the recorder has "
                f"num_envs={self.num_envs}: raise that, or change first_env."
            )
        for other in self._sources_in(envs):
            if not other.is_closed:
                raise InputError(
                    f"Another RecordEpisodes already records env {max(envs[0], other.envs[0])}: "
                    "give each lump its own first_env, or close the other."
                )

    def attach(self, source: Source, recipes: list[dict[str, Any]]) -> None:
        """Give a wrapper its envs, ending what was left running in them."""
        for old in self._sources_in(source.envs):
            block, ends = old.cut_short()
            self._closer.sources.remove(old)
            self.take(block, None, ends)
        self._closer.sources.append(source)
        self._slicer.expected |= {ROOM, *(INFOS + key for key in source.info_keys)}
        self.describe(source.envs.start, recipes)

    def describe(self, first_env: int, recipes: list[dict[str, Any]]) -> None:
        """Say what plays in these envs from now on, with one recipe for each."""
        for _, equal in itertools.groupby(recipes, key=_TextOf()):
            group = list(equal)
            self.writer.describe_lump(first_env, len(group), group[0])
            first_env += len(group)

    def close(self) -> None:
        """Store the last summaries and release the file. A second call does nothing."""
        if self._finalizer.detach():
            self._closer.close()

    def _sources_in(self, envs: range) -> list[Source]:
        sources = self._closer.sources
        return [s for s in sources if s.envs.start < envs.stop and envs.start < s.envs.stop]

    def _store(self, *, at_once: bool) -> None:
        writer = self.writer
        is_due = time.monotonic() - self._committed_at >= SUMMARY_SECONDS
        if at_once or is_due or writer.has_episodes:
            self._closer.count_visits()
            writer.commit()
            self._committed_at = time.monotonic()
        writer.sync_if_due()
        writer.store.check()


def _forgiving(keep: KeepRule, errors: list[Exception]) -> KeepRule:
    """A rule that keeps an episode on which `keep` raises, and adds the error to `errors`."""

    def judge(summary: EpisodeSummary) -> bool | str | None:
        try:
            return keep(summary)
        except Exception as error:
            errors.append(error)
            return f"the keep rule raised {type(error).__name__}"

    return judge


class _TextOf:
    """`exact_json`, which skips the work for the same object: thousands of envs may share one."""

    _last: tuple[Any, str | None] = (None, None)

    def __call__(self, recipe: dict[str, Any]) -> str | None:
        if recipe is not self._last[0]:
            self._last = recipe, exact_json(recipe)
        return self._last[1]


def no_rows(envs: range) -> Block:
    """A block that only ends episodes, between two steps."""
    return Block(Flat({}), 0, len(envs), envs.start, None)


@dataclass
class _Closer:
    """All that closing needs. It lacks the keep rule, which may refer to the recorder itself."""

    slicer: Slicer
    writer: RankWriter
    keeps_unfinished: bool
    sources: list[Source] = field(default_factory=list)
    pid: int = field(default_factory=os.getpid)

    def close_unasked(self) -> None:
        """Close at exit or on garbage collection, where nobody could catch an error."""
        try:
            self.close()
        except OSError as error:
            logger.error("Closing the recorder failed: %s", error)

    def close(self) -> None:
        if os.getpid() != self.pid:  # a forked child does not own the file
            return
        with Uninterrupted():
            try:
                if self.keeps_unfinished:
                    self._store_running()
                self.count_visits()
                self._report_oddities()
            finally:
                self.writer.close()

    def count_visits(self) -> None:
        """Bring the counts of tracked values up to date, as they must be for each commit."""
        with Undo() as undo:
            self.writer.add([], self.slicer.drain_visits(undo), undo)

    def _store_running(self) -> None:
        everyone = range(len(self.slicer.lengths))
        sources = sorted(self.sources, key=lambda source: source.envs.start)
        parts = [source.cut_short() for source in sources]
        for block, ends in [*parts, (no_rows(everyone), Ends(np.array(everyone)))]:
            neither = [False] * len(ends.envs)
            ends = ends._replace(terminated=neither, truncated=neither)
            with Undo() as undo:
                judged = self.slicer.cut(block, None, ends, lambda _: UNFINISHED, undo)
                self.writer.add(judged, undo=undo)

    def _report_oddities(self) -> None:
        """Warn of the mistakes that no single call shows."""
        if running := np.count_nonzero(self.slicer.lengths):
            level, hint = (
                (logging.INFO, "") if self.writer.total else (logging.WARNING, _NONE_ENDED)
            )
            logger.log(
                level, "Dropped %d running episodes; keep_unfinished stores them.%s", running, hint
            )
        types = self.slicer.schema.types
        for key in sorted({key for source in self.sources for key in source.info_keys}):
            if types and not under(types, INFOS + key):
                logger.warning("info_keys has %r, but no step's info had a value for it.", key)
