"""`recorder show`."""

import textwrap
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from rich.filesize import decimal
from tyro.conf import Positional

from recorder._analysis.breakdown import breakdown
from recorder._analysis.discoveries import OUTCOMES, Discovery, discoveries_of, first_true, label_of
from recorder._analysis.milestones import numbered_launches
from recorder._analysis.run_groups import envs_of, settings_in
from recorder._analysis.scores import (
    Scores,
    best_row,
    evaluation_of,
    outcomes_of,
    scores_of,
    stat_families,
    warn_of_caveats,
)
from recorder._analysis.series import non_finite_episodes
from recorder._base.errors import InputError
from recorder._base.secrets import without_secrets
from recorder._cli.output import cell, counted, print_facts, print_table
from recorder._data.names import OUTCOME, ROOM
from recorder._data.summary import FIELDS
from recorder._storage.run_index import RunIndex, open_index
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.summaries.table import ending

_MOST_RUNNING, _MOST_LATEST, _MOST_LAUNCHES, _MOST_COLUMNS = 16, 5, 20, 8
_MOST_VALUES = 500


@dataclass(frozen=True, kw_only=True)
class Command:
    """Describe a run, with its first visits to rooms and tracked values, or one episode."""

    run: Positional[Path]
    """A run folder, or one rank's file."""
    id: Positional[str | None] = None
    """An episode, such as 3:12."""
    by: str | None = None
    """Split the episodes by a stat, such as start.level or final.cause, and show how each did."""

    def __call__(self) -> None:
        if self.id is not None and self.by is not None:
            raise InputError("--by splits the whole run: leave out the id.")
        lists_gaps = self.id is None and self.by is None
        run = open_index(self.run, skip_damaged=True, log_gaps=not lists_gaps)
        if self.by is not None:
            _show_parts(run, self.by)
        elif self.id is not None:
            _show_episode(run, run.episode(self.id))
        else:
            _show_run(run)


def _show_run(run: RunIndex) -> None:
    print_facts(_facts(run))
    warn_of_caveats(run)
    for gap in run.gaps():
        print(cell(gap))
    _show_launches(run)
    _show_end(run)
    for title, names in {"outcome": outcomes_of(run), **stat_families(run)}.items():
        _show_means(run, title, names)
    for name, found in discoveries_of(run).items():
        if name != OUTCOMES:
            _show_discoveries(run, name, found)


def _facts(run: RunIndex) -> dict[str, object]:
    table, scores, row = run.table, scores_of(run), best_row(run)
    best = None if row is None else table.summary(row)
    size = sum(file.path.stat().st_size for file in run.files.values())
    kept_steps = table.columns["length"][table.kept].sum()
    advice = "" if run.gaps() else "; keep=Best() would have kept it"
    facts: dict[str, object] = {
        "run": run.path,
        "env": envs_of(run) or None,
        "ranks": len(run.files),
        "seen": f"{counted(run.num_episodes, 'episode')}, {counted(run.num_steps, 'step')}",
        "kept": f"{counted(run.num_kept, 'episode')}, {counted(kept_steps, 'step')}",
        "bytes": f"{size:,} ({decimal(size)})",
        "mean score": "{} in the first tenth, {} in the last".format(*map(cell, _tenths(scores))),
        "best score": None if best is None else best.score,
        "best episode": best and (best.id or f"dropped{advice}"),
    }
    if count := scores.cut_short:
        facts["cut short"] = f"{counted(count, 'episode')}, left out of means and best scores"
    if run.marks:
        last = run.marks[-1]
        facts["marks"] = f"{len(run.marks):,}, the last at step {last.job_step:,}: {last.text}"
    if not table.has_steps:
        facts["job's steps"] = "unknown, since the run was imported"
    if evaluation := evaluation_of(run):
        facts["evaluation"] = (
            f"{counted(evaluation.num_episodes, 'episode')} in {evaluation.path}, "
            f"mean score {cell(_tenths(scores_of(evaluation))[1])} in the last tenth"
        )
    for (name, kind), rows in non_finite_episodes(table).items():
        first = table.summary(rows[table.job_steps[rows].argmin()])
        facts[f"{kind} in {name}"] = (
            f"{counted(table.weights[rows].sum(), 'episode')}; the first is {first.id or 'dropped'}"
        )
    return facts


def _tenths(scores: Scores) -> list[float | None]:
    tenths = scores.in_first_tenth(), scores.in_last_tenth()
    return [scores.mean(chosen) if chosen.any() else None for chosen in tenths]


