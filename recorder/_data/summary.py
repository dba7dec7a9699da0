"""What a caller says about the end of an episode, and what we say about the whole of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from itertools import islice, repeat
from typing import Any

UNFINISHED = "unfinished"
"""The `reason` of a running episode that `keep_unfinished` stored."""
NON_FINITE, CRASHED, LAST_MOMENTS = "non-finite episode", "the env raised an error", "last moments"
"""What the `reason` of a broken episode has: a NaN, an error of the env, the process's end."""
FIRST = "first with"
"""How the `reason` begins of the first episode to have an outcome."""
FILMED = "filmed"
"""What the `reason` of an episode has that is kept for its film."""


@dataclass(frozen=True, kw_only=True, slots=True)
class EpisodeEnd:
    """One episode boundary, with whatever the caller knows about the episode that it ends.

    >>> EpisodeEnd(env=3, terminated=True, score=400, info={"lives": 0}).score
    400
    """

    env: int
    """Counted from the call's `first_env`."""
    stop: int | None = None
    """Exclusive row of the block: 0 is just before it, None is with its last row."""
    terminated: bool | None = None
    truncated: bool | None = None
    final_observation: Any = None
    """The observation that the last action led to."""
    score: float | None = None
    """Overrides the sum of the `rewards` column."""
    rooms: Iterable[int] = ()
    """Joins the values of the `room` column. A room named only here counts from the last row."""
    seed: int | None = None
    info: Mapping[str, Any] | None = None
    cut_short: bool = False
    """Whether the caller has ended the episode, and not the env. Means leave it out."""


@dataclass(frozen=True, kw_only=True, slots=True)
class EpisodeSummary:
    """The facts about one finished episode, kept or not. None means unknown.

    A keep rule is any function of one:

    >>> def is_long(summary):
    ...     return summary.length > 100
    >>> is_long(EpisodeSummary(length=500, score=1.0))
    True
    """

    id: str | None = None
    """`"rank:number"` once kept; None for a dropped episode, and while the keep rule judges."""
    rank: int = 0
    env: int = 0
    length: int = 0
    score: float = 0.0
    rooms: frozenset[int] = frozenset()
    start_step: int = 0
    """Rows that this env had recorded before the episode."""
    end_time: float = 0.0
    """Unix time of the call that ended the episode."""
    terminated: bool | None = None
    truncated: bool | None = None
    seed: int | None = None
    reason: str | None = None
    """The text that the keep rule returned."""
    room_steps: Mapping[int, int] = field(default_factory=dict, compare=False, repr=False)
    """For each room, the step of the env at which the episode first stood in it."""
    job_step: int | None = field(default=None, compare=False, repr=False)
    """The steps that the job had taken at the episode's end."""
    stats: Mapping[str, float] = field(default_factory=dict, compare=False, repr=False)
    """The recorder's `stats`, by name. One that is unknown for this episode is left out."""
    firsts: Mapping[str, Mapping[Any, int]] = field(default_factory=dict, compare=False, repr=False)
    """By tracked column, the values that it was the first of its rank to reach, with the steps."""
    cut_short: bool | None = field(default=None, compare=False, repr=False)
    """Whether a reset, a close or an error ended the episode, and not the env."""
    job_start: int | None = field(default=None, compare=False, repr=False)
    """The steps that the job had taken at the episode's start."""
    weight: int = field(default=1, compare=False, repr=False)
    """How many episodes this summary stands for, once `max_size` has thinned them to a sample."""

    def __eq__(self, other: object) -> bool:
        return self._facts() == other._facts() if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._facts())

    def _facts(self) -> tuple[Any, ...]:
        """The `FIELDS`. A score that is NaN would make a summary differ from itself."""
        return tuple(x if x == x else "nan" for x in (getattr(self, name) for name in FIELDS))


FIELDS = tuple(each.name for each in fields(EpisodeSummary) if each.compare)
"""The columns that every table and listing begins with."""

KeepRule = Callable[[EpisodeSummary], bool | str | None]


new_summary: Callable[..., EpisodeSummary] = make_dataclass(
    "new_summary",
    [
        (each.name, each.type, field(default=each.default, default_factory=each.default_factory))
        for each in fields(EpisodeSummary)
    ],
    namespace={"__post_init__": lambda self: setattr(self, "__class__", EpisodeSummary)},
    slots=True,
)
"""`EpisodeSummary(...)` in a third of the time. A frozen class is slow to fill, so this fills a
twin that is not frozen, and then changes its class."""

_DEFAULTS: dict[str, Iterable[Any]] = {
    each.name: iter(dict, None) if each.default_factory is dict else repeat(each.default)
    for each in fields(EpisodeSummary)
}
"""For each field, an endless supply of its default."""


def make_summaries(count: int, **columns: Iterable[Any] | None) -> list[EpisodeSummary]:
    """Many summaries, from the values of each field. `rooms` follows from `room_steps`."""
    if room_steps := columns.get("room_steps"):
        columns["rooms"] = map(frozenset, room_steps)
    values = [columns.get(name) or default for name, default in _DEFAULTS.items()]
    return list(islice(map(new_summary, *values), count))


def by_episode(stats: dict[str, list[float | None]]) -> list[dict[str, float]]:
    """For each episode a dict of the stats that are known, from a list for each stat."""
    dicts: list[dict[str, float]] = [{} for _ in next(iter(stats.values()), ())]
    for name, values in stats.items():
        for known, value in zip(dicts, values, strict=True):
            if value is not None:
                known[name] = value
    return dicts


def job_step_at(summary: EpisodeSummary, step: int) -> int:
    """The job's step at which an episode stood at a step of its env, at an even pace."""
    first, last = summary.job_start, summary.job_step
    if first is None or last is None:
        return step
    return first + round((last - first) / max(summary.length, 1) * (step - summary.start_step))


def format_rooms(rooms: Iterable[int]) -> str:
    """Rooms as a sorted set, such as `{0, 1}`."""
    return "{" + ", ".join(map(str, sorted(rooms))) + "}"


class Reason(str):
    """The answer of one of our rules, with advice in case most episodes get such an answer."""

    advice: tuple[str, ...] = ()
    news: Sequence[Any] = ()
    """What the same rule in the run's other processes should hear of this episode."""

    def __new__(cls, text: str, advice: Iterable[str] = (), news: Sequence[Any] = ()) -> "Reason":
        return super().__new__(cls, text)

    def __init__(self, text: str, advice: Iterable[str] = (), news: Sequence[Any] = ()) -> None:
        self.advice, self.news = tuple(advice), news


class Vital(Reason):
    """A reason that comes before the others when one call wants more than `max_size` has left."""
