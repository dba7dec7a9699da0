"""What a report shows of a run: its figures, and the episodes and moments that get a clip."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from recorder._analysis.discoveries import Discovery, discoveries_of, label_of, moment_of
from recorder._analysis.run_plots import plot_map, plot_run
from recorder._analysis.scores import best_row, evaluation_of, scores_of, typical_between
from recorder._replay.replay import Replayer
from recorder._report.media import Media, clip, figure
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode
from recorder._viewer.maps import map_names

_STAGES = {"Typical, early": 0.05, "Typical, midway": 0.5, "Typical, late": 1.0}
"""The middle of the tenth of the run from which each typical episode comes."""
_MOST_CELLS = 6
"""The map shows all cells of a tracked pair, so only the latest few get a clip."""


def number(value: float) -> str:
    """A score in few digits.

    >>> number(0.123456), number(12345.6), number(float("nan"))
    ('0.1235', '12,346', 'NaN')
    """
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}".replace("nan", "NaN")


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
    media: Media | None = None


class Section:
    """The tiles of one run. At most `most` discoveries get one: the latest of each kind."""

    def __init__(self, name: str, run: RunIndex, replayer: Replayer, most: int) -> None:
        self.name, self.run, self._replayer = name, run, replayer
        self.evaluation = evaluation_of(run)
        maps = map_names(run)
        self.figures = [Tile("Curves", partial(figure, partial(plot_run, run)))]
        for column in maps:
            plot = partial(plot_map, run, column)
            self.figures.append(Tile(f"Map of {column}", partial(figure, plot)))
        self.episodes = [self._typical(title, run, share) for title, share in _STAGES.items()]
        self.episodes.append(self._best())
        if self.evaluation:
            self.episodes.append(self._typical("Evaluation, late", self.evaluation, 1.0))
        self.discoveries: list[tuple[str, int, list[Tile]]] = []
        """For each kind: its name, how many there are, and the tiles of those that are shown."""
        groups = discoveries_of(run)
        for group, found in groups.items():
            count = max(1, min(most // len(groups), _MOST_CELLS if group in maps else most))
            tiles = [self._discovery(group, each) for each in found[-count:]]
            self.discoveries.append((group, len(found), tiles))

    def _typical(self, title: str, run: RunIndex, share: float) -> Tile:
        end = scores_of(run).span[1]
        found = typical_between(run, (share - 0.05) * end, (share + 0.05) * end)
        if found is None:
            return Tile(title, remarks=["No whole episode was kept."])
        median = f"Median of {found.episodes:,} episodes: {number(found.median)}."
        return self._tile(title, run.episode_in(found.row), [found.caveat or median])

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
        episode, frame = moment_of(self.run, found)
        remarks = []
        if self.run.episode_in(found.row) is None:
            later = " This is the first that was kept." if episode else ""
            remarks.append(f"The first episode to get there was dropped.{later}")
        if episode and frame is None:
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
        return Tile(title, draw, remarks, episode, episode.summary.job_step)
