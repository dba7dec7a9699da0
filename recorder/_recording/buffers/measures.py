"""What summaries measure beside the score: stats, outcomes and tracked columns."""

from collections.abc import Iterable, Mapping
from typing import Any

from recorder._base.errors import InputError, logger
from recorder._data.names import INFOS, IS, OTHER_TEXT, under
from recorder._data.places import Fault, refuse
from recorder._data.schema import ColumnType
from recorder._recording.buffers.totals.stats import Stat, check_stat
from recorder._recording.buffers.totals.tracking import Tracker

MAX_OUTCOMES = 64
"""The most numbers of one kind, such as `final.` or `sum.`."""
MAX_TEXT_KEYS, MAX_TEXTS = 8, 16
"""The most keys of one kind that have texts, and the most texts of one key."""


class Measures:
    """The stats and the tracked columns of one rank, checked against the columns that come."""

    def __init__(
        self,
        stats: Mapping[str, Stat],
        tracker: Tracker,
        stored: Mapping[str, list[str]],
        fault: Fault = refuse,
    ) -> None:
        """`stored` has the stats that the rank had before. An outcome has no column there."""
        self.stats, self.tracker, self.fault = dict(stats), tracker, fault
        self.names = {**stored, **{name: list(stat) for name, stat in stats.items()}}
        """Every stat and outcome so far, as a header lists them."""
        self._full: dict[str, str | None] = {}
        """For each kind or key that has no room for more names, the flag that stands for those."""
        self._expected: set[str] = set()
        self._columns: set[str] = set()
        self._absent: dict[str, str] = {}
        """For each stat's or tracked column that no step has had, the cause of its gap."""

    def expect(self, paths: Iterable[str]) -> None:
        """These columns come once an env gives them."""
        self._expected.update(paths)

    def check_columns(self, types: Mapping[str, ColumnType]) -> None:
        """It is a fault if a stat or a tracked column is not among `types`, nor expected."""
        known = [*types, *self._expected, *self._columns]
        wanted = [(f"stats[{name!r}]", stat.column) for name, stat in self.stats.items()]
        for argument, name in wanted + [("track", name) for name in self.tracker.names]:
            if under(known, name) or any(under([name], path) for path in self._expected):
                self._absent.pop(name, None)
            elif name and name not in self._absent:
                fix = "record it, or correct the name"
                if name.startswith(INFOS):
                    fix = f"give the wrapper info_keys=[{name.split('/')[1]!r}]"
                said = f"{argument} names {name!r}, but the columns are {', '.join(types)}: {fix}."
                self._absent[name] = self.fault(InputError(said), "", 0)
        for name, stat in self.stats.items():
            try:
                check_stat(name, stat.column, types)
            except InputError as error:
                self.fault(error, "stat had no values", 1)
                self.stats[name] = stat._replace(column="")
        self.tracker.paths(types)
        self._columns.update(types)

    def outcomes(self, found: Iterable[tuple[str, int, float]], count: int) -> list[dict[str, Any]]:
        """For each of so many episodes, those of the `found` outcomes that there is room for."""
        outcomes: list[dict[str, Any]] = [{} for _ in range(count)]
        for name, at, value in found:
            stored = name if name in self.names else self._admit(name)
            if stored and not self.names[stored]:
                outcomes[at][stored] = value
        return outcomes

    def gaps(self) -> list[tuple[str, str]]:
        """What is not being measured as of now, each with its cause."""
        absent = [("stat or tracked column had no values", why) for why in self._absent.values()]
        return absent + [("tracked column was given up", why) for why in self.tracker.overflows]

    def warn_of_unseen(self) -> None:
        """Warn of the `info_keys` that no info has had."""
        for path in sorted(self._expected) if self._columns else ():
            if path.startswith(INFOS) and not under(self._columns, path):
                key = path.removeprefix(INFOS)
                logger.warning("info_keys has %r, but no step's info had a value for it.", key)

    def _admit(self, name: str) -> str | None:
        """The name under which a new outcome is stored, if there is room for it."""
        kind, (key, is_text, _) = name.partition(".")[0] + ".", name.partition(IS)
        family = key + IS if is_text else kind
        if family in self._full:
            return self._full[family]
        akin = [each.partition(IS) for each in self.names if each.startswith(kind)]
        if is_text:
            keys = [each for each, has_text, _ in akin if has_text]
            if key not in keys and len(set(keys)) >= MAX_TEXT_KEYS:
                return None
            if keys.count(key) >= MAX_TEXTS:
                name = self._full[family] = family + OTHER_TEXT
        elif sum(not has_text for _, has_text, _ in akin) >= MAX_OUTCOMES:
            self._full[family] = None
            return None
        self.names = {**self.names, name: []}
        return name
