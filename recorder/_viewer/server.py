"""The viewer's server: on loopback only, and with `--token` only for those who have its secret."""

import re
import secrets
import socketserver
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment
from wsgiref.util import shift_path_info

from recorder._base.errors import InputError
from recorder._viewer.frame_cache import ClipCache
from recorder._viewer.live import RunFolder
from recorder._viewer.replay_worker import ReplayWorker
from recorder._viewer.routes import Routes

# Any port: an SSH tunnel may use another on the laptop. A foreign name is a page that has
# pointed its own DNS at loopback, or a proxy such as JupyterHub's, which needs the secret.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Server(socketserver.ThreadingMixIn, WSGIServer):
    """Serves `app` behind a check of the secret, or without one of the Host name.

    The secret is the first level of every path. A cookie would not do: browsers send those to all
    ports of a host, and so to other users' servers.
    """

    daemon_threads = True
    request_queue_size = 64  # a page loads all its scripts at once

    def __init__(self, port: int, app: WSGIApplication, secret: str | None) -> None:
        super().__init__(("127.0.0.1", port), _QuietHandler)
        self._app, self._secret = app, secret
        self.set_app(self._answer)

    @property
    def address(self) -> str:
        """What to open in a browser."""
        return f"http://127.0.0.1:{self.server_port}/" + (
            f"{self._secret}/" if self._secret else ""
        )

    def _answer(self, request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            return start_response(status, [*headers, *_HEADERS.items()], *error)

        if refusal := self._refusal(request):
            start("403 Forbidden", [("Content-Type", "text/plain")])
            return [refusal.encode()]
        if not request["PATH_INFO"]:  # without its last slash, the page's own links would miss
            start("302 Found", [("Location", f"{self._secret}/")])
            return []
        return self._app(request, start)

    def _refusal(self, request: WSGIEnvironment) -> str | None:
        """Why this request gets no answer, if so. It takes the secret off the request's path."""
        if self._secret is None:
            is_local = _LOOPBACK.fullmatch(request.get("HTTP_HOST", ""))
            return None if is_local else "Without --token, this viewer answers only to localhost."
        given = shift_path_info(request) or ""
        if secrets.compare_digest(given.encode(), self._secret.encode()):
            return None
        return "This viewer needs its token: open the whole address that `recorder view` printed."


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """The page polls, which would flood the terminal."""


@contextmanager
def serving(
    path: Path, port: int, *, allow_import: bool = False, token: bool = False
) -> Iterator[Server]:
    """A server that is bound to loopback, ready for `serve_forever`. `path` may appear later."""
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}, expected 0 to 65535.")
    with (
        tempfile.TemporaryDirectory(prefix="recorder-view-", ignore_cleanup_errors=True) as scratch,
        closing(ReplayWorker(Path(scratch), allow_import=allow_import)) as worker,
    ):
        clips = ClipCache(Path(scratch), worker.drawing, allow_import=allow_import)
        app = Routes(RunFolder(path), worker, clips).application()
        try:
            server = Server(port, app, secrets.token_hex(16) if token else None)
        except OSError as error:
            raise OSError(f"Port {port}: {error.strerror}. --port 0 picks a free one.") from None
        with server:
            yield server
