"""The one thread that replays episodes for the viewer.

Each request names the frame that its tab needs next. The worker renders that first, and stops
after 3 s without requests.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from recorder._base.errors import USER_ERRORS, logger
from recorder._replay.replay import EXACT, Mismatch, Replayer, compared_in
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import Blank, DrawnFrames
from recorder._video.clips import VIEW_ERRORS
from recorder._viewer.frame_cache import FrameCache, ReplayedView

_MAX_CACHES = 128
_MAX_CACHE_BYTES = 2**30
_REQUEST_SECONDS = 3.0
_LEAD_IN_SECONDS = 0.25
"""The time spent on frames just before a requested one, so that a step back finds them there."""


class Request(NamedTuple):
    """What a page is looking at."""

    cache: FrameCache
    step: int
    is_thumbnail: bool
    """Whether this one frame is all that it wants."""
    time: float
    moved: float
    """When the page came to this step."""

    def rank(self) -> tuple[bool, bool, float]:
        """The least is served first: a page that lacks its own frame, then the last to move."""
        return self.is_thumbnail, self.cache.has(self.step), 0 if self.is_thumbnail else -self.moved

    def next_step(self) -> int | None:
        """The frame to draw next: the first missing one from `step` on, or else before it."""
        if self.is_thumbnail:
            return self.cache.first_missing(self.step, self.step + 1)
        ahead = self.cache.first_missing(self.step)
        return self.cache.first_missing() if ahead is None else ahead


class ReplayWorker:
    """Keeps the latest caches in `folder`, and fills those that pages request."""

    def __init__(self, folder: Path, replayer: Replayer) -> None:
        self.busy_with: str | None = None
        """What is being drawn, in words."""
        self.has_own_env = bool(replayer.make_env)
        self._drawing = threading.Lock()
        self._folder, self._replayer = folder, replayer
        self._caches: dict[tuple[StoredEpisode, ReplayedView, str | None], FrameCache] = {}
        self._requests: dict[str, Request] = {}
        self._changed = threading.Condition()
        self._is_closed = False
        self._good_frames = 0
        self._thread = threading.Thread(target=self._work, name="replay", daemon=True)
        self._thread.start()

    @contextmanager
    def drawing(self, what: str) -> Iterator[None]:
        """Held while an env exists: pygame and OpenGL cannot serve two at once."""
        with self._drawing:
            self.busy_with = what
            try:
                yield
            finally:
                self.busy_with = None

    def close(self) -> None:
        """Stop the thread, after the step that it is playing."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join(_REQUEST_SECONDS)

    def cache(self, episode: StoredEpisode, view: ReplayedView, camera: str | None) -> FrameCache:
        """The cache of this view, with whatever frames it has so far."""
        key = (episode, view, camera)
        with self._changed:
            cache = self._caches.pop(key, None)
            if cache is None:
                self._make_room()
                cache = FrameCache(
                    episode, view, camera, self._folder / f"{uuid.uuid4().hex}.cache"
                )
            self._caches[key] = cache
            return cache

    def request(
        self, page: str, cache: FrameCache, step: int, *, is_thumbnail: bool = False
    ) -> None:
        """Have `cache` filled from `step` on, in place of what this page requested before."""
        with self._changed:
            now, last = time.monotonic(), self._requests.get(page)
            moved = last.moved if last and last[:2] == (cache, step) else now
            self._requests[page] = Request(cache, step, is_thumbnail, now, moved)
            self._changed.notify()

    def leave(self, page: str) -> None:
        """Stop the work for a page."""
        with self._changed:
            self._requests.pop(page, None)

    def _make_room(self) -> None:
        """Remove the caches that were used longest ago, unless a page is looking at them."""
        requested = [request.cache for request in self._requests.values()]
        size = sum(cache.path.stat().st_size for cache in self._caches.values())
        for key, cache in list(self._caches.items()):
            is_full = len(self._caches) >= _MAX_CACHES or size > _MAX_CACHE_BYTES
            if is_full and cache not in requested:
                size -= cache.path.stat().st_size
                self._caches.pop(key).path.unlink()

    def _current_request(self) -> Request | None:
        """The most urgent request that is not yet fulfilled. Episodes come before thumbnails."""
        with self._changed:
            oldest = time.monotonic() - _REQUEST_SECONDS
            self._requests = {page: w for page, w in self._requests.items() if w.time > oldest}
            waiting = [
                request for request in self._requests.values() if request.next_step() is not None
            ]
            if self._is_closed or not waiting:
                return None
            return min(waiting, key=Request.rank)

    def _work(self) -> None:
        recipe, replayer = None, self._replayer
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed or self._current_request())
                request = self._current_request()
            if request is None:
                continue
            cache = request.cache
            cache.replayed_to = self._good_frames = 0
            try:
                with self.drawing(cache.name):
                    if cache.episode.recipe != recipe:  # do not keep envs of two kinds alive
                        recipe, replayer = cache.episode.recipe, self._replayer.anew()
                    self._try_sources(cache, replayer)
            except USER_ERRORS as error:
                # Rewards alone do not show that the frames before a mismatch were this episode's.
                is_unsure = isinstance(error, Mismatch) and not compared_in(cache.episode) & EXACT
                cache.fail(str(error), 0 if is_unsure else self._good_frames)
            except BaseException as error:  # a bug of ours, which must not leave the page waiting
                logger.exception("The replay of episode %s failed.", cache.episode.summary.id)
                cache.fail(f"The replay failed ({type(error).__name__}: {error}).", 0)

    def _try_sources(self, cache: FrameCache, replayer: Replayer) -> None:
        *better, last = cache.sources(replayer)
        for source in better:
            try:
                return self._replay(cache, source(), replayer)
            except VIEW_ERRORS as error:
                cache.pass_over(error)
                cache.replayed_to = self._good_frames = 0
        return self._replay(cache, last(), replayer)

    def _replay(self, cache: FrameCache, frames: DrawnFrames, replayer: Replayer) -> None:
        """Play from the start, for as long as a requested frame of `cache` lies ahead."""
        seconds_to_draw = 0.0
        cache.use(frames, replayer)
        with closing(frames.steps()) as steps:
            for step, draw in enumerate(steps):
                cache.replayed_to, frame = step, None
                request = self._current_request()
                target = request.next_step() if request and request.cache is cache else None
                if request is None or target is None or target < step:
                    return
                is_near = (target - step) * seconds_to_draw < _LEAD_IN_SECONDS
                is_wanted = step == target or (is_near and not request.is_thumbnail)
                if step < 2 or (is_wanted and not cache.has(step)):
                    # The first frame decides how all are painted, and the second what one costs.
                    started, frame = time.monotonic(), draw()
                    if not cache.has(step):
                        cache.add(step, frame)
                    seconds_to_draw = time.monotonic() - started if step else 0.0
                if not isinstance(frame, Blank):
                    self._good_frames = step + 1
