"""An episode as offline RL sees it: steps that each have a next observation, and an ending."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from recorder._base.arrays import Array
from recorder._base.errors import InputError
from recorder._episodes.names import as_final, find_column
from recorder._episodes.nesting import under
from recorder._storage.stored_episode import StoredEpisode


@dataclass(frozen=True)
class Steps:
    """The first `count` steps of an episode: all, or all but one that has no next observation."""

    episode: StoredEpisode
    count: int
    terminated: bool
    truncated: bool

    def leaves(self, role: str) -> dict[str, Iterator[Array]]:
        """The blocks of each array of a role, by its path below the column (`""` or `/image`).

        Observations have `count + 1` rows, and the others `count`.
        """
        name = column_for(role, self.episode)
        last = self.episode.final_leaves() if role == "observations" else {}
        rows = len(self.episode) if role == "observations" else self.count
        blocks = {}
        for path in under(self.episode.columns, name):
            if last and as_final(path) not in last:
                raise InputError(
                    f"The final observation of episode {self.episode.summary.id} lacks {path}."
                )
            blocks[path[len(name) :]] = self._blocks(path, rows, last.get(as_final(path)))
        return blocks

    def whole(self, role: str) -> Any:
        """`leaves`, joined and nested as they were recorded."""
        name = column_for(role, self.episode)
        arrays = {
            name + rest: np.concatenate([*blocks]) for rest, blocks in self.leaves(role).items()
        }
        return self.episode.nest(arrays, name)

    def _blocks(self, path: str, rows: int, last: Array | None) -> Iterator[Array]:
        for leaves in self.episode.blocks(path):
            block = leaves[path]
            yield block[:rows]
            rows -= len(block)
        if last is not None:
            yield last[None] if last.dtype.kind == "U" else last[None].astype(block.dtype)


def column_for(role: str, episode: StoredEpisode) -> str:
    """The column that plays `role`, which an export cannot do without."""
    name = find_column(role, episode.columns)
    if name is None:
        raise InputError(
            f"Episode {episode.summary.id} has no {role}, which this format needs. "
            f"Its columns are: {', '.join(episode.columns) or 'none'}."
        )
    return name


def steps_of(episodes: Iterable[StoredEpisode], *, drop_last_step: bool) -> Iterator[Steps]:
    """An ending that is unknown or dropped counts as truncated, so that learners bootstrap."""
    for episode in episodes:
        summary = episode.summary
        column_for("observations", episode)
        if episode.final_paths:
            terminated = bool(summary.terminated)
            yield Steps(episode, len(episode), terminated, summary.truncated or not terminated)
        elif not drop_last_step:
            raise InputError(
                f"Episode {summary.id} has no final observation, and this format needs the "
                "observation after every step. --drop-last-step leaves out the last step of "
                "such episodes."
            )
        elif len(episode) > 1:
            yield Steps(episode, len(episode) - 1, terminated=False, truncated=True)


def same_form(first: Steps, other: Steps) -> None:
    """Refuse to put episodes of different envs into one dataset."""
    forms = [_form(each.episode) for each in (first, other)]
    if forms[0] != forms[1]:
        raise InputError(
            f"Episodes {first.episode.summary.id} and {other.episode.summary.id} differ in the "
            "dtype or shape of their observations or actions: export one --rank at a time."
        )


def _form(episode: StoredEpisode) -> Any:
    form = []
    for role in ("observations", "actions"):
        for path in episode.paths(column_for(role, episode)):
            dtype, shape = episode.types[path]
            form.append((path.partition("/")[2], "U" if dtype.kind == "U" else dtype, shape))
    return form
