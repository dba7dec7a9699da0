"""The attributes of a rank file: whose it is, and what made its episodes."""

import functools
import importlib.metadata
import json
import platform
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recorder._base.errors import FormatError
from recorder._storage import json_values
from recorder._storage.file_format import FORMAT, VERSION
from recorder._storage.hdf5 import optional_attribute, read_attribute, replace_attribute

_LIBRARIES = (
    *("episode-recorder", "numpy", "h5py", "gymnasium"),
    *("ale-py", "minigrid", "mujoco", "opencv-python-headless", "opencv-python"),
)
_NO_RECIPE: dict[str, Any] = {}


@functools.cache
def library_versions() -> dict[str, str]:
    """The installed versions of all that can change an episode or its replay."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


@dataclass(frozen=True, kw_only=True)
class Header:
    """The facts about one rank's file that are not about any one episode."""

    version: int = VERSION
    """The version of the file format."""
    rank: int
    num_envs: int
    num_ranks: int = 0
    """The size of the job, or 0 if no launcher told it."""
    start_time: float = field(default_factory=time.time)
    metadata: dict[str, Any] = field(default_factory=dict)
    lumps: list[dict[str, Any]] = field(default_factory=list)
    """One entry for each time that a range of envs got a new description."""
    versions: dict[str, str] = field(default_factory=library_versions)
    stats: dict[str, list[str]] = field(default_factory=dict)
    """For each stat, its column and how that is reduced. Empty for one whose origin is lost."""
    track: list[str] = field(default_factory=list)
    """The columns, or groups of columns, that were to be tracked."""
    job_envs: int = 0
    """In a copy, the envs of the job that the episodes came from. 0 if its ranks tell that."""

    def recipe(self, env: int, number: int) -> dict[str, Any]:
        """The description of the env that played kept episode `number`; empty if there is none."""
        return dict(self._stored_recipe(env, number))

    def recipes(self, envs: range, number: int) -> list[dict[str, Any]]:
        """The distinct stored descriptions that `recipe` would give for these envs."""
        found = (self._stored_recipe(env, number) for env in envs)
        return list({id(recipe): recipe for recipe in found}.values())

    def _stored_recipe(self, env: int, number: int) -> dict[str, Any]:
        for lump in reversed(self.lumps):
            if 0 <= env - lump["first_env"] < lump["num_envs"] and lump["first_episode"] <= number:
                recipe = lump["recipe"]
                break
        else:
            recipe = self.metadata.get("env_recipe")
        return recipe if isinstance(recipe, dict) else _NO_RECIPE

    def write(self, file: h5py.File, encoder: json_values.ValueEncoder) -> None:
        """Set the file's attributes."""
        attributes = {
            "format": FORMAT,
            "format_version": self.version,
            "rank": self.rank,
            "num_envs": self.num_envs,
            "num_ranks": self.num_ranks,
            "start_time": self.start_time,
            "metadata": encoder.dumps(self.metadata, "metadata"),
            "envs": encoder.dumps({"lumps": self.lumps}, "envs"),
            "versions": encoder.dumps(self.versions, "versions"),
            "keeping": json.dumps({"stats": self.stats, "track": self.track}),
            "job_envs": self.job_envs,
        }
        for name, value in attributes.items():
            replace_attribute(file.id, name, value)

    @classmethod
    def read(cls, file: h5py.File, path: Path) -> "Header":
        """Read the attributes, refusing a file that is foreign or too new."""
        attrs = file.attrs
        if not np.array_equal(attrs.get("format"), np.bytes_(FORMAT)):
            raise FormatError(
                f"{path}: this HDF5 file is not a recorder file. "
                "If an older recorder wrote it, use `recorder import`."
            )
        if (version := int(attrs["format_version"])) > VERSION:
            raise FormatError(
                f"{path}: its format version {version} is newer than {VERSION}, "
                "the last that this release reads. Upgrade recorder."
            )
        keeping = json.loads(optional_attribute(file.id, "keeping", "{}"))
        return cls(
            version=version,
            rank=int(attrs["rank"]),
            num_envs=int(attrs["num_envs"]),
            num_ranks=int(attrs["num_ranks"]),
            start_time=float(attrs["start_time"]),
            metadata=dict(json_values.loads(read_attribute(file.id, "metadata"))),
            lumps=list(json_values.loads(read_attribute(file.id, "envs"))["lumps"]),
            versions=dict(json_values.loads(attrs["versions"])),
            stats=dict(keeping.get("stats", {})),
            track=list(keeping.get("track", [])),
            job_envs=int(attrs.get("job_envs", 0)),
        )
