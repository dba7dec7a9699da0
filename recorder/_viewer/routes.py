"""The viewer's routes. They serve only its own page: they are no public interface."""

import gzip
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from recorder._base.errors import USER_ERRORS, InputError, NotFound, require
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import Selection
from recorder._storage.stored_episode import StoredEpisode
from recorder._video.cameras import camera_names
from recorder._video.clips import VideoOptions, View
from recorder._viewer import episode_page, folder_page, maps, run_page, series
from recorder._viewer.frame_cache import ClipCache, ReplayedView
from recorder._viewer.frame_encoding import MAX_FRAMES, stored_stills
from recorder._viewer.live import RunFolder
from recorder._viewer.patches import Patches
from recorder._viewer.replay_worker import ReplayWorker

T = TypeVar("T")
Json = dict[str, Any]

_STATIC = Path(__file__).with_name("static")
_EPISODE = "/api/episodes/<episode_id>"


class Routes:
    """Reads each request's query, and hands it to the module that has the answer.

    Every route takes `run`, the name of one run in a folder of them.
    """

    def __init__(self, folder: RunFolder, worker: ReplayWorker, clips: ClipCache) -> None:
        self._bottle = require("bottle", "view")
        self._folder, self._worker, self._clips = folder, worker, clips
        self._patches, self._compared = Patches(), folder_page.Comparison()

    def application(self) -> Any:
        """The WSGI application."""
        answers: dict[str, Callable[..., Json]] = {
            "/api/run": self._overview,
            "/api/runs": self._comparison,
            "/api/map": self._map,
            "/api/episodes": self._listing,
            "/api/leave": self._leave,
            "/api/busy": lambda: {"busy_with": self._worker.busy_with},
            _EPISODE: self._details,
            f"{_EPISODE}/curve": self._curve,
            f"{_EPISODE}/rows": self._rows,
            f"{_EPISODE}/stored": self._stored,
            f"{_EPISODE}/replayed/<view:re:game|agent>": self._replayed,
            f"{_EPISODE}/<view:re:auto|film|game|scene|agent>": self._clip,
        }
        app = self._bottle.Bottle()
        for route, answer in answers.items():
            app.get(route, callback=self._as_json(answer))
        app.get(["/", "/static/<name:path>"], callback=self._files(_STATIC))
        app.get("/clips/<name>", callback=self._files(self._clips.folder))
        return app

    def _overview(self) -> Json:
        live = self._folder.run(self._text("run"))
        answer: Json = {
            "name": self._text("run") or live.path.resolve().name,
            "seen": 0,
            "notes": [],
        }
        if not self._text("run") and self._folder.runs():
            return self._changes({**answer, "is_folder": True})
        run, notes = self._current()
        if run is None:
            return self._changes({**answer, "notes": notes, "path": str(live.path)})
        curves = run_page.curves(run, self._text("stat") or None)
        answer |= run_page.overview(run) | curves
        notes = notes + curves["notes"]
        typical = run_page.typical_episodes(run, *self._steps())
        return self._changes({**answer, "notes": notes, "typical": typical})

    def _comparison(self) -> Json:
        group, stat = self._text("group"), self._text("stat") or None
        return self._changes(self._compared.of(self._folder.runs(), group, stat))

    def _map(self) -> Json:
        return self._changes(maps.cells(self._run(), self._text("column")))

    def _listing(self) -> Json:
        min_step, max_step = self._steps()
        selection = Selection(
            min_step=min_step,
            max_step=max_step,
            rank=self._number("rank", int),
            room=self._number("room", int),
            min_score=self._number("min_score", float),
            max_score=self._number("max_score", float),
            sort=self._text("sort") or "id",
            reverse=self._text("reverse") == "true",
        )
        return run_page.listing(self._run(), selection, self._number("offset", int) or 0)

    def _details(self, episode_id: str) -> Json:
        run = self._run()
        return episode_page.details(run, run.episode(episode_id), self._worker.has_own_env)

    def _curve(self, episode_id: str) -> Json:
        return series.curve(self._episode(episode_id), self._text("column"), self._count("first"))

    def _rows(self, episode_id: str) -> Json:
        episode, column = self._episode(episode_id), self._text("column")
        return series.window(episode, column, self._count("start"), self._count("first"))

    def _stored(self, episode_id: str) -> Json:
        episode, camera = self._episode(episode_id), self._text("camera") or None
        if self._text("thumbnail") == "true" and not camera_names(episode.types):
            return {"frames": [], "total": 0}  # an error would show in the browser's console
        return stored_stills(episode, camera, self._count("start"), self._count("count"))

    def _replayed(self, episode_id: str, view: ReplayedView) -> Json:
        cache = self._worker.cache(self._episode(episode_id), view, self._text("camera") or None)
        is_thumbnail = self._text("thumbnail") == "true"
        if self._text("retry") == "true":
            cache.retry()
        self._worker.request(
            self._text("page"), cache, self._count("step"), is_thumbnail=is_thumbnail
        )
        frames = cache.read(self._count("start"), min(self._count("count"), MAX_FRAMES))
        busy_with = self._worker.busy_with
        return {**frames, "waiting_for": None if busy_with == cache.name else busy_with}

    def _leave(self) -> Json:
        self._worker.leave(self._text("page"))
        return {}

    def _clip(self, episode_id: str, view: View) -> Json:
        stop = self._number("stop", int)
        options = VideoOptions(view=view, camera=self._text("camera") or None, stop=stop)
        return self._clips.describe(self._episode(episode_id), options)

    def _changes(self, answer: Json) -> Json:
        return self._patches.since(self._text("since"), answer)

    def _current(self) -> tuple[RunIndex | None, list[str]]:
        """The run and its notes. A header lets the page notice when another run takes its place."""
        run, notes, *_ = self._folder.run(self._text("run")).current()
        if run is not None:
            started = min(file.header.start_time for file in run.files.values())
            self._bottle.response.set_header("Run", f"{started} {run.path.resolve().as_uri()}")
        return run, notes

    def _run(self) -> RunIndex:
        run, notes = self._current()
        if run is None and not self._text("run") and self._folder.runs():
            raise InputError("This is a folder of runs: choose a run first.")
        if run is None:
            raise InputError(" ".join(notes) or "The run has no episode yet.")
        return run

    def _episode(self, episode_id: str) -> StoredEpisode:
        return self._run().episode(episode_id)

    def _text(self, name: str) -> str:
        return str(self._bottle.request.query.getunicode(name) or "")

    def _number(self, name: str, kind: Callable[[str], T]) -> T | None:
        text = self._text(name)
        try:
            return kind(text) if text else None
        except ValueError:
            raise InputError(f"{name} is {text!r}, expected a number.") from None

    def _steps(self) -> tuple[float | None, float | None]:
        return self._number("min_step", float), self._number("max_step", float)

    def _count(self, name: str) -> int:
        count = self._number(name, int) or 0
        if not 0 <= count < 2**62:
            raise InputError(f"{name} is {count}, expected a step or a count from 0 on.")
        return count

    def _as_json(self, answer: Callable[..., Json]) -> Callable[..., bytes]:
        def handle(**arguments: str) -> bytes:
            request, response = self._bottle.request, self._bottle.response
            try:
                body = json.dumps(answer(**arguments), separators=(",", ":")).encode()
            except USER_ERRORS as error:
                response.status = 404 if isinstance(error, NotFound) else 422
                body = json.dumps({"error": str(error)}).encode()
            response.content_type = "application/json"
            if "gzip" not in request.get_header("Accept-Encoding", ""):
                return body
            response.set_header("Content-Encoding", "gzip")
            return gzip.compress(body, 3)

        return handle

    def _files(self, root: Path) -> Callable[..., Any]:
        return lambda name="index.html": self._bottle.static_file(name, root)
