"""Find runs, group them by a setting, and follow each group's score over the job's steps."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recorder._analysis.scores import Scores, check_stat, scores_of, warn_of_caveats
from recorder._base.arrays import Array
from recorder._base.errors import FormatError, InputError, logger
from recorder._storage.file_format import run_folders
from recorder._storage.run_index import RunIndex, evaluation_folder, open_index

UNSET = "(not set)"
_GRID_POINTS = 200
_SAME_LENGTH = 0.97


def find_runs(paths: Sequence[Path]) -> dict[str, Path]:
    """The runs at or below these paths, each once, by the shortest names that tell them apart."""
    if not paths:
        raise InputError("No run is given: name runs, or a folder of runs.")
    found: dict[Path, Path] = {}
    for path in paths:
        below = [path] if path.is_file() else run_folders(path)
        if not below:
            problem = "has no run in it or below it" if path.is_dir() else "does not exist"
            raise FileNotFoundError(f"{path} {problem}.")
        found |= {run.resolve(): Path(os.path.abspath(run)) for run in below}
    root = os.path.commonpath([run.parent for run in found.values()])
    return {run.relative_to(root).as_posix(): run for run in found.values()}


def open_runs(paths: Sequence[Path], stat: str | None = None) -> dict[str, RunIndex]:
    """Those of `find_runs` that can be compared. A warning names each of the others.

    An evaluation run belongs to its training run, and stands for itself only without that.
    """
    runs, found = {}, find_runs(paths)
    evaluations = set(map(evaluation_folder, found.values()))
    found = {name: path for name, path in found.items() if path not in evaluations}
    for name, path in found.items():
        try:
            run = open_index(path)
        except (FormatError, InputError, OSError) as error:
            if len(found) == 1:
                raise
            logger.warning("Skipped the run %s: %s", name, error)
            continue
        if len(run.table):
            runs[name] = run
        else:
            logger.warning("Skipped %s, which has no finished episode yet.", path)
    if not runs:
        raise InputError("None of the runs has a finished episode yet.")
    if stat is not None:
        check_stat(stat, list(runs.values()))
        for name in [name for name, run in runs.items() if stat not in run.table.stats]:
            logger.warning("Skipped %s, which has no stat %r.", runs.pop(name).path, stat)
    for run in runs.values():
        warn_of_caveats(run, stat)
    return runs


def settings_of(run: RunIndex) -> dict[str, Any]:
    """A run's metadata by dotted key. The keys of its `config` also stand by themselves."""
    config = run.metadata.get("config")
    return _dotted(run.metadata) | (_dotted(config) if isinstance(config, Mapping) else {})


def _dotted(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= _dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def group_runs(runs: Mapping[str, RunIndex], key: str | None) -> dict[str, dict[str, RunIndex]]:
    """The named runs by their value of a setting, as text. Without a key, each is its own group."""
    if key is None:
        return {name: {name: run} for name, run in runs.items()}
    settings = {name: settings_of(run) for name, run in runs.items()}
    known = {each for values in settings.values() for each in values}
    spelled = key if key in known else key.replace("-", "_")
    if spelled not in known:
        short = sorted(each for each in known if not each.startswith(("config.", "env_recipe.")))
        raise InputError(
            f"No run has {key!r} in its config or metadata. "
            f"They have: {', '.join(short) or 'none'}."
        )
    values = {name: settings[name].get(spelled, UNSET) for name in runs}
    groups: dict[str, dict[str, RunIndex]] = {}
    for name in sorted(runs, key=lambda name: _order(values[name])):
        groups.setdefault(_label(values[name]), {})[name] = runs[name]
    return groups


def _order(value: Any) -> tuple[float, str]:
    """Numbers sort by size, and before all else."""
    return (value, "") if isinstance(value, int | float) else (np.inf, str(value))


def _label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


class GroupCurve(NamedTuple):
    """The mean score of each run of a group, gathered at common steps of the job."""

    step: Array
    mean: Array
    low: Array
    high: Array
    runs: Array
    """How many runs lasted until each step. The other arrays are of those alone."""


def group_curve(runs: Sequence[RunIndex], stat: str | None = None) -> GroupCurve:
    """The mean and range, over runs, of each one's mean score or stat, up to that run's end."""
    lines = [line for run in runs if (line := _score_line(scores_of(run, stat)))]
    if not lines:
        return GroupCurve(*[np.zeros(0)] * 5)
    starts, ends = ([steps[at] for steps, _ in lines] for at in (0, -1))
    first = max(starts) if max(starts) < min(ends) else min(starts)
    # Runs of one length end their last episodes a little apart. Stop at the first of those ends.
    last = min(end for end in ends if end >= _SAME_LENGTH * max(ends))
    grid = np.linspace(min(first, last), last, _GRID_POINTS)
    scores = np.array([np.interp(grid, *line, left=np.nan, right=np.nan) for line in lines])
    counts = (~np.isnan(scores)).sum(axis=0)
    grid, scores, counts = grid[counts > 0], scores[:, counts > 0], counts[counts > 0]
    low, high = np.nanmin(scores, axis=0), np.nanmax(scores, axis=0)
    return GroupCurve(grid, np.nanmean(scores, axis=0), low, high, counts)


def _score_line(scores: Scores) -> tuple[Array, Array] | None:
    """Steps of the job and mean scores. The last stretch's mean holds until the run's end."""
    line = scores.trend()
    if not len(line.step):
        return None
    return np.append(line.step, scores.steps.max()), np.append(line.mean, line.mean[-1])
