"""What a report shows of a run: its figures, and the episodes and moments that get a clip."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from recorder._analysis.discoveries import Discovery, label_of
from recorder._analysis.run_groups import settings_of
from recorder._analysis.run_plots import plot_map, plot_run
from recorder._analysis.scores import (
    Scores,
    all_caveats,
    best_row,
    evaluation_of,
    outcomes_of,
    scores_of,
    typical_between,
)
from recorder._base.secrets import without_paths, without_secrets
from recorder._replay.replay import Replayer
from recorder._report.media import Media, clip, figure
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.filmed import among_filmed, only_filmed
from recorder._viewer.maps import map_names
from recorder._viewer.moments import (
    alarms,
    cause_of_end,
    discovery_moment,
    last_rows,
    mark_of,
    shown_discoveries,
)

_STAGES = {"Typical, early": 0.05, "Typical, midway": 0.5, "Typical, late": 1.0}
"""The middle of the tenth of the run from which each typical episode comes."""
_MOST_CELLS = 6
"""The map shows all cells of a tracked pair, so only the latest few get a clip."""
_MOST_LAST, _LATEST = 4, 2
"""How many of the last moments get a clip, and how many of the kept episodes before them."""
_SCORED = "score above 0"


def shareable(value: object, most: int = 500) -> str:
    """A value as text for the page: short, and without this machine's paths or any secret.

    >>> shareable("/home/ada/runs/a is missing rank 1."), shareable("abcdef", 3)
    ('.../a is missing rank 1.', 'abc…')
    """
    text: str = without_paths(str(without_paths(without_secrets(value))))
    return text if len(text) <= most else text[:most] + "…"


def number(value: float | None) -> str:
    """A score in few digits, or a dash for none.

    >>> number(0.123456), number(12345.6), number(float("nan"))
    ('0.1235', '12,346', 'NaN')
    """
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}".replace("nan", "NaN")


def tenths(scores: Scores) -> list[str]:
    """The means of a run's first and last tenth. One in which nothing was reported is a dash."""
    parts = (scores.in_first_tenth(), scores.in_last_tenth())
    return [number(scores.mean(part) if part.any() else None) for part in parts]


@dataclass
class Tile:
    """A place on the page for a figure or a clip. Without `media`, its remarks say why."""

    title: str
    draw: Callable[[int], Media] | None = None
    """It takes the number of bytes to aim for."""
    remarks: list[str] = field(default_factory=list)
    episode: StoredEpisode | None = None
    step: int | None = None
    """The step of the job that it shows, if that is known."""
    mark: str | None = None
    """The last mark before its episode began."""
    media: Media | None = None


