"""`recorder show`."""

import textwrap
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from rich.filesize import decimal
from tyro.conf import Positional

from recorder._analysis.discoveries import OUTCOMES, Discovery, discoveries_of, first_true, label_of
from recorder._analysis.scores import (
    Scores,
    best_row,
    evaluation_of,
    outcomes_of,
    scores_of,
    warn_of_caveats,
)
from recorder._cli.output import cell, counted, print_facts, print_table
from recorder._data.names import ROOM
from recorder._data.summary import FIELDS
from recorder._storage.run_index import RunIndex, open_index
from recorder._storage.stored_episode import StoredEpisode

_MOST_VALUES = 500


@dataclass(frozen=True, kw_only=True)
class Command:
    """Describe a run, with its first visits to rooms and tracked values, or one episode."""

    run: Positional[Path]
    """A run folder, or one rank's file."""
    id: Positional[str | None] = None
    """An episode, such as 3:12."""

    def __call__(self) -> None:
        run = open_index(self.run, skip_damaged=True)
        if self.id is None:
            _show_run(run)
        else:
            _show_episode(run.episode(self.id))


def _show_run(run: RunIndex) -> None:
    table = run.table
    lengths, row = table.columns["length"], best_row(run)
    best = None if row is None else table.summary(row)
    size = sum(file.path.stat().st_size for file in run.files.values())
    kept_steps = lengths[table.kept].sum()
    advice = "" if run.gaps() else "; keep=Best() would have kept it"
    facts = {
        "run": run.path,
        "env": run.env_id(),
        "ranks": len(run.files),
        "seen": f"{counted(len(table), 'episode')}, {counted(lengths.sum(), 'step')}",
        "kept": f"{counted(run.num_kept, 'episode')}, {counted(kept_steps, 'step')}",
        "bytes": f"{size:,} ({decimal(size)})",
        "best score": None if best is None else best.score,
        "best episode": best and (best.id or f"dropped{advice}"),
    }
    if cut_short := scores_of(run).cut_short:
        facts["cut short"] = f"{counted(cut_short, 'episode')}, left out of means and best scores"
    if not table.has_steps:
        facts["job's steps"] = "unknown, since the run was imported"
    if evaluation := evaluation_of(run):
        facts["evaluation"] = (
            f"{counted(len(evaluation.table), 'episode')} in {evaluation.path}, "
            f"mean score {scores_of(evaluation).last_tenth():.6g} in the last tenth"
        )
    print_facts(facts)
    warn_of_caveats(run)
    for gap in run.gaps():
        print(cell(gap))
    outcomes = {name: scores_of(run, name) for name in outcomes_of(run)}
    if rows := [_outcome(run, name, each) for name, each in outcomes.items() if len(each.rows)]:
        print()
        print_table(["mean outcome", "first tenth", "last tenth", "first true"], rows)
    for name, found in discoveries_of(run).items():
        if name != OUTCOMES:
            _show_discoveries(run, name, found)


def _outcome(run: RunIndex, name: str, scores: Scores) -> list[object]:
    """The means of an outcome, and for a flag the first episode in which it was true."""
    first = ""
    if found := first_true(run, name):
        first = f"step {found.job_step:,}, episode {run.table.summary(found.row).id or 'dropped'}"
    return [name + scores.among, scores.first_tenth(), scores.last_tenth(), first]


def _show_discoveries(run: RunIndex, name: str, found: list[Discovery]) -> None:
    if name == ROOM:
        whose = "episode's own env" if run.table.has_steps else "imported episodes, at their ends"
        print(f"\nFirst into each room. Steps are those of the {whose}.")
    else:
        print(f"\nFirst to each of {counted(len(found), 'value')} of {cell(name)}.")
    shown = found if name == ROOM else found[-_MOST_VALUES:]
    if hidden := len(found) - len(shown):
        print(f"These are the last {_MOST_VALUES}; Run.visits has the {hidden:,} before them too.")
    rows = []
    for each, s in zip(shown, run.table.summaries(np.array([x.row for x in shown])), strict=True):
        value = each.value if each.column == name else label_of(each.column, each.value, name)
        place = [s.id or "dropped", s.rank, s.env, each.step, each.step - s.start_step]
        rows.append([value, *place, s.score, each.episodes, each.job_step])
    names = [cell(name), "episode", "rank", "env", "step", "row", "score", "episodes"]
    names += ["job_step"] * (run.table.has_steps and any(x.job_step != x.step for x in shown))
    print_table(names, (row[: len(names)] for row in rows))


def _shortened(text: str) -> str:
    return textwrap.shorten(text[:1000], 100, placeholder=" ...")


def _show_episode(episode: StoredEpisode) -> None:
    facts = {name: getattr(episode.summary, name) for name in FIELDS}
    facts["end_time"] = f"{datetime.fromtimestamp(facts['end_time']).astimezone():%F %T %Z}"
    facts |= {"job_step": episode.summary.job_step, "cut_short": episode.summary.cut_short}
    facts |= episode.summary.stats
    for column, steps in episode.summary.firsts.items():
        facts[f"first to {column}"] = _shortened(", ".join(map(repr, steps)))
    if origin := episode.origin:
        facts["copied from"] = f"episode {origin['id']} of {origin['run']}"
    facts["final_observation"] = "stored" if episode.final_paths else "unknown"
    for key, value in episode.info.items():
        facts[f"info[{key!r}]"] = _shortened(repr(value))
    print_facts(facts)
    print()
    rows = ([path, c.dtype, (len(episode), *c.shape)] for path, c in episode.types.items())
    print_table(["column", "dtype", "shape"], rows)
