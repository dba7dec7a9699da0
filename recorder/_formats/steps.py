"""An episode as offline RL sees it: steps that each have a next observation, and an ending."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from recorder._base.arrays import Array, fitted, joined
from recorder._base.errors import InputError
from recorder._data.names import FINAL_DIGEST, OBSERVATION_DIGEST, as_final, find_column, under
from recorder._formats.endings import flags_of
from recorder._replay.replay import Replayer, replayed_observations
from recorder._storage.stored_episode import StoredEpisode

Leaves = dict[str, Array]
"""Rows of the arrays of one column, by their paths below it: `""`, or such as `/image`."""
Ending = Literal["terminated", "truncated"]


def has_huge_integers(rows: Array) -> bool:
    """Whether these are whole numbers of which a float would round some."""
    is_wide = rows.dtype.kind in "iu" and rows.dtype.itemsize == 8 and rows.size > 0
    return is_wide and max(int(rows.max()), -int(rows.min())) > 2**53


class CommonForm:
    """The dtypes and shapes of a dataset. A recorder may have widened a dtype in mid-run."""

    def __init__(self, episodes: Iterable[StoredEpisode]) -> None:
        self._first: dict[str, tuple[str | None, Any]] = {}
        self._dtypes: dict[tuple[str, str], np.dtype[Any]] = {}
        for episode in episodes:
            final = episode.final_leaves()
            for role in ("observations", "actions", "rewards"):
                name = find_column(role, episode.columns) or ""
                for path in under(episode.columns, name):
                    self._widen((role, path[len(name) :]), episode.types[path].dtype)
                    if role == "observations" and as_final(path) in final:
                        last = _final_row(episode, path, final)
                        self._widen((role, path[len(name) :]), last.dtype)

    def fit(self, episode: StoredEpisode, role: str, block: Leaves) -> Leaves:
        """`block` in the common dtypes, or InputError if it is of another env than the first."""
        block = {path: self._cast((role, path), rows) for path, rows in block.items()}
        form = {
            path: ("U" if rows.dtype.kind == "U" else rows.dtype, rows.shape[1:])
            for path, rows in block.items()
        }
        first_id, first_form = self._first.setdefault(role, (episode.summary.id, form))
        if form != first_form:
            raise InputError(
                f"Episodes {first_id} and {episode.summary.id} differ in the dtype or shape of "
                f"their {role}: export one --rank at a time."
            )
        return block

    def _widen(self, key: tuple[str, str], dtype: np.dtype[Any]) -> None:
        if dtype.kind not in "SU":
            self._dtypes[key] = np.promote_types(self._dtypes.get(key, dtype), dtype)

    def _cast(self, key: tuple[str, str], rows: Array) -> Array:
        if rows.dtype.kind in "SU" or key not in self._dtypes:
            return rows
        dtype = np.promote_types(self._dtypes[key], rows.dtype)
        if dtype.kind not in "iu" and has_huge_integers(rows):
            raise InputError(
                f"The episodes differ in the dtype of their {key[0]}, and {dtype} would round "
                "some: choose episodes of one kind with the filters."
            )
        return rows.astype(dtype, copy=False)


@dataclass(frozen=True, kw_only=True)
class Steps:
    """The first `count` steps of an episode: all, or all but one that has no next observation."""

    episode: StoredEpisode
    count: int
    terminated: bool
    truncated: bool
    replayer: Replayer
    form: CommonForm

    def blocks(self, role: str) -> Iterator[Leaves]:
        """A role's rows in pieces: `count + 1` observations, or `count` actions or rewards."""
        rows = self.count + (role == "observations")
        if role == "observations" and _needs_replay(self.episode):
            blocks = replayed_observations(self.episode, self.replayer)
        else:
            blocks = _stored(self.episode, role)
        for block in blocks:
            block = self.form.fit(self.episode, role, block)
            yield {path: array[:rows] for path, array in block.items()}
            rows -= len(next(iter(block.values())))

    def whole(self, role: str) -> Leaves:
        """`blocks`, joined."""
        return joined(list(self.blocks(role)))


def whole_column(episode: StoredEpisode, role: str) -> Any:
    """A role's stored rows, nested as they were recorded. Observations end with the final one."""
    name = column_for(role, episode)
    leaves = joined(list(_stored(episode, role)))
    return episode.nest({name + path: rows for path, rows in leaves.items()}, name)


def _stored(episode: StoredEpisode, role: str) -> Iterator[Leaves]:
    name = column_for(role, episode)
    for block in episode.blocks(name):
        yield {path[len(name) :]: rows for path, rows in block.items()}
    if role == "observations" and (final := episode.final_leaves()):
        yield {path[len(name) :]: _final_row(episode, path, final) for path in episode.paths(name)}


def _final_row(episode: StoredEpisode, path: str, final: dict[str, Array]) -> Array:
    """The row that follows the last one of an observation's array."""
    if as_final(path) not in final:
        raise InputError(f"The final observation of episode {episode.summary.id} lacks {path}.")
    return fitted(final[as_final(path)][None], episode.types[path].dtype)


def _needs_replay(episode: StoredEpisode) -> bool:
    """Whether checksums stand in for the observations, or for a part of them."""
    return OBSERVATION_DIGEST in episode


def column_for(role: str, episode: StoredEpisode) -> str:
    """The column that plays `role`, which an export cannot do without."""
    name = find_column(role, episode.columns)
    if name is None:
        raise InputError(
            f"Episode {episode.summary.id} has no {role}, which this format needs. "
            f"Its columns are: {', '.join(episode.columns) or 'none'}."
        )
    return name


def steps_of(
    episodes: Iterable[StoredEpisode],
    form: CommonForm,
    replayer: Replayer,
    *,
    drop_last_step: bool,
    unknown_ending: Ending | None,
) -> Iterator[Steps]:
    """The steps of each episode that has any.

    An ending that is dropped counts as truncated, so that learners bootstrap.
    """
    is_empty = True
    for episode in episodes:
        if _has_final_observation(episode):
            count, (terminated, truncated) = len(episode), _flags(episode, unknown_ending)
        elif drop_last_step:
            count, terminated, truncated = len(episode) - 1, False, True
        else:
            raise InputError(
                f"Episode {episode.summary.id} has no final observation, and this format "
                "needs the observation after every step. --drop-last-step leaves out the "
                "last step of such episodes."
            )
        if count:
            is_empty = False
            yield Steps(
                episode=episode,
                count=count,
                terminated=terminated,
                truncated=truncated,
                replayer=replayer,
                form=form,
            )
    if is_empty:
        raise InputError("No step is left after dropping the last one of each episode.")


def _flags(episode: StoredEpisode, unknown_ending: Ending | None) -> tuple[bool, bool]:
    if flags := flags_of(episode.summary):
        return flags
    if unknown_ending is None:
        raise InputError(
            f"Episode {episode.summary.id} was recorded without saying how it ended. Give "
            "--unknown-ending terminated or --unknown-ending truncated, whichever holds."
        )
    return unknown_ending == "terminated", unknown_ending == "truncated"


def _has_final_observation(episode: StoredEpisode) -> bool:
    if _needs_replay(episode):
        return FINAL_DIGEST in episode.info
    column_for("observations", episode)  # lacking them all is the greater fault
    return bool(episode.final_paths)
