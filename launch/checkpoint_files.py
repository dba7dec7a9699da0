"""A run's two checkpoints on disk: the last one, and the one before it."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from launch.checkpoint import Checkpoint, DamagedCheckpoint
from launch.folder import RunFolder

LAST = "checkpoint.npz"
PREVIOUS = "checkpoint.previous.npz"


class CheckpointWriter:
    """Saves the checkpoints of one attempt at a job.

    The previous file is written from memory, so a last file that has been damaged never takes
    its place. The first save fills both files, because a fallback to an earlier attempt would
    use this one's seeds again.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._last: bytes | None = None
        self._unsaved: Checkpoint | None = None
        self.saved_steps = 0
        """The job's step in the last checkpoint."""

    def save(self, point: Checkpoint) -> None:
        """Make `point` the last checkpoint, and the last one the previous."""
        self._unsaved = None  # so that a signal does not start a second write within this one
        data = point.to_bytes()
        self._folder.write(LAST, data)  # first, in case a kill is near
        self._folder.write(PREVIOUS, self._last or data)
        self._last, self.saved_steps = data, point.steps

    def hold(self, point: Checkpoint) -> None:
        """Keep `point` in memory, for `save_held`."""
        self._unsaved = point

    def save_held(self) -> None:
        """Save the checkpoint that `hold` has, if any. A signal handler may call this."""
        if point := self._unsaved:
            with suppress(OSError):  # the job's next save reports a full disk
                self.save(point)


def has_checkpoint(folder: Path) -> bool:
    """Whether either file is there, sound or not."""
    return (folder / LAST).is_file() or (folder / PREVIOUS).is_file()


def read_checkpoint(folder: Path) -> Checkpoint:
    """The last checkpoint. If that is lost or damaged, the previous one, with a printed note."""
    try:
        return read_checkpoint_file(folder / LAST)
    except DamagedCheckpoint as error:
        problem = error
    if not (folder / PREVIOUS).is_file():
        raise problem
    try:
        point = read_checkpoint_file(folder / PREVIOUS)
    except DamagedCheckpoint as error:
        raise DamagedCheckpoint(f"{problem} {error}") from None
    note = f"note: {problem} Using {PREVIOUS}, from step {point.steps:,}."
    print(note, file=sys.stderr, flush=True)
    return point


def read_checkpoint_file(path: Path) -> Checkpoint:
    """The checkpoint in one file, unless that is damaged or its job had diverged."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DamagedCheckpoint(f"{path}: it cannot be read ({error.strerror}).") from None
    point = Checkpoint.from_bytes(data, path)
    for name, array in point.arrays.items():
        if not np.isfinite(array).all():
            raise DamagedCheckpoint(f"{path}: {name} is not finite, so its job had diverged.")
    return point
