"""Write files whole, and make them appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it then takes the place of `path`."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        new = scratch / "new" / path.name
        new.parent.mkdir()
        yield new
        if new.is_dir() and path.is_dir():
            path.rename(scratch / "old")
        new.replace(path)
    finally:
        shutil.rmtree(scratch)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, safely even against power loss."""
    try:
        with replacing(path) as new, new.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise with_filename(error, path) from None


def sync_directory(directory: Path) -> None:
    """Make the names in `directory` survive power loss."""
    fd = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def with_filename(error: OSError, path: Path) -> OSError:
    """The same error, about `path`."""
    return OSError(error.errno, error.strerror, str(path)) if error.errno else error


def write_at(fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    """Write all of `data`. On a full disk, `pwrite` first writes a part and only then fails."""
    view = memoryview(data)
    while view:
        written = os.pwrite(fd, view, offset)
        view, offset = view[written:], offset + written
