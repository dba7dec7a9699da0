"""What a run discovered, and when: rooms, tracked values, achievements and successes."""

import functools
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from recorder._analysis.scores import outcomes_of
from recorder._base.errors import FormatError
from recorder._data.names import INFOS, OUTCOME, ROOM, find_column, under
from recorder._envs.recipe import read_recipe
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode

OUTCOMES = "final outcomes"
"""The group of the outcomes that are flags, such as `final.is_success`."""


class Discovery(NamedTuple):
    """The first time that a run reached a value. For a flag that is True, and for a count 1."""

    job_step: int
    column: str
    value: Any
    row: int
    """The row of the episode in the run's table."""
    step: int
    """The step of that episode's env."""
    episodes: int
    """How many episodes reached it. For a count, how many had it above zero."""
    is_least: bool = False
    """Whether `episodes` is only a lower bound: the count jumps, and is in no last info."""


def discoveries_of(run: RunIndex) -> dict[str, list[Discovery]]:
    """For `room`, each column or group that `track` named, and `OUTCOMES`: its discoveries by step.

    A flag is discovered when it is first true. So is a count in a tracked group, such as an
    achievement, when it is first above zero.
    """
    members: dict[str, list[list[Discovery]]] = {}
    for column in run.visited_columns():
        name = next((name for name in run.tracked_names if under([column], name)), column)
        visits = run.first_visits(column)
        arrays = visits.job_steps, visits.rows, visits.steps, visits.episodes
        job_steps, *rest = (array.tolist() for array in arrays)
        found = list(map(Discovery, job_steps, [column] * len(job_steps), visits.values, *rest))
        members.setdefault(name, []).extend([found] if found else [])
    groups = {name: _of_group(run, name, columns) for name, columns in members.items()}
    firsts = (first_true(run, name) for name in outcomes_of(run) if _is_watched_outcome(run, name))
    groups.setdefault(OUTCOMES, []).extend(filter(None, firsts))
    return {
        name: sorted(found, key=lambda each: each.job_step)
        for name, found in groups.items()
        if found
    }


def _of_group(run: RunIndex, name: str, columns: list[list[Discovery]]) -> list[Discovery]:
    """The discoveries among the first visits of a group's columns."""
    omits_zeros = any(min(each.step for each in visits) > 0 for visits in columns)
    found: list[Discovery] = []
    for visits in columns:
        values = [each.value for each in visits]
        kinds = set(map(type, values))
        if kinds == {bool}:
            found += [each for each in visits if each.value]
        elif kinds == {int} and visits[0].column != name and _is_count(min(values), omits_zeros):
            found += _first_above_zero(run, [each for each in visits if each.value])
        else:
            found += visits
    return found


def _is_count(least: int, omits_zeros: bool) -> bool:
    return least == 0 or (least > 0 and omits_zeros)


def _first_above_zero(run: RunIndex, visits: list[Discovery]) -> list[Discovery]:
    """The first of a count's visits, if it has any, with all the episodes that had any of them.

    A file counts the episodes for each value. If the count rises one by one, all of them had the 1.
    """
    if not visits:
        return []
    counts = {each.value: each.episodes for each in visits}
    episodes = max(counts.values())
    jumps = any(counts.get(value - 1, 0) < count for value, count in counts.items() if value > 1)
    outcome = OUTCOME + visits[0].column.removeprefix(INFOS).replace("/", ".")
    if (finals := run.table.stats.get(outcome)) is not None:
        episodes = max(episodes, int(run.table.weights[finals > 0].sum()))
    is_least = jumps and finals is None and len(counts) > 1
    return [visits[0]._replace(value=1, episodes=episodes, is_least=is_least)]


def _is_watched_outcome(run: RunIndex, name: str) -> bool:
    """Whether this is a flag among `wrap`'s outcomes. Rooms have discoveries of their own."""
    is_outcome = name in outcomes_of(run) and run.has_clock
    return is_outcome and name != OUTCOME + ROOM and _is_flag(run, name)


