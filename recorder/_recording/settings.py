"""The arguments that both hooks take, checked."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from recorder._base.errors import InputError, whole_number
from recorder._base.launcher import launcher_place
from recorder._base.origin import was_restarted
from recorder._base.secrets import without_secrets
from recorder._data.codecs import codec_named
from recorder._data.names import AUTOMATIC
from recorder._data.summary import KeepRule
from recorder._recording.buffers.totals.stats import Stat, parse_stats
from recorder._recording.buffers.totals.tracking import parse_track
from recorder._recording.rules import (
    Best,
    FirstInRoom,
    FirstOutcome,
    FirstVisit,
    NonFinite,
    Novelty,
    is_ours,
)
from recorder._recording.size_limit import parse_max_size
from recorder._storage.header import TRAINING_CLOCK, Header
from recorder._storage.status import MAX_RANKS

AUTO = "auto"
"""The `max_size` that is `DEFAULT_SIZE` under the default rule, and else no limit."""
DEFAULT_SIZE = 5 * 10**9


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How one process records into one folder. Envs that share a file agree on what compares."""

    folder: Path
    keep: list[KeepRule] = field(compare=False)
    max_size: int | None
    stats: dict[str, Stat]
    track: list[str]
    compression: str | None
    fsync: bool
    rank: int
    on_error: str
    metadata: dict[str, Any] = field(compare=False)
    resume: bool = field(compare=False)
    clock: str = field(compare=False)
    """As in `Header`. It is empty for a `Recorder`, which hears of no other process."""
    is_auto_size: bool = field(compare=False)

    @classmethod
    def checked(
        cls,
        directory: str | os.PathLike[str],
        *,
        keep: Any,
        max_size: Any,
        stats: Any,
        track: Any,
        compression: Any,
        fsync: bool,
        rank: Any,
        metadata: Any,
        resume: bool,
        on_error: str = "raise",
        clock: str = "",
        has_outcomes: bool = False,
    ) -> Self:
        """The settings, or an error that names a bad argument."""
        if on_error not in ("warn", "raise"):
            raise InputError(f'on_error is {on_error!r}, expected "warn" or "raise".')
        rank = launcher_place().rank if rank is None else whole_number(rank, "rank")
        most = MAX_RANKS if clock else 10**9
        if not 0 <= rank < most:
            raise InputError(f"rank is {rank}, expected 0 to {most - 1:,}.")
        if metadata is not None and not isinstance(metadata, Mapping):
            raise TypeError(
                f"metadata is a {type(metadata).__name__}, expected a dict: try vars()."
            )
        codec_named(compression)
        stats, track = parse_stats(stats), parse_track(track)
        is_auto_size = isinstance(max_size, str) and max_size == AUTO
        if is_auto_size:
            max_size = DEFAULT_SIZE if keep is None else None
        return cls(
            folder=Path(directory).expanduser().absolute(),
            keep=_rules(keep, stats, track, has_outcomes),
            max_size=parse_max_size(max_size),
            stats=stats,
            track=track,
            compression=compression,
            fsync=bool(fsync),
            rank=rank,
            on_error=on_error,
            metadata=without_secrets(dict(metadata or {})),
            resume=bool(resume) or was_restarted(),
            clock=clock,
            is_auto_size=is_auto_size,
        )

    @property
    def is_evaluation(self) -> bool:
        """Whether the folder is that of a run's evaluation."""
        return self.clock == TRAINING_CLOCK

    @property
    def inherits_size(self) -> bool:
        """Whether these are evaluation envs that take on the training's `max_size`."""
        return self.is_evaluation and self.is_auto_size

    def header(self, num_envs: int, **more: Any) -> Header:
        """The header of a new file."""
        return Header(
            rank=self.rank,
            num_envs=num_envs,
            metadata=self.metadata,
            stats={name: list(stat) for name, stat in self.stats.items()},
            track=self.track,
            clock=self.clock,
            **more,
        )

    def differences(self, other: Self) -> list[str]:
        """The arguments in which two envs differ. Keep functions of the user's own may."""
        names = [each.name for each in fields(self) if each.compare and each.name != "folder"]
        differing = [name for name in names if getattr(self, name) != getattr(other, name)]
        if _likeness(self.keep) != _likeness(other.keep):
            differing.append("keep")
        return sorted(differing, key=lambda name: name == "max_size")  # "auto" follows `keep`


def _likeness(rules: list[KeepRule]) -> list[str | None]:
    return [rule.name if is_ours(rule) else None for rule in rules]


def _rules(
    keep: Any, stats: Mapping[str, Stat], track: list[str], has_outcomes: bool
) -> list[KeepRule]:
    if keep is None:
        visits: list[KeepRule] = [FirstVisit()] if track else []
        return [
            Novelty(score_digits=1),
            Best(10),
            NonFinite(),
            *visits,
            FirstInRoom(),
            FirstOutcome(),
        ]
    rules = list(keep) if isinstance(keep, list | tuple) else [keep]
    for rule in rules:
        if isinstance(rule, type) or not callable(rule):
            raise TypeError(f"keep has {rule!r}, expected a function or an instance: Novelty().")
        is_unknown = isinstance(rule, Best) and rule.by not in ("score", "length", *stats)
        if is_unknown and not (has_outcomes and rule.by.startswith(AUTOMATIC)):
            raise InputError(
                f"keep has Best(by={rule.by!r}), expected 'score', 'length' or a stat: "
                f"pass stats={{{rule.by!r}: (column, 'sum')}}, for example."
            )
        if isinstance(rule, FirstVisit) and not track:
            raise InputError("keep has FirstVisit(), but no column is tracked: pass track=[name].")
    return rules
