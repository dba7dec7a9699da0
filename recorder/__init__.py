"""The flight recorder for reinforcement learning: keep the novel episodes, and lose none."""

from recorder._base.errors import FormatError
from recorder._envs.seeding import SeedEachEpisode
from recorder._episodes.novelty import Novelty
from recorder._episodes.rules import Best, FirstVisit, NonFinite
from recorder._episodes.summary import EpisodeEnd, EpisodeSummary
from recorder._hooks.recorder import Recorder
from recorder._hooks.single import RecordEnv
from recorder._hooks.wrapper import RecordEpisodes
from recorder._reading.episode import Episode
from recorder._reading.run import Run, open_run

__all__ = [
    "Best",
    "Episode",
    "EpisodeEnd",
    "EpisodeSummary",
    "FirstVisit",
    "FormatError",
    "NonFinite",
    "Novelty",
    "RecordEnv",
    "RecordEpisodes",
    "Recorder",
    "Run",
    "SeedEachEpisode",
    "open_run",
]
