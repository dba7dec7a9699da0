"""The moments to which the viewer and the report lead: first visits, NaNs, and a run's end.

Finding a frame reads its episode, so a damaged one loses its own moment here, and nothing else.
"""

import functools
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from recorder._analysis.discoveries import Discovery, discoveries_of, moment_of, row_showing
from recorder._analysis.series import non_finite_episodes
from recorder._base.arrays import Array
from recorder._base.errors import EpisodeGone, FormatError
from recorder._data.names import ANY, BROKEN, OUTCOME, find_column, under
from recorder._data.summary import CRASHED, EpisodeSummary
from recorder._storage.marks import Mark
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode
from recorder._viewer.series import edge_row, lags

UNREADABLE = (FormatError, EpisodeGone, OSError)
"""What reading one episode of a run that has opened may raise."""

_NO_ROOMS = re.compile(r"rooms \{\}, visit ")


class Moment(NamedTuple):
    """An episode and its frame, as far as they exist, or why the episode cannot be read."""

    episode: StoredEpisode | None
    frame: int | None
    problem: str | None = None


def shown_discoveries(run: RunIndex) -> dict[str, list[Discovery]]:
    """`discoveries_of`, without a success at any step whose episode is there for its end."""
    shown = {}
    for group, found in discoveries_of(run).items():
        ends = (each for each in found if each.column.startswith(OUTCOME))
        twins = {(ANY + each.column.removeprefix(OUTCOME), each.row) for each in ends}
        shown[group] = [each for each in found if (each.column, each.row) not in twins]
    return shown


def discovery_moment(run: RunIndex, found: Discovery) -> Moment:
    """Where a discovery can be seen."""
    try:
        return Moment(*moment_of(run, found))
    except UNREADABLE as error:
        row = row_showing(run, found)
        return Moment(None if row is None else run.episode_in(row), None, str(error))


def last_rows(run: RunIndex, latest: int) -> tuple[Array, Array]:
    """The rows of the run's last moments, and those of its `latest` other kept episodes.

    In both, the last to end comes first.
    """
    table, last = run.table, run.last_moments()
    others = table.kept[~np.isin(table.kept, last)]
    order = np.lexsort((table.columns["end_time"][others], table.job_steps[others]))
    return last, others[order[::-1][:latest]]


def cause_of_end(episode: StoredEpisode) -> str:
    """What cut short one of a run's last moments."""
    if CRASHED not in (episode.summary.reason or ""):
        return "It was running when the program ended."
    try:
        return f"The env raised {str(episode.info.get('error', 'an error')).rstrip('.')}."
    except UNREADABLE:
        return "The env raised an error."


class Alarm(NamedTuple):
    """The episodes in which the score, a stat, an observation or an action is not finite."""

    subject: str
    """Such as "The score"."""
    kind: str
    """NaN, inf or -inf."""
    episodes: int
    steps: Array
    """In order, where they ended. For the first that was kept, where it broke."""
    moment: Moment
    """That of the first that was kept."""


def alarms(run: RunIndex) -> list[Alarm]:
    """An alarm for each value of a run, and each way in which it is not finite."""
    table, found = run.table, []
    for (name, kind), rows in non_finite_episodes(table).items():
        rows = rows[np.argsort(table.job_steps[rows], kind="stable")]
        steps, first = table.job_steps[rows], np.flatnonzero(table.is_kept(rows))[:1]
        episode, frame = next(run.episodes(rows[first]), None), None
        if episode and (broke := _first_non_finite(episode, name)):
            frame, taken = broke
            steps[first] = table.job_steps_at(
                rows[first], episode.summary.start_step + np.array([taken])
            )
        elif episode:
            frame = len(episode)
        subject = (
            "The " + name if not name.startswith(BROKEN) else f"One of the {name[len(BROKEN) :]}"
        )
        count = int(table.weights[rows].sum())
        found.append(Alarm(subject, kind, count, np.sort(steps), Moment(episode, frame)))
    return found


@functools.lru_cache(maxsize=1024)  # a live run asks again after every commit
def _first_non_finite(episode: StoredEpisode, name: str) -> tuple[int, int] | None:
    """Where the score or a stat broke: the frame that shows it, and the steps taken until then.

    It is None if the value has no stored column, or if that is finite.
    """
    source = next(iter(episode.header.stats.get(name, [])), None)
    with suppress(*UNREADABLE):
        if name == "score" or name.startswith(BROKEN):
            role = "rewards" if name == "score" else name.removeprefix(BROKEN)
            source = find_column(role, episode.columns)
        paths = under(episode.columns, source) if source else []
        found = (_first_in(episode, p) for p in paths if episode.types[p].dtype.kind == "f")
        return min(filter(None, found), default=None)
    return None


def _first_in(episode: StoredEpisode, path: str) -> tuple[int, int] | None:
    is_observed, start = find_column("observations", [path]) is not None, 0
    for block in episode.blocks(path):
        rows = block[path].reshape(len(block[path]), -1)
        is_bad = ~np.isfinite(rows).all(axis=1) & episode.given(path, start, start + len(rows))
        if is_bad.any():
            row = start + int(is_bad.argmax())
            return row + lags(episode, path), row + (not is_observed)
        start += len(rows)
    final = edge_row(episode, path) if is_observed else None
    return None if final is None or np.isfinite(final).all() else (start, start)


def mark_of(run: RunIndex, summary: EpisodeSummary) -> Mark | None:
    """The last mark before an episode began, such as the checkpoint that played it."""
    return None if summary.job_start is None else run.mark_before(summary.job_start)


def reason_of(summary: EpisodeSummary) -> str | None:
    """Why an episode was kept. Earlier releases spoke of rooms even where an env has none.

    >>> reason_of(EpisodeSummary(reason="score bucket 20, visit 1; rooms {}, visit 901"))
    'score bucket 20, visit 1; episode 901'
    """
    return summary.reason and _NO_ROOMS.sub("episode ", summary.reason)
