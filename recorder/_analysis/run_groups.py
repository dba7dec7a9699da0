"""Find runs, group them by a setting, and follow each group's score over the job's steps."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recorder._analysis.scores import (
    Scores,
    check_stat,
    scores_of,
    unread_files,
    warn_of_caveats,
    with_stat,
)
from recorder._analysis.series import spread
from recorder._analysis.trends import MOST_POINTS
from recorder._base.arrays import Array
from recorder._base.errors import FormatError, InputError, logger
from recorder._base.secrets import without_paths, without_secrets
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
        found |= {Path(os.path.realpath(run)): Path(os.path.abspath(run)) for run in below}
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
        having = runs_with(runs, stat)
        for name in (name for name in runs if name not in having):
            logger.warning("Skipped %s, which has no stat %r.", runs[name].path, stat)
        runs = having
    for run in runs.values():
        warn_of_caveats(run, stat)
    return runs


def runs_with(runs: Mapping[str, RunIndex], stat: str | None) -> dict[str, RunIndex]:
    """Those that have a finished episode and this stat, as `with_stat` gives them."""
    peers = list(runs.values())
    found = {name: with_stat(run, stat, peers) for name, run in runs.items() if len(run.table)}
    return {name: run for name, run in found.items() if run}


def settings_of(run: RunIndex) -> dict[str, Any]:
    """A run's metadata by dotted key. The keys of its `config` also stand by themselves.

    A key in which its launches or envs differ has all their values in one text, such as "1 / 2".
    """
    given: dict[str, dict[str, Any]] = {}
    for metadata in run.all_metadata():
        for key, value in settings_in(metadata).items():
            given.setdefault(key, {})[_label(value)] = value
    return {k: " / ".join(v) if len(v) > 1 else next(iter(v.values())) for k, v in given.items()}


def settings_in(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The same for one dict of metadata. An older file may have secrets, which stay there."""
    metadata = without_secrets(metadata)
    config = metadata.get("config")
    return _dotted(metadata) | (_dotted(config) if isinstance(config, Mapping) else {})


def _dotted(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= _dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def no_seeds(runs: Mapping[str, RunIndex]) -> dict[str, str]:
    """By name, why a group leaves a run out. It holds whole trainings, and each only once."""
    reasons = {name: "one of its files cannot be read" for name in runs if unread_files(runs[name])}
    tests = [name for name, run in runs.items() if _is_evaluation(run)]
    if len(tests) < len(runs):
        reasons |= dict.fromkeys(tests, "it is an evaluation, and no training")
    owners: dict[float, list[str]] = {}
    for name in sorted(runs.keys() - reasons.keys(), key=lambda n: (_age(runs[n]), len(n), n)):
        starts = {file.header.start_time for file in runs[name].files.values()}
        others = (other for start in starts for other in owners.get(start, ()))
        if twin := next((x for x in others if not _have_parted(runs[name], runs[x])), None):
            reasons[name] = f"it has the same training as {twin}"
        else:
            for start in starts:
                owners.setdefault(start, []).append(name)
    return reasons


def _is_evaluation(run: RunIndex) -> bool:
    """Whether `wrap(..., evaluation=True)` or the trainer's `launch.evaluate` has recorded it."""
    facts = run.metadata.get("evaluation")
    return run.is_evaluation or (isinstance(facts, dict) and facts.keys() >= {"run", "steps"})


def _age(run: RunIndex) -> tuple[float, ...]:
    """An original sorts before its snapshots, its selections and the merges that it is in."""
    is_copy = any(file.header.job_envs for file in run.files.values())
    return is_copy, -run.table.columns["end_time"].max(initial=0), -len(run.table), -run.num_kept


def _have_parted(one: RunIndex, other: RunIndex) -> bool:
    """Whether each has a launch of its own, as two runs have that went on from one checkpoint."""
    ours, theirs = ({launch.id for launch in run.launches} for run in (one, other))
    return bool(ours - theirs and theirs - ours)


def group_runs(
    runs: Mapping[str, RunIndex], keys: str | Sequence[str] | None, *, everyone: bool = False
) -> dict[str, dict[str, RunIndex]]:
    """The named runs by their values of some settings, as text. Without keys, each stands alone.

    Runs of different envs never share a group. `no_seeds` are left out with a warning, unless
    `everyone` is asked for.
    """
    if not keys:
        return {name: {name: run} for name, run in runs.items()}
    settings = {name: settings_of(run) for name, run in runs.items()}
    known = {each for values in settings.values() for each in values}
    keys = [_spelled(key, known) for key in ([keys] if isinstance(keys, str) else keys)]
    left_out = {} if everyone else no_seeds(runs)
    for name, reason in left_out.items():
        logger.warning("Left %s out of its group: %s.", name, reason)
    values = {n: [settings[n].get(key, UNSET) for key in keys] for n in runs if n not in left_out}
    groups: dict[str, dict[str, dict[str, RunIndex]]] = {}
    for name in sorted(values, key=lambda name: list(map(_order, values[name]))):
        by_env = groups.setdefault(", ".join(map(_label, values[name])), {})
        by_env.setdefault(envs_of(runs[name]), {})[name] = runs[name]
    shown = without_paths(list(groups))
    labels = (
        shown if len(set(shown)) == len(shown) else [f"{x} ({n})" for n, x in enumerate(shown, 1)]
    )
    return {
        f"{label}, {env or 'unnamed env'}" if len(by_env) > 1 else label: members
        for label, by_env in zip(labels, groups.values(), strict=True)
        for env, members in by_env.items()
    }


def envs_of(run: RunIndex) -> str:
    """The ids of a run's envs, which are mostly one."""
    return " / ".join(sorted({str(each["id"]) for each in run.recipes() if each.get("id")}))


def _spelled(key: str, known: set[str]) -> str:
    spelled = key if key in known else key.replace("-", "_")
    if spelled not in known:
        short = sorted(each for each in known if not each.startswith(("config.", "env_recipe.")))
        raise InputError(
            f"No run has {key!r} in its config or metadata. "
            f"They have: {', '.join(short) or 'none'}."
        )
    return spelled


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
    """How many runs lasted until each step. The others are of those alone, or NaN without any."""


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
    if all(run.is_evaluation for run in runs):
        grid = np.unique(np.concatenate([steps for steps, _ in lines]))
        grid = grid[spread(len(grid), MOST_POINTS)]
    scores = np.array([np.interp(grid, *line, left=np.nan, right=np.nan) for line in lines])
    counts = (~np.isnan(scores)).sum(axis=0)
    with np.errstate(invalid="ignore"):
        mean = np.nansum(scores, axis=0) / counts
    return GroupCurve(grid, mean, np.fmin.reduce(scores), np.fmax.reduce(scores), counts)


def _score_line(scores: Scores) -> tuple[Array, Array] | None:
    """Steps of the job and mean scores. The last stretch's mean holds until the run's end."""
    line = scores.trend()
    if not len(line.step):
        return None
    return np.append(line.step, scores.steps.max()), np.append(line.mean, line.mean[-1])
