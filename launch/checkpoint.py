"""A checkpoint is all that `--resume` needs, as one .npz without pickle. A run has the last two."""

import io
import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from launch.config import MAY_CHANGE_ON_RESUME, Config
from launch.config_file import config_from
from launch.folder import RunFolder
from recorder import FormatError
from recorder._base.arrays import Array
from recorder._base.errors import InputError

VERSION = 2
NETWORKS = 2
"""The version of the networks that a new job gets. See `launch.learner.networks.ARCHITECTURES`."""


LAST = "checkpoint.npz"
PREVIOUS = "checkpoint.previous.npz"


class DamagedCheckpoint(FormatError):
    """A checkpoint cannot be used, though an earlier one may be."""


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The state of a job after some number of steps.

    The keep rules' counts are not here: each recorder rebuilds them from its own summaries.
    """

    config: Config
    run_id: str
    num_ranks: int
    steps: int = 0
    attempt: int = 0
    """How often the job has started. Seeds derive from it, and it is saved before any is used."""
    networks: int = NETWORKS
    """The version of the networks, which a run keeps for good."""
    arrays: dict[str, Array] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """The file's contents."""
        names = ("run_id", "num_ranks", "steps", "attempt", "networks")
        facts = {name: getattr(self, name) for name in names}
        header = json.dumps({"version": VERSION, "config": asdict(self.config), **facts})
        buffer = io.BytesIO()
        arrays: dict[str, Any] = {"header": header, **self.arrays}
        np.savez(buffer, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, path: Path) -> "Checkpoint":
        """Undo `to_bytes`."""
        try:
            arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
            header = json.loads(str(arrays.pop("header")))
            version = header.pop("version")
            if version == 1:
                header["networks"] = 1
            if version <= VERSION:
                return cls(config=config_from(header.pop("config")), arrays=arrays, **header)
        except Exception as error:  # zipfile, numpy and json each have their own types
            raise DamagedCheckpoint(f"{path}: it is damaged or no checkpoint ({error}).") from None
        raise FormatError(
            f"{path}: its version {version} is newer than {VERSION}. Upgrade recorder."
        )

    def check_arrays(self, expected: dict[str, Array]) -> None:
        """Refuse arrays that an agent whose state is like `expected` could not load."""
        for name, array in expected.items():
            found = self.arrays[name].shape if name in self.arrays else None
            if found != array.shape:
                raise InputError(
                    f"The checkpoint does not fit {self.config.env} as it is now: {name} has the "
                    f"shape {found}, expected {array.shape}. Have the env's spaces changed?"
                )

    def check_fits(self, config: Config, num_ranks: int) -> None:
        """Refuse to carry on as a different job."""
        before, now = asdict(self.config), asdict(config)
        differences = [
            f"{key} was {before[key]!r} and is now {now[key]!r}"
            for key in before
            if before[key] != now[key] and key not in MAY_CHANGE_ON_RESUME
        ]
        if num_ranks != self.num_ranks:
            differences.insert(0, f"it had {self.num_ranks} ranks and now has {num_ranks}")
        if differences:
            raise InputError(
                f"This job does not fit the run to resume: {'; '.join(differences)}. "
                f"Only {', '.join(MAY_CHANGE_ON_RESUME)} may change."
            )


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
