"""How well a run did: its scores or a stat over time, and its best and typical episodes."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recorder._analysis.rounds import (
    Lockstep,
    evaluation_weights,
    first_rounds,
    last_rounds,
    lockstep_of,
    unfinished_rounds,
)
from recorder._analysis.trends import Trend, trend, trend_by_round
from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger
from recorder._data.names import AGENT_SCORE, AGENT_WIN, ANY, BROKEN, IS, OUTCOME, START, TERM
from recorder._storage.file_format import files_in
from recorder._storage.run_index import RunIndex, evaluation_folder
from recorder._storage.selection import NO_STEPS
from recorder._storage.summaries.counting import env_keys, is_only_true
from recorder._storage.summaries.datasets import is_unknown

_FAMILIES = {"reward terms": TERM, "score of each agent": AGENT_SCORE, "win rate": AGENT_WIN}
_MONITORS_SUM = OUTCOME + "episode.r"
_NEAR_SHARE = 0.05
"""An episode is near a step if it ended within this share of the run's steps from it."""
_FEWEST_NEAR = 5


class Scores(NamedTuple):
    """The score, or one stat, of the episodes that count in a run's means and best scores."""

    rows: Array
    steps: Array
    values: Array
    cut_short: int
    """How many episodes are left out because they were cut short."""
    span: tuple[int, int]
    """The steps at which the run's first and last whole episode ended."""
    lacking: int
    """How many whole episodes are left out because they do not have the stat."""
    run: RunIndex
    weights: Array
    """How many episodes each row stands for in a mean. It is 0 beyond an evaluation env's share."""

    @property
    def among(self) -> str:
        """The words that a stat's name needs after it if only some episodes have the stat."""
        count = int(self.run.table.weights[self.rows].sum())
        total = count + self.lacking
        return f" (only {count:,} of {total:,} episodes have it)" if self.lacking else ""

    def trend(self) -> Trend:
        """The mean and the range of the values along the job's steps."""
        counted = [each[self.weights > 0] for each in (self.steps, self.values, self.weights)]
        if self.run.is_evaluation:
            return trend_by_round(*counted)
        return trend(counted[0], counted[1], counted[2], self._lockstep)

    def mean(self, chosen: Array | slice = slice(None)) -> float:
        """The mean of all values, or of the chosen ones. A NaN spreads, so divergence shows."""
        values, weights = self.values[chosen], self.weights[chosen]
        with np.errstate(invalid="ignore", over="ignore"):
            return float((values * weights)[weights > 0].sum() / np.float64(weights.sum()))

    def first_tenth(self) -> float:
        """The mean in the first tenth of the run's steps, or else of the first episodes to end."""
        return self.mean(self.in_first_tenth())

    def last_tenth(self) -> float:
        """The mean in the last tenth of the run's steps."""
        return self.mean(self.in_last_tenth())

    def in_first_tenth(self) -> Array:
        """For each row, whether `first_tenth` counts it."""
        steps, lockstep = max(0.1 * self.span[1], self.span[0]), self._lockstep
        rounds = first_rounds(self.run.table, lockstep, steps) if lockstep else None
        return np.asarray(self.steps <= steps if rounds is None else rounds[self.rows])

    def in_last_tenth(self) -> Array:
        """The same for `last_tenth`, which is whole rounds where envs time out together."""
        end, lockstep = self.span[1], self._lockstep
        rounds = last_rounds(self.run.table, lockstep, 0.1 * end) if lockstep else None
        return np.asarray(self.steps >= 0.9 * end if rounds is None else rounds[self.rows])

    def best(self) -> float:
        """The highest value. It is NaN only if all are."""
        return float(np.fmax.reduce(self.values, initial=np.nan))

    @property
    def _lockstep(self) -> Lockstep | None:
        """The steps of an evaluation are those of the training, so its time-outs make no rounds."""
        return None if self.run.is_evaluation else lockstep_of(self.run.table)


