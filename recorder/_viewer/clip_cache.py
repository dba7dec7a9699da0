"""The videos that the page has asked for, encoded once and kept in a temporary folder."""

import json
import threading
import uuid
from pathlib import Path
from typing import Any

from recorder._playback.clips import Clip, VideoOptions
from recorder._playback.frames import View
from recorder._playback.replay import Replayer
from recorder._playback.video import plain_text
from recorder._storage.stored_episode import StoredEpisode

_MAX_CLIPS = 64


class ClipCache:
    """One episode is encoded at a time, since the replayer shares its envs."""

    def __init__(self, folder: Path, *, allow_import: bool) -> None:
        self.folder = folder
        self._replayer = Replayer(allow_import=allow_import)
        self._lock = threading.Lock()
        self._clips: dict[tuple[Any, ...], Clip] = {}

    def describe(self, episode: StoredEpisode, view: View) -> dict[str, Any]:
        """Make the clip if needed, and say how to play it."""
        key = (episode.summary.id, episode.summary.end_time, view)
        clip = self._clips.get(key) or self._make(key, episode, view)
        screens = None
        if clip.is_text:
            screens = [plain_text(text) for _, text in json.loads(clip.path.read_bytes())["stdout"]]
        facts = {name: getattr(clip, name) for name in ("frames", "fps", "view", "note")}
        return {**facts, "url": f"clips/{clip.path.name}", "screens": screens}

    def _make(self, key: tuple[Any, ...], episode: StoredEpisode, view: View) -> Clip:
        with self._lock:
            if key not in self._clips:
                path = self.folder / f"{uuid.uuid4().hex}.mp4"
                self._clips[key] = VideoOptions(view=view).write(episode, path, self._replayer)
                if len(self._clips) > _MAX_CLIPS:
                    self._clips.pop(next(iter(self._clips))).path.unlink()
            return self._clips[key]
