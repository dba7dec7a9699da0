"""What the page asks about one episode."""

from datetime import datetime
from typing import Any

import numpy as np

from recorder._analysis.discoveries import entry_frame
from recorder._data.names import OBSERVATION_DIGEST
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import StoredFrames, camera_names
from recorder._video.clips import fps_of
from recorder._viewer import maps, series
from recorder._viewer.run_page import MAX_LISTED, summary_row

_MAX_INFO_TEXT = 2000


def details(run: RunIndex, episode: StoredEpisode) -> dict[str, Any]:
    """An episode's summary, info, cameras and curves, and the id of the one after it."""
    summary = episode.summary
    rooms = sorted(summary.room_steps, key=summary.room_steps.__getitem__)[:MAX_LISTED]
    numbers, texts = series.shown_columns(episode)
    cameras = (StoredFrames(episode, name) for name in camera_names(episode.types))
    return {
        **summary_row(summary),
        "ended": f"{datetime.fromtimestamp(summary.end_time).astimezone():%F %T %Z}",
        "next": _next_id(run, episode),
        "entries": [(str(room), entry_frame(episode, room)) for room in rooms],
        "paths": maps.paths(run, episode),
        "info": [[str(key), _shortened(str(value))] for key, value in episode.info.items()],
        "fps": fps_of(episode),
        "cameras": [{"name": camera.camera, "frames": len(camera)} for camera in cameras],
        "has_recipe": bool(episode.recipe),
        "has_checksums": OBSERVATION_DIGEST in episode.columns,
        "curves": [series.curve(episode, name) for name in numbers],
        "texts": texts,
    }


def _next_id(run: RunIndex, episode: StoredEpisode) -> str | None:
    kept = run.table.kept
    before_its_rank = np.searchsorted(run.table.columns["rank"][kept], episode.summary.rank)
    return run.table.summary(kept[(before_its_rank + episode.number + 1) % len(kept)]).id


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_INFO_TEXT else f"{text[:_MAX_INFO_TEXT]}…"
