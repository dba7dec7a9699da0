import os
import shutil
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from recorder._viewer.server import serving

expect.set_options(timeout=30_000)


@pytest.fixture
def serve():
    """Start a viewer, and return its URL."""
    with ExitStack() as stack:

        def start(folder):
            server = stack.enter_context(serving(folder, 0))
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}/"

        yield start


@pytest.fixture(scope="module")
def browser():
    """The system's, since the page needs H.264, which not every Playwright build has."""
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
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "data:")) for url in urls)
