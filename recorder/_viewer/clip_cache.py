"""The videos that the page has asked to download, encoded once and kept in a temporary folder."""

import json
import threading
import uuid
from pathlib import Path
from typing import Any

from recorder._replay.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.clips import Clip, VideoOptions
from recorder._video.encode import plain_text

_MAX_CLIPS = 64


class ClipCache:
    """Encodes one episode at a time, holding the lock `drawing` meanwhile."""

    def __init__(self, folder: Path, drawing: "threading.Lock", *, allow_import: bool) -> None:
        self.folder = folder
        self._drawing, self._allow_import = drawing, allow_import
        self._clips: dict[tuple[StoredEpisode, VideoOptions], Clip] = {}

    def describe(self, episode: StoredEpisode, options: VideoOptions) -> dict[str, Any]:
        """Make the clip if needed, and say where it is and what it shows."""
        clip = self._clips.get((episode, options)) or self._make(episode, options)
        screens = None
        if clip.is_text:
            screens = [plain_text(text) for _, text in json.loads(clip.path.read_bytes())["stdout"]]
        facts = {name: getattr(clip, name) for name in ("frames", "fps", "view", "note")}
        return {**facts, "url": f"clips/{clip.path.name}", "screens": screens}

    def _make(self, episode: StoredEpisode, options: VideoOptions) -> Clip:
        key = (episode, options)
        with self._drawing:
            if key not in self._clips:
                path = self.folder / f"{uuid.uuid4().hex}.mp4"
                replayer = Replayer(allow_import=self._allow_import)
                self._clips[key] = options.write(episode, path, replayer)
                if len(self._clips) > _MAX_CLIPS:
                    self._clips.pop(next(iter(self._clips))).path.unlink()
            return self._clips[key]
