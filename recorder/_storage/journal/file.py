"""Change an HDF5 file in commits that happen whole or not at all. See docs/crash-safety.md."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import h5py

from recorder._base.errors import FormatError, logger
from recorder._base.files import fingerprint, size_of, sync, with_filename, write_at
from recorder._storage.journal import records
from recorder._storage.journal.claim import Claim
from recorder._storage.journal.interrupts import InsideHDF5, Uninterrupted, is_from_handler
from recorder._storage.journal.pages import PAGE, ForeignWrite, PagedFile, allow_overwriting, append
from recorder._storage.journal.pending import Leftover, Pending
from recorder._storage.journal.sessions import as_damage, open_view
from recorder._storage.journal.stamps import FileStart, new_stamp, token_of
from recorder._storage.journal.write_session import WriteSession

Note = TypeVar("Note")

_COMPACT_SLACK = 2**20
_CLOSE_WAIT_SECONDS = 1.0


class JournalledFile(Generic[Note]):
    """The one writer of a rank file.

    A commit survives a kill at once, and power loss after the next `sync`. Each has a *note*, in
    which the caller says what the file then holds. After any failure we look at the files
    again, and fall back to the last commit that is really there; its note tells what to repeat.
    """

    def __init__(self, claim: Claim, first_note: Callable[[h5py.File], Note]) -> None:
        """Take over the file, and apply what a killed writer left. `first_note` may refuse it."""
        self._claim, self.path, self.folder = claim, claim.path, claim.folder
        self._token = self._safe_token = self._applied_token = b""
        """Those of the last commit, the last that is synced, and the last that is applied."""
        self._notes: dict[bytes, Note] = {}
        """By token, from the last synced commit on."""
        self._held: dict[int, bytes] = {}
        """The pages that wait in the journal."""
        self._end = self.journal_bytes = 0
        self._can_seal = False
        self._is_in_doubt = False
        """Whether a step has failed halfway, so that the files may differ from what we know."""
        self._sync_has_failed = False
        self._is_ousted = False
        self._as_left: object = None
        """The file's fingerprint after our last change."""
        self.sync_seconds = 0.0
        """How long the last `sync` waited for the disk."""
        try:
            self._open(first_note)
        except BaseException:
            claim.release()
            raise

    @property
    def note(self) -> Note:
        """The note of the last commit that is known to be there."""
        return self.safe_note if self._is_in_doubt else self._notes[self._token]

    @property
    def safe_note(self) -> Note:
        """The note of the last commit that would survive power loss."""
        return self._notes[self._safe_token]

    @property
    def is_synced(self) -> bool:
        """Whether every commit would survive power loss."""
        return self._token == self._safe_token

    def is_lost(self) -> bool:
        """Whether the file is gone from its folder, or has become another writer's."""
        return self._is_ousted or not self._claim.has_file()

    def commit(self, write: Callable[[h5py.File, Note], Note]) -> None:
        """Call `write` with the open file and its note. It returns the note of the new commit."""
        with Uninterrupted(), self._changing(), WriteSession.after(self._token) as session:
            fd, journal = self._claim.fd, self._claim.journal
            view, note = session.view, self._notes[self._token]
            view.show(fd, self._held, self._end)
            note = session.write(lambda file: write(file, note))
            pages = {index: bytes(page) for index, page in view.changed.items()}
            pages[0] = new_stamp()
            token = token_of(pages[0])
            self._notes[token] = note
            record = records.encode(self._token, pages, self._end, view.size, view.appended_crc)
            append(journal, record, self.journal_bytes)
            if FileStart.read(fd).token != self._applied_token or size_of(fd) != view.size:
                raise ForeignWrite
            self._held.update(pages)
            self._token, self._end, self._can_seal = token, view.size, True
            self.journal_bytes += len(record)
            session.wait(token)

    def sync(self, wait_seconds: float = 0) -> bool:
        """Make all commits survive power loss, and apply them. False if a reader prevents that."""
        self.sync_seconds = 0.0
        with Uninterrupted(), self._changing():
            if self._held:
                self._make_safe()
                if self._claim.lock_out_readers(wait_seconds):
                    try:
                        self._apply()
                    finally:
                        self._claim.let_readers_in()
                else:
                    self._seal(records.ALL_SYNCED)
                    self._compact()
        return not self._held

    @property
    def size(self) -> int:
        """The bytes of the file and of its journal."""
        return self._end + self.journal_bytes

    def replace(self, write: Callable[[h5py.File, int], Note]) -> None:
        """Put a new file in the place of this one, whole or not at all. Sync it first.

        `write` gets this file and the descriptor of the new one, and returns the note of that.
        Signals are not held back meanwhile.
        """
        claim, token, old_fd, fresh = self._claim, self._token, self._claim.fd, None
        view = PagedFile(claim.fd, dict(self._held), self._end)
        try:
            with claim.new_file() as fd:
                with open_view(view, self.path) as source:
                    note = write(source, fd)
                write_at(fd, new_stamp(replaces=self._applied_token), 0)
                sync(fd)
                fresh = FileStart.read(fd).token, size_of(fd), note
                if self._token != token or FileStart.read(old_fd).token != self._applied_token:
                    raise BlockingIOError(f"{self.path} was changed while it was rewritten.")
        except OSError as error:
            raise error if is_from_handler(error) else with_filename(error, self.path) from None
        finally:
            if fresh and claim.fd != old_fd:
                with Uninterrupted():
                    self._start_anew(*fresh)

    def _start_anew(self, token: bytes, end: int, note: Note) -> None:
        """Go on in a file that has just taken the old one's place."""
        WriteSession.after(self._token).end()
        self._token = self._safe_token = self._applied_token = token
        self._notes, self._held, self._end = {token: note}, {}, end
        self.journal_bytes, self._can_seal = 0, False
        self._claim.folder.sync()  # until now, power loss could bring back the old file
        os.ftruncate(self._claim.journal, 0)

    def close(self) -> bool:
        """Sync, and remove the journal. False if a reader holds the file, so that it stays."""
        try:
            return self.sync(_CLOSE_WAIT_SECONDS)
        except OSError:
            with suppress(OSError):  # a file that was moved still has our last commits
                sync(self._claim.fd)
                sync(self._claim.journal)
            raise
        finally:
            WriteSession.after(self._token).end()
            self._claim.release(tidy=not self._is_ousted)

    def _open(self, first_note: Callable[[h5py.File], Note]) -> None:
        claim = self._claim
        token, journal = claim.check().token, claim.read_journal()
        if not token:
            raise FormatError(
                f"{self.path} cannot be appended to: it is damaged, or another program wrote it."
            )
        pending = Pending.of(journal, claim.fd)
        pending.refuse_damage(self.path)
        view = PagedFile(claim.fd, pending.pages(), size_of(claim.fd))
        with InsideHDF5(), as_damage(self.path, view=view), h5py.File(view, "r") as file:
            note = first_note(file)
        if pending.leftover is not Leftover.NOTHING:
            copy = claim.set_aside(journal)
            logger.warning("%s It is kept as %s.", pending.leftover.message(self.path), copy.name)
        self._adopt(pending, token)
        self._notes, self._safe_token = {self._token: note}, self._token
        self._end = size_of(claim.fd)
        self.sync()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Make sure that the files are ours and as we left them; clean up if the body fails."""
        try:
            self._take_stock()
            self._is_in_doubt = True
            yield
            self._is_in_doubt, self._as_left = False, fingerprint(os.fstat(self._claim.fd))
        except ForeignWrite:
            self._is_ousted = True
            raise BlockingIOError(
                f"{self.path} was changed by another recorder or program, so this one has stopped "
                "writing it. What it stored before is safe. Give each job its own folder."
            ) from None
        except BaseException as error:
            if self._is_in_doubt:
                with suppress(OSError):  # the next call tries again, and the first error matters
                    self._fall_back()
            if isinstance(error, OSError):
                raise with_filename(error, self.path) from None
            raise
        finally:
            if self._is_ousted or not (self._held or self._is_in_doubt):
                self._claim.unlock()

    def _take_stock(self) -> None:
        if self._is_ousted:
            raise ForeignWrite
        claim = self._claim
        token = claim.check().token
        if fingerprint(os.fstat(claim.fd)) != self._as_left:
            WriteSession.after(self._token).end()  # what HDF5 remembers may be wrong now
        if (
            self._is_in_doubt
            or token != self._applied_token
            or size_of(claim.journal) != self.journal_bytes
            or (self._held and size_of(claim.fd) < self._end)
        ):
            self._fall_back()
        size = size_of(claim.fd)
        if self._held and size > self._end:
            raise ForeignWrite
        # With nothing held the file is whole in itself, whatever size h5py may have left it at.
        if padding := -size % PAGE:
            append(claim.fd, bytes(padding), size)
        self._end = size + padding

    def _fall_back(self) -> None:
        """Go on from the last commit that the files really hold, if that is one of ours."""
        claim = self._claim
        for fd in (claim.fd, claim.journal):
            allow_overwriting(fd)
        applied = FileStart.read(claim.fd).token
        pending = Pending.of(claim.read_journal(), claim.fd)
        tokens = [applied, *(record.token for record in pending.records)]
        if tokens[-1] not in self._notes:
            raise ForeignWrite
        if self._sync_has_failed:  # the cache may now show bytes that will never reach the disk
            safe = (n for n, token in enumerate(tokens) if token == self._safe_token)
            count = max(safe, default=0)
            pending = Pending(pending.records[:count], Leftover.NOTHING)
        was_in_doubt, self._is_in_doubt = self._is_in_doubt, True
        self._adopt(pending, applied)
        if not pending.records:
            self._safe_token = applied
        if was_in_doubt:  # give back the room that the failed commit took
            end = pending.records[-1].size if pending.records else FileStart.read(claim.fd).end
            end += -end % PAGE
            if 0 < end < size_of(claim.fd):
                os.ftruncate(claim.fd, end)
        self._end = size_of(claim.fd)
        self._is_in_doubt = self._sync_has_failed = False

    def _adopt(self, pending: Pending, applied_token: bytes) -> None:
        """Take `pending` as the commits that wait, and cut the rest off the journal."""
        last = pending.records[-1] if pending.records else None
        self._applied_token = applied_token
        self._token = last.token if last else applied_token
        self._held = pending.pages()
        self.journal_bytes = last.stop if last else 0
        self._can_seal = last is not None and last.version > 1
        if size_of(self._claim.journal) > self.journal_bytes:
            os.ftruncate(self._claim.journal, self.journal_bytes)
            sync(self._claim.journal)  # or power loss could bring back a record without its bytes

    def _make_safe(self) -> None:
        self._wait_for(self._claim.fd)
        self._seal(records.DATA_SYNCED)
        self._wait_for(self._claim.journal)
        self._safe_token = self._token
        self._notes = {self._token: self._notes[self._token]}

    def _wait_for(self, fd: int) -> None:
        started = time.monotonic()
        try:
            sync(fd)
        except OSError:
            self._sync_has_failed = True
            raise
        self.sync_seconds += time.monotonic() - started

    def _seal(self, seal: bytes) -> None:
        """Fill in the last record's seal. That needs no room, so it works on a full disk."""
        if self._can_seal:
            offset = self.journal_bytes - records.SEAL_BYTES
            write_at(self._claim.journal, seal + self._applied_token, offset)

    def _apply(self) -> None:
        """Write the held pages into the file, and empty the journal."""
        fd, journal = self._claim.fd, self._claim.journal
        for index in sorted(self._held):
            write_at(fd, self._held[index], index * PAGE)
        self._wait_for(fd)
        if size_of(journal) != self.journal_bytes:
            raise ForeignWrite
        # Still under the lock: no reader may lay a part of the old journal over the new file.
        os.ftruncate(journal, 0)
        self._held, self.journal_bytes, self._applied_token = {}, 0, self._token

    def _compact(self) -> None:
        """While a reader stays for days, fold the records into one now and then."""
        if self.journal_bytes < 2 * PAGE * len(self._held) + _COMPACT_SLACK:
            return
        record = records.encode(self._applied_token, self._held, self._end, self._end, 0)
        sealed = record[: -records.SEAL_BYTES] + records.ALL_SYNCED + self._applied_token
        self._claim.replace_journal(sealed)
        self.journal_bytes, self._can_seal = len(sealed), True
