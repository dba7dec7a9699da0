"""The package as strangers get it: built, installed elsewhere, and run outside the checkout."""

import shutil
import sys

import pytest

from support import ROOT, run

CHECK = """
import pathlib, threading, urllib.request
import launch.train, recorder._cli
from recorder._viewer.server import serving

flags = "--config cartpole --policy random --total-steps 256 --out run"
assert launch.train.main(flags.split()) == 0
with serving(pathlib.Path("run"), 0) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for path in ("", "static/main.js", "static/vendor/uPlot.min.css", "api/episodes/0:0"):
        assert urllib.request.urlopen(server.address + path).read()
assert recorder._cli.main("report run --out run.html".split()) == 0
print(recorder.__file__, launch.__file__, launch.config_file.presets()["multiroom"])
"""


def shipped(folder):
    return {
        path.relative_to(folder).as_posix().removeprefix("recorder/")
        for package in ("recorder", "launch", "configs")
        for path in (folder / package).rglob("*")
        if path.is_file() and path.suffix != ".pyc" and path.name != "constraints.txt"
    }


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_wheel_from_a_git_url_has_everything_and_runs(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".?*_cache", ".venv*", ".git", "runs")
    )
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    for command in (
        [*git, "init"],
        [*git, "add", "."],
        [*git, "commit", "-m", "all"],
        [*pip, "--target", site, f"git+{source.as_uri()}"],
    ):
        result = run(command)
        assert result.returncode == 0, result.stderr
    assert shipped(site) == shipped(ROOT)
    result = run([sys.executable, "-c", CHECK], cwd=tmp_path, env={"PYTHONPATH": str(site)})
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[-1].count(str(site)) == 3


def test_a_checkout_finds_its_presets_whatever_is_installed(tmp_path):
    for name in ("recorder", "launch", "configs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    code = "from launch.config_file import presets; print(presets()['cartpole'])"
    result = run([sys.executable, "-c", code], cwd=tmp_path)
    assert result.stdout == f"{tmp_path / 'configs' / 'cartpole.toml'}\n"
