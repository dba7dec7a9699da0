"""What the page asks about a folder of runs: a row for each, and the scores of each group."""

import functools
from collections.abc import Mapping
from typing import Any

from recorder._analysis.run_groups import group_curve, group_runs, settings_of
from recorder._storage.run_index import RunIndex
from recorder._viewer.live import LiveRun
from recorder._viewer.run_page import not_finite, totals
from recorder._viewer.series import json_numbers

_NO_SETTINGS = ("config.", "env_recipe.", "run_id")


def comparison(lives: Mapping[str, LiveRun], key: str | None) -> dict[str, Any]:
    """The runs, grouped by a setting or each by itself; and the settings in which they differ."""
    states = {name: live.current() for name, live in lives.items()}
    readable = tuple((name, run) for name, (run, _) in states.items() if run is not None)
    notes = {name: notes for name, (_, notes) in states.items()}
    unreadable = [name for name, (run, _) in states.items() if run is None]
    return {**_compared(readable, key), "notes": notes, "unreadable": unreadable}


@functools.lru_cache(maxsize=1)
def _compared(named: tuple[tuple[str, RunIndex], ...], key: str | None) -> dict[str, Any]:
    runs = dict(named)
    keys = _differing_settings(runs)
    is_known = any(key in settings_of(run) for run in runs.values())
    groups = group_runs(runs, key if is_known else None)
    return {
        "keys": sorted({*keys, key}) if key and is_known else keys,
        "key": key if is_known else None,
        "groups": [_group(label, members) for label, members in groups.items()],
    }


def _differing_settings(runs: Mapping[str, RunIndex]) -> list[str]:
    settings = [settings_of(run) for run in runs.values()]
    keys = {key for each in settings for key in each if not key.startswith(_NO_SETTINGS)}
    return sorted(key for key in keys if len({repr(each.get(key)) for each in settings}) > 1)


def _group(label: str, members: Mapping[str, RunIndex]) -> dict[str, Any]:
    curve = group_curve(list(members.values()))
    return {
        "label": label,
        "runs": [_row(name, run) for name, run in members.items()],
        **{name: json_numbers(getattr(curve, name)) for name in ("step", "mean", "low", "high")},
    }


def _row(name: str, run: RunIndex) -> dict[str, Any]:
    broken = [{**each, "steps": []} for each in not_finite(run)]
    return {"name": name, **totals(run), "not_finite": broken}
