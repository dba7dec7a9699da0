"""gym-recording's reader."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from recorder._base.errors import logger
from recorder._formats import traces
from recorder._formats.sources import beside, natural_order
from recorder._formats.steps import whole_column
from recorder._storage.run_index import open_index


class TraceRecordingReader:
    """Reads a folder of traces. Arrays are memory-mapped, and stay valid after `close()`."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = directory

    def get_recorded_batches(self) -> list[dict[str, Any]]:
        """The `{first, len, fn}` entries of all manifests, by name."""
        manifests = natural_order(Path(self.directory).glob(traces.MANIFESTS))
        return [batch for manifest in manifests for batch in traces.batches_of(manifest)]

    def get_recorded_episodes(self, batch: dict[str, Any]) -> list[dict[str, Any]]:
        """The `{observations, actions, rewards}` of each episode of a batch."""
        return traces.load_batch(beside(Path(self.directory, traces.MANIFESTS), batch["fn"]))

    def close(self) -> None:
        """Does nothing: a file is unmapped once its arrays are gone."""


def scan_recorded_traces(
    directory: str | os.PathLike[str],
    episode_cb: Callable[[Any, Any, Any], object] | None = None,
    max_episodes: int | None = None,
) -> None:
    """Call `episode_cb(observations, actions, rewards)` for each episode of traces or of a run.

    There are T + 1 observations, or T for an episode of a run that has no final one.
    """
    has_traces = any(Path(directory).glob(traces.MANIFESTS))
    episodes = _trace_episodes(directory) if has_traces else _run_episodes(directory)
    for episode in itertools.islice(episodes, max_episodes):
        if episode_cb:
            episode_cb(*episode)


def _trace_episodes(directory: str | os.PathLike[str]) -> Iterator[tuple[Any, ...]]:
    reader = TraceRecordingReader(directory)
    for batch in reader.get_recorded_batches():
        for episode in reader.get_recorded_episodes(batch):
            yield episode["observations"], episode["actions"], episode["rewards"]


def _run_episodes(directory: str | os.PathLike[str]) -> Iterator[tuple[Any, ...]]:
    warned = False
    for episode in open_index(directory).episodes():
        if not warned and not episode.final_paths:
            warned = True
            logger.warning("%s has episodes without a final observation: they give T.", directory)
        yield tuple(whole_column(episode, role) for role in ("observations", "actions", "rewards"))
