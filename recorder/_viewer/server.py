"""The viewer's server: on loopback only, and only for those who have its secret address."""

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
from recorder._replay.own_env import MakeEnv
from recorder._replay.replay import Replayer
from recorder._viewer.frame_cache import ClipCache
from recorder._viewer.live import RunFolder
from recorder._viewer.replay_worker import ReplayWorker
from recorder._viewer.routes import Routes

_REFUSAL = b"This viewer has a secret address: open the whole of what `recorder view` printed last."
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
    "Viewer": "recorder",  # tells our errors from those of a proxy
}


class Server(socketserver.ThreadingMixIn, WSGIServer):
    """Serves `app` behind a check of a new secret, since all users of a machine reach its ports.

    The secret is the first level of every path. A cookie would not do: browsers send those to all
    ports of a host, and so to other users' servers.
    """

    daemon_threads = True
    request_queue_size = 64  # a page loads all its scripts at once

    def __init__(self, port: int, app: WSGIApplication) -> None:
        super().__init__(("127.0.0.1", port), _QuietHandler)
        self._app, self._secret = app, secrets.token_hex(16)
        self.set_app(self._answer)

    @property
    def address(self) -> str:
        """What to open in a browser."""
        return f"http://127.0.0.1:{self.server_port}/{self._secret}/"

    def _answer(self, request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            return start_response(status, [*headers, *_HEADERS.items()], *error)

        given = shift_path_info(request) or ""
        if not secrets.compare_digest(given.encode(), self._secret.encode()):
            start("403 Forbidden", [("Content-Type", "text/plain")])
            return [_REFUSAL]
        if not request["PATH_INFO"]:  # without its last slash, the page's own links would miss
            start("302 Found", [("Location", f"{self._secret}/")])
            return []
        return self._app(request, start)


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """The page polls, which would flood the terminal."""


@contextmanager
def serving(
    path: Path, port: int, *, allow_import: bool = False, env: MakeEnv | str | None = None
) -> Iterator[Server]:
    """A server that is bound to loopback, ready for `serve_forever`. `path` may appear later."""
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}, expected 0 to 65535.")
    replayer = Replayer(allow_import=allow_import, make_env=env)
    with (
        tempfile.TemporaryDirectory(prefix="recorder-view-", ignore_cleanup_errors=True) as scratch,
        closing(ReplayWorker(Path(scratch), replayer)) as worker,
    ):
        clips = ClipCache(Path(scratch), worker.drawing, replayer)
        app = Routes(RunFolder(path), worker, clips).application()
        try:
            server = Server(port, app)
        except OSError as error:
            raise OSError(f"Port {port}: {error.strerror}. --port 0 picks a free one.") from None
        with server:
            yield server
