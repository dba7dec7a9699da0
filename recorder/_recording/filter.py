"""The filter: it asks the keep rules about each finished episode, and says why one is kept."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from recorder._base.errors import logger
from recorder._data.names import OUTCOME
from recorder._data.summary import EpisodeSummary, KeepRule, Vital
from recorder._recording.rules import OUR_RULES, Best, Every, FirstVisit

WINDOW = 400
"""One warning comes if our own rules keep more than half of so many episodes in a row."""


class Verdict(NamedTuple):
    """Why an episode is kept."""

    reason: str | None
    """None if the rules that want it gave no text."""
    error: Exception | None = None
    """What a rule has raised."""


class Filter:
    """The keep rules of one file, with what they have counted."""

    def __init__(self, rules: Sequence[KeepRule], *, is_shared: bool) -> None:
        """If it `is_shared` by several envs and processes, it counts in copies of our rules."""
        self._reached = defaultdict[str, set[Any]](set)
        """By tracked column, the values that other processes have reached."""
        self.is_first: KeepRule = _FirstOfRun(self._reached)
        self._rules = [self._for_run(rule) if is_shared else rule for rule in rules]
        self._recalling = [r for r in self._rules if type(r) in OUR_RULES or not is_shared]
        self._by_env: dict[int, list[KeepRule]] = {}
        self._ranked = [rule.by for rule in rules if isinstance(rule, Best)]
        """What `Best` goes by, until the first whole episode has shown whether there is such."""
        self._watch = _Watch()

    def add_envs(self, envs: range, rules: Sequence[KeepRule]) -> None:
        """Judge the episodes of these envs by their own keep functions, beside our rules."""
        pairs = zip(self._rules, rules, strict=True)
        mixed = [shared if type(own) in OUR_RULES else own for shared, own in pairs]
        self._by_env.update(dict.fromkeys(envs, mixed))

    def recall(self, summary: EpisodeSummary) -> None:
        """Count an episode that this file had before it was opened."""
        for rule in self._recalling:
            rule(summary)

    def hear(self, summary: EpisodeSummary) -> None:
        """Count an episode of another process."""
        for rule in self._recalling:
            if not isinstance(rule, Every):
                rule(summary)
        for path, values in summary.firsts.items():
            self._reached[path].update(values)

    def judge(self, summary: EpisodeSummary, urged: str | None = None) -> Verdict | None:
        """Count an episode. It is kept if a rule wants it or raises, or for an `urged` reason."""
        answers, failure = [], None
        for rule in self._by_env.get(summary.env, self._rules):
            try:
                if answer := rule(summary):
                    answers.append(answer)
            except Exception as error:
                failure = failure or error
                answers.append(f"the keep rule raised {type(error).__name__}")
        if urged:
            answers.append(urged)
        self._watch.count(answers)
        if not answers:
            return None
        reason = "; ".join(answer for answer in answers if isinstance(answer, str))
        is_vital = any(isinstance(answer, Vital) for answer in answers)
        return Verdict(Vital(reason) if is_vital else reason or None, failure)

    def check_rankings(self, stats: Mapping[str, Any]) -> None:
        """Warn, once, if `Best` goes by an outcome that is not among these `stats`."""
        while self._ranked:
            if (name := self._ranked.pop()).startswith(OUTCOME) and name not in stats:
                said = "keep has Best(by=%r), but the outcomes and stats so far are: %s."
                logger.warning(said, name, ", ".join(stats) or "none")

    def _for_run(self, rule: KeepRule) -> KeepRule:
        if type(rule) is FirstVisit:
            return self.is_first
        return copy.deepcopy(rule) if type(rule) in OUR_RULES else rule


class _FirstOfRun(FirstVisit):
    """`FirstVisit`, without the values that another process has reached."""

    def __init__(self, heard: dict[str, set[Any]]) -> None:
        self._heard = heard

    def __call__(self, summary: EpisodeSummary) -> str | bool:
        if not summary.firsts:
            return False
        columns = summary.firsts.items()
        new = {p: {v: n for v, n in each.items() if v not in self._heard[p]} for p, each in columns}
        return any(new.values()) and super().__call__(replace(summary, firsts=new))


class _Watch:
    """Warns once if our own rules have stopped filtering."""

    def __init__(self) -> None:
        self._seen = self._kept = 0
        self._advice: Counter[str] | None = Counter()
        """The advice of the reasons in this window. None once the warning has been given."""

    def count(self, answers: Iterable[Any]) -> None:
        """Count a judged episode, with the answers of the rules that want it."""
        if self._advice is None:
            return
        self._seen += 1
        if advice := answers and [a for each in answers for a in getattr(each, "advice", ())]:
            self._advice.update(advice)
            self._kept += 1
        if self._seen < WINDOW:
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
