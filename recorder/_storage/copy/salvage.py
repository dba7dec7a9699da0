"""Rescue the whole episodes of a rank file that was cut short or has bad blocks."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

import h5py

from recorder._base.errors import FormatError
from recorder._data.names import ROOM
from recorder._data.summary import EpisodeSummary
from recorder._storage.copy import raw_scan
from recorder._storage.copy.write import Entry
from recorder._storage.episode_group import read_summary
from recorder._storage.file_format import VERSION, journal_path, log_path
from recorder._storage.hdf5 import optional_attribute
from recorder._storage.header import Header, Thinned
from recorder._storage.journal import records
from recorder._storage.journal.interrupts import InsideHDF5
from recorder._storage.journal.pending import Leftover, Pending
from recorder._storage.journal.sessions import as_damage, read_journal, shared
from recorder._storage.journal.stamps import FileStart
from recorder._storage.rank_file import RankFile
from recorder._storage.stored_episode import MAX_SCENE_BYTES, StoredEpisode
from recorder._storage.summaries.table import SummaryTable

T = TypeVar("T")


class _FoundEpisode(StoredEpisode):
    """An episode whose group is reached by its address, not by its name."""

    def __init__(
        self,
        path: Path,
        number: int,
        summary: EpisodeSummary,
        header: Header,
        objects: raw_scan.Objects,
        reference: Any,
    ) -> None:
        super().__init__(path, number, replace(summary, id=f"{summary.rank}:{number}"), header)
        self._objects, self._reference = objects, reference

    def with_group(self, read: Callable[[Any], T]) -> T:
        return self._objects.read(self._reference, read)

    def scene_file(self, most_bytes: int = MAX_SCENE_BYTES) -> bytes:
        return self._objects.scene_file(str(self.scene.get("name")))


class Salvage:
    """What can still be had of one rank file. It is a context, since it holds the file open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: Header | None = None
        self.losses: list[str] = []
        """A sentence for each thing that could not be rescued; complete after `entries`."""
        self.table: SummaryTable | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._fd = cleanup.enter_context(shared(self.path))
            self._pages = self._journal_pages()
            self._read_index()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def stand_in_header(self, sibling: Header | None) -> Header:
        """A header for a file that has lost its own, with the metadata of another rank's."""
        digits = re.search(r"\d{1,9}", self.path.stem)
        rank = int(digits[0]) if digits else 0
        if sibling is None:
            self.losses.append(
                "Its header is lost, and with it its metadata and its envs' recipes."
            )
            return Header(rank=rank, num_envs=1, versions={})
        self.losses.append(
            f"Its header is lost. It gets rank {sibling.rank}'s metadata, but no wrapper's recipes."
        )
        return replace(sibling, rank=rank, lumps=[], steps=0, gaps=[], thinned=Thinned())

    def entries(self, header: Header) -> Iterator[Entry]:
        """The episodes in order. One that is not whole counts as dropped if its summary is left."""
        with InsideHDF5():
            file = raw_scan.open_without_root(self._fd, self._pages)
        self._cleanup.callback(file.close)
        found = {_key(each.summary): each for each in self._find_episodes(file, header)}
        rescued, numbers = set(), list[int]()
        listed = self.table.summaries() if self.table else ()
        for summary in listed:
            episode = found.pop(_key(summary), None)
            if summary.id:
                numbers.append(int(summary.id.partition(":")[2]))
                if episode is not None and _is_whole(episode):
                    episode.number = numbers[-1]
                    rescued.add(numbers[-1])
            yield summary, episode if summary.id and numbers[-1] in rescued else None
        count = first_unlisted = max(numbers, default=-1) + 1
        for episode in found.values():  # the table is lost, or older than these
            count = max(count, episode.number + 1)
            if _is_whole(episode):
                rescued.add(episode.number)
                yield _with_room_steps(episode, header), episode
        is_thinned = header.thinned.given_up  # then a gap in the numbers is no loss
        numbers += (
            [e.number for e in found.values()] if is_thinned else range(first_unlisted, count)
        )
        self._report(header.rank, [n for n in numbers if n not in rescued])

    def _journal_pages(self) -> dict[int, bytes]:
        """The pages of every whole record, past any gap too."""
        try:
            journal = read_journal(journal_path(self.path.resolve()))
        except OSError as error:
            self.losses.append(f"Its journal is unreadable ({error.strerror}).")
            return {}
        leftover = Leftover.DAMAGED
        with suppress(OSError):
            if FileStart.read(self._fd).token or not journal:  # else nothing says whose it is
                leftover = Pending.of(journal, self._fd).leftover
        if leftover is Leftover.STALE:
            return {}
        if journal and leftover is not Leftover.NOTHING:
            self.losses.append("Its journal is not whole, so its last episodes may be missing.")
        return Pending(list(records.find_all(journal)), leftover).pages()

    def _read_index(self) -> None:
        view, version = raw_scan.ForgivingFile(self._fd, self._pages), 0
        with (
            suppress(FormatError),
            InsideHDF5(),
            as_damage(self.path, view=view),
            h5py.File(view, "r") as file,
        ):
            version = optional_attribute(file.id, "format_version", 0)
            self.header = Header.read(file, self.path)
            self.table = SummaryTable.read(file, self.header)
            log = read_journal(log_path(self.path.resolve()))
            logged = RankFile(self.path, self.header, self.table).with_log(log)
            self.header, self.table = logged.header, logged.table
        if version > VERSION:
            raise FormatError(f"{self.path}: it is of a newer format. Upgrade recorder.")

    def _find_episodes(self, file: h5py.File, header: Header) -> Iterator[_FoundEpisode]:
        """Each group that has a summary. Format 1's have no number, but lie in order."""
        number, references = -1, list(raw_scan.find_objects(self._fd, self._pages))
        objects = raw_scan.Objects(self.path, file, references)

        def read(group: Any) -> tuple[EpisodeSummary, int]:
            return read_summary(group, header.rank), optional_attribute(group, "number", number + 1)

        for reference in references:
            try:
                summary, number = objects.read(reference, read)
            except FormatError:  # another kind of object, a damaged one, or none
                continue
            yield _FoundEpisode(self.path, number, summary, header, objects, reference)

    def _report(self, rank: int, lost: list[int]) -> None:
        if lost:
            ids = ", ".join(f"{rank}:{number}" for number in lost)
            self.losses.append(f"Not whole: {ids}. The episodes after those get lower numbers.")
        if self.table is None:
            self.losses.append(
                "Its summaries are lost: those of the dropped episodes, and the only record of "
                "whether more were kept."
            )


def _key(summary: EpisodeSummary) -> tuple[int, int, float]:
    return summary.env, summary.start_step, summary.end_time


def _is_whole(episode: StoredEpisode) -> bool:
    try:
        episode.verify()
    except FormatError:
        return False
    return True


def _with_room_steps(episode: StoredEpisode, header: Header) -> EpisodeSummary:
    """The summary of a group. For format 1, the steps of entry are worked out as when recording."""
    summary = episode.summary
    if len(summary.room_steps) == len(summary.rooms):
        return summary
    is_wrapped = header.recipe(summary.env, episode.number).get("room_follows_action")
    rows = dict.fromkeys(summary.rooms, 0 if is_wrapped else len(episode) - 1)
    steps = zip(episode.rows(ROOM), episode.given(ROOM), strict=True)
    for row, (room, is_known) in reversed(list(enumerate(steps))):
        if room is not None and is_known:
            rows[int(room.item())] = row
    return replace(summary, room_steps={room: summary.start_step + n for room, n in rows.items()})
