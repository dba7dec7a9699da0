"""Put the keep rules of a recorder together, and ask them about finished episodes."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from recorder._base.errors import InputError, logger
from recorder._data.packing import Judged, PackedEpisode
from recorder._data.places import Visits
from recorder._data.spill import ChunkLost
from recorder._data.summary import EpisodeSummary, KeepRule, Vital
from recorder._recording.rules import Best, FirstVisit, NonFinite, Novelty, rollback

Pack = Callable[[int], PackedEpisode]
"""From the index of a summary to the data of its episode."""

WINDOW = 400
"""One warning comes if our own rules keep more than half of so many episodes in a row."""


def rules_for(keep: Any, stats: Collection[str], track: Collection[str]) -> list[KeepRule]:
    """The rules that the arguments of a recorder ask for."""
    if keep is None:
        default: list[KeepRule] = [Novelty()]
        return default + [FirstVisit()] * bool(track) + [NonFinite()] * bool(stats)
    rules = list(keep) if isinstance(keep, list | tuple) else [keep]
    for rule in rules:
        if isinstance(rule, type) or not callable(rule):
            raise TypeError(f"keep has {rule!r}, expected a function or an instance: Novelty().")
        if isinstance(rule, Best) and rule.by not in ("score", "length", *stats):
            raise InputError(
                f"keep has Best(by={rule.by!r}), expected 'score', 'length' or a stat: "
                f"pass stats={{{rule.by!r}: (column, 'sum')}}, for example."
            )
        if isinstance(rule, FirstVisit) and not track:
            raise InputError("keep has FirstVisit(), but no column is tracked: pass track=[name].")
    return rules


class Judge:
    """Shows each finished episode to every rule, and packs those that any rule wants."""

    def __init__(
        self, rules: Sequence[KeepRule], on_error: Callable[[Exception], None] | None = None
    ) -> None:
        """With `on_error`, an episode on which a rule raises is kept, and the error goes there.

        That is for wrappers, which cannot repeat a step. Without it, the error is raised.
        """
        self.rules, self._on_error = rules, on_error
        self.watch = FilterWatch()

    def __call__(self, summaries: list[EpisodeSummary], visits: Visits, pack: Pack) -> Judged:
        """Judge the summaries that have rows. If this raises, our rules have counted nothing."""
        judged = Judged([], {}, visits)
        outer, rollback.steps = rollback.steps, []
        try:
            for at, summary in enumerate(summaries):
                if not summary.length:
                    continue
                if answers := self.ask(summary):
                    reason = "; ".join(answer for answer in answers if isinstance(answer, str))
                    if any(isinstance(answer, Vital) for answer in answers):
                        reason = Vital(reason)
                    summary = replace(summary, reason=reason or None)
                    judged.episodes[len(judged.summaries)] = _packed(pack, at)
                    self.watch.note(answers)
                judged.summaries.append(summary)
        except BaseException:
            for function, *arguments in reversed(rollback.steps):
                function(*arguments)
            raise
        finally:
            rollback.steps = outer
        self.watch.count(len(judged.summaries))
        return judged

    def ask(self, summary: EpisodeSummary) -> list[Any]:
        """The answers of the rules that want an episode."""
        answers = []
        for rule in self.rules:
            try:
                if answer := rule(summary):
                    answers.append(answer)
            except Exception as error:
                if self._on_error is None:
                    raise
                self._on_error(error)
                answers.append(f"the keep rule raised {type(error).__name__}")
        return answers


def _packed(pack: Pack, at: int) -> PackedEpisode:
    try:
        return pack(at)
    except ChunkLost:
        return PackedEpisode({}, (), is_lost=True)


class FilterWatch:
    """Warns once if our own rules have stopped filtering."""

    def __init__(self) -> None:
        self._seen = self._kept = 0
        self._advice: Counter[str] | None = Counter()
        """The advice of the reasons in this window. None once the warning has been given."""

    def note(self, answers: list[Any]) -> None:
        """Note why the rules want an episode."""
        advice = [each for answer in answers for each in getattr(answer, "advice", ())]
        if advice and self._advice is not None:
            self._advice.update(advice)
            self._kept += 1

    def count(self, count: int) -> None:
        """Count judged episodes, kept or not."""
        self._seen += count
        if self._seen < WINDOW or self._advice is None:
            return
        if 2 * self._kept > self._seen:
            logger.warning(
                "The keep rule has stopped filtering: it kept %d of the last %d episodes. %s",
                self._kept,
                self._seen,
                self._advice.most_common(1)[0][0],
            )
        self._advice = None if 2 * self._kept > self._seen else Counter()
        self._seen = self._kept = 0
