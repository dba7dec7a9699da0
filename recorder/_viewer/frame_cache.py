"""What the viewer has drawn so far, in temporary files: the frames of replays, and videos."""

import json
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from recorder._replay.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.clips import Clip, VideoOptions
from recorder._video.encode import plain_text
from recorder._video.replayed_frames import GameFrames, ObservedFrames, ReplayedFrames

ReplayedView = Literal["game", "agent"]
Drawing = Callable[[str], AbstractContextManager[None]]

_MAX_CLIPS = 64


class FrameCache:
    """One view of one episode. Its frames may be added in any order."""

    def __init__(
        self, episode: StoredEpisode, view: ReplayedView, camera: str | None, path: Path
    ) -> None:
        self.episode, self.path = episode, path
        self.name = f"the replay of episode {episode.summary.id}"
        self.replayed_to = 0
        """The step at which the replay stands, or stood last."""
        self.error: str | None = None
        self.total = len(episode) + 1
        """How many frames there are. After an error, only those before it count."""
        self._view, self._camera = view, camera
        self._places: dict[int, tuple[int, int]] = {}
        self._is_drawn = bytearray(self.total)
        self._facts: dict[str, Any] = {}
        path.touch()

    def frames(self, replayer: Replayer) -> ReplayedFrames:
        """The source of the frames. The page learns of which kind they are."""
        frames: ReplayedFrames
        if self._view == "game":
            frames = GameFrames(self.episode, replayer)
        else:
            frames = ObservedFrames(self.episode, replayer, self._camera, "auto")
        self._facts = {name: getattr(frames, name) for name in ("is_text", "cameras", "camera")}
        return frames

    def has(self, step: int) -> bool:
        """Whether this frame has been drawn."""
        return step in self._places

    def first_missing(self, start: int = 0, stop: int | None = None) -> int | None:
        """The first step in this range that is still to be drawn."""
        step = self._is_drawn.find(0, start, stop)
        return step if 0 <= step < self.total else None

    def retry(self) -> None:
        """Forget an error, whose cause may have been mended since."""
        self.error, self.total = None, len(self._is_drawn)

    def add(self, step: int, still: str) -> None:
        """Keep a frame."""
        data = still.encode(errors="replace")
        with self.path.open("ab") as file:
            place = (file.tell(), len(data))
            file.write(data)
        self._places[step], self._is_drawn[step] = place, 1

    def read(self, start: int, count: int) -> dict[str, Any]:
        """Frames from `start` on, with None for those not drawn yet; and how far the replay is."""
        failure, total = self.error, self.total
        frames = [self._frame(step) for step in range(start, min(start + count, total))]
        drawn = self._is_drawn.count(1, 0, total)
        progress = {"drawn": drawn, "total": total, "replayed_to": self.replayed_to}
        return {"start": start, "frames": frames, "failure": failure, **progress, **self._facts}

    def _frame(self, step: int) -> str | None:
        if not self.has(step):
            return None
        offset, size = self._places[step]
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size).decode()


class ClipCache:
    """Encodes one episode at a time, inside the worker's `drawing`."""

    def __init__(self, folder: Path, drawing: Drawing, *, allow_import: bool) -> None:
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
        with self._drawing(f"the download of episode {episode.summary.id}"):
            if key not in self._clips:
                path = self.folder / f"{uuid.uuid4().hex}.mp4"
                replayer = Replayer(allow_import=self._allow_import)
                self._clips[key] = options.write(episode, path, replayer)
                if len(self._clips) > _MAX_CLIPS:
                    self._clips.pop(next(iter(self._clips))).path.unlink()
            return self._clips[key]
