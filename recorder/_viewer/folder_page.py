"""What the page asks about a folder of runs: the figures and the lines of `recorder compare`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from recorder._analysis.compare_runs import compare
from recorder._analysis.milestones import milestones_of
from recorder._analysis.run_groups import (
    group_curve,
    group_runs,
    no_seeds,
    runs_with,
    settings_of,
)
from recorder._analysis.scores import caveats_of, evaluation_notes, evaluation_of
from recorder._storage.run_index import RunIndex
from recorder._viewer.live import LiveRun
from recorder._viewer.run_page import curve_names, not_finite, totals
from recorder._viewer.series import json_number

Json = dict[str, Any]
Runs = dict[str, RunIndex]

_NO_SETTINGS = ("config.", "env_recipe.", "run_id")


class Measured(NamedTuple):
    """Those of a folder's runs that count with a stat, and those of their evaluations that do."""

    stat: str | None
    trainings: Runs
    evaluations: Runs
    has_steps: bool

    @classmethod
    def of(cls, runs: Runs, stat: str | None) -> "Measured":
        """As in `compare`, except that the stat may be one that only evaluations have."""
        trainings, peers = runs_with(runs, stat), list(runs.values())
        found = {name: evaluation_of(run, stat, peers) for name, run in (trainings or runs).items()}
        evaluations = {name: run for name, run in found.items() if run}
        return cls(stat, trainings, evaluations, any(run.table.has_steps for run in peers))

    def among(self, names: Runs) -> "Measured":
        """The part that belongs to these runs."""
        return self._replace(
            trainings={n: self.trainings[n] for n in names if n in self.trainings},
            evaluations={n: self.evaluations[n] for n in names if n in self.evaluations},
        )


class Comparison:
    """Works out a group again only when one of its runs has changed."""

    def __init__(self) -> None:
        self._known: dict[object, Json] = {}

    def of(self, lives: Mapping[str, LiveRun], group: str, stat: str | None) -> Json:
        """The runs, singly or grouped by the settings that `group` lists with commas."""
        states = {name: live.current() for name, live in lives.items()}
        left_out = {n: "a part of it cannot be read" for n, x in states.items() if x.is_damaged}
        readable = {name: state.run for name, state in states.items() if state.run}
        runs = {n: run for n, run in readable.items() if n not in left_out and len(run.table)}
        settings = {name: settings_of(run) for name, run in readable.items()}
        known = {key for each in settings.values() for key in each}
        asked = [group] if group in known else [key for key in group.split(",") if key]
        keys = [key for key in dict.fromkeys(asked) if key in known]
        stats = list(dict.fromkeys(name for run in runs.values() for name in curve_names(run)))
        problems = [f"No run has the setting {key!r}." for key in asked if key not in known]
        if stat and stat not in stats:
            problems.append(f"No run has the stat {stat!r}.")
        measured = Measured.of(runs, stat if stat in (None, *stats) else "")  # no run has ""
        left_out |= no_seeds(runs) if keys else {}
        made: dict[object, Json] = {}

        def figures(members: Runs) -> Json:
            part = measured.among(members)
            key = (*members.items(), stat, part.has_steps, (*part.trainings,), (*part.evaluations,))
            made[key] = made.get(key) or self._known.get(key) or _figures(members, part)
            return made[key]

        groups, rows = [], dict[str, Json]()
        for label, everyone in group_runs(readable, keys, everyone=True).items():
            members = {name: run for name, run in everyone.items() if name not in left_out}
            out = [name for name in everyone if name in left_out]
            groups.append({"label": label, **figures(members), "left_out": out})
            rows |= {n: {"label": label, **figures({n: x})["row"]} for n, x in members.items()}
        rows |= {name: {} for name in lives if name not in rows}
        self._known = made
        return {
            "keys": sorted({*_differing(list(settings.values())), *keys}),
            "chosen": keys,
            "stats": stats,
            "stat": stat,
            "problem": " ".join(problems),
            "has_steps": measured.has_steps,
            "groups": groups,
            "runs": [{"name": name, **row} for name, row in rows.items()],
            "notes": {name: state.notes for name, state in states.items()},
            "left_out": left_out,
        }


def _differing(settings: list[Json]) -> list[str]:
    keys = {key for each in settings for key in each if not key.startswith(_NO_SETTINGS)}
    return [key for key in keys if len({repr(each.get(key)) for each in settings}) > 1]


def _figures(members: Runs, measured: Measured) -> Json:
    """A group's row and lines."""
    stat, runs, evaluations, has_steps = measured
    result = asdict(compare({"": runs}, stat, [])[0]) if runs else {"finals": {}}
    if evaluations:
        result["final_evaluation"] = compare({"": evaluations}, stat, [])[0].final_score
    row: Json = {name: json_number(x) for name, x in result.items() if isinstance(x, int | float)}
    row["finals"] = [None if x is None else json_number(x) for x in result["finals"].values()]
    if len(members) == 1:
        ((name, only),) = members.items()
        caveats = caveats_of(runs[name], stat) if runs else []
        caveats += evaluation_notes(only, stat) if evaluations else []
        caveats += ["It is an evaluation, and no training."] * only.is_evaluation
        broken = [{**each, "steps": []} for each in not_finite(only)]
        row = {**totals(only), "not_finite": broken, "caveats": caveats, **row}
    drawn = [run for run in runs.values() if run.table.has_steps == has_steps]
    return {
        "row": {**row, "runs": len(runs)},
        "line": _line(drawn, stat),
        "evaluation": _line(list(evaluations.values()), stat),
        "milestones": [x._asdict() for run in drawn for x in milestones_of(run)],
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
