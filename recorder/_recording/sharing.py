"""Take a file in a run that several processes record, and follow the others."""

import itertools
import sys
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from recorder._base.errors import FormatError, InputError
from recorder._base.files import make_folder
from recorder._data.summary import EpisodeSummary
from recorder._recording.settings import Settings
from recorder._storage.file_format import files_in
from recorder._storage.header import TRAINING_CLOCK, Header
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.peers import Peers
from recorder._storage.rank_file import RankFile, read_header
from recorder._storage.run_index import RunIndex
from recorder._storage.writer import RankWriter

_WAIT_SECONDS = 1.0


def shared_header(settings: Settings) -> Header:
    """The header for a new file, or an error if that would not be of one run with the others."""
    header = settings.header(1, max_size=min(settings.max_size or -1, sys.maxsize))
    for path in files_in(settings.folder).values():
        with suppress(OSError, FormatError):
            stored = read_header(path)
            stored.check_stats(header.stats, path)
            found, given = stored.metadata.get("run_id"), header.metadata.get("run_id")
            if given is not None and str(given) != str(found):
                raise InputError(
                    f"{path} has run_id {found!r}, expected {given!r}: use another folder."
                )
            return replace(header, metadata=stored.metadata | header.metadata)
    return header


def open_free_file(settings: Settings, header: Header, avoid: Container[int]) -> RankWriter:
    """Open the file of the header's rank unless a live recorder has it, and else the first free."""
    make_folder(settings.folder)
    ranks = (n for n in itertools.chain([header.rank], itertools.count()) if n not in avoid)
    while True:
        with suppress(FileExistsError, BlockingIOError, FormatError):
            mine = replace(header, rank=next(ranks))
            return RankWriter(
                settings.folder, mine, resume=True, fsync=settings.fsync, if_free=True
            )


class Sharing:
    """What one process knows of the other processes of its run."""

    def __init__(
        self, folder: Path, own: RankFile, hear: Callable[[EpisodeSummary], None], passed: int
    ) -> None:
        """`hear` gets each episode of the others. The job has `passed` so many steps at least."""
        self._peers = self.training = Peers(folder, own.header.rank, hear)
        files, own_steps = [own, *self._peers.look(_WAIT_SECONDS)], own.header.steps
        if own.header.clock == TRAINING_CLOCK:
            self.training, own_steps = Peers(folder.parent, None, None), 0
            files = self.training.look(_WAIT_SECONDS)
        unclocked = 0
        if files:
            index = RunIndex(self.training.folder, files)
            unclocked = max(
                int(index.table_of(file).job_steps.max(initial=0)) * (not file.header.clock)
                for file in files
            )
            passed = max(passed, int(index.table.job_steps.max(initial=0)))
        self.training.look(_WAIT_SECONDS)  # or a file that was read early would seem short
        self._offset = max(unclocked + own_steps, passed - sum(self.training.steps.values()))

    def listen(self, nearby: dict[int, int]) -> int:
        """Hear of the others' episodes, and return the steps that were taken elsewhere.

        `nearby` has the exact steps of the training files that this process writes, by rank.
        """
        with Uninterrupted():  # or a handler's OSError would pass for the disk's
            self._peers.look()
            if self.training is not self._peers:
                self.training.look()
        return self._offset + sum((self.training.steps | nearby).values())
