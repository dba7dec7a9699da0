"""Tracked pairs as maps: the cells that a run's episodes visited, and one episode's path."""

import functools
from contextlib import suppress
from typing import Any

import numpy as np

from recorder._analysis.discoveries import follows_action
from recorder._base.errors import NotFound
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode
from recorder._viewer.moments import UNREADABLE
from recorder._viewer.series import by_frame, edge_row

_MAX_CELLS = 50_000
_MAX_MOVES = 50_000
_EDGE_EPISODES = 300


def map_names(run: RunIndex) -> list[str]:
    """The tracked columns whose values are pairs of numbers."""
    return [name for name, track in run.table.tracks.items() if _are_pairs(track.values[:1])]


def _are_pairs(values: list[Any]) -> bool:
    is_pair = [isinstance(v, tuple) and len(v) == 2 and isinstance(v[0], int) for v in values]
    return bool(is_pair) and all(is_pair)


@functools.lru_cache(maxsize=2)
def cells(run: RunIndex, column: str) -> dict[str, Any]:
    """Each cell, with how many episodes reached it, and the first of them if that was kept."""
    visits = run.first_visits(column)
    pairs, rows = visits.values[:_MAX_CELLS], visits.rows[:_MAX_CELLS]
    if not _are_pairs(pairs):
        raise NotFound(f"{run.path} has no map of {column!r}: its values are not all pairs.")
    kept = np.unique(rows[run.table.is_kept(rows)])
    visitors, lags = {}, False
    for row, episode in zip(kept.tolist(), run.episodes(kept), strict=True):
        with suppress(*UNREADABLE):  # then the others stand in, and its own page says what is wrong
            lags = follows_action(episode, column)
        visitors[row] = (episode.summary.id, episode.summary.start_step - lags)
    firsts = [visitors.get(row, (None, 0)) for row in rows.tolist()]
    steps = visits.steps[:_MAX_CELLS].tolist()
    return {
        "name": column,
        "total": len(visits.values),
        "x": [int(x) for x, _ in pairs],
        "y": [int(y) for _, y in pairs],
        "episodes": visits.episodes[:_MAX_CELLS].tolist(),
        "step": visits.job_steps[:_MAX_CELLS].tolist() if run.table.has_steps else [],
        "id": [episode_id for episode_id, _ in firsts],
        "frame": [step - start for step, (_, start) in zip(steps, firsts, strict=True)],
        "edges": _uncounted(run, column, set(visits.values)),
        "lags": lags,
    }


def _uncounted(run: RunIndex, column: str, counted: set[Any]) -> list[dict[str, Any]]:
    """The cells, such as a goal, that the latest kept episodes have outside their tracked rows."""
    kept, found = run.table.kept, {}
    for episode in run.episodes(kept[np.argsort(run.table.job_steps[kept])[-_EDGE_EPISODES:]]):
        if (edge := _edge_cell(episode, column)) and edge[:2] not in counted:
            x, y, frame = edge
            found[x, y] = {"x": x, "y": y, "id": episode.summary.id, "frame": frame}
    return list(found.values())


@functools.lru_cache(maxsize=4 * _EDGE_EPISODES)
def _edge_cell(episode: StoredEpisode, column: str) -> tuple[int, ...] | None:
    """Its two numbers, and its frame."""
    with suppress(*UNREADABLE, KeyError):
        row = edge_row(episode, column)
        if row is not None and row.size == 2 and np.isfinite(row).all():
            return *map(int, row.flat), 0 if follows_action(episode, column) else len(episode)
    return None


def paths(run: RunIndex, episode: StoredEpisode) -> list[dict[str, Any]]:
    """For each map, the cells that the episode moved into, and the frames at which it did."""
    names = [name for name in map_names(run) if name in episode.types]
    return [_path(episode, name) for name in names if np.prod(episode.types[name].shape) == 2]


def _path(episode: StoredEpisode, column: str) -> dict[str, Any]:
    pairs, given = by_frame(episode, column)
    pairs = pairs.astype(float)
    rows = np.flatnonzero(given & np.isfinite(pairs).all(axis=1))
    is_move = np.ones(len(rows), bool)
    is_move[1:] = np.diff(pairs[rows], axis=0).any(axis=1)
    frames = rows[is_move]
    moves = frames[:_MAX_MOVES]
    return {
        "name": column,
        "x": pairs[moves, 0].tolist(),
        "y": pairs[moves, 1].tolist(),
        "frame": moves.tolist(),
        "cut_at": int(frames[_MAX_MOVES]) if len(frames) > _MAX_MOVES else None,
    }
