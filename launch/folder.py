"""The run folder: its name, and writing into it while the job runs."""

import os
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path

from recorder._base.files import make_folder, sync, with_filename, write_at

_PARTIAL = ".partial-"


class RunFolder:
    """The open run folder, which is made if it is not there.

    Files go into the folder that was opened, even if it has moved since. So they stay beside the
    episodes, and never land in another folder that has taken its name.
    """

    def __init__(self, path: Path, rank: int) -> None:
        make_folder(path)
        self.path = path
        self._prefix = f"{_PARTIAL}{rank}-"  # ranks may share the folder
        self._fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def check(self) -> None:
        """Raise if the folder is no longer at its path."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(os.fstat(self._fd), os.stat(self.path)):
                return
        raise FileNotFoundError(
            f"{self.path} was moved or deleted while the job ran. "
            "If it was moved, carry on with --resume and its new place as --out."
        )

    def write(self, name: str, data: bytes) -> None:
        """Replace the file `name`. After a kill or power loss, it is the old or the new one."""
        scratch = self._prefix + name
        try:
            self._write_synced(scratch, data)
            os.rename(scratch, name, src_dir_fd=self._fd, dst_dir_fd=self._fd)
            sync(self._fd)
        except OSError as error:
            with suppress(OSError):
                os.unlink(scratch, dir_fd=self._fd)
            self.check()
            raise with_filename(error, self.path / name) from None

    def close(self) -> None:
        """Let go of the folder."""
        os.close(self._fd)

    def _write_synced(self, name: str, data: bytes) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        fd = os.open(name, flags, 0o666, dir_fd=self._fd)
        try:
            write_at(fd, data, 0)
            sync(fd)
        finally:
            os.close(fd)


def is_taken(folder: Path) -> bool:
    """Whether `folder` is a file, or holds more than what a kill left of a first write."""
    if not folder.is_dir():
        return folder.exists()
    return any(not path.name.startswith(_PARTIAL) for path in folder.iterdir())


def new_folder(label: str) -> Path:
    """A name under `runs/` for a new run. `label` is an env's id, for example.

    Its random part keeps apart the jobs of a sweep that start in the same second.
    """
    name = re.sub(r"\W+", "-", label.rpartition("/")[2]).lower()
    return Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