def scores_of(run: RunIndex, stat: str | None = None) -> Scores:
    """The scores of a run's whole episodes, dropped ones too, or a stat of those that have it."""
    table = run.table
    rows = np.flatnonzero(table.whole)
    ends, whole = table.job_steps[rows], int(table.weights[rows].sum())
    span = (int(ends.min()), int(ends.max())) if len(rows) else (0, 0)
    if stat is not None:
        check_stat(stat, [run])
    values = table.scores(stat)
    rows = rows[~is_unknown(values[rows])]
    if stat and (stat.startswith((TERM, START, ANY)) or IS in stat):
        rows = rows[~(is_older(run) & is_unknown(table.stats[stat]))[rows]]  # it was not looked for
    weights = weights_of(run)[rows]
    cut_short, lacking = run.num_episodes - whole, whole - int(table.weights[rows].sum())
    return Scores(rows, table.job_steps[rows], values[rows], cut_short, span, lacking, run, weights)


def is_older(run: RunIndex) -> Array:
    """For each row of the run's table, whether a format before 4 has stored it."""
    parts = [(len(file.table), file.header) for file in run.files.values()]
    return np.concatenate(
        [np.arange(n) < (n if h.version < 4 else h.older.summaries) for n, h in parts]
    )


def weights_of(run: RunIndex) -> Array:
    """For each row of the run's table, how many episodes it stands for in a mean."""
    return evaluation_weights(run.table) if run.is_evaluation else run.table.weights


def quantile(values: Array, weights: Array, share: float) -> tuple[float, float]:
    """The values just below and above a share of the episodes, which are often one. NaN is last.

    >>> quantile(np.array([3.0, 1.0, 2.0]), np.array([2, 1, 1]), 0.5)
    (2.0, 3.0)
    """
    order = np.argsort(values, kind="stable")
    passed = np.cumsum(weights[order])
    below, above = (
        passed.searchsorted(share * passed[-1]),
        passed.searchsorted(share * passed[-1], "right"),
    )
    return float(values[order[below]]), float(values[order[min(above, len(order) - 1)]])


def unread_files(run: RunIndex) -> list[str]:
    """The names of the files in a run's folder that it has not read, since they are damaged."""
    read = {file.path.name for file in run.files.values()}
    return [path.name for path in files_in(run.path).values() if path.name not in read]


def caveats_of(run: RunIndex, stat: str | None) -> list[str]:
    """A sentence for each reason why a run's means may not be those of all its episodes."""
    scores, caveats = scores_of(run, stat), []
    if unread := unread_files(run):
        caveats.append(f"The figures leave out {', '.join(unread):.200}, which cannot be read.")
    if scores.lacking:
        caveats.append(f"The means of {stat or 'the score'} leave out some episodes{scores.among}.")
    if scores.span[1] < 0.9 * (end := max((gap.last_step for gap in run.missed), default=0)):
        caveats.append(
            f"The last whole episode that was recorded ended at step {scores.span[1]:,} of "
            f"{end:,}, so the final figures are of that time."
        )
    table = run.table
    envs = len(np.unique(env_keys(table.columns)))
    firsts = table.weights[~table.whole & (table.columns["start_step"] == 0)].sum()
    if scores.cut_short and scores.cut_short == run.num_episodes:
        caveats.append("No episode has run to its end, so there are no means.")
    elif run.is_evaluation and (rounds := unfinished_rounds(table)):
        caveats.append(
            f"{rounds:,} of its rounds ended before each env had finished an episode, so their "
            "means favour short ones. Ask for as many episodes as there are envs, or more."
        )
    elif envs > 1 and 2 * firsts > envs and scores.cut_short * 2 > run.num_episodes:
        caveats.append("Most envs have not finished an episode, so the means favour short ones.")
    elif not run.is_evaluation and scores.cut_short > max(run.num_episodes / 10, 2 * envs):
        caveats.append(
            f"The means leave out {scores.cut_short:,} of {run.num_episodes:,} episodes, "
            "which a reset or an error cut short."
        )
    return caveats


