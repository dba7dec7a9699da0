"""Check a run against its checksums, and bring a crashed one back for plain h5py."""

from collections.abc import Iterator
from pathlib import Path

from recorder._base.errors import FormatError
from recorder._episodes.codecs import checksum
from recorder._storage.file_format import SUMMARY_DATASETS, journal_path
from recorder._storage.journal.file import JournalledFile
from recorder._storage.rank_file import RankFile
from recorder._storage.stored_episode import StoredEpisode


def summary_problems(file: RankFile) -> Iterator[str]:
    """One line for each dataset of summaries that has changed since it was written."""
    table = file.table
    stored = {"room_entries": table.entries, "reasons": table.reasons, **table.columns}
    for path, expected in zip(SUMMARY_DATASETS, file.checksums, strict=True):
        if checksum(stored[path.rpartition("/")[2]]) != expected:
            yield f"{file.path}: {path} does not match its checksum."


def episode_problem(episode: StoredEpisode) -> str | None:
    """What is wrong with an episode, after reading all of it in bounded memory."""
    try:
        episode.verify()
    except FormatError as error:
        return str(error)
    return None


def recover(path: Path) -> bool:
    """Apply and remove the journal of one rank file. False if it has none."""
    path = path.resolve()
    if not journal_path(path).exists():
        return False
    if not JournalledFile(path, fsync=True).close():
        raise BlockingIOError(f"{path} is open in a reader: close it there, and try again.")
    return True
