"""What the page asks about a folder of runs: the figures and the lines of `recorder compare`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from recorder._analysis.compare_runs import compare
from recorder._analysis.run_groups import group_curve, group_runs, no_seeds, settings_of
from recorder._analysis.scores import caveats_of, evaluation_notes, evaluation_of
from recorder._storage.run_index import RunIndex
from recorder._viewer.live import LiveRun, Reading
from recorder._viewer.run_page import curve_names, events, not_finite, totals
from recorder._viewer.series import json_number

Json = dict[str, Any]
Members = tuple[RunIndex, ...]

_NO_SETTINGS = ("config.", "env_recipe.", "run_id")


class Comparison:
    """Works out a group again only when one of its runs has changed."""

    def __init__(self) -> None:
        self._known: dict[tuple[Members, str | None, bool], Json] = {}

    def of(self, lives: Mapping[str, LiveRun], key: str | None, stat: str | None) -> Json:
        """The runs, grouped by a setting or singly, and the settings in which they differ."""
        states = {name: live.current() for name, live in lives.items()}
        runs = {name: state.run for name, state in states.items() if state.run is not None}
        left_out = {name: why for name, state in states.items() if (why := _left_out(state))}
        if key:
            left_out = {n: f"is left out, since {x}." for n, x in no_seeds(runs).items()} | left_out
        counted = [run for name, run in runs.items() if name not in left_out]
        settings = [settings_of(run) for run in runs.values()]
        stats = list(dict.fromkeys(name for run in counted for name in curve_names(run)))
        problem = None
        if key and not any(key in each for each in settings):
            key, problem = None, f"No run has the setting {key!r}."
        if stat and stat not in stats:
            problem = f"No run has the stat {stat!r}."
        has_steps = any(run.table.has_steps for run in counted)
        made: dict[tuple[Members, str | None, bool], Json] = {}

        def figures(members: Mapping[str, RunIndex]) -> Json:
            asked = (tuple(members.values()), stat, has_steps)
            made[asked] = made.get(asked) or self._known.get(asked) or _figures(*asked)
            return made[asked]

        groups, rows = [], []
        for label, members in group_runs(runs, key, everyone=True).items():
            out = [f"{name} {left_out[name]}" for name in members if name in left_out]
            members = {name: run for name, run in members.items() if name not in left_out}
            groups.append({"label": label, **figures(members), "left_out": out})
            rows += [
                {"name": n, "label": label, **figures({n: run})["row"]}
                for n, run in members.items()
            ]
        self._known = made
        return {
            "keys": sorted({*_differing(settings), *filter(None, [key])}),
            "key": key,
            "stats": stats,
            "stat": stat,
            "problem": problem,
            "has_steps": has_steps,
            "groups": groups,
            "runs": rows
            + [{"name": name} for name in lives if name in left_out or name not in runs],
            "notes": {name: state.notes for name, state in states.items()},
            "left_out": left_out,
        }


def _left_out(state: Reading) -> str | None:
    """Why a run is in no line and no figure, as in `compare`."""
    if state.is_damaged:
        return "is left out, since a part of it cannot be read."
    return None


def _differing(settings: list[Json]) -> list[str]:
    keys = {key for each in settings for key in each if not key.startswith(_NO_SETTINGS)}
    return [key for key in keys if len({repr(each.get(key)) for each in settings}) > 1]


def _figures(members: Members, stat: str | None, has_steps: bool) -> Json:
    """A group's row and lines. As in `compare`, a run counts once it has an episode and `stat`."""
    runs = [run for run in members if len(run.table) and stat in (None, *run.table.stats)]
    evaluations = [found for run in members if (found := evaluation_of(run, stat))]
    named = {str(run.path): run for run in runs}
    result = asdict(compare({"": named}, stat, [])[0]) if runs else {}
    row: Json = {name: json_number(x) for name, x in result.items() if isinstance(x, int | float)}
    if len(members) == 1:
        (only,) = members
        broken = [{**each, "steps": []} for each in not_finite(only)]
        caveats = (caveats_of(only, stat) if runs else []) + evaluation_notes(only, stat)
        row = {**totals(only), "not_finite": broken, "caveats": caveats, **row}
    return {
        "row": {**row, "runs": len(runs)},
        "line": _line([run for run in runs if run.table.has_steps == has_steps], stat),
        "events": events(members[0]) if len(members) == 1 else [],
        "evaluation": _line(evaluations, stat),
    }


def _line(runs: list[RunIndex], stat: str | None) -> Json:
    """A line in few bytes: seven digits are finer than any screen, and one run has no range."""
    curve = group_curve(runs, stat)
    parts = ("mean", "low", "high") if len(runs) > 1 else ("mean",)
    return {
        "step": curve.step.round().astype(int).tolist(),
        "is_whole": (curve.runs == len(runs)).tolist(),
        **{name: [json_number(float(f"{x:.7g}")) for x in getattr(curve, name)] for name in parts},
    }