def _is_flag(run: RunIndex, outcome: str) -> bool:
    values = run.table.stats[outcome]
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def first_true(run: RunIndex, outcome: str) -> Discovery | None:
    """The end of the first episode in which an outcome was true; None unless it is such a flag."""
    table, columns = run.table, run.table.columns
    has_happened = table.whole | (not outcome.startswith(OUTCOME))  # at any step, in any episode
    trues = np.flatnonzero((table.stats[outcome] == 1) & has_happened)
    if not (len(trues) and _is_flag(run, outcome)):
        return None
    steps = table.job_steps[trues]
    earliest = trues[steps == steps.min()]  # the episodes of one evaluation share their step
    row = int(earliest[np.argmax(table.is_kept(earliest))])
    end, count = columns["start_step"][row] + columns["length"][row], table.weights[trues].sum()
    return Discovery(int(table.job_steps[row]), outcome, True, row, int(end), int(count))


def label_of(column: str, value: Any, group: str = "") -> str:
    """A discovery in words. The name of the `group` that it is listed under is left out.

    >>> label_of("room", 3), label_of("items/key", True), label_of("items/ax", 1, "items")
    ('room 3', 'items/key', 'ax: 1')
    >>> label_of("observations/0", 4, "observations")
    'observations/0 4'
    """
    name = column.removeprefix(f"{group}/")
    name = column if name.isdigit() else name  # "0: 4" would look like an episode's id
    return name if value is True else f"{name}{'' if name == column else ':'} {value}"


def watches(run: RunIndex, column: str) -> bool:
    """Whether the run would have noted a value of `column`, had it reached one."""
    is_named = column != ROOM and any(under([column], name) for name in run.tracked_names)
    return is_named or column in run.visited_columns() or _is_watched_outcome(run, column)


def row_showing(run: RunIndex, found: Discovery) -> int | None:
    """The row of the kept episode that shows a discovery, if there is one.

    If the first episode into a room was dropped, this is the first one into it that was kept.
    """
    table = run.table
    if table.is_kept(np.array([found.row]))[0]:
        return found.row
    if found.column != ROOM:
        return None
    entries = np.flatnonzero((table.entries[:, 0] == found.value) & table.is_kept(table.entry_rows))
    rows = table.entry_rows[entries]
    steps = table.job_steps_at(rows, table.entries[entries, 1])
    return int(rows[steps.argmin()]) if len(rows) else None


def moment_of(run: RunIndex, found: Discovery) -> tuple[StoredEpisode | None, int | None]:
    """The episode that shows a discovery, and the first frame that does, as far as they exist."""
    row = row_showing(run, found)
    if row is None or (episode := run.episode_in(row)) is None:
        return None, None
    if _is_watched_outcome(run, found.column):
        return episode, len(episode) if found.column.startswith(OUTCOME) else None
    if found.column == ROOM:
        return episode, entry_frame(episode, found.value)
    return episode, found.step - episode.summary.start_step + follows_action(episode, found.column)


def follows_action(episode: StoredEpisode, column: str) -> bool:
    """Whether a row of `column` says what its action led to, which the next frame shows."""
    is_before = any(find_column(role, [column]) for role in ("observations", "actions"))
    is_usual = read_recipe(episode.recipe).room_follows_action and not is_before
    return episode.after_action.get(column, is_usual)


@functools.lru_cache(maxsize=4096)  # a live run asks again after every commit
def entry_frame(episode: StoredEpisode, room: int) -> int | None:
    """The first frame that shows `room`, or None if the run does not know when it was entered."""
    summary = episode.summary
    row = summary.room_steps[room] - summary.start_step
    with suppress(FormatError):
        if "imported_from" in episode.header.metadata or ROOM not in episode.types:
            return None
        is_in_row = episode.read(ROOM, row, row + 1).item() == room
        if not follows_action(episode, ROOM):
            return row if is_in_row else row + 1  # the last action led there
        if row > 0:
            return row + 1
        # The room of the reset and that after the first action both count from row 0.
        is_shared = list(summary.room_steps.values()).count(summary.start_step) > 1
        return int(is_in_row and is_shared)
    return None
