import json
import os
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest

from recorder import Recorder
from recorder._viewer.server import serving
from support import add_episode, contents, keep_all


def get(url, path, method="GET", **headers):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(method, urlsplit(url).path.rstrip("/") + path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_the_command_prints_its_url_and_changes_nothing(multiroom):
    before = contents(multiroom)
    command = [sys.executable, "-m", "recorder", "view", multiroom, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            url = viewer.stdout.readline().strip()
            clip = json.loads(get(url, "/api/episodes/0:0/agent")[1])
            status, data = get(url, f"/{clip['url']}", Range="bytes=4-7")
        finally:
            viewer.terminate()
    assert url.startswith("http://127.0.0.1:")
    assert (status, data, viewer.returncode) == (206, b"ftyp", 0)
    assert contents(multiroom) == before


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [
        ("/api/run", {"Host": "localhost:9000"}, 200),
        ("/api/run", {"method": "POST"}, 405),
        ("/static/../server.py", {}, 403),
        ("/static/%2e%2e/server.py", {}, 403),
        ("/api/episodes?rank=x", {}, 422),
    ],
)
def test_what_is_served_and_to_whom(serve, multiroom, path, options, status):
    assert get(serve(multiroom), path, **options)[0] == status


def test_a_port_in_use_is_explained(serve, multiroom, cli):
    port = urlsplit(serve(multiroom)).port
    assert "--port 0" in cli("view", multiroom, "--port", port, status=2).err


def test_answers_stay_small_for_a_large_run_and_a_long_episode(serve, tmp_path):
    with Recorder(tmp_path, 1000, keep=lambda summary: summary.length > 1) as recorder:
        rewards = np.random.default_rng(0).random((50, 1000))
        recorder.record({"rewards": rewards}, ends=rewards >= 0, layout="time_major")
    with Recorder(tmp_path, 1, keep=keep_all, rank=1) as recorder:
        add_episode(recorder, {"rewards": np.arange(100_000) == 77_777})
    url = serve(tmp_path)
    overview = get(url, "/api/run")[1]
    assert json.loads(overview)["seen"] == 50_001
    assert len(overview) < 20_000
    (curve,) = json.loads(get(url, "/api/episodes/1:0")[1])["curves"]
    assert len(curve["steps"]) <= 6001
    assert curve["steps"][curve["values"][0].index(1)] == 77_777


def test_nothing_is_served_without_the_secret(serve, counting):
    url = serve(counting)
    root, secret, _ = url.rsplit("/", 2)
    clip = json.loads(get(url, "/api/episodes/0:0/agent")[1])["url"]
    for path in ("/", "/static/main.js", "/api/run", "/api/episodes/0:0/stored", f"/{clip}"):
        assert get(url, path)[0] == 200
        for start in ("", f"/{secret[:-1]}", "/%C3%A9"):
            status, body = get(root, start + path)
            assert (status, secret.encode() in body) == (403, False)


def test_each_start_has_a_new_secret(tmp_path):
    with serving(tmp_path, 0) as first, serving(tmp_path, 0) as second:
        secrets = {urlsplit(each.address).path.strip("/") for each in (first, second)}
    assert [len(each) for each in secrets] == [32, 32]


def test_in_a_terminal_the_command_serves_a_folder_that_is_not_there_yet(tmp_path):
    command = [sys.executable, "-m", "recorder", "view", tmp_path / "later", "--port", "0"]
    ours, theirs = os.openpty()
    with open(ours) as terminal, subprocess.Popen(command, stdout=theirs) as viewer:
        os.close(theirs)
        try:
            overview = json.loads(get(terminal.readline().strip(), "/api/run")[1])
        finally:
            viewer.terminate()
    assert (overview["seen"], overview["notes"]) == (0, [])
