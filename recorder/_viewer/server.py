"""The viewer's routes. They serve only its own page: they are no public interface."""

import functools
import re
import socketserver
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from recorder._base.errors import USER_ERRORS, InputError, NotFound
from recorder._base.extras import require
from recorder._storage.run_index import RunIndex
from recorder._storage.selection import Selection
from recorder._viewer import api
from recorder._viewer.clip_cache import ClipCache
from recorder._viewer.live import LiveRun

_STATIC = Path(__file__).with_name("static")
# Any port: an SSH tunnel may use another on the laptop. A foreign name is a page that has
# pointed its own DNS at loopback.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_FILTERS = {"rank": int, "room": int, "min_score": float, "max_score": float, "sort": str}


class _Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """The page polls, which would flood the terminal."""


@contextmanager
def serving(path: Path, port: int, *, allow_import: bool = False) -> Iterator[WSGIServer]:
    """A server that is bound to loopback, ready for `serve_forever`."""
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such run folder or file.")
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}, expected 0 to 65535.")
    with tempfile.TemporaryDirectory(prefix="recorder-view-", ignore_cleanup_errors=True) as clips:
        app = _application(LiveRun(path), ClipCache(Path(clips), allow_import=allow_import))
        try:
            server = make_server("127.0.0.1", port, app, _Server, _QuietHandler)
        except OSError as error:
            raise OSError(f"Port {port}: {error.strerror}. --port 0 picks a free one.") from None
        with server:
            yield server


def _application(live: LiveRun, clip_cache: ClipCache) -> Any:
    bottle = require("bottle", "view")
    app, request = bottle.Bottle(), bottle.request

    def guard() -> None:
        if not _LOOPBACK.fullmatch(request.get_header("Host", "")):
            raise bottle.HTTPResponse("This viewer answers only to localhost.", 403)

    def add_headers() -> None:
        bottle.response.headers.update(_HEADERS)

    def route_json(route: str, answer: Callable[..., dict[str, Any]]) -> None:
        def handle(**arguments: str) -> dict[str, Any]:
            try:
                return answer(**arguments)
            except NotFound as error:
                bottle.response.status = 404
                return {"error": str(error)}
            except USER_ERRORS as error:
                bottle.response.status = 422
                return {"error": str(error)}

        app.get(route, callback=handle)

    def run() -> RunIndex:
        current, notes = live.current()
        if current is None:
            raise InputError(" ".join(notes))
        return current

    overview_of = functools.lru_cache(maxsize=1)(api.overview)

    def overview() -> dict[str, Any]:
        current, notes = live.current()
        facts = {} if current is None else overview_of(current)
        return {"name": live.path.resolve().name, "notes": notes, "seen": 0, **facts}

    def listing() -> dict[str, Any]:
        query = request.query
        filters = {
            name: _parsed(name, kind, query[name])
            for name, kind in _FILTERS.items()
            if query.get(name)
        }
        selection = Selection(**filters, reverse=query.get("reverse") == "true")
        return api.listing(run(), selection, _parsed("offset", int, query.get("offset", "0")))

    def details(episode_id: str) -> dict[str, Any]:
        current = run()
        return api.details(current, current.episode(episode_id))

    app.add_hook("before_request", guard)
    app.add_hook("after_request", add_headers)
    route_json("/api/run", overview)
    route_json("/api/episodes", listing)
    route_json("/api/episodes/<episode_id>", details)
    route_json(
        "/api/episodes/<episode_id>/<view:re:auto|game|agent>",
        lambda episode_id, view: clip_cache.describe(run().episode(episode_id), view),
    )

    def files(root: Path) -> Callable[..., Any]:
        return lambda name="index.html": bottle.static_file(name, root, headers=dict(_HEADERS))

    app.get(["/", "/static/<name:path>"], callback=files(_STATIC))
    app.get("/clips/<name>", callback=files(clip_cache.folder))
    return app


def _parsed(name: str, kind: Callable[[str], Any], text: str) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise InputError(f"{name} is {text!r}, expected a number.") from None
