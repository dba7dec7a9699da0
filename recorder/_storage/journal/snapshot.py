"""Open a rank file as of its last commit, whether its writer is alive, done or killed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from recorder._base.errors import FormatError
from recorder._storage.file_format import journal_path
from recorder._storage.journal import locks, records
from recorder._storage.journal.interrupts import Uninterrupted
from recorder._storage.journal.pages import PagedFile

_WAIT_SECONDS = 10.0


@contextmanager
def snapshot(path: Path, part: str = "") -> Iterator[h5py.File]:
    """Yield the file, read through its journal. Nothing is written.

    The shared lock keeps the writer from applying commits meanwhile, but not from making them.
    Whatever the body raises about the contents becomes a FormatError that names `part`.
    """
    with path.open("rb", buffering=0) as raw:
        fd = raw.fileno()
        if not locks.try_lock(fd, exclusive=False, seconds=_WAIT_SECONDS):
            raise BlockingIOError(f"{path} is open for writing in another program: close it there.")
        journal = b""
        with suppress(FileNotFoundError):
            journal = journal_path(path.resolve()).read_bytes()
        view = PagedFile(fd, records.decode(journal, fd, path).pages, raw.seek(0, 2))
        try:
            with Uninterrupted(), h5py.File(view, "r") as file:
                yield file
        except (FormatError, ImportError):
            raise
        except Exception as error:  # h5py and the codecs report damage under many types
            cause = " ".join(str(view.error or error).strip("\"'").split())
            what = f"{part} is damaged" if part else "it is damaged or not a recorder file"
            raise FormatError(f"{path}: {what} ({cause}).") from None
        finally:
            locks.unlock(fd)
