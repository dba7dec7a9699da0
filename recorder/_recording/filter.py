"""The filter: it asks the keep rules about each finished episode, and says why one is kept."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from recorder._base.errors import logger
from recorder._data.names import AUTOMATIC
from recorder._data.summary import LAST_MOMENTS, EpisodeSummary, KeepRule, Vital
from recorder._recording.rules import Best, FirstVisit, is_ours
from recorder._storage.choice import Ranking
from recorder._storage.earlier import Earlier

LAST_EPISODES = 16
"""So many running episodes are kept when the process ends."""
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
        self._given, self._is_shared = rules, is_shared
        self._rules = [copy.deepcopy(r) if is_shared and is_ours(r) else r for r in rules]
        self._ours = [rule for rule in self._rules if is_ours(rule)]
        self._by_env: dict[int, list[KeepRule]] = {}
        self._ranked = [rule.by for rule in rules if isinstance(rule, Best)]
        """What `Best` goes by, until the first whole episode has shown whether there is such."""
        self._news: list[tuple[str, Any]] = []
        self._watch, self._last_episodes = _Watch(), 0

    @property
    def names(self) -> list[str] | None:
        """Those of our rules. None if a `Recorder` has others, which see every earlier episode."""
        has_others = len(self._ours) < len(self._rules) and not self._is_shared
        return None if has_others else [rule.name for rule in self._ours]

    @property
    def rankings(self) -> list[Ranking]:
        """By what the rules keep the best."""
        return [Ranking(r.by, r.sign, r.count) for r in self._rules if isinstance(r, Best)]

    def add_envs(self, envs: range, rules: Sequence[KeepRule]) -> None:
        """Judge the episodes of these envs by their own keep functions, beside our rules."""
        pairs = zip(self._rules, rules, strict=True)
        mixed = [shared if is_ours(own) else own for shared, own in pairs]
        self._by_env.update(dict.fromkeys(envs, mixed))

    def recall(self, file: Earlier, *, is_own: bool) -> None:
        """Count the episodes that a file of the run has so far."""
        counters = self._rules
        if self._is_shared:  # fresh copies count the file alone, so that none is counted twice
            counters = [copy.deepcopy(rule) for rule in self._given if is_ours(rule)]
        ours = [rule for rule in counters if is_ours(rule)]
        for rule in ours if file.bookmark.tallies else ():
            rule.add_tally(file.bookmark.tallies[rule.name], is_own=True)
        for summary in file.untallied():
            for counter in counters:
                counter(summary)
        for rule, counted in zip(self._ours, ours, strict=True) if self._is_shared else ():
            rule.add_tally(counted.tally(), is_own=is_own)
        if not is_own:
            reached = file.tracked_values().items()
            self.hear((FirstVisit.name, (p, value, -1)) for p, each in reached for value in each)

    def tallies(self) -> dict[str, Any]:
        """By name, what each of our rules has counted of its own file."""
        return {rule.name: rule.tally() for rule in self._ours}

    def hear(self, news: Iterable[tuple[str, Any]]) -> None:
        """Take in what `take_news` gave in other processes."""
        for name, item in news:
            for rule in self._ours:
                if rule.name == name:
                    rule.hear(item)

    def scale(self, factor: float) -> None:
        """The run now has `factor` episodes for each of this process."""
        for rule in self._ours:
            rule.scale(factor)

    def take_news(self) -> list[tuple[str, Any]]:
        """What our rules have kept since the last call."""
        news, self._news = self._news, []
        return news

    def urge_last(self) -> str | None:
        """The reason to keep one more episode that ran when the process ended, if there is room."""
        self._last_episodes += 1
        return Vital(LAST_MOMENTS) if self._last_episodes <= LAST_EPISODES else None

    def judge(self, summary: EpisodeSummary, urged: str | None = None) -> Verdict | None:
        """Count an episode. It is kept if a rule wants it or raises, or for an `urged` reason."""
        answers, failure = [], None
        for rule in self._by_env.get(summary.env, self._rules):
            try:
                if answer := rule(summary):
                    answers.append(answer)
                    if self._is_shared and is_ours(rule):
                        self._news += [(rule.name, item) for item in getattr(answer, "news", ())]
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
            if (name := self._ranked.pop()).startswith(AUTOMATIC) and name not in stats:
                said = "keep has Best(by=%r), but the outcomes and stats so far are: %s."
                logger.warning(said, name, ", ".join(stats) or "none")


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
