"""What the page asks about one episode."""

from datetime import datetime
from typing import Any

import numpy as np

from recorder._analysis.discoveries import entry_frame
from recorder._data.names import OBSERVATION_DIGEST
from recorder._data.schema import ColumnType
from recorder._envs.recipe import read_recipe
from recorder._envs.spaces import build_space, leaf_spaces
from recorder._storage.run_index import RunIndex
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import StoredFrames, camera_names
from recorder._video.clips import fps_of
from recorder._viewer import maps, series
from recorder._viewer.moments import mark_of
from recorder._viewer.run_page import MAX_LISTED, shortened, summary_row

_MAX_INFO_TEXT = 2000


def details(run: RunIndex, episode: StoredEpisode, has_own_env: bool = False) -> dict[str, Any]:
    """An episode's summary, info, cameras and curves, and the id of the one after it."""
    summary = episode.summary
    rooms = sorted(summary.room_steps, key=summary.room_steps.__getitem__)[:MAX_LISTED]
    mark = mark_of(run, summary)
    numbers, pictures, texts = series.shown_columns(episode)
    cameras = (StoredFrames(episode, name) for name in camera_names(episode.types))
    return {
        **summary_row(summary, _MAX_INFO_TEXT),
        "ended": f"{datetime.fromtimestamp(summary.end_time).astimezone():%F %T %Z}",
        "mark": mark and {"text": shortened(mark.text), "step": mark.job_step},
        "next": _next_id(run, episode),
        "entries": [(str(room), entry_frame(episode, room)) for room in rooms],
        "paths": maps.paths(run, episode),
        "info": [
            [str(key), shortened(str(value), _MAX_INFO_TEXT)] for key, value in episode.info.items()
        ],
        "fps": fps_of(episode),
        "cameras": [{"name": camera.camera, "frames": len(camera)} for camera in cameras],
        "has_game": has_own_env or bool(episode.recipe or episode.scene or episode.has_film),
        "replays_cameras": OBSERVATION_DIGEST in episode.columns and _observes_frames(episode),
        "curves": [series.curve(episode, name) for name in numbers],
        "pictures": pictures,
        "texts": texts,
        "lagging": [name for name in numbers + texts if series.lags(episode, name)],
    }


def _next_id(run: RunIndex, episode: StoredEpisode) -> str | None:
    kept = run.table.kept
    after = kept.searchsorted(run.rows_of([str(episode.summary.id)])[0], "right")
    return run.table.summary(kept[after % len(kept)]).id


def _observes_frames(episode: StoredEpisode) -> bool:
    """Whether the env's observations are pictures or text, going by its space."""
    space = read_recipe(episode.recipe).observation_space
    leaves = leaf_spaces(build_space(space), "observations") if space else {}
    types = {path: ColumnType(np.dtype(x.dtype), x.shape or ()) for path, x in leaves.items()}
    return not space or bool(camera_names(types))