def evaluation_notes(run: RunIndex, stat: str | None = None) -> list[str]:
    """The caveats of the curve of a run's evaluation, for where that is drawn beside the run's."""
    if run.evaluation is None and evaluation_folder(run.path):
        return ["Evaluation: None of its files can be read."]
    if (evaluation := evaluation_of(run, stat)) is None:
        return []
    scores, notes = scores_of(evaluation, stat), caveats_of(evaluation, stat)
    if broken := scores.weights[~np.isfinite(scores.values)].sum():
        total = scores.weights.sum()
        notes.append(f"Its curve leaves out {broken:,} of {total:,} values: NaN or infinite.")
    return [f"Evaluation: {note}" for note in notes]


def all_caveats(run: RunIndex, stat: str | None = None) -> list[str]:
    """The caveats of a run, and those of its evaluation run."""
    return caveats_of(run, stat) + evaluation_notes(run, stat)


def warn_of_caveats(run: RunIndex, stat: str | None = None) -> None:
    """Log the caveats of a run, and those of its evaluation run."""
    for note in all_caveats(run, stat):
        logger.warning("%s: %s", run.path, note)


def curve_stats(run: RunIndex) -> list[str]:
    """The names of the stats that have a mean. The others are alarms."""
    return [name for name in run.table.stats if not name.startswith(BROKEN)]


def check_stat(stat: str, runs: list[RunIndex]) -> None:
    """Refuse the name of a stat that none of these runs has."""
    names = dict.fromkeys(name for run in runs for name in curve_stats(run))
    if stat.startswith(BROKEN):
        raise InputError(f"{stat!r} only marks the episodes with a NaN, and has no mean.")
    if stat not in names:
        known = f"The stats are {', '.join(names)}." if names else "No stat was recorded."
        if found := next(filter(None, (evaluation_of(run, stat) for run in runs)), None):
            known += f" {found.path} has it: name that folder."
        raise InputError(f"No episode has the stat {stat!r}. {known}")


def reward_terms(run: RunIndex) -> list[str]:
    """The names of the stats that sum a term of the reward over each episode."""
    return [name for name in run.table.stats if name.startswith(TERM)]


def stat_families(run: RunIndex) -> dict[str, list[str]]:
    """By title, the names of the stats that are drawn together: reward terms, and the agents'."""
    found = {
        title: [n for n in run.table.stats if n.startswith(p)] for title, p in _FAMILIES.items()
    }
    return {title: names for title, names in found.items() if names}


def outcomes_of(run: RunIndex) -> list[str]:
    """The names of the stats that say how episodes turned out.

    A last step's reward does not, nor a Monitor's sum of the rewards if that is just the score.
    """
    table, idle = run.table, {OUTCOME + name.removeprefix(TERM) for name in reward_terms(run)}
    if (sums := table.stats.get(_MONITORS_SUM)) is not None:
        known = ~np.isnan(sums)
        if np.allclose(sums[known], table.columns["score"][known], 1e-5, 1e-5):
            idle.add(_MONITORS_SUM)
    return [name for name in table.stats if name.startswith((OUTCOME, ANY)) and name not in idle]


def with_stat(run: RunIndex, stat: str | None, peers: Sequence[RunIndex]) -> RunIndex | None:
    """The run if it has this stat, and else None.

    If its peers report that flag only when it is true, a run without it has never got there: the
    result is then a twin of the run in which the flag is false throughout.
    """
    if stat is None or stat in run.table.stats:
        return run
    alike = [each for each in peers if stat in each.table.stats and each.env_id() == run.env_id()]
    if not (
        run.has_clock and alike and all(is_only_true(stat, x.table.stats[stat]) for x in alike)
    ):
        return None
    twin = copy.copy(run)
    twin.table = replace(run.table, stats=run.table.stats | {stat: np.zeros(len(run.table))})
    return twin


