"""The one thread that replays episodes, drawing first what a page is waiting for.

A page says what it wishes to see with every request for frames. Work stops when no page wishes
for it any more: because the page has gone on to something else, or has not asked for a while.
"""

import threading
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from recorder._base.errors import USER_ERRORS, logger
from recorder._replay.replay import Replayer
from recorder._storage.stored_episode import StoredEpisode
from recorder._viewer.frame_cache import FrameCache, ReplayedView
from recorder._viewer.frame_encoding import EpisodeKey, still

_MAX_REELS = 128
_MAX_REEL_BYTES = 2**30
_WISH_SECONDS = 3.0
_LEAD_IN_SECONDS = 0.25
"""The time spent on frames just before a wished one, so that a step back finds them there."""


class Wish(NamedTuple):
    """What a page is looking at."""

    reel: FrameCache
    step: int
    is_thumbnail: bool
    """Whether this one frame is all that it wants."""
    time: float

    def next_step(self) -> int | None:
        """The frame to draw next: the first missing one from `step` on, or else before it."""
        if self.is_thumbnail:
            return self.reel.first_missing(self.step, self.step + 1)
        ahead = self.reel.first_missing(self.step)
        return self.reel.first_missing() if ahead is None else ahead


class ReplayWorker:
    """Keeps the latest reels in `folder`, and fills those that pages wish for."""

    def __init__(self, folder: Path, *, allow_import: bool) -> None:
        self.drawing = threading.Lock()
        """Held while an env exists: pygame and OpenGL cannot serve two at once."""
        self._folder, self._allow_import = folder, allow_import
        self._reels: dict[tuple[EpisodeKey, ReplayedView, str | None], FrameCache] = {}
        self._wishes: dict[str, Wish] = {}
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="replay", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop the thread, after the step that it is playing."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join(_WISH_SECONDS)

    def reel(self, episode: StoredEpisode, view: ReplayedView, camera: str | None) -> FrameCache:
        """The reel of this view, with whatever frames it has so far."""
        key = (EpisodeKey(episode), view, camera)
        with self._changed:
            reel = self._reels.pop(key, None)
            if reel is None:
                self._make_room()
                reel = FrameCache(episode, view, camera, self._folder / f"{uuid.uuid4().hex}.reel")
            self._reels[key] = reel
            return reel

    def wish(self, page: str, reel: FrameCache, step: int, *, is_thumbnail: bool = False) -> None:
        """Have `reel` filled from `step` on, in place of what this page wished for before."""
        with self._changed:
            self._wishes[page] = Wish(reel, step, is_thumbnail, time.monotonic())
            self._changed.notify()

    def leave(self, page: str) -> None:
        """Stop the work for a page."""
        with self._changed:
            self._wishes.pop(page, None)

    def _make_room(self) -> None:
        """Remove the reels that were used longest ago, unless a page is looking at them."""
        wished = [wish.reel for wish in self._wishes.values()]
        size = sum(reel.path.stat().st_size for reel in self._reels.values())
        for key, reel in list(self._reels.items()):
            is_full = len(self._reels) >= _MAX_REELS or size > _MAX_REEL_BYTES
            if is_full and reel not in wished:
                size -= reel.path.stat().st_size
                self._reels.pop(key).path.unlink()

    def _current_wish(self) -> Wish | None:
        """The oldest wish that is not yet fulfilled. Episodes come before thumbnails."""
        with self._changed:
            oldest = time.monotonic() - _WISH_SECONDS
            self._wishes = {page: w for page, w in self._wishes.items() if w.time > oldest}
            waiting = [wish for wish in self._wishes.values() if wish.next_step() is not None]
            if self._is_closed or not waiting:
                return None
            return min(waiting, key=lambda wish: wish.is_thumbnail)

    def _work(self) -> None:
        recipe, replayer = None, Replayer()
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed or self._current_wish())
                wish = self._current_wish()
            if wish is None:
                continue
            reel = wish.reel
            try:
                with self.drawing:
                    if reel.episode.recipe != recipe:  # do not keep envs of two kinds alive
                        recipe = reel.episode.recipe
                        replayer = Replayer(allow_import=self._allow_import)
                    self._replay(reel, replayer)
            except USER_ERRORS as error:
                reel.error = str(error)
            except Exception as error:  # a bug of ours, which must not leave the page waiting
                logger.exception("The replay of episode %s failed.", reel.episode.summary.id)
                reel.error = f"The replay failed ({type(error).__name__}: {error})."

    def _replay(self, reel: FrameCache, replayer: Replayer) -> None:
        """Play from the start, for as long as a wished frame of `reel` lies ahead."""
        seconds_to_draw = 0.0
        with reel.shots(replayer) as shots:
            reel.describe(shots)
            for step, draw in enumerate(shots.items):
                reel.replayed_to = step
                wish = self._current_wish()
                target = wish.next_step() if wish and wish.reel is reel else None
                if wish is None or target is None or target < step:
                    return
                is_near = (target - step) * seconds_to_draw < _LEAD_IN_SECONDS
                is_wanted = step == target or (is_near and not wish.is_thumbnail)
                if step < 2 or (is_wanted and not reel.has(step)):
                    # The first frame decides how all are painted, and the second what one costs.
                    started = time.monotonic()
                    frame = still(draw())
                    seconds_to_draw = time.monotonic() - started if step else 0.0
                    if not reel.has(step):
                        reel.add(step, frame)
