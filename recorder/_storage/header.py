"""The attributes of a rank file: whose it is, and what made its episodes."""

import importlib.metadata
import json
import platform
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from recorder._base.errors import FormatError, InputError
from recorder._storage import json_values
from recorder._storage.file_format import FORMAT, VERSION
from recorder._storage.hdf5 import optional_attribute, read_attribute, replace_attribute

_LIBRARIES = (
    *("episode-recorder", "numpy", "h5py", "gymnasium"),
    *("ale-py", "minigrid", "mujoco", "opencv-python-headless", "opencv-python"),
)
_NO_RECIPE: dict[str, Any] = {}

OWN_CLOCK, TRAINING_CLOCK = "own", "training"
SUMMARY_ONLY, NOT_RECORDED = "episodes have only their summary", "episodes were not recorded"
"""The `what` of the gaps that a lack of room leaves."""


class Gap(NamedTuple):
    """Something that a file misses, for one cause."""

    what: str
    """The words that follow the count, such as "steps were not recorded"."""
    cause: str
    number: int
    first_step: int
    last_step: int

    @staticmethod
    def merged(gaps: Iterable["Gap"]) -> list["Gap"]:
        """One gap for each kind and cause, the earliest first."""
        merged: dict[tuple[str, str], Gap] = {}
        for gap in sorted(gaps, key=lambda gap: gap.first_step):
            if old := merged.get(gap[:2]):
                last = max(old.last_step, gap.last_step)
                merged[gap[:2]] = old._replace(number=old.number + gap.number, last_step=last)
            else:
                merged[gap[:2]] = gap
        return list(merged.values())

    def __str__(self) -> str:
        span = f"From step {self.first_step:,} to {self.last_step:,}"
        return f"{span}, {self.number:,} {self.what}: {self.cause}"


class Launch(NamedTuple):
    """One start of the user's program, as far as one file has taken part in it."""

    id: str
    time: float
    step: int
    """The job's step at which it began."""
    metadata: dict[str, Any]
    others: dict[str, list[Any]]
    """For each key of `metadata` in which its envs differed, the other values."""
    envs: int
    """The most envs that it had open at once."""

    def with_metadata(self, given: Iterable[Mapping[str, Any]]) -> "Launch":
        """This launch, with the metadata of more of its envs."""
        metadata, others = dict(self.metadata), {k: list(v) for k, v in self.others.items()}
        known = {_as_text(k, v) for k in metadata for v in (metadata[k], *others.get(k, ()))}
        for key, value in (item for each in given for item in each.items()):
            if key not in metadata:
                metadata[key] = value
            elif _as_text(key, value) not in known:
                others.setdefault(key, []).append(value)
            known.add(_as_text(key, value))
        return self._replace(metadata=metadata, others=others)

    @staticmethod
    def joined(parts: Sequence["Launch"]) -> "Launch":
        """One launch, from the parts that its files have of it."""
        more = [{k: v} for part in parts[1:] for k, values in part.others.items() for v in values]
        launch = parts[0].with_metadata([part.metadata for part in parts[1:]] + more)
        time, step = min(part.time for part in parts), min(part.step for part in parts)
        return launch._replace(time=time, step=step, envs=sum(part.envs for part in parts))


def _as_text(key: str, value: Any) -> str:
    return json_values.exact_json({key: value}) or key


class Thinned(NamedTuple):
    """What rewrites have taken out of a file, so that totals stay exact."""

    given_up: int = 0
    """The kept episodes that have become dropped ones."""
    summaries: int = 0
    """The summaries for which others now stand."""
    steps: int = 0
    """The lengths of those."""
    rooms: Sequence[tuple[int, int]] = ()
    """Each room, with how many of those entered it."""


class OlderPart(NamedTuple):
    """The start of a file that a format before 4 has stored. No rewrite takes from it."""

    summaries: int = 0
    bytes: int = 0