class Section:
    """The tiles of one run. At most `most` discoveries get one: the latest of each kind."""

    def __init__(self, name: str, run: RunIndex, replayer: Replayer, most: int) -> None:
        self.name, self.run, self._replayer = name, run, replayer
        self.evaluation = evaluation_of(run)
        self._filmed = {id(x): only_filmed(x, replayer) for x in (run, self.evaluation) if x}
        maps = map_names(run)
        self.figures = [Tile("Curves", partial(figure, partial(plot_run, run)))]
        for column in maps:
            plot = partial(plot_map, run, column)
            self.figures.append(Tile(f"Map of {column}", partial(figure, plot)))
        self.episodes = [self._typical(title, run, share) for title, share in _STAGES.items()]
        self.episodes += [self._best(), *self._best_filmed()]
        if self.evaluation:
            self.episodes.append(self._typical("Evaluation, late", self.evaluation, 1.0))
        self.ending = self._ending()
        self.outcomes = _outcomes(run, self.evaluation)
        self.notes = _notes(run, self.evaluation)
        self.settings = [x for x in settings_of(run).items() if not x[0].startswith("config.")]
        self.discoveries: list[tuple[str, int, list[Tile]]] = []
        """For each kind: its name, how many there are, and the tiles of those that are shown."""
        groups = shown_discoveries(run)
        wanted = {g: min(len(x), _MOST_CELLS if g in maps else most) for g, x in groups.items()}
        for group, count in _shares(wanted, most).items():
            found = groups[group]
            tiles = [self._discovery(group, each) for each in found[-count:]]
            self.discoveries.append((group, len(found), tiles))
        if _SCORED in self.outcomes:
            self.discoveries.append(("reward", 1, [self._first_score(self.outcomes[_SCORED])]))

    def _first_score(self, scored: Scores) -> Tile:
        table, rows = self.run.table, scored.rows[scored.values == 1]
        rows = rows[np.argsort(table.job_steps[rows], kind="stable")]
        episode = next(self.run.episodes(rows[table.is_kept(rows)][:1]), None)
        remarks = [] if table.is_kept(rows)[0] else [_dropped(episode)]
        tile = self._tile(f"first {_SCORED}", episode, remarks)
        tile.step = int(table.job_steps[rows[0]]) if table.has_steps else None
        return tile

    def _ending(self) -> list[Tile]:
        """The ends of the episodes that a crash or the process's end cut short, and the latest."""
        moments, latest = last_rows(self.run, _LATEST)
        if (filmed := self._filmed[id(self.run)]) is not None:
            latest = filmed[np.argsort(self.run.table.job_steps[filmed])[::-1][:_LATEST]]
        tiles = []
        for episode in self.run.episodes(moments[:_MOST_LAST]):
            tiles.append(self._tile("Last moments", episode, [cause_of_end(episode)], len(episode)))
        if len(moments) > _MOST_LAST:
            tiles[-1].remarks.append(f"{len(moments) - _MOST_LAST:,} more were running.")
        shown = [tile.episode for tile in self.episodes]
        others = [episode for episode in self.run.episodes(latest) if episode not in shown]
        return tiles + [self._tile("Kept late", each, []) for each in others]

    def _typical(self, title: str, run: RunIndex, share: float) -> Tile:
        end, filmed = scores_of(run).span[1], self._filmed[id(run)]
        found = typical_between(run, (share - 0.05) * end, (share + 0.05) * end, filmed)
        if found is None:
            return Tile(
                title, remarks=[f"No whole episode was {'kept' if filmed is None else 'filmed'}."]
            )
        median = f"Median of {found.episodes:,} episodes: {number(found.median)}."
        caveat = found.caveat if filmed is None else among_filmed(found.caveat)
        return self._tile(title, run.episode_in(found.row), [caveat or median])

    def _best_filmed(self) -> list[Tile]:
        """The best episode that can be watched, if the best of all cannot."""
        scores, filmed = scores_of(self.run), self._filmed[id(self.run)]
        if filmed is None or best_row(self.run) in filmed.tolist():
            return []
        choice = np.isin(scores.rows, filmed) & ~np.isnan(scores.values)
        best = scores.rows[choice][np.argsort(scores.values[choice])[-1:]]
        return [self._tile("Best filmed", episode, []) for episode in self.run.episodes(best)]

    def _best(self) -> Tile:
        run, scores, row = self.run, scores_of(self.run), best_row(self.run)
        if row is not None and (episode := run.episode_in(row)):
            return self._tile("Best", episode, [])
        choice = run.table.is_kept(scores.rows) & ~np.isnan(scores.values)
        if not choice.any():
            return Tile("Best", remarks=["No whole episode with a score was kept."])
        episode = run.episode_in(scores.rows[choice][scores.values[choice].argmax()])
        remark = f"The best of all scored {number(scores.best())}, and was dropped."
        return self._tile("Best kept", episode, [remark])

    def _discovery(self, group: str, found: Discovery) -> Tile:
        episode, frame, problem = discovery_moment(self.run, found)
        remarks = []
        if self.run.episode_in(found.row) is None:
            remarks.append(_dropped(episode))
        if episode and frame is None and not problem:
            remarks.append("The moment is unknown, so this is the whole episode.")
        tile = self._tile(label_of(found.column, found.value, group), episode, remarks, frame)
        tile.step = found.job_step if self.run.table.has_steps else None
        return tile

    def _tile(
        self, title: str, episode: StoredEpisode | None, remarks: list[str], at: int | None = None
    ) -> Tile:
        if episode is None:
            return Tile(title, remarks=remarks)
        draw = partial(clip, episode, at, self._replayer)
        mark = mark_of(self.run, episode.summary)
        return Tile(title, draw, remarks, episode, episode.summary.job_step, mark and mark.text)


def _dropped(instead: StoredEpisode | None) -> str:
    later = " This is the first that was kept." if instead else ""
    return f"The first episode to get there was dropped.{later}"


def _shares(wanted: dict[str, int], total: int) -> dict[str, int]:
    """Equal shares of `total`, of at least one. What some do not want goes to the others.

    >>> _shares({"achievements": 22, "room": 3, "floor": 50}, 48)
    {'achievements': 22, 'room': 3, 'floor': 23}
    """
    shares: dict[str, int] = {}
    for name in sorted(wanted, key=wanted.__getitem__):
        share = (total - sum(shares.values())) // (len(wanted) - len(shares))
        shares[name] = min(wanted[name], max(share, 1))
    return {name: shares[name] for name in wanted}


def _outcomes(run: RunIndex, evaluation: RunIndex | None) -> dict[str, Scores]:
    """By label, the values of each outcome. A sparse reward stands in where a run has none."""
    found = {name: scores_of(run, name) for name in outcomes_of(run)}
    scores = scores_of(run)
    if not found and len(scores.values) and scores.values.min() == 0 < scores.values.max():
        found[_SCORED] = scores._replace(values=(scores.values > 0).astype(float))
    if evaluation:
        found |= {f"{x} in evaluation": scores_of(evaluation, x) for x in outcomes_of(evaluation)}
    return dict(sorted(found.items()))


def _notes(run: RunIndex, evaluation: RunIndex | None) -> list[str]:
    notes = [note for each in (run, evaluation) if each for note in each.notes()]
    broken = [
        f"{each.subject} is {each.kind} in {each.episodes:,} of {run.num_episodes:,} episodes."
        for each in alarms(run)
    ]
    return notes + all_caveats(run) + broken
