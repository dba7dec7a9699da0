"""Append judged episodes to one rank's file, a commit at a time."""

import errno
import functools
import io
import itertools
import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from recorder._base.arrays import joined
from recorder._base.errors import InputError, logger
from recorder._base.files import make_folder, with_filename
from recorder._data.packing import Judged
from recorder._data.spill import ChunkStore
from recorder._storage.backlog import Backlog, Batch
from recorder._storage.earlier import Bookmark, Earlier
from recorder._storage.episode_group import write_group
from recorder._storage.file_format import (
    FIRST_WITH_REWRITES,
    LIBVER,
    STATS,
    VERSION,
    group_name,
    journal_path,
    log_path,
    rank_path,
)
from recorder._storage.header import SUMMARY_ONLY, Gap, Header, Launch, OlderPart
from recorder._storage.journal.claim import Claim
from recorder._storage.journal.file import JournalledFile
from recorder._storage.journal.interrupts import InsideHDF5, Uninterrupted, is_from_handler
from recorder._storage.journal.pace import SyncPace
from recorder._storage.journal.pages import PAGE
from recorder._storage.journal.sessions import as_damage, read_journal
from recorder._storage.json_values import ValueEncoder, exact_json
from recorder._storage.rank_file import RankFile, read_header
from recorder._storage.rewrite import Cut, write_smaller
from recorder._storage.summaries.datasets import (
    append_checked,
    append_summaries,
    create_stats,
    create_summaries,
    join_stats,
)
from recorder._storage.summaries.log import LogWriter
from recorder._storage.summaries.tracks import update_track


class _Stored(NamedTuple):
    """How much the file holds after a commit."""

    total: int
    kept: int
    header: Header
    bookmark: Bookmark | None = None
    """The last that this writer has stored."""