@cache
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
    first_envs: int | None = None
    """The envs that the file had before a `Recorder` first stored a `job_step` in it."""
    clock: str = ""
    """Under `wrap`, whose steps `job_step` counts: `OWN_CLOCK` or `TRAINING_CLOCK`."""
    steps: int = 0
    """With a clock, the steps that the envs of this file have taken."""
    gaps: list[Gap] = field(default_factory=list)
    max_size: int = 0
    """The limit that `wrap` was last given, which evaluation envs take on. -1 if that was None."""
    launches: list[Launch] = field(default_factory=list)
    thinned: Thinned = field(default_factory=Thinned)
    older: OlderPart = field(default_factory=OlderPart)

    @property
    def implied_envs(self) -> int:
        """The envs by which an episode of this file that has no stored `job_step` gets one."""
        if self.clock:
            return 0
        return self.num_envs if self.first_envs is None else self.first_envs

    def recipe(self, env: int, number: int) -> dict[str, Any]:
        """The description of the env that played kept episode `number`; empty if there is none."""
        return dict(self._stored_recipe(env, number))

    def recipes(self, envs: range, number: int) -> list[dict[str, Any]]:
        """The distinct stored descriptions that `recipe` would give for these envs."""
        found = (self._stored_recipe(env, number) for env in envs)
        return list({id(recipe): recipe for recipe in found}.values())

    def recipes_between(self, env: int, before: int, after: int) -> list[dict[str, Any]]:
        """All that may describe an env from kept episode `before` to kept episode `after`."""
        later = [
            lump["recipe"]
            for lump in self.lumps
            if 0 <= env - lump["first_env"] < lump["num_envs"]
            and before < lump["first_episode"] <= after
        ]
        return list(filter(None, [self._stored_recipe(env, before), *later]))

    def _stored_recipe(self, env: int, number: int) -> dict[str, Any]:
        for lump in reversed(self.lumps):
            if 0 <= env - lump["first_env"] < lump["num_envs"] and lump["first_episode"] <= number:
                recipe = lump["recipe"]
                break
        else:
            recipe = self.metadata.get("env_recipe")
        return recipe if isinstance(recipe, dict) else _NO_RECIPE

    def check_stats(self, stats: Mapping[str, list[str]], path: Path) -> None:
        """Raise if the file at `path`, which has this header, means something else by a name."""
        for name, stat in stats.items():
            if self.stats.get(name) not in (stat, None, []):
                raise InputError(
                    f"{path} has the stat {name!r} as {tuple(self.stats[name])}, "
                    f"not {tuple(stat)}: give the new one another name."
                )

    def write(
        self, file: h5py.File, encoder: json_values.ValueEncoder, stored: "Header | None" = None
    ) -> None:
        """Set the file's attributes, short of those that are as in the `stored` header."""
        same = {n for n, value in vars(self).items() if stored and getattr(stored, n) is value}
        plain = ["rank", "num_envs", "num_ranks", "start_time", "job_envs"]
        plain += ["first_envs", "clock", "steps", "max_size"]
        attributes = {name: getattr(self, name) for name in plain if name not in same}
        if "version" not in same:
            attributes |= {"format": FORMAT, "format_version": self.version}
        for name in ("metadata", "versions"):
            if name not in same:
                attributes[name] = encoder.dumps(getattr(self, name), name)
        if "lumps" not in same:
            attributes["envs"] = encoder.dumps({"lumps": self.lumps}, "envs")
        if not same >= {"stats", "track"}:
            attributes["keeping"] = json.dumps({"stats": self.stats, "track": self.track})
        if "gaps" not in same:
            attributes["gaps"] = json.dumps([gap._asdict() for gap in self.gaps])
        if self.launches and "launches" not in same:
            launches = {str(at): each._asdict() for at, each in enumerate(self.launches)}
            attributes["launches"] = encoder.dumps(launches, "metadata")
        for name, part in (("thinned", self.thinned), ("older", self.older)):
            if any(part) and name not in same:
                attributes[name] = json.dumps(part._asdict())
        for name, value in attributes.items():
            if value not in ("", None):
                replace_attribute(file.id, name, value)

    @classmethod
    def read(cls, file: h5py.File, path: Path) -> "Header":
        """Read the attributes, refusing a file that is foreign or too new."""
        if not np.array_equal(file.attrs.get("format"), np.bytes_(FORMAT)):
            raise FormatError(
                f"{path}: this HDF5 file is not a recorder file. "
                "If an older recorder wrote it, use `recorder import`."
            )
        read, optional = partial(read_attribute, file.id), partial(optional_attribute, file.id)
        if (version := int(read("format_version"))) > VERSION:
            raise FormatError(
                f"{path}: its format version {version} is newer than {VERSION}, "
                "the last that this release reads. Upgrade recorder."
            )
        keeping = json.loads(optional("keeping", "{}"))
        return cls(
            version=version,
            rank=int(read("rank")),
            num_envs=int(read("num_envs")),
            num_ranks=int(read("num_ranks")),
            start_time=float(read("start_time")),
            metadata=dict(json_values.loads(read("metadata"))),
            lumps=list(json_values.loads(read("envs"))["lumps"]),
            versions=dict(json_values.loads(read("versions"))),
            stats=dict(keeping.get("stats", {})),
            track=list(keeping.get("track", [])),
            job_envs=int(optional("job_envs", 0)),
            first_envs=optional("first_envs"),
            clock=optional("clock", b"").decode(),
            steps=int(optional("steps", 0)),
            max_size=int(optional("max_size", 0)),
            gaps=[Gap(**each) for each in json.loads(optional("gaps", "[]"))],
            launches=[Launch(**x) for x in json_values.loads(optional("launches", "{}")).values()],
            thinned=Thinned(**json.loads(optional("thinned", "{}"))),
            older=OlderPart(**json.loads(optional("older", "{}"))),
        )