def _show_launches(run: RunIndex) -> None:
    launches = numbered_launches(run)
    if max(launches, default=0) < 2:
        return
    rows, before = [], settings_in(run.launches[0].metadata)
    for number, launch in launches.items():
        now = settings_in(launch.metadata)
        changed = (f"{key}={now[key]}" for key in now if repr(now[key]) != repr(before.get(key)))
        rows.append([number, _date(launch.time), launch.step, _shortened(", ".join(changed))])
        before = now
    print()
    print_table(["launch", "began", "job_step", "changed"], rows[-_MOST_LAUNCHES:])


def _show_end(run: RunIndex) -> None:
    table, running = run.table, run.last_moments()
    latest = table.kept[np.argsort(-table.job_steps[table.kept], kind="stable")]
    latest = latest[~np.isin(latest, running)]
    if not (table.has_steps and len(table.kept)):
        return
    still = f"The {counted(len(running), 'episode')} that an error or the exit cut short, and the"
    print(f"\nHow did it end? {still if len(running) else 'The'} latest that were kept.")
    rows = (
        [s.id, s.job_step, s.length, s.score, "cut short" if s.cut_short else ending(s), s.reason]
        for s in table.summaries(np.concatenate([running[:_MOST_RUNNING], latest[:_MOST_LATEST]]))
    )
    print_table(["episode", "job_step", "length", "score", "ending", "reason"], rows)


def _show_means(run: RunIndex, title: str, names: list[str]) -> None:
    """The means of some stats, and for an outcome that is a flag the first episode that had it."""
    rows, outcomes = [], outcomes_of(run)
    for name in names:
        scores, first = scores_of(run, name), ""
        if found := name in outcomes and first_true(run, name):
            episode = run.table.summary(found.row).id or "dropped"
            first = f"step {found.job_step:,}, episode {episode}"
        if len(scores.rows):
            rows.append([name + scores.among, *_tenths(scores), first])
    if rows:
        print()
        last = "first true" if any(row[-1] for row in rows) else ""
        print_table([f"mean {title}", "first tenth", "last tenth", last], rows)


def _show_parts(run: RunIndex, stat: str) -> None:
    parts = breakdown(run, stat)
    warn_of_caveats(run)
    # An outcome in which the parts agree says nothing about them.
    names = [n for n in outcomes_of(run) if len({repr(p.outcomes.get(n)) for p in parts}) > 1]
    names.sort(key=lambda name: first_true(run, name) is None)
    names, others = names[:_MOST_COLUMNS], names[_MOST_COLUMNS:]
    header = [stat, "episodes", "mean score", "in last tenth", *names, "latest kept"]
    header += ["summaries"] * any(p.summaries < p.episodes for p in parts)
    means = ([p.score, p.late_score, *map(p.outcomes.get, names)] for p in parts)
    rows = (
        [p.label, p.episodes, *each, p.example, p.summaries][: len(header)]
        for p, each in zip(parts, means, strict=True)
    )
    print_table(header, rows)
    if others:
        print(f"There is no room for {_shortened(cell(', '.join(others)))}. Run.table has them.")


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
        episodes = f"{each.episodes} or more" if each.is_least else each.episodes
        rows.append([value, *place, s.score, episodes, each.job_step])
    names = [cell(name), "episode", "rank", "env", "step", "row", "score", "episodes"]
    names += ["job_step"] * (run.table.has_steps and any(x.job_step != x.step for x in shown))
    print_table(names, (row[: len(names)] for row in rows))


def _shortened(text: str) -> str:
    return textwrap.shorten(text[:1000], 100, placeholder=" ...")


def _date(time: float) -> str:
    return f"{datetime.fromtimestamp(time).astimezone():%F %T %Z}"


def _show_episode(run: RunIndex, episode: StoredEpisode) -> None:
    facts = {name: getattr(episode.summary, name) for name in FIELDS}
    facts["end_time"] = _date(facts["end_time"])
    facts |= {"job_step": episode.summary.job_step, "cut_short": episode.summary.cut_short}
    start = episode.summary.job_start
    if mark := run.mark_before((episode.summary.job_step or 0) if start is None else start):
        facts["last mark"] = f"{mark.text} (step {mark.job_step:,})"
    last_steps = {name for name in run.table.stats if name.startswith(OUTCOME)} - {
        *outcomes_of(run)
    }
    facts |= {name: x for name, x in episode.summary.stats.items() if name not in last_steps}
    for column, steps in episode.summary.firsts.items():
        facts[f"first to {column}"] = _shortened(", ".join(map(repr, steps)))
    if origin := episode.origin:
        facts["copied from"] = f"episode {origin['id']} of {origin['run']}"
    facts["final_observation"] = "stored" if episode.final_paths else "unknown"
    for key, value in without_secrets(episode.info).items():
        facts[f"info[{key!r}]"] = _shortened(repr(value))
    print_facts(facts)
    print()
    rows = ([path, c.dtype, (len(episode), *c.shape)] for path, c in episode.types.items())
    print_table(["column", "dtype", "shape"], rows)