def evaluation_of(
    run: RunIndex, stat: str | None = None, peers: Sequence[RunIndex] = ()
) -> RunIndex | None:
    """The evaluation run of a training run, if it has finished episodes, and `stat` if given."""
    found = run.evaluation
    if not (found and len(found.table)):
        return None
    others = [each for peer in peers for each in (peer, peer.evaluation) if each]
    return with_stat(found, stat, [run, *others])


def best_row(run: RunIndex) -> int | None:
    """The row of a whole episode with the highest score: a kept one, if there is such a one."""
    scores = scores_of(run)
    rows = scores.rows[scores.values == scores.best()]
    return int(rows[np.argmax(run.table.is_kept(rows))]) if len(rows) else None


class Typical(NamedTuple):
    """The kept episode that best stands for all the episodes of a stretch of a run."""

    row: int
    median: float
    """The median score of the stretch, with its dropped episodes."""
    episodes: int
    """How many episodes that is the median of."""
    caveat: str | None
    """A sentence that says why even this episode is a poor example, if it is."""


def typical(run: RunIndex, step: float | None = None, among: Array | None = None) -> Typical | None:
    """`typical_between` for the surroundings of one step of the job, by default the last."""
    end = scores_of(run).span[1]
    if step is not None and not step >= 0:
        raise InputError(f"step is {step}, expected 0 or more.")
    if step is not None and not run.table.has_steps:
        raise InputError(NO_STEPS)
    middle, reach = end if step is None else min(step, end), _NEAR_SHARE * end
    found = typical_between(run, middle - reach, middle + reach, among)
    if found and step is not None and step > end + reach:
        return found._replace(caveat=f"The run ends at step {end:,}, before step {step:,.0f}.")
    return found


def typical_between(
    run: RunIndex, start: float, stop: float, among: Array | None = None
) -> Typical | None:
    """The kept episode of these steps whose score is closest to the median of all that ended there.

    `among` has the rows to choose from. If none lies in the stretch, the nearest ones stand in.
    The result is None if there is no whole episode to choose.
    """
    scores = scores_of(run)
    rows, steps, values, *_ = scores
    choice = np.flatnonzero(np.isin(rows, run.table.kept if among is None else among))
    if not len(choice):
        return None
    outside = np.maximum(np.maximum(start - steps, steps - stop), 0)
    reach = np.sort(outside[scores.weights > 0])[:_FEWEST_NEAR].max(initial=0)
    is_near = (outside <= reach) & (scores.weights > 0)
    if not is_near.any():
        return None
    near = values[is_near], scores.weights[is_near]
    nearest = outside[choice].min()
    choice = choice[outside[choice] <= max(reach, nearest + min(nearest, (stop - start) / 2))]
    median = sum(quantile(*near, 0.5)) / 2
    with np.errstate(invalid="ignore"):
        distance = np.abs(values[choice] - median)
    distance[np.isclose(values[choice], median, 0, 0, equal_nan=True)] = 0
    at = choice[np.lexsort((np.abs(steps[choice] - (start + stop) / 2), distance))[0]]
    caveats = []
    if run.table.has_steps and outside[at] > stop - start:
        caveats.append(f"No episode was kept there: this one ended at step {steps[at]:,}.")
    if values[at] < quantile(*near, 0.25)[1] or values[at] > quantile(*near, 0.75)[0]:
        scored = f"this one scored {values[at]:g}, and the median is {median:g}"
        caveats.append(f"No kept episode there is typical: {scored}.")
    elif not run.table.has_steps:
        caveats.append("The run was imported, so this is typical only of what its recorder kept.")
    caveat = " ".join(caveats) or None
    return Typical(int(rows[at]), median, int(near[1].sum()), caveat)
