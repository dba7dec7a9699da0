import os
import secrets
import shutil
import threading
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from browsing import DOOR, LENGTH, NOTE_LABELS
from recorder import Recorder
from recorder._viewer.server import serving
from support import add_episode

expect.set_options(timeout=30_000)


class Viewers:
    """Call it to start a viewer and get its URL. `stop` ends all that were started.

    One on an earlier port has the earlier secret, as if only the connection had been lost.
    """

    def __init__(self):
        self.stack = ExitStack()
        self.secrets = {}

    def __call__(self, folder, port=0, **options):
        secret = self.secrets.get(port) or secrets.token_hex(16)
        with patch("secrets.token_hex", return_value=secret):
            server = self.stack.enter_context(serving(folder, port, **options))
        self.secrets[server.server_port] = secret
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.stack.callback(server.shutdown)
        return server.address

    def stop(self):
        self.stack.close()


@pytest.fixture
def serve():
    viewers = Viewers()
    yield viewers
    viewers.stop()


@pytest.fixture(scope="session")
def counting(tmp_path_factory):
    """Two ranks of 20 episodes whose frames show their step. Only 1:3 enters room 7."""
    folder, steps = tmp_path_factory.mktemp("counting"), np.arange(LENGTH + 1, dtype=np.uint8)
    frames = (255 * np.unpackbits(steps[:, None], axis=1))[:, None].repeat(2, axis=1)
    for rank in range(2):
        with Recorder(folder, 1, rank=rank, keep=lambda summary: "a reason") as recorder:
            for number in range(20):
                rooms = np.where((steps[:-1] >= DOOR) & ((rank, number) == (1, 3)), 7, 0)
                columns = {"observations": frames[:-1], "bonus": steps[:-1] / 2, "room": rooms}
                add_episode(
                    recorder, columns, final_observation=frames[-1], score=20 * rank + number
                )
    return folder


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium, so that Playwright need not download one."""
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs Chromium or Chrome on the PATH: sudo apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """It fails the test on a script error, or on a request that is not for the viewer."""
    page, errors, urls = browser.new_page(viewport={"width": 1366, "height": 768}), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: urls.append(request.url))
    page.add_init_script(NOTE_LABELS)
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "data:")) for url in urls)
