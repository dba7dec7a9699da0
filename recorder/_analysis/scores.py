"""How well a run did: its scores or a stat over time, and its best and typical episodes."""

from typing import NamedTuple

import numpy as np

from recorder._analysis.series import Trend, lockstep_of, trend
from recorder._base.arrays import Array
from recorder._base.errors import InputError, logger
from recorder._data.names import OUTCOME
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import NO_STEPS
from recorder._storage.summaries.datasets import is_unknown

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

    @property
    def among(self) -> str:
        """The words that a stat's name needs after it if only some episodes have the stat."""
        count, total = len(self.rows), len(self.rows) + self.lacking
        return f" (only {count:,} of {total:,} episodes have it)" if self.lacking else ""

    def trend(self) -> Trend:
        """The mean and the range of the values along the job's steps."""
        # The steps of an evaluation are those of the training, so its time-outs make no rounds.
        rounds = None if self.run.is_evaluation else lockstep_of(self.run.table)
        return trend(self.steps, self.values, rounds)

    def first_tenth(self) -> float:
        """The mean in the first tenth of the run's steps, or else of the first episodes to end."""
        return _mean(self.values[self.steps <= max(0.1 * self.span[1], self.span[0])])

    def last_tenth(self) -> float:
        """The mean in the last tenth of the run's steps. A NaN spreads, so divergence shows."""
        return _mean(self.values[self.steps >= 0.9 * self.span[1]])

    def best(self) -> float:
        """The highest value. It is NaN only if all are."""
        return float(np.fmax.reduce(self.values, initial=np.nan))


def _mean(values: Array) -> float:
    with np.errstate(invalid="ignore"):
        return float(values.sum() / np.float64(len(values)))


def scores_of(run: RunIndex, stat: str | None = None) -> Scores:
    """The scores of a run's whole episodes, dropped ones too, or a stat of those that have it."""
    table = run.table
    rows = np.flatnonzero(table.whole)
    ends = table.job_steps[rows]
    span = (int(ends.min()), int(ends.max())) if len(rows) else (0, 0)
    if stat is not None:
        check_stat(stat, [run])
    values = table.scores(stat)
    rows = rows[~is_unknown(values[rows])]
    cut_short, lacking = len(table) - len(ends), len(ends) - len(rows)
    return Scores(rows, table.job_steps[rows], values[rows], cut_short, span, lacking, run)


def caveats_of(run: RunIndex, stat: str | None) -> list[str]:
    """A sentence for each reason why a run's means may not be those of all its episodes."""
    scores, caveats = scores_of(run, stat), []
    if scores.lacking:
        caveats.append(f"The means of {stat} leave out some episodes{scores.among}.")
    if scores.span[1] < 0.9 * (end := max((gap.last_step for gap in run.missed), default=0)):
        caveats.append(
            f"The last whole episode that was recorded ended at step {scores.span[1]:,} of "
            f"{end:,}, so the final figures are of that time."
        )
    if scores.cut_short and run.is_evaluation and (run.num_envs or 1) > 1:
        caveats.append(
            f"The means leave out {scores.cut_short:,} episodes that were still running when a "
            "round ended, which favours short episodes. Evaluate with one env to avoid that."
        )
    elif scores.cut_short > max(len(run.table) / 10, 2 * run.job_envs):  # not just by a close
        caveats.append(
            f"The means leave out {scores.cut_short:,} of {len(run.table):,} episodes, "
            "which were cut short. If a time limit did that, put it beneath the recorder."
        )
    if 0 < (stubs := np.sum(run.table.columns["cut_short"][scores.rows] == 1)) < len(scores.rows):
        caveats.append(f"The means include {stubs:,} episodes that were cut short, as most were.")
    return caveats


def evaluation_notes(run: RunIndex, stat: str | None = None) -> list[str]:
    """The caveats of the curve of a run's evaluation, for where that is drawn beside the run's."""
    if (evaluation := evaluation_of(run, stat)) is None:
        return []
    values, notes = scores_of(evaluation, stat).values, caveats_of(evaluation, stat)
    if broken := np.count_nonzero(~np.isfinite(values)):
        notes.append(f"Its curve leaves out {broken:,} of {len(values):,} values: NaN or infinite.")
    return [f"Evaluation: {note}" for note in notes]


def all_caveats(run: RunIndex, stat: str | None = None) -> list[str]:
    """The caveats of a run, and those of its evaluation run."""
    return caveats_of(run, stat) + evaluation_notes(run, stat)


def warn_of_caveats(run: RunIndex, stat: str | None = None) -> None:
    """Log the caveats of a run, and those of its evaluation run."""
    for note in all_caveats(run, stat):
        logger.warning("%s: %s", run.path, note)


def check_stat(stat: str, runs: list[RunIndex]) -> None:
    """Refuse the name of a stat that none of these runs has."""
    names = dict.fromkeys(name for run in runs for name in run.table.stats)
    if stat not in names:
        known = f"The stats are {', '.join(names)}." if names else "No stat was recorded."
        if found := next(filter(None, (evaluation_of(run, stat) for run in runs)), None):
            known += f" {found.path} has it: name that folder."
        raise InputError(f"No episode has the stat {stat!r}. {known}")


def outcomes_of(run: RunIndex) -> list[str]:
    """The names of the stats that come from the episodes' last infos."""
    return [name for name in run.table.stats if name.startswith(OUTCOME)]


def evaluation_of(run: RunIndex, stat: str | None = None) -> RunIndex | None:
    """The evaluation run of a training run, if it has finished episodes, and `stat` if given."""
    found = run.evaluation
    return found if found and len(found.table) and stat in (None, *found.table.stats) else None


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
    rows, steps, values, *_ = scores_of(run)
    choice = np.flatnonzero(np.isin(rows, run.table.kept if among is None else among))
    if not len(choice):
        return None
    outside = np.maximum(np.maximum(start - steps, steps - stop), 0)
    reach = np.sort(outside)[:_FEWEST_NEAR][-1]
    near = np.sort(values[outside <= reach])  # NaN sorts last
    choice = choice[outside[choice] <= max(reach, 2 * outside[choice].min())]
    median = _mean(near[[(len(near) - 1) // 2, len(near) // 2]])
    with np.errstate(invalid="ignore"):
        distance = np.abs(values[choice] - median)
    distance[np.isclose(values[choice], median, 0, 0, equal_nan=True)] = 0
    at = choice[np.lexsort((np.abs(steps[choice] - (start + stop) / 2), distance))[0]]
    caveat = None
    if values[at] < near[len(near) // 4] or values[at] > near[-1 - len(near) // 4]:
        caveat = f"No kept episode there is typical: this one scored {values[at]:g}"
        caveat += f", and the median is {median:g}."
    elif not run.table.has_steps:
        caveat = "The run was imported, so this is typical only of what the older recorder kept."
    elif outside[at] > stop - start:
        caveat = f"No episode was kept there: this one ended at step {steps[at]:,}."
    return Typical(int(rows[at]), median, len(near), caveat)
