"""The flight recorder for reinforcement learning: keep the novel episodes, and lose none."""

from recorder._base.errors import FormatError
from recorder._data.summary import EpisodeEnd, EpisodeSummary
from recorder._envs.seeding import SeedEachEpisode
from recorder._reading.episode import Episode
from recorder._reading.follow import follow
from recorder._reading.run import Run, open_run
from recorder._recording.marking import mark
from recorder._recording.recorder import Recorder
from recorder._recording.rules import Best, Every, FirstVisit, NonFinite, Novelty
from recorder._recording.wrap import wrap

__all__ = [
    "Best",
    "Episode",
    "EpisodeEnd",
    "EpisodeSummary",
    "Every",
    "FirstVisit",
    "FormatError",
    "NonFinite",
    "Novelty",
    "Recorder",
    "Run",
    "SeedEachEpisode",
    "follow",
    "mark",
    "open_run",
    "wrap",
]
