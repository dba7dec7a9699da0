"""What the viewer has drawn so far, in temporary files: the frames of replays, and videos."""

import json
import threading
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from recorder._replay.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import Blank, DrawnFrames, SideBySide, StoredFrames, camera_names
from recorder._video.clips import Clip, VideoOptions, explained, sources_of
from recorder._video.encode import plain_text
from recorder._video.replayed_frames import ObservedFrames
from recorder._viewer.frame_encoding import still

ReplayedView = Literal["game", "agent"]
Drawing = Callable[[str], AbstractContextManager[None]]

_MAX_CLIPS = 64
_SIDE_BY_SIDE = 6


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
        self._blanks: dict[int, str] = {}
        self._errors: list[Exception] = []
        self._lock = threading.Lock()
        path.touch()

    def sources(self, replayer: Replayer) -> list[Callable[[], DrawnFrames]]:
        """What may give the frames, the best first, less those that have failed."""
        if self._view == "game":
            return list(sources_of(self.episode, replayer))[len(self._errors) :]
        return [lambda: ObservedFrames(self.episode, replayer, self._camera, "auto")]

    def use(self, frames: DrawnFrames, replayer: Replayer) -> None:
        """The frames come from here. The page learns of which kind they are."""
        explained(frames, self._errors, replayer)
        names = ("is_text", "cameras", "camera", "view", "caption")
        facts = {name: getattr(frames, name) for name in names}
        with self._lock:
            if facts["view"] != self._facts.get("view"):  # frames of two sources must not mix
                self._places, self._blanks, self._is_drawn = {}, {}, bytearray(len(self._is_drawn))
            self._facts, self.total = facts, len(frames)

    def pass_over(self, error: Exception) -> None:
        """The best source has failed, and the next is to be tried."""
        self._errors.append(error)

    def fail(self, message: str, good_frames: int) -> None:
        """Only so many frames can be shown."""
        with self._lock:
            self.error, self.total = message, good_frames

    def has(self, step: int) -> bool:
        """Whether this frame has been drawn."""
        return step in self._places

    def first_missing(self, start: int = 0, stop: int | None = None) -> int | None:
        """The first step in this range that is still to be drawn."""
        step = self._is_drawn.find(0, start, stop)
        return step if 0 <= step < self.total else None

    def retry(self) -> None:
        """Forget an error, whose cause may have been mended since."""
        with self._lock:
            if self.error:
                self.error, self.total, self._errors = None, len(self._is_drawn), []

    def add(self, step: int, frame: Any) -> None:
        """Keep a frame, or the reason why it is blank."""
        data = b"" if isinstance(frame, Blank) else still(frame).encode(errors="replace")
        with self.path.open("ab") as file:
            place = (file.tell(), len(data))
            file.write(data)
        with self._lock:
            self._places[step], self._is_drawn[step] = place, 1
            if isinstance(frame, Blank):
                self._blanks[step] = frame.reason

    def read(self, start: int, count: int) -> dict[str, Any]:
        """Frames from `start` on, with None for those not drawn yet; and how far the replay is."""
        with self._lock:
            steps = range(start, min(start + count, self.total))
            return {
                "start": start,
                "frames": [self._frame(step) for step in steps],
                "blanks": {step: self._blanks[step] for step in steps if step in self._blanks},
                "failure": self.error,
                "drawn": self._is_drawn.count(1, 0, self.total),
                "total": self.total,
                "replayed_to": self.replayed_to,
                **self._facts,
            }

    def _frame(self, step: int) -> str | None:
        if not self.has(step):
            return None
        offset, size = self._places[step]
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size).decode()


class ClipCache:
    """Encodes one episode at a time, inside the worker's `drawing`."""

    def __init__(self, folder: Path, drawing: Drawing, replayer: Replayer) -> None:
        self.folder = folder
        self._drawing, self._replayer = drawing, replayer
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
                self._clips[key] = self._write(episode, options, path)
                if len(self._clips) > _MAX_CLIPS:
                    self._clips.pop(next(iter(self._clips))).path.unlink()
            return self._clips[key]

    def _write(self, episode: StoredEpisode, options: VideoOptions, path: Path) -> Clip:
        """Without a camera, the agent's view has them side by side, as on the page."""
        names = (
            camera_names(episode.types) if options.view == "agent" and not options.camera else []
        )
        parts = [StoredFrames(episode, name) for name in names[:_SIDE_BY_SIDE]]
        if len(pictures := [each for each in parts if not each.is_text]) > 1:
            return options.write_frames(episode, SideBySide(pictures), path)
        return options.write(episode, path, self._replayer.anew())