class RankWriter:
    """Appends episodes to one rank's file. No failed write or sync loses one."""

    earlier: Earlier
    """What the file held when this writer opened it."""
    log_bytes = 2**22
    """A log that has grown past this is emptied by a commit."""
    side_bytes = sys.maxsize
    """Past this size, the log is emptied too, and the journal is applied whatever that costs."""

    def __init__(
        self,
        directory: Path,
        header: Header,
        *,
        resume: bool,
        fsync: bool = False,
        if_free: bool = False,
        rules: Collection[str] | None = (),
    ) -> None:
        """With `if_free`, a file whose writer may be alive is refused even where locks fail.

        `Earlier.of` explains `rules`.
        """
        path = rank_path(directory, header.rank)
        if not resume and path.exists():
            raise FileExistsError(
                f"{path} exists already: pass resume=True to append to it, or use another folder. "
                "If several processes record into this folder, give each its own rank=."
            )
        self._encoder = ValueEncoder()
        self._last_recipe: str | None = ""
        self._limit: int | None = None
        """After a failure, how many batches the next commit may try to store."""
        self._bookmark: Bookmark | None = None
        self._unwritable: tuple[int, str] | None = None
        """The episode on which the last commit has failed, with the error."""
        self._always_sync, self._pace = fsync, SyncPace()
        try:
            make_folder(directory)
            image = functools.partial(self._empty_file, header)
            claim = Claim(path.resolve(), image, resume=resume, if_free=if_free)
            self._file = JournalledFile(claim, lambda file: self._read_earlier(file, path, rules))
        except OSError as error:
            if error.errno == errno.EMFILE:
                error.strerror = f"{error.strerror}. Raise ulimit -n"
            raise with_filename(error, path) from None
        self.folder = self._file.folder
        try:
            self.header = self._resumed(header)
            rows, kept, stats = *self.earlier.bookmark[:2], list(self.header.stats)
            self._backlog = Backlog(rows, kept, self.earlier.tracks, stats)
            self._log = LogWriter(self.header)
            self.needs_commit = self.header is not self.earlier.header
            """Whether something waits that the log cannot take, such as a kept episode."""
            self.steps = self._logged_steps = self.header.steps
            """With a clock, the steps that the envs of this file have taken."""
            self._take_over_log()
        except BaseException:
            self._file.close()
            raise
        self.store = ChunkStore(directory, self.folder.fd)

    @property
    def total(self) -> int:
        """How many episodes the file has or is to get."""
        return self._backlog.total + self.header.thinned.summaries

    @property
    def kept(self) -> int:
        """How many of `total` were kept, which is the number of the next."""
        return self._backlog.kept

    @property
    def size(self) -> int:
        """The bytes of the file, its journal and its log."""
        return self._file.size + self._log.size

    def describe_lump(self, first_env: int, num_envs: int, recipe: dict[str, Any]) -> None:
        """Say, with the next commit, what plays in these envs from now on."""
        lumps, text = self.header.lumps, exact_json(recipe)
        earlier = self.header.recipes(range(first_env, first_env + num_envs), self.kept)
        if all(other and exact_json(other) == text for other in earlier):
            return
        lump = {"first_env": first_env, "num_envs": num_envs, "first_episode": self.kept}
        last = lumps[-1] if lumps and not any(earlier) else None
        if any(earlier):
            # A description that no kept episode has used gives way. That of another env stays,
            # for the episodes that were dropped.
            def stays(old: dict[str, Any]) -> bool:
                is_other = bool(self.total) and old["recipe"].get("id") != recipe.get("id")
                return is_other or any(old[name] != lump[name] for name in lump)

            lumps = list(filter(stays, lumps))
            self.needs_commit |= any(other.get("id") != recipe.get("id") for other in earlier)
        is_next = last and last["first_env"] + last["num_envs"] == first_env
        if last and is_next and text == self._last_recipe:  # envs that come one by one
            lumps, lump = lumps[:-1], last | {"num_envs": last["num_envs"] + num_envs}
        self.amend_header(lumps=[*lumps, {**lump, "recipe": recipe}])
        self._last_recipe = text

    def amend_header(self, **changes: Any) -> None:
        """Change fields of the header with the next commit."""
        self.header = replace(self.header, **changes)
        if "stats" in changes:  # a reader of the log takes their names from the header
            self._backlog.stats = list(self.header.stats)
        self.needs_commit |= not changes.keys().isdisjoint(("stats", "launches", "gaps"))

    def add_gap(self, gap: Gap) -> None:
        """Note, with the next commit, something that the file lacks."""
        self.amend_header(gaps=Gap.merged([*self.header.gaps, gap]))

    def mark(self, env_steps: list[int], job_step: int, tallies: dict[str, Any]) -> None:
        """Store, with the next commit, what all episodes so far add up to."""
        self._bookmark = Bookmark(self._backlog.total, self.kept, env_steps, job_step, tallies)

    def note_steps(self, steps: int) -> None:
        """Say how many steps the envs of this file have taken, in all."""
        self.steps = steps

    def limit_sides(self, size: int) -> None:
        """Let neither the journal nor the log grow much past `size` bytes."""
        self.side_bytes = size

    def add(self, judged: Judged) -> None:
        """Queue finished episodes. An info is encoded now, since its owner may change it."""
        for at, episode in judged.episodes.items():
            self.needs_commit = True
            if not isinstance(episode.info, str):
                info = self._encoder.dumps(episode.info, "info")
                judged.episodes[at] = replace(episode, info=info)
        self._log.waiting.append((self.total, self._backlog.add(judged), judged))

    def log(self) -> None:
        """Make the queued summaries survive a kill, at the cost of one write if that will do."""
        if not self._log.waiting:
            if self.steps == self._logged_steps:
                return
            self._log.waiting.append((self.total, b"", Judged([], {}, {})))
        try:
            self._log.write(self._open_log, self.steps)
            self._logged_steps = self.steps
            self.needs_commit |= self._log_is_full()
        except OSError as error:
            if is_from_handler(error):  # such as a TimeoutError
                raise
            self.commit()

    def commit(self) -> None:
        """Store all that is queued, so that it survives a kill.

        After a failure this starts with one batch and doubles, so that a disk that stays full
        costs each call the same, however long the queue has grown.
        """
        with Uninterrupted():
            self._backlog.close_batch()
            self._log.waiting, self.needs_commit = [], True
        if self.steps != self.header.steps:
            self.amend_header(steps=self.steps)
        while not self._is_committed():
            limit, self._limit = self._limit, 1
            try:
                self._file.commit(functools.partial(self._write, limit=limit))
            except OSError:
                self.sync_if_due()  # earlier commits must not wait for as long as the disk is full
                raise
            self._limit = limit and 2 * limit
        self._limit, self.needs_commit = None, False
        self._log.size, self._logged_steps = 0, self.steps

    def rewrite(self, cut: Cut) -> None:
        """Replace the file with a smaller one, whole or not at all."""
        self.finish()
        before, tracks = self._file.note, {}

        def write(source: h5py.File, fd: int) -> _Stored:
            with InsideHDF5(), as_damage(self._file.path):
                old = RankFile.of(source, self._file.path)
            tracks.update(old.table.tracks)
            taken, bookmark = write_smaller(source, old, cut, fd)
            return _Stored(bookmark.rows, before.kept, replace(before.header, thinned=taken))

        try:
            self._file.replace(write)
        finally:
            if (after := self._file.note).header.thinned is not before.header.thinned:
                with Uninterrupted():
                    self._backlog = Backlog(
                        after.total, after.kept, tracks, list(self.header.stats)
                    )
                    self.header, self._bookmark = after.header, None

    def sync_if_due(self) -> None:
        """Make the commits survive power loss and show to plain h5py, if it is time."""
        if self._file.is_synced:
            return
        if self._always_sync or self._file.journal_bytes > self.side_bytes or self._pace.is_due():
            try:
                self._file.sync()
            finally:  # a sync may find that commits have been cut off the file
                self.needs_commit |= self._file.note.kept < self.kept
            self._pace.note_sync(self._file.sync_seconds)
            self._backlog.release(self._file.safe_note.total)

    def is_lost(self) -> bool:
        """Whether the file is gone from its folder, or has become another writer's."""
        return self._file.is_lost()

    def close(self) -> None:
        """Commit and sync, and give up the file even if that fails."""
        with Uninterrupted():
            try:
                self.finish()
            finally:
                self.release()

    def finish(self) -> None:
        """Commit and sync all that is queued, and remove the log."""
        with Uninterrupted():
            self.commit()
            self._file.sync()
            self.commit()  # again, if the sync found that a commit had been cut off the file
            self._log.close()
            self.folder.remove(log_path(self._file.path).name)

    def release(self) -> None:
        """Give up the file, with whatever `finish` has not stored."""
        self._log.close()
        self.store.close()
        self._backlog.release(self._backlog.total)
        if not self._file.close():
            logger.warning(
                "%s is open in a reader, so its last commits stay in its journal. open_run "
                "sees them; for plain h5py, close that reader and run `recorder recover`.",
                self._file.path,
            )

    def _is_committed(self) -> bool:
        note = self._file.note
        is_same = note.header is self.header and note.bookmark is self._bookmark
        return is_same and note.total >= self._backlog.total

    def _log_is_full(self) -> bool:
        return self._log.size > min(self.log_bytes, self.side_bytes)

    def _open_log(self, flags: int) -> int:
        if self.is_lost():
            raise FileNotFoundError(self._file.path)
        return self.folder.open(log_path(self._file.path).name, flags)

    def _take_over_log(self) -> None:
        """Commit the summaries that a killed writer left in the log, and remove that."""
        name = log_path(self._file.path).name
        if self.folder.identity(name):
            log = self.folder.read(name)
            self.earlier = self.earlier.with_log(log)
            self.steps = self.earlier.header.steps
            self.amend_header(
                num_envs=max(self.header.num_envs, self.earlier.header.num_envs),
                stats=self.earlier.header.stats | self.header.stats,
            )
            self._backlog.add(self.earlier.logged)
            if self.header.older is not self.earlier.header.older:
                self.amend_header(older=self.header.older._replace(summaries=self._backlog.total))
            self.commit()
            self.folder.remove(name)
            self.folder.sync()  # or power loss could bring it back beside later episodes

    def _write(self, file: h5py.File, stored: _Stored, limit: int | None) -> _Stored:
        if stored.header is not (header := self.header):
            header.write(file, self._encoder, stored.header)
            if stored.header.stats is not header.stats:
                create_stats(file, header.stats, stored.total)
        total, kept = stored.total, stored.kept
        batches = list(itertools.islice(self._backlog.batches(total), limit))
        for batch in batches:
            for at in range(len(batch.kept)):
                self._write_episode(file, batch, at, kept + at)
            total, kept = total + batch.size, kept + len(batch.kept)
        if batches:
            self._write_summaries(file, batches, stored.total)
        bookmark = stored.bookmark
        if self._bookmark and self._bookmark is not bookmark and self._bookmark.rows <= total:
            (bookmark := self._bookmark).write(file)
        return _Stored(total, kept, header, bookmark)

    def _write_episode(self, file: h5py.File, batch: Batch, at: int, number: int) -> None:
        """One that fails twice alike, through no fault of the disk, is given up for the others."""
        summary, episode = batch.kept[at]
        try:
            if episode:
                write_group(file.id, number, summary, episode)
        except (TypeError, ValueError, OverflowError) as error:
            if self._unwritable == (number, cause := f"{type(error).__name__}: {error!s:.200}."):
                self._backlog.give_up(batch, at)
                step = summary.job_step or 0
                self.add_gap(Gap(SUMMARY_ONLY, cause, 1, step, step))
            self._unwritable = number, cause
            raise

    def _write_summaries(self, file: h5py.File, batches: list[Batch], num_rows: int) -> None:
        append_summaries(file, joined([batch.rows for batch in batches]), num_rows)
        no_rows = (0, dict.fromkeys(self.header.stats, np.zeros(0)))  # so that each stat grows
        for name, values in join_stats([no_rows, *((b.size, b.stats) for b in batches)]).items():
            append_checked(file, f"{STATS}/{name}", values)
        for index, column in enumerate(self._backlog.numbers):
            if updates := [batch.tracks[column] for batch in batches if column in batch.tracks]:
                update_track(file, index, column, updates)

    def _empty_file(self, header: Header) -> bytes:
        image = io.BytesIO()
        with InsideHDF5(), h5py.File(image, "w", libver=LIBVER, userblock_size=PAGE) as file:
            header.write(file, self._encoder)
            create_summaries(file)
            create_stats(file, header.stats, 0)
        return image.getvalue()

    def _read_earlier(self, file: h5py.File, path: Path, rules: Collection[str] | None) -> _Stored:
        self.earlier = Earlier.of(file, path, rules)
        if group_name(self.earlier.bookmark.next_number) in file:
            raise ValueError("it has an episode without a summary")
        rows, next_number = self.earlier.bookmark[:2]
        return _Stored(rows, next_number, self.earlier.header)

    def _resumed(self, given: Header) -> Header:
        """The stored header, in today's format, with what this recorder adds."""
        stored = self.earlier.header
        for what, found, expected in (
            ("rank", stored.rank, given.rank),
            ("run_id", stored.metadata.get("run_id"), given.metadata.get("run_id")),
        ):
            if found is not None and expected is not None and str(found) != str(expected):
                raise InputError(
                    f"{self.earlier.path} has {what} {found!r}, expected {expected!r}: "
                    "use another folder."
                )
        if stored.clock != given.clock:
            raise FileExistsError(
                f"{self.earlier.path} counts its steps in another way, since only one of the two "
                "recorders is recorder.wrap: use another folder or rank."
            )
        stored.check_stats(given.stats, self.earlier.path)
        metadata = {**stored.metadata, **given.metadata}
        texts = {self._encoder.dumps(each, "metadata") for each in (metadata, stored.metadata)}
        resumed = replace(
            stored,
            version=VERSION,
            num_envs=max(stored.num_envs, given.num_envs),
            first_envs=stored.first_envs if given.first_envs is None else stored.implied_envs,
            max_size=given.max_size or stored.max_size,
            stats={**stored.stats, **given.stats},
            track=list(dict.fromkeys(stored.track + given.track)),
        )
        rows = self.earlier.bookmark.rows
        if stored.version < FIRST_WITH_REWRITES:
            resumed = replace(resumed, older=OlderPart(rows, self._file.size))
        if rows and not stored.launches:
            first = Launch("0", stored.start_time, 0, stored.metadata, {}, stored.num_envs)
            resumed = replace(resumed, launches=[first])
        if len(texts) > 1:
            return replace(resumed, metadata=metadata)
        return stored if resumed == stored else resumed


def recover(path: Path) -> bool:
    """Apply and remove the journal and the log of one rank file. False if it has neither."""
    path = path.resolve()
    if log_path(path).exists() and path == rank_path(
        path.parent, (header := read_header(path)).rank
    ):
        RankWriter(path.parent, header, resume=True).close()
    elif journal_path(path).exists():
        JournalledFile(Claim(path, None, resume=True), lambda file: Header.read(file, path)).close()
    else:
        return False
    if read_journal(journal_path(path)):
        raise BlockingIOError(f"{path} is open in a reader: close it there, and try again.")
    return True
