"""All that `--resume` needs beside the rank files, as one .npz without pickle."""

import io
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from launch.config import MAY_CHANGE_ON_RESUME, Config
from launch.config_file import config_from
from recorder import FormatError
from recorder._base.arrays import Array
from recorder._base.errors import InputError

VERSION = 2
NETWORKS = 2
"""The version of the networks that a new job gets. See `launch.learner.networks.ARCHITECTURES`."""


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
