"""What a buffer is set up with, and what it returns."""

from collections.abc import Callable
from typing import NamedTuple

from recorder._data.codecs import Codec
from recorder._data.packing import PackedEpisode
from recorder._data.places import Visits
from recorder._data.spill import ChunkStore
from recorder._data.summary import EpisodeSummary
from recorder._recording.buffers.measures import Measures


class Setup(NamedTuple):
    """What all buffers of one rank have in common."""

    rank: int
    codec: Codec
    store: ChunkStore
    measures: Measures


class Finished(NamedTuple):
    """The episodes that ended in one call."""

    summaries: list[EpisodeSummary]
    """One for each end. An end with no rows before it has the length 0, and is no episode."""
    visits: Visits
    """How many of them reached each tracked value."""
    pack: Callable[[int], PackedEpisode]
    """From the index of a summary to its data, once, and only until the buffer's next call."""
    has_rows: Callable[[int], bool] | None = None
    """Takes an env's number. Without rows, an episode has only its summary. None if all have."""


NOTHING = Finished([], {}, list[PackedEpisode]().__getitem__)
