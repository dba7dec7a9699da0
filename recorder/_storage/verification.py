"""Check a run against its checksums, and bring a crashed one back for plain h5py."""

from pathlib import Path

from recorder._base.errors import FormatError
from recorder._storage.file_format import journal_path
from recorder._storage.header import Header
from recorder._storage.journal.claim import Claim
from recorder._storage.journal.file import JournalledFile
from recorder._storage.stored_episode import StoredEpisode


def episode_problem(episode: StoredEpisode) -> str | None:
    """What is wrong with an episode, after reading all of it in bounded memory."""
    try:
        episode.verify()
    except (FormatError, OSError) as error:
        return str(error)
    return None


def recover(path: Path) -> bool:
    """Apply and remove the journal of one rank file. False if it has none."""
    path = path.resolve()
    if not journal_path(path).exists():
        return False
    claim = Claim(path, create=None, resume=True)
    if not JournalledFile(claim, lambda file: Header.read(file, path)).close():
        raise BlockingIOError(f"{path} is open in a reader: close it there, and try again.")
    return True
