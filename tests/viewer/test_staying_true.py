"""The page shows nothing stale, whatever becomes of the run, the server or the connection."""

import shutil
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import expect_frame, ids, skip_to_poll
from drawing_envs import bars
from recorder import Recorder
from recorder._viewer.live import RunFolder
from support import add_episode, keep_all, one_episode

pytestmark = pytest.mark.slow


def test_back_returns_to_the_same_rows_every_time(page, serve, counting):
    page.goto(serve(counting) + "#?min_score=2&sort=score")
    expect(page.locator("#discoveries .tile canvas")).to_have_count(2)
    expect(page.locator("#typical .tile canvas")).to_have_count(8)
    for turn in range(20):
        link = ids(page).get_by_role("link").nth(24 - turn % 5)
        link.scroll_into_view_if_needed()
        name, top = link.inner_text(), link.bounding_box()["y"]
        assert page.evaluate("scrollY") > 200
        link.click()
        expect(page.locator("#episode-title")).to_have_text(f"Episode {name}")
        page.go_back() if turn % 10 else page.click("#run-name")
        expect(page.locator("[aria-current=true] a")).to_have_text(name)
        assert link.bounding_box()["y"] == pytest.approx(top, abs=1)
    assert page.url.endswith("#?min_score=2&sort=score")

    page.locator("[name=max_score]").scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    for text in ("-", ".", "1e"):
        page.fill("[name=max_score]", text)
        assert (ids(page).count(), page.inner_text("#filter-message")) == (25, "")
    page.fill("[name=max_score]", "3")
    expect(ids(page)).to_have_text(["0:2", "0:3"])
    assert page.evaluate("scrollY") == scrolled


def test_a_server_that_hangs_leaves_no_old_rows_under_a_new_filter(
    page, serve, counting, monkeypatch
):
    page.clock.install()
    page.goto(serve(counting))
    expect(ids(page)).to_have_count(25)
    awake, run = threading.Event(), RunFolder.run
    monkeypatch.setattr(RunFolder, "run", lambda *given: awake.wait(60) and run(*given))
    page.fill("[name=rank]", "1")
    expect(ids(page).first).to_be_hidden()
    page.clock.fast_forward(4000)
    expect(page.locator("#offline")).to_contain_text("does not answer")
    awake.set()
    expect(ids(page)).to_have_count(20)
    expect(ids(page).first).to_be_visible()
    expect(page.locator("#offline")).to_be_hidden()


def test_a_run_is_awaited_followed_and_replaced(page, serve, tmp_path):
    folder = tmp_path / "not yet"
    page.clock.install()
    page.goto(serve(folder))
    expect(page.locator("#empty")).to_have_text(f"Waiting for the first episode in {folder}.")
    expect(page.locator("#notes")).to_be_hidden()
    with Recorder(folder, 1, keep=keep_all) as recorder:
        for count in (1, 25):
            for _ in range(count):
                add_episode(recorder, {"observations": [bars(0)], "x": [1]})
            skip_to_poll(page)
            expect(ids(page).first).to_have_text(f"0:{recorder.kept_episodes - 1}")
            ids(page).get_by_role("link").last.focus()  # as after a click with Ctrl
    ids(page).get_by_role("link").last.click()
    expect(page.locator(".curve output")).to_have_text(["1"])
    shutil.rmtree(folder)
    with Recorder(folder, 1, keep=keep_all) as recorder:
        for _ in range(2):
            add_episode(recorder, {"observations": [bars(0)], "x": [2]})
    skip_to_poll(page)
    expect(page.locator(".curve output")).to_have_text(["2"])


def test_a_poll_brings_only_changes_and_discards_no_slow_answer(page, serve, tmp_path):
    one_episode(tmp_path / "plain", {"rewards": [1.0]})
    cells = np.stack(np.divmod(np.arange(2500), 50), axis=1)
    with Recorder(tmp_path / "live", 1, track=["cell"]) as recorder:
        add_episode(recorder, {"cell": cells})
        with Recorder(tmp_path / "other", 1, track=["cell"]) as other:
            add_episode(other, {"cell": [(0, 0)]})
        held, legend = [], page.locator("#map .legend")
        page.route("**/api/map*", lambda route: held.append(route), times=1)
        page.clock.install()
        page.goto(serve(tmp_path) + "#?run=live")
        expect(ids(page)).to_have_count(1)
        add_episode(recorder, {"cell": [(0, 0), (-1, 7)]})
        held[0].fulfill(response=(whole := held[0].fetch()))
        expect(legend).to_contain_text("reached by 1")
        add_episode(recorder, {"cell": [(0, 0), (-1, 8)]})
        with page.expect_response(lambda r: "api/map" in r.url and "x" in r.json()) as answer:
            skip_to_poll(page)
        expect(legend).to_contain_text("3 episodes")
    assert len(answer.value.body()) < 500 < 20_000 < len(whole.body())
    assert answer.value.headers["content-encoding"] == "gzip"
    page.route("**/api/map*", lambda route: held.append(route))
    page.evaluate("location.hash = '?run=other'")
    expect(page.locator("#run-name")).to_have_text("other")
    assert legend.inner_text() == ""


class HubServer(ThreadingHTTPServer):
    request_queue_size = 64


class Hub(BaseHTTPRequestHandler):
    """Passes requests on as JupyterHub's proxy does: without its prefix, and under its own name."""

    def do_GET(self):
        port, _, path = self.path.removeprefix("/user/ada/proxy/").partition("/")
        connection = HTTPConnection("127.0.0.1", int(port), timeout=60)
        try:
            connection.request("GET", f"/{path}", headers={**self.headers, "Host": "hub.example"})
            response = connection.getresponse()
        except ConnectionError:
            self.send_error(500)
            return
        with response:
            self.send_response_only(response.status)
            for header in response.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(response.read())


def test_the_page_works_through_a_proxy_and_notices_a_stopped_viewer(page, serve, counting):
    with HubServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        prefix = f"http://127.0.0.1:{hub.server_port}/user/ada/proxy"
        try:
            viewer = urlsplit(serve(counting))
            assert page.request.get(f"{prefix}/{viewer.port}/api/run").status == 403
            page.goto(f"{prefix}/{viewer.port}{viewer.path.rstrip('/')}#0:0@9")
            expect_frame(page, 9)
            serve.stop()
            expect(page.locator("#offline")).to_contain_text("does not answer")
        finally:
            hub.shutdown()
