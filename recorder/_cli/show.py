"""`recorder show`."""

import textwrap
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from rich.filesize import decimal
from tyro.conf import Positional

from recorder._cli.output import counted, print_facts, print_table
from recorder._storage.run_index import RunIndex, open_index
from recorder._storage.stored_episode import StoredEpisode
from recorder._storage.summaries import FIELDS


@dataclass(frozen=True, kw_only=True)
class Command:
    """Describe a run, with the first episode into each room, or one episode."""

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
    lengths, scores = table.columns["length"], table.columns["score"]
    size = sum(file.path.stat().st_size for file in run.files.values())
    kept_steps = lengths[table.kept].sum()
    scores = scores[~np.isnan(scores)]
    print_facts(
        {
            "run": run.path,
            "env": run.env_id(),
            "ranks": len(run.files),
            "seen": f"{counted(len(table), 'episode')}, {counted(lengths.sum(), 'step')}",
            "kept": f"{counted(run.num_kept, 'episode')}, {counted(kept_steps, 'step')}",
            "bytes": f"{size:,} ({decimal(size)})",
            "best score": float(scores.max()) if len(scores) else None,
        }
    )
    if table.discoveries:
        print("\nFirst into each room. Steps are those of the episode's own env.")
        firsts = ((room, table.summary(row)) for room, row in table.discoveries.items())
        rows = (
            [room, s.id or "dropped", s.rank, s.env, step, step - s.start_step, s.score]
            for room, s in firsts
            for step in [s.room_steps[room]]
        )
        print_table(["room", "episode", "rank", "env", "step", "row", "score"], rows)


def _show_episode(episode: StoredEpisode) -> None:
    facts = {name: getattr(episode.summary, name) for name in FIELDS}
    facts["end_time"] = f"{datetime.fromtimestamp(facts['end_time']).astimezone():%F %T %Z}"
    facts["final_observation"] = "stored" if episode.final_paths else "unknown"
    for key, value in episode.info.items():
        facts[f"info[{key!r}]"] = textwrap.shorten(repr(value)[:1000], 100, placeholder=" ...")
    print_facts(facts)
    print()
    rows = ([path, c.dtype, (len(episode), *c.shape)] for path, c in episode.types.items())
    print_table(["column", "dtype", "shape"], rows)
